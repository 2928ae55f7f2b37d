"""A participant's confirmation or dispute: a correction that the server builds from the head."""

from dataclasses import replace
from typing import Any

import orjson

from broker.core.canonical import to_canonical_fragment
from broker.core.schemas import validate_schema
from outcomes.rules import minimisation
from outcomes.rules.confirmations import CONFIRMATION_FIELD
from outcomes.rules.items import CONTENT_FIELDS, OutcomeInput
from outcomes.rules.schemas import FREE_FORM_FIELDS, NewConfirmation
from outcomes.rules.search import build_search_terms

CONFIRMATION_REASON_CODES = {"confirmed": "participant-confirmed", "disputed": "dispute-raised"}


def parse_confirmation(data: object, *, outcome_id: str, organization_id: str) -> OutcomeInput:
    """Validate `data` as the confirmation of `outcome_id` by `organization_id`.

    The result's `content` has only the fields that a replay must match, until `copy_head`. Only
    `reason` is scanned: the head's text was accepted already, perhaps under another policy.
    """
    body = validate_schema(NewConfirmation, data, is_secret=minimisation.is_sensitive_text)
    reason = body.reason
    matches = minimisation.find_sensitive_data({"correctionReason": reason}) if reason else []
    if body.status == "confirmed":
        reason = " ".join(filter(None, [f"Confirmed by {organization_id}.", reason]))
    content = {
        CONFIRMATION_FIELD: body.status,
        "deduplicationKey": body.deduplication_key,
        "supersedes": outcome_id,
        "correctionReason": reason,
        "correctionReasonCode": CONFIRMATION_REASON_CODES[body.status],
    }
    return OutcomeInput(
        reference_id=None,
        supersedes=outcome_id,
        key=body.deduplication_key,
        status=body.status,
        version=body.observed_outcome_version,
        content=content,
        sensitive_matches=matches,
        search_terms=[],
        confirmation=body,
    )


def copy_head(item: OutcomeInput, head_document: str, *, by: str, at: str) -> OutcomeInput:
    """Return the confirmation `item` as a whole correction of `head_document`.

    Only the entry of the organization `by` changes, with `at` as the time of a confirmation; and
    for a dispute, the status.
    """
    head, own_status = orjson.loads(head_document), item.content[CONFIRMATION_FIELD]
    content = {field: head[field] for field in CONTENT_FIELDS} | item.content
    for field in FREE_FORM_FIELDS:
        content[field] = to_canonical_fragment(content[field])
    own_entry: dict[str, Any] = {"organizationId": by, "status": own_status}
    if own_status == "confirmed":
        own_entry["confirmedAt"] = at
    else:
        content["status"] = "disputed"
    entries = {entry["organizationId"]: entry for entry in head["participantConfirmations"] or ()}
    content["participantConfirmations"] = [*(entries | {by: own_entry}).values()]
    terms = build_search_terms(item.key, content["externalExecutionRefs"])
    return replace(item, status=content["status"], content=content, search_terms=terms)
