"""The report, through its API, page, lists and CSV export."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone
from playwright.sync_api import expect

from broker.core.actors import DEFAULT_SCOPES
from broker.portal.site import portal
from reconciliation.dispatch.approved_proposals import approve_proposal
from reconciliation.recovery.durable import recover
from reconciliation.services.approvals import deny_proposal
from tests.portal.fixtures import QUEUES, create_portal_fixtures
from tests.reconciliation.reports.support import assert_report_matches_sql
from tests.support.approvals import APPROVER, create_pending_proposal
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.client import create_client
from tests.support.effects import (
    CANCEL,
    SUPPORT_1,
    EffectFactory,
    build_cancel_body,
)
from tests.support.keyboard import activate_by_keyboard
from tests.support.outcomes import ACTUAL_TIME_RANGE, OutcomeFactory, ReferenceFactory
from tests.support.partner import Partner
from tests.support.redactions import NAME, contains_name, redact_record
from tests.support.retention import dispose_of_targets, erase_subject
from tests.support.staff import StaffClient

API, PAGE = "/reports/effects", "/admin/reports/"
EFFECT_LIST, DISPUTE_LIST = f"{PAGE}rows/effects/", f"{PAGE}rows/disputes/"


@pytest.fixture
def operator(db):
    return Partner("operator", scopes=["reports:read"])


def read_report(operator, **query):
    return operator.get(API, **query).raise_for_status().json()


def create_resolved_effect(billing, *, hours, **options):
    """Return an effect that was UNKNOWN for `hours`, until now."""
    effect = EffectFactory(age=timedelta(hours=hours), **options)
    billing.cancelled.add(effect.details.subject.removeprefix("subscription:"))
    recover(effect.id, by=SUPPORT_1, reason="The customer rang.")
    return effect


def create_dispute(*, by, opened_days_ago, closed_days_ago=None):
    now = timezone.now()
    record = OutcomeFactory(status="disputed", by=by, at=now - timedelta(days=opened_days_ago))
    if closed_days_ago is not None:
        at = now - timedelta(days=closed_days_ago)
        OutcomeFactory(corrects=record, status="completed", by="carrier", at=at)


@pytest.fixture
def ledger(billing, shipper, carrier):
    """A request in each state, a dispute of each kind, and some of both before the last 30 days."""
    create_resolved_effect(billing, hours=2, reason="process-lost")
    create_resolved_effect(billing, hours=50, organization_id="carrier")
    unknown = EffectFactory()
    reread = EffectFactory(age=timedelta(hours=3), reason="evidence-inconclusive")
    billing.disable_records()
    recover(reread.id, by=SUPPORT_1, reason="Its reason changes, and its first one counts.")
    billing.enable_records()
    EffectFactory(age=timedelta(days=2), action="refund", reason="absence-not-final")
    EffectFactory(age=timedelta(days=8), organization_id="carrier")
    EffectFactory(age=timedelta(days=9), released=True)
    EffectFactory(age=timedelta(days=40))
    EffectFactory(outcome="DISPROVED", action="refund")
    EffectFactory(in_flight=True)
    EffectFactory(blocked_by=unknown)
    for action in ("misspelt-1", "misspelt-2"):
        shipper.post("/effects", build_cancel_body("sub-1", action=action))
    approved, denied, _ = (create_pending_proposal(billing, f"sub-90{n}") for n in range(3))
    approve_proposal(str(approved.id), by=APPROVER, reason="Checked.")
    deny_proposal(str(denied.id), by=APPROVER, reason="A mistake.")
    create_dispute(by="shipper", opened_days_ago=3)
    create_dispute(by="carrier", opened_days_ago=5, closed_days_ago=4)
    create_dispute(by="shipper", opened_days_ago=45, closed_days_ago=2)
    create_dispute(by="shipper", opened_days_ago=46, closed_days_ago=44)


def test_api_page_links_and_csv_agree_with_sql(ledger, operator, support):
    report = read_report(operator, timeZone="Asia/Kolkata")

    total = report["total"]
    # Of the three that needed approval, one is committed, one not dispatched, and one waits.
    expected = {"requests": 15, "committed": 3, "notDispatched": 4, "awaitingApproval": 1}
    expected |= {"dispatched": 9, "becameUnknown": 7, "disputesOpened": 2, "disputesClosed": 2}
    assert {name: total[name] for name in expected} == expected
    assert set(total["unknownAges"].values()) == {1}
    assert total["since"].endswith("T18:30:00Z")
    assert [group["action"] for group in report["byAction"]] == ["(undeclared)", CANCEL, "refund"]
    filters = {"action": CANCEL}, {"organizationId": "carrier", "since": "2020-01-01T00:00:00Z"}
    with connection.cursor() as cursor:
        for each in (report, *(read_report(operator, **query) for query in filters)):
            assert_report_matches_sql(each, cursor)

    support.cookies["zone"] = "Asia/Kolkata"
    rows = support.export(PAGE)
    assert rows[0]["From (Asia/Kolkata)"].endswith(" 00:00:00")
    groups = [total, *report["byAction"], *report["byPartner"], *report["byActionAndPartner"]]
    assert [(row["Partner"] or None, int(row["Requests"]), int(row["Sent"])) for row in rows] == [
        (group["organizationId"], group["requests"], group["dispatched"])
        for group in groups + report["byInterval"]
    ]

    page = support.get(PAGE).context
    cells = [*page["tiles"], *(cell for each in page["breakdowns"] for cell in each["cells"])]
    cells += [cell for table in page["tables"] for *_, row in table["rows"] for cell in row]
    cells += [cell for *_, row in page["interval_table"]["rows"] for cell in row if cell.row_count]
    assert page["tiles"][0].row_count == total["requests"]
    support.cookies["zone"] = "America/Chicago"  # A link has the same rows for a colleague.
    for url, row_count in {(cell.url, cell.row_count) for cell in cells if cell.url}:
        assert len(support.get(url).context["page"].rows) == row_count, url
    assert len(support.export(EFFECT_LIST, figure="dispatched", since=total["since"])) == 9
    resolved = support.export(EFFECT_LIST, figure="resolved")
    assert [round(float(row["Time to resolve (seconds)"]) / 3600) for row in resolved] == [2, 50]


def test_unresolved_effects_do_not_shorten_the_time_to_resolve(billing, operator):
    def read_hours():
        total = create_client(operator).get_effect_report()["total"]
        seconds = (total[name]["seconds"] for name in ("medianTimeToResolve", "p95TimeToResolve"))
        return [each and round(each / 3600) for each in seconds]

    for hours in (1, 2, 9):
        create_resolved_effect(billing, hours=hours)
    EffectFactory.create_batch(2, outcome="COMMITTED")  # Never UNKNOWN, so not in the population.
    assert read_hours() == [2, 9]
    EffectFactory.create_batch(2)
    assert read_hours() == [9, None]
    EffectFactory.create_batch(2, released=True)
    assert read_hours() == [None, None]


def test_period_includes_its_start_and_excludes_its_end(operator):
    at, microsecond = EffectFactory().submitted_at, timedelta(microseconds=1)

    def count_requests(since, until):
        report = read_report(operator, since=since.isoformat(), until=until.isoformat())
        return report["total"]["requests"]

    assert (count_requests(at, at + microsecond), count_requests(at - microsecond, at)) == (1, 0)


def test_no_share_or_time_is_invented_when_nothing_was_sent(operator, support):
    assert "Nothing in this period" in support.read(PAGE)
    EffectFactory(outcome="NOT_DISPATCHED")

    total, (row, *_) = read_report(operator)["total"], support.export(PAGE)

    assert [total[name] for name in ("unknownShare", "medianTimeToResolve")] == [None, None]
    assert row["Became UNKNOWN (% of sent)"] == row["Median time to resolve (seconds)"] == ""
    assert [tile.text for tile in support.get(PAGE).context["tiles"]][:4] == ["1", "—", "—", "—"]


def test_access_and_invalid_filters(operator, support, administrator):
    assert Partner("shipper", scopes=DEFAULT_SCOPES).get(API).json()["code"] == "insufficient-scope"
    for url in (PAGE, f"{PAGE}export.csv", EFFECT_LIST, DISPUTE_LIST):
        assert administrator.get(url).status_code == 403
    for name, value in [
        *[("since", "2026-03-02"), ("since", "2999-01-01T00:00:00Z")],
        *[("until", "0001-01-01T00:00:00Z"), ("timeZone", "Europe"), ("timeZone", "../UTC")],
        *[("organizationId", "nobody"), ("partner", "shipper")],
    ]:
        assert operator.get(API, **{name: value}).json()["errors"][0]["pointer"] == f"/{name}"
    for query, message in [
        ({"since": "2026-03-02", "until": "2026-03-01"}, "Until: It must be later than From."),
        ({"since": "0001-01-01T00:00+14:00"}, "From: Use a year from 1970"),
        ({"since": "2026-02-31T00:00"}, "From: Enter a valid date"),
        ({"partner": "<nobody>"}, "No organization is called &lt;nobody&gt;."),
    ]:
        assert message in support.read(PAGE, **query)
        assert support.get(f"{PAGE}export.csv", query).status_code == 400
    assert "No organization" in support.read(DISPUTE_LIST, partner="nobody", figure="other")


def test_erased_redacted_and_disposed_text_is_in_no_report(operator, support):
    erased = EffectFactory(outcome="COMMITTED", subscription="erased-subject")
    disposed = EffectFactory(
        outcome="COMMITTED",
        subscription="disposed-subject",
        age=timedelta(days=900),
        retention="P1Y",
    )
    reference = ReferenceFactory(external_refs=[{"namespace": "consignee", "id": NAME}])
    deviations = [{"code": "damage", "description": NAME}]
    record = OutcomeFactory(
        reference=reference, status="disputed", operationalDeviations=deviations
    )
    since = "2020-01-01T00:00:00Z"

    def read_all_text():
        urls = [
            url + suffix
            for url in (PAGE, EFFECT_LIST, DISPUTE_LIST)
            for suffix in ("", "export.csv")
        ]
        pages = [support.get(url, {"since": since}).getvalue().decode() for url in urls]
        return html.unescape("".join(pages)) + operator.get(API, since=since).text

    text = read_all_text()
    assert ["erased-subject" in text, "disposed-subject" in text, contains_name(text)] == [True] * 3

    erase_subject(erased)
    dispose_of_targets(disposed)
    redact_record(record.id)

    text = read_all_text()
    assert ["erased-subject" in text, "disposed-subject" in text, contains_name(text)] == [
        False
    ] * 3
    total = read_report(operator, since=since)["total"]
    assert (total["requests"], total["disputesOpened"]) == (1, 1)


def test_exports_have_resolution_and_delivery_times_and_name_their_zone(billing):
    member, fixtures = StaffClient("root", superuser=True), create_portal_fixtures(billing)
    member.cookies["zone"] = "Asia/Tokyo"
    urls = [f"/admin/queues/{queue}/" for queue in QUEUES] + [EFFECT_LIST, DISPUTE_LIST]
    urls += [f"/admin/{m._meta.app_label}/{m._meta.model_name}/" for m in portal.get_model_admins()]
    exports = {url: member.export(url) for url in urls}

    cells = {cell for rows in exports.values() for row in rows for cell in row.items() if cell[1]}
    for header, value in cells:
        is_time = re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", value)
        assert header.endswith(" (UTC)") == bool(is_time), (header, value)

    def read_cell(path, record, header):
        (row,) = (row for row in exports[f"/admin/{path}/"] if row["Id"] == str(record.id))
        return row[header] and datetime.fromisoformat(row[header]).replace(tzinfo=UTC)

    resolved_at = fixtures.committed.results.get(number=2).recorded_at.replace(microsecond=0)
    effects = fixtures.committed, fixtures.unknown, fixtures.pending
    times = [read_cell("reconciliation/effect", effect, "Resolved at (UTC)") for effect in effects]
    assert times == [resolved_at, "", ""]
    expected = list(map(datetime.fromisoformat, [ACTUAL_TIME_RANGE["start"], "2026-03-02T19:10Z"]))
    for path, record in (("outcome", fixtures.head), ("reference", fixtures.reference)):
        headers = "Actual start (UTC)", "Actual end (UTC)"
        assert [read_cell(f"outcomes/execution{path}", record, h) for h in headers] == expected


def test_support_answers_how_are_we_doing_by_keyboard(billing, support, new_page):
    page = new_page(support, timezone_id="Europe/Zurich")
    page.goto("/admin/")
    activate_by_keyboard(page.get_by_role("link", name="Reports", exact=True))
    expect(page.get_by_text("Times are in Europe/Zurich.")).to_be_visible()
    expect(page.get_by_role("heading", name="Nothing in this period")).to_be_visible()

    create_resolved_effect(billing, hours=2, subscription="sub-381")
    EffectFactory.create_batch(3, outcome="COMMITTED", organization_id="carrier")
    page.locator("main").focus()
    activate_by_keyboard(page.get_by_role("link", name="Last 7 days"))
    expect(page.get_by_role("link", name="Median time to resolve 2 h")).to_be_visible()
    expect(page.get_by_label("From")).to_have_value(re.compile("T00:00"))
    assert_accessible(page)
    page.locator("main").focus()
    activate_by_keyboard(page.get_by_role("link", name="Became UNKNOWN 25% 1 of 4 sent"))
    expect(page.locator("tbody tr")).to_have_text([re.compile("subscription:sub-381")])
    expect(page.get_by_label("From")).to_have_value(re.compile("T00:00"))

    page.set_viewport_size(PHONE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    activate_by_keyboard(page.locator("main").get_by_role("link", name="Reports"))
    page.locator("main summary").press("Enter")
    assert_accessible(page)
