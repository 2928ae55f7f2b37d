"""Each scenario takes the `Harness` and prints tables. Its docstring is its --help text."""

from tests.bench.scenarios import (
    commands,
    endurance,
    events,
    evidence,
    fairness,
    latency,
    pages,
    throughput,
    verifiers,
)

SCENARIOS = {
    "writes-64": throughput.measure_writes_64,
    "writes-16": throughput.measure_writes_16,
    "writes-1": throughput.measure_writes_1,
    "batches": throughput.measure_batches,
    "reads": throughput.measure_reads,
    "one-reference": throughput.measure_one_reference,
    "effects": throughput.measure_effects,
    "verifier-reads": verifiers.measure_verifier_reads,
    "long-chain": throughput.measure_long_chain,
    "requests": latency.measure_requests,
    "verify-now": latency.measure_verify_now,
    "overload": endurance.measure_overload,
    "large-bodies": endurance.measure_large_bodies,
    "fairness": fairness.measure_fairness,
    "webhooks": events.measure_webhooks,
    "checkpoints": evidence.measure_checkpoints,
    "commands": commands.measure_commands,
    "demo": commands.measure_demo,
    "soak": endurance.measure_soak,
    # These need the seeded ledgers. The one that writes to them comes last.
    "seed": pages.seed_ledgers,
    "lists": pages.measure_lists,
    "portal": pages.measure_portal,
    "feed": events.measure_feed,
    "verify-ledger": evidence.measure_verify_ledger,
    "export": evidence.measure_export,
    "large-ledger": throughput.measure_large_ledger,
}
