import re
from pathlib import Path

import pytest

from reconciliation.actions.loader import ActionsFileError, load_catalog, parse_catalog
from reconciliation.specs.inputs import InputSchema
from tests.support import plugins
from tests.support.effects import CANCEL, VERIFIER, build_actions_document, to_toml

ACTION = f"actions.{CANCEL}"
READ = f'verifiers."{VERIFIER}"'
PRECONDITION = {"connection": "records", "path": "/v1/account", "holds": "body.live"}
PYTHON_VERIFIER = {"python": plugins.VERIFIER, "final_after": 0}
SQL = {"connections/records/url": "postgresql://reader@db/billing", "V/path": None}
ROW_RULES = {"V/present": "size(rows) == 1", "V/absent": "size(rows) == 0"}


def parse_with_changes(changes):
    """Parse the standard file with `changes` by path, where A is its action and V its verifier."""
    document = build_actions_document()
    for path, value in changes.items():
        first, *rest = path.split("/")
        *parents, last = {"A": ["actions", CANCEL], "V": ["verifiers", VERIFIER]}.get(
            first, [first]
        ) + rest
        table = document
        for name in parents:
            table = table[name]
        table[last] = value
    return parse_catalog(to_toml(document))


@pytest.mark.parametrize(
    ("changes", "key", "cause"),
    [
        ({"action": {}}, "action", "did you mean actions?"),
        ({"A/recheks": [1]}, f"{ACTION}.recheks", "did you mean recheck?"),
        ({"A/claims/disproved": None}, f"{ACTION}.claims.disproved", "is required"),
        ({"A/claims/committed": " "}, f"{ACTION}.claims.committed", "not blank"),
        ({"A/input/properties/link": {"format": "url"}}, f"{ACTION}.input", "use a pattern"),
        ({"A/organizations": "acme"}, f"{ACTION}.organizations", "list"),
        ({"A/recheck": [2, -1]}, f"{ACTION}.recheck[1]", "greater than or equal to 0"),
        ({"A/concurrency": 0}, f"{ACTION}.concurrency", "greater than or equal to 1"),
        ({"A/retention": "7 years"}, f"{ACTION}.retention", "ISO 8601"),
        ({"A/verifier": "subscription-cancelled"}, f"{ACTION}.verifier", f"mean {VERIFIER}?"),
        ({"A/subject": "s:{subscriptionID}"}, f"{ACTION}.subject", "subscriptionID is not a field"),
        ({"A/subject": "s:{subscriptionId"}, f"{ACTION}.subject", "unmatched brace"),
        ({"A/subject": "s:{subscriptionId!r}"}, f"{ACTION}.subject", "just a field's name"),
        ({"A/input/type": "objekt"}, f"{ACTION}.input", "not a valid JSON Schema: type"),
        ({"A/input/properties/note": {"maxLenght": 1}}, f"{ACTION}.input", "maxLenght is not"),
        ({"A/input/$ref": "other.json"}, f"{ACTION}.input", "not within this schema"),
        ({"A/provider": "billing"}, f"{ACTION}.provider", "must be a table"),
        ({"A/provider/timeout": "10"}, f"{ACTION}.provider.timeout", "number"),
        ({"A/provider/timeout": 0}, f"{ACTION}.provider.timeout", "greater than 0"),
        ({"A/provider/path": "v1"}, f"{ACTION}.provider.path", "start with /"),
        ({"A/provider/path": "/${KEY}"}, f"{ACTION}.provider.path", "[connections]"),
        ({"A/provider/connection": "biling"}, f"{ACTION}.provider.connection", "mean billing?"),
        ({"A/provider/json": "{}", "A/provider/form": "{}"}, f"{ACTION}.provider", "keep one"),
        ({"A/provider/json": "{'a': body.a}"}, f"{ACTION}.provider.json", "no variable body"),
        ({"A/provider/json": "{'a': input.a}"}, f"{ACTION}.provider.json", "a is not a field"),
        ({"A/provider": {"python": "nowhere:X"}}, f"{ACTION}.provider.python", "be imported"),
        ({"A/provider": {"python": plugins.POLICY}}, f"{ACTION}.provider", "no method send"),
        ({"A/policy": "os.path"}, f"{ACTION}.policy.python", "package.module:Class"),
        ({"A/precondition": "live"}, f"{ACTION}.precondition", "no precondition named live"),
        ({"A/precondition": PRECONDITION | {"holds": None}}, f"{ACTION}.precondition", "holds"),
        ({"V/connection": "billing"}, f"{ACTION}.verifier", "may not share"),
        (
            {
                "A/provider": {"python": "tests.support.plugins:Both"},
                "V": {"python": "tests.support.plugins:Both", "final_after": 0},
            },
            f"{ACTION}.verifier",
            "the provider's own class",
        ),
        ({"V/statuses": [200, 404]}, f"{ACTION}.precondition", "allow 404"),
        (
            {"V/statuses": [404], "A/precondition": PRECONDITION | {"connection": "billing"}},
            f"{ACTION}.precondition",
            "on connection records",
        ),
        (
            {"V/statuses": [404], "A/precondition": PRECONDITION | {"statuses": [404]}},
            f"{ACTION}.precondition.statuses",
            "may not allow 404",
        ),
        ({"V/statuses": [500]}, f"{READ}.statuses[0]", "less than 500"),
        ({"V/final_after": None}, f"{READ}.final_after", "is required"),
        ({"V/final_after_uncertain": 0}, f"{READ}.final_after_uncertain", "greater than 0"),
        ({"V/absent": None}, READ, "absent is required"),
        ({"V/present": "body.status = 'x'"}, f"{READ}.present", "not valid CEL"),
        ({"V/present": "bdy.ok"}, f"{READ}.present", "did you mean body?"),
        ({"V/present": "body.id.lower() == 'x'"}, f"{READ}.present", "no function lower()"),
        ({"V/present": "body.id == input.id"}, f"{READ}.present", "id is not a field"),
        ({"V/present": "size(body, 1) == 1"}, f"{READ}.present", "wrong number of arguments"),
        ({"V/present": "has(body)"}, f"{READ}.present", "has() takes one field"),
        ({"V/present": "body.all(1, true)"}, f"{READ}.present", "takes a variable"),
        ({"V/present": "body.id.matches('(?=a)')"}, f"{READ}.present", "no lookaround"),
        ({"V/present": "body.id.matches('\\d')"}, f"{READ}.present", "no escape sequence"),
        ({"V/present": "body.in < duration('1h garbage')"}, f"{READ}.present", "always fails"),
        ({"V/row_security": True}, READ, "only for a SQL read"),
        ({"A/provider/form": "{'n': int(input.note * 100.0)}"}, f"{ACTION}.provider.form", "1998"),
        ({"A/provider/rejected_statuses": [200]}, f"{ACTION}.provider.rejected_statuses[0]", "300"),
        ({"A/identity": ["nite"]}, f"{ACTION}.identity", "nite is not a field"),
        ({"A/claims/committed": "{note:curency}"}, f"{ACTION}.claims.committed", "curency is not"),
        ({"A/subject": "{subscriptionId:note}"}, f"{ACTION}.subject", "just a field's name"),
        ({"A/input/properties/note": {"pattern": "^(?!a)"}}, f"{ACTION}.input", "no lookaround"),
        ({"V/sql": "select 1"}, READ, "exactly one of"),
        ({"V/succeeds": 1}, f"{READ}.succeeds", "earlier version"),
        ({"verifiers/unversioned": PYTHON_VERIFIER}, "verifiers.unversioned", "its version"),
        ({"V": PYTHON_VERIFIER | {"options": {"a": 1}}}, READ, "cannot be set up: TypeError"),
        (SQL | ROW_RULES | {"V/sql": "select '{subscriptionId}'"}, f"{READ}.sql", "no quotes"),
        (SQL | {"V/sql": "select 1"}, f"{READ}.present", "no variable body"),
        (ROW_RULES | {"V/sql": "select 1", "V/path": None}, f"{READ}.connection", "PostgreSQL"),
        (
            {"V/examples": [{"body": {"id": "a", "status": "canceled"}, "verdict": "present"}]},
            f"{READ}.examples[0]",
            "find it inconclusive, not present",
        ),
        ({"connections/billing/url": "billing.example"}, "connections.billing.url", "https://"),
        (
            {"connections/billing/url": "http://a:s3cret@b"},
            "connections.billing.url",
            "credentials",
        ),
        ({"connections/billing/url": "http://b:s3cret"}, "connections.billing.url", "URL"),
        ({"connections/billing/url": "postgres://a:s3cret%@b"}, "connections.billing.url", "valid"),
        ({"connections/billing/ca_file": "absent.pem"}, "connections.billing.ca_file", "NotFound"),
        (
            {"connections/billing/headers": {"Authorization": "s3cret ${UNSET_IN_TESTS}"}},
            "connections.billing.headers.Authorization",
            "UNSET_IN_TESTS is not set",
        ),
        (
            {"connections/billing/headers": {"A": "s3cret\nB: 1"}},
            "connections.billing.headers",
            "line",
        ),
        (
            {"connections/billing/headers": {"Idempotency-Key": "1"}},
            "connections.billing.headers",
            "set by the broker",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_its_key_and_cause(changes, key, cause):
    with pytest.raises(ActionsFileError) as raised:
        parse_with_changes(changes)

    errors = raised.value.errors
    assert any(m.startswith(f"{key}: ") and cause in m for m in errors), errors
    assert "s3cret" not in str(raised.value)
    assert "\n" not in str(raised.value)


def test_unreadable_file_reports_the_cause(tmp_path):
    path = tmp_path / "actions.toml"
    with pytest.raises(ActionsFileError, match="cannot be read"):
        load_catalog(path)
    for content, cause in [("[actions".encode("utf-16"), "not UTF-8"), (b"\n[a\n", "line 2")]:
        path.write_bytes(content)
        with pytest.raises(ActionsFileError, match=cause):
            load_catalog(path)


def test_line_endings_and_a_byte_order_mark_change_nothing(tmp_path):
    text = to_toml(build_actions_document()).replace(
        "\"body.id == input.subscriptionId && body.status == 'active'\"",
        "'''\nbody.id == input.subscriptionId\n&& body.status == 'active'\n'''",
    )
    assert "'''" in text
    (tmp_path / "a.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    catalog = load_catalog(tmp_path / "a.toml")

    assert catalog.verifiers[VERIFIER].digest == parse_catalog(text).verifiers[VERIFIER].digest


def test_a_verifiers_digest_covers_its_read_and_rules_only():
    def compute_digest(changes):
        return parse_with_changes(changes).verifiers[VERIFIER].digest

    unpinned = {
        "connections/other": {"url": "https://elsewhere.example"},
        "V/connection": "other",
        "V/timeout": 1,
        "V/statuses": [200, 200],
        "V/final_after": 0.0,
        "V/examples": [{"status": 500, "verdict": "unavailable"}],
    }
    pinned = {
        "V/path": "/v2",
        "V/present": "false",
        "V/absent": "false",
        "V/next_page": "null",
        "V/statuses": [200, 410],
        "V/final_after": 1,
        "V/final_after_uncertain": 1,
    }

    assert compute_digest(unpinned) == compute_digest({})
    assert (
        len({compute_digest({}), *(compute_digest(dict([change])) for change in pinned.items())})
        == 8
    )


def test_succession_is_followed_to_the_last_version():
    catalog = parse_with_changes(
        {
            "verifiers/subscription-cancelled@2": PYTHON_VERIFIER | {"succeeds": 1},
            "verifiers/subscription-cancelled@10": PYTHON_VERIFIER | {"succeeds": [2]},
            "verifiers/subscription-cancelled@11": PYTHON_VERIFIER,
        }
    )

    assert catalog.find_verifier("subscription-cancelled", 1, "any").version == 10
    assert catalog.find_verifier("subscription-cancelled", 11, "edited") is None
    assert catalog.find_verifier("another", 1, "any") is None


def test_defaults():
    action = parse_with_changes({"A/recheck": None, "V/final_after": 60}).actions[CANCEL]

    assert (action.spec.recheck, action.spec.identity) == (None, None)
    assert (action.spec.concurrency, action.spec.max_unknown) == (16, 500)
    assert (action.spec.overdue_after, action.spec.retention) == (3600, None)
    assert action.verifier.finality_delays.final_after_uncertain == 86400


def test_a_precondition_may_be_declared_once_and_named():
    changes = {"preconditions": {"live": PRECONDITION}, "A/precondition": "live"}

    action = parse_with_changes(changes | {"V/statuses": [200, 404]}).actions[CANCEL]

    assert action.spec.precondition.path.source == "/v1/account"


def test_documented_examples_form_one_valid_file(monkeypatch):
    directory = Path(__file__).parents[3] / "docs"
    manual = "".join((directory / name).read_text() for name in ("actions.md", "rules.md"))
    text = "\n".join(re.findall(r"```toml\n(.*?)```", manual, re.S))
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "secret\n")

    catalog = parse_catalog(text)

    assert catalog.actions[CANCEL].connection.spec.headers == {"Authorization": "Bearer secret"}
    assert sum(len(verifier.spec.examples) for verifier in catalog.verifiers.values()) >= 2


@pytest.mark.parametrize(
    ("rule", "valid", "invalid"),
    [
        ({"format": "date-time"}, "2026-08-02T23:00:00+02:00", "tomorrow"),
        ({"format": "date"}, "2026-08-02", "2026-02-30"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 5}, 10, 1e-7),
        ({"pattern": r"^sub-\d+$"}, "sub-381", "sub-381\n"),
        ({"pattern": r"^sub-\d+$"}, "sub-381", "sub-\N{FULLWIDTH DIGIT THREE}"),
        ({"pattern": r"^[\w$-]+\$\D$"}, "a_$-$x", "\N{CYRILLIC SMALL LETTER A}$x"),
        ({"pattern": r"^\u00e9[\s]\S$"}, "é\N{NO-BREAK SPACE}x", "é \N{NO-BREAK SPACE}"),
        ({"pattern": r"^([a-z0-9]+-?)+$"}, "sub-381", "a" * 10_000 + "_"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": True}], [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]),
    ],
)
def test_input_schema_follows_the_json_schema_standard(rule, valid, invalid):
    schema = InputSchema({"type": "object", "properties": {"field": rule}})

    assert schema.find_errors({"field": valid}) == []
    assert [error["pointer"] for error in schema.find_errors({"field": invalid})] == [
        "/input/field"
    ]


def test_property_names_are_matched_without_backtracking():
    patterns = {"^([a-z]+-?)+$": {"type": "integer"}}
    schema = InputSchema({"patternProperties": patterns, "additionalProperties": False})
    undeclared = "a" * 100 + "_"

    errors = schema.find_errors({"right": 1, "wrong": "1", undeclared: 1})

    assert [error["pointer"] for error in errors] == ["/input/wrong", f"/input/{undeclared}"]


def test_a_verifiers_digest_is_the_one_that_released_versions_stored():
    assert parse_with_changes({}).verifiers[VERIFIER].digest == (
        "77d3f8bee06d70e3cc3f2dccfb40ca6ed8c4b89037453354c5968ae6016bedde"
    )
