"""The interface that the broker and its peers share: test chains, and timed workloads."""

import contextlib
import math
import random
from functools import partial
from typing import NamedTuple

from tests.bench import load
from tests.bench.measurement import require
from tests.bench.payloads import generate_key
from tests.bench.processes import run_with_cpu_time

CONTENDED_CHAIN_LENGTH = 200
READ_CHAIN_COUNT = 500


class Chain(NamedTuple):
    id: str
    version: int | None = None
    head_id: str | None = None


class Target:
    """A system under test. Each `run_` method ends in `seconds, count`, for `run_interleaved`."""

    name: str
    port: int

    def find_chains(self, count, length):
        raise NotImplementedError

    def add_chains(self, count, length):
        raise NotImplementedError

    def build_submission_request(self, chain, key):
        raise NotImplementedError

    def count_written(self, chains, prefix, length):
        """Count the records past the first `length` of each chain, and the heads among them."""
        raise NotImplementedError

    def build_correction_request(self, chain, key):
        """For a peer, a correction is an ordinary append."""
        return self.build_submission_request(chain, key)

    def build_history_request(self, chain):
        raise NotImplementedError

    def read_history(self, chain):
        raise NotImplementedError

    def get_root_pids(self):
        """Return the processes whose CPU time, with their descendants', counts as the target's."""
        return []

    def keep_running(self):
        return contextlib.nullcontext()

    def finish_deferred_work(self):
        """Finish any work that requests have deferred to background jobs."""

    def get_chains(self, count, length):
        """Return `count` chains of exactly `length` records in random order, adding any missing."""
        if (missing := count - len(found := self.find_chains(count, length))) > 0:
            self.add_chains(missing, length)
            found = self.find_chains(count, length)
        return random.sample([Chain(*row) for row in found], count)

    def send_requests(self, requests, connections, seconds, *expected_statuses):
        with self.keep_running():
            self.finish_deferred_work()
            send = partial(
                load.send_requests,
                self.port,
                requests,
                connections=connections,
                seconds=seconds,
                expected_statuses=expected_statuses,
                finish=self.finish_deferred_work,
            )
            return run_with_cpu_time(self.get_root_pids(), send)

    def assert_written(self, chains, prefix, length, *, records, heads):
        found = self.count_written([chain.id for chain in chains], prefix, length)
        expected = records, heads
        require(found == expected, f"{self.name} has {found} records and heads, not {expected}")

    def run_submissions(self, connections, seconds, count):
        return self.run_appends(self.build_submission_request, 0, connections, seconds, count)

    def run_corrections(self, connections, seconds, count):
        return self.run_appends(self.build_correction_request, 1, connections, seconds, count)

    def run_appends(self, build_request, length, connections, seconds, count):
        """Send one request per chain, so that no version is stale and all chains grow equally."""
        chains, prefix = self.get_chains(count, length), generate_key()[:8]
        requests = [build_request(chain, generate_key(prefix)) for chain in chains]
        result = self.send_requests(requests, connections, seconds, 201)
        self.assert_written(chains, prefix, length, records=result.count, heads=result.count)
        return result

    def run_contended_appends(self, connections, seconds, count):
        """All connections write to one reference, and move to the next when its chain is full."""
        chains, prefix = self.get_chains(count // CONTENDED_CHAIN_LENGTH + 1, 0), generate_key()[:8]
        request_chains = [chain for chain in chains for _ in range(CONTENDED_CHAIN_LENGTH)]
        requests = [
            self.build_submission_request(chain, generate_key(prefix)) for chain in request_chains
        ]
        result = self.send_requests(requests, connections, seconds, 201)
        chain_count = math.ceil(result.count / CONTENDED_CHAIN_LENGTH)
        self.assert_written(chains, prefix, 0, records=result.count, heads=chain_count)
        return result

    def run_reads(self, connections, seconds, count):
        chains = self.get_chains(READ_CHAIN_COUNT, 10)
        with self.keep_running():
            require(len(self.read_history(chains[0])) == 10, f"{self.name} returned a wrong chain")
        requests = [self.build_history_request(chain) for chain in random.choices(chains, k=count)]
        return self.send_requests(requests, connections, seconds, 200)
