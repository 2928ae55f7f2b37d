import json
import stat
import zipfile

import psycopg
import pytest
from django.conf import settings
from django.core.management import call_command
from django.core.management.base import CommandError

from broker.checkpoints import services
from tests.support.database import fetch_rows
from tests.support.effects import build_cancel_body, propose_cancel
from tests.support.installation import create_authenticated_client, get_error_line
from tests.support.outcomes import build_submission
from tests.support.partner import get_error_summary
from tests.support.processes import MANAGE, run_command

# Characters that COPY escapes, and its end-of-data marker.
COPY_SPECIAL_TEXT = "Zürich 東京\ttab\n\\.\nCOPY x FROM stdin;\n\\restrict"


@pytest.fixture
def backup(shipper, tmp_path):
    call_command("backup", file := tmp_path / "broker.backup")
    return file


def save_checkpoint(partner, file):
    services.create_checkpoint()
    file.write_text(partner.get("/checkpoints/latest").text)
    return file


def rewrite_backup(backup, change):
    with zipfile.ZipFile(backup) as old:
        members = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(copy := backup.with_name("rewritten"), "w") as new:
        new.writestr("manifest.json", members["manifest.json"])
        new.writestr("database.sql", change(members["database.sql"]))
    return copy


def test_older_backup_restores_on_new_installation(shipper, reference, billing, install, tmp_path):
    restored_outcome = shipper.submit(
        build_submission(reference, deduplicationKey=COPY_SPECIAL_TEXT)
    ).json()
    sent = propose_cancel(shipper, "sub-1")
    older_cursor = shipper.get("/events").json()["next"]
    older_checkpoint = save_checkpoint(shipper, tmp_path / "older.json")
    call_command("backup", backup := tmp_path / "broker.backup")
    lost = shipper.submit(build_submission(reference)).json()
    lost_effect = propose_cancel(shipper, "sub-2", "after-the-backup")
    newer_cursor = shipper.get("/events").json()["next"]
    newer_checkpoint = save_checkpoint(shipper, tmp_path / "newer.json")
    installation = install(BROKER_ACTIONS=billing.path)

    assert "paused" in installation.run_checked("restore", backup)

    installation.run_checked("resume")
    server = installation.serve()
    http = create_authenticated_client(
        server, {"clientId": str(shipper.client), "clientSecret": shipper.secret}
    )
    assert "is intact" in installation.run_checked(
        "verify_ledger", "--checkpoint", older_checkpoint
    )
    assert http.get(f"/execution-outcomes/{restored_outcome['id']}").json() == restored_outcome
    assert http.get(f"/execution-outcomes/{lost['id']}").status_code == 404
    assert http.get(f"/effects/{sent['id']}").json() == sent
    for _ in range(4):  # The newer cursor's position is used again.
        http.post(
            "/execution-outcomes", json=build_submission(reference, version=2)
        ).raise_for_status()
    assert len(http.get("/events", params={"after": older_cursor}).json()["items"]) == 4
    assert get_error_summary(http.get("/events", params={"after": newer_cursor})) == (
        410,
        "cursor-lost",
    )
    resent = build_cancel_body("sub-2", "after-the-backup")
    assert http.post("/effects", json=resent).json()["id"] == lost_effect["id"]
    assert len(billing.sent) == 2
    # The history has diverged since, and that rollback is the only violation.
    verified = installation.run("verify_ledger", "--checkpoint", newer_checkpoint)
    assert "rolled back" in verified.stdout
    assert "1 flaw." in verified.stdout
    assert "holds records" in get_error_line(installation.run("restore", backup))
    installation.run_checked("backup", backup)
    for secret in (backup, *(installation.data_directory / "keys").iterdir()):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600


def test_restore_into_a_database_that_was_only_started(backup, install, migrated_database):
    installation = install(DATABASE_URL=migrated_database)
    server = installation.serve(jobs=True)
    own_key = (installation.data_directory / "keys/secret").read_text()

    assert "Stop serve" in get_error_line(installation.run("restore", backup))
    server.stop()
    failing_backup = rewrite_backup(backup, lambda sql: sql + b"SELECT 1 / 0;\n")
    assert "division by zero" in get_error_line(installation.run("restore", failing_backup))
    assert fetch_rows(migrated_database, "SELECT id FROM organization") == []
    assert (installation.data_directory / "keys/secret").read_text() == own_key
    installation.run_checked("restore", backup)

    assert fetch_rows(migrated_database, "SELECT id FROM organization") == [("shipper",)]
    assert fetch_rows(migrated_database, "SELECT action FROM effect_pause") == [("*",)]
    keys = {file.read_text().strip() for file in (installation.data_directory / "keys").iterdir()}
    assert {own_key.strip(), settings.SECRET_KEY, settings.BROKER_SIGNING_KEY} <= keys


def test_restore_rejects_newer_backup_other_keys_and_foreign_tables(backup, empty_database):
    def get_restore_error(file, **variables):
        return get_error_line(
            run_command("restore", file, DATABASE_URL=empty_database, **variables)
        )

    newer = rewrite_backup(backup, lambda sql: sql.replace(b"0003_position_events", b"9999_future"))
    assert "newer version" in get_restore_error(newer)
    assert "BROKER_SECRET_KEY is not the key" in get_restore_error(
        backup, BROKER_SECRET_KEY="k" * 40
    )
    with psycopg.connect(empty_database) as connection:
        connection.execute("CREATE TABLE invoices AS SELECT 7 AS id")
    assert "another program's tables" in get_restore_error(backup)
    assert fetch_rows(empty_database, "SELECT id FROM invoices") == [(7,)]


def test_corrupt_file_is_rejected(backup):
    original = backup.read_bytes()
    middle = len(original) // 2
    flipped = original[:middle] + bytes([original[middle] ^ 1]) + original[middle + 1 :]
    for content in (b"", b"Dear diary", original[:middle], original[:-30], original[200:], flipped):
        backup.write_bytes(content)
        with pytest.raises(CommandError, match=r"is damaged|Cannot read"):
            call_command("restore", backup)
    with pytest.raises(CommandError, match="No such file"):
        call_command("restore", backup.with_name("missing"))


def test_backup_overwrites_only_a_backup_with_the_same_keys(backup, tmp_path):
    (notes := tmp_path / "notes").write_text("Keep me.")
    with zipfile.ZipFile(backup) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    manifest["keys"]["BROKER_SECRET_KEY"] = "another deployment's"
    with zipfile.ZipFile(foreign_backup := tmp_path / "anothers", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))

    for existing_path in (notes, foreign_backup, tmp_path):
        with pytest.raises(CommandError, match="Choose another name"):
            call_command("backup", existing_path)
    assert notes.read_text() == "Keep me."


def test_failed_backup_preserves_the_previous_file(backup):
    before = backup.read_bytes()
    size_limited_program = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", *MANAGE]

    assert "File too large" in get_error_line(
        run_command("backup", backup, program=size_limited_program)
    )

    assert backup.read_bytes() == before
    assert list(backup.parent.iterdir()) == [backup]
