"""A read does not skip the barrier just after synchronous replication is turned on."""

READ_AFTER_INPUT = """
import math, sys
from broker.core import db
from broker.core.db import replication
replication.SERVER_STATE_TTL_SECONDS = math.inf  # As if the change came within that time.
db.execute_sql("SELECT 1")
input("ready\\n")
print(replication._is_replication_synchronous(), file=sys.stderr)
"""


def test_process_that_saw_an_asynchronous_standby_detects_the_change_at_once(broker):
    primary, parameter = broker.database.primary, "synchronous_standby_names"
    [(standby_names,)] = broker.query(f"SHOW {parameter}")
    primary.set_parameter(parameter, "")
    try:
        with broker.start_paused_python(READ_AFTER_INPUT) as finish:
            primary.set_parameter(parameter, standby_names)

            assert finish() == "True\n"
    finally:
        primary.set_parameter(parameter, standby_names)
