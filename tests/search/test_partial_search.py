"""Search by part of an identifier, and the index behind it."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection, transaction

from broker.core import feed
from broker.search import services
from broker.search.jobs import IndexJob
from broker.search.models import Cursor, Entry
from broker.search.rules import Kind, compute_pause_seconds
from broker.search.selectors import SEGMENT_SIZE, find_matches
from broker.search.services import index_all_rows, index_next_batch
from outcomes.models import ExecutionReference
from reconciliation.admin.formatting import get_subject_url
from reconciliation.models import Effect
from tests.portal.fixtures import get_object_url
from tests.portal.test_search import SEARCH_URL, search_for
from tests.support.effects import EffectFactory, propose_cancel
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.query_cost import capture_queries, exceeds_row_budget
from tests.support.races import call_and_disconnect, count_lock_waiters
from tests.support.redactions import redact_record
from tests.support.retention import create_expired_chain, dispose_of_targets, erase_subject
from tests.support.waiting import wait_until

NAME_REFS = [{"namespace": "consignee", "id": "Zelda Quarnby"}, {"namespace": "tms", "id": "L-77"}]


def is_in_index(folded_text):
    return any(folded_text in text for entry in Entry.objects.all() for text in entry.texts)


@pytest.mark.parametrize("is_backfill", [True, False], ids=["backfill", "feed"])
def test_each_identifier_is_found_by_any_part(
    billing, relationship, shipper, support, administrator, monkeypatch, is_backfill
):
    monkeypatch.setattr(services, "BATCH_ROWS", 2)
    monkeypatch.setattr(services, "BATCH_CHARACTERS", 1)
    if not is_backfill:
        index_all_rows()
    refs = [{"namespace": "helpdesk", "id": "T-55/12x"}]
    id = propose_cancel(shipper, "sub-381", key="Straße-Zürich", externalRefs=refs)["id"]
    effect = Effect.objects.get(id=id)
    body = {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": "load_key_q9",
        "exchangeId": "EXCH.4471",
        "externalRefs": [{"namespace": "tms", "id": "north-depot-consignment-2026-000731-b"}],
    }
    shipper.post("/execution-references", body).raise_for_status()
    reference = ExecutionReference.objects.get()
    first = OutcomeFactory(
        deduplicationKey="delivered-ok", externalExecutionRefs=[{"namespace": "pod", "id": "P-88z"}]
    )
    correction = OutcomeFactory(
        corrects=first, deduplicationKey="订单-更正一", externalExecutionRefs=[]
    )
    for text in ("sub-381", "exch.4471", "delivered-ok"):
        assert len(search_for(support, text)) == 1, text
    assert search_for(support, "381") == []

    index_all_rows()

    texts_by_url = {
        get_subject_url(effect): [
            "381",
            "sub-38",
            "SUB381",
            "ub 38",
            "“b\u221238”",
            "\uff13\uff18\uff11",
        ],
        get_object_url(effect): ["strasse zur", "ZÜRICH", "desk: t-55", "55-12"],
        get_object_url(reference): ["key q9", "h 447", "depot consignment 2026 00073", "731-b"],
        get_object_url(first): ["livered", "p88z"],
        get_object_url(correction): ["单更正"],
    }
    for url, texts in texts_by_url.items():
        for text in texts:
            assert search_for(support, text) == [url], text
    for text in ("38", "%%%", "___", "sub-382", "south-depot-consignment-2026-000731"):
        assert search_for(support, text) == [], text
    too_short = support.read(SEARCH_URL, q="-81")
    assert ("three letters or digits" in too_short, "no such request" in too_short) == (True, False)
    assert "matches <code>EXCH.4471</code>" in support.read(SEARCH_URL, q="447")
    assert search_for(administrator, "381") == []


def test_whole_subject_opens_and_links_to_the_longer_ones(support):
    short, long = (EffectFactory(subscription=name) for name in ("sub-38", "sub-381"))
    EffectFactory(blocked_by=long, deduplication_key="cancel-sub-381")
    index_all_rows()

    page = support.get(SEARCH_URL, {"q": "sub 38"}, follow=True)

    assert page.context["title"] == "subscription:sub-38"
    hits = support.get(page.context["notices"][0].url).context["hits"]
    assert [hit.url for hit in hits] == [get_subject_url(short), get_subject_url(long)]
    assert search_for(support, "sub-381") == [get_subject_url(long)]
    assert support.get(SEARCH_URL, {"q": "381"}).status_code == 200


def test_page_says_when_the_index_is_incomplete(support):
    assert "still being built" in support.read(SEARCH_URL, q="381")
    index_all_rows()
    assert "search index" not in support.read(SEARCH_URL, q="381")
    EffectFactory(subscription="sub-381", age=timedelta(minutes=5))
    feed.assign_all_positions()
    assert "5 minutes behind" in support.read(SEARCH_URL, q="381")

    IndexJob().update_search_index()

    html = support.read(SEARCH_URL, q="381")
    assert ("search index" in html, "subscription:sub-381" in html) == (False, True)


def test_indexer_takes_under_a_twentieth_of_the_time_while_partners_write_much():
    assert compute_pause_seconds(1, events_per_second=1000) > 19
    assert compute_pause_seconds(1, events_per_second=10) == 1


def test_common_fragment_is_cut_off_at_a_bounded_cost_and_hides_no_subject(support):
    effect = EffectFactory(subscription="sub-381")
    keys = [f"shipment-of-the-day-{number}-381" for number in range(30)]
    for key in keys:
        ReferenceFactory(key=key)
    index_all_rows()
    digests = [hashlib.sha256(bytes(number)).hexdigest() for number in range(1500)]
    Entry.objects.bulk_create(
        Entry(
            id=SEGMENT_SIZE + index * 200,
            kind=Kind.OUTCOME,
            target_id=digest[:32],
            texts=[f"shipmentoftheday{digest[:4]}381"],
        )
        for index, digest in enumerate(digests)
    )
    connection.cursor().execute("ANALYZE search_entry")

    with capture_queries() as queries:
        page = support.get(SEARCH_URL, {"q": "381"})
        rare = find_matches("shipment of the day 29 381", limit=25)

    assert page.context["hits"][0].url == get_subject_url(effect)
    assert (len(page.context["hits"]), "The list is cut off" in page.text) == (26, True)
    assert ([match.identifier for match in rare.items], rare.is_truncated) == ([keys[29]], False)
    assert [sql for sql, params in queries if exceeds_row_budget(sql, params)] == []


def test_entry_at_each_end_of_a_segment_is_found(db):
    ids = [1, SEGMENT_SIZE - 1, SEGMENT_SIZE, 2 * SEGMENT_SIZE - 1, 3 * SEGMENT_SIZE]
    for count, id in enumerate(ids, start=1):
        reference = ReferenceFactory(key=f"load-381-{id}")
        Entry.objects.create(id=id, kind=Kind.REFERENCE, target_id=reference.id, texts=["load381"])

        assert len(find_matches("d 381", limit=25).items) == count


def test_identifier_that_ends_with_the_fragment_is_listed_first(db):
    for key in ("load-38100", "load-1381", "load-381"):
        ReferenceFactory(key=key)
    index_all_rows()

    matches = find_matches("381", limit=2)

    assert [match.identifier for match in matches.items] == ["load-381", "load-1381"]
    assert matches.is_truncated


def prepare_erasure(_relationship):
    effect = EffectFactory(subscription="Zelda Quarnby", outcome="COMMITTED")
    return lambda: erase_subject(effect)


def prepare_redaction(_relationship):
    record = OutcomeFactory(reference__external_refs=NAME_REFS, externalExecutionRefs=NAME_REFS)
    return lambda: redact_record(record.id, "/externalExecutionRefs/0/id")


def prepare_disposal(relationship):
    chain = create_expired_chain(relationship, external_refs=NAME_REFS)
    EffectFactory(reference=chain, outcome="COMMITTED", deduplication_key="for-quarnby")
    return lambda: dispose_of_targets(chain)


@pytest.mark.parametrize("prepare", [prepare_erasure, prepare_redaction, prepare_disposal])
def test_removal_that_races_the_indexer_leaves_no_text(relationship, support, prepare):
    remove = prepare(relationship)

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            index_all_rows()
            assert is_in_index("quarnby")
            future = pool.submit(call_and_disconnect, remove)
            wait_until(lambda: future.done() or is_removal_waiting())
        future.result()

    assert not is_in_index("quarnby")
    Cursor.objects.all().delete()
    index_all_rows()
    assert not is_in_index("quarnby")
    for text in ("quarn", "Zelda Quarnby", "subscription:Zelda Quarnby", "redacted"):
        assert search_for(support, text) == [], text


def is_removal_waiting():
    connection.cursor().execute("SELECT pg_stat_clear_snapshot()")
    return count_lock_waiters() > 0


def test_indexer_skips_its_turn_during_an_uncommitted_erasure(billing, shipper, support):
    refs = [{"namespace": "crm", "id": "zelda-q"}]
    effect = Effect.objects.get(id=propose_cancel(shipper, "quarnby", externalRefs=refs)["id"])
    index_all_rows()
    assert is_in_index("zelda")
    Cursor.objects.all().delete()

    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        erase_subject(effect)
        assert pool.submit(call_and_disconnect, index_next_batch).result()

    assert not Cursor.objects.exists()
    assert list(Entry.objects.values_list("kind", flat=True)) == [Kind.EFFECT]


def test_what_a_redaction_or_disposal_leaves_is_still_found(relationship, support):
    redact = prepare_redaction(relationship)
    options = {"subscription": "sub-381", "outcome": "COMMITTED", "retention": "P1Y"}
    expired = EffectFactory(age=timedelta(days=900), **options)
    kept = EffectFactory(**options)
    index_all_rows()

    redact()
    dispose_of_targets(expired)
    index_all_rows()

    assert search_for(support, "s:l-7") == [get_object_url(ExecutionReference.objects.get())]
    assert search_for(support, "381") == [get_subject_url(kept)]
