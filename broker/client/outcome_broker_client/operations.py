"""The API's operations, each written once for `Client` and `AsyncClient`."""

import math
from collections.abc import Iterable, Mapping
from typing import Unpack

from outcome_broker_client import inputs, types
from outcome_broker_client.calls import MAX_WAIT_SECONDS, Calls, read_text
from outcome_broker_client.errors import BrokerError, WaitTimeoutError
from outcome_broker_client.flows import Flow, Page, Sleep, operation, paged_operation
from outcome_broker_client.inputs import Id
from outcome_broker_client.responses import read_effect, read_effect_list, read_list
from outcome_broker_client.serialization import encode_id
from outcome_broker_client.session import Safety

POLL_INTERVAL_SECONDS = 1
"""The least time between two reads of an effect, for when the broker ends a wait early."""


class ReferenceOperations(Calls):
    @paged_operation
    def list_relationships(
        self, **paging: Unpack[inputs.Paging]
    ) -> Flow[Page[types.PartnerRelationship]]:
        """Iterate over your organization's relationships."""
        return self._get_page("/partner-relationships", paging)

    @operation
    def create_reference(self, body: inputs.NewReference) -> Flow[types.ExecutionReference]:
        """Create a reference, or return the one that has this key or `exchangeId`."""
        return self._post("/execution-references", body)

    @operation
    def create_references(
        self, items: Iterable[inputs.NewReference]
    ) -> Flow[list[types.ReferenceResult]]:
        """Create up to 1,000 references in one request. A refused item has a `problem`."""
        return self._post_batch("/execution-references/batch", items)

    @operation
    def dry_run_reference(self, body: inputs.NewReference) -> Flow[types.DryRun]:
        """Run the checks of `create_reference`, and store nothing."""
        return self._post_dry_run("/execution-references", body)

    @operation
    def dry_run_references(
        self, items: Iterable[inputs.NewReference]
    ) -> Flow[list[types.DryRunResult]]:
        """Run the checks of `create_references`, and store nothing."""
        return self._post_batch_dry_run("/execution-references/batch", items)

    @operation
    def get_reference(self, reference_id: Id) -> Flow[types.ExecutionReference]:
        """Return a reference, with its current version and head."""
        return self._get(f"/execution-references/{encode_id(reference_id)}")

    @paged_operation
    def list_references(
        self, **filters: Unpack[inputs.ReferenceFilters]
    ) -> Flow[Page[types.ExecutionReference]]:
        """Iterate over the references that match all `filters`."""
        return self._get_page("/execution-references", filters)

    @paged_operation
    def get_history(
        self, reference_id: Id, **filters: Unpack[inputs.HistoryFilters]
    ) -> Flow[Page[types.ExecutionOutcome]]:
        """Iterate over a reference's records, oldest first."""
        return self._get_page(f"/execution-references/{encode_id(reference_id)}/outcomes", filters)

    @operation
    def get_evidence(self, reference_id: Id) -> Flow[str]:
        """Return a reference's signed evidence bundle, a compact JWS."""
        path = f"/execution-references/{encode_id(reference_id)}/evidence"
        return self._get(path, parse=read_text)


class OutcomeOperations(Calls):
    @operation
    def submit_outcome(self, body: inputs.Submission) -> Flow[types.ExecutionOutcome]:
        """Append a record to a reference's chain."""
        return self._post("/execution-outcomes", body)

    @operation
    def correct_outcome(
        self, outcome_id: Id, body: inputs.Correction
    ) -> Flow[types.ExecutionOutcome]:
        """Replace the head `outcome_id` with a whole new record."""
        return self._post(f"/execution-outcomes/{encode_id(outcome_id)}/corrections", body)

    @operation
    def confirm_outcome(
        self, outcome_id: Id, body: inputs.NewConfirmation
    ) -> Flow[types.ExecutionOutcome]:
        """Confirm or dispute the head `outcome_id`, and return the correction that says so."""
        return self._post(f"/execution-outcomes/{encode_id(outcome_id)}/confirmations", body)

    @operation
    def record_outcomes(
        self, items: Iterable[inputs.Submission | inputs.Correction]
    ) -> Flow[list[types.OutcomeResult]]:
        """Append up to 1,000 records in one request. A refused item has a `problem`."""
        return self._post_batch("/execution-outcomes/batch", items)

    @operation
    def dry_run_submission(
        self, body: inputs.Submission | inputs.RelationshipSubmission
    ) -> Flow[types.DryRun]:
        """Run the checks of `submit_outcome`, and store nothing."""
        return self._post_dry_run("/execution-outcomes", body)

    @operation
    def dry_run_correction(self, outcome_id: Id, body: inputs.Correction) -> Flow[types.DryRun]:
        """Run the checks of `correct_outcome`, and store nothing."""
        return self._post_dry_run(f"/execution-outcomes/{encode_id(outcome_id)}/corrections", body)

    @operation
    def dry_run_confirmation(
        self, outcome_id: Id, body: inputs.NewConfirmation
    ) -> Flow[types.DryRun]:
        """Run the checks of `confirm_outcome`, and store nothing."""
        path = f"/execution-outcomes/{encode_id(outcome_id)}/confirmations"
        return self._post_dry_run(path, body)

    @operation
    def dry_run_outcomes(
        self, items: Iterable[inputs.Submission | inputs.RelationshipSubmission | inputs.Correction]
    ) -> Flow[list[types.DryRunResult]]:
        """Run the checks of `record_outcomes`, and store nothing."""
        return self._post_batch_dry_run("/execution-outcomes/batch", items)

    @operation
    def get_outcome(self, outcome_id: Id) -> Flow[types.ExecutionOutcome]:
        """Return one record."""
        return self._get(f"/execution-outcomes/{encode_id(outcome_id)}")

    @paged_operation
    def list_outcomes(
        self, **filters: Unpack[inputs.OutcomeFilters]
    ) -> Flow[Page[types.ExecutionOutcome]]:
        """Iterate over the records that match all `filters`."""
        return self._get_page("/execution-outcomes", filters)

    @operation
    def request_redaction(self, outcome_id: Id, body: inputs.NewRedaction) -> Flow[types.Redaction]:
        """Ask the operator's compliance staff to hide text in a record."""
        path = f"/execution-outcomes/{encode_id(outcome_id)}/redactions"
        return self._post(path, body, Safety.IDEMPOTENT_WRITE)

    @paged_operation
    def list_redactions(
        self, outcome_id: Id, **paging: Unpack[inputs.Paging]
    ) -> Flow[Page[types.Redaction]]:
        """Iterate over the redaction requests for a record."""
        return self._get_page(f"/execution-outcomes/{encode_id(outcome_id)}/redactions", paging)


class EffectOperations(Calls):
    """Each method that returns an effect raises `UnrecognizedOutcomeError` for a fifth outcome."""

    @paged_operation
    def list_actions(self) -> Flow[Page[types.Action]]:
        """Iterate over the actions that you may propose."""
        return self._get_page("/actions", {})

    @operation
    def propose_effect(self, body: inputs.Proposal, *, wait: float = 0) -> Flow[types.Effect]:
        """Propose an effect, and return it whatever its outcome.

        The broker waits up to `wait` seconds, at most 60, for a final result.
        """
        return self._post("/effects", body, wait=wait, parse=read_effect)

    @operation
    def get_effect(self, effect_id: Id, *, wait: float = 0) -> Flow[types.Effect]:
        """Return an effect, after waiting up to `wait` seconds, at most 60, for a final result."""
        return self._read_effect(effect_id, wait)

    @operation
    def wait_for_effect(self, effect_id: Id, *, timeout: float | None = 300) -> Flow[types.Effect]:
        """Return the effect once its outcome is final.

        For an approved proposal, this is the effect that the approval made. A proposal that was
        denied, withdrawn or expired is itself final. Raises `WaitTimeoutError` after `timeout`
        seconds; None waits without limit. Every `BrokerError` has `may_have_been_applied`, since a
        wait that fails does not show that the effect was not sent.
        """
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be None or at least 0 seconds, not {timeout}.")
        try:
            return (yield from self._poll_effect(effect_id, timeout))
        except BrokerError as error:
            error.may_have_been_applied = True
            raise

    def _poll_effect(self, effect_id: Id, timeout: float | None) -> Flow[types.Effect]:
        get_time = self._session.get_time
        deadline = get_time() + (math.inf if timeout is None else timeout)
        while True:
            started_at = get_time()
            wait = int(min(max(deadline - started_at, 0), MAX_WAIT_SECONDS))
            effect = yield from self._read_effect(effect_id, wait)
            approval = effect.get("approval")
            if approval and approval["effectId"] and approval["effectId"] != effect["id"]:
                effect_id = approval["effectId"]
                continue
            is_pending = approval and approval["status"] == "pending"
            if effect["outcome"] != "UNKNOWN" and not is_pending:
                return effect
            if (now := get_time()) >= deadline:
                state = "awaiting approval" if is_pending else "UNKNOWN"
                message = f"Effect {effect['id']} is still {state} after {timeout} seconds."
                raise WaitTimeoutError(f"{message} Wait again, and do not repeat it.", effect)
            yield Sleep(max(0, min(started_at + POLL_INTERVAL_SECONDS, deadline) - now))

    @paged_operation
    def list_effects(self, **filters: Unpack[inputs.EffectFilters]) -> Flow[Page[types.Effect]]:
        """Iterate over your organization's effects that match all `filters`."""
        return self._get_page("/effects", filters, read_effect_list)

    @operation
    def recover_effect(self, effect_id: Id, body: inputs.Why) -> Flow[types.Effect]:
        """Read the verifier of an `UNKNOWN` effect again. This request is not retried."""
        path = f"/effects/{encode_id(effect_id)}/recoveries"
        return self._post(path, body, Safety.UNSAFE_WRITE, parse=read_effect)

    @operation
    def decide_effect(self, effect_id: Id, body: inputs.Why) -> Flow[types.Effect]:
        """Allow one more dispatch after a `DISPROVED` effect."""
        path = f"/effects/{encode_id(effect_id)}/decisions"
        return self._post(path, body, Safety.IDEMPOTENT_WRITE, parse=read_effect)

    @operation
    def get_approval(self, effect_id: Id) -> Flow[types.ApprovalWithInput]:
        """Return a proposal's approval, with the `input` that would be sent."""
        return self._get(f"/effects/{encode_id(effect_id)}/approvals")

    @operation
    def decide_approval(self, effect_id: Id, body: inputs.ApprovalDecision) -> Flow[types.Effect]:
        """Approve a proposal and return the new effect, or deny it and return the proposal."""
        path = f"/effects/{encode_id(effect_id)}/approvals"
        return self._post(path, body, Safety.IDEMPOTENT_WRITE, parse=read_effect)

    @operation
    def withdraw_effect(self, effect_id: Id, body: inputs.Why) -> Flow[types.Effect]:
        """Withdraw this client's proposal while its approval is pending."""
        path = f"/effects/{encode_id(effect_id)}/withdrawals"
        return self._post(path, body, Safety.IDEMPOTENT_WRITE, parse=read_effect)

    def _read_effect(self, effect_id: Id, wait: float) -> Flow[types.Effect]:
        return self._get(f"/effects/{encode_id(effect_id)}", wait=wait, parse=read_effect)


class EventOperations(Calls):
    """Webhook writes have no deduplication key, so they are not retried."""

    @operation
    def list_events(
        self, *, wait: float = 0, **filters: Unpack[inputs.EventFilters]
    ) -> Flow[types.EventPage]:
        """Return one page of the feed, after waiting up to `wait` seconds for an event."""
        return self._get("/events", filters, wait=wait, parse=read_list)

    @paged_operation
    def iterate_event_pages(
        self, **filters: Unpack[inputs.EventFilters]
    ) -> Flow[Page[types.EventPage]]:
        """Iterate over the feed's pages, up to and including the first empty one.

        Store each page's `next` together with the result of processing its `items`.
        """
        return self._read_event_page(filters)

    @operation
    def create_webhook(self, body: inputs.NewWebhook) -> Flow[types.WebhookWithSecret]:
        """Register a webhook. Only this response has its `secret`."""
        return self._post("/webhooks", body, Safety.UNSAFE_WRITE)

    @paged_operation
    def list_webhooks(self, **paging: Unpack[inputs.Paging]) -> Flow[Page[types.Webhook]]:
        """Iterate over your organization's webhooks."""
        return self._get_page("/webhooks", paging)

    @operation
    def get_webhook(self, webhook_id: Id) -> Flow[types.Webhook]:
        """Return a webhook, with its delivery status."""
        return self._get(f"/webhooks/{encode_id(webhook_id)}")

    @operation
    def delete_webhook(self, webhook_id: Id) -> Flow[None]:
        """Delete a webhook."""
        path = f"/webhooks/{encode_id(webhook_id)}"
        return self._call("DELETE", path, safety=Safety.UNSAFE_WRITE, parse=lambda _: None)

    @operation
    def rotate_webhook_secret(self, webhook_id: Id) -> Flow[types.WebhookWithSecret]:
        """Return a new secret. The replaced one also signs deliveries for one more day."""
        path = f"/webhooks/{encode_id(webhook_id)}/rotate-secret"
        return self._call("POST", path, safety=Safety.UNSAFE_WRITE)

    @operation
    def replay_webhook(self, webhook_id: Id, body: inputs.Replay) -> Flow[types.Webhook]:
        """Redeliver every event after a feed cursor, and enable the webhook."""
        return self._post(f"/webhooks/{encode_id(webhook_id)}/replay", body, Safety.UNSAFE_WRITE)

    def _read_event_page(self, query: Mapping[str, object]) -> Flow[Page[types.EventPage]]:
        page = yield from self._get("/events", query, parse=read_list)
        next_query = {**query, "after": page["next"]}
        return Page([page], self._read_event_page(next_query) if page["items"] else None)


class ServiceOperations(Calls):
    @operation
    def get_checkpoint(self) -> Flow[types.Checkpoint]:
        """Return the latest signed checkpoint."""
        return self._get("/checkpoints/latest")

    @operation
    def get_signing_keys(self) -> Flow[types.SigningKeys]:
        """Return the broker's public keys, as a JWK Set."""
        return self._get("/.well-known/jwks.json", is_authenticated=False)

    @operation
    def get_health(self) -> Flow[types.Health]:
        """Return if the server is running."""
        return self._get("/healthz", is_authenticated=False)

    @operation
    def get_readiness(self) -> Flow[types.Health]:
        """Return if the server can reach its database."""
        return self._get("/readyz", is_authenticated=False)

    @operation
    def get_metrics(self) -> Flow[str]:
        """Return the metrics, in Prometheus's text format."""
        return self._get("/metrics", parse=read_text)

    @operation
    def get_effect_report(
        self, **filters: Unpack[inputs.ReportFilters]
    ) -> Flow[types.EffectReport]:
        """Return every organization's figures for a period. It needs the scope `reports:read`."""
        return self._get("/reports/effects", filters)

    @operation
    def get_openapi(self) -> Flow[types.JsonObject]:
        """Return the OpenAPI document."""
        return self._get("/openapi.json", is_authenticated=False)


class Operations(
    ReferenceOperations, OutcomeOperations, EffectOperations, EventOperations, ServiceOperations
):
    """Every operation of the API."""
