"""Detecting that the database is no longer the one that holds every acknowledged commit."""

import logging
from datetime import datetime
from typing import NamedTuple

from django.db import transaction

from broker.core import db
from broker.core.actors import Actor
from reconciliation.models import DatabaseIdentity, DataLoss, DisposedEffect, Effect
from reconciliation.repository import NewEffect
from reconciliation.services.data_loss import record_data_loss

logger = logging.getLogger(__name__)

MAX_RESTART_SECONDS = 120
"""A primary that promotes itself after a longer interval may be a restored copy."""

_STATE = db.load_sql(__file__, "database_state")
ACCEPTED_DATABASE = f"""(
    SELECT identity || '/' || timeline
    FROM database_identity JOIN ({_STATE}) state USING (identity, timeline, synchronous)
    WHERE database_identity.id = 1
)"""
"""A SQL expression that names the database and timeline. It is null until `detect_failover` has
run after a change, so a statement that admits effects can include it and leave no window."""

# The last column is true on a server that was promoted while it streamed from a primary. It is
# false after an archive recovery, which loses commits however the primary replicated them.
#
# Patroni restarts a primary by a clean shutdown, a start as a standby, and a promotion that replays
# no commit. Only a clean shutdown preserves the statistics, so a base backup never has them. A
# restored snapshot or cold copy starts in the same way, and differs only in the age of its data: so
# the column also requires a recent heartbeat of the job `detect_failover`. That job writes it after
# each check, so it is still the one from the previous timeline.
_STATE_AND_ORIGIN = f"""
    SELECT state.*,
           pg_last_wal_receive_lsn() IS NOT NULL
           OR (pg_last_wal_replay_lsn() IS NOT NULL AND pg_last_xact_replay_timestamp() IS NULL
               AND stats_reset < pg_postmaster_start_time()
               AND EXISTS (SELECT FROM heartbeat WHERE name = 'detect_failover'
                           AND at > now() - interval '{MAX_RESTART_SECONDS} seconds'))
    FROM ({_STATE}) state, pg_stat_bgwriter
"""
_DETECTOR = Actor("system", "failover-detection")


class _DatabaseState(NamedTuple):
    identity: str
    timeline: int
    synchronous: bool
    has_continuous_wal: bool


class _Admission(NamedTuple):
    database: str
    effect_id: str
    submitted_at: datetime


# A standby that was disconnected before synchronous replication was disabled, or that was never the
# synchronous one, cannot detect that it lacks commits. The process that made them can.
_last_admission: _Admission | None = None


def set_last_admission(effect: NewEffect, *, database: str) -> None:
    """Store the last acknowledged admission. `database` was its `ACCEPTED_DATABASE`."""
    global _last_admission
    _last_admission = _Admission(database, effect.id, effect.submitted_at)


def get_expected_database() -> str | None:
    """Return `ACCEPTED_DATABASE` as of this process's last admission, or None if it has none."""
    admission = _last_admission
    return admission.database if admission else None


def has_database_changed() -> bool:
    """Return whether `detect_failover` has a change to examine."""
    [(database,)] = db.execute_sql(f"SELECT {ACCEPTED_DATABASE}")
    return database is None or get_expected_database() not in (None, database)


def detect_failover() -> None:
    """If the database changed in a way that can lose commits, record that and pause dispatch."""
    if not has_database_changed():
        return
    with transaction.atomic():
        stored = DatabaseIdentity.objects.select_for_update().first()
        state = _read_state()
        if reason := _describe_change(stored, state) or _describe_missing_effect():
            logger.warning("Dispatch is paused until `resume`. %s", reason)
            record_data_loss(DataLoss.Cause.FAILOVER, actor=_DETECTOR, reason=reason)
        accept_database()


def accept_database() -> None:
    """Store the current database's identity. Call it in the transaction that records any loss."""
    identity, timeline, synchronous, _ = _read_state()
    columns = {"identity": identity, "timeline": timeline, "synchronous": synchronous}
    DatabaseIdentity.objects.update_or_create(id=1, defaults=columns)
    transaction.on_commit(_clear_last_admission)


def _clear_last_admission() -> None:
    global _last_admission
    _last_admission = None


def _read_state() -> _DatabaseState:
    return _DatabaseState(*db.execute_sql(_STATE_AND_ORIGIN)[0])


def _describe_change(stored: DatabaseIdentity | None, state: _DatabaseState) -> str | None:
    """Return why commits may be lost between `stored` and `state`, or None if none can be."""
    if stored is None:
        return None
    if stored.identity != state.identity:
        return "The database was moved, copied or reloaded."
    if stored.timeline == state.timeline:
        return None
    change = f"The database's timeline changed from {stored.timeline} to {state.timeline}"
    if not stored.synchronous:
        return f"{change}, and replication was not synchronous."
    if not state.has_continuous_wal or state.timeline != stored.timeline + 1:
        return f"{change}, and the server cannot show that it has every commit of the previous one."
    return None


def _describe_missing_effect() -> str | None:
    admission = _last_admission
    if admission is None or (
        Effect.objects.filter(id=admission.effect_id).exists()
        or DisposedEffect.objects.filter(id=admission.effect_id).exists()
        or DataLoss.objects.filter(detected_at__gt=admission.submitted_at).exists()
    ):
        return None
    return "The database changed, and lacks an effect whose commit was acknowledged."
