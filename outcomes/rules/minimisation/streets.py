"""Detection of street addresses in text: a street's name with a house number."""

import re

from outcomes.rules.minimisation.folding import expand_spellings

_UNIT = (
    r"(?i:km|kg|m|t|mi|miles?|kilomet\w{1,4}|met(?:er|re|ro)s?|h|hrs?|hours?|days?|am|pm"
    r"|min(?:s|ut\w{1,3})?"
    r"|pal\w{1,6}|trucks?|tons?|tonnes?|stops?|lanes?|wheels?|times|std|stunden?|uhr|tage?|mal|lkw"
    r"|lit(?:er|re)s?|uur|keer|dagen|horas?|d[ií]as?|ore|giorni|godz|heures?|jours?)\b"
)
_FILLER = (
    r"(?i:a|an|the|of|on|in|at|by|to|for|from|via|due|and|or|was|is|were|because|with"
    r"|toll|ring|access|service)\b"
)
_NOT_A_NAME = f"(?!{_UNIT}|{_FILLER})"
_CAPITALIZED = r"[A-ZÀ-ÞĀ-ŽА-Я][^\W\d][\w.'-]{0,30}"
_HOUSE_BEFORE = r"(?<![\w.:/-])\d{1,5}(?:-\d{1,4})?[A-Za-z]?,? "
_HOUSE_AFTER = rf",? (?i:n[r.º°o]{{0,2}} ?|д\. ?|#)?\d{{1,5}}[A-Za-z]?\b(?![:.,]\d)(?! ?%| {_UNIT})"
_PARTICLES = r"(?:(?:d[aeiou]s?|del|dell[aeo]|dei|l[aeo]s?|el) |[dl]['’]){0,2}"

_ENGLISH_TYPES = "street road avenue boulevard"
# These are also common words, so they count only after a proper name.
_ENGLISH_SHORT_TYPES = """st rd ave blvd lane ln drive dr way place pl court ct square terrace
    parkway pkwy crescent close gardens grove mews circle trail"""
_FRENCH_TYPES = "rue avenue boulevard chemin impasse"
_FRENCH_SHORT_TYPES = "allée quai place route cours bd av"
_LEADING_TYPES = """calle c avenida avda av paseo plaza camino carrer carrera calzada rua travessa
    alameda praça estrada piazza viale corso vicolo largo ul ulica ulicy al aleja os ул улица"""
_TURKISH_TYPES = "cad cd caddesi sok sk sokak sokağı bulvarı blv mah mahallesi"
_BOX_TYPES = "box postfach postbus apartado"

_SUFFIXES = tuple(
    expand_spellings("""straße str str. gasse allee weg platz damm ufer straat laan gracht kade
        plein singel dijk gatan vägen vej gade veien""")
)
# Numbered roads, parts of a yard, and words that only end like a street.
_NOT_A_STREET = re.compile(
    r"(?:bundes|land|landes|kreis|staats|schnell|europa|fern|wasch|werk|um|rück|hin|fahr|unter"
    r"|transport|anfahrts|heim|lauf|brems|(?:ab)?stell|park|rast|lade|lager|paletten|warte|liege"
    r"|umschlag|container|pack|rettungs|rijks|snel|onder|om|terug|heen|vaar|spoor|los|laad|bloc?k?"
    r"|auto|ring|di|regi|bri|moto?r|admini|indu)$"
)


def _join_words(words: str) -> str:
    return f"(?i:{'|'.join(sorted(expand_spellings(words)))})"


# Each pattern runs only on text that has one of its words.
_WORD_PATTERNS = [
    (expand_spellings(words), re.compile(pattern.replace("TYPE", _join_words(words))))
    for words, pattern in (
        (
            _ENGLISH_TYPES,
            rf"{_HOUSE_BEFORE}(?:{_NOT_A_NAME}[\w.'-]{{1,30}} ){{1,3}}TYPE\b"
            r"(?! (?i:clos|work|block|toll|train|transport|freight))",
        ),
        (
            _ENGLISH_SHORT_TYPES,
            rf"{_HOUSE_BEFORE}"
            rf"(?:{_NOT_A_NAME}(?:[A-Z][a-zA-Z.'-]{{0,30}}|\d{{1,3}}(?:st|nd|rd|th)) )"
            r"{1,4}TYPE\b(?! (?i:clos|block|to\b))",
        ),
        (_FRENCH_TYPES, rf"{_HOUSE_BEFORE}(?:(?:bis|ter),? )?TYPE (?!barr|ferm|bloq)[^\W\d]"),
        (_FRENCH_SHORT_TYPES, rf"{_HOUSE_BEFORE}(?:bis )?TYPE\.? {_PARTICLES}{_CAPITALIZED}"),
        (
            f"{_LEADING_TYPES} {_FRENCH_TYPES}",
            rf"(?<![\w°])(?![Cc][ .]|[Aa][Ll] |[Oo]s )TYPE(?:[./] ?| )(?:\d\d? )?"
            rf"(?:{_PARTICLES}{_CAPITALIZED} ){{0,3}}{_PARTICLES}{_CAPITALIZED}{_HOUSE_AFTER}",
        ),
        (
            "via",  # In English it precedes a town, so in lower case it needs an Italian "in".
            rf"\b(?:Via|VIA|in via) {_PARTICLES}(?:{_CAPITALIZED} ){{0,2}}[A-Z][^\W\d]{{3,30}}"
            rf"{_HOUSE_AFTER}",
        ),
        (_TURKISH_TYPES, r"\bTYPE\b\.?,? (?:[\w.]{1,20} ){0,3}(?i:no)[:. ]{0,2}\d"),
        ("caddesi sokağı bulvarı", rf"\bTYPE{_HOUSE_AFTER}"),
        (_BOX_TYPES, r"\b(?i:p\.? ?o\.? box|postfach|postbus|apartado de correos) \d"),
    )
]
_STREET_WORDS = frozenset().union(*(words for words, _ in _WORD_PATTERNS))
_NUMBER_AFTER_SPACE = re.compile(r" (?:nr\.? ?)?\d")
_HOUSE_NUMBER = re.compile(_HOUSE_AFTER)
_WORDS_BEFORE = re.compile(r"(?:(\w+)[ -])?(\w*)$")
# "Am Markt 7, 79110 Freiburg": the postcode and town identify a street of any name.
_BRITISH_POSTCODE = r"[A-Z][a-z]{2,20},? [A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}\b"
_HOUSE_AND_POSTCODE = re.compile(
    rf", (?:(?<=[a-zß] \d, )|(?<=[a-zß] \d[\da-z], )|(?<=[a-zß] \d\d[\da-z], ))"
    rf"(?:\d{{5}}|\d{{4}} ?[A-Z]{{2}}|\d\d-\d{{3}}) "
    rf"(?!{_UNIT})[A-ZÄÖÜŁ][a-z]|, {_BRITISH_POSTCODE}"
)
_UNSPACED = re.compile(
    r"(?:(?<![线線铁公道])路|街|大道|巷|弄|胡同) ?\d{1,5} ?[号號]"
    r"(?![门車车线線库仓口位桥]|月台|码头)"
    r"|\d ?(?:号楼|栋|幢|单元) ?\d{1,4} ?(?:室|单元)"
    r"|丁目 ?\d|\d番地|\d番\d{1,3}号(?!車)|〒 ?\d{3}"
    r"|[区市町][^\W\d]{0,8}\d{1,2}-\d{1,2}-\d{1,3}(?![\d-])"
    r"|[구시군] \w{1,10}[로길] ?\d"
)


def has_street_address(text: str, lowered: str, words: list[str]) -> bool:
    """Return whether `text` has an address. `lowered` and `words` are in lower case."""
    if "str." in lowered:
        lowered = lowered.replace("str. ", "str.").replace("str.", "str. ")
    if " " not in lowered:
        return False
    if not _STREET_WORDS.isdisjoint(words) and any(
        pattern.search(text) for types, pattern in _WORD_PATTERNS if not types.isdisjoint(words)
    ):
        return True
    if ", " in text and _HOUSE_AND_POSTCODE.search(text):
        return True
    for number in _NUMBER_AFTER_SPACE.finditer(lowered):
        end = number.start()
        if lowered.endswith(_SUFFIXES, 0, end) and _is_compound_street(lowered, end):
            return True
    return False


def _is_compound_street(lowered: str, end: int) -> bool:
    """Return whether the suffix before `end` is a street's: "Lindenweg 3", "Berliner Str. 12"."""
    if not _HOUSE_NUMBER.match(lowered, end):
        return False
    start = end - max(len(suffix) for suffix in _SUFFIXES if lowered.endswith(suffix, 0, end))
    before = _WORDS_BEFORE.search(lowered[max(0, start - 40) : start])
    previous, stem = before.groups("") if before else ("", "")
    is_named = len(previous) > 5 and previous.endswith("er")  # "Mainzer Landstraße"
    is_named = is_named or previous in ("neue", "alte", "lange", "breite", "hohe", "kleine")
    if not stem:
        return is_named or lowered[start - 1 : start] == "-"
    return not _NOT_A_STREET.fullmatch(stem) or (is_named and stem == "land")


def has_unspaced_address(text: str) -> bool:
    """Return whether `text` has a Chinese, Japanese or Korean street address."""
    return bool(_UNSPACED.search(text))
