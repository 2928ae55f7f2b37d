"""Checkpoints that leave the database by themselves, and verification against the last one."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command

from broker.checkpoints import exports, jobs, jose, services, signing
from broker.checkpoints.destinations import get_destination
from broker.checkpoints.integrity import read_saved_checkpoint
from broker.checkpoints.models import Checkpoint, CheckpointExport
from broker.core import audit
from broker.core.jobs import JobError
from broker.core.models import AuditEntry
from broker.core.suspension import start_suspension
from broker.site import environment
from broker.verification import services as verification_services
from broker.verification.integrity import LedgerVerifier
from broker.verification.selectors import SCHEDULER
from tests.site.monitoring.test_job_health import run_job_once
from tests.site.monitoring.test_metrics import read_metric
from tests.support.database import disable_triggers
from tests.support.effects import ADMINISTRATOR
from tests.support.evidence import (
    contains_all_terms,
    find_violations,
    roll_back_ledger,
    tamper_with_rows,
)
from tests.support.loopback import reset_connection, respond_with

PAGE_URL = "/admin/verification/"
VARIABLE = "BROKER_CHECKPOINT_DESTINATION"


class CheckpointServer:
    """A resource on loopback that takes `methods`. `failure` is a behaviour that overrides it."""

    def __init__(self, loopback, methods):
        self.methods, self.body, self.failure = methods, None, None
        self.server = loopback(self._handle_call)

    def _handle_call(self, call):
        if self.failure:
            return self.failure
        if call.method not in self.methods:
            return respond_with(405)
        if call.method == "GET":
            return respond_with(200, self.body) if self.body else respond_with(404)
        self.body = call.body
        return respond_with(204)


@pytest.fixture
def directory(db, settings, tmp_path):
    settings.BROKER_CHECKPOINT_DESTINATION = path = tmp_path / "checkpoints"
    path.mkdir()
    return path


@pytest.fixture
def start_receiver(db, loopback, settings, tmp_path):
    def start_server(*methods):
        receiver = CheckpointServer(loopback, methods)
        settings.BROKER_CHECKPOINT_DESTINATION = f"{receiver.server.url}/path-secret"
        settings.BROKER_CHECKPOINT_TOKEN, settings.BROKER_DATA_DIR = "token-secret", tmp_path
        return receiver

    return start_server


def append_and_sign(entry_count=1):
    for _ in range(entry_count):
        audit.record_entry(ADMINISTRATOR, "test.entry", "ledger", "all")
    return services.create_checkpoint()


def export_latest():
    return exports.export_checkpoint(get_destination())


def run_daily_verification():
    run = verification_services.start_run(by=SCHEDULER)
    verification_services.execute_run(run, LedgerVerifier(), on_violation=print, on_progress=print)
    return run


def test_job_writes_one_file_for_each_new_checkpoint(directory, settings):
    settings.BROKER_CHECKPOINT_INTERVAL = 0
    services.create_checkpoint()
    run_job_once("export_checkpoints")
    assert not list(directory.iterdir()), "the ledger is empty"

    checkpoints = []
    for _ in range(2):
        checkpoints.append(append_and_sign())
        run_job_once("export_checkpoints")
        run_job_once("export_checkpoints")

    files = sorted(directory.iterdir())
    assert [json.loads(file.read_text()) for file in files] == [c.to_json() for c in checkpoints]
    assert find_violations(read_saved_checkpoint(files[0])) == []
    assert "Compared with the exported checkpoint" in run_daily_verification().notes[0]


def test_concurrent_runners_never_see_a_false_rollback(directory):
    def run_iterations(_):
        for _ in range(5):
            append_and_sign()
            export_latest()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_iterations, range(4)))

    assert export_latest() == services.get_latest_checkpoint()
    assert all(read_saved_checkpoint(file) for file in directory.iterdir())
    assert find_violations() == []


def test_slow_runner_does_not_supersede_a_newer_export(directory):
    slow_destination, old = get_destination(), append_and_sign()
    slow_destination.read_last()
    new = append_and_sign()
    export_latest()

    slow_destination.write_checkpoint(old)

    assert exports.read_last_export(get_destination()).payload["hash"] == new.hash


@pytest.mark.parametrize("methods", [(), ("GET", "PUT"), ("POST",)], ids=["files", "URL", "POST"])
def test_rewrite_is_caught_although_the_database_hides_it(
    methods, directory, start_receiver, settings, tmp_path
):
    if methods:
        start_receiver(*methods)
    early = append_and_sign()
    export_latest()
    lost = append_and_sign()
    export_latest()
    if "GET" in methods:  # As on another machine, which has no local copy.
        (tmp_path / "exported-checkpoint.json").unlink()

    roll_back_ledger(early)
    append_and_sign(3)

    for _ in range(2):  # An attempt must not replace the evidence.
        with pytest.raises(exports.DivergenceError):
            export_latest()
    assert CheckpointExport.objects.get().is_read_back == (methods != ("POST",))
    [(kind, position, message)] = run_daily_verification().flaws
    assert (kind, position) == ("exported checkpoint", str(lost.position))
    assert "rolled back or rewritten" in message
    settings.BROKER_CHECKPOINT_DESTINATION = None
    assert find_violations() == [], "the database alone is consistent"


def test_fork_that_keeps_the_exported_row_is_not_exported(directory):
    early, exported = append_and_sign(), append_and_sign()
    export_latest()
    roll_back_ledger(early)
    append_and_sign(3)
    exported.save(force_insert=True)

    with pytest.raises(exports.DivergenceError):
        export_latest()


def test_edited_checkpoint_is_neither_exported_nor_trusted(directory):
    append_and_sign()
    export_latest()
    latest = append_and_sign()
    tamper_with_rows("UPDATE checkpoint SET signed_at = now() WHERE position = %s", latest.position)
    with pytest.raises(exports.ExportError, match="latest checkpoint differs"):
        export_latest()

    [file] = directory.iterdir()
    file.write_text(file.read_text()[:100])

    assert contains_all_terms(find_violations(), "exported checkpoint", "not a whole signed")


def test_operator_accepts_the_rollback_of_a_restore(directory, compliance, shipper):
    backup = append_and_sign()
    lost = append_and_sign(20)
    export_latest()
    with pytest.raises(CommandError, match="nothing was accepted"):
        call_command("export_checkpoint", "--accept-rollback", "No reason.")
    roll_back_ledger(backup)

    with pytest.raises(CommandError, match="add --accept-rollback"):
        call_command("export_checkpoint")
    assert "does not match the last checkpoint" in compliance.read("/admin/")
    assert f"does not continue from checkpoint {lost.position}" in compliance.read(PAGE_URL)
    assert read_metric(shipper, "broker_checkpoint_export_diverged") == 1
    with pytest.raises(CommandError, match="needs a reason"):
        call_command("export_checkpoint", "--accept-rollback", " ")
    call_command("export_checkpoint", "--accept-rollback", "Restored after a disk failure.")

    assert export_latest().position < lost.position
    assert lost.hash in AuditEntry.objects.get(action="checkpoint.rollback-accepted").details
    assert any(lost.hash in file.read_text() for file in directory.iterdir())
    run = run_daily_verification()
    assert not run.flaws
    assert contains_all_terms(run.notes, "A rollback was accepted")
    assert read_metric(shipper, "broker_checkpoint_export_diverged") == 0


def test_restored_copy_exports_nothing_until_it_is_resumed(directory):
    start_suspension(audit.record_entry(ADMINISTRATOR, "backup.restore", "backup", "then"))
    append_and_sign()

    with pytest.raises(exports.ExportError, match="has not been resumed"):
        export_latest()
    assert not list(directory.iterdir())


def test_export_continues_across_key_rotation_and_revocation(directory, settings):
    append_and_sign()
    export_latest()
    old_secret, old_key = settings.BROKER_SIGNING_KEY, signing.get_signing_key()
    settings.BROKER_SIGNING_KEY = new_secret = "a new signing key of sufficient length"
    services.rotate_signing_key(old_key, by=ADMINISTRATOR)
    settings.BROKER_SIGNING_KEY = old_secret
    with pytest.raises(exports.ExportError, match="signing key was replaced"):
        export_latest()

    settings.BROKER_SIGNING_KEY = new_secret
    call_command("revoke_signing_key", f" {old_key.kid}")

    assert find_violations() == []
    new_key = signing.get_signing_key()
    jose.verify_jws(export_latest().jws, {new_key.kid: new_key}, kind="checkpoint")
    assert len(list(directory.iterdir())) == 2


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (respond_with(503, b"body-secret"), "GET with HTTP 503"),
        (respond_with(307, Location="/elsewhere"), "GET with HTTP 307"),
        (respond_with(401), "PUT with HTTP 401"),
        (reset_connection, "GET to the URL failed"),
    ],
    ids=["503", "redirect", "401", "reset"],
)
def test_failure_is_visible_and_retried(
    failure, cause, start_receiver, compliance, shipper, monkeypatch
):
    receiver, exporter = start_receiver("GET", "PUT"), jobs.CheckpointExporter()
    checkpoint, receiver.failure = append_and_sign(), failure
    monkeypatch.setattr(jobs, "FIRST_RETRY_SECONDS", 0)

    with pytest.raises(JobError, match=cause):
        exporter.export_checkpoints()

    page = compliance.read(PAGE_URL)
    assert cause in page
    assert "-secret" not in page
    assert "was not sent out" in compliance.read("/admin/")
    assert read_metric(shipper, "broker_checkpoint_export_failing") == 1
    receiver.failure = None
    exporter.export_checkpoints()
    assert json.loads(receiver.body) == checkpoint.to_json()
    assert {call.headers["authorization"] for call in receiver.server.calls} == {
        "Bearer token-secret"
    }
    assert read_metric(shipper, "broker_checkpoint_export_failing") == 0
    assert read_metric(shipper, "broker_checkpoint_export_timestamp_seconds") > 0


def test_missing_directory_fails_the_job_until_its_retry(directory):
    exporter = jobs.CheckpointExporter()
    append_and_sign()
    directory.rmdir()

    with pytest.raises(JobError, match="cannot be read: No such file"):
        exporter.export_checkpoints()
    assert contains_all_terms(run_daily_verification().notes, "A rollback can go undetected")
    directory.mkdir()

    with pytest.raises(JobError):
        exporter.export_checkpoints()
    assert not list(directory.iterdir()), "the retry is not due yet"


def test_emptied_directory_falls_back_to_the_database_record(directory):
    early, _ = append_and_sign(), append_and_sign()
    export_latest()
    for file in directory.iterdir():
        file.unlink()
    export_latest()
    [file] = directory.iterdir()
    file.unlink()

    with disable_triggers():
        Checkpoint.objects.filter(position__gt=early.position).delete()

    assert contains_all_terms(find_violations(), "exported checkpoint", "from the database")


def test_destination_setting_is_an_absolute_path_or_a_secure_url(monkeypatch):
    for value, expected in {
        " ": None,
        " /mnt/a b/ ": Path("/mnt/a b"),
        "file:///mnt/a%20b": Path("/mnt/a b"),
        "~/kept": Path.home() / "kept",
        "https://example.com/x?key=1": "https://example.com/x?key=1",
    }.items():
        monkeypatch.setenv(VARIABLE, value)
        assert environment.get_directory_or_url(VARIABLE) == expected
    for value in ("kept", "http://example.com/", "s3://bucket/key"):
        monkeypatch.setenv(VARIABLE, value)
        with pytest.raises(ImproperlyConfigured, match=f"{VARIABLE} must be an absolute path"):
            environment.get_directory_or_url(VARIABLE)
