"""An error in the actions file: the key that it is about, and its cause."""

import json
import re
from collections.abc import Iterable
from difflib import get_close_matches

Key = tuple[str | int, ...]
ConfigError = tuple[Key, str]


def format_toml_key(key: Key) -> str:
    """Return `key` as a dotted TOML key, with `[index]` for a list item."""
    parts = (
        f"[{part}]"
        if isinstance(part, int)
        else "." + (part if re.fullmatch(r"[\w-]+", part) else json.dumps(part))
        for part in key
    )
    return "".join(parts).removeprefix(".")


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a "did you mean" suffix with the closest of `known` to `name`, or "" if none is."""
    matches = get_close_matches(name, list(known), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""
