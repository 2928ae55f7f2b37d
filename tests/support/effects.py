"""Effects for tests: a scriptable billing system, its actions file, and a factory."""

import itertools
import json
from datetime import timedelta
from functools import cache
from urllib.parse import unquote

import factory
import pytest
from django.db import transaction

from broker.core import db as database
from broker.core.actors import Actor, Caller
from broker.core.models import Organization
from broker.core.services.partners import add_organization
from reconciliation import action_listing, registry, repository
from reconciliation.actions.loader import parse_catalog
from reconciliation.dispatch import providers
from reconciliation.dispatch.admission import build_refusal
from reconciliation.dispatch.proposals import Proposal, prepare_proposal
from reconciliation.dispatch.subject_history import read_history
from reconciliation.models import Effect, Subject
from reconciliation.plugins import Finding, Observed, Reading, Reply
from reconciliation.recovery import rechecks
from reconciliation.rules.admission import Refusal
from reconciliation.rules.enums import ContradictionType, Outcome, ReadPurpose, Reason
from reconciliation.rules.evidence import evaluate_reading
from reconciliation.services import follow_ups
from reconciliation.services.contradictions import record_contradiction
from reconciliation.services.erasure import erase_details
from tests.support.loopback import respond_with
from tests.support.partner import SETUP_ACTOR

CANCEL = "cancel-subscription"
VERIFIER = "subscription-cancelled@1"
SUPPORT_1, SUPPORT_2 = Actor("staff", "support-1"), Actor("staff", "support-2")
ADMINISTRATOR = Actor("staff", "administrator-1")

_numbers = itertools.count(1)


def build_actions_document(provider_url="http://127.0.0.1:9", records_url="http://127.0.0.1:9"):
    path = "/v1/subscriptions/{subscriptionId}"
    return {
        "connections": {"billing": {"url": provider_url}, "records": {"url": records_url}},
        "actions": {
            CANCEL: {
                "organizations": ["shipper", "carrier"],
                "subject": "subscription:{subscriptionId}",
                "input": {
                    "type": "object",
                    "required": ["subscriptionId"],
                    "properties": {"subscriptionId": {"type": "string"}, "note": {}},
                },
                "provider": {
                    "connection": "billing",
                    "method": "DELETE",
                    "path": path,
                    "timeout": 30,
                },
                "verifier": VERIFIER,
                "recheck": [],
                "claims": {
                    "committed": "Subscription {subscriptionId} is cancelled.",
                    "disproved": "Subscription {subscriptionId} is still active.",
                },
            }
        },
        "verifiers": {
            VERIFIER: {
                "connection": "records",
                "path": path,
                "timeout": 30,
                "present": "body.id == input.subscriptionId && body.status == 'canceled'",
                "absent": "body.id == input.subscriptionId && body.status == 'active'",
                "final_after": 0,
            }
        },
    }


def to_toml(document):
    """Return `document` as TOML, omitting keys whose value is None."""

    def format_value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(format_pairs(item)) + "}"
        if isinstance(item, list):
            return "[" + ", ".join(map(format_value, item)) + "]"
        return json.dumps(item, ensure_ascii=False)

    def format_pairs(table):
        return [
            f"{format_value(key)} = {format_value(item)}"
            for key, item in table.items()
            if item is not None
        ]

    return "\n".join(format_pairs(document))


class Billing:
    """A provider and its system of record, on two ports, and the actions file that names them.

    Set `applies` (whether a request takes effect), `replies` (the provider's behaviour) and
    `records_response` (overrides the real state). `sent` and `reads` list each server's requests.
    To change the file, edit `document`, `action` or `verifier`, then call `install()`.
    """

    def __init__(self, loopback, settings, directory):
        self.cancelled = set()
        self.applies = True
        self.replies = respond_with(200, {"private": "provider-words"})
        self.records_response = None
        self.provider, self.records = (
            loopback(self._handle_provider_call),
            loopback(self._handle_records_call),
        )
        self.sent, self.reads = self.provider.calls, self.records.calls
        self.document = build_actions_document(self.provider.url, self.records.url)
        self.action = self.document["actions"][CANCEL]
        self.verifier = self.document["verifiers"][VERIFIER]
        self._settings, self._directory = settings, directory
        self.install()

    def install(self, **action):
        """Use `document`, with these keys of the action changed. `path` is for BROKER_ACTIONS."""
        self.action.update(action)
        self.path = self._directory / f"actions-{next(_numbers)}.toml"
        self.path.write_text(to_toml(self.document))
        self._settings.BROKER_ACTIONS = str(self.path)

    def disable_records(self):
        self.records_response = respond_with(503, b"<h1>records-words</h1>")

    def enable_records(self):
        self.records_response = None

    def _handle_provider_call(self, call):
        if self.applies:
            self.cancelled.add(_parse_subscription_id(call))
        return self.replies

    def _handle_records_call(self, call):
        name = _parse_subscription_id(call)
        status = "canceled" if name in self.cancelled else "active"
        return self.records_response or respond_with(200, {"id": name, "status": status})


def _parse_subscription_id(call):
    return unquote(call.target.partition("?")[0].rpartition("/")[2])


@pytest.fixture
def billing(db, loopback, settings, tmp_path, monkeypatch):
    # A busy machine can pause a dispatcher between its two clock readings for longer than the
    # product's tolerance. A recovery that follows at once would then end as `absence-not-final`.
    monkeypatch.setattr("reconciliation.rules.evidence.CLOCK_TOLERANCE", timedelta(seconds=10))
    yield Billing(loopback, settings, tmp_path)
    for schedule in rechecks._schedules.values():  # Otherwise they run during a later test.
        with schedule._changed:
            schedule._due.clear()
            schedule._changed.notify_all()
    # These caches would keep each test's libcurl handles, and so their file descriptors, open.
    providers.get_provider_client.cache_clear()
    action_listing._describe_action.cache_clear()


def build_cancel_body(subscription="sub-381", key=None, **fields):
    """Return a body for POST /effects. `key` defaults to a new deduplication key."""
    return {
        "action": CANCEL,
        "input": {"subscriptionId": subscription},
        "deduplicationKey": key or f"cancel-{next(_numbers)}",
        **fields,
    }


def propose_cancel(partner, subscription="sub-381", key=None, **fields):
    """Propose a cancellation, and return the effect."""
    response = partner.post("/effects", build_cancel_body(subscription, key, **fields))
    assert response.status_code in (200, 201), response.text
    return response.json()


def get_state(effect):
    return effect["outcome"], effect["reason"]


class EffectFactory(factory.django.DjangoModelFactory):
    """An effect in any state, written as the product writes it, with no call to another system.

        EffectFactory()                                        # UNKNOWN, verifier-unavailable
        EffectFactory(outcome="COMMITTED", organization_id="carrier", subscription="sub-381")
        EffectFactory(outcome="DISPROVED", age=timedelta(days=400), retention="P1Y", decided=True)
        EffectFactory(outcome="NOT_DISPATCHED", reason="provider-unreachable", action="refund")
        EffectFactory(blocked_by=earlier)                      # on the same subject
        EffectFactory(in_flight=True); EffectFactory(reason="process-lost", released=True)

    It also takes `reference`, `on_behalf_of`, `contradicted` and `erased`. With the `billing`
    fixture its effects can be recovered: add the subscription to `billing.cancelled`, or not.
    """

    class Meta:
        model = Effect

    organization_id = "shipper"
    action = CANCEL
    subscription = factory.Sequence(lambda n: f"sub-{1000 + n}")
    deduplication_key = factory.Sequence(lambda n: f"made-{n}")
    outcome = "UNKNOWN"
    reason = None
    age = timedelta(0)

    @classmethod
    def _create(cls, model_class, *, decided=False, released=False, erased=False, **options):
        contradicted = options.pop("contradicted", False)
        with transaction.atomic():
            effect_id = _write_effect(**options)
            if contradicted:
                is_committed = options["outcome"] == "COMMITTED"
                kind = ContradictionType("absent-after-all" if is_committed else "landed-after-all")
                record_contradiction(repository.lock_effect(effect_id), kind)
            if decided:
                follow_ups.decide(effect_id, by=SUPPORT_1, reason="The customer asked again.")
            if released:
                release_effect(effect_id)
            if erased:
                erase_details([effect_id])
        return Effect.objects.get(id=effect_id)


def release_effect(effect_id):
    follow_ups.request_release(effect_id, actor=SUPPORT_1, reason="The account was closed.")
    follow_ups.approve_release(effect_id, actor=SUPPORT_2, reason="Checked with the provider.")


_FINDINGS = {
    Outcome.COMMITTED: Finding.PRESENT,
    Outcome.DISPROVED: Finding.ABSENT,
    Reason.ABSENCE_NOT_FINAL: Finding.ABSENT,
    Reason.EVIDENCE_INCONCLUSIVE: Finding.INCONCLUSIVE,
    Reason.EVIDENCE_CONTRADICTORY: Finding.CONTRADICTORY,
}


@cache
def _build_stub_catalog(action, retention):
    document = build_actions_document()
    document["actions"] = {action: document["actions"][CANCEL] | {"retention": retention}}
    return parse_catalog(to_toml(document))


def _prepare_proposal(
    organization_id, action, subscription, deduplication_key, retention=None, **optional
):
    if not Organization.objects.filter(id=organization_id).exists():
        add_organization(organization_id, by=SETUP_ACTOR)
    catalog = registry.get_catalog()
    if retention or action not in catalog.actions:
        catalog = _build_stub_catalog(action, retention)
    reference = optional.pop("reference", None)
    body = build_cancel_body(
        subscription,
        deduplication_key,
        action=action,
        onBehalfOf=optional.pop("on_behalf_of", None),
        executionReferenceId=reference and str(getattr(reference, "pk", reference)),
    )
    assert not optional, f"unknown options: {optional}"
    return prepare_proposal(
        Caller(organization_id, "factory"), Proposal.model_validate(body), catalog
    )


def _write_effect(*, outcome, reason, age, in_flight=False, blocked_by=None, **proposal):
    if blocked_by:
        outcome, reason = "NOT_DISPATCHED", reason or "unresolved-effect"
        proposal["subscription"] = json.loads(blocked_by.details.input)["subscriptionId"]
    prepared, at = _prepare_proposal(**proposal), database.get_database_time() - age
    Subject.objects.select_for_update(no_key=True).get_or_create(key=prepared.subject_key)
    history = read_history(prepared)
    observations = repository.ObservationSet(prepared.id)
    if outcome == "NOT_DISPATCHED":
        refusal = Refusal(Reason(reason or "not-authorized"), blocked_by and str(blocked_by.id))
        refused = build_refusal(history, refusal, at=at)
        repository.insert_effects([refused.rows])
        repository.record_result(refused.rows.effect, refused.result)
        return prepared.id
    registry.register_verifier(prepared.action.verifier)
    turn = history.summarize().admitted_count + 1
    effect, _, record = rows = prepared.build_admitted_rows(prepared.action, turn=turn, at=at)
    boot_id, *times = record["dispatcher_clock"]
    record["dispatcher_clock"] = [boot_id, *(time - age.total_seconds() for time in times)]
    repository.insert_effects([rows])
    history.consume_decisions()
    if reason == "process-lost":
        repository.record_result(
            effect, repository.build_result(effect, Outcome.UNKNOWN, Reason.PROCESS_LOST, at=at)
        )
    elif not in_flight:
        _record_verified_result(prepared, effect, observations, reason or outcome, at)
    return prepared.id


def _record_verified_result(prepared, effect, observations, expected, at):
    finding = _FINDINGS.get(expected, Finding.UNAVAILABLE)
    delay = timedelta(days=expected == Reason.ABSENCE_NOT_FINAL)
    evaluation = evaluate_reading(Reading(finding), began_at=at, final_from=at + delay)
    observations.add_response(
        Reply(Observed.ACKNOWLEDGED, b'{"ok": true}', 200), sent_at=at, observed_at=at
    )
    status = {Finding.PRESENT: "canceled", Finding.ABSENT: "active"}.get(finding, "unreadable")
    observations.add_reading(
        Reading(
            finding,
            json.dumps({"id": prepared.request.input["subscriptionId"], "status": status}),
            503 if finding is Finding.UNAVAILABLE else 200,
        ),
        purpose=ReadPurpose.ORIGINAL,
        began_at=at,
        verifier=prepared.action.verifier.label,
        verdict=evaluation.verdict,
    )
    result = repository.build_result(
        effect, evaluation.outcome, evaluation.reason, at=at, read=observations.reads[0]
    )
    repository.record_result(effect, result, observations)
