"""Patterns of sensitive data in free text.

Every repetition and every look at neighbouring text is bounded, so matching takes linear time.
Each detector runs only after a cheaper test that most text fails.
"""

import re

from outcomes.rules.minimisation import identifiers, money, phones, streets
from outcomes.rules.minimisation.categories import ADDRESS, IDENTITY, PRICE, Finding
from outcomes.rules.minimisation.folding import UNSPACED_SCRIPTS, normalize_characters

EMAIL = Finding(IDENTITY, "an e-mail address")
PHONE = Finding(IDENTITY, "a phone number")
CARD = Finding(IDENTITY, "a card number")
IBAN = Finding(IDENTITY, "an IBAN")
PERSONAL_NUMBER = Finding(IDENTITY, "a personal identity number")
AMOUNT = Finding(PRICE, "an amount of money")
STREET = Finding(ADDRESS, "a street address")

_COULD_MATCH = re.compile(r"[0-9@)\]]")
_SPELLED_AT_SIGN = re.compile(r" ?[(\[]at[)\]] ?")
_UNSPACED_RUN = re.compile(f"([{UNSPACED_SCRIPTS}]+)")
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_SCRIPTS}]")
_NON_ASCII_PUNCTUATION = re.compile(r"[\u00a1-\u00bf\u00d7\u2016-\u2bff\u3001-\u303f]")
_NON_LETTERS_TO_SPACES = bytes(
    byte if byte > 127 or chr(byte).isalpha() else ord(" ") for byte in range(256)
)
_LONG_NUMBER = re.compile(r"[0-9](?:[ .()/-]{0,3}+[0-9]){6}")
_IBAN_HINT = re.compile(r"[0-9](?<=\b[A-Za-z]{2}\d)\d(?:[ -]?[A-Za-z\d]){11}")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]{5,18}(?:Z|[+-]\d\d:?\d\d)?")


def find_sensitive_patterns(text: str) -> tuple[Finding, ...]:
    """Return a finding for each pattern that matches `text`."""
    if not text.isascii():
        text = normalize_characters(text)
    if not _COULD_MATCH.search(text) or (text[10:11] == "T" and _TIMESTAMP.fullmatch(text)):
        return ()
    if "at]" in text or "at)" in text:
        text = _SPELLED_AT_SIGN.sub("@", text)
    text = " ".join(text.split())
    if text.isascii() or not _UNSPACED_CHARACTER.search(text):
        return tuple(_find_in_spaced_text(text))
    findings = _find_in_spaced_text(_separate_scripts(text))
    if AMOUNT not in findings and money.has_unspaced_amount(text):
        findings.append(AMOUNT)
    if STREET not in findings and streets.has_unspaced_address(text):
        findings.append(STREET)
    return tuple(findings)


def _find_in_spaced_text(text: str) -> list[Finding]:
    lowered = text.lower()
    words = _split_words(lowered)
    findings = [EMAIL] if "@" in text and identifiers.has_email_address(text) else []
    if _LONG_NUMBER.search(text):
        findings += _find_long_numbers(text, lowered)
    if len(text) >= 15 and _IBAN_HINT.search(text) and identifiers.has_iban(text):
        findings.append(IBAN)
    if money.has_amount(text, lowered, words):
        findings.append(AMOUNT)
    if streets.has_street_address(text, lowered, words):
        findings.append(STREET)
    return findings


def _split_words(text: str) -> list[str]:
    """Return the runs of letters in `text`. Translating bytes is faster than a regex."""
    if not text.isascii():
        text = _NON_ASCII_PUNCTUATION.sub(" ", text)
    return text.encode(errors="replace").translate(_NON_LETTERS_TO_SPACES).decode().split()


def has_email_address(text: str) -> bool:
    if not text.isascii():
        text = _separate_scripts(normalize_characters(text))
    return "@" in text and identifiers.has_email_address(text)


def _separate_scripts(text: str) -> str:
    """Surround each run of a script that uses no spaces with spaces, as word boundaries."""
    return " ".join(" ".join(_UNSPACED_RUN.split(text)).split()).replace(" @", "@")


def _find_long_numbers(text: str, lowered: str) -> list[Finding]:
    findings = [PHONE] if phones.has_phone_number(text) else []
    if len(text) >= 15 and identifiers.has_card_number(text):
        findings.append(CARD)
    if len(text) >= 10 and identifiers.has_personal_number(lowered):
        findings.append(PERSONAL_NUMBER)
    return findings
