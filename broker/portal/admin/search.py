"""Searches for core records. Apps add theirs to `hooks.search_results`."""

from collections.abc import Iterable
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import Model, Q
from django.http import HttpRequest

from broker.core.ids import parse_id
from broker.core.models import ApiClient, AuditEntry, Event, Organization, PartnerRelationship
from broker.portal import display, hooks
from broker.portal.admin import events
from broker.portal.model_admin import ReadOnlyModelAdmin, get_model_admins
from broker.portal.roles import ADMINISTRATOR, READER_ROLES, has_role


@hooks.search_results.register(order=60)
def search_by_primary_key(request: HttpRequest, text: str) -> list[hooks.SearchResult]:
    """Find records whose primary key is the UUID `text`, in models with no search hook."""
    if (id := parse_id(text)) is None:
        return []
    return [
        _build_search_result(model_admin, record)
        for model_admin in get_model_admins()
        if not model_admin.has_search_hook
        and model_admin.opts.pk.get_internal_type() == "UUIDField"
        and has_role(request, model_admin.roles)
        for record in model_admin.get_queryset(request).filter(pk=id)
    ]


def _build_search_result(
    model_admin: ReadOnlyModelAdmin[Model], record: Model
) -> hooks.SearchResult:
    model_admin.prefetch_rows([record])
    url = display.get_detail_url(type(record), record.pk)
    return hooks.SearchResult(model_admin.title, model_admin.get_object_title(record), url)


@hooks.search_results.register(roles=READER_ROLES, order=50)
def search_events(_: HttpRequest, text: str) -> list[hooks.SearchResult]:
    """Find the event with id `text`. That id has no index, but shares its cause's timestamp."""
    if (id := parse_id(text)) is None:
        return []
    same_timestamp = {"id__range": (f"{id[:19]}0000-{'0' * 12}", f"{id[:19]}ffff-{'f' * 12}")}
    targets = AuditEntry.objects.filter(**same_timestamp).values_list("target_id", flat=True)
    owners: list[UUID | str] = [*filter(None, map(parse_id, targets))]
    for model_admin in get_model_admins():
        if field := model_admin.event_owner_field:
            rows = model_admin.model._default_manager.filter(**same_timestamp)
            owners += rows.values_list(field, flat=True)
    return [
        hooks.SearchResult(
            "Event", events.format_event_type(event), display.get_detail_url(Event, event.pk)
        )
        for event in Event.objects.filter(owner_id__in=owners, event_id=id)
    ]


@hooks.search_results.register(roles=ADMINISTRATOR, order=70)
def search_configuration(_: HttpRequest, text: str) -> list[hooks.SearchResult]:
    querysets: list[tuple[str, Iterable[Model]]] = [
        ("Organization", Organization.objects.filter(Q(id__iexact=text) | Q(name__iexact=text))),
        ("Relationship", PartnerRelationship.objects.filter(id__iexact=text)),
        ("API client", ApiClient.objects.filter(application__client_id=text.lower())),
        ("Staff member", User.objects.filter(Q(username__iexact=text) | Q(email=text.lower()))),
    ]
    return [
        hooks.SearchResult(kind, str(record), display.get_detail_url(type(record), record.pk))
        for kind, records in querysets
        for record in records
    ]
