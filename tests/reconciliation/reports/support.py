"""An account of a report's figures that shares no code or derived column with the product."""

import math
from collections import Counter
from datetime import datetime, timedelta

import pytest

# It reads the results, releases and approvals themselves, not the effect's state columns.
_REQUESTS_SQL = """
    SELECT e.submitted_at, first.outcome, first.reason, final.outcome, final.recorded_at,
        EXISTS (SELECT FROM effect_release WHERE effect_id = e.id AND approved_at IS NOT NULL),
        EXISTS (SELECT FROM effect_approval WHERE effect_id = e.id AND decided_at IS NULL)
    FROM effect e
    LEFT JOIN effect_result first ON first.effect_id = e.id AND first.kind = 'original'
    LEFT JOIN effect_result final ON final.effect_id = e.id AND final.outcome <> 'UNKNOWN'
    WHERE e.submitted_at >= %(since)s AND e.submitted_at < %(until)s
      AND e.id NOT IN (SELECT effect_id FROM effect_approval WHERE approved_effect_id IS NOT NULL)
      AND e.organization_id = coalesce(%(organizationId)s, e.organization_id)
      AND (%(action)s::text IS NULL OR %(action)s =
           CASE first.reason WHEN 'unknown-action' THEN '(undeclared)' ELSE e.action END)
"""
_DISPUTES_SQL = """
    SELECT count(*) FILTER (WHERE tstzrange(%(since)s, %(until)s) @> opening.submitted_at),
           count(*) FILTER (WHERE tstzrange(%(since)s, %(until)s) @> closing.submitted_at)
    FROM execution_dispute d JOIN execution_outcome opening ON opening.id = d.id
    LEFT JOIN execution_outcome closing ON closing.id = d.closing_outcome_id
    WHERE opening.submitted_by = coalesce(%(organizationId)s, opening.submitted_by)
"""
_FINAL_FIGURES = {"COMMITTED": "committed", "DISPROVED": "disproved"}
_BREAKDOWNS = "byAction", "byPartner", "byActionAndPartner", "byInterval"


def _get_age_band(age):
    limits = {"underHour": 1, "hourToDay": 24, "dayToWeek": 168}
    return next(
        (band for band, hours in limits.items() if age <= timedelta(hours=hours)), "overWeek"
    )


def _compute_percentile(durations, percent):
    """Return the API's percentile of `durations`, which are (is unresolved, seconds)."""
    if not durations:
        return None
    index = math.ceil(len(durations) * percent / 100) - 1
    is_unresolved, seconds = sorted(durations)[index]
    minimum = sorted(seconds for _, seconds in durations)[index]
    expected = {"seconds": None if is_unresolved else seconds, "minimumSeconds": minimum}
    return pytest.approx(expected, abs=0.001)


def _count_group(cursor, selection, now):
    counts, reasons, ages, durations = Counter(), Counter(), Counter(), []
    cursor.execute(_REQUESTS_SQL, selection)
    for at, first, reason, final, final_at, is_released, is_pending in cursor.fetchall():
        counts["requests"] += 1
        if first is None:
            counts["inFlight"] += 1
        elif first == "NOT_DISPATCHED":
            counts["awaitingApproval" if is_pending else "notDispatched"] += 1
        else:
            counts.update(["dispatched", _FINAL_FIGURES.get(final, "unknown")])
        if first == "UNKNOWN":
            counts.update(becameUnknown=1, resolved=bool(final))
            reasons[reason] += 1
            ages["released" if is_released else _get_age_band(now - at)] += not final
            durations.append((not final, ((final_at or now) - at).total_seconds()))
    cursor.execute(_DISPUTES_SQL, selection)
    opened, closed = (None, None) if selection["action"] else cursor.fetchone()
    return counts, {
        "unknownShare": len(durations) / counts["dispatched"] if counts["dispatched"] else None,
        "unknownReasons": reasons,
        "unknownAges": ages,
        "medianTimeToResolve": _compute_percentile(durations, 50),
        "p95TimeToResolve": _compute_percentile(durations, 95),
        "disputesOpened": opened,
        "disputesClosed": closed,
    }


def assert_report_matches_sql(report, cursor):
    """Assert every figure of `report`, a response of `GET /reports/effects`, and its sums."""
    now = datetime.fromisoformat(report["generatedAt"])
    for group in [report["total"], *(group for name in _BREAKDOWNS for group in report[name])]:
        selection = {name: group[name] for name in ("since", "until", "action", "organizationId")}
        counts, others = _count_group(cursor, selection, now)
        expected = {name: counts[name] for name in group} | counts | selection | others
        actual = group | {name: Counter(group[name]) for name in ("unknownReasons", "unknownAges")}
        assert actual == expected, (actual, expected)
    for name in _BREAKDOWNS:
        assert sum(group["requests"] for group in report[name]) == report["total"]["requests"]
