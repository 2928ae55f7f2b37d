"""What one drill did and found, as text."""

import statistics
import time
from collections import Counter, defaultdict


def _format_counts(counter):
    return ", ".join(f"{count:,} {name}" for name, count in counter.most_common())


def _format_outages(name, seconds):
    return f"{name:<38}{len(seconds):>6}{statistics.median(seconds):>10.1f}{max(seconds):>11.1f}"


class Report:
    """`ledger` stays None if the drill stopped early."""

    def __init__(self, history, provider):
        self._history, self._provider = history, provider
        self._started_at = time.monotonic()
        self.outages = defaultdict(list)
        self.violations = {}
        self.ledger = self.promotion_count = self.rewind_count = None

    def __str__(self):
        lines = [*self._describe_outages(), *self._describe_traffic()]
        lines += [f"VIOLATION {k}: {len(v)}, such as {v[0]}" for k, v in self.violations.items()]
        checkpoint_count = len(self._history.checkpoints)
        success = f"No violations, and verify_ledger passes with {checkpoint_count} checkpoints."
        return "\n".join(lines if self.violations else [*lines, success])

    def _describe_outages(self):
        if not self.outages:
            return
        yield "The outage is the longest interval of a fault in which no write was acknowledged."
        yield f"{'fault':<38}{'count':>6}{'median s':>10}{'longest s':>11}"
        yield from (_format_outages(*entry) for entry in sorted(self.outages.items()))
        yield _format_outages("all", [each for group in self.outages.values() for each in group])

    def _describe_traffic(self):
        elapsed = time.monotonic() - self._started_at
        statuses = Counter(f"× {status or 'no response'}" for status in self._history.statuses)
        yield f"{statuses.total():,} requests in {elapsed:.0f} s: {_format_counts(statuses)}"
        if not (ledger := self.ledger):
            return
        provider = self._provider
        writes = Counter(f"{write.kind}s" for write in ledger.writes)
        outcomes = Counter(effect.outcome for effect in ledger.effects)
        approvals = Counter(approval.status for approval in ledger.approvals)
        confirmations = Counter(entry.status for entry in self._history.confirmations)
        yield from [
            f"Patroni: {self.promotion_count} promotions, {self.rewind_count} rewinds",
            f"The ledger: {_format_counts(writes)}, {len(ledger.events):,} events",
            f"{outcomes.total():,} effects, {len(provider.received):,} sent: "
            + _format_counts(outcomes),
            f"The verifier: {provider.cache.hit_count:,} cached reads, "
            f"{provider.later_page_read_count:,} reads of a later page",
            f"{approvals.total():,} approvals: {_format_counts(approvals)}",
            f"{confirmations.total():,} confirmations: {_format_counts(confirmations)}",
        ]
