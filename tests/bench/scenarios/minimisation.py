"""The minimisation filter's CPU time and accuracy, compared with the released filter's."""

import itertools
import random
import string
import time

import orjson

from outcomes.rules.minimisation import find_sensitive_data
from tests.bench import payloads
from tests.bench.released_filter import RELEASED_COMMIT, load_released_filter
from tests.bench.report import format_ratio, format_verdict, print_table
from tests.support.minimisation import count_refusals, load_payloads

COST_HEADER = ("submission", "CPU time", RELEASED_COMMIT, "ratio", "target", "result")
ACCURACY_HEADER = ("set", "payloads", "refused", RELEASED_COMMIT, "target", "result")
BODY_COUNT = 1000


def measure_filter_cost(harness):
    """the minimisation filter's CPU time for a submission, against the released filter's"""
    filters = find_sensitive_data, load_released_filter(harness.directory)
    rows = []
    for work, build_bodies in WORKLOADS.items():
        ours, released = _measure_cpu_times(filters, build_bodies, harness.options.rounds * 3)
        times = [f"{seconds * 1e6:,.1f} µs" for seconds in (ours, released)]
        verdict = format_verdict(ours <= released)
        rows.append((work, *times, format_ratio(ours / released), "≤ 1×", verdict))
    print_table("The filter's cost", COST_HEADER, rows)


def measure_filter_accuracy(harness):
    """the filter's refusals on payloads that it was not tuned on, against the released filter's"""
    filters = find_sensitive_data, load_released_filter(harness.directory)
    rows = [row for name in ("independent", "held_out") for row in _measure_refusals(filters, name)]
    print_table("The filter's accuracy", ACCURACY_HEADER, rows)


def _measure_refusals(filters, set_name):
    """Return a table row for each label that the payloads of `set_name` have."""
    ours, released = (count_refusals(find_matches, set_name) for find_matches in filters)
    goals = {
        "harmless": ("harmless", "< 2%", format_verdict(ours["harmless"].rate < 0.02)),
        "marked": (
            "sensitive, with a telling key or pattern",
            "> 90%",
            format_verdict(ours["marked"].rate > 0.9),
        ),
        "unmarked": ("sensitive, with neither", "", ""),
    }
    set_title = set_name.replace("_", "-")
    return [
        (set_title, title, _format_count(ours[label]), _format_count(released[label]), *goal)
        for label, (title, *goal) in goals.items()
        if ours[label].total
    ]


def _format_count(count):
    return f"{count.refused} of {count.total} ({count.rate:.1%})"


def _measure_cpu_times(filters, build_bodies, round_count):
    """Return each filter's CPU seconds for one body in its fastest round, after a warm-up round."""
    rounds = []
    for _ in range(round_count + 1):
        bodies = build_bodies()
        rounds.append([_time_filter(find_matches, bodies) for find_matches in filters])
    return [min(times) for times in zip(*rounds[1:], strict=True)]


def _time_filter(find_matches, bodies):
    started_at = time.process_time()
    for body in bodies:
        find_matches(body)
    return (time.process_time() - started_at) / len(bodies)


def _build_submission(fields):
    return orjson.loads(
        orjson.dumps(payloads.build_submission("r", payloads.generate_key()) | fields)
    )


def _build_ordinary():
    return [_build_submission({}) for _ in range(BODY_COUNT)]


def _build_freight(label, transform=lambda value: value):
    bodies = [item["body"] for item in load_payloads("tuning") if item["label"] == label]
    return [
        _build_submission({field: transform(value) for field, value in body.items()})
        for body in itertools.islice(itertools.cycle(bodies), BODY_COUNT // 2)
    ]


def _rename_keys(value):
    """Return `value` with a random word before each key of its objects, so that none is cached."""
    if not isinstance(value, dict):
        return value
    return {
        f"{''.join(random.choices(string.ascii_lowercase, k=6))}_{key}": _rename_keys(member)
        for key, member in value.items()
    }


def _build_large():
    return [_build_submission(payloads.build_route_fields(payloads.MAX_RECORD_BYTES))]


WORKLOADS = {
    "the benchmark's usual one": _build_ordinary,
    "harmless freight payloads": lambda: _build_freight("harmless"),
    "the same, with keys that no cache has seen": lambda: _build_freight("harmless", _rename_keys),
    "sensitive freight payloads": lambda: _build_freight("marked"),
    "255 KiB of waypoints": _build_large,
}
