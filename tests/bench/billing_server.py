"""A fake billing system over HTTP, over TLS, and behind a proxy that adds network latency.

It shares the cores with the targets, so it is a bare protocol that uses little CPU time.
`GET /counts/PREFIX` returns the calls that it received for the ids with that prefix.
"""

import asyncio
import ssl
import sys
from collections import Counter
from functools import partial
from http import HTTPStatus

import httptools
import orjson
import uvloop

from tests.bench.billing import MISSING, SLOW, UNKNOWN
from tests.bench.latency_proxy import start_latency_proxy

SLOW_SECONDS = 2
BACKLOG = 4096
_RESPONSE = b"HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"

_cancellations, _reads = Counter(), Counter()


def cancel_subscription(name):
    _cancellations[name] += 1
    return HTTPStatus.OK, {"id": name, "status": "canceled"}


def read_subscription(name):
    """The first read of an `unknown-` subscription fails, so that it needs a recovery."""
    _reads[name] += 1
    status = HTTPStatus.OK
    if name.startswith(MISSING):
        status = HTTPStatus.NOT_FOUND
    elif name.startswith(UNKNOWN) and _reads[name] == 1:
        status = HTTPStatus.SERVICE_UNAVAILABLE
    return status, {"id": name, "status": "canceled" if name in _cancellations else "active"}


def count_calls(prefix):
    names = [name for name in _cancellations if name.startswith(prefix)]
    return HTTPStatus.OK, {
        "subscriptions": len(names),
        "cancellations": sum(_cancellations[name] for name in names),
        "reads": sum(_reads[name] for name in names),
    }


class BillingProtocol(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._parser, self._path = transport, httptools.HttpRequestParser(self), ""

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        self._parser = None  # It refers to this object.

    def on_url(self, fragment):
        self._path += fragment.decode()

    def on_message_complete(self):
        (collection, _, name), self._path = self._path.rpartition("/"), ""
        if collection == "/counts":
            self._send_response(count_calls, name)
        elif self._parser.get_method() != b"DELETE":
            self._send_response(read_subscription, name)
        elif name.startswith(SLOW):
            loop = asyncio.get_running_loop()
            loop.call_later(SLOW_SECONDS, self._send_response, cancel_subscription, name)
        else:
            self._send_response(cancel_subscription, name)

    def _send_response(self, handler, name):
        status, document = handler(name)
        body = orjson.dumps(document)
        if not self._transport.is_closing():
            self._transport.write(_RESPONSE % (status, status.phrase.encode(), len(body), body))


async def run_servers(port, remote_port, certificate_path, key_path):
    """Serve HTTP on `port`, and HTTPS behind the latency proxy on `remote_port`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    loop = asyncio.get_running_loop()
    create_server = partial(loop.create_server, BillingProtocol, "127.0.0.1", backlog=BACKLOG)
    tls_server = await create_server(0, ssl=context)
    tls_port = tls_server.sockets[0].getsockname()[1]
    async with await start_latency_proxy(int(remote_port), tls_port, backlog=BACKLOG):
        await (await create_server(int(port))).serve_forever()


if __name__ == "__main__":
    uvloop.run(run_servers(*sys.argv[1:]))
