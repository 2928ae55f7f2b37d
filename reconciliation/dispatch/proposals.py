"""A proposal, and everything that is computed from it without the database."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated

import orjson
import rfc8785
from pydantic import Field, JsonValue, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from broker.core.actors import Actor, Caller
from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.ids import generate_id
from broker.core.schemas import DeduplicationKey, Id, Name, Schema
from outcomes.rules.schemas import ExternalRef
from reconciliation import external_refs, hashes, host_clock, repository
from reconciliation.actions.catalog import Action, Catalog
from reconciliation.actions.request_validation import detect_definition_errors
from reconciliation.dispatch.providers import ProviderRequest, get_provider_client
from reconciliation.external_refs import MAX_EXTERNAL_REFS
from reconciliation.models import DataLoss
from reconciliation.plugins import Request
from reconciliation.repository import EffectRows, NewEffect, Row
from reconciliation.rules.admission import Errors, Refusal, is_same_change
from reconciliation.rules.claims import TEMPLATE_KEY
from reconciliation.rules.enums import Outcome, Reason
from reconciliation.rules.recovery_record import build_compact_record, expand_record
from reconciliation.specs import outputs
from reconciliation.specs.inputs import build_input_error
from reconciliation.specs.requests import RequestDefinitionError
from reconciliation.specs.templates import InvalidInputError, format_scalar

# The time to write the result after the provider's and the verifier's timeouts have expired.
GRACE_SECONDS = 3


def _validate_json(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    if value is None:
        raise ValueError("This field is required.")
    try:
        return validate(value)
    except ValidationError:
        # pydantic's error locations include union member names, which a JSON pointer must not.
        raise ValueError("Use only dicts, lists, strings, numbers, booleans and None.") from None


class Proposal(Schema):
    action: Name
    input: Annotated[JsonValue, WrapValidator(_validate_json)]
    deduplication_key: DeduplicationKey
    execution_reference_id: Id | None = None
    on_behalf_of: Name | None = None
    follows: Id | None = None
    external_refs: Annotated[list[ExternalRef], Field(max_length=MAX_EXTERNAL_REFS)] | None = None

    def dump_external_refs(self) -> list[dict[str, str]]:
        return [ref.model_dump() for ref in self.external_refs or ()]


@dataclass(frozen=True, slots=True)
class ApprovalGrant:
    """An approver's decision, which commits with the effect that it makes, or not at all.

    `data_loss` is a restore or failover that may have lost an earlier approval of the proposal.
    """

    proposal_id: str
    approver: Actor
    reason: str
    preview_digest: str
    data_loss: DataLoss | None


@dataclass(slots=True)
class PreparedProposal:
    """A proposal with its id, digests, subject and rendered templates."""

    caller: Caller
    proposal: Proposal
    action: Action | None
    request: Request
    input_text: str
    input_digest: str
    repeat_digest: str
    request_digest: str
    subject: str | None = None
    # Admission locks `folded_key`, and sets `subject_key` to it or to a case variant's key.
    folded_key: str | None = None
    subject_key: str | None = None
    subject_values: list[str] = field(default_factory=list)
    claims: dict[str, str] = field(default_factory=dict)
    refusal: Refusal | None = None
    # If set, only a replay gets a result.
    definition_error: RequestDefinitionError | None = None
    # If it needs the precondition's output, each preflight round builds it anew.
    provider_request: ProviderRequest | None = None
    needs_approval: bool = False
    # The verifier found the effect that an approval of it made before a data loss.
    is_lost_after_approval: bool = False
    # Set if this is the effect that an approval makes.
    grant: ApprovalGrant | None = None

    @property
    def id(self) -> str:
        return self.request.effect_id

    @property
    def approved_effect_id(self) -> str:
        """The id of the effect that approving this proposal would make."""
        key = hashes.derive_approved_key(self.id)
        return hashes.derive_effect_id(self.caller.organization_id, key)

    @property
    def is_case_sensitive(self) -> bool:
        return bool(self.subject and self.action and self.action.spec.case_sensitive)

    @property
    def is_case_variant(self) -> bool:
        return self.subject_key != self.folded_key

    def build_output_document(self, output: Row | None) -> str | None:
        return outputs.build_output_document(output, self.claims, self.request)

    def has_repeat_digest(self, repeat_digest: str) -> bool:
        """Return whether `repeat_digest`, in the current or version 2 format, is of this change."""
        assert self.action
        legacy = self.action.identity.compute_version_2_digest(self.request.input)
        return repeat_digest == legacy or is_same_change(repeat_digest, self.repeat_digest)

    def _build_details_row(self, errors: Errors = ()) -> Row:
        compute_term = (
            hashes.compute_variant_search_hash
            if self.is_case_variant
            else hashes.compute_search_hash
        )
        refs = self.proposal.dump_external_refs()
        return {
            "effect_id": self.id,
            "input": self.input_text,
            "subject": self.subject,
            "on_behalf_of": self.proposal.on_behalf_of,
            "claims": self.claims,
            "errors": list(errors),
            "search_terms": list(map(compute_term, self.subject_values)),
            "external_refs": to_canonical_json(refs) if refs else None,
            "external_ref_terms": external_refs.compute_terms(refs),
        }

    def build_admitted_rows(self, action: Action, *, turn: int, at: datetime) -> EffectRows:
        """Build the rows of an effect that is in flight from `at`, with its recovery record."""
        deadline = at + timedelta(seconds=action.spec.provider.timeout)
        document = build_compact_record(
            on_behalf_of_digest=hashes.compute_on_behalf_of_digest(self.proposal.on_behalf_of),
            claims_digest=hashes.compute_claims_digest(self.claims),
            verifier_name=action.verifier.name,
            verifier_version=action.verifier.version,
            verifier_digest=action.verifier.digest,
            dispatch_deadline=deadline,
        )
        effect = self._build_effect(at)
        digest = compute_sha256(expand_record(document, effect))
        effect.turn = turn
        verifier_seconds = action.verifier.spec.timeout + GRACE_SECONDS
        effect.attempt_deadline = deadline + timedelta(seconds=verifier_seconds)
        effect.overdue_at = at + timedelta(seconds=action.spec.overdue_after)
        effect.digest = repository.compute_effect_digest(effect, record_digest=digest)
        record: Row = {"effect_id": self.id, "document": document, "digest": digest}
        record["dispatcher_clock"] = list(host_clock.read_host_clock())
        return EffectRows(effect, self._build_details_row(), record)

    def build_refused_rows(
        self, refusal: Refusal, *, by_other_organization: bool, at: datetime
    ) -> EffectRows:
        """Build the rows of a `NOT_DISPATCHED` effect. `by_other_organization` is its blocker's."""
        effect = self._build_effect(at)
        effect.outcome, effect.reason, effect.version = Outcome.NOT_DISPATCHED, refusal.reason, 1
        effect.blocked_by, effect.blocked_by_stranger = refusal.blocked_by, by_other_organization
        effect.needs_follow_up = repository.is_follow_up_needed(effect.outcome, effect.reason)
        effect.digest = repository.compute_effect_digest(effect, record_digest=None)
        return EffectRows(effect, self._build_details_row(refusal.errors))

    def _build_effect(self, at: datetime) -> NewEffect:
        return NewEffect(
            id=self.id,
            serial=generate_id(at),
            organization_id=self.caller.organization_id,
            client_id=self.caller.client_id,
            deduplication_key=self.proposal.deduplication_key,
            key_term=hashes.compute_search_hash(self.proposal.deduplication_key),
            action=self.proposal.action,
            subject_id=self.subject_key,
            reference_id=self.proposal.execution_reference_id,
            follows=self.proposal.follows,
            request_digest=self.request_digest,
            input_digest=self.input_digest,
            repeat_digest=self.repeat_digest,
            submitted_at=at,
            last_recorded_at=at,
            retention=self.action.spec.retention if self.action else None,
        )


def prepare_proposal(
    caller: Caller, proposal: Proposal, catalog: Catalog, *, effect_id: str | None = None
) -> PreparedProposal:
    """Validate and hash `proposal`. An unknown action, caller or invalid input sets `refusal`.

    `effect_id` replaces the derived id, for a trial that is never admitted.
    """
    # Rules and templates see the input as it is stored, so `120.0` is `120` now and in recovery.
    text = rfc8785.dumps(proposal.input).decode()
    value = orjson.loads(text)
    input_digest = hashes.compute_input_digest(text)
    options = [proposal.execution_reference_id, proposal.on_behalf_of, proposal.follows]
    prepared = PreparedProposal(
        caller,
        proposal,
        catalog.actions.get(proposal.action),
        Request(
            effect_id
            or hashes.derive_effect_id(caller.organization_id, proposal.deduplication_key),
            caller.organization_id,
            proposal.action,
            value if isinstance(value, dict) else {},
            proposal.on_behalf_of,
        ),
        text,
        input_digest,
        input_digest,
        hashes.compute_request_digest(
            proposal.action, input_digest, options, proposal.dump_external_refs()
        ),
    )
    if prepared.action is None:
        prepared.refusal = Refusal(Reason.UNKNOWN_ACTION)
        return prepared
    if caller.organization_id not in prepared.action.spec.organizations:
        # Its input is not validated, but it keeps its subject, so that it can be found and erased.
        with suppress(InvalidInputError):
            _set_subject(prepared, prepared.action)
        prepared.refusal = Refusal(Reason.NOT_AUTHORIZED)
    elif errors := _render_templates(prepared, prepared.action, value):
        prepared.refusal = Refusal(Reason.INVALID_INPUT, errors=tuple(errors))
    else:
        prepared.repeat_digest = prepared.action.identity.compute_digest(prepared.request.input)
        if approval := prepared.action.spec.approval:
            prepared.needs_approval = approval.is_required(prepared.request.variables())
    return prepared


def _render_templates(
    prepared: PreparedProposal, action: Action, value: object
) -> list[dict[str, str]]:
    """Render every template of `action`, and return the errors in the input `value`.

    A template that failed only after the dispatch would leave the effect unverifiable.
    """
    spec, request = action.spec, prepared.request
    errors = spec.input.find_errors(value)
    try:
        # Even a refused proposal keeps its subject, so that it can be found and erased.
        _set_subject(prepared, action)
        if errors:
            return errors
        for name, reader in action.readers.items():
            with detect_definition_errors(name, spec.input):
                reader.build_request(request)
        prepared.claims = _render_claims(action, request)
        if spec.needs_precondition_output:
            get_provider_client(action).check_reads_before_output(request)
        else:
            prepared.provider_request = get_provider_client(action).build_request(request)
    except InvalidInputError as error:
        return errors or [build_input_error(error.pointer, error.detail)]
    except RequestDefinitionError as error:
        prepared.definition_error = error
    return []


def _render_claims(action: Action, request: Request) -> dict[str, str]:
    committed, disproved = action.spec.claims.committed, action.spec.claims.disproved
    if action.claim_needs_output:
        claims = {TEMPLATE_KEY: outputs.render_input_fields(committed, request)}
    else:
        claims = {"committed": committed.render(request)}
    return claims | {"disproved": disproved.render(request)}


def _set_subject(prepared: PreparedProposal, action: Action) -> None:
    template = action.spec.subject
    values = {
        name: format_scalar(value) for name, value in template.get_values(prepared.request).items()
    }
    for name, value in values.items():
        if not value.strip():
            raise InvalidInputError(name, "Must not be blank: it names the subject.")
    prepared.subject = template.render(prepared.request, str.strip)
    prepared.subject_key = prepared.folded_key = hashes.compute_subject_key(prepared.subject)
    prepared.subject_values = list(values.values())
