"""The search page: whole identifiers from `hooks.search_results`, then parts from the index."""

import re
import unicodedata
from collections import Counter
from datetime import timedelta
from urllib.parse import urlencode

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from broker.core.db.snapshots import read_only_snapshot
from broker.core.ids import UUID_PATTERN, parse_id
from broker.portal import display, hooks
from broker.portal.roles import ALL_ROLES, READER_ROLES, has_role
from broker.portal.site import portal, render_page
from broker.search import selectors
from broker.search.admin.results import build_results
from broker.search.rules import MIN_FRAGMENT_LENGTH, fold_text
from reconciliation.admin.search import SUBJECT_KIND

MAX_QUERY_LENGTH = 2000
_ENCLOSING_CHARACTERS = "\"'`“”‘’<>()[]#.,;:!? "


class SearchForm(forms.Form):
    q = forms.CharField(
        max_length=MAX_QUERY_LENGTH,
        required=False,
        error_messages={
            "max_length": f"Search for one identifier, of {MAX_QUERY_LENGTH:,} characters at most.",
            "null_characters_not_allowed": "The search text holds a NUL character.",
        },
    )


@portal.register_page("search/", name="search", roles=ALL_ROLES)
@read_only_snapshot()
def search_view(request: HttpRequest) -> HttpResponse:
    form = SearchForm(request.GET)
    text = form.cleaned_data["q"] if form.is_valid() else ""
    can_read_ledger = has_role(request, READER_ROLES)
    hits = _find_whole_identifier(request, text)
    is_known_id = bool(hits and parse_id(_normalize_query(text)))
    is_too_short = len(fold_text(text)) < MIN_FRAGMENT_LENGTH
    uses_index = can_read_ledger and not is_too_short and not is_known_id
    matches = selectors.find_matches(text if uses_index else "", limit=hooks.MAX_SEARCH_RESULTS)
    partial_hits = build_results(matches.items, [hit.url for hit in hits])
    if len(hits) == 1 and "all" not in request.GET:
        if not partial_hits:
            return HttpResponseRedirect(hits[0].url)
        if hits[0].kind == SUBJECT_KIND:  # With `q`, its page links to the other matches.
            return HttpResponseRedirect(f"{hits[0].url}?{urlencode({'q': text})}")
    largest_count = max(Counter(hit.kind for hit in hits).values(), default=0)
    response = render_page(
        request,
        "search/results.html",
        title="Search",
        search_query=text,
        hits=[*hits, *partial_hits],
        is_truncated=matches.is_truncated or largest_count > hooks.MAX_SEARCH_RESULTS,
        is_too_short=is_too_short,
        notices=_list_index_banners() if uses_index else [],
        errors=form.errors.get("q"),
        can_read_ledger=can_read_ledger,
    )
    response.status_code = 400 if form.errors else 200
    return response


def _find_whole_identifier(request: HttpRequest, text: str) -> list[hooks.SearchResult]:
    """Return the matches of the first spelling of `text` that has any. They need no indexer."""
    normalized = _normalize_query(text)
    for spelling in filter(None, dict.fromkeys([text, normalized, normalized.replace(" ", "-")])):
        if hits := hooks.search_results.collect(request, spelling):
            return hits
    return []


def _normalize_query(text: str) -> str:
    """Strip the punctuation, whitespace and URL parts that surround a pasted identifier."""
    if match := re.search(UUID_PATTERN, "".join(text.split())):
        return match[0]
    visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
    dashed = re.sub("[\u2010-\u2015\u2212]", "-", " ".join(visible.split()))
    return re.sub(r" ?([:-]) ?", r"\1", dashed).strip(_ENCLOSING_CHARACTERS)


def _list_index_banners() -> list[hooks.Banner]:
    """Return a warning if a search by part can miss rows, other than those of the last seconds."""
    status = selectors.get_index_status()
    if status.is_backfilling:
        text = "The search index is still being built, so part of an identifier may miss records."
    elif status.lag_seconds > selectors.MAX_LAG_SECONDS:
        lag = display.format_duration(timedelta(seconds=status.lag_seconds))
        text = f"The search index is {lag} behind, so part of an identifier may miss new records."
    else:
        return []
    return [hooks.Banner(f"{text} A whole identifier is always found.")]
