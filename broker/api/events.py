"""`GET /events`: the event feed."""

from collections.abc import Mapping
from functools import partial
from typing import get_args

from django.http import HttpResponse
from rest_framework.request import Request

from broker.api.event_records import RecordLoader, SubjectType, get_subject_type_name
from broker.api.filters import parse_query
from broker.api.pagination import PAGE_PARAMETERS, admit_page_request
from broker.api.prefer import WaitPreference
from broker.api.responses import build_list_response
from broker.api.views import PartnerView
from broker.core import feed
from broker.core.events import EventType
from broker.core.feed_filters import EventFilter, FeedPage, read_page
from broker.core.feed_watcher import EventMatcher, wait_for_state
from broker.core.ids import parse_id
from broker.core.problems import Problem, make_validation_error

NOW = "now"
EVENT_TYPES: tuple[str, ...] = get_args(EventType)
_PARAMETERS = {*PAGE_PARAMETERS, "types", "subject", "include"}


class EventListView(PartnerView):
    scopes = {"GET": "events:read"}
    subject_types: Mapping[str, SubjectType] = {}
    """By the second segment of an event's type. The route passes it to `as_view`."""

    def get(self, request: Request) -> HttpResponse:
        query = parse_query(request, allowed=_PARAMETERS)
        wait, event_filter = WaitPreference(request), self._parse_filter(query)
        if "include" in query:
            self._check_include(query["include"], event_filter)
        cursor = self._resolve_cursor(query.get("after", feed.START))
        read = partial(self._read_page, query, event_filter, cursor)
        page = read()
        if not page.events and wait.remaining_seconds:
            organization_id = self.caller.organization_id
            awaited = wait_for_state(
                read,
                is_ready=lambda state: state.events,
                matcher=EventMatcher(organization_id, event_filter.types, event_filter.subject),
                seconds=wait.remaining_seconds,
                reauthenticate=wait.reauthenticate,
            )
            page = awaited or page
        response = self._build_response(page, cursor, include_records="include" in query)
        return wait.add_headers(response)

    def _parse_filter(self, query: dict[str, str]) -> EventFilter:
        types = sorted(set(query["types"].split(","))) if "types" in query else []
        if not set(types) <= set(EVENT_TYPES):
            detail = f"Use one or more of these, with commas between: {', '.join(EVENT_TYPES)}."
            raise make_validation_error("/types", detail)
        if "subject" not in query:
            return EventFilter(types)
        if not (subject := parse_id(query["subject"])):
            raise make_validation_error("/subject", "Use a UUID that the broker returned.")
        owner_ids = (
            subject_type.find_owner_id(subject)
            for subject_type in self.subject_types.values()
            if subject_type.find_owner_id
        )
        return EventFilter(types, subject, next(filter(None, owner_ids), subject))

    def _check_include(self, value: str, event_filter: EventFilter) -> None:
        """Require the scope that reads the subject of each requested type of event."""
        if value != "record":
            raise make_validation_error("/include", "Use: record.")
        names = {get_subject_type_name(type) for type in event_filter.types or EVENT_TYPES}
        scopes = {self.subject_types[name].scope for name in names & self.subject_types.keys()}
        if missing := sorted(scopes - self.caller.scopes):
            detail = (
                f"include=record needs {', '.join(missing)} too. "
                "Use a token that has it, or leave those events out with `types`."
            )
            raise Problem("insufficient-scope", detail)

    def _resolve_cursor(self, cursor: str) -> str:
        """Return `cursor`, or for `now` the cursor of the caller's last event."""
        if cursor != NOW:
            return cursor
        feed.flush_pending_events()  # After a timeout the cursor is earlier, which skips nothing.
        last = feed.get_last_event(self.caller.organization_id)
        return last.cursor if last else feed.START

    def _read_page(self, query: dict[str, str], event_filter: EventFilter, cursor: str) -> FeedPage:
        """Return the page after `cursor`. A wait releases admission, so each call acquires it."""
        organization_id, limit = self.caller.organization_id, admit_page_request(query)
        after = feed.find_position(cursor, organization_id=organization_id)
        page = read_page(organization_id, event_filter, after=after, limit=limit)
        if len(page.events) == limit:
            return page
        feed.flush_pending_events()  # Only a reader at the end of the feed can be waiting for them.
        after = page.last_scanned.position if page.last_scanned else after
        rest = read_page(organization_id, event_filter, after=after, limit=limit - len(page.events))
        return FeedPage(page.events + rest.events, rest.last_scanned or page.last_scanned)

    def _build_response(
        self, page: FeedPage, cursor: str, *, include_records: bool
    ) -> HttpResponse:
        """`cursor` is the request's, which is returned if `page` made no progress."""
        if include_records:
            loader = RecordLoader(self.subject_types, self.caller.organization_id)
            documents = loader.build_documents(page.events)
        else:
            documents = [event.document for event in page.events]
        is_truncated = len(documents) < len(page.events)
        last = page.events[len(documents) - 1] if is_truncated else page.last_scanned
        return build_list_response(documents, next_cursor=last.cursor if last else cursor)
