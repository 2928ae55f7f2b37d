"""Verifiers and preconditions: reads of another system, by HTTP, SQL or Python."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import orjson

from reconciliation.outbound import http, read_results, responses, sql
from reconciliation.outbound.connections import Connection
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.page_evidence import PageAnalyzer
from reconciliation.outbound.page_requests import PageRequestBuilder
from reconciliation.outbound.plugin_calls import Plugin
from reconciliation.outbound.provider_endpoints import ProviderEndpoint
from reconciliation.outbound.read_requests import MAX_RESPONSE_BYTES, send_read
from reconciliation.outbound.response_parser import ResponseParser, UnusableResponseError
from reconciliation.plugins import Reading, Request
from reconciliation.rules import evidence, lists
from reconciliation.rules.cel.compiler import Variables
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.rules.enums import Finding
from reconciliation.rules.evidence import MAX_EVIDENCE_BYTES, Page
from reconciliation.specs.requests import HttpRequest
from reconciliation.specs.schema import Example, PreconditionSpec, VerifierSpec
from reconciliation.specs.templates import SqlTemplate

ContentListener = Callable[[bytes], object]
# Takes a page's own reading, and the rules' variables if the rules could run.
PageListener = Callable[[Reading, Variables | None], object]


class Reader:
    """Runs one declared read. A precondition that holds reads as `PRESENT`."""

    def __init__(
        self,
        spec: VerifierSpec | PreconditionSpec,
        connection: Connection | None,
        endpoints: Sequence[ProviderEndpoint] = (),
    ):
        self._spec = spec
        self._connection = connection
        self.method = spec.method
        self.base_url = connection.spec.url if connection and spec.path else ""
        self._plugin = Plugin(spec, connection) if spec.python else None
        self._rules = spec.verdict_rules
        self._results = read_results.ResultBuilder(spec)
        if spec.path and connection:
            self._requests = PageRequestBuilder(spec, connection.spec.url, endpoints)
            # Without `output`, which must not make a response unusable.
            expressions = filter(None, [*self._rules.values(), spec.next_page])
            self._parser = ResponseParser(expressions, is_graphql=self._requests.is_graphql)
            self._analyzer = PageAnalyzer(
                self._rules.values(),
                lambda variables: self._apply_rules(variables, b"").finding,
            )

    def build_request(self, request: Request) -> HttpRequest | None:
        """Return the first HTTP request of the read, or None if it is a query or a class.

        Raises `InvalidInputError` if `request` cannot be read, so call it before a dispatch.
        """
        if self._spec.sql:
            self._spec.sql.get_values(request)
        return self._requests.build_first(request) if self._spec.path else None

    def wait_for_capacity(self) -> None:
        """Sleep until the connection's rate limit allows a read."""
        if self._connection:
            self._connection.rate_limiter.wait_for_capacity()

    def read(
        self,
        request: Request,
        on_content: ContentListener | None = None,
        on_page: PageListener = lambda _reading, _variables: None,
    ) -> Reading:
        """Run the read for `request`. It never raises: any error is an `UNAVAILABLE` reading.

        The evidence is a prefix of one page. `on_content` is called with each complete page,
        and `on_page` once that page has been evaluated.
        """
        on_content = on_content or (lambda _content: None)
        spec, connection = self._spec, self._connection
        deadline = Deadline(spec.timeout)
        try:
            if connection and spec.path:
                fetch = partial(_fetch_response, connection, deadline, on_content)
                first = self._requests.build_first(request)
                fetch_pages = partial(self._fetch_pages, fetch, first, request, on_page)
                return _add_age_note(evidence.combine_pages(fetch_pages))
            if connection and spec.sql:
                page = self._fetch_rows(
                    connection, spec.sql, request, deadline, on_content, on_page
                )
                return _add_age_note(evidence.combine_pages(lambda _delay: [page]))
            assert self._plugin
            result, age = self._plugin.read(request, deadline)
            if isinstance(spec, PreconditionSpec):
                reading = read_results.convert_precondition_result(result)
            else:
                reading = read_results.convert_verifier_result(result)
            return replace(reading, age=max(reading.age, age))
        except Exception as error:
            return Reading(Finding.UNAVAILABLE, http.format_exception(error))

    def evaluate_example(self, example: Example) -> Finding:
        """Return the finding of the rules for `example`, without any request."""
        request = Request(
            example.effect_id, example.organization_id, "", example.input, example.on_behalf_of
        )
        if self._spec.sql:
            return self._apply_rules(request.variables() | {"rows": example.rows}, b"").finding
        body = example.body
        content = body.encode() if isinstance(body, str) else orjson.dumps(body)
        headers = {name.lower(): value for name, value in example.headers.items()}
        response = http.Response(example.status, content, headers=headers)
        return self._evaluate_response(response, request)[0].finding

    def _apply_rules(self, variables: Variables, content: bytes) -> Reading:
        """Evaluate the rules. If they decide nothing, the evidence says which failed, and why."""
        true_rules, failures = set(), []
        for name, rule in self._rules.items():
            try:
                if rule.evaluate(variables) is True:
                    true_rules.add(name)
            except EvaluationError as error:
                failures.append(f"The rule {name} failed: {error}.")
        finding = evidence.combine_rule_results(
            present=true_rules >= self._rules.keys() - {"absent"}, absent="absent" in true_rules
        )
        # If every rule fails, the response is unexpected, such as a maintenance page.
        is_complete = len(failures) < len(self._rules)
        content, status = content[:MAX_EVIDENCE_BYTES], variables.get("status")
        reading = Reading(finding, content, status, is_complete=is_complete)
        return (
            evidence.add_note(reading, " ".join(failures))
            if failures and finding is Finding.INCONCLUSIVE
            else reading
        )

    def _fetch_rows(
        self,
        connection: Connection,
        template: SqlTemplate,
        request: Request,
        deadline: Deadline,
        on_content: ContentListener,
        on_page: PageListener,
    ) -> Page:
        connection.rate_limiter.acquire(deadline)
        rows, age = deadline.run(
            lambda: sql.run_query(
                connection.spec,
                template.query,
                template.get_values(request),
                row_security=self._spec.row_security,
                deadline=deadline,
            )
        )
        on_content(content := orjson.dumps(rows))
        if len(rows) > sql.MAX_ROWS or len(content) > MAX_RESPONSE_BYTES:
            cause = f"The result is over {sql.MAX_ROWS} rows or {MAX_RESPONSE_BYTES} bytes."
            return Page(evidence.mark_incomplete(Reading(Finding.INCONCLUSIVE, content), cause))
        variables = request.variables() | {"rows": rows}
        reading = self._apply_rules(variables, content)
        reading = self._results.add_results(reading, request, variables)
        on_page(reading, variables)
        return Page(replace(reading, age=age))

    def _fetch_pages(
        self,
        fetch: Callable[[HttpRequest], http.Response],
        first: HttpRequest,
        request: Request,
        on_page: PageListener,
        delay: float,
    ) -> Iterator[Page]:
        """Yield one pass over the list, up to `max_pages` or a page that cannot be requested."""
        if delay:
            time.sleep(delay)
        outgoing: HttpRequest | None = first
        item_count = 0
        for page_number in range(1, self._spec.max_pages + 1):
            if outgoing is None:
                return
            response = fetch(outgoing)
            reading, variables = self._evaluate_response(response, request, page_number)
            on_page(reading, variables)
            if variables is None:
                yield Page(reading)
                return
            item_count += len(lists.find_items(variables.get("body")))
            try:
                outgoing = self._requests.build_next(request, first, outgoing, response, variables)
                if not (has_next := outgoing is not None):
                    self._check_last_page(reading.finding, variables, item_count)
            except (responses.NextPageError, EvaluationError) as error:
                reading, outgoing, has_next = evidence.add_note(reading, str(error)), None, True
            reading = self._results.add_results(
                reading, request, variables, response, has_next=has_next
            )
            is_only_page = page_number == 1 and not has_next
            yield Page(reading) if is_only_page else self._build_page(reading, variables, has_next)

    def _evaluate_response(
        self, response: http.Response, request: Request, page_number: int = 1
    ) -> tuple[Reading, Variables | None]:
        """Return the reading, and the rules' variables if the rules could run."""
        if response.status not in self._spec.statuses:
            return _build_unavailable_reading(response), None
        try:
            variables = self._parser.build_variables(response)
        except UnusableResponseError as error:
            return evidence.mark_incomplete(_build_unavailable_reading(response), str(error)), None
        variables |= request.variables() | {"page": page_number}
        age = evidence.compute_response_age(response.headers.get("age"))
        reading = self._apply_rules(variables, response.body)
        return replace(reading, age=age) if age else reading, variables

    def _check_last_page(self, finding: Finding, variables: Variables, item_count: int) -> None:
        """Raise `NextPageError` if `finding` depends on a next page that cannot be requested."""
        if self._spec.next_page is None:
            message = "The response announces more items; declare next_page."
        elif item_count and lists.has_more_items(
            variables.get("body"), variables["headers"], item_count=item_count, only_totals=True
        ):
            message = f"next_page ended after {item_count} items, but the response counts more."
        else:
            return
        if self._analyzer.needs_unread_items(variables, finding, item_count):
            raise responses.NextPageError(message)

    def _build_page(self, reading: Reading, variables: Variables, has_next: bool) -> Page:
        """Build one of several pages."""
        support = self._analyzer.compute_support(variables, reading.finding)
        return Page(reading, has_next, support, self._analyzer.compute_item_keys(variables))


def _fetch_response(
    connection: Connection, deadline: Deadline, on_content: ContentListener, outgoing: HttpRequest
) -> http.Response:
    response = send_read(connection, outgoing, deadline)
    on_content(response.body)
    return response


def _build_unavailable_reading(response: http.Response) -> Reading:
    return Reading(Finding.UNAVAILABLE, response.body[:MAX_EVIDENCE_BYTES], response.status)


def _add_age_note(reading: Reading) -> Reading:
    """Add a note with the age of `reading`, so that staff can see why it resolved nothing."""
    if not reading.age:
        return reading
    if reading.age >= evidence.UNKNOWN_AGE:
        return evidence.add_note(reading, "This comes from a cache or standby, at an unknown age.")
    note = f"This comes from a cache or standby, and may be {reading.age:.1f} s old."
    return evidence.add_note(reading, note)
