"""Reading an action's precondition, and building the provider's request from its output."""

from collections.abc import Iterable
from dataclasses import replace

from broker.core import db
from reconciliation.actions.catalog import Action
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.dispatch.providers import ProviderRequest, get_provider_client
from reconciliation.plugins import Reading, Request
from reconciliation.repository import ObservationSet
from reconciliation.rules.admission import Errors, Refusal
from reconciliation.rules.enums import Finding, ReadPurpose, Reason
from reconciliation.specs.inputs import build_input_error
from reconciliation.specs.requests import ExpressionInputError
from reconciliation.specs.templates import InvalidInputError

MAX_MESSAGE_LENGTH = 1000
_PRECONDITION_POINTER = "/input/precondition/"


def build_refusal_errors(reason: Reason, messages: Iterable[str]) -> Errors:
    """Return an error for each of `messages` that is not blank, truncated and fit to store."""
    texts = (
        # `jsonb` can hold neither a NUL nor a lone surrogate.
        message[:MAX_MESSAGE_LENGTH].replace("\0", "").encode(errors="replace").decode().strip()
        for message in messages
    )
    return tuple({"code": reason, "pointer": "/input", "detail": text} for text in texts if text)


def check_precondition(
    prepared: PreparedProposal, action: Action, observations: ObservationSet
) -> Refusal | None:
    """Read the precondition into `observations`, and pass the reading to `apply_precondition`."""
    assert action.precondition
    began_at = db.get_database_time()
    reading = action.precondition.read(prepared.request)
    observations.add_reading(reading, purpose=ReadPurpose.PRECONDITION, began_at=began_at)
    return apply_precondition(prepared, action, reading)


def apply_precondition(
    prepared: PreparedProposal, action: Action, reading: Reading
) -> Refusal | None:
    """Return the refusal if the precondition's `reading` does not allow a dispatch.

    If the provider's request needs its output, this sets `prepared.provider_request`.
    """
    if reading.finding is not Finding.PRESENT:
        return _refuse_precondition(*reading.messages)
    if action.spec.needs_precondition_output:
        built = build_request_from_reading(action, prepared.request, reading)
        if isinstance(built, Refusal):
            return built
        prepared.provider_request = built
    return None


def build_request_from_reading(
    action: Action, request: Request, reading: Reading
) -> ProviderRequest | Refusal:
    """Build the provider's request with the output of `reading`, a precondition that holds."""
    if reading.output_error:
        return _refuse_precondition("The precondition gave no output, which the request needs.")
    # A null is omitted, so that an expression that needs it fails instead of sending it.
    output = {key: value for key, value in (reading.output or {}).items() if value is not None}
    try:
        return get_provider_client(action).build_request(replace(request, precondition=output))
    except InvalidInputError as error:
        if error.pointer.startswith(_PRECONDITION_POINTER):
            name = error.pointer.removeprefix(_PRECONDITION_POINTER).replace("/", ".")
            return _refuse_precondition(f"The precondition's output has no usable {name}.")
        if isinstance(error, ExpressionInputError) and error.expression.precondition_paths:
            return _refuse_precondition(
                "The request cannot be built from the input and the precondition's output: "
                f"{error.cause}."
            )
        errors = (build_input_error(error.pointer, error.detail),)
        return Refusal(Reason.INVALID_INPUT, errors=errors)


def _refuse_precondition(*messages: str) -> Refusal:
    reason = Reason.PRECONDITION_FAILED
    return Refusal(reason, errors=build_refusal_errors(reason, messages))
