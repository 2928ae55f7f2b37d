"""What an effect's evidence bundle supports, and whether it is consistent. It imports no Django."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any

from broker.core.canonical import compute_sha256
from broker.core.timestamps import format_time, parse_time
from reconciliation.rules import claims
from reconciliation.rules.digests import compute_linked_digest
from reconciliation.rules.enums import (
    ApprovalStatus,
    Outcome,
    ReadPurpose,
    Reason,
    Verdict,
    is_found_without_dispatch,
)

Bundle = Mapping[str, Any]

CONTRADICTED = "CONTRADICTED"
"""The status of a conclusion whose result later evidence opposes."""


class Caveat(StrEnum):
    """A limit on what a conclusion supports."""

    CONTRADICTED = "contradicted"
    IN_FLIGHT = "in-flight"
    RELEASED = "released"
    OVERTAKEN = "overtaken"
    REVERIFICATION_INCONCLUSIVE = "reverification-inconclusive"
    FOUND_WITHOUT_DISPATCH = "found-without-dispatch"
    APPROVED = "approved"
    REQUEST_ONLY = "request-only"
    ERASED = "erased"


CAVEAT_TEXTS: dict[str, str] = {
    Caveat.CONTRADICTED: "Later evidence goes against the recorded result. Do not rely on it.",
    Caveat.IN_FLIGHT: "The attempt had no result yet.",
    Caveat.RELEASED: "Two staff members released it. A release is no evidence either way.",
    Caveat.OVERTAKEN: "A later request on the same subject may have changed it since.",
    Caveat.REVERIFICATION_INCONCLUSIVE: "The latest check that it still holds did not confirm it.",
    Caveat.FOUND_WITHOUT_DISPATCH: (
        "It was read after a restore or failover. The broker has no record of sending it."
    ),
    Caveat.APPROVED: "Its approval made another effect, which has the outcome.",
    Caveat.REQUEST_ONLY: "This is about one request only. Another may have made the change.",
    Caveat.ERASED: "Its subject, input and output were erased, so it does not show what was asked.",
}
_REQUIRED_VERDICTS = {Outcome.COMMITTED: Verdict.PRESENT, Outcome.DISPROVED: Verdict.ABSENT_FINAL}


def derive_conclusion(bundle: Bundle) -> dict[str, Any]:
    """Return the most that the other members of `bundle` support, as its `conclusion`."""
    last = bundle["results"][-1]["row"] if bundle["results"] else None
    outcome = Outcome(last["outcome"]) if last else Outcome.UNKNOWN
    is_contradicted = bool(bundle["contradictions"])
    return {
        "status": CONTRADICTED if is_contradicted else outcome.value,
        "claim": None if is_contradicted else _get_claim(bundle, outcome),
        "asOf": _get_conclusion_time(bundle, outcome),
        "caveats": [caveat.value for caveat in _iter_caveats(bundle, outcome)],
    }


def _get_conclusion_time(bundle: Bundle, outcome: Outcome) -> str:
    """A read supports a claim about its own time only. Any other claim is about the export's."""
    if outcome not in _REQUIRED_VERDICTS or bundle["contradictions"]:
        return str(bundle["issuedAt"])
    return format_time(parse_time(bundle["results"][-1]["row"]["recorded_at"]))


def _get_own_approval(bundle: Bundle) -> Bundle | None:
    """Return the approval if the effect is its proposal, and not the effect that it made."""
    approval = bundle["approval"]
    return (
        approval if approval and approval["proposalId"] == bundle["effect"]["row"]["id"] else None
    )


def _get_claim(bundle: Bundle, outcome: Outcome) -> str:
    if approval := _get_own_approval(bundle):
        is_after_data_loss = approval["afterDataLoss"]
        return claims.get_approval_claim(approval["status"], is_after_data_loss=is_after_data_loss)
    if outcome in _REQUIRED_VERDICTS and bundle["details"] and bundle["details"]["claim"]:
        return str(bundle["details"]["claim"])
    if outcome is Outcome.NOT_DISPATCHED:
        return claims.get_claim(outcome, authority=bundle["results"][-1]["row"]["authority"])
    return claims.get_claim(outcome)


def _iter_caveats(bundle: Bundle, outcome: Outcome) -> Iterator[Caveat]:
    results, approval = bundle["results"], _get_own_approval(bundle)
    verdicts = _list_reverification_verdicts(bundle)
    conditions = {
        Caveat.CONTRADICTED: bundle["contradictions"],
        Caveat.IN_FLIGHT: not results,
        Caveat.RELEASED: bundle["release"],
        Caveat.OVERTAKEN: bundle["overtaken"],
        Caveat.REVERIFICATION_INCONCLUSIVE: verdicts[-1:] == [Verdict.INDETERMINATE],
        Caveat.FOUND_WITHOUT_DISPATCH: (
            results and is_found_without_dispatch(results[0]["row"]["authority"])
        ),
        Caveat.APPROVED: approval and approval["status"] == ApprovalStatus.APPROVED,
        Caveat.REQUEST_ONLY: outcome is Outcome.NOT_DISPATCHED,
        Caveat.ERASED: bundle["erasedAt"],
    }
    return (caveat for caveat, applies in conditions.items() if applies)


def _list_reverification_verdicts(bundle: Bundle) -> list[str]:
    return [read["verdict"] for read in bundle["reads"] if read["purpose"] == ReadPurpose.REVERIFY]


def find_effect_bundle_error(bundle: Bundle) -> str | None:
    """Return the first inconsistency in `bundle`, or None. Ignores its signature."""
    return next(_iter_errors(bundle), None)


def _iter_errors(bundle: Bundle) -> Iterator[str]:
    effect, record = bundle["effect"], bundle["recoveryRecord"]
    if compute_linked_digest(record and compute_sha256(record), effect["row"]) != effect["digest"]:
        yield "the effect does not match its digest"
    yield from _check_results(bundle)
    yield from _check_reads(bundle)
    yield from _check_approval(bundle)
    if bool(bundle["erasedAt"]) == bool(bundle["details"]):
        yield "it must have either the effect's details or the time of their erasure"
    if bundle["conclusion"] != derive_conclusion(bundle):
        yield "its conclusion does not follow from its evidence"


def _check_results(bundle: Bundle) -> Iterator[str]:
    verdicts = {read["id"]: read["verdict"] for read in bundle["reads"]}
    if len(bundle["results"]) != bundle["resultCount"]:
        yield "it does not have the number of results that it states"
    for number, result in enumerate(bundle["results"], 1):
        row = result["row"]
        if compute_linked_digest(bundle["effect"]["digest"], row) != result["digest"]:
            yield f"result {number} does not match its digest"
        if row["number"] != number:
            yield f"result {number} is missing or out of order"
        if row["read_id"] and row["read_id"] not in verdicts:
            yield f"the read behind result {number} is missing"
        required_verdict = _REQUIRED_VERDICTS.get(row["outcome"])
        if required_verdict and verdicts.get(row["read_id"]) != required_verdict:
            yield f"result {number} does not follow from its read"


def _check_reads(bundle: Bundle) -> Iterator[str]:
    keys = [(parse_time(read["beganAt"]), read["id"]) for read in bundle["reads"]]
    if keys != sorted(set(keys)):
        yield "its reads are repeated or out of order"
    purposes = {read["purpose"] for read in bundle["reads"]}
    if purposes & {ReadPurpose.ORIGINAL, ReadPurpose.LATE} and not bundle["observation"]:
        yield "its observation is missing"
    verdicts = _list_reverification_verdicts(bundle)
    if Verdict.ABSENT_FINAL in verdicts and not bundle["contradictions"]:
        yield "the contradiction that a reverification found is missing"


def _check_approval(bundle: Bundle) -> Iterator[str]:
    approval, effect_id = bundle["approval"], bundle["effect"]["row"]["id"]
    if approval and effect_id not in (approval["proposalId"], approval["effectId"]):
        yield "its approval is another effect's"
    reasons = [result["row"]["reason"] for result in bundle["results"]]
    if (Reason.APPROVAL_REQUIRED in reasons) != bool(_get_own_approval(bundle)):
        yield "its approval does not match its result"


def describe_conclusion(conclusion: Bundle) -> str:
    """Return `conclusion` as sentences, with its caveats."""
    summary = f"{conclusion['status']} as of {conclusion['asOf']}"
    # Quoted with `repr`: a claim holds a partner's input, which may have control characters.
    summary += f": {conclusion['claim']!r}" if conclusion["claim"] else "."
    return " ".join([summary, *(CAVEAT_TEXTS[caveat] for caveat in conclusion["caveats"])])
