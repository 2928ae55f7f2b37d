"""Staff views are logged once in each interval, and a page is never shown without its entry."""

from datetime import timedelta
from functools import partial

from django.db import connection
from django.utils import timezone

from broker.core.db.advisory_locks import LockKey
from broker.core.ids import generate_id
from broker.core.models import AuditEntry
from broker.portal.view_log import VIEW_INTERVAL
from broker.retention.erasure_scope import ErasureScope
from broker.retention.history import Category, History
from broker.retention.retention_status import get_retention_status
from reconciliation.admin.formatting import get_subject_url
from tests.portal.fixtures import get_object_url
from tests.support.database import disable_triggers
from tests.support.effects import EffectFactory
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.races import run_concurrently
from tests.support.staff import StaffClient


def list_views():
    entries = AuditEntry.objects.filter(action__contains=".view").order_by("id")
    return list(entries.values_list("actor", "action", "target_id"))


def set_view_age(age):
    with disable_triggers() as cursor:
        sql = "UPDATE audit_entry SET id = %s WHERE id = %s"
        latest = AuditEntry.objects.filter(action="reference.view").latest("at")
        cursor.execute(sql, [generate_id(timezone.now() - age), latest.id])


def test_each_page_is_logged_once_for_each_member(billing, support, compliance):
    record = OutcomeFactory()
    effect = EffectFactory(reference=record.reference)
    chain_id, effect_id = str(record.reference_id), str(effect.id)
    scope = partial(ErasureScope.for_target, "subject", effect.subject_id)
    versions = get_retention_status(chain_id).extent, scope().compute_version()

    for row in [record.reference, record, effect] * 2:
        support.read(get_object_url(row))
    compliance.read(get_object_url(effect.results.first()))
    StaffClient("support-2", "support").read(f"{get_object_url(effect)}do/note/")
    assert StaffClient("admin", "administrator").get(get_object_url(effect)).status_code == 403

    assert list_views() == [
        ("staff:support-1", "reference.view", chain_id),
        ("staff:support-1", "outcome.view", chain_id),
        ("staff:support-1", "effect.view", effect_id),
        ("staff:support-1", "effect.view-evidence", effect_id),
        ("staff:compliance-1", "effect.view", effect_id),
        ("staff:support-2", "effect.view", effect_id),
    ]
    assert (get_retention_status(chain_id).extent, scope().compute_version()) == versions
    assert "compliance-1" not in support.read(get_object_url(effect))


def test_view_is_logged_again_after_the_interval_or_a_clock_step(support):
    url = get_object_url(ReferenceFactory())
    support.read(url)
    minute = timedelta(minutes=1)
    for age, expected_count in (VIEW_INTERVAL - minute, 1), (VIEW_INTERVAL, 2), (-60 * minute, 3):
        set_view_age(age)
        support.read(url)
        assert len(list_views()) == expected_count


def test_reload_that_shows_a_new_row_is_in_the_history_of_that_row(billing, support):
    chain, first_effect = OutcomeFactory().reference, EffectFactory(outcome="COMMITTED")
    chain_url = get_object_url(chain)
    for url, create_row in (
        (chain_url, partial(OutcomeFactory, reference=chain)),
        (chain_url, partial(EffectFactory, reference=chain)),
        (get_subject_url(first_effect), partial(EffectFactory, blocked_by=first_effect)),
    ):
        support.read(url)
        row = create_row()
        support.read(url)
        support.read(url)

        assert len(History.for_target(row, Category.VIEWS).read_rows([], 5)) == 1


def test_audit_filter_takes_a_shortened_id_with_its_type(compliance):
    chain = ReferenceFactory()
    compliance.read(get_object_url(chain))

    response = compliance.get("/admin/core/auditentry/", {"target": f"Chain …{str(chain.id)[-8:]}"})

    assert [entry.target_id for entry in response.context["page"].rows] == [str(chain.id)]


def test_concurrent_views_write_one_entry(support):
    chain = OutcomeFactory().reference
    tabs = [StaffClient(support.name) for _ in range(2)]
    name = f"{support.actor} {chain.id}"
    lock = f"SELECT pg_advisory_xact_lock({LockKey.VIEW_LOG.value}, hashtext('{name}'))"

    run_concurrently(*(partial(tab.read, get_object_url(chain)) for tab in tabs), blocked_on=lock)

    assert len(list_views()) == 1


def test_page_is_not_shown_if_its_view_cannot_be_logged(support):
    chain = OutcomeFactory(reference__key="confidential-load").reference
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE FUNCTION fail_write() RETURNS trigger LANGUAGE plpgsql AS"
            " $$ BEGIN RAISE disk_full; END $$;"
            "CREATE TRIGGER fail_write BEFORE INSERT ON audit_entry EXECUTE FUNCTION fail_write()"
        )
        try:
            response = support.get(get_object_url(chain))
        finally:
            cursor.execute("DROP FUNCTION fail_write CASCADE")

    assert response.status_code == 503
    assert "confidential-load" not in response.text
    assert "confidential-load" in support.read(get_object_url(chain))
