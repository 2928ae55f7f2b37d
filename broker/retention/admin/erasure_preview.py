"""The approver's preview of what an erasure removes and what it retains."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple
from uuid import UUID

from django.utils.html import format_html
from django.utils.text import Truncator

from broker.core import export_log
from broker.core.models import AuditEntry, AuditReason
from broker.core.text import normalize_text
from broker.portal import display, hooks
from broker.portal.timelines import format_actor
from broker.retention.admin.hold_labels import build_held_panel
from broker.retention.erasure_scope import ErasureScope
from broker.retention.text_search import build_prefilter, compile_word_pattern
from outcomes.admin.formatting import format_reference_name
from outcomes.models import ExecutionReference
from reconciliation.models import Effect

MAX_LISTED = 100
MAX_INPUT_CHARACTERS = 500


class PreviewItem(NamedTuple):
    id: str
    text: str
    location: str
    url: str


class PreviewGroup(NamedTuple):
    title: str
    items: Sequence[PreviewItem] = ()
    total_count: int = 0
    """The count before truncation, if `items` may be truncated."""


def build_preview_panels(scope: ErasureScope) -> list[hooks.Panel]:
    groups_by_title = {
        "What will go": _list_removed(scope),
        "What will stay": _list_retained(scope),
    }
    return build_hold_panels(scope) + [
        hooks.Panel(title, "retention/erasure_preview.html", {"groups": groups})
        for title, groups in groups_by_title.items()
    ]


def build_hold_panels(scope: ErasureScope) -> list[hooks.Panel]:
    """Return the panel of the holds on `scope`, or no panel if it has none."""
    effect_ids_by_hold = scope.get_effect_ids_by_hold()
    intro = "Nothing that is listed here can be erased until every hold on it is lifted."
    return [build_held_panel(effect_ids_by_hold, intro=intro)] if effect_ids_by_hold else []


def get_optional_items(scope: ErasureScope) -> list[tuple[str, str]]:
    """Return form choices for the items that may concern another person, and so can be kept."""
    items = [*_describe_proposals(scope.proposal_ids), *map(_describe_reason, scope.shared_reasons)]
    labels = {item.id: display.render_with_subtitle(item.text, item.location) for item in items}
    return [(id, format_html("<span>{}</span>", label)) for id, label in labels.items()]


def _list_removed(scope: ErasureScope) -> list[PreviewGroup]:
    effect_count = scope.effects.filter(erased_at=None).count()
    reason_count = scope.own_reasons.count()
    effects = display.format_count(effect_count, "effect")
    reasons = display.format_count(reason_count, "note or reason", "notes and reasons")
    export_count = len(export_log.find_naming_export_ids(scope.iter_names()))
    exports = display.format_count(export_count, "export")
    counts_by_title = {
        "The input, output, subject text, external references, claims, replies and evidence of "
        f"{effects}": effect_count,
        f"{reasons} on the subject and its effects": reason_count,
        f"The filter text that names it, in the audit log's record of {exports}": export_count,
    }
    groups = [
        PreviewGroup(
            "The details of refused proposals that name the subject",
            _describe_proposals(scope.proposal_ids),
            len(scope.proposal_ids),
        ),
        PreviewGroup(
            "Notes and reasons on its chains", list(map(_describe_reason, scope.chain_reasons))
        ),
        PreviewGroup(
            "Reasons of holds that covered this subject in every letter case",
            list(map(_describe_reason, scope.folded_reasons)),
        ),
    ]
    return [
        *(PreviewGroup(title) for title, count in counts_by_title.items() if count),
        *(group for group in groups if group.items),
    ]


def _list_retained(scope: ErasureScope) -> list[PreviewGroup]:
    effect_ids = [*scope.effect_ids, *scope.proposal_ids]
    effects = Effect.objects.filter(id__in=effect_ids)
    chains = ExecutionReference.objects.filter(id__in=effects.values("reference_id"))
    mention_ids = _find_other_mentions(scope)
    mentions = AuditReason.objects.filter(entry__in=mention_ids[:MAX_LISTED]).order_by("entry_id")
    groups = [
        PreviewGroup(
            "Each effect's deduplication key, action and outcome, until it is disposed of",
            [_describe_key(effect) for effect in effects.order_by("serial")[:MAX_LISTED]],
            len(effect_ids),
        ),
        PreviewGroup(
            "What partners wrote in these chains, until they are disposed of",
            [_describe_chain(reference) for reference in chains.order_by("id")[:MAX_LISTED]],
            chains.count(),
        ),
        PreviewGroup(
            "Refused proposals that name the subject, because a legal hold covers them",
            _describe_proposals(scope.held_proposal_ids),
            len(scope.held_proposal_ids),
        ),
        PreviewGroup(
            "Refused proposals that only mention the subject. Open each to request its erasure",
            _describe_proposals(scope.mentioning_proposal_ids),
            len(scope.mentioning_proposal_ids),
        ),
        PreviewGroup(
            "Notes and reasons about other things that mention the subject",
            [_describe_reason(reason) for reason in mentions.select_related("entry")],
            len(mention_ids),
        ),
    ]
    return [
        *(group for group in groups if group.items),
        PreviewGroup("Effects on this person's other subjects. Request an erasure for each"),
        PreviewGroup("Ids, times and keyed hashes, in events and the audit log"),
        PreviewGroup("Backups, exports, and the partners' and providers' own copies"),
    ]


def _find_other_mentions(scope: ErasureScope) -> list[UUID]:
    """Return the entry ids of the reasons outside `scope` that have a subject value as a word."""
    if not (values := set(chain.from_iterable(scope.value_sets))):
        return []
    pattern = compile_word_pattern(values)
    erased_ids = [scope.target, *scope.effect_ids, *scope.proposal_ids, *scope.chain_ids]
    erased_ids += [reason.entry.target_id for reason in scope.folded_reasons]
    candidates = AuditReason.objects.filter(build_prefilter("text", values))
    candidates = candidates.exclude(entry__target_id__in=map(str, erased_ids))
    candidates = candidates.exclude(entry__action=export_log.EXPORT_AUDIT_ACTION)
    rows = candidates.values_list("entry", "text").iterator()
    return sorted(entry_id for entry_id, text in rows if pattern.search(normalize_text(text)))


def _describe_proposals(effect_ids: Sequence[UUID]) -> list[PreviewItem]:
    proposals = Effect.objects.filter(id__in=effect_ids[:MAX_LISTED], erased_at=None)
    return [
        _describe_effect(proposal, Truncator(proposal.details.input).chars(MAX_INPUT_CHARACTERS))
        for proposal in proposals.select_related("details").order_by("serial")
    ]


def _describe_key(effect: Effect) -> PreviewItem:
    return _describe_effect(effect, effect.deduplication_key)


def _describe_effect(effect: Effect, text: str) -> PreviewItem:
    location = f"{effect.action} for {effect.organization_id}"
    return PreviewItem(str(effect.id), text, location, display.get_detail_url(Effect, effect.id))


def _describe_chain(reference: ExecutionReference) -> PreviewItem:
    location = f"The reference and {display.format_count(reference.record_count, 'record')}"
    url = display.get_detail_url(ExecutionReference, reference.id)
    return PreviewItem(str(reference.id), format_reference_name(reference), location, url)


def _describe_reason(reason: AuditReason) -> PreviewItem:
    entry = reason.entry
    location = f"By {format_actor(entry.actor)}, on {entry.target_type} …{entry.target_id[-8:]}"
    url = display.get_detail_url(AuditEntry, entry.id)
    return PreviewItem(str(entry.id), reason.visible_text, location, url)
