import re
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from broker.core.models import AuditEntry, AuditReason
from reconciliation.models import Effect, EffectDetails, StandingAuthority
from reconciliation.recovery.durable import recover
from reconciliation.services.erasure import erase_details
from reconciliation.support import bulk_verification
from reconciliation.support.models import VerifyItem, VerifyRun
from tests.portal.fixtures import get_object_url
from tests.support.database import disable_triggers
from tests.support.effects import (
    CANCEL,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
)
from tests.support.loopback import respond_with

UNKNOWN, FOLLOW_UP = "/admin/queues/unknown/", "/admin/queues/follow-up/"


def get_action_names(member, effect):
    support_actions = {"verify", "decide", "followed-up", "review", "assign", "note"}
    offered = {action.name for action, _ in member.get(get_object_url(effect)).context["buttons"]}
    return {name for name in offered if name in support_actions or name.endswith("-release")}


def get_rows(member, url, **filters):
    return member.get(url, filters).context["page"].rows


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, "verify assign note request-release"),
        ({"in_flight": True}, "note"),
        ({"released": True}, "verify note"),
        ({"outcome": "COMMITTED"}, "note"),
        ({"outcome": "COMMITTED", "erased": True}, ""),
        ({"outcome": "DISPROVED"}, "decide followed-up assign note"),
        ({"outcome": "DISPROVED", "decided": True, "contradicted": True}, "review note"),
        (
            {"outcome": "NOT_DISPATCHED", "reason": "provider-unreachable"},
            "followed-up assign note",
        ),
    ],
)
def test_available_actions_depend_on_effect_state(billing, support, compliance, state, expected):
    effect = EffectFactory(**state)

    assert get_action_names(support, effect) == set(expected.split())
    assert get_action_names(compliance, effect) == set()


def test_unavailable_action_is_refused_with_message(support, compliance):
    effect = EffectFactory(outcome="COMMITTED")

    assert "only a DISPROVED" in support.submit(
        f"{get_object_url(effect)}do/decide/", reason="Stale tab"
    )
    assert compliance.post(f"{get_object_url(effect)}do/verify/").status_code == 403


def test_get_on_action_url_has_no_side_effect(billing, support):
    support.read(f"{get_object_url(EffectFactory())}do/verify/")

    assert billing.reads == []


def test_contradicted_or_superseded_claim_is_not_copyable(billing, shipper, support):
    contradicted = EffectFactory(outcome="DISPROVED", contradicted=True)
    earlier = EffectFactory(outcome="DISPROVED", subscription="sub-381", decided=True)
    assert "data-copies" in support.read(get_object_url(earlier))

    later = propose_cancel(shipper, "sub-381")

    assert "data-copies" not in support.read(get_object_url(contradicted)) + support.read(
        get_object_url(earlier)
    )
    assert f'{later["id"]}/">Open the answer' in support.read(get_object_url(earlier))


def test_evidence_requires_support_role_and_access_is_audited(
    billing, shipper, support, compliance
):
    billing.records_response = respond_with(503, b"records-words\0\xff" + b"x" * 3000 + b"the-end")
    effect = Effect.objects.get(id=propose_cancel(shipper)["id"])
    entries = AuditEntry.objects.filter(action="effect.view-evidence", target_id=str(effect.id))

    assert "-words" not in compliance.read(get_object_url(effect))
    assert entries.count() == 0
    html = support.read(get_object_url(effect))
    assert "provider-words" in html
    assert r"records-words\x00\xff" in html
    assert "the-end" not in html
    assert "the-end" in support.read(re.search(r"/admin/evidence/[^/]+/", html)[0])
    assert [entry.actor for entry in entries] == ["staff:support-1"] * 2


def test_truncated_timeline_keeps_original_and_latest_results(billing, support):
    effect = EffectFactory()
    billing.disable_records()
    for number in range(2, 15):
        recover(effect.id, by=support.actor, reason=f"Try {number}.")

    html = support.read(get_object_url(effect))

    assert "Original result" in html
    assert re.findall(r"Try (\d+)\.", html) == [str(number) for number in range(5, 15)]
    assert "3 earlier rechecks" in html
    assert "Try 2." in support.read(get_object_url(effect), all=1)


def test_stored_result_is_shown_if_claim_cannot_be_rendered(support):
    effect = EffectFactory(outcome="COMMITTED")
    with disable_triggers():
        EffectDetails.objects.update(claims={"committed": ""})

    html = support.read(get_object_url(effect))

    assert "projection-failed" in html
    assert "The request took effect." in html


def test_erasure_deletes_notes_and_reasons(billing, support):
    effect = EffectFactory(subscription="sub-381")
    support.submit(f"{get_object_url(effect)}do/note/", note="Rang Customer-Name.")
    support.submit(f"{UNKNOWN}do/verify/", all=1, reason="Customer-Name asked.")
    bulk_verification.process_next_batch()
    assert support.read(get_object_url(effect)).count("Customer-Name") == 2

    with transaction.atomic():
        erase_details([effect.id])

    html = support.read(get_object_url(effect))
    assert "Customer-Name" not in html + str(VerifyRun.objects.values().get())
    assert "sub-381" not in html + support.read(FOLLOW_UP) + str(support.export(FOLLOW_UP))
    assert "takes no notes" in support.submit(f"{get_object_url(effect)}do/note/", note="More")
    assert not AuditReason.objects.exists()


def test_unknown_queue_ordering_and_filters(support):
    new = EffectFactory(organization_id="carrier")
    old = EffectFactory(age=timedelta(days=2), reason="process-lost")
    middle = EffectFactory(age=timedelta(hours=2), action="refund")
    for other in ({"in_flight": True}, {"released": True}, {"outcome": "DISPROVED"}):
        EffectFactory(**other)
    support.submit(f"{UNKNOWN}do/assign/", selected=[middle.id], assignee="support-1")

    assert get_rows(support, UNKNOWN) == [old, middle, new]
    assert get_rows(support, UNKNOWN, action="refund") == [middle]
    assert get_rows(support, UNKNOWN, reason="process-lost") == [old]
    assert get_rows(support, UNKNOWN, partner=" Carrier ") == [new]
    assert get_rows(support, UNKNOWN, age="day") == [old]
    assert get_rows(support, UNKNOWN, age="overdue") == [old, middle]
    assert get_rows(support, UNKNOWN, assignee="mine") == [middle]
    assert 'aria-label="1: UNKNOWN effects' in support.read("/admin/")
    assert get_rows(support, UNKNOWN, assignee="nobody") == [old, new]
    assert "No organization is called x" in support.read(UNKNOWN, partner="x")
    assert [(row["Overdue"], row["Assignee"]) for row in support.export(UNKNOWN)] == [
        ("yes", ""),
        ("yes", "support-1"),
        ("no", ""),
    ]


def test_home_tiles_count_queued_effects(support):
    EffectFactory.create_batch(2, age=timedelta(days=3))
    EffectFactory(outcome="DISPROVED", contradicted=True)
    EffectFactory(outcome="NOT_DISPATCHED", reason="provider-unreachable")
    EffectFactory(outcome="COMMITTED")

    home = support.get("/admin/").context

    counts = {tile.label: tile.count for tile in home["tiles"]}
    assert counts == {"UNKNOWN effects": 2, "To follow up": 2, "Contradictions": 1}
    assert home["tiles"][0].detail == "Oldest: 3 days · 2 overdue"
    assert all(len(get_rows(support, tile.url)) == tile.count for tile in home["tiles"])
    chart = home["panels"][0].context["chart"]
    assert list(chart.series[0].values) == [0] * 10 + [2, 0, 0, 0]
    assert len(get_rows(support, chart.urls[10])) == 2


def test_bulk_decision_continues_after_refusal(billing, shipper, support):
    EffectFactory(outcome="NOT_DISPATCHED", reason="provider-unreachable")
    EffectFactory(outcome="DISPROVED", subscription="sub-381")

    html = support.submit(f"{FOLLOW_UP}do/decide/", all=1, reason="Customers asked again.")

    assert "done for 1 record" in html
    assert "Refused for 1 record" in html
    assert get_state(propose_cancel(shipper, "sub-381")) == ("COMMITTED", None)


def test_bulk_action_uses_selection_from_when_form_was_rendered(support):
    shown = EffectFactory(outcome="DISPROVED")
    form = support.post(f"{FOLLOW_UP}do/decide/", {"all": 1}).context
    later = EffectFactory(outcome="DISPROVED")

    assert "is required" in support.submit(f"{FOLLOW_UP}do/decide/", selected=shown.id, reason=" ")
    support.submit(f"{FOLLOW_UP}do/decide/", selected=form["selected"], reason="Agreed.")

    assert get_rows(support, FOLLOW_UP) == [later]
    assert "Skipped 1 " in support.submit(f"{FOLLOW_UP}do/decide/", selected=shown.id, reason="x")
    assert "Select one or more" in support.submit(f"{FOLLOW_UP}do/decide/", reason="Agreed.")
    assert support.post(f"{FOLLOW_UP}do/decide/", {"selected": "x"}).status_code == 400


def test_form_ignores_external_return_url(support):
    effect = EffectFactory()

    response = support.post(
        f"{get_object_url(effect)}do/note/", {"note": "x", "back": "//example.com/"}
    )

    assert response.url == get_object_url(effect)


def test_run_is_rate_limited_resumes_after_crash_and_can_be_stopped(billing, support, settings):
    settings.BROKER_VERIFY_RATE = 1
    EffectFactory.create_batch(6)
    support.submit(f"{UNKNOWN}do/verify/", all=1, reason="Outage over.")
    run = VerifyRun.objects.get()
    crashed = run.items.order_by("id")[0]
    VerifyItem.objects.filter(id=crashed.id).update(claimed_until=timezone.now())
    started_at = timezone.now()

    bulk_verification.process_next_batch()

    assert (len(billing.reads), run.items.get(id=crashed.id).answer) == (2, "DISPROVED")
    assert timezone.now() - started_at >= timedelta(seconds=1)
    assert "Verifying: 2 of 6" in support.read(get_object_url(run))
    assert "Stopped: 2 of 6" in support.submit(f"{get_object_url(run)}do/stop/")
    bulk_verification.process_next_batch()
    assert len(billing.reads) == 2


def test_run_page_shows_why_item_failed(support):
    effect = EffectFactory()
    support.submit(f"{UNKNOWN}do/verify/", all=1, reason="Outage over.")

    bulk_verification.process_next_batch()

    html = support.read(get_object_url(VerifyRun.objects.get()))
    assert "verifier is gone" in html
    assert get_object_url(effect) in html


def test_pause_and_resume_apply_to_api(billing, shipper, administrator, support):
    administrator.submit("/admin/do/pause/", action=CANCEL, reason="Billing is migrating.")

    assert shipper.post("/effects", build_cancel_body()).json()["code"] == "action-paused"
    assert support.get("/admin/").context["tiles"][0].detail == CANCEL
    assert "Billing is migrating." in support.read("/admin/actions/")

    administrator.submit("/admin/do/resume/", action=CANCEL, reason="Done.")
    assert get_state(propose_cancel(shipper)) == ("COMMITTED", None)
    assert AuditEntry.objects.filter(actor=str(administrator.actor)).count() == 2


def test_action_at_max_unknown_is_shown_as_paused(billing, administrator):
    billing.install(max_unknown=2)
    EffectFactory()
    assert "Partly paused" in administrator.read("/admin/actions/")
    EffectFactory(organization_id="carrier")

    assert "Too many are UNKNOWN" in administrator.read("/admin/actions/")


def test_standing_authority_uses_viewer_timezone_and_can_be_ended(billing, administrator):
    administrator.cookies["zone"] = "Asia/Tokyo"
    grant = {"action": CANCEL, "reason": "Nights."}
    url = "/admin/do/grant-authority/"

    assert "in the future" in administrator.submit(url, **grant, expires_at="2020-01-01T09:00")
    administrator.submit(url, **grant, expires_at="2999-01-01T09:00")

    authority = StandingAuthority.objects.in_force().get()
    assert authority.expires_at.isoformat() == "2999-01-01T00:00:00+00:00"
    administrator.submit(f"{get_object_url(authority)}do/end/", reason="Over.")
    assert not StandingAuthority.objects.in_force().exists()
