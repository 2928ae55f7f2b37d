"""Running the job that reads COMMITTED effects again."""

from reconciliation.recovery.reverification_workers import start_due_reverifications


def run_reverifications():
    """Process every due read, as one run of the job does, and wait for its workers."""
    for thread in start_due_reverifications():
        thread.join()
