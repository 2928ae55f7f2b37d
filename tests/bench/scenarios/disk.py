"""The bytes that one row adds to the database, with its events, checkpoints and indexes."""

import math
from collections import Counter
from contextlib import ExitStack

from tests.bench import billing
from tests.bench.released_broker import ReleasedBroker
from tests.bench.report import print_table

ROW_COUNT = 4000
BATCH_SIZE = 100
TIMEOUT_SECONDS = 600
# The space of `pending_event` and of the job queue is reused, so it does not grow with the ledger.
_SIZES_SQL = """
    SELECT relname::text, pg_total_relation_size(oid) FROM pg_class
    WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'
      AND relname <> 'pending_event' AND NOT starts_with(relname, 'procrastinate')
"""
# An index that a record entered is larger than its empty size, which is at most two pages.
_RECORD_INDEX_COUNT_SQL = """
    SELECT count(*) FROM pg_index
    WHERE indrelid = 'execution_outcome'::regclass AND pg_relation_size(indexrelid) > 2 * 8192
"""


def _read_sizes(broker):
    """Return the bytes of each table, with its indexes, once the background work is done."""
    broker.call("seeding:finish_seeding")
    broker.database.fetch_rows("VACUUM")
    return Counter(dict(broker.database.fetch_rows(_SIZES_SQL)))


def _measure_growth(broker, count):
    """Return the bytes for each row without and with the search index, by kind of row."""
    workloads = {
        # `run_batches` rounds up to the next batch, and finds these references.
        "a reference": lambda: broker.add_chains(count, 0),
        "its first outcome": lambda: broker.run_batches(BATCH_SIZE, 2, TIMEOUT_SECONDS, count - 1),
        "an effect": lambda: broker.run_effects(billing.COMMITTED, 8, TIMEOUT_SECONDS, count),
    }
    growth, sizes = {}, _read_sizes(broker)
    for name, run_workload in workloads.items():
        run_workload()
        previous_sizes, sizes = sizes, _read_sizes(broker)
        added = sizes - previous_sizes
        ledger_bytes = sum(size for table, size in added.items() if not table.startswith("search_"))
        growth[name] = ledger_bytes / count, added.total() / count
    return growth, broker.database.fetch_value(_RECORD_INDEX_COUNT_SQL)


def measure_disk(harness):
    """bytes on disk for a reference, an outcome and an effect, against the released commit"""
    harness.start_billing()
    count = BATCH_SIZE * max(10, math.ceil(ROW_COUNT * harness.options.scale / BATCH_SIZE))
    with harness.start_temporary_broker() as broker:
        ours, our_index_count = _measure_growth(broker, count)
    with ExitStack() as stack:
        database = harness.postgres.create("released")
        environment = harness.build_environment(database)
        released = ReleasedBroker(database, environment, harness.directory, stack)
        theirs, their_index_count = _measure_growth(released, count)
    rows = [(name, *(f"{size:,.0f} B" for size in (*ours[name], theirs[name][0]))) for name in ours]
    rows.append(("indexes that the outcome enters", our_index_count, "", their_index_count))
    header = "row", "ours", "with the search index", f"{released.name}, which has none"
    print_table("Bytes on disk", header, rows)
