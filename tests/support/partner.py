"""A partner's HTTP client, for the WSGI application or a running server."""

import httpx

from broker.core.actors import SCOPES, Actor, Caller
from broker.core.models import Organization
from broker.core.services.partners import add_client, add_organization

SETUP_ACTOR = Actor("command", "tests")


def create_http_client(url=None):
    if url:
        return httpx.Client(base_url=url, timeout=60, trust_env=False)
    from broker.site.wsgi import application

    return httpx.Client(base_url="http://localhost", transport=httpx.WSGITransport(application))


class Partner:
    def __init__(self, organization_id, *, scopes=tuple(SCOPES), url=None):
        organization = Organization.objects.filter(id=organization_id).first()
        organization = organization or add_organization(organization_id, by=SETUP_ACTOR)
        self.id = organization_id
        self.client, self.secret = add_client(organization, scopes=scopes, by=SETUP_ACTOR)
        self.caller = Caller(self.id, str(self.client), frozenset(scopes))
        self.http = create_http_client(url)
        response = self.http.post(
            "/oauth/token",
            data={"grant_type": "client_credentials"},
            auth=(str(self.client), self.secret),
        )
        self.token = response.raise_for_status().json()["access_token"]
        self.http.headers["Authorization"] = f"Bearer {self.token}"

    def connect_to(self, server):
        """Return a new client of this organization that sends requests to `server`."""
        return type(self)(self.id, scopes=sorted(self.caller.scopes), url=server.url)

    def get(self, path, **query):
        return self.http.get(path, params=query or None)

    def post(self, path, body):
        """Bytes and text are sent as they are; anything else as JSON."""
        if isinstance(body, bytes | str):
            return self.http.post(path, content=body, headers={"Content-Type": "application/json"})
        return self.http.post(path, json=body)

    def submit(self, body):
        return self.post("/execution-outcomes", body)

    def correct(self, outcome_id, body):
        return self.post(f"/execution-outcomes/{outcome_id}/corrections", body)

    def confirm(self, outcome_id, body):
        return self.post(f"/execution-outcomes/{outcome_id}/confirmations", body)

    def submit_batch(self, *items):
        """Submit `items` as one batch, and return the result of each."""
        response = self.post("/execution-outcomes/batch", {"items": items})
        return response.raise_for_status().json()["items"]

    def list(self, path, **query):
        """Return all items of the list at `path`, following its pagination."""
        page = self.get(path, **query).raise_for_status().json()
        items = page["items"]
        while page["next"]:
            page = self.get(path, **query | {"after": page["next"]}).raise_for_status().json()
            items += page["items"]
        return items


def get_error_summary(response):
    """Return a problem response as (status, code, *pointers of the invalid fields)."""
    assert response.headers["Content-Type"] == "application/problem+json", response.text
    problem = response.json()
    return response.status_code, problem["code"], *(error["pointer"] for error in problem["errors"])
