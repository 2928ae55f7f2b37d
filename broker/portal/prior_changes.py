"""Messages that report a no-op admin action, and who made the earlier change."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from broker.core.actors import Actor
from broker.core.models import AuditEntry
from broker.portal import display, timelines

MAX_REPORTED_CAUSES = 5

ActionPhrases = Mapping[str, str]
"""Past-tense phrases by audit action, such as `{"hold.lift": "lifted it"}`."""


@dataclass(frozen=True)
class PriorChange:
    """A description of an audit entry: `actor_name` and `phrase` form a sentence."""

    actor_name: str
    phrase: str
    at: datetime

    def render_sentence(self) -> SafeString:
        return format_html(
            "{} {} on {}.", self.actor_name, self.phrase, display.render_timestamp(self.at)
        )

    def summarize(self) -> str:
        """Return the sentence without its time, so that equal changes can be grouped."""
        return f"{self.actor_name} {self.phrase} first."


def find_prior_changes(
    entries: QuerySet[AuditEntry], phrases: ActionPhrases, *, viewer: Actor
) -> Iterable[PriorChange]:
    """Yield the latest of `entries` per target whose action is a key of `phrases`."""
    latest = entries.filter(action__in=phrases).order_by("target_id", "-at").distinct("target_id")
    for actor, action, at in latest.values_list("actor", "action", "at"):
        actor_name = "You" if actor == str(viewer) else timelines.format_actor(actor)
        yield PriorChange(actor_name, phrases[action], at)


def get_opened_at(request: HttpRequest) -> datetime:
    """Return when the list or form that sent `request` was opened; by default, now."""
    try:
        return datetime.fromtimestamp(float(request.POST["opened_at"]), UTC)
    except KeyError, ValueError, OverflowError, OSError:
        return timezone.now()


def warn_of_no_change(
    request: HttpRequest, cause: str, change: PriorChange | None, *, has_form: bool
) -> None:
    """Add one warning. `cause` is a sentence, or empty."""
    sentences = [
        "Nothing was changed.",
        cause,
        change.render_sentence() if change else "",
        "What you entered was not saved, and is still in the form below." if has_form else "",
    ]
    text = format_html_join(" ", "{}", [[sentence] for sentence in sentences if sentence])
    messages.warning(request, text)


def report_counts(request: HttpRequest, level: int, template: str, counts: Counter[str]) -> None:
    """Add a message for each of the most common causes in `counts`, and one for the rest.

    `template` takes the number of records, and then the cause.
    """
    most_common = counts.most_common(MAX_REPORTED_CAUSES)
    if other_count := counts.total() - sum(count for _, count in most_common):
        most_common.append(("There were other causes.", other_count))
    for cause, count in most_common:
        text = template.format(display.format_count(count, "record"), cause).strip()
        messages.add_message(request, level, text)
