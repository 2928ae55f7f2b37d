"""Redacted chains under `verify_ledger`, `verify_bundle`, the manual's script and the client."""

import copy

import pytest
from django.core.management import call_command
from django.db import connection

from broker.checkpoints import jose, services, signing
from broker.core.canonical import to_canonical_fragment, to_canonical_json
from outcome_broker_client import verify_chain
from outcome_broker_client.errors import VerificationError
from outcomes.models import RedactedVersion, Redaction
from tests.support.client import create_client
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.partner import get_error_summary
from tests.support.redactions import create_named_chain, redact_record
from tests.verification.test_bundles import UNTRUSTED_KEY, Auditor, decode_payload, get_bundle


@pytest.fixture
def chain(relationship, shipper, carrier):
    chain = create_named_chain(shipper)
    redact_record(chain.first["id"])
    services.create_checkpoint()
    return chain


@pytest.fixture
def create_auditor(chain, shipper, tmp_path, capsys, monkeypatch):
    def create():
        token = get_bundle(shipper, chain.reference.id).raise_for_status().text
        return Auditor(tmp_path, token, capsys, monkeypatch)

    return create


def sign_token(payload, kind, key=None):
    text = to_canonical_json(to_canonical_fragment(payload))
    return jose.sign_jws(text, key or signing.get_signing_key(), kind=kind)


def assert_verified_by_all(auditor, partner, chain):
    assert auditor.run_command().endswith("Text is redacted in 2 of them.")
    assert auditor.run_script().startswith("Verified: 2 records")
    with create_client(partner) as client:
        history = client.get_history(chain.reference.id)
        assert verify_chain(history, client.get_signing_keys()) == chain.head["digest"]


def test_every_checker_accepts_the_chain_and_rejects_each_forgery(chain, shipper, create_auditor):
    auditor = create_auditor()
    assert_verified_by_all(auditor, shipper, chain)
    bundle, keys = decode_payload(auditor.token), shipper.get("/.well-known/jwks.json").json()
    first, head = bundle["records"]
    notice, statement = head["redaction"], decode_payload(head["redaction"]["statement"])
    with pytest.raises(VerificationError, match="get_signing_keys"):
        verify_chain(bundle["records"])

    for forged_head in [
        head | {"status": "cancelled"},
        head | {"digest": first["digest"]},
        head | {"redaction": first["redaction"]},
        head | {"redaction": notice | {"pointers": []}},
        head
        | {"redaction": notice | {"statement": sign_token(statement, "redaction", UNTRUSTED_KEY)}},
        head | {"redaction": notice | {"statement": sign_token(statement, "certificate")}},
        {name: value for name, value in head.items() if name != "redaction"},
    ]:
        records = copy.deepcopy([first, forged_head])
        auditor.save(sign_token(bundle | {"records": records}, "bundle").encode())
        assert auditor.run_command().endswith("record 2 does not match its digest.")
        assert auditor.run_script().startswith("NOT verified")
        with pytest.raises(VerificationError):
            verify_chain(records, keys)


def test_statement_verifies_after_its_key_is_replaced_and_revoked(
    chain, shipper, create_auditor, settings, tmp_path
):
    old_key_id = signing.get_signing_key().kid
    old_history = shipper.list(f"/execution-references/{chain.reference.id}/outcomes")
    (old_key_file := tmp_path / "old-key").write_text(settings.BROKER_SIGNING_KEY)
    settings.BROKER_SIGNING_KEY = "second-" * 8

    call_command("rotate_signing_key", "--old-key", old_key_file)
    assert_verified_by_all(create_auditor(), shipper, chain)
    call_command("revoke_signing_key", old_key_id)

    assert_verified_by_all(create_auditor(), shipper, chain)
    with pytest.raises(VerificationError, match="no statement that is signed"):
        verify_chain(old_history, shipper.get("/.well-known/jwks.json").json())
    assert_intact()


def test_verify_ledger_reports_each_change_to_a_redaction(chain, shipper):
    head = f"WHERE outcome_id = '{chain.head['id']}'"
    version_changes = {
        f"DELETE FROM redacted_version {head}": "A redaction of it was removed",
        "DELETE FROM redacted_version WHERE outcome_id IS NULL": "A redaction of it was removed",
        f"UPDATE redacted_version SET document = replace(document, 'dock', 'gate') {head}": "text",
        f"UPDATE redacted_version SET correction_reason = 'Other.' {head}": "correction_reason",
        f"UPDATE redacted_version SET summary = '{{}}' {head}": "edited: summary",
        f"UPDATE redacted_version SET search_terms = '{{}}' {head}": "edited: search_terms",
        f"UPDATE redacted_version SET statement = 'e30.e30.e30' {head}": "Its statement",
    }
    request_changes = dict.fromkeys(
        [
            "DELETE FROM redaction",
            "UPDATE redaction SET reason = 'Other.'",
            "UPDATE redaction SET hidden_texts = '{}'",
            "UPDATE redaction SET decided_by = 'staff:other'",
        ],
        "do not match the audit log",
    )

    for sql, expected in (version_changes | request_changes).items():
        table = "redacted_version" if sql in version_changes else "redaction"
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT json_agg(t)::text FROM {table} t")
            (saved_rows,) = cursor.fetchone()
        tamper_with_rows(sql)
        assert contains_all_terms(find_violations(), expected), sql
        if sql in version_changes:
            response = get_bundle(shipper, chain.reference.id)
            assert get_error_summary(response)[1] == "chain-damaged", sql
        restore_rows(table, saved_rows)

    assert find_violations() == []


def restore_rows(table, rows_json):
    [model] = (m for m in (Redaction, RedactedVersion) if m._meta.db_table == table)
    columns = ", ".join(f.column for f in model._meta.concrete_fields if not f.generated)
    if model.objects.exists():
        tamper_with_rows(f"DELETE FROM {table}")
    tamper_with_rows(
        f"INSERT INTO {table} ({columns})"
        f" SELECT {columns} FROM json_populate_recordset(NULL::{table}, %s)",
        rows_json,
    )
