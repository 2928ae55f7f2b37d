"""Timeline entries, a banner and a panel that show a reference's effects on its page."""

from django.http import HttpRequest

from broker.portal import hooks, timelines
from broker.portal.display import get_detail_url, render_link
from broker.portal.model_admin import build_related_panel
from broker.portal.timelines import TimelineEntry, TimeRange
from outcomes.admin.references import AsOfForm
from outcomes.models import ExecutionReference
from reconciliation.admin import formatting
from reconciliation.admin.columns import prefetch_details
from reconciliation.models import Effect, Result
from reconciliation.rules.enums import Outcome

MAX_DISPLAYED_RESULTS = 50


@timelines.entries[ExecutionReference].register()
def get_result_entries(
    _: HttpRequest, reference: ExecutionReference, span: TimeRange
) -> list[TimelineEntry]:
    """Return each effect's first and final results. The rechecks between them are all UNKNOWN."""
    results = Result.objects.filter(effect__reference=reference, **span.build_id_filters())
    results = results.exclude(outcome=Outcome.UNKNOWN, number__gt=1).order_by("-recorded_at")
    results = results.prefetch_related(prefetch_details("effect__details"))
    return [_build_result_entry(result) for result in results[:MAX_DISPLAYED_RESULTS]]


def _build_result_entry(result: Result) -> TimelineEntry:
    effect, description = result.effect, formatting.describe_outcome(Outcome(result.outcome))
    link = render_link(get_detail_url(Effect, effect.id), formatting.format_subject(effect))
    return TimelineEntry(
        result.recorded_at,
        f"{effect.action}: {'first' if result.number == 1 else 'final'} result",
        "bolt",
        description.tone,
        text=link,
        context={"marks": [formatting.render_outcome_badge(result.outcome)]},
    )


@hooks.object_banners[ExecutionReference].register()
def get_uncommitted_effect_banner(
    request: HttpRequest, reference: ExecutionReference
) -> hooks.Banner | None:
    if AsOfForm(request.GET).get_timestamp():  # The banner describes the current status only.
        return None
    effects = Effect.objects.filter(reference=reference).order_by("serial")
    uncommitted = effects.filter(outcome__in=[Outcome.UNKNOWN, Outcome.DISPROVED])
    if reference.status != "completed" or not (effect := uncommitted.last()):
        return None
    text = f"This reference is completed, but its effect {effect.action} is {effect.outcome}."
    return hooks.Banner(text, "warning", "Open the effect", get_detail_url(Effect, effect.id))


@hooks.object_panels[ExecutionReference].register(order=10)
def get_linked_effects_panel(request: HttpRequest, reference: ExecutionReference) -> hooks.Panel:
    return build_related_panel(
        request,
        Effect,
        title="Linked effects",
        empty_text="None. An effect appears here if its proposal names this reference.",
        hidden_columns=["Why", "Partner"],
        reference=str(reference.id),
    )
