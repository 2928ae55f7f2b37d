"""A problem response stays small, whatever the request contains."""

from outcomes.rules import minimisation
from tests.support.outcomes import build_submission
from tests.support.partner import get_error_summary

LONG_KEY = "k" * 25_000
MAX_RESPONSE_BYTES = 20_000


def test_long_key_above_many_findings_is_scanned_once_and_not_repeated(
    reference, shipper, monkeypatch
):
    scanned_lengths = []
    is_sensitive_text = minimisation.is_sensitive_text

    def record_scan(text):
        scanned_lengths.append(len(text))
        return is_sensitive_text(text)

    monkeypatch.setattr(minimisation, "is_sensitive_text", record_scan)

    response = shipper.submit(
        build_submission(reference, routeObservations={LONG_KEY: ["$1"] * 250})
    )

    assert get_error_summary(response) == (422, "sensitive-data", "/routeObservations")
    assert sum(scanned_lengths) < len(LONG_KEY)


def test_long_key_above_many_invalid_values_is_not_repeated(reference, shipper):
    response = shipper.submit(
        build_submission(reference, routeObservations={LONG_KEY: ["\0"] * 1000})
    )

    assert get_error_summary(response) == (422, "validation-failed", "/routeObservations")


def test_problem_reports_that_its_errors_are_truncated(reference, shipper):
    unknown_fields = {f"field{index}": 1 for index in range(5000)}

    response = shipper.submit(build_submission(reference) | unknown_fields)

    problem = response.json()
    assert len(response.content) < MAX_RESPONSE_BYTES
    assert problem["errors"][0]["pointer"] == "/field0"
    assert f"first {len(problem['errors'])} errors" in problem["detail"]
