"""`GET /events?include=record`: each event with the current state of its subject."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple, Protocol

import orjson

from broker.api.pagination import MAX_PAGE_BYTES
from broker.core.feed import FeedEvent

_EVENTS_PER_READ = 100
# `data` is the first key of an event's canonical JSON, and is never empty.
_DATA_PREFIX = '{"data":{'


class Reader(Protocol):
    def __call__(
        self, ids: list[str], organization_id: str, /, *, max_bytes: int
    ) -> list[tuple[str, str]]:
        """Return (id, JSON text) for each of `ids` that is visible to `organization_id`.

        Once the texts exceed `max_bytes`, it may omit any of the others.
        """


class SubjectType(NamedTuple):
    """How an app's events lead to their subjects. `broker.site.api_urls` collects these."""

    scope: str
    read: Reader
    find_owner_id: Callable[[str], str | None] | None = None
    """Returns the `owner_id` of a subject's events, if that is not the subject itself."""


def get_subject_type_name(event_type: str) -> str:
    """Return `execution-outcome` for `pcx.execution-outcome.recorded.v1`."""
    return event_type.split(".")[1]


class RecordLoader(NamedTuple):
    subject_types: Mapping[str, SubjectType]
    organization_id: str

    def build_documents(self, events: Sequence[FeedEvent]) -> list[str]:
        """Return the first of `events` that fit a page, at least one, each with `data.record`."""
        documents: list[str] = []
        size = 0
        for event, record in zip(events, self._iter_records(events), strict=False):
            document = f'{_DATA_PREFIX}"record":{record},{event.document[len(_DATA_PREFIX) :]}'
            size += len(document.encode())
            if documents and size > MAX_PAGE_BYTES:
                break
            documents.append(document)
        return documents

    def _iter_records(self, events: Sequence[FeedEvent]) -> Iterator[str]:
        """Yield each event's subject as JSON. It stops early if large ones had to be omitted."""
        for index, chunk in enumerate(batched(events, _EVENTS_PER_READ, strict=False)):
            subjects = [
                (get_subject_type_name(event.type), orjson.loads(event.document)["subject"])
                for event in chunk
            ]
            records = self._read_records(subjects)
            if index == 0 and subjects[0] not in records:
                records |= self._read_records(subjects[:1])
            for subject in subjects:
                if subject not in records:
                    return
                yield records[subject]

    def _read_records(self, subjects: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """Return the JSON of `subjects`: `null` if one is gone, and no entry if it was omitted."""
        records = dict.fromkeys(subjects, "null")
        for name, subject_type in self.subject_types.items():
            if not (ids := list({id for type_name, id in subjects if type_name == name})):
                continue
            texts = dict(subject_type.read(ids, self.organization_id, max_bytes=MAX_PAGE_BYTES))
            records |= {(name, id): text for id, text in texts.items()}
            if sum(len(text.encode()) for text in texts.values()) > MAX_PAGE_BYTES:
                for id in set(ids) - texts.keys():
                    del records[name, id]
        return records
