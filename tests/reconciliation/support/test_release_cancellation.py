"""A release request can be declined or withdrawn, and then made again."""

from datetime import timedelta
from functools import partial

import pytest
from django.db import IntegrityError, connection

from broker.core.actors import Actor
from broker.core.models import AuditReason
from broker.core.problems import Problem
from reconciliation.models import Effect, Release
from reconciliation.services.follow_ups import (
    approve_release,
    decline_release,
    request_release,
    withdraw_release,
)
from tests.portal.fixtures import get_object_url
from tests.reconciliation.support.forms import open_form
from tests.support.effects import (
    SUPPORT_1,
    SUPPORT_2,
    EffectFactory,
    get_state,
    propose_cancel,
    release_effect,
)
from tests.support.evidence import assert_intact, find_violations, tamper_with_rows
from tests.support.races import run_concurrently
from tests.support.retention import dispose_of_targets, erase_subject

SUPPORT_3 = Actor("staff", "support-3")
RELEASES_URL = "/admin/queues/releases/"


def create_requested_effect(actor=SUPPORT_1, **options):
    effect = EffectFactory(**options)
    request_release(effect.id, actor=actor, reason="The account is closed.")
    return effect


def call_service(service, effect, actor):
    """Return the result of `service`, or the code of its `Problem`."""
    try:
        return service(effect.id, actor=actor, reason="Jo Doe says so.")
    except Problem as problem:
        return problem.code


def test_cancelled_request_keeps_blocking_and_can_be_made_again(billing, shipper):
    effect = create_requested_effect(subscription="sub-381")
    steps = [
        (decline_release, SUPPORT_1, "second-person-required"),
        (withdraw_release, SUPPORT_2, "authority-not-accepted"),
        (decline_release, Actor("command", "root"), "authority-not-accepted"),
        (decline_release, SUPPORT_2, True),
        (withdraw_release, SUPPORT_1, False),
        (approve_release, SUPPORT_3, "second-person-required"),
        (request_release, SUPPORT_2, True),
        (approve_release, SUPPORT_2, "second-person-required"),
        (withdraw_release, SUPPORT_2, True),
        (decline_release, SUPPORT_1, False),
    ]

    results = [call_service(service, effect, actor) for service, actor, _ in steps]

    assert results == [expected for *_, expected in steps]
    assert get_state(propose_cancel(shipper)) == ("NOT_DISPATCHED", "unresolved-effect")
    release_effect(effect.id)
    assert get_state(propose_cancel(shipper)) == ("COMMITTED", None)
    assert effect.releases.exclude(overtaken_by=None).get() == effect.current_release
    assert_intact()


@pytest.mark.parametrize(
    ("cancel", "actor"), [(decline_release, SUPPORT_3), (withdraw_release, SUPPORT_1)]
)
@pytest.mark.parametrize("is_approval_first", [True, False])
def test_only_the_first_of_approval_and_cancellation_applies(db, cancel, actor, is_approval_first):
    effect = create_requested_effect()
    calls = [
        partial(call_service, approve_release, effect, SUPPORT_2),
        partial(call_service, cancel, effect, actor),
    ]

    results = run_concurrently(*calls[:: 1 if is_approval_first else -1], blocked_on=effect)

    assert results == [True, False if is_approval_first else "second-person-required"]
    assert bool(Effect.objects.get().released_at) == is_approval_first
    assert bool(Release.objects.get().cancelled_at) != is_approval_first
    assert find_violations() == []


@pytest.mark.parametrize("name", ["approve-release", "decline-release"])
@pytest.mark.parametrize("is_bulk", [False, True])
def test_form_applies_only_to_the_request_that_it_showed(support, name, is_bulk):
    effect = create_requested_effect(SUPPORT_2)
    form = open_form(support, name, [effect], list_url=RELEASES_URL if is_bulk else None)
    assert "The account is closed." in form.html
    withdraw_release(effect.id, actor=SUPPORT_2, reason="Wrong account.")
    request_release(effect.id, actor=SUPPORT_2, reason="Another reason.")

    form = form.submit(reason="Checked.")

    assert "newer than your form" in form.html
    assert "Another reason." in form.html
    assert len(support.export(RELEASES_URL)) == 1
    form.submit(reason="Checked.")
    assert support.export(RELEASES_URL) == []
    assert bool(Effect.objects.get().released_at) == (name == "approve-release")


def test_late_withdrawal_names_who_approved(support):
    effect = create_requested_effect()
    form = open_form(support, "withdraw-release", [effect])
    approve_release(effect.id, actor=SUPPORT_2, reason="Checked.")

    assert "support-2 approved its release on" in form.submit(reason="A mistake.").html


def test_constraints_reject_conflicting_states(db):
    cancelled, approved = create_requested_effect(), EffectFactory(released=True)
    call_service(decline_release, cancelled, SUPPORT_2)
    pending = create_requested_effect()
    update, check = "UPDATE effect_release SET", "release_approved_or_cancelled"
    cancel = f"{update} cancelled_at = now(), cancellation_entry_id = request_entry_id"
    approve = f"{update} approved_at = now(), approval_entry_id = request_entry_id"
    insert = (
        "INSERT INTO effect_release (effect_id, requested_by, requested_at, request_entry_id)"
        " SELECT effect_id, requested_by, now(), approval_entry_id FROM effect_release"
    )

    for statement, effect, constraint in [
        (f"{cancel}, cancelled_by = 'staff:x'", approved, check),
        (f"{approve}, approved_by = 'staff:x'", cancelled, check),
        (f"{cancel}, cancelled_by = 'command:root'", pending, check),
        (cancel, pending, check),
        (insert, approved, "release_one_per_effect"),
        (f"{update} cancelled_at = NULL", cancelled, "effect_release_stays"),
        ("DELETE FROM effect_release", cancelled, "effect_release_stays"),
    ]:
        with pytest.raises(IntegrityError) as error, connection.cursor() as cursor:
            cursor.execute(f"{statement} WHERE effect_id = %s", [effect.id])
        assert error.value.__cause__.diag.constraint_name == constraint, statement


def test_verification_reports_each_edit_of_a_cancellation(db):
    expected_ids = set()
    for statement in [
        "UPDATE effect_release SET cancelled_by = requested_by",
        "UPDATE effect_release SET cancelled_at = now()",
        "UPDATE effect_release SET cancellation_entry_id = request_entry_id",
        "UPDATE effect_release SET (cancelled_by, cancelled_at, cancellation_entry_id)"
        " = (NULL, NULL, NULL)",
        "DELETE FROM effect_release",
    ]:
        effect = create_requested_effect()
        call_service(decline_release, effect, SUPPORT_2)
        tamper_with_rows(f"{statement} WHERE effect_id = %s", effect.id)
        expected_ids.add(f"effect {effect.id}")

    assert {line.partition(": Its release")[0] for line in find_violations()} == expected_ids


def test_erasure_removes_the_reasons_and_disposal_the_requests(relationship, support):
    effect = create_requested_effect(age=timedelta(days=400), retention="P1Y")
    call_service(decline_release, effect, SUPPORT_2)
    assert "Jo Doe says so." in support.read(get_object_url(effect))
    release_effect(effect.id)

    erase_subject(effect)

    assert not AuditReason.objects.filter(text__contains="Jo Doe").exists()
    assert "support-2 declined its release" in support.read(get_object_url(effect))
    assert_intact()
    dispose_of_targets(effect)
    assert not Release.objects.exists()
    assert_intact()
