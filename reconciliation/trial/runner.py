"""The steps of a trial: the proposal, the precondition, the provider's request and the verifier."""

from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path

import orjson

from reconciliation.actions.catalog import Action, Catalog
from reconciliation.actions.loader import parse_catalog, read_actions_file
from reconciliation.dispatch.preconditions import apply_precondition
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.dispatch.providers import ProviderRequest
from reconciliation.outbound.connections import Connection
from reconciliation.plugins import Reading
from reconciliation.rules.admission import Refusal
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.rules.claims import get_claim, merge_claims
from reconciliation.rules.enums import Finding, Outcome, Reason
from reconciliation.rules.evidence import evaluate_reading
from reconciliation.specs import secrets
from reconciliation.specs.requests import HttpRequest
from reconciliation.specs.schema import ApprovalSpec, ConnectionSpec
from reconciliation.trial.connections import TracedConnection
from reconciliation.trial.console import Console
from reconciliation.trial.examples import format_example
from reconciliation.trial.reads import TracedRead


class ExitStatus(IntEnum):
    """1 and 2 are, as for every command, an error and a usage error."""

    OK = 0
    REFUSED = 3
    UNVERIFIED = 4


class Trial:
    """Loads its own catalog from `path`, with connections that print to `console` and only read."""

    def __init__(self, path: Path, console: Console) -> None:
        self._console = console
        self._connections: dict[str | None, TracedConnection] = {}
        text = read_actions_file(path)
        secrets.add_variables(console.masker, text)
        self.catalog: Catalog = parse_catalog(text, self._build_connection)
        # The verifier's read, as an entry of `examples`. Set if `run` is asked for it.
        self.example: str | None = None

    def _build_connection(self, name: str, spec: ConnectionSpec) -> Connection:
        self._connections[name] = TracedConnection(self._console, name, spec)
        return self._connections[name]

    def run(self, prepared: PreparedProposal, *, is_existing: bool, as_example: bool) -> ExitStatus:
        """Print the trial of `prepared`. `is_existing` says that its id is a real effect's.

        Raises `RequestDefinitionError` for an error in the file that shows only with an input, and
        `ExampleError` if `as_example` is set and the read cannot be written as one.
        """
        action, console = prepared.action, self._console
        assert action
        if prepared.definition_error:
            raise prepared.definition_error
        self._print_proposal(prepared)
        if prepared.refusal:
            console.print_heading("Result")
            self._print_refusal(prepared.refusal)
            return ExitStatus.REFUSED
        outgoing, refusal = self._run_precondition(prepared, action)
        self._print_provider_request(action, outgoing)
        verifier = action.verifier
        console.print_heading(f"Verifier {verifier.label}")
        connection = self._connections.get(verifier.spec.connection)
        read = TracedRead(verifier.reader, verifier.spec, connection, console)
        reading = read.run(prepared.request)
        console.print_heading("Result")
        if refusal:
            self._print_refusal(refusal)
        self._print_finding(prepared, action, reading)
        is_verified = self._check_finding(action, reading, is_existing=is_existing)
        console.print_line("Nothing was dispatched or recorded.")
        if as_example:
            self.example = format_example(
                verifier, prepared.request, read.pages, reading.finding, console.masker
            )
        if not is_verified:
            return ExitStatus.UNVERIFIED
        # An effect that has happened usually makes its own precondition fail.
        return ExitStatus.REFUSED if refusal and not is_existing else ExitStatus.OK

    def _print_proposal(self, prepared: PreparedProposal) -> None:
        console, request = self._console, prepared.request
        console.print_line(f"Action {request.action}", depth=0)
        console.print_line(f"organization: {request.organization_id}")
        console.print_line(f"effectId: {request.effect_id}")
        if prepared.subject:
            console.print_line(f"subject: {prepared.subject}")
        if prepared.action and (policy := prepared.action.spec.policy):
            console.print_line(f"policy: {policy.python}, which is not called")
        if prepared.action and prepared.action.spec.approval and not prepared.refusal:
            self._print_approval(prepared, prepared.action.spec.approval)

    def _print_approval(self, prepared: PreparedProposal, spec: ApprovalSpec) -> None:
        if not prepared.needs_approval:
            self._console.print_line("approval: not required")
            return
        self._console.print_line(f"approval: required, within {spec.expires:.10g} s")
        try:
            if spec.when and spec.when.evaluate(prepared.request.variables()) is not True:
                self._console.print_line("`when` did not yield a boolean.", depth=2)
        except EvaluationError as error:
            self._console.print_line(f"`when` failed: {error}", depth=2)

    def _run_precondition(
        self, prepared: PreparedProposal, action: Action
    ) -> tuple[ProviderRequest | None, Refusal | None]:
        """Return the provider's request if it can be built, and the refusal if there is one."""
        spec = action.spec.precondition
        if spec is None or action.precondition is None:
            return prepared.provider_request, None
        self._console.print_heading("Precondition")
        connection = self._connections.get(spec.connection)
        read = TracedRead(action.precondition, spec, connection, self._console)
        reading = read.run(prepared.request)
        holds = reading.finding is Finding.PRESENT
        self._console.print_line(f"The precondition {'holds' if holds else 'does not hold'}.")
        if spec.python:
            self._print_output(reading)
        refusal = apply_precondition(prepared, action, reading)
        return prepared.provider_request, refusal

    def _print_provider_request(self, action: Action, outgoing: ProviderRequest | None) -> None:
        spec = action.spec.provider
        self._console.print_heading("Provider (not sent)")
        if spec.python:
            self._console.print_line(f"{spec.python}.send would be called.")
        elif outgoing is None:
            self._console.print_line("The request cannot be built from the precondition's output.")
        else:
            request = HttpRequest(spec.method, outgoing.target, outgoing.headers, outgoing.body)
            self._connections[spec.connection].print_request(request)

    def _print_refusal(self, refusal: Refusal) -> None:
        self._console.print_line(f"A proposal would be {Outcome.NOT_DISPATCHED}, {refusal.reason}.")
        for error in refusal.errors:
            self._console.print_line(f"{error['pointer']}: {error['detail']}", depth=2)

    def _print_output(self, reading: Reading) -> None:
        if reading.output is not None:
            self._console.print_value("output:", reading.output, depth=2)
        elif reading.output_error:
            self._console.print_line(f"There is no output: {reading.output_error}", depth=2)

    def _print_finding(self, prepared: PreparedProposal, action: Action, reading: Reading) -> None:
        """Print the outcome that `reading` would give with no finality delay, and that delay."""
        console, spec = self._console, action.verifier.spec
        now = datetime.now(UTC)
        present_from = action.verifier.get_present_from(now)
        evaluation = evaluate_reading(
            reading, began_at=now, final_from=now, present_from=present_from
        )
        outcome = ", ".join(filter(None, (evaluation.outcome, evaluation.reason)))
        console.print_line(
            f"The finding is {reading.finding}. After a dispatch, the effect would be {outcome}."
        )
        if evaluation.outcome is Outcome.DISPROVED:
            console.print_line(
                f"Absence is final {spec.final_after:.10g} s after a definite response, or "
                f"{spec.final_after_uncertain:.10g} s after the deadline without one. "
                f"Until then: {Outcome.UNKNOWN}, {Reason.ABSENCE_NOT_FINAL}.",
                depth=2,
            )
        if reading.age and evaluation.outcome is Outcome.UNKNOWN:
            console.print_line("A cache or standby must show a late enough state first.", depth=2)
        document = orjson.loads(prepared.build_output_document(reading.output) or "{}")
        claim = get_claim(evaluation.outcome, **merge_claims(prepared.claims, document))
        console.print_line(f"claim: {claim}", depth=2)
        self._print_output(reading)

    def _check_finding(self, action: Action, reading: Reading, *, is_existing: bool) -> bool:
        """Return whether `reading` could resolve an effect correctly, and warn if it is suspect."""
        if reading.output_error:
            return False
        if reading.finding is not Finding.PRESENT or is_existing:
            return reading.finding in (Finding.PRESENT, Finding.ABSENT)
        if action.verifier.matches_effect_id("present"):
            self._console.print_line(
                "Warning: the verifier found an effectId that was never sent, so it is wrong."
            )
            return False
        self._console.print_line(
            "Note: this state holds already, so it would not show that a dispatch took effect."
        )
        return True
