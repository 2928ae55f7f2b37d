"""Runs a read with the product's reader, and prints what each rule made of each page."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from reconciliation.outbound import http
from reconciliation.outbound.read_results import ResultBuilder
from reconciliation.outbound.readers import Reader
from reconciliation.outbound.response_parser import UnusableResponseError
from reconciliation.plugins import Reading, Request
from reconciliation.rules.cel.compiler import Variables
from reconciliation.rules.cel.explanations import explain_node
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.rules.enums import Finding
from reconciliation.rules.evidence import MAX_EVIDENCE_BYTES
from reconciliation.specs.expressions import Expression
from reconciliation.specs.schema import PreconditionSpec, VerifierSpec
from reconciliation.trial.connections import TracedConnection
from reconciliation.trial.console import Console


class TracedPage(NamedTuple):
    """One evaluated page, which has either a `response` or a query's `rows`."""

    finding: Finding
    response: http.Response | None
    rows: list[dict[str, Any]] | None


class TracedRead:
    """One run of `reader`, whose table is `spec`. `pages` lists what it has evaluated."""

    def __init__(
        self,
        reader: Reader,
        spec: VerifierSpec | PreconditionSpec,
        connection: TracedConnection | None,
        console: Console,
    ) -> None:
        self._reader = reader
        self._spec = spec
        self._connection = connection
        self._console = console
        self._contents: list[bytes] = []
        self.pages: list[TracedPage] = []

    def run(self, request: Request) -> Reading:
        spec = self._spec
        if spec.python:
            self._console.print_line(f"Calling {spec.python}.{spec.METHOD}")
        elif spec.sql:
            self._console.print_body(">", spec.sql.source.strip())
            self._console.print_value("> parameters:", spec.sql.get_values(request))
        reading = self._reader.read(request, self._add_content, self._add_page)
        self._console.run_deferred_calls()
        self._print_notes(reading)
        return reading

    def _add_content(self, content: bytes) -> None:
        self._contents.append(content[:MAX_EVIDENCE_BYTES])
        if self._spec.sql:
            self._console.defer_call(partial(self._console.print_body, "<", content.decode()))

    def _add_page(self, reading: Reading, variables: Variables | None) -> None:
        response = self._connection.last_response if self._connection else None
        rows = variables.get("rows") if variables else None
        self.pages.append(TracedPage(reading.finding, response, rows))
        self._console.defer_call(partial(self._print_page, len(self.pages), reading, variables))

    def _print_page(self, position: int, reading: Reading, variables: Variables | None) -> None:
        """`position` counts the pages of both passes, from 1."""
        response = self.pages[position - 1].response
        if variables is None:
            if reading.status not in self._spec.statuses:
                self._console.print_line(
                    f"No rule ran: status {reading.status} is not in statuses = "
                    f"{self._spec.statuses}."
                )
            return
        is_repeat = variables.get("page", position) < position
        page_name = f"page {variables['page']}" if response else "the rows"
        self._console.print_line(f"Rules on {page_name}{', second pass' if is_repeat else ''}:")
        for name, rule in self._spec.verdict_rules.items():
            self._print_rule(name, rule, variables)
        if self._spec.next_page:
            self._print_rule("next_page", self._spec.next_page, variables)
        if self._spec.output and reading.finding is Finding.PRESENT:
            self._print_output(self._spec.output, variables, response)

    def _print_output(
        self, output: Expression, variables: Variables, response: http.Response | None
    ) -> None:
        # The reader reports a body that only the output cannot use.
        with suppress(UnusableResponseError):
            variables = ResultBuilder(self._spec).build_output_variables(variables, response)
            self._print_rule("output", output, variables)

    def _print_rule(self, name: str, expression: Expression, variables: Variables) -> None:
        try:
            value = expression.evaluate(variables)
        except EvaluationError as error:
            value = error
        self._print_result(name, value, depth=2)
        if isinstance(value, bool | EvaluationError):
            operands = dict(explain_node(expression.tree, expression.options, variables))
            for source, operand in operands.items():
                self._print_result(source, operand, depth=3)
        elif name not in ("output", "next_page"):
            self._console.print_line("A rule holds only if it yields true.", depth=3)

    def _print_result(self, source: str, value: object, *, depth: int) -> None:
        if isinstance(value, EvaluationError):
            self._console.print_line(f"{source} fails: {value}", depth=depth)
        else:
            self._console.print_value(f"{source} is", value, depth=depth)

    def _print_notes(self, reading: Reading) -> None:
        """Print the evidence, less the page that it quotes: the reader's notes, or its error."""
        evidence = reading.evidence
        content = evidence if isinstance(evidence, bytes) else evidence.encode(errors="replace")
        notes = min(
            (content.removesuffix(page) for page in self._contents), key=len, default=content
        )
        if notes:
            self._console.print_body("!", notes.decode(errors="backslashreplace"))
