"""Parsers of cell values other than times. Each raises a `ValueError` that states the cause."""

import json
import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import Any, NoReturn

from outcome_broker_client.importing.columns import normalize_label

STATUSES = ("planned", "inProgress", "completed", "cancelled", "disputed")
_STATUSES_BY_LABEL = {status.casefold(): status for status in STATUSES} | {"canceled": "cancelled"}
NULL_MARKERS = frozenset({"", "-", "–", "—", "n/a", "na", "nan", "nat", "null", "none", "\\n"})
FORMULA_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|(NULL|NUM|REF|VALUE|SPILL|CALC)!|#+)")
_INVISIBLE_CHARACTERS = "\u200b\u200e\u200f\u2060\ufeff"
_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # How exports keep a spreadsheet from converting an id.
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0{1,2}")
_FORMATTED_NUMBER = re.compile(r"\d([.,]\d+)?[Ee]\+\d+|[1-9]\d{0,2}([,.'’\s]\d{3})+([.,]\d\d?)?")


def clean_text(text: str) -> str:
    """Return `text` trimmed, in NFC, with plain spaces and LF: re-saving can change those."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).strip().strip(_INVISIBLE_CHARACTERS)
        text = _NO_BREAK_SPACE.sub(" ", text)
    return text.strip().replace("\r\n", "\n")


@lru_cache(maxsize=256)
def find_status(text: str) -> str | None:
    return _STATUSES_BY_LABEL.get(normalize_label(text))


def parse_status(text: str) -> str:
    if status := find_status(text):
        return status
    raise ValueError(f"The status must be one of: {', '.join(STATUSES)}.")


def normalize_exchange_id(text: str) -> str:
    """Return the id in `text`, without what exports add to numbers: `="007"` and `7731.0`."""
    match = _TEXT_FORMULA.fullmatch(text) or _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else text


def parse_exchange_id(text: str) -> str:
    if _FORMATTED_NUMBER.fullmatch(text):
        raise ValueError(
            "A spreadsheet has formatted this id as a number, and digits may be lost. Export the "
            "column again as text, or pass --verbatim-ids if the id is correct as written."
        )
    return normalize_exchange_id(text)


def fold_exchange_id(exchange_id: str) -> str:
    """Return `exchange_id` without letter case and leading zeros, which editing a file can alter.

    Deduplication keys derive from the result, so it must never change.
    """
    folded = unicodedata.normalize("NFKC", exchange_id).casefold()
    return folded.lstrip("0") or folded[:1]


def parse_participants(text: str) -> list[str]:
    return sorted(set(re.findall(r"[^\s,;|]+", text.lower())))


def parse_external_refs(text: str) -> Any:
    """Parse a JSON list, or `namespace:id` entries separated by semicolons or line breaks."""
    if text.startswith("["):
        return parse_json(text)
    entries = [entry.partition(":") for entry in re.split(r"[;\n]", text) if entry.strip()]
    if not all(separator for _, separator, _ in entries):
        raise ValueError("Write each entry as namespace:id, with semicolons between entries.")
    return [{"namespace": namespace.strip(), "id": id.strip()} for namespace, _, id in entries]


def parse_json(text: str) -> Any:
    try:
        value = json.loads(
            text,
            parse_float=Decimal,
            parse_constant=_reject_constant,
            object_pairs_hook=_build_object,
        )
        json.dumps(value, ensure_ascii=False, default=str).encode()  # Rejects a lone surrogate.
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"The cell is not valid JSON: {error}.") from None
    return value


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return result
