from datetime import timedelta
from io import StringIO

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command

from broker.core.models import AuditEntry
from broker.core.problems import Problem
from reconciliation.models import Effect, Pause
from tests.support.effects import CANCEL, VERIFIER, EffectFactory, get_state, propose_cancel
from tests.support.processes import find_free_port, run_command
from tests.support.waiting import wait_until


def run_and_get_output(*arguments):
    call_command(*map(str, arguments), stdout=(output := StringIO()))
    return output.getvalue()


def test_check_actions_prints_warnings_and_rejects_a_modified_verifier(billing, shipper):
    assert "the organization carrier does not exist yet" in run_and_get_output("check_actions")
    billing.verifier["absent"] = "false"
    billing.install()
    assert "is in order" in run_and_get_output("check_actions")
    propose_cancel(shipper)

    billing.verifier["absent"] = "1 == 2"
    billing.install()
    with pytest.raises(ImproperlyConfigured, match="@2 with succeeds = 1"):
        run_and_get_output("check_actions")

    billing.document["verifiers"] = {"other@1": billing.verifier}
    billing.install(verifier="other@1")
    assert f"{VERIFIER} was used, and is now neither" in run_and_get_output("check_actions")


def test_check_actions_warns_of_an_unused_proxy(billing, dead_url, monkeypatch):
    monkeypatch.delenv("https_proxy", raising=False)
    monkeypatch.setenv("HTTPS_PROXY", dead_url)
    assert "calls go direct" in run_and_get_output("check_actions")

    billing.document["connections"]["billing"]["proxy"] = "${HTTPS_PROXY}"
    billing.install()
    assert "calls go direct" not in run_and_get_output("check_actions")

    monkeypatch.setenv("HTTPS_PROXY", dead_url.replace("http:", "socks5:"))
    billing.install()
    with pytest.raises(ImproperlyConfigured, match="proxy: must look like http://"):
        run_and_get_output("check_actions")


def test_check_actions_builds_python_providers(billing):
    billing.install(provider={"python": "tests.support.plugins:NeedsOptions"})
    with pytest.raises(ImproperlyConfigured, match=r"provider: cannot be set up.*region"):
        run_and_get_output("check_actions")

    billing.install(provider=billing.action["provider"] | {"options": {"region": "eu"}})
    assert "is in order" in run_and_get_output("check_actions")


def test_check_actions_needs_no_database(billing, dead_url):
    unreachable = dead_url.replace("http:", "postgresql:") + "/broker"

    process = run_command("check_actions", BROKER_ACTIONS=billing.path, DATABASE_URL=unreachable)

    assert (process.returncode, process.stderr) == (0, "")
    assert "only the file was checked" in process.stdout


def test_edited_verifier_stops_serve_with_one_line(billing, shipper):
    propose_cancel(shipper)
    billing.verifier["present"] = "true"
    billing.install()

    process = run_command("serve", "--port", find_free_port(), BROKER_ACTIONS=billing.path)

    [line] = process.stderr.splitlines()
    assert process.returncode == 1
    assert f'verifiers."{VERIFIER}": has been used' in line


def test_recover_processes_every_id_and_then_reports_failures(billing):
    billing.cancelled.add("a")
    first, second = EffectFactory(subscription="a"), EffectFactory()

    assert (
        run_and_get_output("recover", f" {first.id}", "--reason", "Back")
        == f"{first.id}  COMMITTED\n"
    )
    assert "(already final)" in run_and_get_output("recover", first.id, "--reason", "Again")
    with pytest.raises(CommandError, match="sub-381: not-found"):
        run_and_get_output("recover", "sub-381", second.id, "--reason", "Back")

    assert Effect.objects.get(id=second.id).outcome == "DISPROVED"
    assert first.results.get(number=2).authority.startswith("command:")
    assert billing.sent == []


def test_pause_and_resume(billing, settings):
    with pytest.raises(Problem, match=f"did you mean {CANCEL}"):
        run_and_get_output("pause", "cancel-subscriptions")
    assert (
        run_and_get_output("pause", CANCEL)
        == run_and_get_output("pause", CANCEL)
        == f"Paused: {CANCEL}.\n"
    )
    assert run_and_get_output("pause") == "Paused: every action, and disposal.\n"
    assert run_and_get_output("resume", "--reason", "Over") == f"Paused: {CANCEL}.\n"
    run_and_get_output("pause")
    assert run_and_get_output("resume", CANCEL) == "Paused: every action, and disposal.\n"
    with pytest.raises(Problem, match="Everything is paused"):
        run_and_get_output("resume", CANCEL)
    assert run_and_get_output("resume") == "Paused: nothing.\n"
    assert AuditEntry.objects.filter(target_type="action").count() == 6

    EffectFactory()
    settings.BROKER_ACTIONS = "absent.toml"
    run_and_get_output("pause", CANCEL)
    assert Pause.objects.get().action == CANCEL


def test_server_rechecks_its_own_effects_and_only_records_lost_ones(billing, shipper, serve):
    billing.install(recheck=[0.05 * 1.5**n for n in range(20)])
    lost = EffectFactory(in_flight=True, age=timedelta(hours=1), subscription="lost")
    partner = shipper.connect_to(serve(jobs=True, BROKER_ACTIONS=billing.path))
    billing.disable_records()

    effect = propose_cancel(partner)
    billing.enable_records()

    assert get_state(effect) == ("UNKNOWN", "verifier-unavailable")
    wait_until(lambda: partner.get(f"/effects/{effect['id']}").json()["outcome"] == "COMMITTED")
    wait_until(lambda: partner.get(f"/effects/{lost.id}").json()["reason"] == "process-lost")
    assert {call.target for call in billing.reads} == {"/v1/subscriptions/sub-381"}
    assert len(billing.sent) == 1
