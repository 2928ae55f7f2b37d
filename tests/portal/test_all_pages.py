"""Invariants of every page, for every role."""

import pytest
from django.db import connection

from broker.portal.site import portal
from tests.portal.fixtures import QUEUES, create_portal_fixtures, get_object_url, list_page_urls
from tests.support.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT, assert_accessible
from tests.support.staff import StaffClient

MARKUP = "\"'><i x=1>"
EXPORTABLE = [f"/admin/queues/{queue}/" for queue in QUEUES]


@pytest.fixture
def superuser(db):
    return StaffClient("root", superuser=True)


def test_markup_in_any_field_is_escaped(billing, superuser):
    pages = list_page_urls(create_portal_fixtures(billing, MARKUP))

    html_by_name = {name: superuser.read(url) for name, url in pages.items()}

    assert [name for name, html in html_by_name.items() if "<i x" in html] == []
    for name in (
        "fixture-unknown",
        "fixture-reference",
        "fixture-head",
        "unknown",
        "search",
        "subject",
        "evidence",
    ):
        assert "&lt;i x=1&gt;" in html_by_name[name], name
    assert "<i x" not in superuser.read(
        "/admin/reconciliation/effect/", action=MARKUP, partner=MARKUP
    )
    assert not [name for name, html in html_by_name.items() if "retry" in html.lower()]


def dump_tables():
    tables = set(connection.introspection.table_names()) - {"django_session_rows"}
    with connection.cursor() as cursor:
        cursor.execute(" UNION ALL ".join(f'SELECT t::text FROM "{table}" t' for table in tables))
        return sorted(cursor.fetchall())


def test_forged_add_change_and_delete_alter_nothing(
    billing, support, compliance, administrator, superuser
):
    create_portal_fixtures(billing)
    records = [record for model in portal.get_model_admins() if (record := model.objects.first())]
    assert len(records) >= 13
    before = dump_tables()

    for member in (support, compliance, administrator, superuser):
        for record in records:
            page = get_object_url(record)
            list_url = page.rsplit("/", 2)[0]
            forged = {"status": "cancelled", "outcome": "COMMITTED", "name": "x", "post": "yes"}
            forged |= {"action": "delete_selected", "_selected_action": record.pk, "_save": "1"}
            for url in (
                f"{list_url}/",
                f"{list_url}/add/",
                page,
                f"{page}change/",
                f"{page}delete/",
            ):
                assert member.post(url, forged).status_code == 403, url
            assert member.delete(page).status_code == 403
            assert member.post(f"{list_url}/do/delete_selected/", forged).status_code in (403, 404)

    assert dump_tables() == before


def test_each_role_opens_its_own_pages_and_no_others(billing, support, compliance, administrator):
    fixtures = create_portal_fixtures(billing)
    pages = list_page_urls(fixtures)
    allowed = {
        "home": (support, compliance, administrator),
        "actions": (support, compliance, administrator),
        "unknown": (support, compliance),
        "fixture-unknown": (support, compliance),
        "fixture-reference": (support, compliance),
        "event": (support, compliance),
        "evidence": (support,),
        "assign": (support,),
        "auditentry": (compliance,),
        "apiclient": (administrator,),
        "pause": (administrator,),
        "grant-authority": (administrator,),
    }

    for name, members in allowed.items():
        for member in (support, compliance, administrator):
            expected_status = 200 if member in members else 403
            assert member.get(pages[name]).status_code == expected_status, (name, member.name)
    assert "sub-381" not in administrator.read("/admin/") + administrator.read(
        "/admin/search/", q=fixtures.unknown.id
    )
    support.logout()
    assert {support.get(url).url.split("?")[0] for url in pages.values()} == {"/admin/login/"}


def test_every_list_exports_its_rows(billing, superuser):
    pages = list_page_urls(create_portal_fixtures(billing))
    lists = [url for name, url in pages.items() if name in QUEUES or name.endswith("-list")]

    for url in lists:
        page = superuser.get(url).context["page"]
        assert page.rows or url not in EXPORTABLE, url
        if not page.next and "audit" not in url:
            assert len(superuser.export(url)) == len(page.rows), url


@pytest.mark.parametrize(
    ("viewport", "scheme"), [(LAPTOP_VIEWPORT, "light"), (PHONE_VIEWPORT, "dark")]
)
def test_pages_have_no_serious_accessibility_violations(
    billing, superuser, new_page, viewport, scheme
):
    pages = list_page_urls(create_portal_fixtures(billing, "w" * 38))
    page = new_page(superuser, viewport=viewport, color_scheme=scheme)
    # One of each kind of page: the others differ only in their text.
    kinds = "home unknown actions add-relationship assign search search-empty evidence verifyrun"
    kinds += (
        " fixture-unknown fixture-contradicted fixture-committed fixture-reference fixture-head"
    )
    kinds += " effect-list organization"

    for name in kinds.split():
        page.goto(pages[name])
        assert_accessible(page)
