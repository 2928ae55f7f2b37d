"""Offboarding ends an organization's access in one transaction, and keeps everything else."""

from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest
from django.db import IntegrityError, transaction

from broker.core import access_fence, db
from broker.core.actors import Actor
from broker.core.models import ApiClient, AuditEntry, Organization
from broker.core.problems import Problem
from broker.core.services import partners
from broker.core.services.offboarding import PlanChangedError, build_plan, offboard_organization
from broker.webhooks import services as webhooks
from broker.webhooks.models import Secret, Webhook
from outcomes.services.references import create_reference
from outcomes.services.submissions import submit_outcome
from reconciliation import effects
from reconciliation.models import Approval, Effect
from reconciliation.services import follow_ups
from tests.support.approvals import APPROVER, create_pending_proposal
from tests.support.effects import CANCEL, EffectFactory
from tests.support.evidence import find_violations
from tests.support.outcomes import OutcomeFactory, build_submission
from tests.support.partner import SETUP_ACTOR
from tests.support.races import call_and_disconnect, count_lock_waiters, hold_lock, run_concurrently
from tests.support.waiting import wait_until
from tests.support.webhooks import deliver_due_events, register_webhook

ADMINISTRATOR = Actor("staff", "administrator-1")


@pytest.fixture
def skip_cache_wait(monkeypatch):
    monkeypatch.setattr(access_fence, "TOKEN_CACHE_SECONDS", 0)


def run_offboarding(organization_id="shipper", digest=None):
    digest = digest or build_plan(organization_id).compute_digest()
    return offboard_organization(organization_id, digest=digest, by=ADMINISTRATOR, reason="Left.")


def capture_problem(call):
    """Return a function that returns the result of `call`, or the `Problem` that it raises."""

    def call_and_capture():
        try:
            return call()
        except Problem as problem:
            return problem

    return call_and_capture


def propose(caller):
    return effects.propose(
        caller, action=CANCEL, input={"subscriptionId": "sub-1"}, deduplication_key="late"
    )


def test_offboarding_ends_access_and_keeps_the_ledger(
    billing, reference, shipper, carrier, receiver
):
    record = OutcomeFactory(reference=reference, by="shipper", status="planned")
    unknown, pending = EffectFactory(), create_pending_proposal(billing)
    own_endpoint, other_endpoint = receiver(), receiver()
    register_webhook(shipper, own_endpoint.url)
    register_webhook(carrier, other_endpoint.url)

    assert run_offboarding() is True

    assert shipper.get("/events").status_code == 401
    credentials = str(shipper.client), shipper.secret
    form = {"grant_type": "client_credentials"}
    assert shipper.http.post("/oauth/token", data=form, auth=credentials).status_code == 401
    assert Approval.objects.get(effect=pending).status == "denied"
    assert list(Effect.objects.waiting()) == [unknown]
    assert carrier.get(f"/execution-outcomes/{record.id}").status_code == 200
    assert [member.id for member in reference.relationship.organizations.all()] == ["carrier"]
    assert Secret.objects.get().webhook == Webhook.objects.get(organization="carrier")
    reference.refresh_from_db()
    assert carrier.submit(build_submission(reference)).status_code == 201
    deliver_due_events()
    assert other_endpoint.received
    assert not own_endpoint.received
    entry = AuditEntry.objects.get(action="organization.offboarded")
    assert (entry.actor, entry.reason.text) == ("staff:administrator-1", "Left.")
    assert orjson.loads(entry.details)["ended"] == dict.fromkeys(
        ["clients", "relationships", "webhooks", "approvals"], 1
    )
    assert not find_violations()
    assert run_offboarding() is False


def test_requests_authenticated_earlier_write_nothing(
    billing, reference, shipper, receiver, skip_cache_wait
):
    disproved, caller = EffectFactory(outcome="DISPROVED"), shipper.caller
    run_offboarding()
    entry_count = AuditEntry.objects.count()

    for write in (
        lambda: submit_outcome(caller, build_submission(reference)),
        lambda: propose(caller),
        lambda: follow_ups.decide(disproved.id, by=caller, reason="Again."),
        lambda: webhooks.register_webhook(caller, url=receiver().url, types=None),
    ):
        assert capture_problem(write)().code == "unauthenticated"

    assert AuditEntry.objects.count() == entry_count
    assert (Effect.objects.count(), reference.outcomes.count()) == (1, 0)


def test_offboarded_organization_gets_no_new_access(relationship, shipper, skip_cache_wait):
    run_offboarding()
    organization = Organization.objects.get(id="shipper")

    with pytest.raises(Problem, match="Offboarded"):
        partners.add_client(organization, by=SETUP_ACTOR)
    with pytest.raises(Problem, match="Offboarded"):
        partners.add_relationship("new", organization_ids=["Shipper"], by=SETUP_ACTOR)
    for write in (
        lambda: ApiClient.objects.update(revoked_at=None),
        lambda: relationship.organizations.add(organization),
        lambda: Organization.objects.update(offboarded_at=None),
    ):
        with pytest.raises(IntegrityError, match="is refused"):
            write()


def test_any_change_since_the_preview_refuses_it(billing, relationship, shipper, receiver):
    for change in (
        lambda: partners.add_client(shipper.client.organization, by=SETUP_ACTOR),
        lambda: partners.add_relationship("new", organization_ids=["shipper"], by=SETUP_ACTOR),
        lambda: register_webhook(shipper, receiver().url),
        lambda: create_pending_proposal(billing),
        lambda: effects.deny(Approval.objects.get().pk, by=APPROVER, reason="No."),
    ):
        digest = build_plan("shipper").compute_digest()
        change()
        with pytest.raises(PlanChangedError):
            run_offboarding(digest=digest)

    assert Organization.objects.get(id="shipper").offboarded_at is None
    assert shipper.get("/events").status_code == 200


@pytest.mark.parametrize("is_offboarding_first", [True, False])
def test_concurrent_new_client_is_refused_or_stops_it(
    shipper, skip_cache_wait, is_offboarding_first
):
    organization, digest = shipper.client.organization, build_plan("shipper").compute_digest()
    calls = [
        capture_problem(lambda: run_offboarding(digest=digest)),
        capture_problem(lambda: partners.add_client(organization, by=SETUP_ACTOR)),
    ]

    results = run_concurrently(
        *calls[:: 1 if is_offboarding_first else -1], blocked_on=organization
    )

    assert [isinstance(result, Problem) for result in results] == [False, True]
    assert ApiClient.objects.filter(revoked_at=None).count() == (0 if is_offboarding_first else 2)


def test_offboarding_waits_for_an_open_write(reference, shipper, skip_cache_wait):
    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            access_fence.check_access_and_get_time("shipper")
            future = pool.submit(call_and_disconnect, run_offboarding)
            waiters = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
            wait_until(lambda: future.done() or db.execute_sql(waiters)[0][0])
            assert not future.done()
        assert future.result() is True


def test_only_its_own_writes_fail_while_it_runs(
    billing, reference, shipper, carrier, skip_cache_wait
):
    new_reference = {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": "late",
    }
    with ThreadPoolExecutor(1) as pool:
        with hold_lock(reference.relationship):
            future = pool.submit(call_and_disconnect, run_offboarding)
            wait_until(count_lock_waiters)
            for write in (
                lambda: create_reference(shipper.caller, new_reference),
                lambda: submit_outcome(shipper.caller, build_submission(reference)),
                lambda: propose(shipper.caller),
            ):
                assert capture_problem(write)().code == "unavailable"
            assert carrier.submit(build_submission(reference)).status_code == 201
        assert future.result() is True
