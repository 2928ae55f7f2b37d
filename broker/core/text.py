import unicodedata


def normalize_text(text: str) -> str:
    """Return `text` trimmed, case-folded and in NFC, for comparing typed or pasted input."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text.strip()).casefold())


def normalize_keeping_case(text: str) -> str:
    """Return `text` trimmed and in NFC."""
    return unicodedata.normalize("NFC", text.strip())
