"""A subject's page: the current answer for each action, then its history."""

from collections import Counter
from collections.abc import Iterator

from django.db.models import prefetch_related_objects
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from broker.core.db.snapshots import read_only_snapshot
from broker.portal import display, hooks
from broker.portal.list_views import Column
from broker.portal.pagination import KeysetPaginator, remove_cursor_parameters
from broker.portal.roles import READER_ROLES
from broker.portal.site import portal, render_page
from broker.portal.view_log import record_view
from reconciliation import selectors
from reconciliation.admin import columns as shared
from reconciliation.admin import formatting
from reconciliation.admin.answers import (
    build_claim_box,
    find_actions_with_other_changes,
    load_answers,
)
from reconciliation.admin.search import get_verify_button
from reconciliation.models import Effect


class SubjectHistory(shared.EffectListView):
    title = "History"
    ordering = ["-serial"]
    list_per_page = 25
    columns = [
        Column(
            "Action", lambda row: display.render_with_subtitle(row.action, row.deduplication_key)
        ),
        shared.STATE_COLUMN,
        Column("Why", formatting.format_approval_or_reason),
        shared.PARTNER_COLUMN,
        Column("Proposed", "submitted_at"),
    ]

    def prefetch_rows(self, rows: list[Effect]) -> None:
        prefetch_related_objects(rows, "contradictions", "approval")


@portal.register_page("subjects/<slug:key>/", name="subject", roles=READER_ROLES)
@require_safe
@read_only_snapshot()
def subject_view(request: HttpRequest, key: str) -> HttpResponse:
    """Show the subject with `key`, a keyed hash, so that no URL holds its text."""
    if not (answers := _load_current_answers(key)):
        raise Http404
    record_view(request, "subject", key)
    text = selectors.read_subject_texts([key]).get(key)
    other_actions = find_actions_with_other_changes(key, answers)
    action_counts = Counter([*other_actions, *(effect.action for effect in answers)])
    history = SubjectHistory()
    page = KeysetPaginator(history.ordering).get_page(
        selectors.filter_by_subject_key(key), request.GET, history.list_per_page
    )
    return render_page(
        request,
        "effects/subject.html",
        title=text or formatting.ERASED_SUBJECT,
        intro="The current answer for each action, whichever partner asked.",
        parent={"title": "Effects", "url": display.get_list_url(Effect)},
        notices=[*_iter_banners(request, key, text), *map(_build_history_banner, other_actions)],
        cards=[
            _build_card(request, effect, shows_input=action_counts[effect.action] > 1)
            for effect in answers
        ],
        is_in_flight=any(effect.in_flight for effect in answers),
        page=page,
        table=history.build_table(page.rows),
        query=remove_cursor_parameters(request.GET).urlencode(),
    )


def _load_current_answers(key: str) -> list[Effect]:
    """Return the effects that answer for each action's latest requests: open ones, then newest.

    An action can have several: a refund that was paid, say, and another that awaits approval.
    """
    requests = selectors.list_latest_requests(key)
    source_ids = {
        answer.source.id if answer.source else effect.id
        for effect, answer in zip(requests, load_answers(requests), strict=True)
    }
    sources = Effect.objects.filter(id__in=source_ids).order_by("-serial")
    return sorted(
        sources.prefetch_related(
            shared.prefetch_details(), "contradictions", "approval", "results"
        ),
        key=lambda effect: (not effect.is_unresolved, not _is_pending(effect)),
    )


def _is_pending(effect: Effect) -> bool:
    approval = formatting.get_approval(effect)
    return approval is not None and approval.is_pending


def _build_card(request: HttpRequest, effect: Effect, *, shows_input: bool) -> dict[str, object]:
    return {
        "effect": effect,
        "input": effect.details.input if shows_input and hasattr(effect, "details") else "",
        "url": display.get_detail_url(Effect, effect.id),
        "description": formatting.describe_effect(effect),
        "state": shared.STATE_COLUMN.render_cell(effect),
        "reason": formatting.format_reason(effect),
        "claim_box": build_claim_box(effect),
        "button": get_verify_button(request, effect),
    }


def _build_history_banner(action: str) -> hooks.Banner:
    return hooks.Banner(
        f"Other {action} requests also took effect, or may have. Each has its own answer: "
        "open them from the history."
    )


def _iter_banners(request: HttpRequest, key: str, text: str | None) -> Iterator[hooks.Banner]:
    if text is None:
        # Its case variants are not named, because they would disclose its text.
        yield hooks.Banner("This subject has been erased. Its outcomes remain.", "info")
        return
    if query := request.GET.get("q"):
        url = display.get_page_url("search", q=query, all=1)
        yield hooks.Banner(
            "Other identifiers also contain what you searched for.", "info", "Show all matches", url
        )
    for variant_key, variant in selectors.find_case_variants(key).items():
        yield hooks.Banner(
            f"{variant} differs only in letter case, and is a different subject.",
            button="Open it",
            url=display.get_page_url("subject", variant_key),
        )
