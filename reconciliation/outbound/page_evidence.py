"""How the finding on one HTTP response depends on the rest of a paged list.

The rules are evaluated again with items removed, and with an unknown item added.
"""

from collections.abc import Callable, Collection

from reconciliation.outbound.response_parser import XML_ROOT
from reconciliation.rules import lists, xml_body
from reconciliation.rules.body_shape import infer_shape, restore_omitted_lists
from reconciliation.rules.cel.compiler import Variables
from reconciliation.rules.cel.values import Unreadable
from reconciliation.rules.enums import Finding
from reconciliation.rules.evidence import EvidenceStrength
from reconciliation.specs.expressions import Expression

_UNKNOWN_VALUE = Unreadable("it is on another page")


class PageAnalyzer:
    """`evaluate` returns the finding of `rules` for the variables of a page."""

    def __init__(
        self, rules: Collection[Expression], evaluate: Callable[[Variables], Finding]
    ) -> None:
        self._evaluate = evaluate
        self._used = {name for rule in rules for name in rule.variables}
        self._shape = infer_shape(rule.tree for rule in rules)
        header_names = infer_shape((rule.tree for rule in rules), "headers").fields
        # Rules that read only a header such as X-Total-Count already cover the whole list.
        self._reads_only_total = not self._used & {"body", "text"} and any(
            map(lists.is_total_name, header_names)
        )

    def compute_support(self, variables: Variables, finding: Finding) -> EvidenceStrength:
        """Return how `finding` depends on the items of its page."""
        if self._has_implicit_items(variables):
            return self._compute_implicit_support(variables, finding)
        if self._is_unaffected(variables, finding, lambda items: [*items, _UNKNOWN_VALUE]):
            return EvidenceStrength.CONCLUSIVE
        if self._evaluate_lists(variables, lambda _items: []) is finding:
            return EvidenceStrength.MISSING_ITEM
        return EvidenceStrength.SOME_ITEM

    def compute_item_keys(self, variables: Variables) -> tuple[int, ...]:
        """Return the keys that a second pass compares. Text with no list is one item."""
        keys = lists.compute_item_keys(variables.get("body"))
        return keys or ((hash(variables["text"]),) if "text" in self._used else ())

    def needs_unread_items(self, variables: Variables, finding: Finding, item_count: int) -> bool:
        """Return whether the page announces over `item_count` items, which may change `finding`."""
        body, headers = variables.get("body"), variables["headers"]
        if not self._has_implicit_items(variables):
            return not self._is_unaffected(
                variables, finding, lambda _items: _UNKNOWN_VALUE
            ) and lists.has_more_items(body, headers, item_count=item_count)
        if self._reads_only_total:
            return False
        if XML_ROOT in variables:
            # Without the rules' shape, which could put a marker inside a list of one.
            body = xml_body.convert_document(variables[XML_ROOT])
        return (
            lists.has_more_items(body, headers, item_count=item_count)
            and self._compute_implicit_support(variables, finding)
            is not EvidenceStrength.CONCLUSIVE
        )

    def _is_unaffected(
        self, variables: Variables, finding: Finding, function: Callable[[list[object]], object]
    ) -> bool:
        """Return whether `finding` holds with `function` applied to each list of a JSON `body`.

        That includes a list which the page omits, as many APIs do with an empty one.
        """
        body = variables.get("body")
        body_lists = lists.find_lists(body)
        if body_lists and self._evaluate_lists(variables, function) is not finding:
            return False
        restored = restore_omitted_lists(body, self._shape, includes_leaves=not any(body_lists))
        return (
            restored == body
            or self._evaluate_lists(variables | {"body": restored}, function) is finding
        )

    def _has_implicit_items(self, variables: Variables) -> bool:
        """Return whether the rules may read items that are in no list of `body`."""
        is_xml = XML_ROOT in variables and "body" in self._used
        return is_xml or bool(self._used & {"text", "headers"})

    def _compute_implicit_support(self, variables: Variables, finding: Finding) -> EvidenceStrength:
        """An empty list may have left no trace, so only a finding that needs an item can stand."""
        if self._evaluate_lists(variables | {"text": ""}, lambda _items: []) is finding:
            return EvidenceStrength.MISSING_ITEM
        unknown_text = variables | {"text": _UNKNOWN_VALUE}
        if self._evaluate_lists(unknown_text, _extend_recursively) is finding:
            return EvidenceStrength.CONCLUSIVE
        return EvidenceStrength.SOME_ITEM

    def _evaluate_lists(
        self, variables: Variables, function: Callable[[list[object]], object]
    ) -> Finding:
        """Return the finding with `function` applied to each outermost list of `body`."""
        if "body" in variables:
            variables = variables | {"body": lists.map_lists(variables["body"], function)}
        return self._evaluate(variables)


def _extend_recursively(items: list[object]) -> list[object]:
    return [*(lists.map_lists(item, _extend_recursively) for item in items), _UNKNOWN_VALUE]
