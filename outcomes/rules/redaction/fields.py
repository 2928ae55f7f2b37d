"""The fields that a redaction can cover, and the replacement of their values.

A *document* here is a parsed record, or `{"externalRefs": [...]}` for a reference. A redacted
record stays a valid request body, so a correction or a confirmation can copy it.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple, cast

from outcomes.rules.confirmation_requests import CONFIRMATION_REASON_CODES
from outcomes.rules.schemas import FREE_FORM_FIELDS, REASON_CODES

Path = tuple[str | int, ...]
Document = Mapping[str, Any]

PLACEHOLDER = "[redacted]"
EXTERNAL_REF_FIELDS = ("externalExecutionRefs", "externalRefs")
_REDACTABLE_FIELDS = (
    *("correctionReason", "correctionReasonCode", "operationalDeviations"),
    *EXTERNAL_REF_FIELDS,
    *FREE_FORM_FIELDS,
)
_STANDARD_CODES = (*REASON_CODES, *CONFIRMATION_REASON_CODES.values())
_PLACEHOLDER_PATTERN = re.compile(r"\[redacted\]( [0-9]+)?")
_FIELD_NAME = re.compile(r"[a-z][A-Za-z0-9_]{0,39}")
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_.:/-]*")
_LIST_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_NOT_REDACTABLE = (
    "A redaction covers only free text, free-form objects and external references: "
    "`correctionReason`, a `correctionReasonCode` that is not a standard one, a deviation's `code` "
    "or `description`, and anything in `externalExecutionRefs`, `routeObservations`, "
    "`capacityUtilizationObservations` or `extensions`."
)


class Text(NamedTuple):
    """A string or number at `path`; or, if `is_key`, the key that ends `path`."""

    path: Path
    value: str
    is_key: bool = False


def format_pointer(path: Path) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def parse_pointer(document: Document, pointer: str) -> Path:
    """Return the path that the RFC 6901 `pointer` names in `document`.

    Raises ValueError unless a redaction can cover it. The message never quotes `pointer`.
    """
    if not pointer.startswith("/"):
        raise ValueError("Use a JSON pointer, such as /operationalDeviations/0/description.")
    path: list[str | int] = []
    value: Any = document
    for token in pointer.split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and key in value:
            path.append(key)
        elif isinstance(value, list) and _LIST_INDEX.fullmatch(key) and int(key) < len(value):
            path.append(int(key))
        else:
            raise ValueError("The record has no value at this pointer. List indexes start at 0.")
        value = value[path[-1]]
    if not _is_redactable(tuple(path), value):
        raise ValueError(_NOT_REDACTABLE)
    if value is None and len(path) == 1:
        raise ValueError("The record has no value at this pointer.")
    return tuple(path)


def _is_redactable(path: Path, value: object) -> bool:
    if path[0] == "operationalDeviations":
        return path[2:] in {("code",), ("description",)}
    if path[0] == "correctionReasonCode":
        return value not in _STANDARD_CODES  # The chain's rules read the standard codes.
    return path[0] in _REDACTABLE_FIELDS


def get_value(document: Document, path: Path) -> Any:
    """Return the value at `path`, or raise LookupError."""
    value: Any = document
    for step in path:
        if not isinstance(value, list if isinstance(step, int) else dict):
            raise LookupError("`path` leads into a value of another type.")
        value = cast(Any, value)[step]
    return value


def iter_redactable_texts(document: Document) -> Iterator[Text]:
    """Yield each text of `document` that a redaction can cover, and has not covered."""
    for field in _REDACTABLE_FIELDS:
        for text in iter_texts(document.get(field), (field,)):
            if _is_redactable(text.path, text.value):
                yield text


def iter_texts(value: object, path: Path) -> Iterator[Text]:
    """Yield the strings, numbers and free-form keys in `value`, which is at `path`."""
    if isinstance(value, dict):
        for key, member in value.items():
            if path[0] in FREE_FORM_FIELDS and not _is_placeholder(key):
                yield Text((*path, key), key, is_key=True)
            yield from iter_texts(member, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from iter_texts(item, (*path, index))
    elif value is not None and not isinstance(value, bool) and value != PLACEHOLDER:
        yield Text(path, str(value))


def _is_placeholder(key: str) -> bool:
    return bool(_PLACEHOLDER_PATTERN.fullmatch(key))


def has_data_key(path: Path) -> bool:
    """Return whether `path` ends in a free-form key that may be data, and not a field's name."""
    key = path[-1]
    if len(path) == 1 or path[0] not in FREE_FORM_FIELDS or not isinstance(key, str):
        return False
    name_pattern = IDENTIFIER if path[:-1] == ("extensions",) else _FIELD_NAME
    return not (name_pattern.fullmatch(key) or _is_placeholder(key))


def is_redacted(document: Document, path: Path) -> bool:
    """Return whether redacting `path` would leave `document` as it is."""
    value = get_value(document, path)
    return value == _build_replacement(path, value) and not has_data_key(path)


def is_covered(path: Path, paths: Collection[Path]) -> bool:
    """Return whether `path` is one of `paths`, or is inside one."""
    return any(path[:length] in paths for length in range(1, len(path) + 1))


def redact_paths(
    document: Document, paths: Collection[Path], *, is_hidden_key: Callable[[str], bool]
) -> tuple[dict[str, Any], list[Path]]:
    """Return a copy of `document` without the values at `paths`, and their paths in that copy.

    A free-form key that ends a path is replaced too, if `has_data_key` or `is_hidden_key`.
    """
    ancestors = {path[:length] for path in paths for length in range(len(path))}
    replaced: list[Path] = []

    def copy_value(value: Any, path: Path, new_path: Path) -> Any:
        if path in paths:
            replaced.append(new_path)
            return _build_replacement(path, value)
        if path not in ancestors:
            return value
        if isinstance(value, list):
            return [copy_value(item, (*path, i), (*new_path, i)) for i, item in enumerate(value)]
        unused_keys = _iter_unused_keys(value)
        copied = {}
        for key, member in value.items():
            new_key = next(unused_keys) if should_replace_key((*path, key)) else key
            copied[new_key] = copy_value(member, (*path, key), (*new_path, new_key))
        return copied

    def should_replace_key(path: Path) -> bool:
        is_free_form_key = len(path) > 1 and path[0] in FREE_FORM_FIELDS
        return (
            path in paths
            and is_free_form_key
            and (has_data_key(path) or is_hidden_key(str(path[-1])))
        )

    return copy_value(document, (), ()), replaced


def _iter_unused_keys(members: Mapping[str, Any]) -> Iterator[str]:
    keys = (f"{PLACEHOLDER} {number}" if number > 1 else PLACEHOLDER for number in count(1))
    return (key for key in keys if key not in members)


def _build_replacement(path: Path, value: Any) -> Any:
    """Return what replaces `value`: the placeholder, in the shape that the schema requires."""
    if path[0] in EXTERNAL_REF_FIELDS and len(path) < 3:
        ref = {"namespace": PLACEHOLDER, "id": PLACEHOLDER}
        return [ref] * len(value) if len(path) == 1 else ref
    is_object = path[0] in FREE_FORM_FIELDS and len(path) <= 1 + (path[0] == "extensions")
    return {} if is_object else PLACEHOLDER


def mask_pointer(document: Document, pointer: str) -> str:
    """Return the requested `pointer`, cut short at a key that the redacted `document` lacks."""
    tokens = pointer.split("/")
    value: Any = document
    for length, token in enumerate(tokens[1:], 1):
        key = token.replace("~1", "/").replace("~0", "~")
        try:
            value = value[int(key) if isinstance(value, list) else key]
        except LookupError, TypeError, ValueError:
            return "/".join([*tokens[:length], PLACEHOLDER])
    return pointer
