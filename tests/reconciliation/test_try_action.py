"""`try_action` shows what an action would do, and neither dispatches nor records anything."""

import base64
import io
import json
import re
import sys
import tomllib
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest
from django.core.management import CommandError, call_command
from psycopg.conninfo import conninfo_to_dict

from reconciliation.models import ConnectionPace, Effect, Evidence, VerifierRegistration
from reconciliation.plugins import Finding, Reading
from reconciliation.rules.cel.explanations import format_node
from reconciliation.rules.cel.syntax import parse_expression
from tests.support import plugins
from tests.support.database import get_database_url
from tests.support.effects import CANCEL, VERIFIER, propose_cancel, to_toml
from tests.support.loopback import respond_with

INPUT = '{"subscriptionId": "sub-381"}'
LIST_VERIFIER = {
    "path": "/v1/cancellations",
    "present": "body.exists(c, c.ref == effectId)",
    "absent": "body.all(c, c.ref != effectId)",
    "next_page": "page < 2 ? {'page': page + 1} : null",
}


def run_trial(*arguments, input=INPUT, action=CANCEL):
    """Run the command in this process, and return its streams, exit status and error message."""
    stdout, stderr, status, message = io.StringIO(), io.StringIO(), 0, ""
    try:
        call_command(
            "try_action", action, "--input", input, *arguments, stdout=stdout, stderr=stderr
        )
    except CommandError as error:
        status, message = error.returncode, str(error)
    lines = [line.strip() for line in stdout.getvalue().split("\n")]
    return SimpleNamespace(
        stdout=stdout.getvalue(),
        stderr=stderr.getvalue(),
        lines=lines,
        status=status,
        error=message,
    )


def install_verifier(billing, **keys):
    billing.verifier |= keys
    billing.install()


def install_sql_verifier(billing, sql, **rules):
    query = urlencode(conninfo_to_dict(get_database_url()), quote_via=quote)
    billing.document["connections"]["records"] = {"url": f"postgresql://?{query}"}
    install_verifier(billing, path=None, sql=sql, **rules)


def test_it_runs_before_any_database_exists(billing, install):
    billing.document["connections"]["records"]["rate"] = 100
    billing.install()
    installation = install(BROKER_ACTIONS=billing.path)

    output = installation.run_checked("try_action", CANCEL, "--input", INPUT)

    assert f"> DELETE {billing.provider.url}/v1/subscriptions/sub-381\n" in output
    assert "The finding is absent. After a dispatch, the effect would be DISPROVED.\n" in output
    assert "claim: Subscription sub-381 is still active.\n" in output
    assert (len(billing.sent), len(billing.reads)) == (0, 1)
    assert not (installation.data_directory / "postgres").exists()
    result = installation.run("try_action", CANCEL, "--input", "{}")
    assert (result.returncode, result.stderr.count("\n")) == (3, 1)


def test_the_printed_request_is_the_one_that_a_proposal_sends(billing, shipper):
    provider = billing.action["provider"] | {"method": "PUT", "json": "{'ref': effectId}"}
    billing.install(
        provider=provider | {"headers": {"If-Match": "{precondition.state}"}},
        precondition={
            "connection": "records",
            "path": "/v1/subscriptions/{subscriptionId}",
            "holds": "true",
            "output": "{'state': body.status}",
        },
    )
    billing.applies = False
    effect = propose_cancel(shipper, "a b/c")

    trial = run_trial("--effect-id", effect["id"], input='{"subscriptionId": "a b/c"}')

    [sent] = billing.sent
    assert 'output is {"state": "active"}' in trial.lines
    assert f"> PUT {billing.provider.url}{sent.target}" in trial.lines
    assert f"> {sent.body.decode()}" in trial.lines
    for name in sent.headers.keys() - {"host", "content-length", "connection"}:
        assert f"> {name}: {sent.headers[name]}" in trial.lines


def test_it_records_nothing_and_calls_no_provider_or_policy_class(billing, script):
    billing.document["connections"]["records"]["rate"] = 100
    billing.install(provider={"python": plugins.PROVIDER}, policy=plugins.POLICY)

    assert run_trial().status == 0

    assert script.calls == []
    for model in (Effect, Evidence, VerifierRegistration, ConnectionPace):
        assert not model.objects.exists()


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (
            respond_with(200, {"id": "sub-381", "status": "cancelled"}),
            ["present is false", 'body.status is "cancelled"', "absent is false"],
        ),
        (
            respond_with(200, {"data": 1}),
            ["body.id fails: the field id is missing", 'body is {"data": 1}'],
        ),
        (
            respond_with(200, {"id": 381, "status": "active"}),
            ["body.id is 381", 'input.subscriptionId is "sub-381"'],
        ),
        (respond_with(404), ["No rule ran: status 404 is not in statuses = [200]."]),
    ],
)
def test_it_explains_a_read_that_proves_nothing(billing, response, expected):
    billing.records_response = response

    trial = run_trial()

    assert trial.status == 4
    assert set(expected) <= set(trial.lines)
    assert "the effect would be UNKNOWN" in trial.stdout


def test_it_gives_the_cause_of_a_failed_read(billing, dead_url):
    billing.records_response = respond_with(200, b"maintenance")
    assert "! [The body is not JSON" in run_trial().stdout

    billing.document["connections"]["records"]["url"] = dead_url
    billing.install()
    assert "! ConnectError" in run_trial().stdout


def test_it_shows_each_page_and_finds_an_existing_effect(billing):
    effect_id = "0193a5c0-0000-8000-8000-000000000001"
    pages = {None: [{"ref": "other", "n": 1}], "2": [{"ref": "x"}, {"ref": effect_id, "n": 7}]}
    billing.records.script = lambda call: respond_with(200, pages[call.query.get("page")])
    billing.action["claims"]["committed"] = "Cancellation {output.number}."
    output = "{'number': body.filter(c, c.ref == effectId)[0].n}"
    install_verifier(billing, **LIST_VERIFIER, output=output)

    absent, present = run_trial(), run_trial("--effect-id", effect_id.upper())

    assert [line for line in absent.lines if line.startswith("Rules on")] == [
        f"Rules on page {number}{suffix}:" for suffix in ("", ", second pass") for number in (1, 2)
    ]
    assert (absent.status, present.status) == (0, 0)
    assert {
        'next_page is {"page": 2}',
        f"> GET {billing.records.url}/v1/cancellations?page=2",
        f'body[1].ref is "{effect_id}"',
        'output is {"number": 7}',
        "claim: Cancellation 7.",
    } <= set(present.lines)


def test_printing_waits_until_the_read_has_ended(billing):
    """Otherwise a pager that blocks standard output would make the read time out."""
    billing.records_response = respond_with(200, [])
    install_verifier(billing, **LIST_VERIFIER)
    read_counts = set()

    class CountingStream(io.StringIO):
        def write(self, text):
            read_counts.add(len(billing.reads))

    call_command("try_action", CANCEL, "--input", INPUT, stdout=CountingStream())

    assert read_counts == {0, 4}


def test_it_warns_of_a_verifier_that_finds_an_unsent_effect(billing):
    install_verifier(billing, present="body.id != effectId", absent="false")

    trial = run_trial()

    assert trial.status == 4
    assert "found an effectId that was never sent" in trial.stdout


def test_it_fails_if_the_output_does(billing):
    billing.cancelled.add("sub-381")
    install_verifier(billing, output="{'number': body.number}")

    trial = run_trial()

    assert trial.status == 4
    assert "body.number fails: the field number is missing" in trial.lines


def test_absence_from_a_cache_is_not_shown_as_final(billing):
    billing.records_response = respond_with(200, {"id": "sub-381", "status": "active"}, Age="60")

    assert "the effect would be UNKNOWN, absence-not-final." in run_trial().stdout


def test_it_keeps_to_the_connections_rate(billing):
    billing.document["connections"]["records"]["rate"] = 0.001
    billing.records_response = respond_with(200, [])
    install_verifier(billing, **LIST_VERIFIER)

    assert "rate allows no read within the timeout" in run_trial().stdout
    assert len(billing.reads) == 1


def test_it_shows_each_check_and_still_reads_the_verifier(billing):
    checks = [
        {"holds": "body.id == input.subscriptionId", "message": "Unknown."},
        {"holds": "body.status == 'active'", "message": "{subscriptionId} has ended."},
    ]
    path = "/v1/subscriptions/{subscriptionId}"
    billing.install(precondition={"connection": "records", "path": path, "checks": checks})
    billing.cancelled.add("sub-381")

    trial = run_trial()

    assert trial.status == 3
    assert {
        "checks[0] is true",
        "checks[1] is false",
        "A proposal would be NOT_DISPATCHED, precondition-failed.",
        "/input: sub-381 has ended.",
        "claim: Subscription sub-381 is cancelled.",
    } <= set(trial.lines)
    assert run_trial("--effect-id", "0193a5c0-0000-8000-8000-000000000001").status == 0


@pytest.mark.parametrize(
    ("arguments", "options", "status", "expected"),
    [
        ((), {"input": '{"subscriptionId": 5}'}, 3, "/input/subscriptionId: "),
        ((), {"input": '{"subscriptionId": ".."}'}, 3, "invalid-input"),
        (("--organization", "outsider"), {}, 3, "not-authorized"),
        ((), {"input": "{"}, 2, "is not JSON"),
        ((), {"input": '{"a": 1, "a": 2}'}, 2, "A key stands twice"),
        ((), {"input": " " * 300_000}, 2, "--input is over 262144 bytes"),
        ((), {"action": "cancel-subscriptio"}, 2, f"did you mean {CANCEL}?"),
        (("--effect-id", "7"), {}, 2, "must be an effect's UUID"),
    ],
    ids=range(8),
)
def test_invalid_arguments_cause_no_read(billing, arguments, options, status, expected):
    trial = run_trial(*arguments, **options)

    assert trial.status == status
    assert expected in trial.stdout + trial.error
    assert billing.reads == []


def test_the_input_can_come_from_a_file_or_standard_input(billing, tmp_path, monkeypatch):
    (path := tmp_path / "input.json").write_text('{"subscriptionId": "from-file"}')
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(INPUT.encode())))

    assert "subject: subscription:from-file" in run_trial(input=f"@{path}").lines
    assert "subject: subscription:sub-381" in run_trial(input="-").lines


@pytest.mark.parametrize("credentials", ["oauth2", "aws_sigv4", "basic"])
def test_secrets_are_masked_where_a_response_echoes_them(
    billing, loopback, monkeypatch, credentials
):
    monkeypatch.setenv("READ_KEY", key := 'hidden/1+"<x>')
    login = loopback(lambda call: respond_with(200, {"access_token": "hidden-token"}))
    basic = base64.b64encode(b"reader:hidden-password").decode()
    settings = {
        "oauth2": {"token_url": login.url, "client_id": "broker", "client_secret": "hidden-client"},
        "aws_sigv4": {
            "region": "eu-west-1",
            "service": "s3",
            "access_key_id": "hiddenKeyId",
            "secret_access_key": "hidden-secret",
            "session_token": "hidden-session",
        },
    }
    headers = {"X-Key": "${READ_KEY}", "Cookie": "a=hidden-cookie; b=2", "X-Pin": "917"}
    for connection in billing.document["connections"].values():
        connection["headers"] = headers
        if credentials == "basic":
            connection["headers"] = headers | {"Authorization": f"Basic {basic}"}
        else:
            connection[credentials] = settings[credentials]
    escaped_keys = [quote(key), "hidden\\/1\\u002B\\u0022<x>", "hidden/1+&quot;&lt;x&#62;"]

    def echo_request(call):
        password = "hidden-password" if credentials == "basic" else ""
        echo = [*call.headers.values(), *escaped_keys, "hidden-cookie", password]
        body = {"id": "sub-381", "status": "active", "echo": [v for v in echo if v != "917"]}
        return respond_with(200, body, **{"X-Echo": key, "Set-Cookie": "s=hidden-new"})

    billing.records.script = echo_request
    install_verifier(billing, present="body.echo == []")

    trial = run_trial("--example", "--full")

    text = trial.stdout + trial.stderr
    assert trial.status == 0
    assert "> x-key: ${READ_KEY}\n" in text
    assert "> x-pin: ***\n" in text
    assert not re.search(rf"hidden|{basic}|Signature=[0-9a-f]", text)
    assert len(login.calls) == (credentials == "oauth2")


def test_truncation_leaves_no_part_of_a_secret(billing):
    billing.document["connections"]["records"]["headers"] = {"X-Key": "hidden-0123456789"}
    billing.records_response = respond_with(500, b"." * 1990 + b"hidden-0123456789" + b"." * 99)
    billing.install()

    trial = run_trial()

    assert "hidden" not in trial.stdout
    assert "more characters; see --full" in trial.stdout


def test_text_from_others_cannot_control_the_terminal(billing):
    attack = "\x1b[2J\x9b\r\N{RIGHT-TO-LEFT OVERRIDE}\nResult"
    content = json.dumps({"id": "a", "status": attack}, ensure_ascii=False).encode()
    for response in (respond_with(200, content), respond_with(500, attack.encode() + b"\xff")):
        billing.records_response = response

        trial = run_trial(input=json.dumps({"subscriptionId": attack}))

        assert trial.stdout.replace("\n", "").isprintable()
        assert trial.lines.count("Result") == 1


def test_it_shows_the_requests_of_a_verifier_class(billing, script):
    billing.document["verifiers"][VERIFIER] = {
        "python": plugins.VERIFIER,
        "connection": "records",
        "final_after": 0,
    }
    billing.install()
    script.read = lambda request: Reading(
        Finding.ABSENT, request.connection.send("GET", "/v1/subscriptions/a").json()["status"]
    )

    trial = run_trial()

    assert {f"> GET {billing.records.url}/v1/subscriptions/a", "! active"} <= set(trial.lines)
    assert run_trial("--example").status == 2


def check_pasted_example(billing, trial, verdict):
    """Paste the printed entry into the file, and assert that `check_actions` runs it."""
    [example] = tomllib.loads(f"examples = [\n{trial.stdout}]")["examples"]
    assert example["verdict"] == verdict
    billing.verifier["examples"] = "PASTE"
    billing.install()
    billing.path.write_text(
        to_toml(billing.document).replace('"PASTE"', f"[{trial.stdout.strip()}]")
    )
    call_command("check_actions", stdout=(stdout := io.StringIO()))
    assert "examples passed: 1" in stdout.getvalue()


@pytest.mark.parametrize(
    ("rules", "response", "verdict"),
    [
        ({}, None, "absent"),
        ({}, respond_with(503, b"\x7f'\"\\\n\xff\xf0\x9f\x98\x80"), "unavailable"),
        (
            {"present": "headers.etag == 'v2' && input.note == null", "absent": "false"},
            respond_with(200, ETag="v2"),
            "present",
        ),
        (
            {"present": "false", "absent": "body.List.Item.all(i, i != effectId)"},
            respond_with(200, "<List>\n<Item>é</Item></List>".encode("utf-16")),
            "absent",
        ),
    ],
)
def test_check_actions_accepts_the_example_of_a_response(billing, rules, response, verdict):
    billing.records_response = response
    install_verifier(billing, **rules)

    trial = run_trial("--example", input='{"subscriptionId": "sub-381", "note": null}')

    assert "Nothing was dispatched" in trial.stderr
    check_pasted_example(billing, trial, verdict)


@pytest.mark.parametrize("note", ["NULL", "'a \"b\"'"])
def test_check_actions_accepts_the_example_of_a_query(billing, note):
    sql = f"SELECT {{subscriptionId}}::text AS id, 19.90 AS amount, {note}::text AS note"
    install_sql_verifier(billing, sql, present="rows[0].amount == 19.9", absent="size(rows) == 0")

    trial = run_trial("--example")

    assert "rows[0].amount is 19.9" in trial.stderr
    check_pasted_example(billing, trial, "present")


def test_no_example_is_printed_if_masking_changes_its_verdict(billing, monkeypatch):
    monkeypatch.setenv("STATE", "active")
    billing.document["connections"]["records"]["headers"] = {"X-State": "${STATE}"}
    billing.install()

    trial = run_trial("--example")

    assert (trial.status, trial.stdout) == (1, "")
    assert "would find the example inconclusive, not absent" in trial.error


@pytest.mark.parametrize(
    "source",
    [
        "(a || b) && !(c == 1 - (2 - d))",
        '(a ? b : c).e["f"].exists(x, x in [1, null, {"g": -y}])',
        "(a ? b : c) ? size(d) * (e + 1.5) : f",
    ],
)
def test_an_operand_is_shown_as_its_source(source):
    assert format_node(parse_expression(source)) == source
