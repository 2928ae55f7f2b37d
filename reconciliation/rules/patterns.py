"""Regular expressions that match in linear time, so that no input can stall a process."""

from functools import lru_cache
from typing import Any

import re2

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> Any:
    """Return an object with `search(text)`. Raises `ValueError` unless `pattern` is RE2 syntax."""
    try:
        return re2.compile(pattern, _OPTIONS)
    except re2.error as error:
        raise ValueError(
            f"the pattern is not valid RE2 ({error.args[0].decode(errors='replace')}); "
            "RE2 has no lookaround, no backreference and no repeat count over 1000"
        ) from None
