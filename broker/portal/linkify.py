"""Rendering of the http and https URLs in plain text as links.

Django's `urlize` is not used: it also links e-mail addresses and bare domains, and it decodes
HTML entities, which turns the query `?a=1&copy=2` into another one.
"""

import re
from collections import Counter
from urllib.parse import urlsplit

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

_CANDIDATE = re.compile(r"""(?ai:\bhttps?://)[^\s<>"`“”‘’«»，。、]+""")
_TRAILING_PUNCTUATION = ".,:;!?'*…"
_OPENING_BY_CLOSING = {")": "(", "]": "[", "}": "{"}
# `dir` isolates the link, so that a bidirectional control before it cannot reorder its text.
_LINK_TEMPLATE = '<a href="{0}" rel="noreferrer nofollow" dir="ltr">{0}</a>'


def render_linkified(text: str) -> SafeString:
    """Escape `text`, and link each http or https URL in it. A link's text is its exact target."""
    parts: list[str] = []
    offset = 0
    for match in _CANDIDATE.finditer(text):
        if _is_linkable(url := _strip_punctuation(match[0])):
            parts += text[offset : match.start()], format_html(_LINK_TEMPLATE, url)
            offset = match.start() + len(url)
    return format_html_join("", "{}", [[part] for part in (*parts, text[offset:])])


def _strip_punctuation(candidate: str) -> str:
    """Return `candidate` without trailing punctuation and unbalanced closing brackets."""
    counts, end = Counter(candidate), len(candidate)
    for character in reversed(candidate):
        opening = _OPENING_BY_CLOSING.get(character)
        is_unbalanced = opening is not None and counts[character] > counts[opening]
        if not is_unbalanced and character not in _TRAILING_PUNCTUATION:
            break
        counts[character] -= 1
        end -= 1
    return candidate[:end]


def _is_linkable(url: str) -> bool:
    """Return whether `url` has a host that no userinfo, backslash or control character hides."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return bool(parts.hostname) and url.isprintable() and not {"@", "\\"} & set(parts.netloc)
