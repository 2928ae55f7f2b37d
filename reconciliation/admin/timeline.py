"""The timeline of one effect: proposal, dispatch, reads, leases, results and staff actions."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

import orjson
from django.db.models import BinaryField, Q, QuerySet
from django.db.models.functions import Length, Substr

from broker.core.models import AuditEntry
from broker.portal import display
from broker.portal.timelines import TimelineEntry, format_actor, get_audit_entries, render_reason
from reconciliation.admin import formatting
from reconciliation.models import Effect, Evidence, Lease, Read, Result
from reconciliation.rules.enums import (
    Finding,
    Observed,
    Outcome,
    ReadPurpose,
    ResultKind,
    Verdict,
    is_found_without_dispatch,
)

DEFAULT_RESULT_COUNT = 10
"""The number of results shown in addition to the original, unless `show_all` is set."""
MAX_ENTRIES = 1000
EXCERPT_BYTES = 1500

_AUDIT_ACTION_LABELS = {
    "effect.note": ("Note by {actor}", "note"),
    "effect.assign": ("{actor} assigned it to {assignee}", "person"),
    "effect.decide": ("{actor} decided to allow one more attempt", "flag"),
    "effect.follow-up": ("{actor} followed it up", "check"),
    "effect.request-release": ("{actor} requested its release", "lock"),
    "effect.approve-release": ("{actor} approved its release", "unlock"),
    "effect.decline-release": ("{actor} declined its release", "cross"),
    "effect.withdraw-release": ("{actor} withdrew the request for its release", "minus"),
    "effect.review-contradiction": ("{actor} reviewed the contradiction", "eye"),
    "effect.approve": ("{actor} approved it", "check"),
    "effect.deny": ("{actor} denied it", "cross"),
    "effect.withdraw": ("{actor} withdrew it", "minus"),
    "effect.expire-approval": ("Nobody approved it in time", "clock"),
    "effect.erase": ("{actor} approved the erasure of its personal details", "trash"),
}


@dataclass(frozen=True)
class Timeline:
    entries: list[TimelineEntry]
    omitted_count: int
    """The number of omitted rechecks, all of which are UNKNOWN."""
    evidence_ids: list[str]


def build_timeline(effect: Effect, *, with_evidence: bool, show_all: bool) -> Timeline:
    """Return the timeline of `effect`, oldest first.

    `with_evidence` adds evidence excerpts, whose ids the caller must audit. `show_all` raises the
    limit on results from `DEFAULT_RESULT_COUNT` to `MAX_ENTRIES`.
    """
    limit = MAX_ENTRIES if show_all else DEFAULT_RESULT_COUNT
    omitted_count = max((effect.version or 0) - 1 - limit, 0)
    hidden = {"number__gt": 1, "number__lte": omitted_count + 1}
    skipped = effect.results.filter(**hidden)
    results = effect.results.exclude(**hidden).order_by("number")
    reads = list(
        effect.reads.exclude(id__in=skipped.values("read")).order_by("-id")[: 2 * MAX_ENTRIES]
    )
    leases = effect.leases.exclude(id__in=skipped.exclude(lease=None).values("lease"))
    leases = leases.prefetch_related("entry__reason")
    excerpts = _load_excerpts(effect, reads) if with_evidence else {}
    entries = [
        _build_proposal_entry(effect),
        *_iter_dispatch_entries(effect, excerpts.get(None)),
        *map(_build_lease_entry, leases.order_by("-token")[:MAX_ENTRIES]),
        *(_build_read_entry(read, excerpts.get(read.id)) for read in reads),
        *map(_build_result_entry, results),
        *_iter_contradiction_and_erasure_entries(effect),
        *map(_build_staff_entry, _get_staff_audit_entries(effect)),
    ]
    evidence_ids = [str(excerpt["id"]) for excerpt in excerpts.values()]
    return Timeline(sorted(entries, key=lambda entry: entry.at), omitted_count, evidence_ids)


def list_evidence_entries(effect: Effect) -> list[TimelineEntry]:
    """Return, unsorted, every entry that the ledger's checks cover, with no staff's text."""
    return [
        _build_proposal_entry(effect),
        *_iter_dispatch_entries(effect, None),
        *(_build_read_entry(read, None) for read in effect.reads.order_by("id")),
        *map(_build_result_entry, effect.results.order_by("number")),
        *_iter_contradiction_and_erasure_entries(effect),
    ]


def _load_excerpts(effect: Effect, reads: list[Read]) -> dict[UUID | None, dict[str, object]]:
    rows = effect.evidence.filter(Q(read=None) | Q(read__in=reads)).values_list(
        "id",
        "read",
        Substr("content", 1, EXCERPT_BYTES, output_field=BinaryField()),
        Length("content"),
    )
    return {
        read_id: {
            "id": id,
            "label": "Evidence" if read_id else "What it said",
            "evidence": Evidence(content=prefix).text,
            "full_url": display.get_page_url("evidence", id) if size > EXCERPT_BYTES else None,
        }
        for id, read_id, prefix, size in rows
    }


def _build_evidence_entry(
    at: datetime, title: str, icon: str, text: str, excerpt: dict[str, object] | None
) -> TimelineEntry:
    template = "effects/evidence_entry.html" if excerpt else ""
    return TimelineEntry(at, title, icon, text=text, template=template, context=excerpt or {})


def _build_proposal_entry(effect: Effect) -> TimelineEntry:
    agent = effect.details.on_behalf_of if hasattr(effect, "details") else None
    text = f"On behalf of {agent}" if agent else ""
    return TimelineEntry(
        effect.submitted_at, f"Proposed by {effect.organization_id}", "plus", text=text
    )


def _iter_dispatch_entries(
    effect: Effect, excerpt: dict[str, object] | None
) -> Iterator[TimelineEntry]:
    if not hasattr(effect, "observation"):
        return
    observation = effect.observation
    facts = [
        observation.observed,
        observation.status and f"HTTP {observation.status}",
        observation.late and "reported late",
    ]
    text = ", ".join(str(fact) for fact in facts if fact) + "."
    if observation.observed != Observed.NOT_SENT:
        yield TimelineEntry(observation.sent_at, "Sent to the provider, once", "send", "info")
        text += " What a provider says proves nothing either way."
    yield _build_evidence_entry(
        observation.observed_at,
        formatting.OBSERVATION_LABELS[observation.observed],
        "wave",
        text,
        excerpt,
    )


def _build_read_entry(read: Read, excerpt: dict[str, object] | None) -> TimelineEntry:
    title = f"Verifier read: {formatting.FINDING_LABELS[read.finding]}"
    if read.purpose == ReadPurpose.PRECONDITION:
        labels = {Finding.PRESENT: "it holds", Finding.UNAVAILABLE: "it could not be read"}
        title = f"Precondition read: {labels.get(Finding(read.finding), 'it does not hold')}"
    elif read.finding == Finding.ABSENT and read.verdict == Verdict.INDETERMINATE:
        is_reverification = read.purpose == ReadPurpose.REVERIFY
        title += ", but it is too early to be sure" if is_reverification else " yet"
    purpose = formatting.PURPOSE_LABELS[read.purpose]
    facts = filter(None, [read.verifier, purpose, read.status and f"HTTP {read.status}"])
    return _build_evidence_entry(
        read.began_at, title, "search", ", ".join(map(str, facts)), excerpt
    )


def _build_lease_entry(lease: Lease) -> TimelineEntry:
    state = "ended" if lease.ended_at else "not given back"
    duration = display.format_duration(lease.expires_at - lease.taken_at)
    return TimelineEntry(
        lease.taken_at,
        f"{format_actor(lease.entry.actor)} asked to verify",
        "key",
        text=f"Lease {lease.token}, for {duration} at most, {state}",
        quote=render_reason(lease.entry),
    )


def _build_result_entry(result: Result) -> TimelineEntry:
    description = formatting.describe_outcome(Outcome(result.outcome))
    text = formatting.REASON_LABELS.get(result.reason or "", description.headline)
    return TimelineEntry(
        result.recorded_at,
        "Original result" if result.kind == ResultKind.ORIGINAL else f"Result {result.number}",
        description.icon,
        description.tone,
        text="Found without a dispatch" if is_found_without_dispatch(result.authority) else text,
        context={"marks": [formatting.render_outcome_badge(result.outcome)]},
    )


def _iter_contradiction_and_erasure_entries(effect: Effect) -> Iterator[TimelineEntry]:
    for row in effect.contradictions.all():
        label = formatting.CONTRADICTION_LABELS[row.doubt]
        yield TimelineEntry(row.found_at, "Contradiction", "alert", "bad", label)
    if effect.erased_at:
        yield TimelineEntry(effect.erased_at, "Personal details erased", "trash")


def _get_staff_audit_entries(effect: Effect) -> QuerySet[AuditEntry]:
    entries = get_audit_entries(effect.id).filter(action__in=_AUDIT_ACTION_LABELS)
    return entries.order_by("-at")[:MAX_ENTRIES]


def _build_staff_entry(entry: AuditEntry) -> TimelineEntry:
    title, icon = _AUDIT_ACTION_LABELS[entry.action]
    details = orjson.loads(entry.details)
    assignee = details.get("assignee") or "nobody"
    if entry.actor == f"staff:{assignee}" and entry.action == "effect.assign":
        title = "{actor} took it on"
    title = title.format(actor=format_actor(entry.actor), assignee=assignee)
    if previous_assignee := details.get("takenFrom"):
        title += f", from {previous_assignee}"
    return TimelineEntry(entry.at, title, icon, "info", quote=render_reason(entry))
