"""Evidence bundles: export, and verification by `verify_bundle` and by the documented script."""

import base64
import json
import re
import runpy
import subprocess
import sys

import jwt
import pytest
from django.core.management import call_command

from broker.checkpoints import file_readers, jose, services, signing
from broker.core.canonical import compute_sha256, to_canonical_fragment, to_canonical_json
from broker.core.models import AuditEntry
from outcomes.services import evidence
from tests.support.evidence import tamper_with_rows
from tests.support.machine import ROOT
from tests.support.outcomes import OutcomeFactory
from tests.support.partner import Partner, create_http_client, get_error_summary
from tests.support.processes import run_command
from tests.support.retention import create_expired_chain, dispose_of_targets

(SCRIPT,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/evidence.md").read_text(), re.DOTALL)
UNTRUSTED_KEY = jose.derive_private_key("another deployment")


def get_bundle(partner, reference_id):
    return partner.get(f"/execution-references/{reference_id}/evidence")


def decode_payload(token):
    return jwt.decode(token, options={"verify_signature": False})


class Auditor:
    """A directory with a bundle, the broker's public keys and the script in docs/evidence.md."""

    def __init__(self, directory, token, capsys, monkeypatch):
        self.token, self.jwks = token, create_http_client().get("/.well-known/jwks.json").text
        self.bundle, self.keys, self.script = (
            directory / name for name in ("evidence.jws", "jwks.json", "check.py")
        )
        self.capsys, self.monkeypatch = capsys, monkeypatch
        self.script.write_text(SCRIPT)
        self.save()

    def save(self, bundle=None, keys=None):
        self.bundle.write_bytes(self.token.encode() if bundle is None else bundle)
        self.keys.write_bytes(self.jwks.encode() if keys is None else keys)

    def run_command(self):
        self.capsys.readouterr()
        try:
            call_command("verify_bundle", self.bundle, "--key", self.keys)
        except file_readers.InvalidFileError as error:
            return str(error)
        return self.capsys.readouterr().out.strip()

    def run_script(self):
        self.capsys.readouterr()
        self.monkeypatch.setattr(sys, "argv", ["check.py", str(self.bundle), str(self.keys)])
        try:
            runpy.run_path(str(self.script))
        except SystemExit as error:
            return error.code
        return self.capsys.readouterr().out.strip()


@pytest.fixture
def auditor(chain, shipper, tmp_path, capsys, monkeypatch):
    token = get_bundle(shipper, chain.id).raise_for_status().text
    return Auditor(tmp_path, token, capsys, monkeypatch)


def test_bundle_matches_the_api_responses_and_its_export_is_audited(chain, carrier):
    uncheckpointed = OutcomeFactory(corrects=chain.records[-1], status="disputed")

    response = get_bundle(carrier, chain.id)

    assert response.headers["Content-Type"] == "text/plain"
    assert f"evidence-{chain.id}.jws" in response.headers["Content-Disposition"]
    bundle = decode_payload(response.text)
    assert bundle["reference"] == carrier.get(f"/execution-references/{chain.id}").json()
    assert bundle["records"] == carrier.list(f"/execution-references/{chain.id}/outcomes")
    assert bundle["records"][-1]["id"] == str(uncheckpointed.id)
    entry = AuditEntry.objects.get(action="evidence.exported")
    assert (entry.actor, entry.target_id) == (str(carrier.caller.actor), chain.id)
    assert json.loads(entry.details) == {"records": 6, "sha256": compute_sha256(response.text)}


def test_bundle_requires_a_participant_with_the_scope(relationship, reference, shipper, outsider):
    unscoped, disposed = (
        Partner(shipper.id, scopes=["references:read"]),
        create_expired_chain(relationship),
    )
    dispose_of_targets(disposed)

    assert decode_payload(get_bundle(shipper, reference.id).text)["records"] == []
    assert get_bundle(unscoped, reference.id).status_code == 403
    assert get_error_summary(get_bundle(outsider, reference.id)) == (404, "not-found")
    assert get_error_summary(get_bundle(shipper, disposed.id)) == (410, "disposed")
    assert get_error_summary(get_bundle(outsider, disposed.id)) == (404, "not-found")


@pytest.mark.parametrize(("limit", "value"), [("MAX_RECORDS", 4), ("MAX_BYTES", 1000)])
def test_chain_over_a_limit_is_rejected_and_not_truncated(
    chain, shipper, monkeypatch, limit, value
):
    monkeypatch.setattr(evidence, limit, value)

    assert get_error_summary(get_bundle(shipper, chain.id))[1] == "chain-too-large"


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE execution_outcome SET document = replace(document, 'ended', 'began')",
        "UPDATE execution_reference SET external_refs = '[]', search_terms = '{}'",
        "DELETE FROM execution_outcome WHERE sequence = 4",
    ],
    ids=["record", "reference", "removed"],
)
def test_a_damaged_chain_is_not_signed(chain, shipper, sql):
    tamper_with_rows(sql)

    assert get_error_summary(get_bundle(shipper, chain.id))[1] == "chain-damaged"
    assert not AuditEntry.objects.filter(action="evidence.exported")


def test_the_command_needs_no_database_or_settings(auditor, chain, tmp_path):
    def run_verify_bundle():
        arguments = "verify_bundle", auditor.bundle, "--key", auditor.keys
        return run_command(*arguments, DATABASE_URL=None, BROKER_DATA_DIR=tmp_path / "data")

    result = run_verify_bundle()
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"The bundle is intact: 5 records of reference {chain.id}")
    auditor.bundle.unlink()
    result = run_verify_bundle()
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"Error: {auditor.bundle} cannot be read: No such file or directory.\n"
    assert not (tmp_path / "data").exists()


def test_documented_script_imports_no_broker_code(auditor, chain):
    command = [sys.executable, "-I", "-X", "importtime", "check.py", "evidence.jws", "jwks.json"]

    result = subprocess.run(command, cwd=auditor.script.parent, capture_output=True, text=True)

    assert result.stdout.startswith(f"Verified: 5 records of reference {chain.id}")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "jwt" in imported
    assert not imported & {"broker", "outcomes", "reconciliation", "django", "joserfc"}


def test_files_verify_in_any_encoding_and_line_wrapping(auditor):
    wrapped = "\r\n".join(re.findall(".{1,76}", auditor.token))
    pretty = json.dumps(json.loads(auditor.jwks), indent=2).replace("\n", "\r\n")

    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        for text in (f" {auditor.token}\r\n", wrapped):
            auditor.save(text.encode(encoding), pretty.encode(encoding))
            assert auditor.run_command().startswith("The bundle is intact: 5 records"), encoding
            assert auditor.run_script().startswith("Verified: 5 records"), encoding


def test_single_key_of_the_key_set_is_enough(auditor):
    (key,) = json.loads(auditor.jwks)["keys"]
    auditor.save(keys=json.dumps(key).encode())

    assert auditor.run_command().startswith("The bundle is intact")
    assert auditor.run_script().startswith("Verified")


def test_invalid_file_gives_a_one_line_error(auditor):
    header, payload, signature = auditor.token.split(".")
    bundle = decode_payload(auditor.token)
    text = to_canonical_json(to_canonical_fragment(bundle))

    def to_base64(text):
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    def sign_records(records):
        changed = to_canonical_json(to_canonical_fragment(bundle | {"records": records}))
        return jose.sign_jws(changed, signing.get_signing_key(), kind="bundle")

    first, *rest = bundle["records"]
    unsigned = to_base64(json.dumps(jwt.get_unverified_header(auditor.token) | {"alg": "none"}))
    invalid_bundles = {
        "": "is empty",
        "Dear auditor, é": "is not a whole signed bundle",
        auditor.jwks: "is not a whole signed bundle",
        auditor.token[:500]: "is not a whole signed bundle",
        f"{unsigned}.{payload}.": "is not a whole signed bundle",
        f"{to_base64('[]')}.{payload}.{signature}": "is not a whole signed bundle",
        auditor.token[:-6]: "changed or damaged",
        f"{header}.{to_base64(text.replace('ended', 'began'))}.{signature}": "changed or damaged",
        jose.sign_jws(text, UNTRUSTED_KEY, kind="bundle"): "not among the trusted keys",
        services.get_latest_checkpoint().jws: "is signed, but is not a bundle",
        sign_records([first | {"status": "cancelled"}, *rest]): "1 does not match its digest",
        sign_records(rest): "record 1 does not follow",
        sign_records([first, *rest[:-1]]): "its head is not the one",
        sign_records([]): "its head is not the one",
    }
    invalid_keys = ["{}", "[1]", '{"keys":[{"crv":"Ed25519"}]}', "<html>", auditor.token]
    cases = [(token.encode(), None, expected) for token, expected in invalid_bundles.items()]
    cases += [(None, keys.encode(), "holds no Ed25519 key") for keys in invalid_keys]
    cases += [(b"%PDF-1.7\n\xe2\xe3\xcf\xd3", None, "is not a text file")]

    for invalid_bundle, keys, expected in cases:
        auditor.save(invalid_bundle, keys)
        command, script = auditor.run_command(), auditor.run_script()
        assert command.startswith(f"{auditor.keys if keys else auditor.bundle} "), command
        assert expected in command
        assert script.startswith("NOT verified: "), expected
        assert "\n" not in command + script
