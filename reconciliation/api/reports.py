"""`GET /reports/effects`, which covers every organization."""

from collections.abc import Mapping
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.http import HttpResponse
from pydantic.alias_generators import to_camel
from rest_framework.request import Request

from broker.api.filters import parse_query, parse_query_time
from broker.api.responses import build_json_response
from broker.api.views import PartnerView
from broker.core.models import Organization
from broker.core.problems import make_validation_error
from broker.core.timestamps import format_time
from reconciliation.reports.figures import AGE_BANDS, Figure
from reconciliation.reports.periods import build_period
from reconciliation.reports.selectors import Group, Percentile, Selection, read_report
from reconciliation.rules.enums import UNKNOWN_REASONS


class EffectReportView(PartnerView):
    scopes = {"GET": "reports:read"}

    def get(self, request: Request) -> HttpResponse:
        query = parse_query(
            request, allowed={"since", "until", "timeZone", "action", "organizationId"}
        )
        selection = _parse_selection(query)
        report = read_report(selection)
        return build_json_response(
            {
                "generatedAt": format_time(report.generated_at),
                "timeZone": str(selection.period.zone),
                "interval": report.interval_unit,
                "total": _serialize_group(report.total),
                "byAction": list(map(_serialize_group, report.by_action)),
                "byPartner": list(map(_serialize_group, report.by_partner)),
                "byActionAndPartner": list(map(_serialize_group, report.by_action_and_partner)),
                "byInterval": list(map(_serialize_group, report.by_interval)),
            }
        )


def _parse_selection(query: Mapping[str, str]) -> Selection:
    since, until = _parse_bound(query, "since"), _parse_bound(query, "until")
    zone = _parse_zone(query.get("timeZone", "UTC"))
    try:
        period = build_period(since, until, zone)
    except ValueError as error:
        raise make_validation_error("/until" if until else "/since", str(error)) from None
    organization_id = query.get("organizationId")
    if organization_id and not Organization.objects.filter(id=organization_id).exists():
        raise make_validation_error("/organizationId", "No organization has this id.")
    return Selection(period, query.get("action"), organization_id)


def _parse_bound(query: Mapping[str, str], name: str) -> datetime | None:
    try:
        bound = parse_query_time(query[name]) if name in query else None
    except ValueError as error:
        raise make_validation_error(f"/{name}", str(error)) from None
    if bound and not 1970 <= bound.year <= 9998:
        raise make_validation_error(f"/{name}", "Use a year from 1970 to 9998.")
    return bound


def _parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        detail = "Use an IANA time zone name, such as Europe/Zurich."
        raise make_validation_error("/timeZone", detail) from None


def _serialize_group(group: Group) -> dict[str, object]:
    selection, counts = group.selection, group.counts
    return {
        "since": format_time(selection.period.since),
        "until": format_time(selection.period.until),
        "action": selection.action,
        "organizationId": selection.organization_id,
        **{to_camel(figure.value): counts[figure] for figure in Figure if figure not in AGE_BANDS},
        "unknownShare": group.unknown_share,
        "unknownReasons": {reason.value: counts[reason] for reason in UNKNOWN_REASONS},
        "unknownAges": {to_camel(band.value): counts[band] for band in AGE_BANDS},
        "medianTimeToResolve": _serialize_percentile(group.median),
        "p95TimeToResolve": _serialize_percentile(group.p95),
        "disputesOpened": group.get_dispute_count("opened"),
        "disputesClosed": group.get_dispute_count("closed"),
    }


def _serialize_percentile(percentile: Percentile | None) -> dict[str, float | None] | None:
    if percentile is None:
        return None
    return {"seconds": percentile.seconds, "minimumSeconds": percentile.minimum_seconds}
