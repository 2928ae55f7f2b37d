"""What a read gives besides its finding: its `output`, and the messages of its false checks.

Both are computed after the finding, so neither can change it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from reconciliation.outbound.http import Response, format_exception
from reconciliation.outbound.page_evidence import PageAnalyzer
from reconciliation.outbound.response_parser import XML_ROOT, ResponseParser, UnusableResponseError
from reconciliation.plugins import PreconditionResult, Reading, Request
from reconciliation.rules import evidence
from reconciliation.rules.cel.compiler import Variables
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.rules.enums import Finding
from reconciliation.specs.outputs import convert_output
from reconciliation.specs.schema import Check, PreconditionSpec, VerifierSpec
from reconciliation.specs.templates import InvalidInputError


class ResultBuilder:
    """Adds the output and the messages of `spec` to the reading of one page."""

    def __init__(self, spec: VerifierSpec | PreconditionSpec) -> None:
        self._output = spec.output
        self._parser = ResponseParser(filter(None, [spec.output]), is_graphql=False)
        self._checks: list[Check] = getattr(spec, "checks", [])
        self._has_one_rule = len(spec.verdict_rules) == 1

    def add_results(
        self,
        reading: Reading,
        request: Request,
        variables: Variables,
        response: Response | None = None,
        *,
        has_next: bool = False,
    ) -> Reading:
        """Return `reading` with the output and the messages that `variables` give."""
        false_checks = [
            check for check in self._checks if self._is_false(check, variables, has_next=has_next)
        ]
        if self._output and (reading.finding is Finding.PRESENT or false_checks):
            reading = add_output(reading, partial(self._evaluate_output, variables, response))
        if not false_checks:
            return reading
        if self._output:
            request = replace(request, precondition=reading.output or {})
        messages = []
        for check in false_checks:
            with suppress(InvalidInputError):
                messages.append(check.message.render(request))
        return replace(reading, messages=tuple(messages))

    def _evaluate_output(self, variables: Variables, response: Response | None) -> object:
        assert self._output
        return self._output.evaluate(self.build_output_variables(variables, response))

    def build_output_variables(self, variables: Variables, response: Response | None) -> Variables:
        """The rules' variables lack what only the output uses, and XML takes its shape from use."""
        assert self._output
        if response and (XML_ROOT in variables or self._output.variables - variables.keys()):
            return variables | self._parser.build_variables(response)
        return variables

    def _is_false(self, check: Check, variables: Variables, *, has_next: bool) -> bool:
        """Return whether `check` is false on this page, and no other page can make it true."""
        evaluate = partial(_evaluate_check, check)
        if evaluate(variables) is not Finding.ABSENT:
            return False
        # An earlier page that satisfied the only rule would have ended the read.
        if not has_next and (variables.get("page", 1) == 1 or self._has_one_rule):
            return True
        support = PageAnalyzer([check.holds], evaluate).compute_support(variables, Finding.ABSENT)
        return support is evidence.EvidenceStrength.CONCLUSIVE


def _evaluate_check(check: Check, variables: Variables) -> Finding:
    try:
        is_false = check.holds.evaluate(variables) is False
    except EvaluationError:
        is_false = False
    return Finding.ABSENT if is_false else Finding.INCONCLUSIVE


def add_output(reading: Reading, get_value: Callable[[], object]) -> Reading:
    """Return `reading` with `get_value()` as its output, or with the error that prevents that."""
    try:
        return replace(reading, output=convert_output(get_value()))
    except (EvaluationError, UnusableResponseError) as error:
        cause = str(error).removesuffix(".")
    except Exception as error:
        # Left to the reader, it would make the whole read `UNAVAILABLE`.
        cause = format_exception(error)
    return replace(evidence.add_note(reading, f"The output failed: {cause}."), output_error=cause)


def convert_precondition_result(result: object) -> Reading:
    """Return the reading for what a Python precondition returned."""
    match result:
        case True:
            return Reading(Finding.PRESENT)
        case PreconditionResult(holds=True, output=output):
            return _add_optional_output(Reading(Finding.PRESENT), output)
        case PreconditionResult(holds=False, message=str(message)):
            return replace(_describe_result(result), messages=(message,))
    return _describe_result(result)


def convert_verifier_result(result: object) -> Reading:
    """Return the reading for what a Python verifier returned."""
    match result:
        case Finding():
            return Reading(result)
        case Reading(finding=Finding(), evidence=bytes() | str(), age=int() | float()) if (
            result.age >= 0
        ):
            reading = Reading(result.finding, result.evidence, age=result.age)
            return _add_optional_output(reading, result.output)
    return _describe_result(result)


def _add_optional_output(reading: Reading, output: object) -> Reading:
    return reading if output is None else add_output(reading, lambda: output)


def _describe_result(result: object) -> Reading:
    return Reading(Finding.INCONCLUSIVE, f"The class returned {result!r}.")
