"""Queues of chains that need staff attention: disputed heads and conflicting records."""

from django.db.models import QuerySet
from django.http import HttpRequest

from broker.portal import display, hooks
from broker.portal.filters import ListFilterSet, OrganizationFilter
from broker.portal.list_views import Column, KeysetListView, register_list_view
from broker.portal.roles import READER_ROLES
from broker.portal.site import MenuItem
from outcomes.admin.list_options import REFERENCE_COLUMNS, filter_by_partner
from outcomes.admin.references import AsOfForm
from outcomes.models import DISPUTED, UNNOTED_CONFLICT, ExecutionReference
from outcomes.selectors import find_disputing_organizations


class ChainQueueFilterSet(ListFilterSet):
    partner = OrganizationFilter(label="Partner", method=filter_by_partner)


class ChainQueueView(KeysetListView[ExecutionReference]):
    ordering = ["pk"]
    columns = REFERENCE_COLUMNS
    filterset_class = ChainQueueFilterSet

    def get_row_url(self, row: ExecutionReference) -> str:
        return display.get_detail_url(ExecutionReference, row.pk)


@register_list_view("queues/disputed/")
class DisputedQueueView(ChainQueueView):
    name, title = "disputed", "Disputed heads"
    intro = (
        "A partner disputes what happened. Only partners can settle it, by a correction or by "
        "confirming after all. Oldest first."
    )
    empty_text = (
        "A chain appears here while its head is disputed, or a partner disputes its ending."
    )
    columns = [*REFERENCE_COLUMNS, Column("Disputed by", "disputed_by", on_page=False)]
    menu_item = MenuItem("Queues", "Disputed heads", "flag", 50)

    def get_queryset(self, request: HttpRequest) -> QuerySet[ExecutionReference]:
        return ExecutionReference.objects.filter(DISPUTED)


@hooks.object_banners[ExecutionReference].register()
def get_dispute_banner(request: HttpRequest, reference: ExecutionReference) -> hooks.Banner | None:
    as_of = AsOfForm(request.GET).get_timestamp()
    if not (organization_ids := find_disputing_organizations(reference, as_of)):
        return None
    return hooks.Banner(
        f"Disputed by {', '.join(organization_ids)}. "
        "This stays until they confirm the ending, or a partner sends a correction.",
        "bad",
    )


@register_list_view("queues/conflicting/")
class ConflictingQueueView(ChainQueueView):
    name, title = "conflicting", "Conflicting records"
    intro = (
        "Partners reported different endings at the same time. Your note takes a chain off this "
        "queue; only a partner's correction settles it. Oldest first."
    )
    empty_text = (
        "A chain appears here when a record lands beside its head with another final status."
    )
    menu_item = MenuItem("Queues", "Conflicting records", "split", 60)

    def get_queryset(self, request: HttpRequest) -> QuerySet[ExecutionReference]:
        return ExecutionReference.objects.filter(UNNOTED_CONFLICT)


@hooks.home_tiles.register(roles=READER_ROLES, order=40)
def get_chain_tiles(request: HttpRequest) -> list[hooks.Tile]:
    return [
        hooks.Tile(
            queue.title,
            display.count_with_limit(queue.get_queryset(request)),
            display.get_page_url(queue.name),
            detail,
            "warning",
            icon,
        )
        for queue, detail, icon in (
            (DisputedQueueView(), "Waiting for a partner's correction", "flag"),
            (ConflictingQueueView(), "Partners reported different endings", "split"),
        )
    ]
