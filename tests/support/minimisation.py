"""The model-labelled freight payloads, and a filter's rates on them."""

import json
from pathlib import Path
from typing import NamedTuple

PAYLOAD_DIRECTORY = Path(__file__).parents[1] / "outcomes" / "rules" / "minimisation_payloads"
LABELS = "harmless", "marked", "unmarked"
"""A `marked` payload is sensitive with a telling key or pattern; an `unmarked` one has neither."""


class RefusalCount(NamedTuple):
    refused: int
    total: int

    @property
    def rate(self):
        return self.refused / self.total


def load_payloads(set_name):
    """Return the payloads of `set_name`, which is "tuning", "held_out" or "independent"."""
    lines = (PAYLOAD_DIRECTORY / f"{set_name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def count_refusals(find_sensitive_data, set_name):
    """Return a `RefusalCount` for each label. It names no payload, so that none is tuned on."""
    verdicts = {label: [] for label in LABELS}
    for payload in load_payloads(set_name):
        verdicts[payload["label"]].append(bool(find_sensitive_data(payload["body"])))
    return {label: RefusalCount(sum(refused), len(refused)) for label, refused in verdicts.items()}
