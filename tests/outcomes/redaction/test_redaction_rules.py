"""The pure rules: what replaces a value, and what counts as the same text."""

import pytest

from outcomes.rules.redaction import fields
from outcomes.rules.redaction.matching import TextMatcher, collect_texts

HIDDEN = fields.PLACEHOLDER
HIDDEN_REF = {"namespace": HIDDEN, "id": HIDDEN}
DOCUMENT = {
    "externalExecutionRefs": [{"namespace": "pod", "id": "P-88"}],
    "extensions": {"com.tms": {"Driver": "Ann Lee", "km": 412, "phone": 4915112345678}},
    "routeObservations": {"a/b~c": 1, "Ann Lee": True, HIDDEN: HIDDEN, "note": "ok"},
}


@pytest.mark.parametrize(
    ("pointer", "expected_pointer", "expected_value", "expected_texts"),
    [
        ("/externalExecutionRefs", None, [HIDDEN_REF], ["p-88"]),
        ("/externalExecutionRefs/0", None, HIDDEN_REF, ["p-88"]),
        ("/externalExecutionRefs/0/namespace", None, HIDDEN, ["pod"]),
        ("/extensions", None, {}, ["4915112345678", "ann lee"]),
        ("/extensions/com.tms", None, {}, ["4915112345678", "ann lee"]),
        ("/routeObservations/note", None, HIDDEN, []),
        ("/routeObservations/Ann Lee", f"/routeObservations/{HIDDEN} 2", HIDDEN, ["ann lee"]),
        ("/routeObservations/a~1b~0c", f"/routeObservations/{HIDDEN} 2", HIDDEN, ["a/b~c"]),
    ],
)
def test_value_is_replaced_in_the_shape_of_its_schema(
    pointer, expected_pointer, expected_value, expected_texts
):
    path = fields.parse_pointer(DOCUMENT, pointer)

    redacted, [new_path] = fields.redact_paths(DOCUMENT, {path}, is_hidden_key=lambda _: False)

    assert fields.format_pointer(new_path) == (expected_pointer or pointer)
    assert fields.get_value(redacted, new_path) == expected_value
    assert fields.is_redacted(redacted, new_path)
    assert not fields.is_redacted(DOCUMENT, path)
    assert collect_texts(DOCUMENT, [path]) == expected_texts


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("josé díaz", "Ask JOSE\u0301\n  DI\u0301AZ.", True),
        ("anna", "anna's", True),
        ("anna", "Savannah, then Anna", True),
        ("anna", "Savannah", False),
        ("王伟", "收货人王伟已签收", True),
    ],
)
def test_text_matches_as_whole_words_in_any_case_and_spacing(text, value, expected):
    assert TextMatcher([text]).is_in(value) == expected
