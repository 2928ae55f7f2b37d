"""The home page's tiles and panels for effects. Each count uses a partial index and a limit."""

from datetime import datetime, time, timedelta
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from django.http import HttpRequest
from django.utils import timezone

from broker.core import db
from broker.core.ids import get_min_id_at
from broker.portal import display, hooks
from broker.portal.charts import Chart, Series
from broker.portal.display import COUNT_LIMIT
from broker.portal.request_cache import cache_per_request
from broker.portal.roles import READER_ROLES, SUPPORT
from reconciliation.admin import formatting, queues
from reconciliation.models import Effect
from reconciliation.models.effects import WAITING_SQL
from reconciliation.support.models import Assignment

CHART_DAY_COUNT = 14

_UNKNOWN_GROUPS_SQL = f"""
    SELECT action, reason, count(*), count(*) FILTER (WHERE overdue_at <= now()), min(submitted_at)
    FROM (SELECT action, reason, overdue_at, submitted_at FROM effect WHERE {WAITING_SQL}
          ORDER BY serial LIMIT %s) oldest
    GROUP BY action, reason ORDER BY count(*) DESC, action, reason
"""
_DAILY_COUNTS_SQL = """
    SELECT count(*) FILTER (WHERE outcome = 'UNKNOWN'), count(*) FILTER (WHERE outcome <> 'UNKNOWN')
    FROM unnest(%s::uuid[], %s::uuid[]) AS day (first, next)
    LEFT JOIN LATERAL (
        SELECT outcome FROM effect
        WHERE (version > 1 OR outcome = 'UNKNOWN' AND version IS NOT NULL)
          AND serial >= day.first AND serial < day.next
        LIMIT %s) effects ON true
    GROUP BY day.first ORDER BY day.first
"""


class _UnknownGroup(NamedTuple):
    action: str
    reason: str
    effect_count: int
    overdue_count: int
    oldest_submitted_at: datetime


@cache_per_request
def _load_unknown_groups(_: HttpRequest) -> list[_UnknownGroup]:
    """Group the UNKNOWN queue by action and reason, once for both the tile and the panel."""
    return [_UnknownGroup(*row) for row in db.execute_sql(_UNKNOWN_GROUPS_SQL, [COUNT_LIMIT + 1])]


def _format_count(count: int) -> int | str:
    return count if count <= COUNT_LIMIT else f"{COUNT_LIMIT:,}+"


@hooks.home_tiles.register(roles=READER_ROLES, order=10)
def get_unknown_tile(request: HttpRequest) -> hooks.Tile:
    groups, detail = _load_unknown_groups(request), ""
    count = sum(group.effect_count for group in groups)
    overdue = sum(group.overdue_count for group in groups)
    if groups:
        age = timezone.now() - min(group.oldest_submitted_at for group in groups)
        detail = f"Oldest: {display.format_duration(age)}"
        detail += f" · {_format_count(overdue)} overdue" if overdue else ""
    url = display.get_page_url("unknown")
    tone: hooks.Tone = "bad" if overdue else "warning"
    return hooks.Tile("UNKNOWN effects", _format_count(count), url, detail, tone, "question")


@hooks.home_tiles.register(roles=READER_ROLES, order=20)
def get_queue_tiles(request: HttpRequest) -> list[hooks.Tile]:
    def build(queue: queues.QueueView, detail: str, tone: hooks.Tone, icon: str) -> hooks.Tile:
        count = display.count_with_limit(queue.get_queryset(request))
        return hooks.Tile(queue.title, count, display.get_page_url(queue.name), detail, tone, icon)

    return [
        build(queues.FollowUpQueueView(), "Did not happen, and nobody has acted", "bad", "cross"),
        build(queues.ContradictionQueueView(), "Later evidence doubts a result", "bad", "alert"),
        build(queues.ReleaseQueueView(), "Waiting for a second person", "info", "unlock"),
    ]


@hooks.home_panels.register(roles=SUPPORT, order=5)
def get_assigned_panel(request: HttpRequest) -> hooks.Panel | None:
    rows = []
    for queue in (queues.UnknownQueueView(), queues.FollowUpQueueView()):
        assigned = queue.get_queryset(request).filter(assignment__assignee=request.user.pk)
        if count := display.count_with_limit(assigned):
            rows.append((queue.title, "", count, display.get_page_url(queue.name, assignee="mine")))
    if count := display.count_with_limit(Assignment.objects.filter(assignee=request.user.pk)):
        url = display.get_page_url("assigned", assignee="mine")
        rows.append(("All your work", "Settled effects too", count, url))
    panel = hooks.Panel("Assigned to you", "effects/breakdown.html", {"rows": rows}, is_aside=True)
    return panel if rows else None


@hooks.home_panels.register(roles=READER_ROLES, order=10)
def get_daily_chart_panel(request: HttpRequest) -> hooks.Panel:
    today = timezone.localdate()
    midnights = [
        timezone.make_aware(datetime.combine(today + timedelta(days=offset), time.min))
        for offset in range(1 - CHART_DAY_COUNT, 2)
    ]
    ids = [get_min_id_at(midnight) for midnight in midnights]
    counts = db.execute_sql(
        _DAILY_COUNTS_SQL,
        [db.format_uuid_array(ids[:-1]), db.format_uuid_array(ids[1:]), COUNT_LIMIT],
    )
    unknown, resolved = zip(*counts, strict=True)
    title = f"Effects that became UNKNOWN, last {CHART_DAY_COUNT} days"
    chart = Chart(
        title,
        [f"{midnight.day} {midnight:%b}" for midnight in midnights[:-1]],
        [Series("still UNKNOWN", unknown, "warning"), Series("settled since", resolved, "neutral")],
        [
            display.get_list_url(
                Effect,
                outcome="ever-unknown",
                since=f"{start:%Y-%m-%dT%H:%M}",
                until=f"{end:%Y-%m-%dT%H:%M}",
            )
            for start, end in pairwise(midnights)
        ],
    )
    count_limit = COUNT_LIMIT if max(map(sum, counts)) >= COUNT_LIMIT else None
    return hooks.Panel(
        title, "effects/daily_chart.html", {"chart": chart, "count_limit": count_limit}
    )


@hooks.home_panels.register(roles=READER_ROLES, order=10)
def get_breakdown_panel(request: HttpRequest) -> hooks.Panel | None:
    if not (groups := _load_unknown_groups(request)):
        return None
    get_url, labels = partial(display.get_page_url, "unknown"), formatting.REASON_LABELS
    rows = [
        (action, labels[reason], count, get_url(action=action, reason=reason))
        for action, reason, count, *_ in groups
    ]
    count_limit = COUNT_LIMIT if sum(row[2] for row in rows) > COUNT_LIMIT else None
    context = {"rows": rows, "count_limit": count_limit}
    return hooks.Panel(
        "UNKNOWN by action and reason", "effects/breakdown.html", context, is_aside=True
    )
