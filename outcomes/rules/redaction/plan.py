"""What approving a request would hide in its chain, and the documents that would remain."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from broker.core.canonical import compute_sha256
from outcomes.rules.records import SALT_FIELD, generate_salt
from outcomes.rules.redaction import fields
from outcomes.rules.redaction.fields import Path
from outcomes.rules.redaction.matching import TextMatcher, collect_texts, normalize_phrase


class Target(NamedTuple):
    """A record, or the chain's reference, as readers get it now."""

    id: str
    sequence: int | None
    """None for the reference, as is `digest`."""
    digest: str | None
    identifiers: list[str]
    """Its deduplication key, then any exchange id. A redaction cannot cover these."""
    document: dict[str, Any]
    """Without the member `redaction`."""
    pointers: list[str]
    """What earlier redactions hid."""


class Occurrence(NamedTuple):
    target: Target
    path: Path
    text: str
    """The text that stays visible if this is kept. Empty for a requested path."""

    @property
    def id(self) -> str:
        return compute_sha256(self.target.id + fields.format_pointer(self.path))[:24]


def compute_text_id(text: str) -> str:
    """Return the id with which an approver lets new records repeat `text`."""
    return compute_sha256(f"text:{text}")[:24]


class RedactedTarget(NamedTuple):
    target: Target
    document: dict[str, Any]
    pointers: list[str]
    """Of this redaction and the earlier ones, into `document`. None names a hidden key."""


@dataclass(frozen=True)
class RedactionPlan:
    requested: list[Occurrence]
    repeated: list[Occurrence]
    """Where else in the chain the requested text stands."""
    matcher: TextMatcher
    identifiers: list[tuple[Target, str]]
    """The identifiers that hold the text, and so will still show it."""

    def compute_version(self) -> str:
        """Return a value that changes with what the plan covers."""
        return compute_sha256("".join(item.id for item in (*self.requested, *self.repeated)))

    def get_hidden_texts(self, keep_ids: Collection[str]) -> list[str]:
        """Return the texts that a new record may not repeat, shortest first.

        That excludes a text whose `compute_text_id`, or one of whose occurrences, is in `keep_ids`.
        """
        kept = (item.text for item in self.repeated if item.id in keep_ids)
        visible = {match for text in kept for match in self.matcher.iter_matches(text)}
        hidden = (t for t in self.matcher.texts - visible if compute_text_id(t) not in keep_ids)
        return sorted(hidden, key=lambda text: (len(text), text))

    def iter_redacted_targets(self, keep_ids: Collection[str]) -> Iterator[RedactedTarget]:
        """Yield what remains of each target, leaving the repeated occurrences in `keep_ids`."""
        items_by_target = defaultdict(list)
        for item in (*self.requested, *(i for i in self.repeated if i.id not in keep_ids)):
            items_by_target[item.target.id].append(item)
        for items in items_by_target.values():
            yield self._redact_target(items[0].target, {item.path for item in items})

    def _redact_target(self, target: Target, paths: set[Path]) -> RedactedTarget:
        document, replaced = fields.redact_paths(
            target.document, paths, is_hidden_key=self.matcher.is_in
        )
        if SALT_FIELD in document:
            document = document | {SALT_FIELD: generate_salt()}
        # An earlier pointer into a newly hidden value may name a key that is now hidden.
        covered = {tuple(fields.format_pointer(path).split("/")) for path in paths}
        earlier = (p for p in target.pointers if not fields.is_covered((*p.split("/"),), covered))
        pointers = sorted({*earlier, *map(fields.format_pointer, replaced)})
        return RedactedTarget(target, document, pointers)


def build_plan(
    record: Target, pointers: Iterable[str], read_chain: Callable[[], Iterable[Target]]
) -> RedactionPlan:
    """Plan the redaction of `pointers` in `record`. Those that are hidden by now are skipped.

    `read_chain` yields the reference and every record. It is called twice, so that only the
    targets that hold the text stay in memory.
    """
    paths = _resolve_pointers(record, pointers)
    matcher = TextMatcher(collect_texts(record.document, paths))
    # A name that is a whole value in one record, and part of the hidden sentence, is hidden too.
    parts = {
        normalize_phrase(text.value)
        for target in read_chain()
        for text in fields.iter_redactable_texts(target.document)
        if matcher.is_part(text.value)
    }
    matcher = TextMatcher(matcher.texts | parts)
    repeated: list[Occurrence] = []
    identifiers: list[tuple[Target, str]] = []
    for target in read_chain():
        copies = [] if target.id == record.id else [*_find_copies(target, record, paths)]
        covered = paths if target.id == record.id else [item.path for item in copies]
        repeated += (*copies, *_find_occurrences(target, matcher, covered))
        identifiers += ((target, text) for text in target.identifiers if matcher.is_in(text))
    requested = [Occurrence(record, path, "") for path in paths]
    return RedactionPlan(requested, repeated, matcher, identifiers)


def _resolve_pointers(record: Target, pointers: Iterable[str]) -> list[Path]:
    paths = []
    for pointer in pointers:
        with suppress(ValueError):  # Another redaction has removed it since the request.
            paths.append(fields.parse_pointer(record.document, pointer))
    return [path for path in dict.fromkeys(paths) if not fields.is_redacted(record.document, path)]


def _find_copies(target: Target, record: Target, paths: list[Path]) -> Iterator[Occurrence]:
    """Yield each of `paths` at which `target` has the value of `record`, however short it is."""
    for path in paths:
        with suppress(LookupError):
            value = fields.get_value(target.document, path)
            if value == fields.get_value(record.document, path):
                texts = (text.value for text in fields.iter_texts(value, path))
                yield Occurrence(target, path, "\0".join([str(path[-1]), *texts]))


def _find_occurrences(
    target: Target, matcher: TextMatcher, covered_paths: Iterable[Path]
) -> Iterator[Occurrence]:
    covered = set(covered_paths)
    for text in fields.iter_redactable_texts(target.document):
        if not fields.is_covered(text.path, covered) and matcher.is_in(text.value):
            covered.add(text.path)
            yield Occurrence(target, text.path, text.value)
