from datetime import UTC, datetime, timedelta

import pytest

from outcomes.models import ExecutionOutcome
from outcomes.rules.diff import ABSENT, diff_records
from tests.portal.fixtures import create_disputed_chain, get_object_url
from tests.support.database import disable_triggers
from tests.support.effects import EffectFactory
from tests.support.outcomes import OutcomeFactory, ReferenceFactory

CONFLICTING = "/admin/queues/conflicting/"
NOON = datetime(2026, 3, 2, 12, 0, 0, 300_000, tzinfo=UTC)


def get_list_rows(member, url, **filters):
    return member.get(url, filters or None).context["page"].rows


def test_note_dequeues_a_conflict_only_if_its_author_saw_it(support):
    reference = create_disputed_chain().reference
    note = f"{get_object_url(reference)}do/note/"

    support.submit(note, note="Written before the conflict.", seen_sequence=2)
    assert get_list_rows(support, CONFLICTING) == [reference]

    html = support.submit(note, note="Rang both.", **support.get(note).context["form"].initial)
    assert get_list_rows(support, CONFLICTING) == []
    assert "Rang both." in html
    assert "Record #3 conflicts" in html


def test_as_of_uses_the_completion_policy_from_reference_creation(
    administrator, support, relationship
):
    def set_policy(completion):
        administrator.submit(
            f"{get_object_url(relationship)}do/change/",
            organizations="shipper, Carrier",
            completion=completion,
            reason="Agreed.",
        )

    set_policy("all-confirmed")
    reference = ReferenceFactory(relationship=relationship, at=NOON)
    set_policy("head")
    OutcomeFactory(reference=reference, status="completed", by="carrier", at=NOON)
    OutcomeFactory(reference=reference, status="completed", at=NOON + timedelta(hours=1))
    support.cookies["zone"] = "Asia/Tokyo"

    def get_state_as_of(as_of):
        page = support.get(get_object_url(reference), {"as_of": as_of}).context
        return (
            page["head"] and page["head"].sequence,
            page["awaited"],
            "Completed" in page["status"],
        )

    assert get_state_as_of("2026-03-02T20:59:59") == (None, [], False)
    assert get_state_as_of("2026-03-02T21:00:00") == (1, ["shipper"], False)
    assert get_state_as_of("2026-03-02T13:00:01Z") == get_state_as_of("") == (1, [], True)
    assert "valid date" in support.read(get_object_url(reference), as_of="yesterday")
    assert "Use a year" in support.read(get_object_url(reference), as_of="0001-01-01T00:00")


def test_paging_a_long_chain_shows_each_record_and_note_once(support):
    record = OutcomeFactory()
    for number in range(2, 34):
        record = OutcomeFactory(corrects=record)
        support.post(
            f"{get_object_url(record.reference)}do/note/", {"note": number, "seen_sequence": 1}
        )

    entries, query = [], ""
    while query is not None:
        page = support.get(get_object_url(record.reference) + query).context
        entries, query = entries + page["entries"], page["page"].next

    assert [e.context["sequence"] for e in entries if e.context] == list(range(33, 0, -1))
    assert [int(e.quote) for e in entries if e.icon == "note"] == list(range(33, 1, -1))


@pytest.mark.parametrize(
    ("tamper", "broken"),
    [
        (lambda records: None, []),
        (lambda records: records.filter(sequence=2).update(document="not JSON"), [2]),
        (lambda records: records.filter(sequence=2).update(digest="0"), [2, 3]),
        (lambda records: records.filter(sequence=1).delete(), [1, 2]),
        (lambda records: records.filter(sequence=4).delete(), [4]),
    ],
)
def test_digest_check_reports_tampered_records(support, tamper, broken):
    reference = create_disputed_chain().reference
    with disable_triggers():
        tamper(ExecutionOutcome.objects.all())

    page = support.get(get_object_url(reference))

    assert page.context["digests"].broken == broken
    assert ("Intact" in page.text) == (not broken)


def test_completed_reference_is_flagged_if_an_effect_is_not_committed(support):
    reference = OutcomeFactory(status="completed").reference
    EffectFactory(reference=reference, outcome="COMMITTED")
    assert "is completed, but" not in support.read(get_object_url(reference))

    EffectFactory(reference=reference, outcome="DISPROVED")

    html = support.read(get_object_url(reference))
    assert "is completed, but its effect cancel-subscription is DISPROVED" in html
    assert html.count("cancel-subscription: first result") == 2


def test_filtered_list_merges_audiences_in_order(support):
    pairs = [("shipper", "carrier"), ("shipper", "depot"), ("depot", "carrier")]
    references = [ReferenceFactory(between=pairs[n % 3]) for n in range(81)][::-1]
    url = "/admin/outcomes/executionreference/"

    first = support.get(url, {"status": "created", "partner": "shipper"}).context["page"]
    second = support.get(url + first.next).context["page"]

    assert first.rows + second.rows == [
        row for row in references if "shipper" in row.participant_ids
    ]
    assert get_list_rows(support, url + second.previous) == first.rows
    assert get_list_rows(support, url, status="completed") == []


def test_minimum_and_maximum_timestamps_render(support):
    time_range = {"start": "0001-01-02T00:00:00+23:59", "end": "9999-12-31T23:59:59Z"}
    record = OutcomeFactory(plannedTimeRange=time_range)
    support.cookies["zone"] = "Asia/Tokyo"

    assert "31 Dec 9999, 23:59:59 UTC" in support.read(get_object_url(record.reference))


def test_diff_ignores_confirmation_order_and_distinguishes_true_from_one():
    both = [{"organizationId": name, "status": "confirmed"} for name in "ab"]
    before = {"participantConfirmations": both, "routeObservations": {"toll": 1, "via": "A7"}}
    after = {"participantConfirmations": both[::-1], "routeObservations": {"toll": True}}

    assert diff_records(before, after) == [
        (("routeObservations", "toll"), 1, True),
        (("routeObservations", "via"), "A7", ABSENT),
    ]
