"""Retention deadlines, the rule that no period is shortened, and the blockers of a review."""

from datetime import datetime, timedelta

import pytest
from django.db import IntegrityError

from broker.core.models import PartnerRelationship, RetentionPolicy
from broker.core.problems import Problem
from broker.core.services.partners import add_relationship
from broker.retention.models import MonthlyRetentionSummary, Review
from broker.retention.retention_scan import run_scan
from broker.retention.retention_status import get_retention_status
from broker.retention.services.policies import (
    add_policy,
    assign_policy,
    lengthen_policy,
    store_declared_periods,
)
from tests.support.effects import ADMINISTRATOR, EffectFactory
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.retention import EXPIRED_TIMESTAMP, create_expired_chain, create_hold

AUDIT_ARGUMENTS = {"actor": ADMINISTRATOR, "reason": "New law."}
DEADLINE_CASES = [
    ("2016-02-29T12:00Z", "P1Y", "2017-02-28T12:00Z"),
    ("2016-02-29T12:00Z", "P4Y", "2020-02-29T12:00Z"),
    ("2016-02-29T12:00Z", "P1M", "2016-03-29T12:00Z"),
    ("2015-01-31T12:00Z", "P1M", "2015-02-28T12:00Z"),
    ("2016-01-31T12:00Z", "P1M", "2016-02-29T12:00Z"),
    ("2015-01-31T12:00Z", "P2M", "2015-03-31T12:00Z"),
    ("2015-01-31T12:00Z", "P1M1D", "2015-03-01T12:00Z"),
    ("2015-01-31T12:00Z", "P30D", "2015-03-02T12:00Z"),
    ("2015-01-31T23:30Z", "P3M", "2015-04-30T23:30Z"),
]


def create_relationship(period, name="kept"):
    add_policy(name, period, actor=ADMINISTRATOR)
    members = ["shipper", "carrier"]
    return add_relationship(name, organization_ids=members, retention=name, by=ADMINISTRATOR)


def test_periods_follow_the_calendar_in_utc(relationship):
    chains = [
        ReferenceFactory(
            relationship=create_relationship(period, f"r{n}"), at=datetime.fromisoformat(start)
        )
        for n, (start, period, _) in enumerate(DEADLINE_CASES)
    ]

    deadlines = [get_retention_status(chain.id).keep_until for chain in chains]
    run_scan()

    assert deadlines == [datetime.fromisoformat(end) for *_, end in DEADLINE_CASES]
    months = MonthlyRetentionSummary.objects.exclude(scope="").values_list("scope", "month")
    assert dict(months) == {f"r{n}": end[:7] for n, (*_, end) in enumerate(DEADLINE_CASES)}


def test_period_starts_at_last_record_and_is_unbounded_without_policy(relationship):
    updated, no_policy = (
        create_expired_chain(relationship, "inProgress"),
        OutcomeFactory(at=EXPIRED_TIMESTAMP).reference,
    )
    assert get_retention_status(updated.id).is_eligible

    OutcomeFactory(reference=updated)

    assert not get_retention_status(updated.id).is_due
    assert get_retention_status(no_policy.id).keep_until is None


@pytest.mark.parametrize(
    ("period", "shorter", "longer"),
    [("P1M", "P30D", "P31D"), ("P365D", "P11M", "P1Y"), ("P1Y", "P365D", "forever")],
)
def test_period_cannot_be_shortened_for_any_start_date(relationship, period, shorter, longer):
    create_relationship(period)
    add_policy("short", shorter, actor=ADMINISTRATOR)

    with pytest.raises(Problem, match="cannot be shortened"):
        lengthen_policy("kept", shorter, **AUDIT_ARGUMENTS)
    with pytest.raises(Problem, match="cannot be shortened"):
        assign_policy("kept", "short", **AUDIT_ARGUMENTS)
    with pytest.raises(IntegrityError):
        RetentionPolicy.objects.filter(ref="kept").update(period=shorter)
    for other in ("short", None):
        with pytest.raises(IntegrityError):
            PartnerRelationship.objects.filter(id="kept").update(retention_policy=other)

    lengthen_policy("kept", longer, **AUDIT_ARGUMENTS)
    assert (RetentionPolicy.objects.get(ref="kept").period or "forever") == longer


def test_editing_the_actions_file_only_lengthens_an_effects_period(billing):
    billing.install(retention="P1Y")
    effect = EffectFactory(outcome="COMMITTED", age=timedelta(days=400))
    assert get_retention_status(effect.id).is_eligible

    for period in ("P5Y", "P1D"):
        billing.install(retention=period)
        store_declared_periods()
        assert (get_retention_status(effect.id).period, get_retention_status(effect.id).is_due) == (
            "P5Y",
            False,
        )


def test_review_lists_blockers_and_only_flags_open_chain(relationship, carrier):
    def create_with_effect(**state):
        chain = create_expired_chain(relationship)
        return chain, EffectFactory(reference=chain, **state)

    conflicting = create_expired_chain(relationship)
    stale_record = {
        "status": "cancelled",
        "by": carrier,
        "resourceVersion": 2,
        "at": EXPIRED_TIMESTAMP,
    }
    OutcomeFactory(reference=conflicting, **stale_record)
    held, effect = create_with_effect(outcome="COMMITTED")
    create_hold("subject", effect.subject_id)
    left_open = create_expired_chain(relationship, "inProgress")
    expected = {
        create_expired_chain(relationship, "disputed").id: ["disputed"],
        conflicting.id: ["conflicting"],
        held.id: ["held"],
        create_with_effect()[0].id: ["unresolved-effect"],
        create_with_effect(in_flight=True)[0].id: ["unresolved-effect"],
        create_with_effect(outcome="DISPROVED")[0].id: ["decision-required"],
        create_with_effect(outcome="DISPROVED", decided=True)[0].id: [],
        create_with_effect(released=True)[0].id: [],
        left_open.id: [],
    }

    run_scan()

    assert dict(Review.objects.values_list("id", "blockers")) == expected
    assert Review.objects.get(stage="due", left_open=True).id == left_open.id
