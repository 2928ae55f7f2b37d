"""Gauges of the background jobs, of ledger verification and of the export of checkpoints."""

from prometheus_client.core import GaugeMetricFamily

from broker.checkpoints.exports import get_export_state
from broker.core.job_health import read_job_statuses
from broker.verification.selectors import read_verification_status


def read_job_gauges() -> list[GaugeMetricFamily]:
    # The label is not `job`, which Prometheus reserves for the scrape configuration's name.
    last_success = GaugeMetricFamily(
        "broker_job_last_success_timestamp_seconds",
        "When a background job last succeeded on any machine, or 0 if it never has.",
        labels=["job_name"],
    )
    late = GaugeMetricFamily(
        "broker_job_late", "1 while a background job's success is overdue.", labels=["job_name"]
    )
    for status in read_job_statuses():
        succeeded_at = status.last_success_at
        last_success.add_metric([status.job.name], succeeded_at.timestamp() if succeeded_at else 0)
        late.add_metric([status.job.name], status.is_late)
    return [last_success, late]


def read_verification_gauges() -> list[GaugeMetricFamily]:
    status = read_verification_status()
    return [
        GaugeMetricFamily(
            "broker_ledger_verified_timestamp_seconds",
            "When verify_ledger last finished, or 0 if it never has.",
            status.last_result.heard_at.timestamp() if status.last_result else 0,
        ),
        GaugeMetricFamily(
            "broker_ledger_violations",
            "Flaws that verify_ledger found, until a run that a person starts finds none.",
            status.damaged_run.flaw_count if status.damaged_run else 0,
        ),
        GaugeMetricFamily(
            "broker_ledger_verification_interrupted",
            "1 if the last run of verify_ledger ended without a result.",
            status.interrupted_run is not None,
        ),
        GaugeMetricFamily(
            "broker_ledger_verification_overdue",
            "1 while the daily run of verify_ledger is overdue.",
            status.is_overdue,
        ),
    ]


def read_export_gauges() -> list[GaugeMetricFamily]:
    state = get_export_state()
    return [
        GaugeMetricFamily(
            "broker_checkpoint_export_timestamp_seconds",
            "When the destination last held the latest checkpoint, or 0 if it never has.",
            state.succeeded_at.timestamp() if state.succeeded_at else 0,
        ),
        GaugeMetricFamily(
            "broker_checkpoint_export_failing",
            "1 if the last attempt to export a checkpoint failed.",
            bool(state.failure),
        ),
        GaugeMetricFamily(
            "broker_checkpoint_export_diverged",
            "1 while the ledger does not continue from the last exported checkpoint.",
            state.has_diverged,
        ),
    ]
