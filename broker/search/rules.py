"""How identifiers are compared, and how much time the indexer may take."""

import unicodedata
from enum import IntEnum

MIN_FRAGMENT_LENGTH = 3
"""One trigram, after `fold_text`."""
MAX_FOLDED_LENGTH = 2000
BUSY_EVENTS_PER_SECOND = 100
BUSY_DUTY_CYCLE = 0.04
IDLE_DUTY_CYCLE = 0.5

_MINUS_SIGN = "\u2212"


class Kind(IntEnum):
    """The row that an index entry describes. The values are stored, and the triggers name them."""

    SUBJECT = 1
    EFFECT = 2
    EFFECT_DETAILS = 3
    REFERENCE = 4
    OUTCOME = 5


def fold_text(text: str) -> str:
    """Return the letters, digits and symbols of `text`, without case, accents or separators."""
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    kept = (char for char in decomposed if unicodedata.category(char)[0] in "LNS")
    return "".join(kept).replace(_MINUS_SIGN, "")[:MAX_FOLDED_LENGTH]


def compute_pause_seconds(batch_seconds: float, events_per_second: float) -> float:
    """Return the pause after a batch of `batch_seconds`. It is long while partners write much."""
    is_busy = events_per_second > BUSY_EVENTS_PER_SECOND
    return batch_seconds * (1 / (BUSY_DUTY_CYCLE if is_busy else IDLE_DUTY_CYCLE) - 1)
