"""Rules that decide whether a write is accepted, and whether it becomes the head."""

from enum import Enum, auto

from broker.core.problems import FieldError, Problem
from outcomes.rules.statuses import CLOSING_STATUSES, FINAL_STAGE, STAGE


class VersionStatus(Enum):
    """How a submission's `resourceVersion` relates to the reference's current version."""

    CURRENT = auto()
    RACING = auto()
    STALE = auto()


def should_become_head(
    status: str, *, version_status: VersionStatus, head_status: str | None, reference_status: str
) -> bool:
    """Return True if a submission with `status` becomes the head; False if it is stored beside it.

    Raises `stale-resource-version`, `reference-closed` or `correction-required` to reject it.
    """
    if version_status is VersionStatus.STALE:
        raise Problem("stale-resource-version", errors=[_build_stale_error("/resourceVersion")])
    if head_status is None:
        return True
    if version_status is VersionStatus.RACING:
        # A concurrent writer has not read this head, so it may replace only an earlier stage.
        return STAGE[status] > STAGE[head_status]
    if reference_status in CLOSING_STATUSES:
        raise Problem("reference-closed")
    if STAGE[head_status] < FINAL_STAGE:
        return STAGE[status] >= STAGE[head_status]
    if head_status == "disputed" or head_status != status:
        raise Problem("correction-required")
    return False


def is_conflicting(status: str, *, head_status: str | None) -> bool:
    """Return whether a record with `status`, stored beside the head, contradicts `head_status`."""
    return STAGE[status] == FINAL_STAGE and status != head_status


def check_correction(*, is_head: bool, version: int, observed: int) -> None:
    """Raise a 409 Problem unless the corrected record `is_head` and its `version` is `observed`."""
    errors = [] if observed == version else [_build_stale_error("/observedOutcomeVersion")]
    if not is_head:
        detail = "Only the head can be corrected. Read `headOutcomeId`, and correct that record."
        errors.append(FieldError("idempotency-conflict", "/supersedes", detail))
    if errors:
        raise Problem(errors[0].code, errors[-1].detail, errors=errors)


def _build_stale_error(pointer: str) -> FieldError:
    detail = "This is not the current version. Read it again, and resend if still needed."
    return FieldError("stale-resource-version", pointer, detail)
