"""Which effects each figure counts. A report and the lists behind its links share this."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import StrEnum

from django.db.models import Case, OuterRef, Q, QuerySet, Subquery, TextField, Value, When
from django.db.models.functions import Coalesce

from broker.core.ids import get_min_id_at
from reconciliation.models import Approval, Effect, Result
from reconciliation.models.effects import EVER_UNKNOWN, IN_FLIGHT, UNKNOWN, WAITING
from reconciliation.rules.enums import UNKNOWN_REASONS, ApprovalStatus, Outcome, Reason


class Figure(StrEnum):
    """A count. Each of `UNKNOWN_REASONS` names one too: the effects that first had that reason."""

    REQUESTS = "requests"
    COMMITTED = "committed"
    DISPROVED = "disproved"
    UNKNOWN = "unknown"
    IN_FLIGHT = "in_flight"
    NOT_DISPATCHED = "not_dispatched"
    AWAITING_APPROVAL = "awaiting_approval"
    DISPATCHED = "dispatched"
    BECAME_UNKNOWN = "became_unknown"
    RESOLVED = "resolved"
    UNDER_HOUR = "under_hour"
    HOUR_TO_DAY = "hour_to_day"
    DAY_TO_WEEK = "day_to_week"
    OVER_WEEK = "over_week"
    RELEASED = "released"


AGE_BANDS = (
    Figure.UNDER_HOUR,
    Figure.HOUR_TO_DAY,
    Figure.DAY_TO_WEEK,
    Figure.OVER_WEEK,
    Figure.RELEASED,
)
UNDECLARED_ACTION = "(undeclared)"

# The figures that are sums of states. `_build_state_conditions` defines the states.
_STATES_BY_SUM = {
    Figure.UNKNOWN: AGE_BANDS,
    Figure.DISPATCHED: (Figure.COMMITTED, Figure.DISPROVED, *AGE_BANDS),
}
_IS_UNDECLARED = Q(reason=Reason.UNKNOWN_ACTION.value)
# An undeclared action's name is a caller's arbitrary text, so all of those form one group.
ACTION_GROUP = Case(
    When(_IS_UNDECLARED, then=Value(UNDECLARED_ACTION)), default="action", output_field=TextField()
)
# These two are scalar subqueries behind a condition: a join or EXISTS could scan the whole table.
_APPROVAL_STATUS = Coalesce(
    Case(
        When(
            reason=Reason.APPROVAL_REQUIRED.value,
            then=Subquery(Approval.objects.filter(effect=OuterRef("id")).values("status")),
        )
    ),
    Value(""),
    output_field=TextField(),
)
FIRST_UNKNOWN_REASON = Case(
    When(
        version__gt=1,
        then=Subquery(Result.objects.filter(effect=OuterRef("id"), number=1).values("reason")),
    ),
    When(UNKNOWN, then="reason"),
    output_field=TextField(),
)


def select_requests() -> QuerySet[Effect]:
    """Return one effect for each request. An approved proposal is omitted for the one it made."""
    effects = Effect.objects.alias(approval_status=_APPROVAL_STATUS)
    return effects.exclude(approval_status=ApprovalStatus.APPROVED.value)


def filter_by_action(requests: QuerySet[Effect], action: str) -> QuerySet[Effect]:
    """Return the `requests` whose `ACTION_GROUP` is `action`."""
    if action == UNDECLARED_ACTION:
        return requests.filter(_IS_UNDECLARED, outcome=Outcome.NOT_DISPATCHED.value)
    return requests.filter(action=action).exclude(_IS_UNDECLARED)


def filter_by_figure(requests: QuerySet[Effect], figure: str, now: datetime) -> QuerySet[Effect]:
    """Return the rows of `select_requests` that `figure` counts at the time `now`."""
    if figure in UNKNOWN_REASONS:
        with_reason = requests.alias(first_reason=FIRST_UNKNOWN_REASON)
        return with_reason.filter(EVER_UNKNOWN, first_reason=figure)
    conditions = _build_state_conditions(now) | {
        Figure.REQUESTS: Q(),
        Figure.UNKNOWN: UNKNOWN,
        Figure.DISPATCHED: ~Q(outcome=Outcome.NOT_DISPATCHED.value) & ~IN_FLIGHT,
        Figure.BECAME_UNKNOWN: EVER_UNKNOWN,
        Figure.RESOLVED: EVER_UNKNOWN & ~UNKNOWN,
    }
    return requests.filter(conditions[Figure(figure)])


def build_state_expression(now: datetime) -> Case:
    """Return the one state that a row of `select_requests` has at the time `now`."""
    conditions = _build_state_conditions(now).items()
    cases = [When(condition, then=Value(state.value)) for state, condition in conditions]
    return Case(*cases, output_field=TextField())


def iter_figures(state: str, first_unknown_reason: str | None) -> Iterator[str]:
    """Yield each figure that counts a request with `state` and `first_unknown_reason`."""
    yield from (Figure.REQUESTS, state)
    yield from (figure for figure, states in _STATES_BY_SUM.items() if state in states)
    if first_unknown_reason:
        yield from (Figure.BECAME_UNKNOWN, first_unknown_reason)
        if state not in AGE_BANDS:
            yield Figure.RESOLVED


def _build_state_conditions(now: datetime) -> dict[Figure, Q]:
    """Return the conditions of the states, which partition the requests."""
    hour, day, week = (get_min_id_at(now - timedelta(hours=hours)) for hours in (1, 24, 7 * 24))
    is_refused = Q(outcome=Outcome.NOT_DISPATCHED.value)
    is_pending = Q(approval_status=ApprovalStatus.PENDING.value)
    return {
        Figure.COMMITTED: Q(outcome=Outcome.COMMITTED.value),
        Figure.DISPROVED: Q(outcome=Outcome.DISPROVED.value),
        Figure.NOT_DISPATCHED: is_refused & ~is_pending,
        Figure.AWAITING_APPROVAL: is_refused & is_pending,
        Figure.IN_FLIGHT: IN_FLIGHT,
        Figure.UNDER_HOUR: WAITING & Q(serial__gte=hour),
        Figure.HOUR_TO_DAY: WAITING & Q(serial__gte=day, serial__lt=hour),
        Figure.DAY_TO_WEEK: WAITING & Q(serial__gte=week, serial__lt=day),
        Figure.OVER_WEEK: WAITING & Q(serial__lt=week),
        Figure.RELEASED: UNKNOWN & Q(released_at__isnull=False),
    }
