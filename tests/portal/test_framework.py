from broker.core import audit
from broker.core import db as database
from broker.core.models import AuditEntry, Heartbeat
from broker.core.startup import open_unpooled_connection
from tests.support.browser import assert_accessible

AUDIT_LOG_URL = "/admin/core/auditentry/"


def test_pages_forbid_inline_script_and_other_hosts(support):
    policy = support.get("/admin/")["Content-Security-Policy"]

    assert "default-src 'none'; script-src 'self'; style-src 'self'" in policy
    assert "unsafe" not in policy


def test_banner_reports_a_stopped_job_runner(compliance):
    assert "jobs have stopped" in compliance.read(AUDIT_LOG_URL)

    Heartbeat.objects.create(name="any", at=database.get_database_time())

    assert "jobs have stopped" not in compliance.read(AUDIT_LOG_URL)


def test_navigation_and_pages_follow_the_role(support, compliance):
    assert AUDIT_LOG_URL in compliance.read("/admin/")
    assert AUDIT_LOG_URL not in support.read("/admin/")
    assert support.get(AUDIT_LOG_URL).status_code == 403
    assert support.get(f"{AUDIT_LOG_URL}export.csv").status_code == 403


def test_pagination_in_both_directions_shows_each_row_once(compliance):
    entry_ids = [audit.record_entry(compliance.actor, "tried", "thing", n).id for n in range(120)]

    def get_page(query):
        return compliance.get(AUDIT_LOG_URL + query).context["page"]

    first = get_page("?action=tried")
    second = get_page(first.next)
    third = get_page(second.next)

    assert [row.id for row in first.rows + second.rows + third.rows] == entry_ids[::-1]
    assert (first.previous, third.next) == (None, None)
    assert get_page(third.previous).rows == second.rows
    assert get_page(second.previous).previous is None
    assert compliance.get(AUDIT_LOG_URL, {"after": "nonsense"}).status_code == 400


def test_export_escapes_formulas_preserves_text_and_is_audited(compliance):
    reasons = ["=1+1", "@x", "-late", "\t=1+1", 'a, "b"\nc', "Zürich 東京", "-4"]
    for reason in reasons:
        audit.record_entry(compliance.actor, "tried", "thing", 1, reason=reason)

    rows = compliance.export(AUDIT_LOG_URL, action="tried")

    escaped_reasons = ["'=1+1", "'@x", "'-late", "'\t=1+1", 'a, "b"\nc', "Zürich 東京", "-4"]
    assert [row["Why"] for row in reversed(rows)] == escaped_reasons
    assert AuditEntry.objects.get(action="list.exported").actor == "staff:compliance-1"
    assert compliance.get(f"{AUDIT_LOG_URL}export.csv").getvalue().startswith(b"\xef\xbb\xbf")


def test_times_show_in_the_viewers_zone_with_utc_on_hover(compliance, new_page):
    entry = audit.record_entry(compliance.actor, "tried", "thing", 1)
    page = new_page(compliance, timezone_id="Asia/Tokyo")

    page.goto("/admin/")
    page.get_by_role("link", name="Audit log").click()

    time = page.locator("time").first
    assert f"{(entry.at.hour + 9) % 24:02}:{entry.at:%M:%S} JST" in time.inner_text()
    assert time.get_attribute("title") == f"{entry.at:%Y-%m-%d %H:%M:%S} UTC"
    assert_accessible(page)


def test_error_pages_show_the_search_box_to_staff_only(support):
    for url, status in ((AUDIT_LOG_URL, 403), ("/admin/nothing/", 404)):
        response = support.get(url)
        assert (response.status_code, 'role="search"' in response.text) == (status, True)
    assert "needs the compliance role" in support.get(AUDIT_LOG_URL).text

    support.logout()
    response = support.get("/static/nothing.css")
    assert (response.status_code, 'role="search"' in response.text) == (404, False)


def test_lock_timeout_returns_the_503_page(compliance):
    with open_unpooled_connection() as other, database.hold_connection():
        other.execute("LOCK TABLE audit_entry")
        database.execute_sql("SET lock_timeout = '20ms'")
        try:
            response = compliance.get(AUDIT_LOG_URL)
        finally:
            database.execute_sql("SET lock_timeout = '5s'")

    assert (response.status_code, "busy or out of reach" in response.text) == (503, True)
