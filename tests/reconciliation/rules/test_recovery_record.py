"""The compact stored form of a recovery record, and the text that its digest covers."""

from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import UUID

import pytest

from reconciliation.rules.recovery_record import (
    DurableRecoveryRecordV2,
    build_compact_record,
    expand_record,
)

EFFECT = SimpleNamespace(
    id=UUID(int=1), organization_id='Mü"ller', action="cancel", subject_id="s", input_digest="i"
)
COMPACT = '[null,"c","cancelled",1,"v","2026-08-02T12:00:00.000120Z"]'
# Stored digests depend on these exact bytes.
EXPANDED = (
    '{"recordVersion":2,"effectId":"00000000-0000-0000-0000-000000000001",'
    '"organizationId":"Mü\\"ller","action":"cancel","subjectKey":"s","inputDigest":"i",'
    '"onBehalfOfDigest":null,"claimsDigest":"c","verifierName":"cancelled","verifierVersion":1,'
    '"verifierDigest":"v","dispatchDeadline":"2026-08-02T12:00:00.000120Z"}'
)


def test_compact_record_expands_to_the_text_of_the_closed_schema():
    document = build_compact_record(
        on_behalf_of_digest=None,
        claims_digest="c",
        verifier_name="cancelled",
        verifier_version=1,
        verifier_digest="v",
        dispatch_deadline=datetime(2026, 8, 2, 12, microsecond=120, tzinfo=UTC),
    )

    assert document == COMPACT
    assert expand_record(document, EFFECT) == EXPANDED
    record = DurableRecoveryRecordV2.model_validate_json(EXPANDED)
    assert record.model_dump_json(by_alias=True) == EXPANDED


@pytest.mark.parametrize(
    "document",
    [EXPANDED, COMPACT + " ", COMPACT[:-1], "[]", "[1,2,3,4,5,6,7]", '"abcdef"', "1", ""],
)
def test_any_other_document_is_returned_unchanged(document):
    assert expand_record(document, EFFECT) == document
