"""Creating checkpoints, verifying saved copies, and rotating the signing key."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
import rfc8785
from django.core.management import CommandError, call_command
from django.db import transaction

from broker.checkpoints import jose, services, signing
from broker.checkpoints.file_readers import InvalidFileError
from broker.checkpoints.jobs import CheckpointSigner
from broker.checkpoints.models import Checkpoint, SigningKey
from broker.core import audit, db
from broker.core.canonical import to_canonical_json
from broker.core.jobs import JobError
from broker.core.models import AuditEntry, Event
from broker.core.timestamps import format_time
from broker.verification.models import Verification
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.outcomes import OutcomeFactory
from tests.support.partner import SETUP_ACTOR, Partner, create_http_client, get_error_summary
from tests.support.processes import run_command
from tests.support.races import call_and_disconnect
from tests.support.retention import create_expired_chain, dispose_of_targets

NEW_SECRET, NEWER_SECRET = "new-" * 12, "newer-" * 8


def fetch_jwks():
    return create_http_client().get("/.well-known/jwks.json").raise_for_status().json()


def decode_with_jwks(token):
    """Verify `token` as a third party would, with a library other than the signer's."""
    key = jwt.PyJWKSet.from_dict(fetch_jwks())[jwt.get_unverified_header(token)["kid"]]
    return jwt.decode(token, key, algorithms=["EdDSA"])


def test_the_latest_checkpoint_is_signed_by_a_published_key(chain, outsider):
    latest = outsider.get("/checkpoints/latest").json()

    signed = decode_with_jwks(latest.pop("jws"))
    assert latest == {name: signed[name] for name in ("position", "hash", "signedAt")}
    assert (
        latest["position"]
        == Event.objects.count() + AuditEntry.objects.exclude(position=None).count()
    )
    (key,) = fetch_jwks()["keys"]
    assert key.keys() == {"kty", "crv", "x", "kid", "use", "alg"}
    assert create_http_client().get("/checkpoints/latest").status_code == 401
    assert (
        Partner("shipper", scopes=["outcomes:read"]).get("/checkpoints/latest").status_code == 403
    )


def build_leaf(kind, position, row):
    return kind + position.to_bytes(8) + hashlib.sha256(rfc8785.dumps(row)).digest()


def build_event_leaf(event):
    row = {"audienceId": str(event.audience_id), "ownerId": str(event.owner_id)}
    row |= {"type": event.type, "event": json.loads(event.document)}
    return build_leaf(b"e", event.position, row)


def build_entry_leaf(entry):
    row = {"id": str(entry.id), "at": format_time(entry.at), "details": json.loads(entry.details)}
    row |= {"actor": entry.actor, "action": entry.action, "reasonHash": entry.reason_hash}
    row |= {"targetType": entry.target_type, "targetId": entry.target_id}
    return build_leaf(b"a", entry.position, row)


def test_hash_matches_the_documented_algorithm(chain):
    audit.record_entry(SETUP_ACTOR, "odd", "text", '"\\\n\x1f\x7f/é😀\u2028', share=1e-7)
    services.create_checkpoint()
    previous = "0" * 64

    for checkpoint in Checkpoint.objects.order_by("position"):
        signed, leaves = decode_with_jwks(checkpoint.jws), []
        for member, model, build in [
            ("events", Event, build_event_leaf),
            ("auditEntries", AuditEntry, build_entry_leaf),
        ]:
            span = signed[member]["after"] + 1, signed[member]["last"]
            leaves += map(build, model.objects.filter(position__range=span).order_by("position"))
        assert signed["previousHash"] == previous
        previous = hashlib.sha256(bytes.fromhex(previous) + b"".join(leaves)).hexdigest()
        assert signed["hash"] == previous


def test_an_idle_ledger_gains_no_checkpoints_and_an_empty_one_verifies(db):
    assert_intact()

    assert services.create_checkpoint().position == 0
    assert Checkpoint.objects.count() == 1


def test_a_slow_transaction_is_covered_once_it_commits(chain):
    before = services.get_latest_checkpoint().position

    with ThreadPoolExecutor() as pool, transaction.atomic():
        slow = audit.record_entry(SETUP_ACTOR, "slow", "thing", 1)
        pool.submit(
            call_and_disconnect, lambda: audit.record_entry(SETUP_ACTOR, "quick", "thing", 2)
        ).result()
        assert (
            pool.submit(call_and_disconnect, services.create_checkpoint).result().position
            == before + 1
        )

    assert services.create_checkpoint().position == before + 2
    slow.refresh_from_db()
    assert slow.position == AuditEntry.objects.get(action="quick").position + 1
    assert_intact()


def test_concurrent_signers_and_writers_produce_one_checkpoint_chain(reference):
    def write_and_sign():
        for _ in range(4):
            audit.record_entry(SETUP_ACTOR, "busy", "thing", 1)
            OutcomeFactory(reference__relationship=reference.relationship)
            services.create_checkpoint()

    with ThreadPoolExecutor() as pool:
        for result in [pool.submit(call_and_disconnect, write_and_sign) for _ in range(3)]:
            result.result()

    assert_intact()
    assert (
        services.get_latest_checkpoint().position
        == Event.objects.count() + AuditEntry.objects.count()
    )


def test_a_backlog_is_signed_in_batches(chain, monkeypatch):
    monkeypatch.setattr(services, "BATCH_SIZE", 2)
    before = Checkpoint.objects.count()
    for _ in range(5):
        OutcomeFactory(reference__relationship=chain.reference.relationship)

    assert services.create_checkpoint().last_event == Event.objects.count()
    assert Checkpoint.objects.count() == before + 8  # Each chain has three events.
    assert_intact()


def test_checkpoint_larger_than_a_batch_still_verifies(chain, monkeypatch):
    for _ in range(5):
        OutcomeFactory(reference__relationship=chain.reference.relationship)
    services.create_checkpoint()

    monkeypatch.setattr(services, "BATCH_SIZE", 2)

    assert_intact()


def test_signing_takes_no_more_queries_for_more_events(reference, monkeypatch):
    def count_signing_queries(records):
        for _ in range(records):
            OutcomeFactory(reference=reference)
        results, query = [], db.execute_sql
        with monkeypatch.context() as patch:
            patch.setattr(
                db, "execute_sql", lambda *args: results.append(query(*args)) or results[-1]
            )
            services.create_checkpoint()
        return len(results), sum(map(len, results))

    assert count_signing_queries(1) == count_signing_queries(10)


def test_command_reads_a_saved_checkpoint_in_any_format(chain, shipper, tmp_path, capsys):
    saved_checkpoint, response = tmp_path / "kept.json", shipper.get("/checkpoints/latest")
    pretty = json.dumps(response.json(), indent=2).replace("\n", "\r\n")

    for saved in (
        pretty.encode("utf-8-sig"),
        pretty.encode("utf-16"),
        response.json()["jws"].encode(),
    ):
        saved_checkpoint.write_bytes(saved)
        call_command("verify_ledger", "--checkpoint", saved_checkpoint)
        assert capsys.readouterr().out.endswith(
            f"It holds the kept checkpoint of {response.json()['signedAt']}.\n"
            "The ledger is intact.\n"
        )

    untrusted_token = jose.sign_jws(
        to_canonical_json(response.json()), jose.derive_private_key("other"), kind="checkpoint"
    )
    for text, expected in {
        response.text[:90]: "is not a whole signed checkpoint",
        json.dumps(fetch_jwks()): "is not a whole signed checkpoint",
        json.dumps(response.json() | {"position": 1}): "so it was changed",
        untrusted_token: "not among the trusted keys",
        shipper.get(f"/execution-references/{chain.id}/evidence").text: "is not a checkpoint",
    }.items():
        saved_checkpoint.write_text(text)
        with pytest.raises(InvalidFileError, match=expected):
            call_command("verify_ledger", "--checkpoint", saved_checkpoint)


def test_command_prints_each_violation_and_exits_with_1(chain):
    tamper_with_rows("DELETE FROM execution_outcome WHERE sequence = 2")

    result = run_command("verify_ledger")

    assert (result.returncode, result.stderr) == (1, "")
    violation, checked, verdict = result.stdout.splitlines()
    assert contains_all_terms([violation], chain.records[1].id, "removed")
    assert checked.startswith("Checked 1 reference, 4 outcomes, 0 effects, ")
    assert verdict == "The ledger is damaged: 1 flaw."
    assert Verification.objects.get().state == "damaged"


@pytest.fixture
def rotate_key(settings, tmp_path):
    """Set a new secret and run the command, with the old one as Notepad would save it."""

    def run(secret, option="--old-key", proof=None):
        path = tmp_path / "old"
        path.write_text(f"{proof or settings.BROKER_SIGNING_KEY}\r\n", encoding="utf-8-sig")
        settings.BROKER_SIGNING_KEY = secret
        call_command("rotate_signing_key", option, path)

    return run


def test_tokens_of_replaced_keys_still_verify(chain, relationship, shipper, rotate_key):
    bundle_url = f"/execution-references/{chain.id}/evidence"
    dispose_of_targets(create_expired_chain(relationship))
    old_bundle, saved_checkpoint = (
        shipper.get(bundle_url).text,
        decode_with_jwks(services.create_checkpoint().jws),
    )

    rotate_key(NEW_SECRET)
    OutcomeFactory(corrects=chain.records[-1])
    rotate_key(NEWER_SECRET, "--old-jwks", json.dumps(fetch_jwks()))

    newest, *older = (key["kid"] for key in fetch_jwks()["keys"])
    new_bundle = shipper.get(bundle_url).text
    assert len(older) == 2
    assert [jwt.get_unverified_header(token)["kid"] for token in (old_bundle, new_bundle)] == [
        older[-1],
        newest,
    ]
    assert jwt.get_unverified_header(services.get_latest_checkpoint().jws)["kid"] == newest
    assert [len(decode_with_jwks(token)["records"]) for token in (old_bundle, new_bundle)] == [5, 6]
    assert find_violations(saved_checkpoint) == []
    assert AuditEntry.objects.filter(action="signing-key.rotated").count() == 2


def test_rotation_requires_an_unused_key_and_the_current_one(chain, rotate_key, settings):
    first = settings.BROKER_SIGNING_KEY

    with pytest.raises(CommandError, match="already the key in use"):
        rotate_key(first)
    with pytest.raises(CommandError, match="not the key that this database signs with"):
        rotate_key(NEW_SECRET, proof="a guess")
    with pytest.raises(signing.SigningKeyMismatchError, match="run rotate_signing_key"):
        call_command("verify_ledger")
    rotate_key(NEW_SECRET, proof=first)
    with pytest.raises(CommandError, match="has been used before"):
        rotate_key(first)
    assert SigningKey.objects.count() == 2


def test_a_process_left_with_the_old_key_signs_nothing(chain, shipper, rotate_key, settings):
    old = settings.BROKER_SIGNING_KEY
    rotate_key(NEW_SECRET)
    settings.BROKER_SIGNING_KEY, latest = old, services.get_latest_checkpoint()
    OutcomeFactory(corrects=chain.records[-1])

    with pytest.raises(JobError, match="signing key was replaced"):
        CheckpointSigner().sign_checkpoints()

    assert services.get_latest_checkpoint() == latest
    assert get_error_summary(shipper.get(f"/execution-references/{chain.id}/evidence")) == (
        503,
        "unavailable",
    )


def test_replaced_key_cannot_sign_a_checkpoint_or_add_a_key(chain, rotate_key):
    leaked = signing.get_signing_key()
    rotate_key(NEW_SECRET)
    latest, jwks = services.get_latest_checkpoint(), json.dumps(fetch_jwks())
    forged = jose.sign_jws(
        to_canonical_json(decode_with_jwks(latest.jws)), leaked, kind="checkpoint"
    )
    tamper_with_rows("UPDATE checkpoint SET jws = %s WHERE position = %s", forged, latest.position)

    assert contains_all_terms(
        find_violations(), f"checkpoint {latest.position}:", "had been replaced"
    )
    OutcomeFactory(corrects=chain.records[-1])
    with pytest.raises(JobError, match="had been replaced"):
        CheckpointSigner().sign_checkpoints()
    assert services.get_latest_checkpoint() == latest

    forged_row = signing.KeyList([jose.get_public_jwk(leaked)] * 3, retired={}).to_row(leaked)
    forged_row.key_id = "planted"
    forged_row.save(force_insert=True)
    with pytest.raises(CommandError, match="not the key that this database signs with"):
        rotate_key(NEWER_SECRET, "--old-jwks", jwks)
