"""Prints a report that quotes other systems: without secrets, and inert in a terminal."""

import json
from collections.abc import Callable, Mapping

from reconciliation.specs.masking import SecretMasker

INDENT = "  "
MAX_BODY_LENGTH = 2000
MAX_VALUE_LENGTH = 200


def escape_unprintable(text: str) -> str:
    """Escape control, format and bidirectional characters, in a syntax that TOML shares."""
    return "".join(c if c.isprintable() else _escape_character(c) for c in text)


def _escape_character(character: str) -> str:
    code = ord(character)
    short_form = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}.get(character)
    return short_form or (rf"\u{code:04x}" if code <= 0xFFFF else rf"\U{code:08x}")


class Console:
    """Passes each line to `write`. Long bodies and values are truncated unless `is_full`."""

    def __init__(self, write: Callable[[str], object], *, is_full: bool) -> None:
        self._write = write
        self.masker = SecretMasker()
        self._is_full = is_full
        self._deferred: list[Callable[[], None]] = []

    def defer_call(self, function: Callable[[], None]) -> None:
        """Postpone `function` until `run_deferred_calls`, so that it takes none of a read's time.

        Masking a large body, or a pager that has stopped reading, could make the read time out.
        """
        self._deferred.append(function)

    def run_deferred_calls(self) -> None:
        functions, self._deferred = self._deferred, []
        for function in functions:
            function()

    def print_heading(self, text: str) -> None:
        self._write("\n")
        self.print_line(text, depth=0)

    def print_line(self, text: str, *, depth: int = 1) -> None:
        self._print_masked(self.masker.mask(text), depth)

    def print_value(self, label: str, value: object, *, depth: int = 1) -> None:
        """Print `label`, followed by `value` as JSON."""
        text = self.masker.mask(json.dumps(value, ensure_ascii=False, default=repr))
        label = self.masker.mask(label)
        self._print_masked(f"{label} {self._truncate(text, MAX_VALUE_LENGTH)}", depth)

    def print_message(
        self, prefix: str, first_line: str, headers: Mapping[str, str], body: str
    ) -> None:
        """Print a request or a response. `prefix` starts each line, so none can pose as ours."""
        for line in (first_line, *(f"{name}: {value}" for name, value in headers.items())):
            self.print_line(f"{prefix} {line}")
        if body:
            self.print_line(prefix)
            self.print_body(prefix, body)

    def print_body(self, prefix: str, body: str) -> None:
        text = self._truncate(self.masker.mask(body), MAX_BODY_LENGTH)
        for line in text.removesuffix("\n").split("\n"):
            self._print_masked(f"{prefix} {line}", 1)

    def _truncate(self, masked_text: str, max_length: int) -> str:
        """Truncating before masking would leave the start of a secret."""
        if self._is_full or len(masked_text) <= max_length:
            return masked_text
        omitted_count = len(masked_text) - max_length
        return f"{masked_text[:max_length]}... ({omitted_count} more characters; see --full)"

    def _print_masked(self, text: str, depth: int) -> None:
        self._write(INDENT * depth + escape_unprintable(text) + "\n")
