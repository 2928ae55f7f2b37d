"""The requests of an HTTP read: the first page, and each next one."""

from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import parse_qsl

from reconciliation.outbound import responses
from reconciliation.outbound.http import Response
from reconciliation.outbound.provider_endpoints import ProviderEndpoint
from reconciliation.outbound.responses import NextPageError
from reconciliation.plugins import Request
from reconciliation.rules import lists
from reconciliation.rules.cel.compiler import Variables
from reconciliation.specs import graphql_queries
from reconciliation.specs.request_templates import FIRST_PAGE, PagePosition
from reconciliation.specs.requests import HttpRequest, build_http_request, get_effective_method
from reconciliation.specs.schema import ReadSpec
from reconciliation.specs.templates import InvalidInputError


class PageRequestBuilder:
    """Builds the requests of the read `spec`, whose connection has the URL `base_url`.

    No next page is requested from one of `endpoints`.
    """

    def __init__(
        self, spec: ReadSpec, base_url: str, endpoints: Iterable[ProviderEndpoint]
    ) -> None:
        self._spec = spec
        self._base_url = base_url
        method = get_effective_method(spec.method)
        self._endpoints = [endpoint for endpoint in endpoints if endpoint.method == method]
        self._uses_position = bool(spec.position_fields)
        # The loader has checked the declared queries.
        self._declared_queries, self.is_graphql = graphql_queries.find_declared_queries(
            spec, base_url
        )

    def build_first(self, request: Request) -> HttpRequest:
        """Raises `InvalidInputError`."""
        first = build_http_request(self._spec, request, FIRST_PAGE)
        if self._is_graphql_write(first):
            raise InvalidInputError("", "It makes a read into a GraphQL mutation or subscription.")
        return first

    def build_next(
        self,
        request: Request,
        first: HttpRequest,
        current: HttpRequest,
        response: Response,
        variables: Variables,
    ) -> HttpRequest | None:
        """Return the request that follows `current`, or None if `response` is the last page.

        Raises `NextPageError` or `EvaluationError`.
        """
        rule = self._spec.next_page
        value = rule.evaluate(variables) if rule else None
        if self._uses_position:
            if value is None or value is False:
                # `hasNextPage ? endCursor : null` also gives null if the cursor is missing.
                if lists.has_more_flag(variables.get("body")):
                    raise NextPageError("The response announces more items, but gives no cursor.")
                return None
            following = self._build_at(request, PagePosition(variables["page"] + 1, value))
        elif value is not None:
            following = replace(first, target=responses.build_next_target(first.target, value))
        elif (
            link := responses.find_next_link(
                response, base_url=self._base_url, target=current.target
            )
        ) is not None:
            if first.method == "POST" and not _is_same_operation(first.target, link):
                raise NextPageError("The Link header sends a POST to another path or operation.")
            following = replace(first, target=link)
        else:
            return None
        if self._is_graphql_write(following):
            raise NextPageError("The next page is a GraphQL mutation or subscription.")
        url, first_url = self._base_url + following.target, self._base_url + first.target
        if any(endpoint.is_introduced_by(url, first_url=first_url) for endpoint in self._endpoints):
            raise NextPageError("The next page is the endpoint of a provider.")
        return following

    def _build_at(self, request: Request, position: PagePosition) -> HttpRequest:
        if self._spec.body_expression is None and not isinstance(position.cursor, str | int):
            raise NextPageError("next_page must give a string, an integer, a bool or null.")
        try:
            return build_http_request(self._spec, request, position)
        except InvalidInputError as error:
            raise NextPageError(f"The value of next_page cannot be sent. {error}") from None

    def _is_graphql_write(self, outgoing: HttpRequest) -> bool:
        if not outgoing.body and "?" not in outgoing.target:
            return False
        queries = graphql_queries.find_sent_queries(
            outgoing.target, outgoing.headers.get("content-type"), outgoing.body
        )
        return any(
            query not in self._declared_queries and graphql_queries.is_write_operation(query)
            for query in queries
        )


def _is_same_operation(first_target: str, link: str) -> bool:
    """Return whether `link` keeps the path and the non-numeric parameters of `first_target`.

    A POST to another path, or with another `?Action=`, could be a write.
    """
    (first_path, _, first_query), (path, _, query) = (
        target.partition("?") for target in (first_target, link)
    )
    kept = [(name, value) for name, value in parse_qsl(first_query) if not value.isdecimal()]
    linked = [pair for pair in parse_qsl(query) if pair[0] in dict(kept)]
    return path == first_path and sorted(linked) == sorted(kept)
