"""Turns an HTTP response into the variables of a read's rules."""

from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Final

from reconciliation.outbound import responses
from reconciliation.outbound.http import Response
from reconciliation.rules import xml_body
from reconciliation.rules.body_shape import infer_shape, restore_omitted_lists
from reconciliation.rules.cel.compiler import Variables
from reconciliation.rules.exact_json import parse_json
from reconciliation.specs.expressions import Expression

# The key of an XML body's root element among the variables. No rule can name it.
XML_ROOT: Final = "<root>"


class UnusableResponseError(Exception):
    """A response proves nothing. The message is a note for staff."""


class ResponseParser:
    """Decodes as much of a response as `expressions` use."""

    def __init__(self, expressions: Iterable[Expression], *, is_graphql: bool) -> None:
        expressions = list(expressions)
        self._used = {name for expression in expressions for name in expression.variables}
        self._shape = infer_shape(expression.tree for expression in expressions)
        self._rejects_errors = is_graphql and "errors" not in self._shape.fields

    def build_variables(self, response: Response) -> Variables:
        """Return `status`, `headers`, `text` and `body`. Raises `UnusableResponseError`."""
        variables: Variables = {"status": response.status, "headers": dict(response.headers)}
        if "text" in self._used:
            try:
                variables["text"] = responses.decode_text(response)
            except ValueError as error:
                raise UnusableResponseError(f"The body is not complete text: {error}.") from None
        if "body" in self._used and response.body.strip():
            variables |= self._parse_body(response)
            self._reject_unexpected_xml(variables)
        elif self._used & {"text", "headers"} or self._rejects_errors:
            # No rule uses it, but it may report errors or a further page.
            with suppress(UnusableResponseError):
                variables |= self._parse_body(response)
            self._reject_rpc_fault(variables)
        body = variables.get("body")
        if self._rejects_errors and isinstance(body, dict) and body.get("errors"):
            raise UnusableResponseError("The GraphQL response has errors, and no rule reads them.")
        if isinstance(body, dict) and response.status < HTTPStatus.BAD_REQUEST:
            self._reject_error_without_list(body)
        return variables

    def _reject_error_without_list(self, body: dict[str, object]) -> None:
        """To `!has(...)`, a JSON error with status 200 would look like an empty list."""
        for name in body.keys() - self._shape.fields.keys():
            if (
                name.lower() in xml_body.ERROR_NAMES
                and body[name]
                and restore_omitted_lists(body, self._shape, includes_leaves=False) != body
            ):
                raise UnusableResponseError(
                    f"The body omits a list, and no rule selects its field {name}."
                )

    def _parse_body(self, response: Response) -> Variables:
        is_xml = responses.is_xml(response)
        try:
            if not is_xml:
                return {"body": parse_json(responses.decode_body(response))}
            root = xml_body.parse_xml(responses.decode_body(response))
        except ValueError as error:
            formats = "JSON or usable XML" if is_xml else "JSON"
            raise UnusableResponseError(f"The body is not {formats}: {error}.") from None
        return {"body": xml_body.convert_document(root, self._shape), XML_ROOT: root}

    def _reject_unexpected_xml(self, variables: Variables) -> None:
        root = variables.get(XML_ROOT)
        if root is not None and (name := xml_body.find_unexpected_element(root, self._shape)):
            raise UnusableResponseError(
                f"The body is XML, and no rule selects its element {name[:100]}."
            )

    def _reject_rpc_fault(self, variables: Variables) -> None:
        """To `!text.contains(...)`, a fault would look like an empty list."""
        root = variables.get(XML_ROOT)
        if root is not None and "text" in self._used and xml_body.is_rpc_fault(root):
            raise UnusableResponseError(
                "The body is an XML-RPC or SOAP fault, and no rule selects it in body."
            )
