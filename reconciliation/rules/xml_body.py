"""Parses another system's XML into the values that rules see.

XML cannot tell a list of one from a single value, nor an empty container from an empty string, so
the `Shape` that the rules expect decides. Whatever remains ambiguous fails the rules that use it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from reconciliation.rules.body_shape import Shape
from reconciliation.rules.cel.values import Unreadable
from reconciliation.rules.exact_json import MAX_DEPTH

MAX_NODES = 200_000
MAX_NAMESPACE_LENGTH = 512
# The parser copies a namespace into each name that has it. This bounds the total.
MAX_EXPANDED_LENGTH = 16_000_000
ERROR_NAMES = ("error", "errors", "fault")
_FAULT_PATHS = {"methodResponse": "{*}fault", "Envelope": "{*}Body/{*}Fault"}
_UNUSED = Shape()


class _BoundedTreeBuilder:
    """A parser target that stops at `MAX_DEPTH` levels or `MAX_NODES` elements and attributes."""

    def __init__(self) -> None:
        self._builder = TreeBuilder()
        self._depth = self._node_count = 0
        self.data, self.close = self._builder.data, self._builder.close

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        self._node_count += 1 + len(attributes)
        if self._depth > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than {MAX_DEPTH} levels")
        if self._node_count > MAX_NODES:
            raise ValueError(f"it has over {MAX_NODES} elements and attributes")
        self._builder.start(tag, attributes)

    def end(self, tag: str) -> None:
        self._depth -= 1
        self._builder.end(tag)


def parse_xml(text: str) -> Element:
    """Return the root element. Raises `ValueError` for malformed XML, a DTD, or past a limit."""
    _reject_long_namespaces(text)
    parser = DefusedXMLParser(target=_BoundedTreeBuilder(), forbid_dtd=True)
    try:
        parser.feed(text)
        root: Element = parser.close()
    except ParseError as error:
        raise ValueError(str(error)) from None
    except DefusedXmlException:
        raise ValueError("it has a DOCTYPE") from None
    return root


def _reject_long_namespaces(text: str) -> None:
    """This precedes parsing, because a tag's attributes are expanded before any callback runs."""
    name_count = text.count("<") - text.count("</") + text.count("=")
    limit = min(MAX_NAMESPACE_LENGTH, MAX_EXPANDED_LENGTH // max(name_count, 1))
    value = f"""(?:"[^"]{{{limit + 1}}}|'[^']{{{limit + 1}}})"""
    if re.search(r"xmlns(?::[^\s=:]*+)?\s*+=\s*+" + value, text):
        raise ValueError(f"it has a namespace of over {limit} characters")


def convert_document(root: Element, shape: Shape = _UNUSED) -> dict[str, object]:
    """Return `body`: a map from the local name of `root` to its value."""
    return _convert_children([root], shape)


def find_unexpected_element(root: Element, shape: Shape) -> str | None:
    """Return the name of `root`, or of an error element in it, if no rule selects that element.

    To `!has(...)`, an error document with status 200 would look like an empty list.
    """
    name = _get_local_name(root.tag)
    return _find_error_element(root, shape.fields[name]) if name in shape.fields else name


def is_rpc_fault(root: Element) -> bool:
    """Return whether `root` is an XML-RPC or SOAP fault, which may come with status 200."""
    path = _FAULT_PATHS.get(_get_local_name(root.tag))
    return path is not None and root.find(path) is not None


def _find_error_element(parent: Element, shape: Shape) -> str | None:
    for child in parent:
        name = _get_local_name(child.tag)
        if (child_shape := shape.fields.get(name)) is None:
            if name.lower() in ERROR_NAMES and not _is_empty(child):
                return name
        # An item of a list may describe an error of its own.
        elif not child_shape.is_list and (found := _find_error_element(child, child_shape)):
            return found
    return None


def get_direct_text(element: Element) -> str:
    """Return the text of `element` that is in none of its children."""
    return (element.text or "") + "".join(child.tail or "" for child in element)


def _get_local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _is_empty(element: Element) -> bool:
    return not (len(element) or element.attrib or (element.text or "").strip())


def _convert_children(children: Iterable[Element], shape: Shape) -> dict[str, object]:
    groups = defaultdict(list)
    for child in children:
        groups[_get_local_name(child.tag)].append(child)
    return {
        name: _convert_group(name, group, shape.fields.get(name, _UNUSED))
        for name, group in groups.items()
    }


def _convert_group(name: str, group: list[Element], shape: Shape) -> object:
    """Convert the sibling elements whose local name is `name`."""
    first = group[0]
    if len(group) == 1 and not shape.is_list:
        return _convert_element(first, shape)
    if any(element.tag != first.tag for element in group):
        return Unreadable(f"{name} is in two namespaces")
    if len(group) == 1 and _is_empty(first):
        return Unreadable(f"{name} is one empty element, which may be an item or an empty list")
    return [_convert_element(element, shape) for element in group]


def _convert_element(element: Element, shape: Shape) -> object:
    text = get_direct_text(element)
    if not len(element):
        is_map = (
            any(name.startswith(("@", "#")) for name in shape.fields)
            if text.strip()
            else shape.fields or element.attrib
        )
        if not is_map:
            return text
    members = _convert_children(element, shape)
    for name, value in element.attrib.items():
        key = f"@{_get_local_name(name)}"
        members[key] = Unreadable(f"{key} is in two namespaces") if key in members else value
    if text.strip() or "#text" in shape.fields:
        members["#text"] = text
    return members
