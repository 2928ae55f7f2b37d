"""The text that a model reads: what each tool does, and what to do after each result."""

from collections.abc import Iterable, Mapping
from typing import Any

from broker.core.problems import Problem
from reconciliation.rules.enums import ApprovalStatus, Outcome, Reason

Json = Mapping[str, Any]

INSTRUCTIONS = """\
Each action tool asks another system for one change. The broker sends it at most once, then \
checks independently what happened. A call that returns is no success: read `outcome`.
- COMMITTED: it happened. DISPROVED: it did not. NOT_DISPATCHED: this request was not sent.
- UNKNOWN: it may have happened. Never repeat it; wait with get_effect.
- If `approval.status` is pending, a person must decide first. Wait with get_effect.
- If `approval.effectId` or `blockedBy` names another effect, that one may have made the change. \
Read it before you report anything.
Tell the user the effect's `claim`, and no more than that. After a timeout or a lost connection, \
call again with the same `deduplicationKey` and `input`: that never sends a second request."""

GET_DESCRIPTION = (
    "Read one effect by its id. With `wait`, it returns as soon as an UNKNOWN outcome is final or "
    "a pending approval is decided. It sends nothing, so it is always safe to repeat."
)
FIND_DESCRIPTION = (
    "List your organization's effects, oldest first. Use it to learn whether something was already "
    "requested, for example by `deduplicationKey` after a timeout. It sends nothing."
)
_ACTION_RULES = (
    "It is sent at most once, and may need a person's approval first. Read `outcome`: only "
    "COMMITTED means that it happened. If it is UNKNOWN or `approval.status` is pending, do not "
    "repeat it: call get_effect with its `id` and `wait`. After a timeout, call again with the "
    "same `deduplicationKey` and `input`."
)

_WAIT = (
    'Call get_effect with {{"id": "{id}", "wait": 30}}. If that does not settle it after a few '
    "calls, tell the user that it is still open, and check later."
)
_DO_NOT_REPEAT = "Do not repeat the request, with a new deduplicationKey or with other input."
_PROPOSE_IF_ASKED = "Tell the user that claim. Propose it again only if they ask."
_USE_NEW_KEY = "call again with a new deduplicationKey"

_APPROVAL_ADVICE = {
    ApprovalStatus.PENDING: f"A person must decide first. {_DO_NOT_REPEAT} {_WAIT}",
    ApprovalStatus.APPROVED: "It continues as another effect, which has the real outcome. "
    f"{_DO_NOT_REPEAT} {_WAIT}",
    ApprovalStatus.DENIED: f"{_DO_NOT_REPEAT} Tell the user that claim.",
    ApprovalStatus.WITHDRAWN: _PROPOSE_IF_ASKED,
    ApprovalStatus.EXPIRED: _PROPOSE_IF_ASKED,
}
_REFUSAL_ADVICE = {
    Reason.INVALID_INPUT: f"Correct the input, then {_USE_NEW_KEY}.",
    Reason.UNKNOWN_ACTION: "There was no such action.",
    Reason.NOT_AUTHORIZED: f"It is not permitted. {_DO_NOT_REPEAT} Tell the user.",
    Reason.UNRESOLVED_EFFECT: "An earlier request on the same subject was unresolved and may have "
    f"taken effect, so do not report a failure. {_DO_NOT_REPEAT}",
    Reason.APPROVAL_PENDING: "An earlier request on the same subject awaited approval, and may "
    f"be or have been sent, so do not report a failure. {_DO_NOT_REPEAT}",
    Reason.DECISION_REQUIRED: "An earlier attempt did not take effect, and a person must allow "
    f"another. {_DO_NOT_REPEAT}",
    Reason.ALREADY_COMMITTED: "An earlier request already made the same change, so do not report "
    f"a failure. {_DO_NOT_REPEAT}",
    Reason.PRECONDITION_FAILED: "The other system's current state does not allow it, or could not "
    "be read. Check the facts with the user.",
    Reason.CLARIFICATION_NEEDED: f"Ask the user for what is missing, then {_USE_NEW_KEY}.",
    Reason.PROVIDER_UNREACHABLE: f"The other system is unreachable. Later, {_USE_NEW_KEY}.",
    Reason.DEADLINE_PASSED: f"It timed out before it could be sent. You may {_USE_NEW_KEY}.",
}
_UNSETTLED_BLOCKER_REASONS = {Reason.UNRESOLVED_EFFECT, Reason.APPROVAL_PENDING}
_REPEAT_REASONS = {*_UNSETTLED_BLOCKER_REASONS, Reason.ALREADY_COMMITTED}
# The claim "The request was not sent." is true of the retry, but not of the user's change.
_REPEAT_SUMMARY = "Only this call was stopped. Do not tell the user its claim."
_PROBLEM_ADVICE = {
    "validation-failed": "Nothing was sent or recorded by this call. Correct it, and call again.",
    "idempotency-conflict": "An earlier call used this deduplicationKey with other arguments, and "
    "may have taken effect. Read it with find_effects and this deduplicationKey. Use a new key "
    "only for a different change.",
}


def describe_action(name: str, description: str) -> str:
    return f"{description.strip() or f'Propose the action {name}.'}\n\n{_ACTION_RULES}"


def describe_effect(effect: Json, *, replayed: bool = False) -> str:
    """Return the outcome of `effect`, its claim and errors, and the model's next step."""
    state = effect["outcome"] + (f" ({effect['reason']})" if effect["reason"] else "")
    if effect["contradictions"]:
        return (
            f"{state}, but later evidence contradicts that. Do not use its claim. "
            f"{_DO_NOT_REPEAT} Tell the user that staff must look into it."
        )
    summary = _REPEAT_SUMMARY if effect["reason"] in _REPEAT_REASONS else effect["claim"]
    lines = [f"{state}: {summary}", *_format_errors(effect.get("errors", ()))]
    if replayed:
        lines.append("This is the effect of an earlier call with this key. This call sent nothing.")
    return "\n".join([*lines, _get_advice(effect)]).rstrip()


def _get_advice(effect: Json) -> str:
    match effect["outcome"]:
        case Outcome.COMMITTED:
            return "This is verified and final. Tell the user that claim, and no more."
        case Outcome.DISPROVED:
            return f"This is verified and final. {_DO_NOT_REPEAT} A person must allow a retry."
        case Outcome.NOT_DISPATCHED:
            return _get_refusal_advice(effect)
    wait = _WAIT.format(id=effect["id"])
    return f"It may have happened: report neither success nor failure. {_DO_NOT_REPEAT} {wait}"


def _get_refusal_advice(effect: Json) -> str:
    reason = effect["reason"]
    if reason == Reason.APPROVAL_REQUIRED:
        approval = effect["approval"]
        return _APPROVAL_ADVICE[approval["status"]].format(id=approval["effectId"] or effect["id"])
    advice = _REFUSAL_ADVICE.get(reason, "")
    if not (blocker_id := effect["blockedBy"]):
        return advice
    if reason in _UNSETTLED_BLOCKER_REASONS:
        return f"{advice} {_WAIT.format(id=blocker_id)}"
    return f'{advice} To read the earlier one, call get_effect with {{"id": "{blocker_id}"}}.'


def describe_page(page: Json) -> str:
    text = f"Effects on this page, oldest first: {len(page['items'])}."
    if page["next"]:
        text += " There are more: call again with `next` as `after`."
    return (
        f"{text} Never repeat one that is UNKNOWN, or whose approval is pending or approved. "
        "NOT_DISPATCHED is no failure of the change if `approval.effectId` or `blockedBy` names "
        "another effect: read that one with get_effect."
    )


def describe_problem(problem: Problem) -> str:
    """Return a tool error's text: the code, each invalid field, and the next step."""
    errors = _format_errors(error._asdict() for error in problem.errors)
    advice = _PROBLEM_ADVICE.get(problem.code, problem.detail)
    if problem.status in {429, 503}:
        advice += f" Call again with the same arguments in {problem.retry_after} s or more."
    return "\n".join([f"{problem.code}: {problem.problem_type.title}.", *errors, advice])


def _format_errors(errors: Iterable[Json]) -> list[str]:
    return [f"{error['pointer'] or 'arguments'}: {error['detail']}" for error in errors]
