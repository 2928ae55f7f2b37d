"""Requests through a `Connection`, without an actions file or a database."""

from reconciliation.outbound.connections import Connection
from reconciliation.outbound.deadlines import Deadline
from reconciliation.specs.schema import ConnectionSpec
from tests.support.loopback import respond_with


def create_connection(url, **keys):
    return Connection("test", ConnectionSpec.model_validate({"url": url, **keys}))


def send_request(connection, method="POST", path="/", **options):
    defaults = {"headers": {}, "deadline": Deadline(30), "max_body_bytes": 1024}
    return connection.send_request(method, path, **defaults | options)


def respond_with_client_port(handler):
    """A behaviour that keeps the connection open, and identifies it in the response's body."""
    handler.protocol_version, handler.close_connection = "HTTP/1.1", False
    respond_with(200, handler.client_address[1])(handler)
