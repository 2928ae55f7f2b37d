"""The catalogue of error codes, and `Problem`, the exception that is sent as RFC 9457 JSON."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

MAX_POINTER_LENGTH = 256
# The total length of one problem's pointers and details: enough for over 100 typical errors.
MAX_ERRORS_LENGTH = 8192


class ProblemType(NamedTuple):
    status: int
    title: str
    default_detail: str


PROBLEM_TYPES = {
    "malformed-json": ProblemType(
        400, "The body is not JSON", "Send UTF-8 JSON, at most 32 levels deep."
    ),
    "bad-request": ProblemType(
        400, "The request cannot be read", "Check its Host header and its address."
    ),
    "unauthenticated": ProblemType(
        401,
        "No valid access token",
        "Get a token from POST /oauth/token and send it as 'Authorization: Bearer TOKEN'.",
    ),
    "insufficient-scope": ProblemType(
        403, "The token lacks a scope", "Ask the operator for a client that has the scope."
    ),
    "not-found": ProblemType(
        404, "Not found", "Nothing that your organization takes part in has this address or id."
    ),
    "method-not-allowed": ProblemType(
        405, "Method not allowed", "Use a method from the Allow header. Records never change."
    ),
    "request-timeout": ProblemType(
        408, "The body arrived too slowly", "Nothing was recorded. Resend with the same key."
    ),
    "idempotency-conflict": ProblemType(
        409,
        "The key or the record is already used",
        "This deduplication key was used for other content. Use a new key for new content.",
    ),
    "stale-resource-version": ProblemType(
        409,
        "The version sent is out of date",
        "Read the head again. If the change is still needed, resend a submission with "
        "`referenceVersion`, or correct `headOutcomeId`.",
    ),
    "reference-closed": ProblemType(
        409, "The reference is closed", "To change what was reported, correct the head."
    ),
    "correction-required": ProblemType(
        409, "Only a correction can replace this head", "Correct the head, giving a reason."
    ),
    "webhook-limit": ProblemType(
        409,
        "Too many webhooks or secrets",
        "Delete a webhook that you no longer need, or wait until a replaced secret has expired.",
    ),
    "webhook-suspended": ProblemType(
        409,
        "The webhook is suspended",
        "An administrator must resume this webhook first. No event is lost meanwhile.",
    ),
    "authority-not-accepted": ProblemType(
        403, "This authority is not accepted", "It has ended, or is not for this effect."
    ),
    "not-disproved": ProblemType(
        409, "The effect is not DISPROVED", "A decision follows only a DISPROVED effect."
    ),
    "not-unknown": ProblemType(
        409, "The effect is not UNKNOWN", "It is final, so it blocks nothing."
    ),
    "second-person-required": ProblemType(
        409, "This takes two people", "Someone other than who asked for it must approve it."
    ),
    "approval-not-pending": ProblemType(
        409,
        "The proposal is not waiting for approval",
        "It was approved, denied or withdrawn, has expired, or needed none: see `approvalStatus`.",
    ),
    "approval-outdated": ProblemType(
        409,
        "The proposal can no longer be sent as it was made",
        "It is still pending. Deny it, so that it can be made again.",
    ),
    "effect-in-flight": ProblemType(
        409, "The attempt may still be running", "Wait until the effect has its original result."
    ),
    "recovery-record-invalid": ProblemType(
        409, "The recovery record cannot be used", "Ask the operator to verify the ledger."
    ),
    "verifier-not-registered": ProblemType(
        409, "The effect's verifier is gone", "Ask the operator to declare it, or a successor."
    ),
    "recovery-in-progress": ProblemType(
        409, "Someone else is recovering this effect", "Read the effect again in a few seconds."
    ),
    "recovery-superseded": ProblemType(
        409,
        "The effect changed during this recovery",
        "Nothing was recorded. Read the effect, and recover again if it is still UNKNOWN.",
    ),
    "evidence-overtaken": ProblemType(
        409,
        "A later effect was sent on this subject",
        "The subject's state no longer speaks for this effect. "
        "Only a verifier that looks for effectId can.",
    ),
    "chain-damaged": ProblemType(
        409,
        "The chain does not pass its checks",
        "The broker will not vouch for it. Ask the operator to verify the ledger.",
    ),
    "chain-too-large": ProblemType(
        409,
        "The chain is too large for one bundle",
        "A bundle holds up to 10,000 records and 10 MiB. Read the chain's history instead: "
        "each record has its digest.",
    ),
    "action-paused": ProblemType(
        503, "The action is paused", "Nothing was recorded. Resend later with the same key."
    ),
    "cursor-lost": ProblemType(
        410,
        "The ledger no longer holds this cursor's event",
        "The broker was restored from a backup. Read the feed again from an earlier cursor, or "
        "from the start, and skip the event ids that you have seen.",
    ),
    "disposed": ProblemType(
        410,
        "The record was disposed of",
        "Its retention period is over. Its deduplication key cannot be used again.",
    ),
    "payload-too-large": ProblemType(413, "The request is too large", "Send less in one request."),
    "unsupported-media-type": ProblemType(
        415, "The body must be JSON", "Send UTF-8 with 'Content-Type: application/json'."
    ),
    "validation-failed": ProblemType(
        422, "The request is not valid", "Fix what `errors` lists, and send it again."
    ),
    "sensitive-data": ProblemType(
        422,
        "The record holds data that this relationship does not disclose",
        "Remove what `errors` lists, and send it again.",
    ),
    "rate-limited": ProblemType(429, "Too many requests", "Wait for Retry-After, then resend."),
    "internal-error": ProblemType(
        500, "The broker failed", "Resend with the same key, and tell the operator if it lasts."
    ),
    "unavailable": ProblemType(
        503, "The broker is busy or down", "Wait for Retry-After, then resend with the same key."
    ),
}


class FieldError(NamedTuple):
    """One invalid field, located by a JSON Pointer. `detail` never repeats a submitted value."""

    code: str
    pointer: str
    detail: str


class Problem(Exception):
    """An expected error. The API sends it as problem+json; commands and the portal show its text.

    `code` is a key of `PROBLEM_TYPES`, and `detail` replaces that type's `default_detail`. `errors`
    is truncated to `MAX_ERRORS_LENGTH`. `members` are added to the JSON as extension members.
    """

    retry_after = 1
    """The Retry-After header of a 429 or a 503, in seconds."""

    def __init__(
        self,
        code: str,
        detail: str | None = None,
        *,
        errors: Sequence[FieldError] = (),
        **members: object,
    ) -> None:
        self.code = code
        self.problem_type = PROBLEM_TYPES[code]
        self.status = self.problem_type.status
        self.detail = detail or self.problem_type.default_detail
        lengths = accumulate(len(error.pointer) + len(error.detail) for error in errors)
        self.errors = errors[: max(1, sum(length <= MAX_ERRORS_LENGTH for length in lengths))]
        if len(self.errors) < len(errors):
            self.detail += f" Only the first {len(self.errors)} errors are listed."
        self.members = members
        super().__init__(self.detail)

    def __str__(self) -> str:
        fields = " ".join(f"{error.pointer.lstrip('/')}: {error.detail}" for error in self.errors)
        return fields or self.detail

    def to_json(self) -> dict[str, object]:
        return {
            "type": f"/docs/problems#{self.code}",
            "title": self.problem_type.title,
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
            "errors": [error._asdict() for error in self.errors],
            **self.members,
        }


def make_validation_error(pointer: str, detail: str, *, code: str = "invalid") -> Problem:
    """Return a `validation-failed` problem for the one field at `pointer`."""
    return Problem("validation-failed", errors=[FieldError(code, pointer, detail)])


def format_json_pointer(
    path: Iterable[str | int], *, is_secret: Callable[[str], bool] = lambda _key: False
) -> str:
    """Format `path` as an RFC 6901 pointer.

    It ends before the first key for which `is_secret` is true, or that would make it longer than
    `MAX_POINTER_LENGTH`. Length is checked first, so `is_secret` never scans a long key.
    """
    pointer = ""
    for segment in path:
        extended = f"{pointer}/{str(segment).replace('~', '~0').replace('/', '~1')}"
        if len(extended) > MAX_POINTER_LENGTH or (isinstance(segment, str) and is_secret(segment)):
            break
        pointer = extended
    return pointer
