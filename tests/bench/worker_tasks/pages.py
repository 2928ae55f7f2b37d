"""The URLs of a ledger's lists and pages, under keys that do not depend on the ledger's size."""

import json
from functools import cache
from unittest import mock
from urllib.parse import urlencode

import psycopg
from django.contrib.auth.models import User
from django.forms import ChoiceField
from django.test import Client, RequestFactory
from django.urls import URLPattern, reverse

from broker.accounts.services import add_staff
from broker.api.pagination import encode_cursor
from broker.core import db, feed
from broker.core.actors import ROLES
from broker.core.models import Audience, Event, Organization
from broker.core.timestamps import format_time
from broker.portal.display import get_detail_url
from broker.portal.site import portal
from outcomes.api.filters import OutcomeFilterSet, ReferenceFilterSet
from outcomes.api.pagination import find_time_column
from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation.api.views import EffectFilterSet
from reconciliation.models import Effect
from tests.bench import payloads
from tests.bench.worker_tasks.calls import SETUP_ACTOR

STAFF = "bench-1"
DEPTH = 0.9


def _get_staff_user():
    user = User.objects.filter(username=STAFF).first()
    return user or add_staff(STAFF, roles=ROLES, actor=SETUP_ACTOR).user


def _create_staff_client():
    client = Client(headers={"Host": "localhost"})
    client.force_login(_get_staff_user())
    return client


def create_session():
    return _create_staff_client().cookies["sessionid"].value


class _Samples:
    """Filter values: the first shipment, which all ledgers share, and the median creation time."""

    def __init__(self):
        self.effect = Effect.objects.filter(organization_id=payloads.SHIPPER).earliest("serial")
        self.reference = ExecutionReference.objects.get(id=self.effect.reference_id)
        self.outcome = ExecutionOutcome.objects.get(id=self.reference.head_id)
        [order] = json.loads(self.reference.external_refs)
        [shipment] = json.loads(self.outcome.document)["externalExecutionRefs"]
        self.order, self.shipment = f"order:{order['id']}", f"tms:{shipment['id']}"
        self.subject = self.effect.details.subject
        self.halfway = format_time(_get_row_at_depth(ExecutionReference, "id", 0.5).created_at)


def _get_row_at_depth(model, key, depth):
    return model.objects.order_by(key)[int(model.objects.count() * depth)]


@cache
def _build_time_cursor(column):
    """Return the cursor of a deep page of outcomes that are sorted by the time `column`."""
    rows = ExecutionOutcome.objects.filter(**{f"{column}__isnull": False}).values_list(column, "id")
    time, id = rows.order_by(column, "id")[int(rows.count() * DEPTH)]
    return encode_cursor(f"{column} {format_time(time)} {id}")


def _find_long_chains():
    chains = ExecutionReference.objects.filter(relationship=payloads.HAULAGE, record_count__gte=500)
    return {
        f"a chain of {chain.record_count:,}": chain for chain in chains.order_by("record_count")
    }


def list_api_queries():
    """Return {(list, filter): (path, query, the cursor of a deep page)}."""
    samples = _Samples()
    # Where there are two values, one is common and the other rare or absent.
    values = {
        "partnerRelationshipId": [payloads.HAULAGE, payloads.TRIAL],
        "executionReferenceId": [str(samples.reference.id)],
        "head": ["true", "false"],
        "outcome": ["COMMITTED", "UNKNOWN", "NOT_DISPATCHED"],
        "action": ["no-op", "cancel-subscription"],
        "subject": [samples.subject],
        "exchangeId": ["no-such-exchange"],
        "ids": [str(samples.outcome.id)],
        "referenceExternalRef": [samples.order],
        "approval": ["pending"],
        "reason": ["verifier-unavailable", "invalid-input"],
        **{key: ["2000-01-01T00:00:00Z"] for key in ["actualStartAfter", "actualEndAfter"]},
        **{key: ["2100-01-01T00:00:00Z"] for key in ["actualStartBefore", "actualEndBefore"]},
    }
    time_filters = ("createdAfter", "createdBefore", "submittedAfter", "submittedBefore")
    values |= {name: [samples.halfway] for name in time_filters}
    reference_values = {"status": ["completed", "created"], "externalRef": [samples.order]}
    outcome_values = {
        "status": ["inProgress", "disputed"],
        "externalRef": [samples.shipment],
        "deduplicationKey": [samples.outcome.deduplication_key],
    }
    effect_values = {
        "deduplicationKey": [samples.effect.deduplication_key],
        "externalRef": ["tickets:no-such-ticket"],
    }
    lists = {}
    for path, model, key, filters, list_values in (
        ("/execution-references", ExecutionReference, "id", ReferenceFilterSet, reference_values),
        ("/execution-outcomes", ExecutionOutcome, "id", OutcomeFilterSet, outcome_values),
        ("/effects", Effect, "serial", EffectFilterSet, effect_values),
    ):
        deep_cursor = encode_cursor(getattr(_get_row_at_depth(model, key, DEPTH), key))
        lists[f"`{path}`", "no filter"] = path, {}, deep_cursor
        for name in filters.base_filters:
            for value in (options := (values | list_values)[name]):
                label = f"{name}={value}" if len(options) > 1 else name
                column = find_time_column({name: value})
                cursor = _build_time_cursor(column) if column else deep_cursor
                lists[f"`{path}`", f"`{label}`"] = path, {name: value}, cursor
    for name, chain in _find_long_chains().items():
        records = ExecutionOutcome.objects.filter(reference=chain)
        deep_cursor = encode_cursor(records.get(sequence=chain.record_count - 101).id)
        lists["a history", name] = f"/execution-references/{chain.id}/outcomes", {}, deep_cursor
    return lists


def get_feed_cursor(organization_id, position, offset):
    """Return the cursor of the organization's event that is `offset` events before `position`."""
    audiences = Audience.objects.filter(organization_ids__contains=[organization_id])
    events = Event.objects.filter(audience_id__in=list(audiences.values_list("id", flat=True)))
    event = events.filter(position__lte=position).order_by("-position")[offset]
    return feed.FeedEvent(event.position, event.type, event.document).cursor


def _assign_committed_effects():
    """Give the staff member every committed effect, so that assigned work grows with the ledger."""
    db.execute_sql(
        "INSERT INTO effect_assignment (effect_id, assignee_id, assigned_at)"
        " SELECT id, %s, submitted_at FROM effect WHERE outcome = 'COMMITTED'"
        " ON CONFLICT DO NOTHING",
        [_get_staff_user().pk],
    )
    db.execute_sql("ANALYZE effect_assignment", [])


def list_portal_pages():
    """Return {(kind, page, variant): (URL, query count)}."""
    client, samples = _create_staff_client(), _Samples()
    _assign_committed_effects()
    client.get("/admin/")  # The first page served loads the others.
    urls = {}
    for url in _list_parameterless_urls():
        if context := getattr(client.get(url), "context_data", None):
            kind = "lists" if "list_view" in context else "other pages"
            for name, query in _iter_variants(context, samples):
                urls[kind, f"`{url}`", name] = url + query
    offboard_url = f"{get_detail_url(Organization, payloads.SHIPPER)}do/offboard/"
    urls["other pages", "the offboarding preview", ""] = offboard_url
    urls |= _list_detail_urls(samples) | _list_search_urls(samples)
    return {name: (page_url, _count_queries(client, page_url)) for name, page_url in urls.items()}


def _list_parameterless_urls():
    url_names = [
        route.name
        for route in portal.get_urls()
        if isinstance(route, URLPattern) and route.name and not route.pattern.regex.groups
    ]
    url_names += [model_admin.name for model_admin in portal.get_model_admins().values()]
    urls = [reverse(f"admin:{name}") for name in url_names if name not in {"login", "logout"}]
    # A report grows with its period, so it has a scenario of its own.
    return [url for url in urls if url.endswith("/") and not url.startswith("/admin/reports/")]


def _iter_variants(context, samples):
    yield "", ""
    if "list_view" not in context:
        return
    if context["page"].next:
        yield "second page", context["page"].next
    text_values = {
        "partner": [payloads.SHIPPER, payloads.SMALL_PARTNER],
        "since": [samples.halfway],
        "until": [samples.halfway],
        "effect": [samples.effect.id],
        "about": [samples.reference.id],
    }
    for name, field in context["form"].fields.items():
        choices = field.choices[1:] if isinstance(field, ChoiceField) else ()
        values = [value for value, _ in choices] or text_values.get(name, ["nothing"])
        for value in values:
            yield f"{name}={value}" if len(values) > 1 else name, f"?{urlencode({name: value})}"


def _list_detail_urls(samples):
    request = RequestFactory().get("/admin/")
    request.user = _get_staff_user()
    # The oldest record, which all ledgers share: each is a copy of the smaller one.
    records = {
        f"a record of {model_admin.title}": model_admin.get_queryset(request)
        .order_by(*model_admin.ordering)
        .last()
        for model_admin in portal.get_model_admins().values()
    }
    records |= {"a shipment": samples.reference, "its effect": samples.effect} | _find_long_chains()
    return {
        ("records", name, ""): get_detail_url(type(row), row.pk)
        for name, row in records.items()
        if row
    }


def _list_search_urls(samples):
    event = Event.objects.filter(owner_id=samples.reference.id).earliest("position")
    texts = {
        "a reference's id": samples.reference.id,
        "an outcome's id": samples.outcome.id,
        "an effect's id": samples.effect.id,
        "an event's id": json.loads(event.document)["id"],
        "an outcome's key": samples.outcome.deduplication_key,
        "an effect's key": samples.effect.deduplication_key,
        "an external reference": samples.order,
        "a subject": samples.subject,
        "an organization": payloads.SHIPPER,
        "nothing": "no such thing",
    }
    return {
        ("searches", name, ""): f"/admin/search/?{urlencode({'q': text})}"
        for name, text in texts.items()
    }


def _count_queries(client, url):
    client.get(url, follow=True)  # A first view may fill a cache, or be audited.
    # Count in psycopg, because prepared queries bypass Django's cursors.
    original = psycopg.Cursor.execute
    with mock.patch.object(
        psycopg.Cursor, "execute", autospec=True, side_effect=original
    ) as execute:
        client.get(url, follow=True)
    # The check for synchronous replication runs once a second, not for each page.
    statements = [str(call.args[1]) for call in execute.call_args_list]
    return sum("pg_postmaster_start_time" not in statement for statement in statements)
