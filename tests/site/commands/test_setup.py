"""`add_partner`, `add_relationship` and `add_staff`, and the command line around them."""

import json
import re
import shlex
import sys
from subprocess import CompletedProcess

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.db import connection

from broker.core.actors import SCOPES
from broker.core.models import ApiClient, AuditEntry, Organization, PartnerRelationship
from broker.site import cli
from tests.support.installation import create_authenticated_client, get_error_line, open_reference
from tests.support.processes import run_command


@pytest.fixture
def run_cli(db, monkeypatch, capsys):
    """Run a command line as `outcome-broker` does, in this process, which saves its start-up."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["outcome-broker", *shlex.split(line)])
        status = 0
        try:
            cli.main()
        except SystemExit as system_exit:
            status = system_exit.code
        return CompletedProcess(line, status, *capsys.readouterr())

    return run


def parse_json_output(result):
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_printed_credentials_authenticate_to_api_and_portal(serve):
    server = serve()
    assert "add_staff NAME --role administrator" in server.log.read_text()

    shipper = parse_json_output(
        run_command("add_partner", "shipper", "--name", "Zürich Fracht", "--json")
    )
    output = run_command("add_partner", "carrier").stdout
    run_command("add_relationship", "haulage", "--organizations", "shipper", "carrier")
    staff = parse_json_output(run_command("add_staff", "sam", "--role", "support", "--json"))

    assert list(shipper) == ["organizationId", "clientId", "clientSecret", "scopes"]
    assert set(SCOPES) - set(shipper["scopes"]) == {
        "effects:recover",
        "effects:decide",
        "effects:approve",
        "metrics:read",
        "reports:read",
    }
    assert Organization.objects.get(id="shipper").name == "Zürich Fracht"
    carrier = dict(line.split(maxsplit=1) for line in output.splitlines())
    for credentials in (shipper, carrier):
        opened = open_reference(create_authenticated_client(server, credentials), "first")
        assert (opened.status_code, opened.json()["retentionPolicyRef"]) == (201, None)
    assert list(staff) == ["username", "password"]
    assert authenticate(**staff).groups.get().name == "support"


def test_a_partner_can_have_several_clients(run_cli):
    first = parse_json_output(run_cli("add_partner shipper --name Shipper --json"))
    second = parse_json_output(
        run_cli("add_partner ' shipper\r' --scopes ' Events:Read, outcomes:read' --json")
    )
    renaming = run_cli("add_partner shipper --name Other")

    assert second["organizationId"] == "shipper"
    assert second["scopes"] == ["events:read", "outcomes:read"]
    assert first["clientId"] != second["clientId"]
    assert "keeps its name, Shipper" in renaming.stderr
    assert (Organization.objects.get().name, ApiClient.objects.count()) == ("Shipper", 3)


@pytest.mark.parametrize(
    "line",
    [
        "r --organizations carrier shipper --retention P7Y --completion all-confirmed"
        " --disclose address price",
        "'r ' --organizations shipper, carrier --retention ' p7y' --completion All-Confirmed"
        " --disclose Price,ADDRESS",
        "r --organizations 'shipper carrier\r' --organizations shipper --retention 'P7Y\r'"
        " --completion 'all-confirmed\r' --disclose price --disclose address price",
    ],
)
def test_relationship_arguments_are_normalized(run_cli, shipper, carrier, line):
    assert parse_json_output(run_cli(f"add_relationship {line} --json")) == {
        "id": "r",
        "organizationIds": ["carrier", "shipper"],
        "retentionPolicyRef": "P7Y",
        "completion": "all-confirmed",
        "disclose": ["address", "price"],
        "allowedKeys": [],
    }
    assert PartnerRelationship.objects.get(id="r").organizations.count() == 2


@pytest.mark.parametrize(
    "line", ["zoë --role support --role compliance", "' zoe\u0308\r' --role 'Support, COMPLIANCE'"]
)
def test_staff_arguments_are_normalized(run_cli, line):
    assert parse_json_output(run_cli(f"add_staff {line} --json"))["username"] == "zoë"
    assert {group.name for group in User.objects.get().groups.all()} == {"support", "compliance"}


INVALID_COMMAND_LINES = {
    "add_partner": "required: ORG",
    "add_partner ''": "id: This field cannot be blank",
    "add_partner 'Acme Ltd'": "Use letters, digits",
    'add_partner "x\'; DROP TABLE organization; --"': "Use letters, digits",
    "add_partner \udcff": "not valid UTF-8",
    f"add_partner {'x' * 65}": "at most 64 characters",
    f"add_partner new --name {'x' * 201}": "at most 200 characters",
    "add_partner Shipper": "another letter case",
    "add_partner new --scopes 'events:read everything'": "everything is not one of",
    "add_partner new --scopes ''": "--scopes: it is empty",
    "add_partner new --colour red": "unrecognized arguments: --colour",
    "add_relationship r": "required: --organizations",
    "add_relationship r --organizations ,": "--organizations: it is empty",
    "add_relationship r --organizations shipper nobody": "Add nobody first",
    "add_relationship taken --organizations shipper": "already exists",
    "add_relationship a/b --organizations shipper --retention P1Y": "Use letters, digits",
    "add_relationship r --organizations shipper --retention '7 years'": "such as P7Y",
    "add_relationship r --organizations shipper --retention PT5M": "such as P7Y",
    "add_relationship r --organizations shipper --completion most": "all-confirmed",
    "add_relationship r --organizations shipper --disclose prices": "prices is not one of",
    "add_staff kim": "required: --role",
    "add_staff kim --role admin": "admin is not one of",
    "add_staff 'Kim Lee' --role support": "Enter a valid username",
    "add_staff SAM --role support": "has this name already",
    "add_staff Ｓam --role support": "has this name already",
}


def test_a_password_is_hashed_outside_the_transaction(run_cli, monkeypatch):
    """On a busy machine, hashing could exceed the idle-in-transaction timeout."""
    in_transaction = []
    set_password = User.set_password

    def record_and_set_password(user, password):
        in_transaction.append(connection.in_atomic_block)
        set_password(user, password)

    monkeypatch.setattr(User, "set_password", record_and_set_password)

    assert run_cli("add_staff sam --role support").returncode == 0
    assert in_transaction == [False]


def test_bad_input_is_one_line_and_stores_nothing(run_cli, shipper):
    run_cli("add_relationship taken --organizations shipper")
    run_cli("add_staff sam --role support")
    tables = (Organization, ApiClient, PartnerRelationship, User, AuditEntry)
    before = [table.objects.count() for table in tables]

    for line, cause in INVALID_COMMAND_LINES.items():
        error_line = get_error_line(run_cli(line))
        assert error_line.startswith("Error: "), line
        assert cause in error_line, line

    assert [table.objects.count() for table in tables] == before


def test_user_without_passwd_entry_is_audited_by_uid(run_cli, monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.getuid", lambda: 1_000_650_000)

    parse_json_output(run_cli("add_partner shipper --json"))

    assert {entry.actor for entry in AuditEntry.objects.all()} == {"command:uid-1000650000"}


def test_help_lists_only_broker_commands(run_cli):
    names = [line.split()[0] for line in run_cli("--help").stdout.splitlines()[2:]]

    assert {"serve", "demo", "add_partner", "backup", "pause"} <= set(names)
    assert "runserver" not in names
    for name in names:
        # These two replace the settings of the process that they run in.
        needs_subprocess = name in {"demo", "verify_bundle"}
        result = run_command(name, "--help") if needs_subprocess else run_cli(f"{name} --help")
        assert re.match(rf"usage: \S+ {name}", result.stdout)
