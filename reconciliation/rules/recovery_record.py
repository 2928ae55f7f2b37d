"""The record, with a closed schema, from which another process can recover an effect."""

from datetime import datetime
from typing import Literal

import orjson
from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from broker.core.integrity import is_digest_valid
from broker.core.timestamps import format_time

# The record's members, in the order of its text. Names and order are part of every stored digest.
_EFFECT_COLUMN_BY_MEMBER = {
    "effectId": "id",
    "organizationId": "organization_id",
    "action": "action",
    "subjectKey": "subject_id",
    "inputDigest": "input_digest",
}
_STORED_MEMBERS = (
    *("onBehalfOfDigest", "claimsDigest", "verifierName", "verifierVersion", "verifierDigest"),
    "dispatchDeadline",
)


class InvalidRecordError(Exception):
    """A stored recovery record does not match its schema, its digest or its effect."""


class DurableRecoveryRecordV2(BaseModel):
    """Contains only ids, keyed hashes and times: no secret, URL or personal data."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, alias_generator=to_camel)

    record_version: Literal[2]
    effect_id: str
    organization_id: str
    action: str
    subject_key: str
    input_digest: str
    on_behalf_of_digest: str | None
    claims_digest: str
    verifier_name: str
    verifier_version: int
    verifier_digest: str
    dispatch_deadline: AwareDatetime


def build_compact_record(
    *,
    on_behalf_of_digest: str | None,
    claims_digest: str,
    verifier_name: str,
    verifier_version: int,
    verifier_digest: str,
    dispatch_deadline: datetime,
) -> str:
    """Return the form to store: a JSON array of the members that the effect's row does not have."""
    verifier = verifier_name, verifier_version, verifier_digest
    values = on_behalf_of_digest, claims_digest, *verifier, format_time(dispatch_deadline)
    return orjson.dumps(values).decode()


def expand_record(document: str, effect: object) -> str:
    """Return the text that the digest covers, from the stored `document` and its `effect`.

    Any `document` that `build_compact_record` cannot have returned is that text already: it is a
    record of an earlier release, or a damaged one, which `parse_recovery_record` rejects.
    """
    try:
        values = orjson.loads(document)
        stored_members = dict(zip(_STORED_MEMBERS, values, strict=True))
    except ValueError, TypeError:
        return document
    if type(values) is not list or orjson.dumps(values).decode() != document:
        return document
    shared = {name: getattr(effect, column) for name, column in _EFFECT_COLUMN_BY_MEMBER.items()}
    return orjson.dumps({"recordVersion": 2, **shared, **stored_members}).decode()


def parse_recovery_record(text: str, *, digest: str, effect_id: str) -> DurableRecoveryRecordV2:
    """Parse `text`. Raises `InvalidRecordError` unless it matches `digest` and `effect_id`."""
    try:
        record = DurableRecoveryRecordV2.model_validate_json(text)
    except ValidationError as error:
        raise InvalidRecordError("The record is not a valid DurableRecoveryRecordV2.") from error
    if not is_digest_valid(text, digest):
        raise InvalidRecordError("The record does not match its stored digest.")
    if record.effect_id != effect_id:
        raise InvalidRecordError("The record's effectId is that of another effect.")
    return record
