"""Columns, checks and banners that the pages of disposals and erasures share."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest

from broker.accounts.services import has_lost_role
from broker.core.two_person_rule import is_second_person
from broker.portal import hooks
from broker.portal.display import render_badge
from broker.portal.list_views import Column
from broker.portal.roles import get_actor
from broker.portal.timelines import format_actor, get_reason_text
from broker.retention.admin.formatting import render_actor_and_time
from broker.retention.models.disposals import TwoPersonRequest

PENDING_LABEL = "Waiting for approval"


def build_step_columns(label: str, name: str, *, on_page: bool = True) -> list[Column]:
    """Return the columns of the fields `{name}_at` and `{name}_by`; the latter is export-only."""

    def render_step(row: object) -> str:
        return render_actor_and_time(getattr(row, f"{name}_by"), getattr(row, f"{name}_at"))

    return [
        Column(label, f"{name}_at", render_step, on_page=on_page),
        Column(
            f"{label} by", lambda row: format_actor(getattr(row, f"{name}_by") or ""), on_page=False
        ),
    ]


COLUMNS = [
    *build_step_columns("Proposed", "proposed"),
    Column("Why", lambda row: get_reason_text(row.proposal)),
    *build_step_columns("Approved", "approved"),
    *build_step_columns("Withdrawn", "withdrawn", on_page=False),
    Column("Id", "id", on_page=False),
]
DETAIL_FIELDS = [column for column in COLUMNS if not column.label.endswith(" by")]


def build_state_column(get_state: Callable[[Any], tuple[str, hooks.Tone]]) -> Column:
    """Return the "State" column. `get_state` maps a row to its badge's label and tone."""
    return Column("State", lambda row: get_state(row)[0], lambda row: render_badge(*get_state(row)))


def can_approve(request: HttpRequest, proposal: TwoPersonRequest) -> bool:
    actor = get_actor(request)
    return proposal.is_pending and is_second_person(actor, requested_by=proposal.proposed_by)


def get_proposer_banner(request: HttpRequest, proposal: TwoPersonRequest) -> hooks.Banner | None:
    """Return a banner if the viewer proposed a pending `proposal`, or its proposer left."""
    if not proposal.is_pending:
        return None
    if not can_approve(request, proposal):
        return hooks.Banner("You proposed this. Another compliance member must approve it.", "info")
    if has_lost_role(proposer := format_actor(proposal.proposed_by), "compliance"):
        return hooks.Banner(
            f"{proposer} proposed this, and is no longer a compliance member. If you doubt it, "
            "withdraw it and propose it yourself."
        )
    return None
