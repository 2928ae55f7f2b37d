"""The client's exceptions: one class for each problem code, and those that have no code."""

from collections.abc import Mapping
from typing import Any, ClassVar

from outcome_broker_client.types import Effect, FieldError


class BrokerError(Exception):
    """The base of every error about the broker, or the connection to it."""

    may_have_been_applied = False
    """True if an attempt of this write may have been stored or dispatched despite the error."""
    is_safe_to_resend = True
    """False for a write that has no deduplication key, and is not otherwise idempotent."""
    status: int | None = None
    """The HTTP status, if there was a response."""
    request_id: str | None = None
    """The response's `X-Request-Id`, which the operator can find in the logs."""
    retry_after: float | None = None
    """The response's `Retry-After`, in seconds."""

    def __str__(self) -> str:
        parts = [self._describe()]
        if self.may_have_been_applied:
            parts.append("The broker may have applied this request.")
            parts.append(
                "Resend it unchanged, never under a new key."
                if self.is_safe_to_resend
                else "It is not idempotent, so read the current state before you resend it."
            )
        if self.request_id:
            parts.append(f"(request {self.request_id})")
        return " ".join(parts)

    def _describe(self) -> str:
        return str(self.args[0]) if self.args else ""


class ConfigurationError(BrokerError, ValueError):
    """An argument of the client, or an environment variable, is missing or invalid."""


class TransportError(BrokerError):
    """No complete response arrived. `__cause__` is the httpx exception."""


class TokenError(BrokerError):
    """The token endpoint rejected the client's id, secret or scopes."""


class UnexpectedResponseError(BrokerError):
    """The response is not one of the API's, as when a proxy answers."""


class VerificationError(BrokerError, ValueError):
    """A record does not match its digest, or a signature is not valid."""


class EffectError(BrokerError):
    """An error about `effect`, which is the effect as last read."""

    def __init__(self, message: str, effect: Effect) -> None:
        super().__init__(message, effect)
        self.effect = effect


class UnrecognizedOutcomeError(EffectError):
    """The effect's outcome or approval status is missing, or unknown to this client."""


class WaitTimeoutError(EffectError):
    """The effect is still `UNKNOWN`, or its approval still pending. It may yet take effect."""


class ProblemError(BrokerError):
    """An RFC 9457 problem. A code that is newer than this client raises this class itself."""

    code: str
    classes_by_code: ClassVar[dict[str, type["ProblemError"]]] = {}

    def __init_subclass__(cls, *, code: str | None = None, status: int | None = None) -> None:
        if code:
            cls.code, cls.status = code, status
            cls.classes_by_code[code] = cls

    def __init__(self, problem: Mapping[str, Any]) -> None:
        super().__init__(problem)
        self.problem = problem
        """The whole body, with members such as `headOutcomeId` and `referenceVersion`."""
        self.code = problem["code"]
        self.status = problem.get("status")
        self.detail: str = problem.get("detail", "")
        self.errors: list[FieldError] = problem.get("errors", [])

    @classmethod
    def from_problem(cls, problem: Mapping[str, Any]) -> "ProblemError":
        """Return the error of the class for `problem`'s code. Use it for a batch item's problem."""
        return cls.classes_by_code.get(problem["code"], ProblemError)(problem)

    def _describe(self) -> str:
        fields = (f"{error['pointer'] or '/'}: {error['detail']}" for error in self.errors)
        return " ".join([f"{self.status} {self.code}: {self.detail}", *fields])


class MalformedJsonError(ProblemError, code="malformed-json", status=400):
    """The body is not JSON."""


class BadRequestError(ProblemError, code="bad-request", status=400):
    """The request cannot be read."""


class UnauthenticatedError(ProblemError, code="unauthenticated", status=401):
    """No valid access token."""


class InsufficientScopeError(ProblemError, code="insufficient-scope", status=403):
    """The token lacks a scope."""


class NotFoundError(ProblemError, code="not-found", status=404):
    """Not found."""


class MethodNotAllowedError(ProblemError, code="method-not-allowed", status=405):
    """Method not allowed."""


class RequestTimeoutError(ProblemError, code="request-timeout", status=408):
    """The body arrived too slowly."""


class IdempotencyConflictError(ProblemError, code="idempotency-conflict", status=409):
    """The key or the record is already used."""


class StaleResourceVersionError(ProblemError, code="stale-resource-version", status=409):
    """The version sent is out of date."""


class ReferenceClosedError(ProblemError, code="reference-closed", status=409):
    """The reference is closed."""


class CorrectionRequiredError(ProblemError, code="correction-required", status=409):
    """Only a correction can replace this head."""


class WebhookLimitError(ProblemError, code="webhook-limit", status=409):
    """Too many webhooks or secrets."""


class WebhookSuspendedError(ProblemError, code="webhook-suspended", status=409):
    """The webhook is suspended."""


class AuthorityNotAcceptedError(ProblemError, code="authority-not-accepted", status=403):
    """This authority is not accepted."""


class NotDisprovedError(ProblemError, code="not-disproved", status=409):
    """The effect is not DISPROVED."""


class NotUnknownError(ProblemError, code="not-unknown", status=409):
    """The effect is not UNKNOWN."""


class SecondPersonRequiredError(ProblemError, code="second-person-required", status=409):
    """This takes two people."""


class EffectInFlightError(ProblemError, code="effect-in-flight", status=409):
    """The attempt may still be running."""


class RecoveryRecordInvalidError(ProblemError, code="recovery-record-invalid", status=409):
    """The recovery record cannot be used."""


class VerifierNotRegisteredError(ProblemError, code="verifier-not-registered", status=409):
    """The effect's verifier is gone."""


class RecoveryInProgressError(ProblemError, code="recovery-in-progress", status=409):
    """Someone else is recovering this effect."""


class RecoverySupersededError(ProblemError, code="recovery-superseded", status=409):
    """The effect changed during this recovery."""


class EvidenceOvertakenError(ProblemError, code="evidence-overtaken", status=409):
    """A later effect was sent on this subject."""


class ChainDamagedError(ProblemError, code="chain-damaged", status=409):
    """The chain does not pass its checks."""


class ChainTooLargeError(ProblemError, code="chain-too-large", status=409):
    """The chain is too large for one bundle."""


class ActionPausedError(ProblemError, code="action-paused", status=503):
    """The action is paused."""


class CursorLostError(ProblemError, code="cursor-lost", status=410):
    """The ledger no longer holds this cursor's event."""


class DisposedError(ProblemError, code="disposed", status=410):
    """The record was disposed of."""


class PayloadTooLargeError(ProblemError, code="payload-too-large", status=413):
    """The request is too large."""


class UnsupportedMediaTypeError(ProblemError, code="unsupported-media-type", status=415):
    """The body must be JSON."""


class ValidationFailedError(ProblemError, code="validation-failed", status=422):
    """The request is not valid."""


class SensitiveDataError(ProblemError, code="sensitive-data", status=422):
    """The record holds data that this relationship does not disclose."""


class RateLimitedError(ProblemError, code="rate-limited", status=429):
    """Too many requests."""


class InternalError(ProblemError, code="internal-error", status=500):
    """The broker failed."""


class UnavailableError(ProblemError, code="unavailable", status=503):
    """The broker is busy or down."""


class ApprovalNotPendingError(ProblemError, code="approval-not-pending", status=409):
    """The approval has ended, or the effect never needed one."""


class ApprovalOutdatedError(ProblemError, code="approval-outdated", status=409):
    """The proposal can no longer be sent as it was made."""
