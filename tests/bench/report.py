"""Prints Markdown tables to stdout, and progress to stderr."""

import re
import sys

MEMORY_LIMIT = 400e6
COMPARISON_HEADER = (
    "work",
    "ours",
    "beside",
    "ratio",
    "target",
    "result",
    "p99, ours",
    "p99, beside",
)
CPU_COMPARISON_HEADER = (*COMPARISON_HEADER, "CPU, ours", "CPU, beside")

_TITLED_TABLE = re.compile(r"^### (.*)\n\n(?:\|.*\n)+", re.MULTILINE)
_tables = {}


def log_progress(text):
    print(text, file=sys.stderr, flush=True)


def format_row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def print_table(title, header, rows):
    _tables[title] = "".join(
        format_row(row) + "\n" for row in [header, ["---"] * len(header), *rows]
    )
    print(f"\n### {title}\n\n{_tables[title]}", end="", flush=True)


def replace_tables(path):
    """Replace each table in the file `path` with the printed table that has the same title."""

    def replace_table(match):
        return f"### {match[1]}\n\n{_tables[match[1]]}" if match[1] in _tables else match[0]

    text = path.read_text(encoding="utf-8")
    path.write_text(_TITLED_TABLE.sub(replace_table, text), encoding="utf-8")


def format_duration(seconds):
    if seconds is None:
        return ""
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def format_megabytes(size):
    return f"{size / 1e6:.0f} MB"


def format_ratio(ratio):
    return f"{ratio:.2f}×"


def format_verdict(is_met):
    return "met" if is_met else "**short**"


def compare_rates(work, ours, peer_name, peer, *, target=None, lower_p99=False):
    ratio = ours.rate / peer.rate
    goal = result = ""
    if target:
        goal = f"≥ {target:g}×" + (", lower p99" if lower_p99 else "")
        result = format_verdict(ratio >= target and (not lower_p99 or ours.p99 < peer.p99))
    rates = f"{ours.rate:,.0f}/s", f"{peer_name}: {peer.rate:,.0f}/s"
    return (
        work,
        *rates,
        format_ratio(ratio),
        goal,
        result,
        format_duration(ours.p99),
        format_duration(peer.p99),
    )


def compare_rates_and_cpu(work, ours, peer_name, peer, **goal):
    """Return a row for `CPU_COMPARISON_HEADER`, with the CPU time of one operation."""
    cpu_cells = (format_duration(side.cpu_per_operation) for side in (ours, peer))
    return *compare_rates(work, ours, peer_name, peer, **goal), *cpu_cells


def compare_latencies(work, ours, peer_name, peer, *, target):
    ratio = ours.p50 / peer.p50
    medians = format_duration(ours.p50), f"{peer_name}: {format_duration(peer.p50)}"
    comparison_cells = format_ratio(ratio), f"≤ {target:g}×", format_verdict(ratio <= target)
    return work, *medians, *comparison_cells, format_duration(ours.p99), format_duration(peer.p99)
