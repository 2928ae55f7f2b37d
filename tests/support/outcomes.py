"""Request body builders, and factories that write through the real services."""

import itertools
import json
from contextlib import contextmanager
from datetime import UTC, datetime
from unittest import mock

import factory

from broker.core.actors import Caller
from broker.core.models import Organization, PartnerRelationship
from broker.core.services.partners import add_organization, add_relationship
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.services import append, references, submissions
from tests.support.partner import SETUP_ACTOR

ACTUAL_TIME_RANGE = {"start": "2026-03-02T08:20:00Z", "end": "2026-03-02T16:45:00Z"}

_keys = itertools.count(1)


def generate_key():
    return f"key-{next(_keys)}"


def build_submission(reference, status="inProgress", *, version=None, by=None, **fields):
    """Return a valid submission body. `version` defaults to the reference's current version."""
    stored = ExecutionReference.objects.get(id=reference.id)
    confirmation = {"organizationId": by or stored.participant_ids[0], "status": "confirmed"}
    return {
        "executionReferenceId": str(reference.id),
        "resourceVersion": stored.version if version is None else version,
        "participantConfirmations": [confirmation],
    } | _build_report(status, fields)


def build_correction(status="inProgress", *, version=1, **fields):
    body = {"correctionReason": "The first report was wrong.", "observedOutcomeVersion": version}
    return body | _build_report(status, fields)


def build_confirmation(status="confirmed", *, version=1, **fields):
    body = {"status": status, "observedOutcomeVersion": version}
    return body | {"deduplicationKey": generate_key()} | fields


def _build_report(status, fields):
    actual = {"actualTimeRange": ACTUAL_TIME_RANGE} if status == "completed" else {}
    return {"status": status, "deduplicationKey": generate_key()} | actual | fields


@contextmanager
def freeze_database_time(timestamp):
    """Make references and records created in this context use `timestamp`, unless it is None."""
    if timestamp is None:
        yield
        return
    clock = f"coalesce('{timestamp.astimezone(UTC).isoformat()}'::timestamptz)"
    read_sql = append._READ_SQL.replace("clock_timestamp()", clock)
    relationships_sql = references._READ_RELATIONSHIPS_SQL.replace("clock_timestamp()", clock)
    with (
        mock.patch.object(append, "_READ_SQL", read_sql),
        mock.patch.object(references, "_READ_RELATIONSHIPS_SQL", relationships_sql),
    ):
        yield


def _get_caller(party):
    return party.caller if hasattr(party, "caller") else Caller(party, "factory")


class ReferenceFactory(factory.Factory):
    """`between` takes partners or organization ids, and the first of them creates it."""

    class Meta:
        model = ExecutionReference

    between = ("shipper", "carrier")
    relationship = None
    key = factory.LazyFunction(generate_key)
    external_refs = None
    at: datetime | None = None

    @classmethod
    def _create(cls, model, *, between, relationship, key, external_refs, at):
        ids = [getattr(party, "id", party) for party in between]
        body = {
            "partnerRelationshipId": (relationship or _get_or_create_relationship(ids)).id,
            "participatingOrganizationIds": ids,
            "deduplicationKey": key,
            "externalRefs": external_refs,
        }
        with freeze_database_time(at):
            return model.objects.get(
                id=references.create_reference(_get_caller(between[0]), body).id
            )


def _get_or_create_relationship(ids):
    for id in set(ids) - set(Organization.objects.values_list("id", flat=True)):
        add_organization(id, by=SETUP_ACTOR)
    name = "-".join(sorted(ids))
    existing = PartnerRelationship.objects.filter(id=name).first()
    return existing or add_relationship(name, organization_ids=ids, by=SETUP_ACTOR)


class OutcomeFactory(factory.Factory):
    """Creates a submission, or a correction of `corrects`. Other keywords are body fields."""

    class Meta:
        model = ExecutionOutcome

    corrects = None
    reference = factory.Maybe(
        "corrects",
        factory.SelfAttribute("corrects.reference"),
        factory.SubFactory(ReferenceFactory, at=factory.SelfAttribute("..at")),
    )
    status = "inProgress"
    by = None
    at: datetime | None = None

    @classmethod
    def _create(cls, model, *, reference, corrects, status, by, at, **fields):
        caller = _get_caller(by or reference.participant_ids[0])
        with freeze_database_time(at):
            if corrects:
                result = submissions.correct_outcome(
                    caller, str(corrects.id), build_correction(status, **fields)
                )
            else:
                body = build_submission(reference, status, by=caller.organization_id, **fields)
                result = submissions.submit_outcome(caller, json.loads(json.dumps(body)))
        reference.refresh_from_db()
        return model.objects.get(id=result.id)
