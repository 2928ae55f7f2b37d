"""Detection of phone numbers in text, with the numbering plans of libphonenumber."""

import re
from functools import cache
from itertools import accumulate

_CUE_DISTANCE = 45

_CANDIDATE = re.compile(r"[+(0-9](?<![\w+].)(?:(?<=\()\+)?(?:[ .()/-]{0,3}+[0-9]){7,19}")
_DIGITS = re.compile(r"\d+")
_DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d([-/.])[01]?\d\1[0-3]?\d|[0-3]?\d([-/.])[0-3]?\d\2(?:19|20)\d\d)(?!\d)"
)
# Coordinates and readings: "+52.520008", "+2.1 +2.4".
_DECIMAL = re.compile(r"\+\d{1,3}\.\d{1,8}(?![\d.])")
_DIALLED_PREFIX = re.compile(r"00 ?[1-9]\d{0,2}[ (-]")

# National formats that no shipment number shares, and the region whose plan must accept them.
_NATIONAL_FORMATS = {
    "US": r"\(\d{3}\) ?\d{3}[ -]\d{4}|(?:1-)?\d{3}-\d{3}-\d{4}|\d{3}\.\d{3}\.\d{4}",
    "FR": r"0[1-9](?:[ .]\d\d){4}",
    "BR": r"\(\d\d\) ?\d{4,5}-\d{4}",
    "JP": r"0[789]0-\d{4}-\d{4}",
    "KR": r"010-\d{4}-\d{4}",
    "TR": r"0 ?\(?5\d\d\)? \d{3} \d\d \d\d",
    "GB": r"07\d{3} \d{3} ?\d{3}",
    "NL": r"06-\d{8}",
}
_NATIONAL_FORMAT = re.compile(
    "|".join(f"(?P<{region}>{pattern})" for region, pattern in _NATIONAL_FORMATS.items())
)
# Words that introduce a number without a country code, by the regions that use them.
_CUES = {
    "US GB DE FR ES IT PL NL BR TR CN JP": r"t[eé]l|t[eé]l[eé](?:f|ph)o\w{1,8}|tlf|whatsapp|fax",
    "US GB AU IN": "phoned?|ph|mobile|mob|cell|call(?:ed|ing)?|rang|ring|contact|reach(?:ed|able)?",
    "DE CH": r"handy\w{0,6}|mobil|rufnummer|an(?:ge)?rufen|erreichbar|rückruf",
    "NL BE": "bel|bellen|gebeld|mobiel|bereikbaar|gsm",
    "FR BE": r"portable|r?appele[rz]|appelé|joindre|joignable|contacte[rz]",
    "ES MX BR PT": r"m[oó]vil|celular|cel|llam\w{1,4}|contac?to|ligar|ligue|fone|telem[oó]vel",
    "IT": r"cellulare|chiam\w{1,4}|contattare",
    "PL": r"\w{0,2}dzwo[nń]\w{0,3}|kom[oó]rk\w|kontakt",
    "TR": r"cep|aray[ıi]n|irtibat",
}
_UNSPACED_CUES = {
    "CN TW HK": "电话|手机|联系|致电|拨打|司机|师傅|收货人",
    "JP TW": "電話|携帯|連絡",
    "KR": "전화|연락처",
    "TH": "โทร",
}
_CUE_REGIONS = [regions.split() for regions in (*_CUES, *_UNSPACED_CUES)]
_CUE = re.compile(
    rf"\b(?=\w)(?:({')|('.join(_CUES.values())}))\b|({')|('.join(_UNSPACED_CUES.values())})"
)
_LABEL = re.compile(r"\b(?:tel|phone|telephone|mobile|cell)(?: no| number)?[.:# ]{1,3}$")
_REFERENCE_WORD = re.compile(
    r"\b(?:order|ref|po\b|load|track|shipment|booking|bol\b|pro\b|awb|seal|ticket|case|invoice|sscc"
    r"|imei|serial|waybill|consignment|auftrag|sendung|bestell|liefersch|zending|commande|colis"
    r"|pedido|env[ií]o|albar|gu[ií]a|ordine|spedizion|zlecen|przesy|sipari)|单号|单|伝票|注文|送り状"
)


def has_reference_word(text: str, index: int) -> bool:
    """Return whether a word such as "order" or "tracking" shortly precedes `index` in `text`."""
    return bool(_REFERENCE_WORD.search(text[max(0, index - 22) : index].lower()))


def has_phone_number(text: str) -> bool:
    """Return whether `text` has an international number, or a recognizable national one."""
    return any(_is_phone_number(text, match) for match in _CANDIDATE.finditer(text))


def _is_phone_number(text: str, match: re.Match[str]) -> bool:
    number = match[0]
    if date := _DATE.search(number):
        number = number[: date.start()]
    if "+" in number:
        return not _DECIMAL.match(number) and _is_international(number)
    if _DIALLED_PREFIX.match(number):
        is_phone = _is_international(number[2:])
    elif national := _NATIONAL_FORMAT.fullmatch(number):
        is_phone = _is_national(_list_prefixes(number), str(national.lastgroup))
    else:
        is_phone = False
    is_phone = is_phone or _has_cue(text, match.start(), number)
    return is_phone and not has_reference_word(text, match.start())


def _has_cue(text: str, index: int, number: str) -> bool:
    """Return whether a cue precedes `index`, and `number` is valid where that cue is used."""
    if index < 2 or not (prefixes := _list_prefixes(number)):
        return False
    before = text[max(0, index - _CUE_DISTANCE) : index].lower()
    if _LABEL.search(before[-20:]):  # "Tel: …" is a phone number in any plan.
        return True
    return any(
        _is_national(prefixes, region)
        for cue in _CUE.finditer(before)
        for region in _CUE_REGIONS[(cue.lastindex or 1) - 1]
    )


def _list_prefixes(number: str) -> list[str]:
    """Return the digits of `number` up to each separator, since another number can follow it."""
    return [digits for digits in accumulate(_DIGITS.findall(number)) if 8 <= len(digits) <= 15]


def _is_international(number: str) -> bool:
    lengths = _get_international_lengths()
    return any(
        len(digits) - size in lengths.get(digits[:size], ())
        for digits in _list_prefixes(number.replace("(0)", ""))
        for size in (1, 2, 3)
    )


def _is_national(prefixes: list[str], region: str) -> bool:
    return any(map(_compile_national_pattern(region).fullmatch, prefixes))


@cache
def _get_international_lengths() -> dict[str, range]:
    """Return the possible lengths of a national number, by country calling code."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata  # Slow to import.

    lengths = {}
    for code, regions in COUNTRY_CODE_TO_REGION_CODE.items():
        metadata = PhoneMetadata.metadata_for_region_or_calling_code(code, regions[0])
        if metadata and metadata.mobile and metadata.fixed_line:
            known = [*metadata.mobile.possible_length, *metadata.fixed_line.possible_length]
            if known := [length for length in known if length > 0]:
                # People often keep the trunk prefix after the country code: "+44 020 …".
                lengths[str(code)] = range(min(known), max(known) + 2)
    return lengths


@cache
def _compile_national_pattern(region: str) -> re.Pattern[str]:
    """Return the pattern of the digits of a fixed or mobile number, as dialled within `region`."""
    from phonenumbers import PhoneMetadata

    metadata = PhoneMetadata.metadata_for_region(region)
    assert metadata is not None
    kinds = filter(None, (metadata.mobile, metadata.fixed_line))
    prefix = metadata.national_prefix or ""
    if prefix and region in ("US", "BR", "CN", "IN", "TR"):
        prefix += "?"  # These regions usually write a number without it.
    return re.compile(f"{prefix}(?:{'|'.join(str(k.national_number_pattern) for k in kinds)})")
