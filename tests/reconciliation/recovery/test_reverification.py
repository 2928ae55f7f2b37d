"""`reverify`: reading a COMMITTED effect again, and what a contradiction then changes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction

from broker.core import audit, db, events
from broker.core.models import AuditEntry
from broker.core.startup import open_unpooled_connection
from broker.core.suspension import start_suspension
from reconciliation import registry, repository
from reconciliation.actions.loader import ActionsFileError
from reconciliation.models import (
    ConnectionPace,
    Contradiction,
    DataLoss,
    Effect,
    Read,
    Reverification,
    StandingAuthority,
)
from reconciliation.recovery.durable import recover
from reconciliation.recovery.reverification import reverify_next
from reconciliation.recovery.reverification_workers import start_due_reverifications
from reconciliation.rules.enums import Outcome, Reason
from reconciliation.rules.reverification import MAX_ATTEMPTS
from reconciliation.services import controls
from reconciliation.services.data_loss import record_data_loss
from reconciliation.services.follow_ups import review_contradictions
from tests.support.database import disable_triggers
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    SUPPORT_1,
    EffectFactory,
    get_state,
    propose_cancel,
)
from tests.support.events import read_feed
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.loopback import Gate, respond_with
from tests.support.query_cost import capture_queries, clone_row, exceeds_row_budget
from tests.support.retention import dispose_of_targets, erase_subject
from tests.support.reverification import run_reverifications
from tests.support.waiting import wait_until

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
REVERIFY = [600, 7200, 86400]
ACTIVE = {"id": "sub-1", "status": "active"}
CANCELLED = {"id": "sub-1", "status": "canceled"}


@pytest.fixture(autouse=True)
def enable_reverify(billing, shipper):
    billing.install(reverify=REVERIFY, recovery="automatic")


def create_committed(age=HOUR, subscription="sub-1", **options):
    """Return a COMMITTED effect whose first read is due. `billing` shows it as absent."""
    return EffectFactory(outcome="COMMITTED", age=age, subscription=subscription, **options)


def make_due():
    Reverification.objects.update(due_at=db.get_database_time())


def list_event_data(partner):
    return [e["data"] for e in read_feed(partner)[0] if e["type"] == repository.CONTRADICTED]


@contextmanager
def block_read(billing, body=ACTIVE):
    """Run the block while a reverification waits for the verifier, which then returns `body`."""
    billing.records_response = gate = Gate(respond_with(200, body))
    threads = start_due_reverifications()
    assert gate.reached.wait(60)
    billing.enable_records()
    try:
        yield
    finally:
        gate.open()
        for thread in threads:
            thread.join()


def test_absence_contradicts_once_and_leaves_the_result(billing, shipper, carrier):
    effect = create_committed()
    before = shipper.get(f"/effects/{effect.id}").json()

    run_reverifications()
    run_reverifications()

    after = shipper.get(f"/effects/{effect.id}").json()
    [contradiction] = after["contradictions"]
    assert contradiction["kind"] == "absent-after-all"
    assert after | {"contradictions": []} == before
    assert list_event_data(shipper) == [
        {"effectId": str(effect.id), "outcome": "COMMITTED", **contradiction}
    ]
    assert list_event_data(carrier) == []
    assert (len(billing.reads), billing.sent, Reverification.objects.count()) == (1, [], 0)
    entry = AuditEntry.objects.get(action="effect.reverify", target_id=effect.id)
    assert entry.actor == f"system:standing-authority/{StandingAuthority.objects.get().id}"
    assert_intact()


def test_repeat_of_a_contradicted_effect_still_needs_follows(billing, shipper):
    effect = create_committed()
    run_reverifications()

    refused = propose_cancel(shipper, "sub-1")
    assert (refused["reason"], refused["blockedBy"]) == ("already-committed", str(effect.id))
    assert billing.sent == []
    assert propose_cancel(shipper, "sub-1", follows=str(effect.id))["outcome"] == "COMMITTED"


def test_contradiction_is_rolled_back_if_its_event_fails(shipper, monkeypatch):
    create_committed()
    with monkeypatch.context() as patch:
        patch.setattr(events, "emit_events", lambda *_: 1 / 0)
        run_reverifications()
    assert not Contradiction.objects.exists()
    assert not Read.objects.filter(purpose="reverify").exists()

    make_due()
    run_reverifications()

    assert (Contradiction.objects.count(), len(list_event_data(shipper))) == (1, 1)


@pytest.mark.parametrize(("age", "next_offset"), [(HOUR, 7200), (3 * HOUR, 86400), (2 * DAY, None)])
def test_presence_covers_every_time_that_has_passed(billing, age, next_offset):
    effect = create_committed(age)
    billing.cancelled.add("sub-1")

    run_reverifications()

    offsets = [row.due_at - effect.last_recorded_at for row in Reverification.objects.all()]
    assert offsets == ([timedelta(seconds=next_offset)] if next_offset else [])
    assert (len(billing.reads), Contradiction.objects.count()) == (1, 0)


def test_each_committed_result_is_scheduled_from_its_own_time(billing, shipper):
    original = propose_cancel(shipper, "sub-1")
    released = EffectFactory(age=DAY, subscription="sub-2", released=True)
    EffectFactory(outcome="DISPROVED", age=DAY)
    billing.cancelled.add("sub-2")
    recover(released.id, by=SUPPORT_1, reason="The records are back.")
    billing.reads.clear()

    run_reverifications()

    assert billing.reads == []
    assert {
        str(row.effect_id): (row.due_at - row.effect.last_recorded_at).total_seconds()
        for row in Reverification.objects.all()
    } == {original["id"]: 600, str(released.id): 600}


def test_action_without_reverify_never_uses_the_table(billing, shipper):
    billing.install(reverify=None)

    with open_unpooled_connection() as holder, holder.transaction():
        holder.execute("LOCK TABLE effect_reverification")

        assert get_state(propose_cancel(shipper)) == ("COMMITTED", None)
        assert start_due_reverifications() == []


@pytest.mark.parametrize(
    "response",
    [
        respond_with(503),
        respond_with(200, {"id": "sub-1", "status": "under_review"}),
        respond_with(200, ACTIVE, Age="3300"),
        respond_with(200, CANCELLED, Age="3300"),
    ],
    ids=["unavailable", "inconclusive", "stale absence", "stale presence"],
)
def test_indeterminate_read_is_retried_and_never_contradicts(billing, response):
    create_committed()
    scheduled_at = Reverification.objects.get().scheduled_at
    billing.records_response = response

    run_reverifications()

    row = Reverification.objects.get()
    assert (row.scheduled_at, row.attempt_count) == (scheduled_at, 1)
    assert row.due_at > Read.objects.get(purpose="reverify").began_at
    assert not Contradiction.objects.exists()
    billing.enable_records()
    make_due()
    run_reverifications()
    assert Contradiction.objects.exists()


def test_last_attempt_moves_on_to_the_next_time(billing, caplog):
    effect = create_committed()
    Reverification.objects.update(attempt_count=MAX_ATTEMPTS - 1)
    billing.disable_records()

    run_reverifications()

    row = Reverification.objects.get()
    assert (row.due_at, row.attempt_count) == (effect.last_recorded_at + 2 * HOUR, 0)
    assert f"Reverifying effect {effect.id} failed 30 times." in caplog.text


def test_absence_is_read_again_when_it_becomes_final(billing):
    billing.verifier["final_after"] = 5400
    billing.install()
    effect = create_committed()

    run_reverifications()

    assert Reverification.objects.get().due_at == effect.observation.observed_at + 1.5 * HOUR
    assert (len(billing.reads), Contradiction.objects.count()) == (1, 0)


def test_missing_verifier_is_retried_without_a_read(billing, caplog):
    create_committed()
    billing.document["verifiers"] = {"another@1": billing.verifier}
    billing.install(verifier="another@1")

    run_reverifications()

    assert (billing.reads, Reverification.objects.get().attempt_count) == ([], 1)
    assert "cannot be reverified" in caplog.text


def test_reads_wait_for_an_authority_and_stop_when_it_ends(billing):
    billing.install(recovery=None)
    create_committed()
    run_reverifications()
    grant = {"expires_at": db.get_database_time() + HOUR, "actor": ADMINISTRATOR, "reason": "Go"}
    ended = controls.grant_standing_authority(CANCEL, **grant)
    controls.end_standing_authority(ended.id, actor=ADMINISTRATOR, reason="Stop")

    assert not reverify_next(registry.get_catalog().actions[CANCEL], ended)
    assert billing.reads == []

    controls.grant_standing_authority(CANCEL, **grant)
    run_reverifications()
    assert Contradiction.objects.exists()


def test_suspension_stops_reads_and_a_dispatch_pause_does_not(billing):
    create_committed()
    controls.pause_actions([CANCEL], actor=ADMINISTRATOR, reason="Maintenance")
    start_suspension(audit.record_entry(ADMINISTRATOR, "backup.restore", "backup", "b"))
    run_reverifications()
    assert billing.reads == []

    controls.resume_actions(actor=ADMINISTRATOR, reason="Reviewed")
    run_reverifications()

    assert Contradiction.objects.exists()


def test_read_waits_for_the_rate_limit_outside_its_timeout(billing):
    billing.document["connections"]["records"]["rate"] = 1000
    billing.install()
    create_committed()
    next_turn = db.get_database_time() + timedelta(seconds=0.3)
    ConnectionPace.objects.create(connection="records", next_turn=next_turn)

    run_reverifications()

    assert Read.objects.get(purpose="reverify").began_at >= next_turn


def test_concurrent_workers_read_each_effect_once(billing, shipper):
    run_reverifications()
    action, authority = registry.get_catalog().actions[CANCEL], StandingAuthority.objects.get()
    for number in range(12):
        create_committed(subscription=f"sub-{number}")

    def process_all(_):
        while reverify_next(action, authority):
            pass

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(process_all, range(4)))

    assert (len(billing.reads), len(list_event_data(shipper))) == (12, 12)


def test_read_with_a_superseded_lease_is_discarded(billing):
    create_committed()
    billing.cancelled.add("sub-1")

    with block_read(billing):
        make_due()
        assert reverify_next(
            registry.get_catalog().actions[CANCEL], StandingAuthority.objects.get()
        )

    assert Read.objects.get(purpose="reverify").finding == "present"
    assert not Contradiction.objects.exists()


def test_jobs_process_finds_a_schedule_that_another_process_wrote(billing, shipper, serve):
    billing.install(reverify=[0.2])
    effect = propose_cancel(shipper)
    billing.cancelled.clear()

    serve(jobs=True, BROKER_ACTIONS=billing.path)

    assert wait_until(lambda: list_event_data(shipper), timeout=60)[0]["effectId"] == effect["id"]
    assert len(billing.sent) == 1


def test_due_reads_are_found_from_the_index(billing):
    row = create_committed(100 * DAY).reverification
    with disable_triggers() as cursor:
        due_at = "now() + (n - 2500) * interval '1 minute'"
        clone_row(cursor, row, effect_id="md5(n::text)::uuid", due_at=due_at)
        cursor.execute("ANALYZE effect_reverification")
    controls.sync_declared_authorities(catalog := registry.get_catalog())

    with capture_queries() as queries:
        assert reverify_next(catalog.actions[CANCEL], StandingAuthority.objects.get())

    selects = [query for query in queries if "effect_reverification" in query[0]]
    assert len(selects) > 2
    assert not [sql for sql, params in selects if exceeds_row_budget(sql, params)]


@pytest.mark.parametrize("outcome", ["COMMITTED", "DISPROVED", "UNKNOWN"])
def test_state_verifier_is_skipped_after_a_later_dispatch(billing, outcome):
    create_committed()
    EffectFactory(action="resume", subscription="sub-1", outcome=outcome)

    run_reverifications()

    assert (billing.reads, Reverification.objects.count()) == ([], 0)


def test_effect_id_verifier_is_read_after_a_later_dispatch(billing):
    billing.verifier["path"] += "?effect={effectId}"
    billing.install()
    create_committed()
    EffectFactory(action="resume", subscription="sub-1", outcome="COMMITTED")

    run_reverifications()

    assert Contradiction.objects.exists()


def test_dispatch_during_the_read_prevents_a_contradiction(billing):
    create_committed()

    with block_read(billing):
        EffectFactory(action="resume", subscription="sub-1", outcome="COMMITTED")

    assert (Contradiction.objects.count(), Reverification.objects.count()) == (0, 0)


def test_later_effect_that_is_never_sent_only_postpones_the_read(billing):
    create_committed()
    with block_read(billing):
        later = EffectFactory(action="resume", subscription="sub-1", in_flight=True)
    assert not Contradiction.objects.exists()
    result = repository.build_result(
        later, Outcome.NOT_DISPATCHED, Reason.PROVIDER_UNREACHABLE, at=db.get_database_time()
    )
    repository.record_result(later, result)

    make_due()
    run_reverifications()

    assert Contradiction.objects.exists()


def test_later_dispatch_still_counts_after_its_disposal(billing):
    create_committed(500 * DAY)
    later = create_committed(400 * DAY, action="resume", retention="P1Y")
    dispose_of_targets(later)
    assert not Effect.objects.filter(id=later.id).exists()

    run_reverifications()

    assert (billing.reads, Reverification.objects.count()) == ([], 0)


def test_state_verifier_waits_while_a_later_dispatch_may_be_lost(billing):
    create_committed()
    record_data_loss(DataLoss.Cause.RESTORE, actor=ADMINISTRATOR, reason="Restored")
    run_reverifications()
    assert billing.reads == []

    controls.resume_actions(actor=ADMINISTRATOR, reason="All resent", nothing_lost=True)
    make_due()
    run_reverifications()

    assert Contradiction.objects.exists()


def test_erased_effect_is_not_read(billing):
    create_committed(erased=True)

    run_reverifications()

    assert (billing.reads, Reverification.objects.count()) == ([], 0)


@pytest.mark.parametrize("remove", [erase_subject, dispose_of_targets])
def test_erasure_or_disposal_during_the_read_stores_nothing(billing, caplog, remove):
    billing.install(retention="P1Y")
    effect = create_committed(400 * DAY)

    with block_read(billing):
        remove(effect)

    assert (Contradiction.objects.count(), Reverification.objects.count()) == (0, 0)
    assert not Read.objects.filter(purpose="reverify").exists()
    assert "failed" not in caplog.text
    assert_intact()


def test_contradicted_effect_can_be_disposed_of_after_its_review(billing):
    billing.install(retention="P1Y")
    effect = create_committed(400 * DAY)
    run_reverifications()
    assert review_contradictions(effect.id, actor=SUPPORT_1, reason="Checked.")

    dispose_of_targets(effect)

    assert not Effect.objects.exists()
    assert_intact()


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM effect_contradiction",
        "UPDATE effect_contradiction SET doubt = 'never-sent'",
        "UPDATE effect_contradiction SET found_at = found_at - interval '1 second'",
        "UPDATE effect_contradiction SET has_event = false",
        "INSERT INTO effect_contradiction (effect_id, doubt, found_at, has_event)"
        " SELECT id, 'never-sent', now(), true FROM effect",
    ],
)
def test_verify_ledger_compares_contradictions_with_their_events(sql):
    effect = create_committed(contradicted=True)

    tamper_with_rows(sql)

    assert contains_all_terms(find_violations(), effect.id, "A contradiction was inserted")


def test_contradiction_from_before_the_event_stays_intact_and_emits_none(shipper):
    effect = create_committed()
    effect.contradictions.create(
        doubt="absent-after-all", found_at=db.get_database_time(), has_event=False
    )

    run_reverifications()

    assert list_event_data(shipper) == []
    assert_intact()
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
        connection.cursor().execute("UPDATE effect_contradiction SET has_event = true")


@pytest.mark.parametrize("reverify", [[0], [-1], ["1d"], 60, [10**9], [1] * 101])
def test_invalid_reverify_is_named(billing, reverify):
    billing.install(reverify=reverify)

    with pytest.raises(ActionsFileError, match=r"actions\.cancel-subscription\.reverify"):
        registry.get_catalog()
