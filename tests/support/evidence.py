"""Helpers that verify the ledger, and that tamper with it as a database superuser could."""

from broker.checkpoints import services
from broker.checkpoints.models import CheckpointExport
from broker.verification.integrity import LedgerVerifier
from tests.support.database import disable_triggers


def find_violations(*saved_checkpoints):
    """Return the violation lines that `verify_ledger` would print."""
    return [str(violation) for violation in LedgerVerifier(saved_checkpoints).find_violations()]


def assert_intact():
    """Assert that the ledger verifies, both before and after the next checkpoint."""
    assert find_violations() == []
    services.create_checkpoint()
    assert find_violations() == []


def tamper_with_rows(sql, *params):
    """Execute `sql` with triggers disabled, and assert that it affects a row."""
    with disable_triggers() as cursor:
        cursor.execute(sql, params or None)
        assert cursor.rowcount, sql


def roll_back_ledger(checkpoint):
    """Delete the checkpoints, events and audit entries after `checkpoint`, as a restore would."""
    last_entry = checkpoint.position - checkpoint.last_event
    with disable_triggers() as cursor:
        cursor.execute("DELETE FROM checkpoint WHERE position > %s", [checkpoint.position])
        cursor.execute("DELETE FROM event WHERE position > %s", [checkpoint.last_event])
        cursor.execute("DELETE FROM audit_entry WHERE position > %s", [last_entry])
    CheckpointExport.objects.update(position=checkpoint.position, jws=checkpoint.jws)


def contains_all_terms(lines, *terms):
    """Return whether one of `lines` contains all of `terms`."""
    return any(all(str(term) in line for term in terms) for line in lines)
