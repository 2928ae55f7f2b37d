"""UUIDv7 ids that carry their time to the microsecond, so id order is time order."""

import random
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

UUID_PATTERN = "[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}"
MICROSECOND = timedelta(microseconds=1)

_UUID = re.compile(UUID_PATTERN)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RANDOM_BITS = 62
# Ids need to be unique, not secret; and unlike os.urandom, this does not release the GIL.
# The module's own generator is used because Python reseeds it after a fork.
_get_random_bits = random.getrandbits


def generate_id(at: datetime | None = None) -> str:
    """Return a new id that encodes the time `at`, by default the current time."""
    return _build_uuid7(at or datetime.now(UTC), _get_random_bits(_RANDOM_BITS))


def get_min_id_at(at: datetime) -> str:
    """Return the lowest id that `generate_id(at)` can return."""
    return _build_uuid7(at, 0)


def get_max_id_at(at: datetime) -> str:
    """Return the highest id that `generate_id(at)` can return."""
    return _build_uuid7(at, (1 << _RANDOM_BITS) - 1)


def parse_id(text: str) -> str | None:
    """Return `text` as a lowercase UUID, or None if it is not a UUID."""
    return text.lower() if _UUID.fullmatch(text) else None


def _build_uuid7(at: datetime, random_bits: int) -> str:
    return _format_time_prefix(at - _EPOCH) + (1 << 63 | random_bits).to_bytes(8).hex("-", 6)


@lru_cache(maxsize=256)  # A record and its events share one timestamp.
def _format_time_prefix(since_epoch: timedelta) -> str:
    """Return the first three groups of an id, which encode `since_epoch` and the version."""
    milliseconds, microseconds = divmod(max(since_epoch // MICROSECOND, 0), 1000)
    digits = (milliseconds << 16 | 0x7000 | microseconds * 4).to_bytes(8).hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:]}-"
