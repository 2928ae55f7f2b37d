"""Revoking a replaced signing key: its bundles stop verifying, and the ledger still does."""

import json

import jwt
import pytest
from django.core.management import CommandError, call_command, load_command_class
from django.db import IntegrityError

from broker.checkpoints import jose, signing
from broker.checkpoints import services as checkpoint_services
from broker.checkpoints.models import Checkpoint
from broker.core.canonical import to_canonical_fragment, to_canonical_json
from broker.core.models import AuditEntry
from broker.retention.models import Certificate
from broker.verification import services as verification_services
from tests.support.browser import assert_accessible
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.outcomes import OutcomeFactory
from tests.support.partner import get_error_summary
from tests.support.retention import create_expired_chain, dispose_of_targets
from tests.verification.test_bundles import Auditor, decode_payload, get_bundle
from tests.verification.test_checkpoints import decode_with_jwks, fetch_jwks


@pytest.fixture
def replace_key(settings, tmp_path):
    """Rotate to `secret`, and return the private key that was replaced."""

    def rotate(secret="second-" * 8):
        replaced_key = signing.get_signing_key()
        (old_key_file := tmp_path / "old-key").write_text(settings.BROKER_SIGNING_KEY)
        settings.BROKER_SIGNING_KEY = secret
        call_command("rotate_signing_key", "--old-key", old_key_file)
        return replaced_key

    return rotate


@pytest.fixture
def certificate(relationship):
    dispose_of_targets(create_expired_chain(relationship))
    return Certificate.objects.get()


def revoke_key(key, *options):
    call_command("revoke_signing_key", *options, key.kid)


def get_published_key_ids():
    return [key["kid"] for key in fetch_jwks()["keys"]]


def forge_checkpoint(checkpoint, key, **changes):
    payload = to_canonical_json(to_canonical_fragment(decode_payload(checkpoint.jws) | changes))
    token = jose.sign_jws(payload, key, kind="checkpoint")
    tamper_with_rows(
        "UPDATE checkpoint SET jws = %s WHERE position = %s", token, checkpoint.position
    )


def test_bundles_of_a_revoked_key_stop_verifying(
    chain, shipper, replace_key, tmp_path, capsys, monkeypatch
):
    old_bundle = get_bundle(shipper, chain.id).text
    old_key = replace_key()
    auditor = Auditor(tmp_path, old_bundle, capsys, monkeypatch)
    assert auditor.run_command().startswith("The bundle is intact")
    assert auditor.run_script().startswith("Verified")
    old_jwks = fetch_jwks()

    revoke_key(old_key)

    assert get_published_key_ids() == [signing.get_signing_key().kid]
    with pytest.raises(KeyError):  # Any JOSE library, without knowing of revocation.
        decode_with_jwks(old_bundle)
    for jwks in (fetch_jwks(), fetch_jwks() | {"keys": old_jwks["keys"]}):
        auditor.save(keys=json.dumps(jwks).encode())
        assert "was revoked" in auditor.run_command()
        assert "NOT verified: its key was revoked" in auditor.run_script()
        auditor.save(get_bundle(shipper, chain.id).content, json.dumps(jwks).encode())
        assert auditor.run_command().startswith("The bundle is intact")
        assert auditor.run_script().startswith("Verified")


def test_ledger_verifies_through_successive_revocations(
    chain, certificate, shipper, replace_key, tmp_path, capsys
):
    (saved_file := tmp_path / "kept.json").write_text(shipper.get("/checkpoints/latest").text)
    stored_tokens = set(Checkpoint.objects.values_list("jws", flat=True))

    for secret in ("second-" * 8, "third-" * 8):
        revoke_key(replace_key(secret))
        OutcomeFactory(reference__relationship=chain.reference.relationship)
        assert_intact()
        call_command("verify_ledger", "--checkpoint", saved_file)
        assert "It holds the kept checkpoint" in capsys.readouterr().out
        assert get_bundle(shipper, chain.id).status_code == 200

    assert len(fetch_jwks()["revokedKeyIds"]) == 2
    assert stored_tokens < set(Checkpoint.objects.values_list("jws", flat=True))
    assert Certificate.objects.get().jws == certificate.jws
    assert AuditEntry.objects.filter(action="signing-key.revoked").count() == 2


def test_portal_serves_certificates_that_the_published_keys_verify(
    certificate, compliance, replace_key, new_page
):
    revoke_key(old_key := replace_key())

    downloaded = compliance.get(f"/admin/compliance/certificates/{certificate.id}.jws").text
    (row,) = compliance.export("/admin/retention/certificate/")
    for token in (downloaded, row["Signed certificate"]):
        assert decode_with_jwks(token) == decode_payload(certificate.jws)
    assert "checked just now" in compliance.read(f"/admin/retention/certificate/{certificate.id}/")
    page = new_page(compliance)
    page.goto("/admin/verification/")
    assert "Revoked" in page.get_by_role("listitem").filter(has_text=old_key.kid).inner_text()
    assert_accessible(page)


def test_revoked_key_cannot_forge_a_checkpoint_or_certificate(
    chain, certificate, shipper, compliance, replace_key
):
    revoke_key(leaked_key := replace_key())
    checkpoint = Checkpoint.objects.filter(last_event__gt=0).earliest("position")
    forged_payload = to_canonical_json(
        to_canonical_fragment(decode_payload(certificate.jws) | {"period": "P1D"})
    )
    forged_certificate = jose.sign_jws(forged_payload, leaked_key, kind="certificate")

    forge_checkpoint(checkpoint, leaked_key, signedAt="2020-01-01T00:00:00Z")
    tamper_with_rows("UPDATE disposal_certificate SET jws = %s", forged_certificate)

    assert contains_all_terms(find_violations(), f"checkpoint {checkpoint.position}:", "revoked")
    assert contains_all_terms(find_violations(), f"certificate {certificate.id}:", "revoked")
    assert get_error_summary(get_bundle(shipper, chain.id))[1] == "chain-damaged"
    assert "does not hold" in compliance.read(f"/admin/retention/certificate/{certificate.id}/")


@pytest.mark.parametrize("forgery", ["own signature", "another payload"])
def test_forged_countersignature_is_not_trusted(chain, replace_key, forgery):
    revoke_key(leaked_key := replace_key())
    token = checkpoint_services.get_latest_checkpoint().jws
    if forgery == "own signature":
        token = Checkpoint.objects.earliest("position").jws
        assert jwt.get_unverified_header(token)["kid"] == leaked_key.kid

    tamper_with_rows("UPDATE countersignature SET jws = %s", token)

    assert contains_all_terms(
        find_violations(), f"checkpoint {Checkpoint.objects.earliest('position').position}:"
    )


def test_removed_or_inserted_revocation_is_reported(chain, replace_key):
    revoke_key(first_key := replace_key())
    second_key = replace_key("third-" * 8)
    with pytest.raises(IntegrityError, match="append-only"):
        signing.KeyRevocation.objects.all().delete()

    tamper_with_rows("UPDATE key_revocation SET key_id = %s", second_key.kid)

    assert contains_all_terms(find_violations(), first_key.kid, "revocation was removed")
    assert contains_all_terms(find_violations(), second_key.kid, "audit log does not have")


def test_damaged_ledger_stops_the_revocation_unless_allowed(chain, replace_key, capsys):
    leaked_key = replace_key()
    first, forged, third, _ = Checkpoint.objects.order_by("position")
    forge_checkpoint(forged, leaked_key, previousHash="0" * 64)

    with pytest.raises(CommandError, match=r"not revoked.*--allow-damage"):
        revoke_key(leaked_key)
    assert f"checkpoint {forged.position}:" in capsys.readouterr().out
    assert leaked_key.kid in get_published_key_ids()

    revoke_key(leaked_key, "--allow-damage")

    assert leaked_key.kid not in get_published_key_ids()
    is_distrusted = [
        contains_all_terms(find_violations(), f"checkpoint {checkpoint.position}:", "revoked")
        for checkpoint in (first, forged, third)
    ]
    assert is_distrusted == [True, True, False]


def test_certificate_with_a_violation_is_not_countersigned(certificate, replace_key):
    leaked_key = replace_key()
    forged_payload = to_canonical_json(
        to_canonical_fragment(decode_payload(certificate.jws) | {"period": "P1D"})
    )
    forged = jose.sign_jws(forged_payload, leaked_key, kind="certificate")
    tamper_with_rows("UPDATE disposal_certificate SET jws = %s", forged)

    revoke_key(leaked_key, "--allow-damage")

    assert contains_all_terms(find_violations(), f"certificate {certificate.id}:", "revoked")
    assert not contains_all_terms(find_violations(), "checkpoint")


def test_change_made_after_the_verification_is_not_countersigned(chain, replace_key, monkeypatch):
    leaked_key = replace_key()
    checkpoint, execute_run = (
        Checkpoint.objects.earliest("position"),
        verification_services.execute_run,
    )

    def verify_then_forge(*args, **kwargs):
        execute_run(*args, **kwargs)
        forge_checkpoint(checkpoint, leaked_key, forged=True)

    monkeypatch.setattr(verification_services, "execute_run", verify_then_forge)
    revoke_key(leaked_key)

    assert contains_all_terms(find_violations(), f"checkpoint {checkpoint.position}:", "revoked")


def test_only_a_replaced_key_can_be_revoked_and_only_once(chain, replace_key):
    with pytest.raises(CommandError, match="run rotate_signing_key"):
        revoke_key(signing.get_signing_key())
    old_key = replace_key()
    with pytest.raises(CommandError, match=f"Replaced keys: {old_key.kid}"):
        revoke_key(jose.derive_private_key("another deployment"))
    revoke_key(old_key)
    with pytest.raises(CommandError, match="already revoked"):
        revoke_key(old_key)


@pytest.mark.parametrize("prefix", ["-", "--", "-v"])
def test_key_id_may_begin_with_a_hyphen(prefix):
    key_id = prefix.ljust(43, "A")
    parser = load_command_class("broker.verification", "revoke_signing_key").create_parser(
        "broker", "x"
    )

    options = parser.parse_args([key_id, "--allow-damage"])

    assert (options.key_id, options.allow_damage) == (key_id, True)
