"""Building a provider's request, and sending it once."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from reconciliation.actions.catalog import Action
from reconciliation.actions.loader import build_or_raise
from reconciliation.actions.request_validation import (
    describe_rendered_request,
    detect_definition_errors,
)
from reconciliation.dispatch.plugin_providers import call_provider_plugin
from reconciliation.outbound import http
from reconciliation.outbound.deadlines import CallNotStartedError, Deadline
from reconciliation.outbound.plugin_calls import Plugin
from reconciliation.plugins import Reply, Request
from reconciliation.rules.enums import Observed, Reason
from reconciliation.rules.evidence import classify_status
from reconciliation.specs.requests import (
    HttpRequest,
    RequestDefinitionError,
    build_http_request,
    get_effective_method,
)
from reconciliation.specs.templates import InvalidInputError

MAX_RESPONSE_BYTES = 64 * 1024


@dataclass(slots=True)
class ProviderRequest:
    """The complete request. It is built before the effect is committed."""

    request: Request
    target: str
    headers: dict[str, str]
    body: bytes | None


class ProviderClient:
    """The provider of one action: an HTTP connection or a Python plugin."""

    def __init__(self, action: Action) -> None:
        self._action = action
        self._spec = action.spec.provider
        self._connection = action.connection
        self._plugin = Plugin(self._spec, action.connection) if self._spec.python else None
        self.needs_token = bool(action.connection and action.connection.spec.oauth2)

    def build_request(self, request: Request) -> ProviderRequest:
        """Render the request for `request`. Raises `InvalidInputError`.

        Raises `RequestDefinitionError` if the actions file is at fault.
        """
        if self._spec.path is None:
            return ProviderRequest(request, "", {}, None)
        with detect_definition_errors("the provider", self._action.spec.input):
            built = build_http_request(self._spec, request)
        self._reject_repeating_reads(built, request)
        headers = built.headers | {"idempotency-key": request.effect_id}
        return ProviderRequest(request, built.target, headers, built.body)

    def check_reads_before_output(self, request: Request) -> None:
        """Raise `RequestDefinitionError` if a read repeats a request that cannot be built yet.

        `build_request` would detect that only after the precondition was sent. Headers that need
        its output are omitted. A path or a body that needs it cannot be a read's.
        """
        if self._spec.path is None:
            return
        output_fields = self._action.spec.precondition_fields
        headers = {
            name: template
            for name, template in self._spec.headers.items()
            if output_fields.isdisjoint(template.fields)
        }
        with suppress(InvalidInputError):
            built = build_http_request(self._spec.model_copy(update={"headers": headers}), request)
            self._reject_repeating_reads(built, request)

    def _reject_repeating_reads(self, built: HttpRequest, request: Request) -> None:
        """Raise `RequestDefinitionError` if a read of the action would send `built` again."""
        assert self._connection
        for key, reader in self._action.readers.items():
            if (
                get_effective_method(reader.method) == built.method
                and (read := reader.build_request(replace(request, precondition=None)))
                and describe_rendered_request(read, reader.base_url)
                == describe_rendered_request(built, self._connection.spec.url)
            ):
                raise RequestDefinitionError(key, "it repeats the provider's request")

    def authorize(self, outgoing: ProviderRequest | None) -> None:
        """Fetch the connection's credentials, and add them to any `outgoing`.

        A token is cached. Raises `http.ConnectError`.
        """
        if self._connection:
            headers = self._connection.fetch_auth_headers(Deadline(self._spec.timeout))
            if outgoing:
                outgoing.headers |= headers

    def send(self, outgoing: ProviderRequest, deadline: Deadline) -> tuple[Reply, Reason | None]:
        """Return the response to `outgoing`, and a reason if nothing was sent. Never raises."""
        try:
            response = self._call(outgoing, deadline)
        except (CallNotStartedError, http.DeadlineExceededError) as error:
            reason = Reason.DEADLINE_PASSED if deadline.is_expired else Reason.PROVIDER_UNREACHABLE
            return Reply(Observed.NOT_SENT, str(error)), reason
        except http.ConnectError as error:
            response = Reply(Observed.NOT_SENT, str(error))
        except Exception as error:
            response = Reply(Observed.UNCERTAIN, http.format_exception(error))
        is_unsent = response.observed is Observed.NOT_SENT
        return response, Reason.PROVIDER_UNREACHABLE if is_unsent else None

    def _call(self, outgoing: ProviderRequest, deadline: Deadline) -> Reply:
        if self._plugin:
            return call_provider_plugin(self._plugin, self._connection, outgoing.request, deadline)
        assert self._connection
        response = self._connection.send_request(
            self._spec.method,
            outgoing.target,
            headers=outgoing.headers,
            body=outgoing.body,
            deadline=deadline,
            max_body_bytes=MAX_RESPONSE_BYTES,
        )
        observed = classify_status(response.status, self._spec.rejected_statuses)
        return Reply(observed, response.body, response.status)


@cache
def get_provider_client(action: Action) -> ProviderClient:
    return build_or_raise(("actions", action.name, "provider"), partial(ProviderClient, action))
