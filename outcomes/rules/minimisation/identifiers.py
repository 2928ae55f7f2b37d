"""Detection of e-mail addresses, card numbers, IBANs and personal identity numbers in text."""

import re
from functools import cache

from stdnum import iban, luhn, numdb

from outcomes.rules.minimisation.phones import has_reference_word

_FILE_EXTENSION = r"(?i:png|jpe?g|gif|webp|svg|heic|avif|bmp|tiff?|pdf|json|xml|csv|txt)\b"
_EMAIL = re.compile(rf"@(?<=[\w.+-]@)(?:[\w-]{{1,63}}+\.){{1,9}}(?!{_FILE_EXTENSION})[^\W\d_]{{2}}")
_CARD = re.compile(
    r"(?=[2-6]\d{3})(?<![\w.-])(?:"
    r"(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6011|6[25]\d\d|35\d\d)([ -]?)\d{4}\1\d{4}\1\d{4}"
    r"|3[47]\d\d([ -]?)\d{6}\2\d{5}"
    r")(?!\w|[-.]\d)"
)
# A group of four digits that is not a year: the candidate is the tail of a longer number.
_LEADING_GROUP = re.compile(r"(?!19|20)\d{4} ")
_IBAN = re.compile(r"\b(?=([A-Za-z]{2}\d\d(?:[ -]?[A-Za-z\d]){11,31}))")
_PERSONAL_NUMBER = re.compile(
    r"(?:\b(?:ssn|cpf|dni|nie|pesel|bsn|tckn|kimlik|passport|passeport|pasaporte|reisepass)\b"
    r"|身份证|护照)(?:[ .:#号码]|no|nr|number){0,5}[a-z]{0,2}\d(?:[.-]?\d){6}"
)


def has_email_address(text: str) -> bool:
    """Return whether `text` has an e-mail address. `scan@2x.png` is a file name."""
    return bool(_EMAIL.search(text))


def has_card_number(text: str) -> bool:
    return any(_is_card(text, match) for match in _CARD.finditer(text))


def _is_card(text: str, match: re.Match[str]) -> bool:
    start = match.start()
    if match[1] == " " and start >= 5 and _LEADING_GROUP.match(text, start - 5):
        return False
    if not luhn.is_valid(re.sub("[ -]", "", match[0])):
        return False
    # One shipment number in ten passes the Luhn check.
    return "card" in text[max(0, start - 22) : start].lower() or not has_reference_word(text, start)


def has_iban(text: str) -> bool:
    return any(map(_is_iban, _IBAN.finditer(text)))


def _is_iban(match: re.Match[str]) -> bool:
    text = re.sub("[ -]", "", match[1]).upper()
    length = _get_iban_length(text[:2])
    return 4 < length <= len(text) and bool(iban.is_valid(text[:length], check_country=False))


@cache
def _get_iban_length(country: str) -> int:
    layout = numdb.get("iban").info(country)[0][1].get("bban", "")
    return 4 + sum(map(int, re.findall(r"\d+", layout)))


def has_personal_number(lowered: str) -> bool:
    """Return whether the name of an identity document precedes a number in `lowered`."""
    return bool(_PERSONAL_NUMBER.search(lowered))
