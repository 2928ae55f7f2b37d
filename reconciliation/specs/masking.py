"""Masks secrets in text that is shown or stored."""

import base64
import re
from collections.abc import Iterator
from html.entities import codepoint2name
from typing import Any

MASK = "***"
# A shorter value is no secret, and masking it would corrupt unrelated text.
MIN_SECRET_LENGTH = 4
# A shorter value, such as a port or a region, is masked only where it is a whole word.
MIN_SUBSTRING_LENGTH = 8
_OTHER_ESCAPES = {" ": "+", "\n": r"\n", "\r": r"\r", "\t": r"\t", "'": "&apos;"}


class SecretMasker:
    """Replaces known secrets in text, also in Base64, or escaped for JSON, a URL or XML."""

    def __init__(self) -> None:
        self._replacements: dict[str, str] = {}
        # Each group matches one secret. The list has their replacements, in order.
        self._compiled: tuple[re.Pattern[str], list[str]] | None = None

    @property
    def has_secrets(self) -> bool:
        return self._compiled is not None

    def add(self, secret: str, replacement: str = MASK) -> None:
        """Mask `secret` as `replacement`, unless it already has one."""
        if len(secret) < MIN_SECRET_LENGTH or secret in self._replacements:
            return
        self._replacements[secret] = replacement
        for fragment in _iter_base64_fragments(secret):
            self._replacements.setdefault(fragment, MASK)
        secrets = sorted(self._replacements, key=len, reverse=True)
        pattern = re.compile("|".join(map(_build_secret_pattern, secrets)))
        self._compiled = pattern, [self._replacements[secret] for secret in secrets]

    def mask(self, text: str) -> str:
        if self._compiled is None:
            return text
        pattern, replacements = self._compiled
        return pattern.sub(lambda match: replacements[(match.lastindex or 0) - 1], text)

    def mask_value(self, value: Any) -> Any:
        """Return a copy of `value`, which is JSON or bytes, with each of its strings masked."""
        if isinstance(value, bytes):
            return self.mask(value.decode(errors="surrogateescape")).encode(
                errors="surrogateescape"
            )
        if isinstance(value, dict):
            return {self.mask_value(key): self.mask_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.mask_value, value))
        return self.mask(value) if isinstance(value, str) else value


def _iter_base64_fragments(secret: str) -> Iterator[str]:
    """Yield the Base64 characters that only `secret` determines, at each of its three alignments.

    A fragment under `MIN_SUBSTRING_LENGTH` is omitted, because it would match unrelated text.
    """
    data = secret.encode(errors="surrogatepass")
    for offset in range(3):
        start, end = -(-offset * 4 // 3), (offset + len(data)) * 4 // 3
        if end - start >= MIN_SUBSTRING_LENGTH:
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield encode(bytes(offset) + data)[start:end].decode()


def _build_secret_pattern(secret: str) -> str:
    group = f"({''.join(map(_build_character_pattern, secret))})"
    is_long = len(secret) >= MIN_SUBSTRING_LENGTH
    return group if is_long else rf"(?<![A-Za-z0-9]){group}(?![A-Za-z0-9])"


def _build_character_pattern(character: str) -> str:
    """Match `character` or an escape of it. Encoders differ in which characters they escape."""
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    utf8, utf16 = (character.encode(name, "surrogatepass") for name in ("utf-8", "utf-16-be"))
    escapes = [
        "%" + utf8.hex("%"),
        r"\u" + utf16.hex(" ", 2).replace(" ", r"\u"),
        f"&#{code};",
        f"&#x{code:x};",
        f"&{codepoint2name.get(code, f'#0{code}')};",
        *_OTHER_ESCAPES.get(character, "").split(),
    ]
    # JSON inside a JSON string puts up to three backslashes before it.
    return rf"\\{{0,3}}(?:(?i:{'|'.join(map(re.escape, escapes))})|{re.escape(character)})"
