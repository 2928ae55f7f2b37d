"""Detection of amounts of money in text, with the currencies of ISO 4217 and Unicode's signs."""

import re
import unicodedata
from functools import cache

from outcomes.rules.minimisation.folding import expand_spellings

_CONTEXT_LENGTH = 40

# These codes are also words, airports or freight abbreviations: "24 OK, 2 NOK", "TOP 2 layers".
_AMBIGUOUS_CODES = expand_spellings("""
    ALL AMD ANG BAM BBD BHD BOB BSD CDF CHE CUP CVE DOP ERN ETB GEL GMD KGS LAK MAD MGA MOP MRU NAD
    NOK PEN PHP SCR SDG SLE SOS SRD SSP STN SVC TMT TOP TRY TTD VES WST YER""")
# ISO 4217's names end in these words, which usually mean something else.
_AMBIGUOUS_NAMES = expand_spellings("""
    pound real won sum som mark sol colon gold silver platinum palladium unit currency soberano
    convertible oro dram lek rand dong kip guilder uruguayo peso leone boliviano cordoba testing
    digital account involved fomento previsional omani beac bceao sucre pula""")
# Local abbreviations and inflections, which ISO 4217 does not list.
_LOCAL_NAMES = """
    zł złotych złote kč korun kr kronor kroner lei avro lira reais rmb rupees rs rp руб рублей грн
    bucks eur usd gbp chf jpy cny pln quid sterling francs franken dólares dollari soles"""
_UNSPACED_NAMES = "[万千百]?(?:元(?![旦件月器])|[円원]|块钱|美元|欧元|日元|港币|ドル|ユーロ|บาท)"

_NUMBER = r"\d(?:[\d.,']{0,20}\d)?"
_NUMBER_BEFORE = re.compile(rf"(?<![\w/.,])(?<![^\W\d]-|\d:)({_NUMBER})(?:[.,]-|[kKmM])? ?$")
_NUMBER_AFTER = re.compile(rf"(?:[.:]? |(?=\d[\d.,]))({_NUMBER})(?![\d.,]*[a-jln-zA-JLN-Z/:-])")
_FORMATTED_AMOUNT = re.compile(r"[.,]\d\d$")
_WORD = re.compile(r"[^\W\d_]+")
_PALLET = r"(?:pal|plt|pll|pl\b|epal|ep\b|box|container|crate|skid|bancal|gitter|托盘|パレット)"
_PALLET_AFTER = re.compile(rf"[ -]?{_PALLET}", re.IGNORECASE)
_PALLET_NEARBY = re.compile(r"pall?[eé]|plts?\b|epal|chep|bancal|tausch|geruild", re.IGNORECASE)
_EMISSION_CLASS = re.compile(r"[ -]?(?:[1-7][a-e]?|VI?|IV)\b(?![.,]\d)|\.1\b")
_PAYMENT_WORD = re.compile(
    r"\b(?:paid|pay|cost|fee|charge|price|bill|invoic|fine|toll|kost|preis|gebühr|bezahl|betaal"
    r"|prix|frais|factur|pag[oaó]|cobr|preci|preç|cust[oa]\b|koszt|opłat|zapła|öde|ücret|betal)"
    r"|[费付費払]",
    re.IGNORECASE,
)
_PRICE_WORDS = expand_spellings(
    "price cost fee preis kosten prijs prix precio preço prezzo cena fiyat"
)
_LABELLED_AMOUNT = re.compile(
    rf"\b(?:{'|'.join(sorted(_PRICE_WORDS))}) ?[:=] ?\d[\d.,]{{1,20}}+(?![:%]| ?[^\W\d])"
)
_UNSPACED_AMOUNT = re.compile(
    rf"\d ?{_UNSPACED_NAMES}|(?:运费|价格|单价|金额|運賃|料金|金額)[:为は ]{{0,2}}\d{{3}}"
)
_SIGNS = "".join(
    sign
    for sign in map(chr, [*range(0x1800), *range(0x20A0, 0x20D0)])
    if unicodedata.category(sign) == "Sc"
)
_SIGNED_AMOUNT = re.compile(rf"[{_SIGNS}](?: ?\d|(?<=\d.)|(?<=\d .|,-.|\.-.)|(?<=[.,]- .))")
_SOLES = re.compile(r"(?<![\w/])S/\.? \d[\d.,]")


@cache
def get_unambiguous_codes() -> frozenset[str]:
    """Return the ISO 4217 codes that mean nothing else, without those of metals and funds."""
    from iso4217 import Currency  # It parses the whole table, which few processes need.

    codes = {currency.code for currency in Currency if currency.exponent is not None}
    return frozenset(codes - _AMBIGUOUS_CODES)


@cache
def _get_names() -> frozenset[str]:
    """Return the lower-case words that name a currency in any letter case."""
    from iso4217 import Currency

    names = {currency.currency_name.split()[-1].lower() for currency in Currency}
    names = {name for name in names if name.isalpha() and len(name) > 2} - _AMBIGUOUS_NAMES
    return expand_spellings(_LOCAL_NAMES) | names | {f"{name}s" for name in names}


@cache
def _get_currency_words() -> frozenset[str]:
    """Return every lower-case word that `_is_amount` can accept as a currency."""
    codes = get_unambiguous_codes() | _AMBIGUOUS_CODES | {"TL", "RM"}
    return _get_names() | {code.lower() for code in codes} | {"pesos", "ft"}


def has_amount(text: str, lowered: str, words: list[str]) -> bool:
    """Return whether `text` has an amount of money. `lowered` and `words` are in lower case."""
    if ("$" in text or not text.isascii()) and _SIGNED_AMOUNT.search(text):
        return True
    if "S/" in text and _SOLES.search(text):
        return True
    if not _PRICE_WORDS.isdisjoint(words) and _LABELLED_AMOUNT.search(lowered):
        return True
    currencies = _get_currency_words()
    return not currencies.isdisjoint(words) and any(
        _is_amount(text, word) for word in _WORD.finditer(text) if word[0].lower() in currencies
    )


def has_unspaced_amount(text: str) -> bool:
    """Return whether `text` has an amount in Chinese, Japanese, Korean or Thai."""
    return bool(_UNSPACED_AMOUNT.search(text))


def _is_amount(text: str, word: re.Match[str]) -> bool:
    """Return whether the currency `word` and a number next to it in `text` are money."""
    start, end = word.span()
    window_start = max(0, start - _CONTEXT_LENGTH)
    before = _NUMBER_BEFORE.search(text, window_start, start)
    number = before or _NUMBER_AFTER.match(text, end)
    if not number or _PALLET_AFTER.match(text, max(end, number.end())):
        return False
    name, amount = word[0], number[1]
    nearby = text[window_start : end + _CONTEXT_LENGTH]
    if name.lower() in ("eur", "euro"):
        return not _EMISSION_CLASS.match(text, end) and not _is_pallet_count(amount, nearby)
    if name.lower() in _get_names():
        return bool(before) or len(name) <= 3
    if name in get_unambiguous_codes():
        is_serial_number = not before and len(amount) > 6 and amount.isdigit()  # "INR 20260114"
        return len(amount) > 1 and not is_serial_number
    if name == "Ft":  # Forints, not feet.
        return amount.endswith("000")
    if name == "KGS" or not (name.isupper() or name == "pesos"):
        return False
    if name in ("NOK", "RM", "TL", "TRY", "PHP", "pesos") and len(amount) > 2:
        return bool(before) or name not in ("TL", "pesos")
    return bool(_FORMATTED_AMOUNT.search(amount) or _PAYMENT_WORD.search(nearby))


def _is_pallet_count(amount: str, nearby: str) -> bool:
    """Return whether `amount` EUR counts Euro pallets, judged by the `nearby` text."""
    is_count = len(amount) <= 2
    return is_count and bool(_PALLET_NEARBY.search(nearby)) and not _PAYMENT_WORD.search(nearby)
