"""Seeded and short. For a long run: FUZZ_EXAMPLES=500 pytest tests/contract/test_schemathesis.py"""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from broker.site.wsgi import application
from outcomes.models import ExecutionReference
from tests.support.openapi import assert_documented, get_document, get_example
from tests.support.outcomes import ACTUAL_TIME_RANGE, generate_key

EXAMPLE_COUNT = int(os.environ.get("FUZZ_EXAMPLES", 12))
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]


def substitute_existing_ids(case, ledger):
    """Replace the generated ids in `case` with those of `ledger`: a random id only gets a 404."""
    reference = ExecutionReference.objects.get(id=ledger.reference)
    if "id" in (case.path_parameters or {}):
        case.path_parameters["id"] = {
            "execution-references": ledger.reference,
            "execution-outcomes": str(reference.head_id),
            "effects": ledger.disproved,
            "webhooks": ledger.webhook,
        }[case.path.split("/")[1]]
    valid_values = get_example("NewReference") | {
        "executionReferenceId": ledger.reference,
        "supersedes": str(reference.head_id),
        "resourceVersion": reference.version,
        "observedOutcomeVersion": 1,
        "participantConfirmations": [{"organizationId": "shipper", "status": "pending"}],
        "actualTimeRange": ACTUAL_TIME_RANGE,
        "action": "cancel-subscription",
        "after": "start",
        "deduplicationKey": generate_key(),
    }
    body = case.body if isinstance(case.body, dict) else {}
    items = body.get("items") if isinstance(body.get("items"), list) else [body]
    for item in (item for item in items if isinstance(item, dict)):
        item.update(
            {
                name: valid_values[name]
                for name in item.keys() & valid_values.keys() - {"externalRefs"}
            }
        )


@pytest.mark.parametrize("mode", [GenerationMode.POSITIVE, GenerationMode.NEGATIVE])
def test_no_request_gets_a_500_or_an_undocumented_response(shipper, ledger, mode):
    schema = schemathesis.openapi.from_wsgi("/openapi.json", application)
    headers = {"Authorization": f"Bearer {shipper.token}"}
    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda op: op.method.upper() == "DELETE"):
        documented = get_document()["paths"][operation.path][operation.method.lower()]
        if mode is GenerationMode.NEGATIVE and not (documented["parameters"] or operation.body):
            continue

        @settings(max_examples=EXAMPLE_COUNT, phases=[Phase.generate])
        @given(case=operation.as_strategy(generation_mode=mode), uses_existing_ids=st.booleans())
        def check_case(case, uses_existing_ids):
            if uses_existing_ids:
                substitute_existing_ids(case, ledger)
            response = case.call(headers=headers)
            case.validate_response(response, checks=CHECKS)
            assert_documented(response, get_document()["paths"][case.path][case.method.lower()])

        check_case()
