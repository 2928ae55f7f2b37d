import json
from typing import get_args

import pytest
from drf_spectacular.validation import validate_schema

from broker.core.events import EventType
from broker.core.problems import PROBLEM_TYPES, Problem
from broker.site.openapi.document import iter_routes, list_schema_models
from broker.site.openapi.endpoints import ENDPOINTS
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.events import read_feed
from tests.support.openapi import (
    EXAMPLE_REFERENCE,
    assert_documented,
    get_document,
    get_example,
    get_json_body,
    list_operations,
)
from tests.support.outcomes import OutcomeFactory
from tests.support.partner import create_http_client, get_error_summary


def test_document_is_valid_openapi():
    validate_schema(get_document())


def test_every_route_is_documented():
    assert {f"{method} {path}" for method, path, _ in list_operations()} == dict(
        iter_routes()
    ).keys()


def test_every_example_matches_its_schema():
    for model in list_schema_models():
        if model.__name__ != "Problem":
            model.model_validate(get_example(model.__name__))


def test_every_example_request_succeeds_with_only_documented_fields(shipper, ledger):
    ids = {
        "/execution-references": ledger.reference,
        "/execution-outcomes/{id}/confirmations": OutcomeFactory(status="completed").id,
        "/execution-outcomes": ledger.head,
        "/effects/{id}/approvals": ledger.pending,
        "/effects/{id}/withdrawals": ledger.withdrawn,
        "/effects/{id}/decisions": ledger.disproved,
        "/effects": ledger.unknown,
        "/webhooks": ledger.webhook,
    }
    for method, path, operation in sorted(list_operations(), key=lambda op: op[0] == "DELETE"):
        id = next((id for prefix, id in ids.items() if path.startswith(prefix)), None)
        options = {}
        if body := get_json_body(operation):
            text = json.dumps(body["example"]).replace(EXAMPLE_REFERENCE, ledger.unused_reference)
            options = {"json": json.loads(text)}
        elif path == "/oauth/token":
            options = {
                "data": get_example("TokenRequest"),
                "auth": (str(shipper.client), shipper.secret),
            }

        response = shipper.http.request(method, path.format(id=id), **options)

        assert response.is_success, (path, response.text)
        documented = ENDPOINTS[f"{method} {path}"][1].responses[response.status_code]
        assert all(header in response.headers for header in documented.headers)
        if documented.schema:
            documented.schema.model_validate(response.json())


def test_every_event_type_is_emitted_documented_and_subscribable(shipper, ledger):
    documented = get_document()["components"]["schemas"]["Event"]["discriminator"]["mapping"]

    emitted = {event["type"] for event in read_feed(shipper)[0]}

    assert emitted == documented.keys() == set(get_args(EventType))


def test_operation_requires_a_token_exactly_as_documented(db):
    for method, path, operation in list_operations():
        response = create_http_client().request(method, path.format(id=EXAMPLE_REFERENCE))

        assert_documented(response, operation)
        assert (response.status_code == 401) is any(
            "oauth" in scheme for scheme in operation["security"]
        )


@pytest.mark.parametrize("path", ["/openapi.json", "/healthz", "/readyz"])
def test_public_endpoints_are_read_only(db, path):
    response = create_http_client().post(path)

    assert get_error_summary(response) == (405, "method-not-allowed")
    assert response.headers["Allow"] == "GET, HEAD"


def test_each_problem_type_links_to_its_explanation(new_page):
    page = new_page(viewport=PHONE_VIEWPORT)

    for code, problem_type in PROBLEM_TYPES.items():
        page.goto(Problem(code).to_json()["type"])
        assert problem_type.title in page.locator(":target").inner_text()
    assert_accessible(page)
