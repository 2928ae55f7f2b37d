"""Tally of the participants that confirmed or disputed a closing status since the last correction.

The rule is versioned, and each record is tallied under the version that wrote it. A record of an
`all-confirmed` reference stores that version in `completionRuleVersion`, which its digest covers:

1. The field is absent. A closing record always counts as its reporter's confirmation.
2. It does not count if the reporter's entry in `participantConfirmations` is pending or disputed.

A correction starts a new tally, unless it is a confirmation, which changes only its sender's part.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from outcomes.rules.statuses import CLOSING_STATUSES, format_report_key

RULE_VERSION_FIELD = "completionRuleVersion"
RULE_VERSION = 2
CONFIRMATION_FIELD = "confirmationStatus"
"""Only a record that `POST …/confirmations` wrote has it."""


class Tally(NamedTuple):
    reports: list[str]
    """Sorted values of `statuses.format_report_key`."""
    disputed_by: list[str]
    """Sorted organization ids."""


def get_rule_fields(completion: str) -> dict[str, int]:
    """Return the fields that name the current rule in a new record. `head` has only version 1."""
    return {RULE_VERSION_FIELD: RULE_VERSION} if completion == "all-confirmed" else {}


def tally_record(tally: Tally, record: Mapping[str, Any], *, by: str, is_closed: bool) -> Tally:
    """Return `tally` with `record`, which the organization `by` submitted, added.

    If the reference `is_closed`, no report is withdrawn, because only a correction may reopen it.
    """
    if CONFIRMATION_FIELD in record:
        return _tally_confirmation(tally, record, by)
    is_version_1 = RULE_VERSION_FIELD not in record
    if record["supersedes"]:
        tally = Tally([], tally.disputed_by if is_version_1 else [])
    if record["status"] not in CLOSING_STATUSES:
        return tally
    reports, disputed_by = set(tally.reports), set(tally.disputed_by)
    own_report = format_report_key(by, record["status"])
    if is_version_1:
        reports.add(own_report)
    elif (own_status := get_own_status(record, by)) == "confirmed":
        reports.add(own_report)
        disputed_by.discard(by)
    else:
        if not is_closed:
            reports.discard(own_report)
        if own_status == "disputed":
            disputed_by.add(by)
    return Tally(sorted(reports), sorted(disputed_by))


def _tally_confirmation(tally: Tally, record: Mapping[str, Any], by: str) -> Tally:
    reports = set(tally.reports)
    if record[CONFIRMATION_FIELD] == "disputed":
        reports -= {format_report_key(by, status) for status in CLOSING_STATUSES}
        return Tally(sorted(reports), tally.disputed_by)
    if record["status"] in CLOSING_STATUSES:
        reports.add(format_report_key(by, record["status"]))
    return Tally(sorted(reports), [id for id in tally.disputed_by if id != by])


def get_own_status(record: Mapping[str, Any], by: str) -> str:
    """Return the confirmation status that `by` gives itself; `confirmed` if it has no entry."""
    confirmations = record["participantConfirmations"] or ()
    own_statuses = (entry["status"] for entry in confirmations if entry["organizationId"] == by)
    return next(own_statuses, "confirmed")
