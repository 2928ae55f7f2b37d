"""A locked account for the demo's staff list."""

import httpx

from broker.accounts.services import add_staff
from broker.site.demo.fixtures import ADMINISTRATOR

_NAME = "support-3"
_FAILURE_LIMIT = 5


def add_locked_staff(http: httpx.Client) -> None:
    """Add a member, and post wrong passwords through `http` until the name is locked."""
    add_staff(_NAME, roles=["support"], actor=ADMINISTRATOR)
    token = http.get("/admin/login/").cookies["csrftoken"]
    form = {"login": _NAME, "password": "wrong", "csrfmiddlewaretoken": token}
    for _ in range(_FAILURE_LIMIT):
        http.post("/admin/login/", data=form).raise_for_status()
