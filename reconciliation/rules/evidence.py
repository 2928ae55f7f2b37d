"""The rules that derive a verdict from the provider's response and the verifier's reading.

Only fresh, complete and comparable evidence disproves an effect. HTTP and SQL reads both supply
`Page`s. `combine_pages` enforces completeness, `evaluate_reading` freshness, and `RULE_OPTIONS`
comparability in the CEL rules that run on each page.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from http import HTTPStatus
from typing import NamedTuple, assert_never

from reconciliation.plugins import Reading
from reconciliation.rules.cel.compiler import Options
from reconciliation.rules.enums import (
    ContradictionType,
    Finding,
    Observed,
    Outcome,
    Reason,
    Verdict,
)

DEFINITE_OBSERVATIONS = (Observed.ACKNOWLEDGED, Observed.REJECTED, Observed.PRECONDITION_FAILED)
# The request may still be running: it timed out, conflicts with its own duplicate, waits for a
# dependency, or was abandoned by a proxy (499).
UNCERTAIN_CLIENT_ERRORS = (408, 409, 424, 499)
INITIAL_BACKOFF = timedelta(seconds=5)
MAX_BACKOFF = timedelta(hours=1)
# The size of the response prefix that is stored.
MAX_EVIDENCE_BYTES = 64 * 1024

RULE_OPTIONS = Options(strict_types=True, rejects_empty_maps=True)
PRESENCE_RULE_OPTIONS = Options(strict_types=True, skips_incomparable_items=True)

# In seconds. `Age` is truncated to whole seconds, so `Age: 0` can be almost one.
AGE_RESOLUTION = 1
# The age of a state whose date cannot be determined: a century.
UNKNOWN_AGE = 100 * 365 * 86400
# Allows for the delay between reading one clock and the other.
CLOCK_TOLERANCE = timedelta(milliseconds=100)


class HostClock(NamedTuple):
    """One reading of a host's clocks, in seconds. `uptime` never steps, but restarts at boot."""

    boot_id: str | None
    uptime: float
    unix_time: float


class EvidenceStrength(IntEnum):
    """How the finding on one page of a list depends on the page's items, weakest first."""

    # It would also hold for an empty list.
    MISSING_ITEM = 0
    # It needs an item of this page, but another item could change it.
    SOME_ITEM = 1
    # It holds whatever other items there are.
    CONCLUSIVE = 2


@dataclass(frozen=True, slots=True)
class Page:
    """The result of the rules for one HTTP response, or for one query's rows.

    `item_keys` identify the list's items, in order.
    """

    reading: Reading
    has_next: bool = False
    support: EvidenceStrength = EvidenceStrength.CONCLUSIVE
    item_keys: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class FinalityDelays:
    """The operator's two upper bounds, in seconds, on how late a request can take effect."""

    final_after: float
    final_after_uncertain: float


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The verdict for one reading. `reason` is set if the verdict is `INDETERMINATE`."""

    verdict: Verdict
    reason: Reason | None = None

    @property
    def outcome(self) -> Outcome:
        match self.verdict:
            case Verdict.PRESENT:
                return Outcome.COMMITTED
            case Verdict.ABSENT_FINAL:
                return Outcome.DISPROVED
            case Verdict.INDETERMINATE:
                return Outcome.UNKNOWN
            case _:
                assert_never(self.verdict)


def classify_status(status: int, rejected_statuses: Collection[int] = ()) -> Observed:
    """Classify a complete HTTP response from a provider whose `rejected_statuses` are final."""
    if 200 <= status < 300 and status != HTTPStatus.ACCEPTED:
        return Observed.ACKNOWLEDGED
    if status in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.PRECONDITION_REQUIRED):
        return Observed.PRECONDITION_FAILED
    is_client_error = 400 <= status < 500 and status not in UNCERTAIN_CLIENT_ERRORS
    return (
        Observed.REJECTED if is_client_error or status in rejected_statuses else Observed.UNCERTAIN
    )


def combine_rule_results(*, present: bool, absent: bool) -> Finding:
    if present and absent:
        return Finding.CONTRADICTORY
    if present:
        return Finding.PRESENT
    return Finding.ABSENT if absent else Finding.INCONCLUSIVE


def compute_response_age(age_header: str | None) -> float:
    """Return the upper bound, in seconds, on the age of a response with `age_header` as `Age`."""
    if age_header is None:
        return 0
    ages = [age.strip() for age in age_header.split(",")]
    if not all(age.isascii() and age.isdigit() for age in ages):
        return UNKNOWN_AGE
    return min(max(map(float, ages)) + AGE_RESOLUTION, UNKNOWN_AGE)


def combine_pages(fetch_pages: Callable[[float], Iterable[Page]]) -> Reading:
    """Combine the pages of one read. `fetch_pages(delay)` sleeps, then starts at the first page.

    A deletion between two requests moves an item onto a page that was already read. A finding that
    depends on all pages of a multi-page list therefore needs a second pass to confirm it.
    """
    reading, first_pass = _combine_pass(fetch_pages(0))
    if len(first_pass) < 2:
        return reading
    delay = AGE_RESOLUTION if reading.age else 0
    second_reading, second_pass = _combine_pass(fetch_pages(delay))
    if not second_pass:
        return second_reading
    if second_reading.age > delay:
        return mark_incomplete(reading, "A cache served the second pass over the list.")
    if second_reading.finding is not reading.finding or not is_list_stable(first_pass, second_pass):
        return mark_incomplete(reading, "The list changed while its pages were read.")
    return reading


def _combine_pass(pages: Iterable[Page]) -> tuple[Reading, list[Page]]:
    """Return the combined reading, and the pages if it depends on all of them, or else `[]`."""
    read_pages = []
    for page in pages:
        finding = page.reading.finding
        is_found = finding is Finding.PRESENT and page.support is EvidenceStrength.CONCLUSIVE
        if is_found or finding is Finding.CONTRADICTORY:
            return page.reading, []
        read_pages.append(page)
    for page in reversed(read_pages):
        if page.reading.finding in (Finding.INCONCLUSIVE, Finding.UNAVAILABLE):
            return page.reading, []
    if read_pages[-1].has_next:
        return mark_incomplete(read_pages[-1].reading, "The list has a page that was not read."), []
    return replace(
        _combine_complete_list(read_pages), age=max(page.reading.age for page in read_pages)
    ), read_pages


def _combine_complete_list(pages: Sequence[Page]) -> Reading:
    """Return the reading with the strongest `support`. Each page is `ABSENT` or `PRESENT`."""
    support = max(page.support for page in pages)
    readings = [page.reading for page in pages if page.support is support]
    if len({reading.finding for reading in readings}) > 1:
        return replace(readings[-1], finding=Finding.CONTRADICTORY)
    return readings[-1]


def is_list_stable(first_pass: Sequence[Page], second_pass: Sequence[Page]) -> bool:
    """Whether no item of `first_pass` was removed or reordered by `second_pass`.

    An insertion only repeats an item on the next page, unless the pages come from a cache and so
    were not produced in order.
    """
    first, second = (
        list(dict.fromkeys(key for page in pages for key in page.item_keys))
        for pages in (first_pass, second_pass)
    )
    if any(page.reading.age for page in first_pass):
        return first == second
    remaining = iter(second)
    return all(key in remaining for key in first)


def mark_incomplete(reading: Reading, cause: str) -> Reading:
    """Return `reading` as inconclusive and incomplete, with `cause` as a note."""
    return replace(add_note(reading, cause), finding=Finding.INCONCLUSIVE, is_complete=False)


def add_note(reading: Reading, note: str) -> Reading:
    """Return `reading` with `note`, a line for staff, prepended to its evidence."""
    evidence = reading.evidence
    content = evidence if isinstance(evidence, bytes) else evidence.encode(errors="replace")
    return replace(reading, evidence=f"[{note}]\n".encode(errors="replace") + content)


def compute_read_time(
    database_time: datetime,
    *,
    reader: HostClock,
    dispatcher: HostClock | None,
    submitted_at: datetime,
) -> datetime:
    """Return when a read began: the earlier of `database_time` and the time by the `reader` clock.

    A clock that steps forward therefore cannot end a finality delay early. `dispatcher` was read at
    `submitted_at`, and is None for effects of format version 2.
    """
    if dispatcher is None:
        host_time = datetime.fromtimestamp(reader.unix_time, UTC)
    else:
        elapsed = reader.unix_time - dispatcher.unix_time
        if reader.boot_id and reader.boot_id == dispatcher.boot_id:
            elapsed = min(elapsed, reader.uptime - dispatcher.uptime)
        host_time = submitted_at + timedelta(seconds=elapsed)
    return min(database_time, host_time + CLOCK_TOLERANCE)


def compute_state_time(reading: Reading, began_at: datetime) -> datetime:
    """Return the earliest possible time of the state in `reading`: `began_at` less its `age`."""
    return began_at - timedelta(seconds=min(reading.age, UNKNOWN_AGE))


def compute_finality_time(
    delays: FinalityDelays,
    *,
    dispatch_deadline: datetime,
    observed: Observed | None,
    observed_at: datetime | None,
) -> datetime:
    """Return the earliest time of a state that can prove absence."""
    if observed in DEFINITE_OBSERVATIONS and observed_at is not None:
        return observed_at + timedelta(seconds=delays.final_after)
    return dispatch_deadline + timedelta(seconds=delays.final_after_uncertain)


def evaluate_reading(
    reading: Reading,
    *,
    began_at: datetime,
    final_from: datetime,
    present_from: datetime | None = None,
) -> Evaluation:
    """Return the verdict that `reading` supports, given the time of its state.

    Absence is final from `final_from`. `present_from` is the admission time, if the verifier reads
    a state that could predate the dispatch. A reading with no `age` follows the dispatch,
    regardless of any clock.
    """
    finding, state_time = reading.finding, compute_state_time(reading, began_at)
    match finding:
        case Finding.PRESENT if reading.age and present_from and state_time < present_from:
            return Evaluation(Verdict.INDETERMINATE, Reason.EVIDENCE_INCONCLUSIVE)
        case Finding.PRESENT:
            return Evaluation(Verdict.PRESENT)
        case Finding.ABSENT if state_time >= final_from:
            return Evaluation(Verdict.ABSENT_FINAL)
        case Finding.ABSENT:
            return Evaluation(Verdict.INDETERMINATE, Reason.ABSENCE_NOT_FINAL)
        case Finding.INCONCLUSIVE:
            return Evaluation(Verdict.INDETERMINATE, Reason.EVIDENCE_INCONCLUSIVE)
        case Finding.CONTRADICTORY:
            return Evaluation(Verdict.INDETERMINATE, Reason.EVIDENCE_CONTRADICTORY)
        case Finding.UNAVAILABLE:
            return Evaluation(Verdict.INDETERMINATE, Reason.VERIFIER_UNAVAILABLE)
        case _:
            assert_never(finding)


def detect_late_contradiction(
    recorded: Outcome, *, observed: Observed, verdict: Verdict | None
) -> ContradictionType | None:
    """Return how a late dispatcher's `observed` and `verdict` contradict `recorded`, or None."""
    match recorded:
        case Outcome.DISPROVED:
            if verdict is Verdict.PRESENT:
                return ContradictionType.LANDED_AFTER_ALL
            if observed is Observed.ACKNOWLEDGED and verdict is not Verdict.ABSENT_FINAL:
                return ContradictionType.ACKNOWLEDGED_LATE
            return None
        case Outcome.COMMITTED:
            if observed is Observed.NOT_SENT:
                return ContradictionType.NEVER_SENT
            return ContradictionType.ABSENT_AFTER_ALL if verdict is Verdict.ABSENT_FINAL else None
        case Outcome.UNKNOWN | Outcome.NOT_DISPATCHED:
            return None
        case _:
            assert_never(recorded)


def compute_backoff(result_count: int, *, limit: timedelta = MAX_BACKOFF) -> timedelta:
    """Return how long a standing authority waits after an effect's `result_count` results."""
    return min(INITIAL_BACKOFF * (1 << min(result_count - 1, 16)), limit)
