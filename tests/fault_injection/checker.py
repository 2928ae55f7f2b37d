"""Checks the clients' responses and the provider's received requests against the ledger.

It shares no code with the product, and reads the ledger with plain SQL.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

RESULT_EVENT = "broker.effect.result-recorded.v1"
STATUS_EVENT = "pcx.execution-reference.status-changed.v1"
APPROVAL_REQUESTED_EVENT = "broker.effect.approval-requested.v1"
APPROVAL_RESOLVED_EVENT = "broker.effect.approval-resolved.v1"
# The refund of an order whose name has this prefix requires approval.
APPROVAL_ORDER_PREFIX = "large-"


class Write(NamedTuple):
    """The final response for one deduplication key. `id` is None if the write was refused."""

    kind: str
    key: str
    id: str | None = None
    digest: str | None = None


class EffectSnapshot(NamedTuple):
    """An effect, as one response or the ledger shows it."""

    key: str
    id: str
    outcome: str
    results: tuple[str, ...]


class ApprovalSnapshot(NamedTuple):
    """The status of an approval, as one response shows it."""

    proposal_id: str
    status: str


class Decision(NamedTuple):
    """An acknowledged decision, or an approval in the ledger. Only `approved` has `effect_id`."""

    proposal_id: str
    status: str
    effect_id: str | None = None


class Confirmation(NamedTuple):
    """An acknowledged confirmation or dispute of the outcome `head_id`."""

    outcome_id: str
    head_id: str
    organization: str
    status: str


class Event(NamedTuple):
    id: str
    type: str
    subject_id: str
    """The id of the outcome or result that it announces, or else its subject."""
    audience: list[str]


class Link(NamedTuple):
    reference_id: str
    sequence: int
    digest: str
    previous_digest: str | None
    is_head: bool
    id: str
    supersedes: str | None
    status: str
    confirmations: dict[str, str]
    """The status of each organization's entry in `participantConfirmations`."""


@dataclass
class History:
    statuses: list[int | None] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    effects: list[EffectSnapshot] = field(default_factory=list)
    approvals: list[ApprovalSnapshot] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    proposed_orders: dict[str, str] = field(default_factory=dict)
    """The order of each proposal that was held for approval, by the proposal's id."""
    confirmations: list[Confirmation] = field(default_factory=list)
    feeds: dict[str, list[str]] = field(default_factory=dict)
    delivered: dict[str, set[str]] = field(default_factory=dict)
    """By organization, the ids of the result events that its webhook received."""
    checkpoints: set[str] = field(default_factory=set)
    """The signed checkpoints that readers received, which `verify_ledger` must still find."""
    client_errors: list[str] = field(default_factory=list)
    is_aborted: bool = False


@dataclass
class Ledger:
    writes: list[Write]
    links: list[Link]
    effects: list[EffectSnapshot]
    events: list[Event]
    approvals: list[Decision]

    @classmethod
    def read(cls, query):
        writes = """
            SELECT 'reference', deduplication_key, id::text, NULL FROM execution_reference UNION ALL
            SELECT 'outcome', deduplication_key, id::text, digest FROM execution_outcome
        """
        links = """
            SELECT reference_id::text, sequence, digest, body ->> 'previousDigest',
                   superseded_by_id IS NULL, id::text, body ->> 'supersedes', body ->> 'status',
                   (SELECT coalesce(json_object_agg(e ->> 'organizationId', e -> 'status'), '{}')
                    FROM jsonb_path_query(body, '$.participantConfirmations[*] ? (@ != null)') e)
            FROM execution_outcome, to_jsonb(document::json) body ORDER BY 1, 2
        """
        effects = """
            SELECT deduplication_key, id::text, outcome,
                   ARRAY(SELECT id::text FROM effect_result WHERE effect_id = effect.id
                         ORDER BY number)
            FROM effect
        """
        events = """
            SELECT event_id::text, type,
                   coalesce(data::json ->> 'resultId', subject_id::text), organization_ids
            FROM event JOIN audience ON audience.id = audience_id
            ORDER BY position
        """
        approvals = "SELECT effect_id::text, status, approved_effect_id::text FROM effect_approval"
        return cls(
            [Write(*row) for row in query(writes)],
            [Link(*row) for row in query(links)],
            [EffectSnapshot(*row[:3], tuple(row[3])) for row in query(effects)],
            [Event(*row) for row in query(events)],
            [Decision(*row) for row in query(approvals)],
        )


def check_invariants(history, received, ledger):
    """Return the violating cases by kind of violation. `received` is the provider's record."""
    violations = defaultdict(list)
    for kind, case in (
        *_check_responses(history),
        *_check_writes(history, ledger),
        *_check_chains(ledger),
        *_check_confirmations(history, ledger),
        *_check_dispatches(received, ledger),
        *_check_approvals(history, ledger),
        *_check_approved_dispatches(history, received),
        *_check_effects(history, ledger),
        *_check_outcomes(history, received, ledger),
        *_check_events(ledger),
        *_check_approval_events(ledger),
        *_check_readers(history, ledger),
    ):
        violations[kind].append(case)
    return dict(violations)


def _find_duplicates(values):
    return [value for value, count in Counter(values).items() if count > 1]


def _check_responses(history):
    yield from (("server error", status) for status in history.statuses if status == 500)
    yield from (("unexpected response", error) for error in history.client_errors)


def _check_writes(history, ledger):
    stored, acknowledged = set(ledger.writes), set(history.writes)
    yield from (("lost write", write) for write in acknowledged - stored if write.id)
    # Clients resend until they get a response, so each stored row was acknowledged to one.
    yield from (("unacknowledged write", write) for write in stored - acknowledged)
    keys = [row.key for row in ledger.writes + ledger.effects]
    yield from (("duplicate write", key) for key in _find_duplicates(keys))


def _check_chains(ledger):
    chains = defaultdict(list)
    for link in ledger.links:
        chains[link.reference_id].append(link)
    for reference_id, chain in chains.items():
        expected = list(enumerate([None, *(link.digest for link in chain[:-1])], start=1))
        linked = [(link.sequence, link.previous_digest) for link in chain] == expected
        if not linked or sum(link.is_head for link in chain) != 1:
            yield "broken chain", reference_id


def _check_confirmations(history, ledger):
    """Each supersedes the head that its client read, and changes only that client's entry."""
    links = {link.id: link for link in ledger.links}
    for confirmation in history.confirmations:
        link, head = links.get(confirmation.outcome_id), links.get(confirmation.head_id)
        if not link or not head:
            yield "lost write", confirmation
            continue
        status = "disputed" if confirmation.status == "disputed" else head.status
        entries = head.confirmations | {confirmation.organization: confirmation.status}
        if (link.supersedes, link.status, link.confirmations) != (head.id, status, entries):
            yield "false confirmation", confirmation


def _check_dispatches(received, ledger):
    # The drill never permits a retry after DISPROVED, so each order may be sent at most once.
    yield from (("second dispatch", order) for order in _find_duplicates(c.order for c in received))
    known = {effect.id for effect in ledger.effects}
    yield from (("unrecorded dispatch", call) for call in received if call.effect_id not in known)


def _check_approvals(history, ledger):
    stored, acknowledged = set(ledger.approvals), set(history.decisions)
    yield from (("lost write", decision) for decision in acknowledged - stored)
    for approval in stored - acknowledged:
        if approval.status not in ("pending", "expired"):
            yield "unacknowledged write", approval
    statuses = {approval.proposal_id: approval.status for approval in stored}
    for reported in set(history.approvals):
        if reported.proposal_id not in statuses:
            yield "lost write", reported
        elif reported.status not in ("pending", statuses[reported.proposal_id]):
            yield "changed approval", (reported, statuses[reported.proposal_id])


def _check_approved_dispatches(history, received):
    """Compare the provider's record with the clients' own decisions, not with the ledger."""
    approved = {
        (decision.effect_id, history.proposed_orders.get(decision.proposal_id))
        for decision in history.decisions
        if decision.status == "approved"
    }
    for call in received:
        requires_approval = call.order.startswith(APPROVAL_ORDER_PREFIX)
        if requires_approval and (call.effect_id, call.order) not in approved:
            yield "unapproved dispatch", call


def _check_effects(history, ledger):
    stored = {effect.key: effect for effect in ledger.effects}
    for reported in history.effects:
        current = stored.get(reported.key)
        if (
            not current
            or current.id != reported.id
            or current.results[: len(reported.results)] != reported.results
        ):
            yield "lost write", reported
        elif reported.outcome not in ("UNKNOWN", current.outcome):
            yield "changed outcome", (reported, current.outcome)


def _check_outcomes(history, received, ledger):
    called = {call.effect_id for call in received}
    applied = {call.effect_id for call in received if call.applied}
    for effect in {*history.effects, *ledger.effects}:
        is_true = {
            "COMMITTED": effect.id in applied,
            "DISPROVED": effect.id not in applied,
            "NOT_DISPATCHED": effect.id not in called,
            "UNKNOWN": True,
        }
        if not is_true[effect.outcome]:
            yield "false outcome", effect


def _check_events(ledger):
    announced = Counter(event.subject_id for event in ledger.events if event.type != STATUS_EVENT)
    writes = [write.id for write in ledger.writes]
    results = [result for effect in ledger.effects for result in effect.results]
    yield from (("not announced once", id) for id in writes + results if announced[id] != 1)


def _check_approval_events(ledger):
    announced = Counter((event.type, event.subject_id) for event in ledger.events)
    for approval in ledger.approvals:
        requested_count = announced[APPROVAL_REQUESTED_EVENT, approval.proposal_id]
        resolved_count = announced[APPROVAL_RESOLVED_EVENT, approval.proposal_id]
        if (requested_count, resolved_count) != (1, int(approval.status != "pending")):
            yield "not announced once", approval


def _check_readers(history, ledger):
    for organization, seen in history.feeds.items():
        events = [event.id for event in ledger.events if organization in event.audience]
        skipped = set(events) - set(seen)
        yield from (("skipped event", id) for id in skipped)
        if not skipped and seen != events:
            yield "feed differs", f"{organization} read {len(seen)} events of {len(events)}"
    for organization, delivered_ids in history.delivered.items():
        for event in ledger.events:
            is_due = event.type == RESULT_EVENT and organization in event.audience
            if is_due and event.id not in delivered_ids:
                yield "undelivered event", event.id
