from typing import Any

from django import template
from django.template.context import RequestContext

from broker.portal import display
from broker.portal.charts import Chart
from broker.portal.hooks import Panel
from broker.portal.site import portal

register = template.Library()

register.filter("show", display.render_value)
register.filter("age", display.render_age)
register.filter("ago", display.render_time_ago)
register.filter("duration", display.format_duration)
register.filter("pretty_json", display.render_json)
register.simple_tag(display.render_icon, name="icon")
register.simple_tag(display.render_badge, name="badge")
register.simple_tag(display.get_page_url, name="page_url")


@register.filter
def figure(value: int | str) -> str:
    return f"{value:,}" if isinstance(value, int) else value


@register.filter
def tone_icon(tone: str) -> str:
    return display.TONE_ICONS[tone]


@register.simple_tag(takes_context=True)
def portal_layout(context: RequestContext) -> dict[str, object]:
    return portal.get_layout_context(context.request)


@register.inclusion_tag("portal/parts/panel.html", takes_context=True, name="panel")
def render_panel(context: RequestContext, panel: Panel) -> dict[str, Any]:
    return {"title": panel.title, "body": panel.render(context.request)}


@register.inclusion_tag("portal/parts/chart.html", name="chart")
def render_chart(chart: Chart) -> dict[str, Any]:
    return {"chart": chart, "bars": chart.build_bars()}
