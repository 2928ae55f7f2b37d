"""An HTTP proxy on loopback that loses the requests and responses that a test selects."""

import httpx

from tests.support.loopback import reset_connection, respond_with

# The proxy decodes the body, and writes its own framing. moto repeats the status as a header.
_UNFORWARDED_HEADERS = {
    "connection",
    "content-encoding",
    "content-length",
    "date",
    "keep-alive",
    "server",
    "status",
    "transfer-encoding",
}


def is_write(call):
    return call.method != "GET"


class LossyProxy:
    """Drops a request if `drops_request(call)`, and its response if `drops_response(call)`.

    `upstream` is an `httpx.Client`. `before_write()` runs before a write is forwarded.
    """

    def __init__(self, upstream, loopback, is_write=is_write):
        self._upstream, self.server = upstream, loopback(self._relay)
        self.is_write = is_write
        self.reset_faults()

    def reset_faults(self):
        self.drops_request = self.drops_response = lambda _call: False
        self.before_write = lambda: None

    def drop_responses_from_dispatch(self):
        """Drop the response to the next write, and every response after it."""
        write_count = len(self.writes)
        self.drops_response = lambda _call: len(self.writes) > write_count

    @property
    def writes(self):
        return [call for call in self.server.calls if self.is_write(call)]

    def forward(self, call):
        """Send `call` upstream. Its target and `Host` are unchanged, as a signature covers them."""
        request = httpx.Request(
            call.method,
            self._upstream.base_url,
            headers=call.headers,
            content=call.body,
            extensions={"target": call.target.encode()},
        )
        return self._upstream.send(request)

    def _relay(self, call):
        if self.drops_request(call):
            return reset_connection
        if self.is_write(call):
            self.before_write()
        response = self.forward(call)
        if self.drops_response(call):
            return reset_connection
        headers = {
            name: value
            for name, value in response.headers.items()
            if name not in _UNFORWARDED_HEADERS
        }
        return respond_with(response.status_code, response.content, **headers)
