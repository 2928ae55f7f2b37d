"""The subjects of this app's events, for the feed's `subject` and `include=record`."""

from broker.api.event_records import SubjectType
from outcomes.selectors import find_reference_id, read_outcomes, read_references

SUBJECT_TYPES = {
    "execution-reference": SubjectType("references:read", read_references),
    "execution-outcome": SubjectType("outcomes:read", read_outcomes, find_reference_id),
}
