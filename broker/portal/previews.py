"""What an admin action's form shows of its records, and what a submitted form had shown."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.http import HttpRequest

from broker.portal.timelines import TimelineEntry


@dataclass(frozen=True)
class Preview:
    """Facts that the user must see before confirming. `portal/parts/preview.html` renders them."""

    entries: Sequence[TimelineEntry]
    tokens: Sequence[str]
    """Identifiers of those facts, without whitespace, which the form submits."""
    override_label: str = ""
    """The label of an optional checkbox, which is cleared each time that the form is rendered."""


@dataclass(frozen=True)
class SubmittedPreview:
    """The `Preview` of a submitted form. The service compares it with the rows under their lock."""

    tokens: frozenset[str]
    is_override_checked: bool


def parse_submitted_preview(request: HttpRequest) -> SubmittedPreview:
    tokens = frozenset(request.POST.get("previewed", "").split())
    return SubmittedPreview(tokens, "override" in request.POST)
