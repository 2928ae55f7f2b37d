"""The demo's partners, which call the API over HTTP, and its staff accounts."""

import random
from dataclasses import dataclass, field

import httpx
from django.core.management.base import CommandError

from broker.accounts.services import add_staff
from broker.core.actors import DEFAULT_SCOPES, Actor
from broker.core.services.partners import add_client, add_organization, add_relationship
from broker.site.demo.billing import BillingServer, BillingSystem, Json

SUPPORT_1, SUPPORT_2 = Actor("staff", "support-1"), Actor("staff", "support-2")
COMPLIANCE_1, COMPLIANCE_2 = Actor("staff", "compliance-1"), Actor("staff", "compliance-2")
ADMINISTRATOR = Actor("staff", "administrator-1")
APPROVER = Actor("staff", "approver-1")
STAFF = (SUPPORT_1, SUPPORT_2, COMPLIANCE_1, COMPLIANCE_2, ADMINISTRATOR, APPROVER)

# The retention period and completion policy of each partner's relationship with the shipper.
RELATIONSHIP_POLICIES = {
    "carrier": ("P2Y", "head"),
    "warehouse": ("P1Y", "all-confirmed"),
    "courier": ("P90D", "head"),
}


class Partner:
    def __init__(self, name: str, http: httpx.Client) -> None:
        self.name, self._http, self.token = name, http, ""
        organization = add_organization(name, name=f"Sample {name}", by=ADMINISTRATOR)
        scopes = [*DEFAULT_SCOPES, "effects:recover", "effects:decide"]
        self.credentials = add_client(
            organization, scopes=scopes, label="Production", by=ADMINISTRATOR
        )

    def authenticate(self) -> None:
        form = {"grant_type": "client_credentials"}
        credentials = str(self.credentials.client), self.credentials.secret
        response = self._http.post("/oauth/token", data=form, auth=credentials)
        self.token = _parse_response(response)["access_token"]

    def get(self, path: str) -> Json:
        return self._send_request("GET", path, None)

    def post(self, path: str, body: Json) -> Json:
        return self._send_request("POST", path, body)

    def _send_request(self, method: str, path: str, body: Json | None) -> Json:
        headers = {"Authorization": f"Bearer {self.token}"}
        return _parse_response(self._http.request(method, path, json=body, headers=headers))


def _parse_response(response: httpx.Response) -> Json:
    if not response.is_success:
        raise CommandError(f"Demo request {response.url.path} failed: {response.text}")
    return dict(response.json())


@dataclass
class DemoContext:
    """The state that all scenarios share."""

    partners: dict[str, Partner]
    billing: BillingSystem
    billing_server: BillingServer
    plans_server: BillingServer
    rng: random.Random = field(default_factory=lambda: random.Random(381))

    @property
    def shipper(self) -> Partner:
        return self.partners["shipper"]


def add_partners(http: httpx.Client) -> dict[str, Partner]:
    partners = {name: Partner(name, http) for name in ("shipper", *RELATIONSHIP_POLICIES)}
    for name, (retention, completion) in RELATIONSHIP_POLICIES.items():
        add_relationship(
            f"shipper-{name}",
            organization_ids=["shipper", name],
            retention=retention,
            completion=completion,
            by=ADMINISTRATOR,
        )
    # The samples of the partner's guide use this one.
    add_relationship("haulage", organization_ids=["shipper", "carrier"], by=ADMINISTRATOR)
    return partners


def add_all_staff() -> dict[str, str]:
    """Create `STAFF`, and return their passwords by name. Each name starts with its role."""
    by = Actor("command", "demo")
    return {
        member.name: add_staff(
            member.name, roles=[member.name.partition("-")[0]], actor=by
        ).password
        for member in STAFF
    }
