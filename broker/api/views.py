"""The base classes of every partner endpoint."""

from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import Any, ClassVar, cast

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django_filters import FilterSet
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.views import APIView

from broker.api.authentication import BearerAuthentication, HasScope
from broker.api.exception_handler import build_error_response
from broker.api.filters import StrictFilterBackend, parse_query
from broker.api.pagination import PAGE_PARAMETERS, KeysetPagination, SerializedRow
from broker.api.parsers import JsonOnlyNegotiation, StreamingRequest, StrictJsonParser
from broker.api.throttling import ClientRateThrottle
from broker.core import admission_control
from broker.core.actors import Caller
from broker.core.problems import Problem

View = Callable[[HttpRequest], HttpResponse]


class PartnerView(APIView):
    """An endpoint that requires a token. `scopes` maps each HTTP method to its required scope."""

    authentication_classes = [BearerAuthentication]
    throttle_classes = [ClientRateThrottle]
    permission_classes = [HasScope]
    parser_classes = [StrictJsonParser]
    content_negotiation_class = JsonOnlyNegotiation
    http_method_names = ["get", "head", "post", "delete"]

    scopes: ClassVar[dict[str, str]]
    write_parameters: ClassVar[set[str]] = set()
    """The query parameters that a POST or DELETE may have. `write_query` holds their values."""
    write_query: dict[str, str]
    caller: Caller

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Request:
        parsers, authenticators = self.get_parsers(), self.get_authenticators()
        wrapper = StreamingRequest(request, parsers, authenticators, self.get_content_negotiator())
        wrapper.method = request.method  # Otherwise each read goes through `Request.__getattr__`.
        return wrapper

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """Unlike DRF, throttle before the permission check, so that a 403 counts too."""
        # `request.auth` would call this too, after raising and catching two `AttributeError`s.
        request._authenticate()  # type: ignore[attr-defined]
        self.caller = request._request.META["broker.caller"] = cast(Caller, request.auth)
        self.check_throttles(request)
        admission_control.get_ticket().admit(self.caller.organization_id)
        self.check_permissions(request)
        self.write_query = {}
        if request._request.META.get("QUERY_STRING") and request.method in {"POST", "DELETE"}:
            # If it were ignored, a misspelt or unsupported `dryRun` would cause a real write.
            self.write_query = parse_query(request._request, allowed=self.write_parameters)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            response = super().dispatch(request, *args, **kwargs)
        finally:
            # DRF's view and request are in cycles, which would keep each body and response alive.
            self.request.parser_context = {}
            self.__dict__.clear()
        if response.status_code == 405:
            response["Allow"] = _format_allow_header(*self.scopes)
        return response

    @property
    def default_response_headers(self) -> dict[str, str]:
        return {}


def _format_allow_header(*methods: str) -> str:
    allowed = {*methods, "HEAD"} if "GET" in methods else methods
    return ", ".join(name for name in ("GET", "HEAD", "POST", "DELETE") if name in allowed)


class PartnerListView(PartnerView, GenericAPIView[Any]):
    """A paginated list. A subclass defines `get_queryset` and `serialize_page`."""

    filter_backends = [StrictFilterBackend]
    filterset_class: ClassVar[type[FilterSet] | None] = None
    pagination_class: type[KeysetPagination] = KeysetPagination

    @cached_property
    def query(self) -> dict[str, str]:
        """The query parameters. Raises `validation-failed` for one that the view does not take."""
        filters = self.filterset_class.base_filters if self.filterset_class else ()
        return parse_query(self.request._request, allowed={*PAGE_PARAMETERS, *filters})

    def get(self, request: Request) -> HttpResponse:
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        return self.get_paginated_response(self.serialize_page(page or []))

    def serialize_page(self, page: Sequence[Any]) -> Sequence[SerializedRow]:
        """Return the cursor key and JSON text of each row of `page` that still exists."""
        raise NotImplementedError


def require_safe_method(view: View) -> View:
    """Allow only GET and HEAD on an endpoint that requires no token."""

    @wraps(view)
    def wrapper(request: HttpRequest) -> HttpResponse:
        if request.method in {"GET", "HEAD"}:
            return view(request)
        response = build_error_response(Problem("method-not-allowed"))
        response["Allow"] = "GET, HEAD"
        return response

    return wrapper
