"""One standing authority for each action, from an administrator or from the actions file."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from importlib import import_module
from uuid import uuid4

import pytest
from django.db import IntegrityError, connection, transaction

from broker.core import audit, db
from broker.core.models import AuditEntry
from broker.core.problems import Problem
from reconciliation.models import StandingAuthority
from reconciliation.recovery import automatic
from reconciliation.services.controls import end_standing_authority, grant_standing_authority
from tests.support.effects import ADMINISTRATOR, CANCEL, EffectFactory

HOUR = timedelta(hours=1)


def grant_authority():
    return grant_standing_authority(
        CANCEL, expires_at=db.get_database_time() + HOUR, actor=ADMINISTRATOR, reason="Outage"
    )


def insert_authority(*, granted_hours_ago, duration_hours, action=CANCEL):
    granted_at = db.get_database_time() - granted_hours_ago * HOUR
    return StandingAuthority.objects.create(
        id=uuid4(),
        action=action,
        entry=audit.record_entry(
            ADMINISTRATOR, "standing-authority.grant", "standing-authority", ""
        ),
        granted_by=str(ADMINISTRATOR),
        granted_at=granted_at,
        expires_at=granted_at + duration_hours * HOUR,
    )


def run_recovery_round():
    for thread in automatic.start_due_recoveries():
        thread.join()


def test_second_grant_replaces_the_first(billing):
    EffectFactory(age=HOUR)
    first, second = grant_authority(), grant_authority()
    assert StandingAuthority.objects.in_force().get().granted_at == second.granted_at
    assert str(second.id) in AuditEntry.objects.filter(target_id=first.id).latest("at").details

    assert end_standing_authority(second.id, actor=ADMINISTRATOR, reason="Over")

    assert not end_standing_authority(first.id, actor=ADMINISTRATOR, reason="Over")
    run_recovery_round()
    assert billing.reads == []


def test_concurrent_grants_leave_one_authority(billing):
    def grant_in_thread(_):
        grant_authority()

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(grant_in_thread, range(4)))

    assert (StandingAuthority.objects.count(), StandingAuthority.objects.in_force().count()) == (
        4,
        1,
    )
    with pytest.raises(IntegrityError, match="standing_authority_per_action"):
        insert_authority(granted_hours_ago=0, duration_hours=1)


def test_migration_keeps_each_actions_latest_grant_in_force(billing):
    migration = import_module("reconciliation.migrations.0004_data_loss")
    # In one transaction, as when `restore` loads an older backup.
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_get_indexdef('standing_authority_per_action'::regclass)")
        [(create_index,)] = cursor.fetchall()
        cursor.execute("DROP INDEX standing_authority_per_action")
        insert_authority(granted_hours_ago=9, duration_hours=100)
        latest = insert_authority(granted_hours_ago=8, duration_hours=10)
        insert_authority(granted_hours_ago=7, duration_hours=1)
        other = insert_authority(granted_hours_ago=9, duration_hours=10, action="another")

        cursor.execute(migration.END_DUPLICATE_AUTHORITIES)
        cursor.execute(create_index)

    assert set(StandingAuthority.objects.in_force()) == {latest, other}


def test_actions_file_authority_recovers_until_the_key_is_removed(billing, shipper):
    grant_authority()
    billing.install(recovery="automatic")
    effect = EffectFactory(age=HOUR, reason="process-lost", subscription="sub-1")
    billing.cancelled.add("sub-1")

    run_recovery_round()

    declared = StandingAuthority.objects.in_force().get()
    assert declared.entry.actor == "system:actions-file"
    result = shipper.get(f"/effects/{effect.id}").json()["results"][-1]
    assert (result["outcome"], result["authority"]) == ("COMMITTED", f"actions-file:{declared.id}")
    with pytest.raises(Problem, match="Change it there"):
        grant_authority()
    billing.install()  # A restart with the same key creates no new authority.
    run_recovery_round()
    assert StandingAuthority.objects.in_force().get() == declared

    billing.install(recovery=None)
    EffectFactory(age=HOUR)
    run_recovery_round()

    assert not StandingAuthority.objects.in_force().exists()
    assert AuditEntry.objects.filter(
        action="standing-authority.end", target_id=declared.id
    ).exists()
    assert (len(billing.reads), billing.sent) == (1, [])


def test_actions_file_leaves_a_database_without_partners_restorable(billing):
    billing.install(recovery="automatic")

    run_recovery_round()

    assert not AuditEntry.objects.exists()
