"""Load shedding: the middleware that applies `broker.core.admission_control` to requests."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.core.exceptions import BadRequest, RequestDataTooBig
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from broker.api import authentication
from broker.api.responses import build_problem_response
from broker.core import admission_control
from broker.core.admission_control import BODY_MEMORY, LARGE_WORK, PAGE_COST, SMALL_WORK, Ticket
from broker.core.db.errors import is_database_outage
from broker.core.problems import Problem
from broker.portal.middleware import build_unavailable_response
from broker.site.server.gateway import BUFFER_BYTES
from broker.site.server.routing import PROBE_PATHS


class LoadSheddingMiddleware:
    """WSGI middleware that gives each request a ticket, and releases it with the response."""

    def __init__(self, application: WSGIApplication) -> None:
        self._application = application

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ.get("broker.timed_out"):
            return _send_problem(Problem("request-timeout"), environ, start_response)
        token = admission_control.current_ticket.set(ticket := Ticket())
        try:
            response = _reject_if_overloaded(environ, start_response) or self._application(
                environ, start_response
            )
            if isinstance(response, HttpResponse):
                with closing(response):
                    response = [response.content]
            if isinstance(response, list) and len(response[0]) <= BUFFER_BYTES:
                ticket.release()
                return response
            next(chunks := _stream_response(response, ticket))
            return chunks
        except BaseException:
            ticket.release()
            raise
        finally:
            admission_control.current_ticket.reset(token)
            environ["broker.waited_seconds"] = ticket.waited_seconds
            if ticket.is_shed:
                environ["broker.route"] = "shed"


def _reject_if_overloaded(
    environ: WSGIEnvironment, start_response: StartResponse
) -> list[bytes] | None:
    """In overload, reject a known client's requests above its share, before Django and DRF run."""
    is_overloaded = admission_control.REQUESTS.total >= admission_control.REQUESTS.share
    if is_overloaded and environ["PATH_INFO"] not in PROBE_PATHS:
        try:
            authentication.admit_known_token(authentication.get_bearer_token(environ))
        except Problem as problem:
            return _send_problem(problem, environ, start_response)
    return None


def _send_problem(
    problem: Problem, environ: WSGIEnvironment, start_response: StartResponse
) -> list[bytes]:
    environ["broker.problem"] = problem.code
    response = build_problem_response(problem)
    start_response(f"{response.status_code} {response.reason_phrase}", list(response.items()))
    return [response.content]


def _stream_response(response: Any, ticket: Ticket) -> Generator[bytes]:
    """Yield `response` as the client reads it. Advance it once, so that `close` releases all."""
    is_buffered = isinstance(response, list)
    ticket.resize(admission_control.RESPONSE_MEMORY, len(response[0]) if is_buffered else 0)
    ticket.release(BODY_MEMORY, SMALL_WORK, LARGE_WORK)
    try:
        yield b""
        if is_buffered:
            yield from response
            return
        # An export does its work here, one chunk at a time, and not always in the same thread.
        ticket.acquire(SMALL_WORK, PAGE_COST)
        for chunk in response:
            ticket.release(SMALL_WORK)
            yield chunk
            ticket.acquire(SMALL_WORK, PAGE_COST)
    finally:
        ticket.release()
        if not is_buffered:
            response.close()


def page_admission_middleware(get_response: Callable[[HttpRequest], HttpResponseBase]) -> Any:
    """Django middleware that makes a member of staff a tenant, and reads a form's body."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        ticket, length = (
            admission_control.get_ticket(),
            int(request.META.get("CONTENT_LENGTH") or 0),
        )
        try:
            if request.path_info.startswith("/admin/") and request.user.is_authenticated:
                ticket.admit(f"staff {request.user.pk}")  # No organization's id holds a space.
                if length > BUFFER_BYTES:
                    ticket.acquire(BODY_MEMORY, min(length, BODY_MEMORY.share))
                if request.method in {"GET", "HEAD"}:  # A POST may wait for a verifier.
                    ticket.acquire(SMALL_WORK, PAGE_COST)
            elif length > BUFFER_BYTES:
                raise RequestDataTooBig(f"A body over {BUFFER_BYTES} bytes needs a session.")
            # A broken connection yields a truncated body, and a truncated form would parse.
            if length and len(request.body) < length:
                raise BadRequest("The body is shorter than its Content-Length.")
        except Exception as error:
            if not (isinstance(error, Problem) or is_database_outage(error)):
                raise
            return build_unavailable_response(is_shed=isinstance(error, Problem))
        return get_response(request)

    return middleware
