"""Dry runs: the checks and results of a write, with nothing stored.

A result that is not `replayed` has an id that will never exist, so it must not reach a partner.
"""

from collections.abc import Callable, Iterable
from functools import partial

from django.db import transaction

from broker.core.actors import Caller
from broker.core.batches import BatchItemResult, WriteResult, process_batch
from broker.core.models import PartnerRelationship
from broker.core.problems import Problem
from outcomes.rules import minimisation
from outcomes.rules.items import DraftInput, OutcomeInput, parse_draft
from outcomes.rules.participants import (
    check_confirming_organizations,
    check_participants,
    make_unknown_relationship_error,
)
from outcomes.services.append import AppendRequest, append_outcomes
from outcomes.services.references import create_references

_ACCEPTED_DRAFT = WriteResult("", "", replayed=False)


def check_references(caller: Caller, bodies: Iterable[object]) -> list[BatchItemResult]:
    """Return the results of `create_references`, and roll it back."""
    with transaction.atomic():
        results = create_references(caller, bodies)
        transaction.set_rollback(True)
    return results


def check_outcomes(
    caller: Caller,
    bodies: Iterable[object],
    *,
    parse: Callable[[object], OutcomeInput],
    allow_drafts: bool = False,
) -> list[BatchItemResult]:
    """Return the results that writing `bodies`, each validated by `parse`, would have now.

    With `allow_drafts`, a body that has `partnerRelationshipId` is checked as the first record of
    a reference that does not exist yet.
    """

    def parse_item(body: object) -> OutcomeInput | DraftInput:
        is_draft = isinstance(body, dict) and body.get("partnerRelationshipId") is not None
        return parse_draft(body) if allow_drafts and is_draft else parse(body)

    return process_batch(bodies, parse=parse_item, write=partial(_check_items, caller))


def _check_items(caller: Caller, items: list[OutcomeInput | DraftInput]) -> list[BatchItemResult]:
    drafts = [item for item in items if isinstance(item, DraftInput)]
    others = [item for item in items if not isinstance(item, DraftInput)]
    draft_results = iter(_check_drafts(caller.organization_id, drafts) if drafts else ())
    other_results = iter(_check_against_chains(caller, others) if others else ())
    return [next(draft_results if isinstance(i, DraftInput) else other_results) for i in items]


def _check_against_chains(caller: Caller, items: list[OutcomeInput]) -> list[BatchItemResult]:
    """Bypass the group committer: a real request must never see a dry run's records."""
    while True:
        [results] = append_outcomes([AppendRequest(caller, items)], dry_run=True)
        if results is not None:
            return results


def _check_drafts(organization_id: str, drafts: list[DraftInput]) -> list[BatchItemResult]:
    relationships = PartnerRelationship.objects.filter(
        id__in={draft.relationship_id for draft in drafts}, organizations=organization_id
    ).prefetch_related("organizations")
    with_members = {
        relationship.id: (relationship, [member.id for member in relationship.organizations.all()])
        for relationship in relationships
    }
    return [
        _check_draft(draft, organization_id, *with_members[draft.relationship_id])
        if draft.relationship_id in with_members
        else make_unknown_relationship_error()
        for draft in drafts
    ]


def _check_draft(
    draft: DraftInput, organization_id: str, relationship: PartnerRelationship, members: list[str]
) -> BatchItemResult:
    participant_ids = draft.participant_ids or members
    try:
        check_participants(participant_ids, caller_id=organization_id, member_ids=members)
        check_confirming_organizations(draft.item.content, participant_ids)
        minimisation.reject_undisclosed(
            draft.item.sensitive_matches, relationship.disclose, relationship.allowed_keys
        )
    except Problem as problem:
        return problem.with_traceback(None)
    return _ACCEPTED_DRAFT
