"""The resources that scenarios share. Each starts on first use, and stops at the end of the run."""

import os
import time
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from tests.bench import payloads
from tests.bench.billing_service import BillingService
from tests.bench.broker_target import TASKS_PACKAGE, Broker, create_django_worker
from tests.bench.databases import Postgres
from tests.bench.peers.targets import EventSourced, Pgbench, Stock
from tests.bench.report import log_progress

FULL_SIZE = 1_000_000
RECORDS_PER_SHIPMENT = 5
SHIPMENTS_PER_TASK = 200
LONG_CHAIN_LENGTH = 500


class Harness:
    def __init__(self, options, directory, stack):
        self.options, self.directory, self.stack = options, directory, stack
        self.postgres = stack.enter_context(closing(Postgres(directory)))
        self.billing = BillingService(directory, stack)
        full_size = round(FULL_SIZE * options.scale)
        self.sizes = {"small": full_size // 100, "medium": full_size // 10, "large": full_size}
        self.brokers = {}
        self.peaks = {}

    def build_environment(self, database):
        return {
            "DATABASE_URL": database.url,
            "BROKER_DATA_DIR": str(self.directory),
            "BROKER_ACTIONS": str(Path(__file__).with_name("actions.toml")),
            "BROKER_WEBHOOK_ALLOW": "127.0.0.1/32",
            **self.billing.environment,
        }

    def get_broker(self, size="empty"):
        """Return the shared server for an initially empty ledger, or for a key of `sizes`."""
        if size not in self.brokers:
            database = self._copy_template(size) if size == "empty" else self.get_ledger(size)
            self.brokers[size] = Broker(
                database, self.build_environment(database), self.directory, self.stack
            )
        return self.brokers[size]

    @contextmanager
    def start_temporary_broker(self, *options, **environment):
        """Yield a server on a new empty ledger, and stop it afterwards."""
        database = self._copy_template("new")
        environment = self.build_environment(database) | environment
        with ExitStack() as stack:
            broker = Broker(database, environment, self.directory, stack, *options)
            yield broker
            self.record_peak_memory(broker)

    def record_peak_memory(self, *brokers):
        for broker in brokers:
            for name, peak in broker.read_memory().items():
                self.peaks[name] = max(peak, self.peaks.get(name, 0))

    @cached_property
    def event_sourced(self):
        return EventSourced(self.postgres.create("event_sourced"), self.directory, self.stack)

    @cached_property
    def stock(self):
        return Stock(self.postgres.create("stock"), self.directory, self.stack)

    @cached_property
    def pgbench(self):
        return Pgbench(self.postgres.create("pgbench"))

    def start_billing(self):
        self.billing.start()

    @cached_property
    def _template_name(self):
        database = self.postgres.create("blank")
        with closing(create_django_worker(self.build_environment(database))) as worker:
            worker.call(TASKS_PACKAGE + "calls:set_up_ledger")
        return database.name

    def _copy_template(self, name):
        return self.postgres.create(name, template=self._template_name)

    def get_ledger(self, size):
        return self._ledgers[size]

    @cached_property
    def _ledgers(self):
        """Each ledger extends a copy of the smaller one. A kept ledger must match the schema."""
        ledgers, template, records = {}, None, 0
        schema = self.postgres[self._template_name].read_schema()
        for size, target_count in self.sizes.items():
            name = f"{size}_{self.sizes['large']}"
            if name not in self.postgres or self.postgres[name].read_schema() != schema:
                database = self.postgres.create("growing", template=template or self._template_name)
                self._seed_ledger(database, target_count - records, is_first=template is None)
                self.postgres.rename(database.name, name)
            ledgers[size], template, records = self.postgres[name], name, target_count
        return ledgers

    def _seed_ledger(self, database, records, *, is_first):
        started_at = time.monotonic()
        log_progress(f"Seeding {records:,} more outcomes.")
        shipments = range(records // RECORDS_PER_SHIPMENT)
        work = [
            ("add_shipments", len(x)) for x in payloads.iter_batches(shipments, SHIPMENTS_PER_TASK)
        ]
        # Interleave the small partner's rows with the others'.
        work.insert(len(work) // 2, ("add_shipments", 4, payloads.TRIAL))
        if is_first:
            work.append(("add_chains", 1, LONG_CHAIN_LENGTH, payloads.HAULAGE))
        # One more process than cores, to use the CPU while another waits for the disk.
        processes = len(os.sched_getaffinity(0)) + 1
        with closing(create_django_worker(self.build_environment(database), processes)) as workers:
            tasks = [
                workers.start(f"{TASKS_PACKAGE}seeding:{name}", *arguments)
                for name, *arguments in work
            ]
            for done, task in enumerate(tasks, 1):
                task.result()
                if done % 100 == 0:
                    log_progress(
                        f"{done / len(tasks):.0%} after {time.monotonic() - started_at:.0f} s."
                    )
            workers.call(TASKS_PACKAGE + "seeding:finish_seeding")
        database.vacuum(processes)
        log_progress(f"Seeded in {time.monotonic() - started_at:.0f} s.")
