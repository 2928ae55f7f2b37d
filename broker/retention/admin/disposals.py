"""Pages and admin actions for disposals and their items."""

from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum
from django.http import HttpRequest
from django_filters import UUIDFilter

from broker.core import db
from broker.core.models import AuditEntry
from broker.portal import display, hooks, timelines
from broker.portal.actions import ActionResult, AdminAction, FormData, register_object_action
from broker.portal.filters import ListFilterSet, SelectFilter, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel
from broker.portal.roles import COMPLIANCE
from broker.portal.site import MenuItem
from broker.retention import hold_coverage
from broker.retention.admin import approvals, formatting, hold_labels
from broker.retention.models import Certificate, Disposal, DisposalItem, Review
from broker.retention.models.disposals import OPEN
from broker.retention.retention_status import get_retention_status
from broker.retention.rules import OPEN_ITEM_STATUSES, ItemStatus, TargetType
from broker.retention.services import disposal as disposal_services
from outcomes.models import ExecutionReference
from reconciliation.models import Effect
from reconciliation.services.controls import is_disposal_paused

MAX_DISPLAYED_SCOPES = 20
# A row of the list names the holds of this many suspended items. The disposal's page has all.
MAX_SAMPLED_ITEMS = 10

_PENDING = Q(finished_at=None, approved_at=None)
_RETAINED_REASON_WARNING = "The reason for a set of several outlasts them, so name no person in it."


@register_object_action(Effect)
@register_object_action(ExecutionReference)
class ProposeDisposalAction(AdminAction[ExecutionReference | Effect]):
    name, label, roles, icon = "propose-disposal", "Propose disposal", COMPLIANCE, "trash"
    bulk_limit = disposal_services.MAX_ITEMS
    explanation = (
        "Nothing is deleted until a different compliance member approves. Then each chain goes "
        f"whole, with its effects, evidence and notes. {_RETAINED_REASON_WARNING}"
    )

    def is_available(self, record: ExecutionReference | Effect) -> bool:
        status = get_retention_status(record.id)
        proposed = DisposalItem.objects.filter(OPEN, target_id=record.id)
        return bool(status and status.is_eligible and not proposed.exists())

    def perform(self, record: ExecutionReference | Effect, data: FormData) -> ActionResult:
        return self._propose([record.id], data)

    def perform_bulk(self, records: QuerySet[Any], data: FormData) -> ActionResult:
        return self._propose(list(records.values_list("id", flat=True)), data)

    def _propose(self, ids: list[object], data: FormData) -> ActionResult:
        self._report_earlier_proposers(ids)
        disposal = disposal_services.propose_disposal(ids, actor=self.actor, reason=data["reason"])
        if omitted := len(ids) - disposal.total:
            messages.warning(self.request, f"Left out {omitted:,}: not eligible now, or proposed.")
        return self.redirect_to_object(disposal, "Proposed.")

    def _report_earlier_proposers(self, ids: list[object]) -> None:
        items = DisposalItem.objects.filter(OPEN, target_id__in=list(map(str, ids)))
        for proposer, count in items.values_list("disposal__proposed_by").annotate(Count("id")):
            text = f"{timelines.format_actor(proposer)} had already proposed {count:,} of these."
            messages.warning(self.request, text)


class BaseDisposalAction(AdminAction[Disposal]):
    def get_audit_trail(self, record: Disposal, data: FormData) -> QuerySet[AuditEntry]:
        entries = timelines.get_audit_entries(record.proposal.target_id)
        return entries.filter(details__contains=str(record.id))


@register_object_action(Disposal)
class ApproveDisposalAction(BaseDisposalAction):
    name, label, roles, icon, style = "approve", "Approve disposal", COMPLIANCE, "trash", "danger"
    explanation = (
        "This cannot be undone. The jobs check each chain and effect once more, delete it, and "
        f"sign a certificate. What is held, or has changed since, stays. {_RETAINED_REASON_WARNING}"
    )
    audit_actions = {"disposal.approve": "approved it"}

    def is_available(self, record: Disposal) -> bool:
        return approvals.can_approve(self.request, record)

    def get_panels(self, record: Disposal) -> list[hooks.Panel]:
        return [_build_held_panel(record)] if record.is_pending else []

    def perform(self, record: Disposal, data: FormData) -> ActionResult:
        disposal_services.approve_disposal(record.id, actor=self.actor, reason=data["reason"])
        return "Approved."


@register_object_action(Disposal)
class WithdrawDisposalAction(BaseDisposalAction):
    name, label, roles, icon = "withdraw", "Withdraw", COMPLIANCE, "cross"
    explanation = "Whatever has not been deleted yet is kept, and is due for review again."
    audit_actions = {"disposal.withdraw": "withdrew it"}
    no_change_text = "It was already over."

    def is_available(self, record: Disposal) -> bool:
        return record.finished_at is None

    def perform(self, record: Disposal, data: FormData) -> ActionResult:
        disposal_services.withdraw_disposal(record.id, actor=self.actor, reason=data["reason"])
        return "Withdrawn."


def _get_state(disposal: Any) -> tuple[str, hooks.Tone]:
    if disposal.withdrawn_at:
        return "Withdrawn", "neutral"
    if disposal.finished_at:
        return "Finished", "good"
    if not disposal.approved_at:
        return approvals.PENDING_LABEL, "warning"
    return ("Running", "info") if disposal.has_work else ("Suspended by a hold", "warning")


def _render_state(disposal: Any) -> str:
    """Render the state, and the holds of the first suspended items."""
    is_sampled = len(disposal.held_target_ids) > MAX_SAMPLED_ITEMS
    return display.render_lines(
        [
            display.render_badge(*_get_state(disposal)),
            hold_labels.render_holds(disposal.holds),
            is_sampled and "Open it for every hold.",
        ]
    )


def _build_held_panel(disposal: Disposal) -> hooks.Panel:
    """Return the holds in force on the open items of `disposal`. It evaluates each item."""
    items = disposal.items.filter(OPEN).order_by("target_id")
    hold_ids = hold_coverage.get_hold_ids_by_target(items.values_list("target_id", flat=True))
    held_count = sum(map(bool, hold_ids.values()))
    return hold_labels.build_held_panel(
        hold_coverage.group_targets_by_hold(hold_ids),
        intro=f"Held: {held_count:,} of {disposal.total:,}. Once the disposal is approved, each is "
        "deleted as soon as its last hold is lifted.",
        get_list_url=lambda id: display.get_list_url(DisposalItem, disposal=disposal.id, hold=id),
    )


def _filter_by_state(rows: QuerySet[Disposal], _name: str, state: str) -> QuerySet[Disposal]:
    return rows.filter(_PENDING if state == "awaiting" else Q(finished_at=None))


def _format_item_count(disposal: Disposal) -> str:
    return display.format_count(disposal.total, "chain or effect", "chains or effects")


class DisposalFilterSet(ListFilterSet):
    state = SelectFilter(
        label="State",
        method=_filter_by_state,
        choices=[("awaiting", approvals.PENDING_LABEL), ("open", "Not over")],
    )
    since, until = build_time_filters("id")


@admin.register(Disposal)
class DisposalAdmin(ReadOnlyModelAdmin[Disposal]):
    title, roles = "Disposals", COMPLIANCE
    intro = "Each proposal to delete what is past its period, newest first."
    empty_text = "Select what is due for review and choose Propose disposal to start one."
    menu_item = MenuItem("Compliance", "Disposals", "trash", 50)
    change_form_template = "retention/disposal.html"
    columns = [
        Column("Of", "total", _format_item_count),
        Column("State", lambda row: _get_state(row)[0], _render_state),
        *approvals.COLUMNS,
    ]
    detail_fields = [approvals.build_state_column(_get_state), *approvals.DETAIL_FIELDS]
    filterset_class = DisposalFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[Disposal]:
        items = DisposalItem.objects.filter(disposal=OuterRef("id"))
        held = items.filter(fate=ItemStatus.HELD).order_by("target_id").values("target_id")
        return Disposal.objects.select_related("proposal__reason").annotate(
            has_work=Exists(items.filter(fate=ItemStatus.WAITING)),
            held_target_ids=ArraySubquery(held[: MAX_SAMPLED_ITEMS + 1]),
        )

    def prefetch_rows(self, rows: list[Any]) -> None:
        holds = hold_labels.load_holds_by_target(id for row in rows for id in row.held_target_ids)
        for row in rows:
            row.holds = sorted(
                {hold for id in row.held_target_ids for hold in holds[str(id)]}, key=str
            )

    def get_object_title(self, record: Disposal) -> str:
        return f"Disposal of {_format_item_count(record)}"

    def get_object_context(self, request: HttpRequest, record: Disposal) -> dict[str, object]:
        counts = dict(record.items.values_list("fate").annotate(size=Count("*")).order_by("fate"))
        id, state = str(record.id), _get_state(record)[0]
        get_items_url = partial(display.get_list_url, DisposalItem, disposal=id)
        panel = build_related_panel(request, DisposalItem, title="What it covers", disposal=id)
        certificates_url = display.get_list_url(Certificate, disposal=id)
        # A running disposal's page reloads itself, too often to evaluate every item.
        shows_holds = record.finished_at is None and state != "Running"
        return {
            "held_panel": shows_holds and _build_held_panel(record),
            "is_running": state == "Running",
            "state": state,
            "processed_count": record.total - sum(counts.get(key, 0) for key in OPEN_ITEM_STATUSES),
            "item_counts": [
                (formatting.render_item_status(status), count, get_items_url(fate=status))
                for status, count in counts.items()
            ],
            "certificates_url": ItemStatus.DISPOSED in counts and certificates_url,
            "scopes": _summarize_by_scope(record) if record.is_pending else [],
            "items_panel": panel,
        }


def _summarize_by_scope(disposal: Disposal) -> list[dict[str, object]]:
    """Return the totals of `disposal` for its largest scopes, for the approver."""
    reviews = Review.objects.filter(db.build_id_in_filter(disposal.items.values("target_id")))
    totals = reviews.values_list("kind", "scope").annotate(
        size=Count("*"),
        record_count=Sum("records"),
        effect_count=Sum("effects"),
        open_count=Count("id", filter=Q(left_open=True)),
    )
    totals = totals.order_by("-size")
    return [
        {
            "scope": formatting.render_scope(kind, scope),
            "size": display.format_count(size, formatting.TARGET_TYPE_LABELS[kind].lower()),
            "contents": kind == TargetType.CHAIN and formatting.format_counts(records, effects),
            "left_open": left_open,
        }
        for kind, scope, size, records, effects, left_open in totals[:MAX_DISPLAYED_SCOPES]
    ]


def _get_item_name(item: DisposalItem) -> str:
    return formatting.format_target(item.target_object, default=item.target_id)


def _filter_by_hold(
    rows: QuerySet[DisposalItem], _name: str, hold_id: UUID
) -> QuerySet[DisposalItem]:
    return hold_coverage.filter_covered(rows.filter(OPEN), "target_id", hold_id)


class DisposalItemFilterSet(ListFilterSet):
    disposal = UUIDFilter(label="Disposal id")
    fate = SelectFilter(
        label="State",
        choices=[(key, label) for key, (label, _) in formatting.ITEM_STATUS_LABELS.items()],
    )
    hold = UUIDFilter(label="Hold id", method=_filter_by_hold)
    hidden_filters = ["disposal", "fate", "hold"]


@admin.register(DisposalItem)
class DisposalItemAdmin(ReadOnlyModelAdmin[DisposalItem]):
    title, roles = "Proposed for disposal", COMPLIANCE
    intro = "Each chain and effect in a proposal, and what has become of it."
    empty_text = "What a disposal covers appears here."
    ordering = ["disposal_id", "target_id"]
    columns = [
        Column("Chain or effect", _get_item_name),
        Column("Id", "target_id", on_page=False),
        Column("Kind", lambda item: formatting.TARGET_TYPE_LABELS[item.kind]),
        Column(
            "State",
            lambda item: formatting.ITEM_STATUS_LABELS[item.fate][0],
            lambda item: formatting.render_item_status(item.fate),
        ),
        *hold_labels.build_hold_columns(),
        Column("Disposal", "disposal_id", on_page=False),
    ]
    filterset_class = DisposalItemFilterSet

    def prefetch_rows(self, rows: list[DisposalItem]) -> None:
        targets = formatting.load_targets(row.target_id for row in rows)
        open_rows = [row for row in rows if row.fate in OPEN_ITEM_STATUSES]
        holds = hold_labels.load_holds_by_target(row.target_id for row in open_rows)
        for row in rows:
            row.target_object = targets.get(str(row.target_id))
        for row in open_rows:
            row.holds = holds[str(row.target_id)]

    def get_row_url(self, row: DisposalItem) -> str:
        url = formatting.get_target_url(row.target_object)
        return url or display.get_page_url("search", q=row.target_id)

    def get_object_title(self, record: DisposalItem) -> str:
        return _get_item_name(record)


hooks.object_banners[Disposal].register()(approvals.get_proposer_banner)


@hooks.object_banners[Disposal].register()
def get_paused_banner(_: HttpRequest, disposal: Disposal) -> hooks.Banner | None:
    if disposal.finished_at or not is_disposal_paused():
        return None
    return hooks.Banner("Disposal is paused. Nothing is deleted until an administrator resumes it.")


@hooks.home_tiles.register(roles=COMPLIANCE, order=81)
def get_pending_disposals_tile(_: HttpRequest) -> hooks.Tile:
    count = display.count_with_limit(Disposal.objects.filter(_PENDING))
    url = display.get_list_url(Disposal, state="awaiting")
    return hooks.Tile("Disposals to approve", count, url, icon="trash")
