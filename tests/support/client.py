"""The Python client, connected as a `Partner`."""

import httpx

from outcome_broker_client import Client
from tests.support.machine import ROOT

CLIENT_PROJECT = ROOT / "broker/client"


def create_wsgi_transport():
    from broker.site.wsgi import application

    return httpx.WSGITransport(application)


def create_client(partner, url="http://localhost", **options):
    """Return a `Client` of `partner`. It calls the WSGI application, unless given a `transport`."""
    options.setdefault("transport", create_wsgi_transport())
    return Client(url, client_id=str(partner.client), client_secret=partner.secret, **options)
