from datetime import UTC, datetime

import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from broker.core import ids
from broker.core.canonical import to_canonical_fragment, to_canonical_json
from broker.core.timestamps import format_time, parse_time

whole = st.integers(-(2**53) + 1, 2**53 - 1)
scalars = st.none() | st.booleans() | whole | st.text()
anything = st.recursive(
    scalars | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
ascii_keys = st.text(st.characters(codec="ascii"))
timestamps = st.datetimes(timezones=st.just(UTC))
recent = timestamps.filter(lambda timestamp: timestamp > datetime(1970, 1, 1, tzinfo=UTC))


@given(st.dictionaries(ascii_keys, scalars, max_size=5), anything)
def test_canonical_text_is_rfc_8785(fixed_shape, free_form):
    text = to_canonical_json(
        {"fixed_shape": fixed_shape, "free_form": to_canonical_fragment(free_form)}
    )

    assert text.encode() == rfc8785.dumps({"fixed_shape": fixed_shape, "free_form": free_form})


def test_every_character_is_escaped_as_rfc_8785_says():
    text = "".join(chr(code) for code in range(0x10400) if not 0xD800 <= code <= 0xDFFF)

    assert to_canonical_json(text).encode() == rfc8785.dumps(text)


@given(timestamps)
def test_timestamp_round_trip(timestamp):
    assert parse_time(format_time(timestamp)) == timestamp


@given(recent)
def test_id_order_is_time_order_to_the_microsecond(timestamp):
    earlier = timestamp - ids.MICROSECOND

    assert (
        ids.get_max_id_at(earlier)
        < ids.get_min_id_at(timestamp)
        <= ids.generate_id(timestamp)
        <= ids.get_max_id_at(timestamp)
    )
