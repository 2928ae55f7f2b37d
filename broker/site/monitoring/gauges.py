"""Gauges read from the database on each scrape, so that all processes report the same values."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Count, Min, Q
from prometheus_client.core import GaugeMetricFamily

from broker.core import db, feed, ids
from broker.core.jobs import is_job_runner_alive
from broker.webhooks.health import STATUSES, annotate_health
from reconciliation import registry
from reconciliation.models import Effect, Pause
from reconciliation.recovery.reverification import select_due
from reconciliation.rules.enums import Outcome


def read_gauges() -> list[GaugeMetricFamily]:
    return [
        GaugeMetricFamily(
            "broker_jobs_running", "1 while background jobs run somewhere.", is_job_runner_alive()
        ),
        GaugeMetricFamily(
            "broker_feed_lag_seconds",
            "Age of the oldest committed event that is not in the feed yet.",
            feed.get_lag_seconds(),
        ),
        GaugeMetricFamily(
            "broker_dispatch_paused",
            "1 while every action is paused, as after a failover that may have lost commits.",
            Pause.objects.filter(action=Pause.EVERYTHING).exists(),
        ),
        *_read_webhook_gauges(),
        _read_recent_outcome_gauge(),
        *_read_unknown_effect_gauges(),
        _read_reverification_gauge(),
    ]


def _read_webhook_gauges() -> Iterator[GaugeMetricFamily]:
    count = GaugeMetricFamily("broker_webhooks", "Webhooks, by status.", labels=["status"])
    lag = GaugeMetricFamily(
        "broker_webhook_lag_seconds",
        "Age of the oldest event that a webhook has yet to take. Disabled ones are left out.",
        labels=["webhook"],
    )
    rows = list(annotate_health().values_list("id", "status", "lag_seconds"))
    for status in STATUSES:
        count.add_metric([status], sum(row[1] == status for row in rows))
    for webhook_id, status, seconds in rows:
        if status != "disabled":
            lag.add_metric([str(webhook_id)], seconds)
    yield from (count, lag)


def _read_recent_outcome_gauge() -> GaugeMetricFamily:
    """Count only the last hour's effects, so that a scrape's cost does not grow with the ledger."""
    gauge = GaugeMetricFamily(
        "broker_effects_last_hour",
        "Effects proposed in the last hour, by their outcome now. One in flight is UNKNOWN.",
        labels=["outcome"],
    )
    min_serial = ids.get_min_id_at(db.get_database_time() - timedelta(hours=1))
    recent = Effect.objects.filter(serial__gte=min_serial)
    for outcome in Outcome:
        gauge.add_metric([outcome], recent.filter(outcome=outcome).count())
    return gauge


def _read_reverification_gauge() -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(
        "broker_reverification_lag_seconds",
        "How long the earliest due read of `reverify` has waited.",
        labels=["action"],
    )
    for name, action in registry.get_catalog().actions.items():
        if action.spec.reverify:
            earliest = select_due(name).first()
            lag = db.get_database_time() - earliest.due_at if earliest else timedelta(0)
            gauge.add_metric([name], lag.total_seconds())
    return gauge


def _read_unknown_effect_gauges() -> list[GaugeMetricFamily]:
    count, oldest, overdue = gauges = [
        GaugeMetricFamily(name, help_text, labels=["action"])
        for name, help_text in {
            "broker_effects_unknown": "UNKNOWN effects that have not been released.",
            "broker_effects_unknown_oldest_seconds": "Age of the oldest of them.",
            "broker_effects_unknown_overdue": "Those of them older than `overdue_after`.",
        }.items()
    ]
    now = db.get_database_time()
    by_action = (
        Effect.objects.waiting()
        .values_list("action")
        .annotate(Count("id"), Min("submitted_at"), late=Count("id", filter=Q(overdue_at__lte=now)))
    )
    # An action with no UNKNOWN effect reports 0, so that its alert resolves.
    statistics = dict.fromkeys(registry.get_catalog().actions, (0, now, 0))
    statistics |= {action: (total, oldest_at, late) for action, total, oldest_at, late in by_action}
    for action, (total, oldest_at, late) in statistics.items():
        count.add_metric([action], total)
        oldest.add_metric([action], (now - oldest_at).total_seconds())
        overdue.add_metric([action], late)
    return gauges
