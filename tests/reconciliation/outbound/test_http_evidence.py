"""Only fresh, complete and comparable HTTP evidence resolves an effect."""

import gzip
import json
from datetime import timedelta
from unittest.mock import patch
from urllib.parse import parse_qsl

import pytest

from reconciliation.effects import recover
from reconciliation.models import Evidence, Observation
from reconciliation.outbound.readers import Reader
from tests.support.database import disable_triggers
from tests.support.effects import (
    SUPPORT_1,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
)
from tests.support.loopback import respond_with
from tests.support.partner import get_error_summary
from tests.support.waiting import wait_until

COMMITTED, DISPROVED = ("COMMITTED", None), ("DISPROVED", None)
NOT_FINAL = ("UNKNOWN", "absence-not-final")
INCONCLUSIVE = ("UNKNOWN", "evidence-inconclusive")
IS_LISTED = "body.exists(note, note.ref == effectId)"


def recover_and_get_state(effect):
    return get_state(recover(effect["id"], by=SUPPORT_1, reason="Overdue").effect)


def get_evidence_text():
    return Evidence.objects.filter(read__isnull=False).latest("id").text


def install_rules(billing, **keys):
    billing.verifier |= keys
    billing.install()


@pytest.mark.parametrize("age", ["0", "30", "0, 0", "-1", "9" * 400])
def test_a_cached_response_does_not_disprove(billing, shipper, age):
    billing.records_response = respond_with(200, {"id": "sub-381", "status": "active"}, Age=age)

    effect = propose_cancel(shipper)

    assert get_state(effect) == NOT_FINAL
    assert "cache" in get_evidence_text()
    billing.enable_records()
    assert (recover_and_get_state(effect), len(billing.sent)) == (COMMITTED, 1)


def test_a_cached_state_counts_only_if_it_follows_the_dispatch(billing):
    effect = {"id": EffectFactory(subscription="a", age=timedelta(seconds=60)).id}

    billing.records_response = respond_with(200, {"id": "a", "status": "canceled"}, Age=600)
    assert recover_and_get_state(effect) == INCONCLUSIVE
    billing.records_response = respond_with(200, {"id": "a", "status": "canceled"}, Age=30)
    assert recover_and_get_state(effect) == COMMITTED


class PagedNotes:
    """Notes, paged by offset with `Link`. The provider appends one if `billing.applies`."""

    def __init__(self, billing, *, other_count, page_size):
        self.notes = [{"id": index + 1, "ref": "other"} for index in range(other_count)]
        self.page_size, self.link = page_size, '<?offset={offset}>; rel="next"'
        self.before_page = lambda _offset: None
        self._billing = billing
        billing.provider.script, billing.records.script = self._append_note, self._serve_page
        billing.document["connections"]["records"]["url"] += "/api"
        install_rules(billing, path="/notes", present=IS_LISTED, absent=f"!{IS_LISTED}")

    def _append_note(self, call):
        if self._billing.applies:
            self.notes.append({"id": 999, "ref": call.headers["idempotency-key"]})
        return respond_with(201)

    def _serve_page(self, call):
        start = int(call.query.get("offset", 0))
        self.before_page(start)
        end = start + self.page_size
        link = self.link.format(offset=end, origin=self._billing.records.url)
        return respond_with(
            200, self.notes[start:end], **({"Link": link} if self.notes[end:] else {})
        )


@pytest.mark.parametrize(
    "link",
    [
        '<{origin}/api/notes?offset={offset}>; rel="next", <{origin}/api/notes>; rel="first"',
        '</api/notes?a=1,2;3&offset={offset}>; title="x, <y>; rel=last"; REL="last Next"',
        "<notes?offset={offset}>;rel=next",
    ],
)
def test_an_item_on_a_linked_page_is_found(billing, shipper, link):
    PagedNotes(billing, other_count=30, page_size=30).link = link

    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert (len(billing.sent), len(billing.reads)) == (1, 2)


@pytest.mark.parametrize(
    "link",
    [
        "<{other}/api/notes?offset={{offset}}>; rel=next",
        "</admin?offset={{offset}}>; rel=next",
        "</api-v2/notes?offset={{offset}}>; rel=next",
        "</api/%2e%2e/admin?offset={{offset}}>; rel=next",
        "/api/notes?offset={{offset}}; rel=next",
    ],
)
def test_a_link_that_is_not_followed_leaves_it_unknown(billing, shipper, loopback, link):
    other_server = loopback(lambda _call: respond_with(200, []))
    PagedNotes(billing, other_count=2, page_size=2).link = link.format(other=other_server.url)

    assert get_state(propose_cancel(shipper)) == INCONCLUSIVE
    assert "Link header" in get_evidence_text()
    assert (len(billing.reads), other_server.calls) == (1, [])


@pytest.mark.parametrize(
    ("members", "headers", "expected"),
    [
        ({"has_more": True}, {}, INCONCLUSIVE),
        ({"links": {"next": "/notes?page=2"}}, {}, INCONCLUSIVE),
        ({"response_metadata": {"next_cursor": "a"}}, {}, INCONCLUSIVE),
        ({"NextToken": "a"}, {}, INCONCLUSIVE),
        ({"isLast": False}, {}, INCONCLUSIVE),
        ({"total": 2, "startAt": 0}, {}, INCONCLUSIVE),
        ({}, {"X-Total-Count": 56}, INCONCLUSIVE),
        ({"has_more": False, "next": None, "total": 900}, {"X-Total-Count": 1}, DISPROVED),
    ],
)
def test_response_with_a_continuation_marker_does_not_disprove(
    billing, shipper, members, headers, expected
):
    install_rules(billing, present="effectId in body.data", absent="!(effectId in body.data)")
    billing.records_response = respond_with(200, {"data": ["other"]} | members, **headers)

    assert get_state(propose_cancel(shipper)) == expected
    assert ("declare next_page" in get_evidence_text()) == (expected == INCONCLUSIVE)


def test_a_list_that_no_rule_uses_may_have_more_items(billing, shipper):
    billing.records_response = respond_with(
        200, {"id": "sub-381", "status": "active", "items": {"data": [1], "has_more": True}}
    )

    assert get_state(propose_cancel(shipper)) == DISPROVED


@pytest.mark.parametrize(("members", "evaluation_count"), [({}, 1), ({"items": {"data": []}}, 2)])
def test_rules_run_again_only_if_the_body_has_a_list(billing, shipper, members, evaluation_count):
    body = {"id": "sub-381", "status": "active", "has_more": True} | members
    billing.records_response = respond_with(200, body)

    with patch.object(
        Reader, "_apply_rules", autospec=True, side_effect=Reader._apply_rules
    ) as spy:
        assert get_state(propose_cancel(shipper)) == DISPROVED

    assert spy.call_count == evaluation_count


def test_pages_can_be_requested_by_number(billing, shipper):
    pages = {"1": ["a"], "2": ["b"], "3": ["sub-381"]}
    billing.records.script = lambda call: respond_with(
        200, pages.get(call.query.get("page", "1"), [])
    )
    matches = "size(body.filter(name, name == input.subscriptionId))"
    next_page = "size(body) > 0 ? {'page': page + 1} : null"
    install_rules(billing, present=f"{matches} == 1", absent=f"{matches} == 0", next_page=next_page)

    assert [get_state(propose_cancel(shipper, name)) for name in ("sub-381", "c")] == [
        COMMITTED,
        DISPROVED,
    ]


@pytest.mark.parametrize(("deletion_count", "expected"), [(1, COMMITTED), (2, INCONCLUSIVE)])
def test_a_deletion_between_pages_does_not_hide_the_item(
    billing, shipper, deletion_count, expected
):
    notes_api = PagedNotes(billing, other_count=2, page_size=2)
    deletions = iter(range(deletion_count))

    def shift_items(offset):
        if offset and next(deletions, None) is not None:
            del notes_api.notes[0]
        elif not offset and billing.reads[1:] and deletion_count == 2:
            notes_api.notes.insert(0, {"id": 500, "ref": "other"})

    notes_api.before_page = shift_items

    assert (get_state(propose_cancel(shipper)), len(billing.sent)) == (expected, 1)


def test_absence_over_several_pages_takes_two_passes_and_survives_insertions(billing, shipper):
    notes_api = PagedNotes(billing, other_count=3, page_size=4)
    notes_api.before_page = lambda _offset: notes_api.notes.insert(
        0, {"id": -len(notes_api.notes), "ref": "x"}
    )
    notes_api.notes.append({"id": 4, "ref": "other"})
    billing.applies = False

    assert get_state(propose_cancel(shipper)) == DISPROVED
    assert [call.query.get("offset") for call in billing.reads] == [None, "4", None, "4"]


@pytest.mark.parametrize(("note_id", "expected"), [("3", DISPROVED), ("7", COMMITTED)])
def test_a_deletion_is_committed_only_if_no_page_has_the_item(billing, shipper, note_id, expected):
    PagedNotes(billing, other_count=3, page_size=2)
    is_listed = "body.exists(note, string(note.id) == input.subscriptionId)"
    install_rules(billing, present=f"size(body) > 0 && !{is_listed}", absent=is_listed)

    assert get_state(propose_cancel(shipper, note_id)) == expected


def test_a_precondition_that_nothing_is_listed_reads_every_page(billing, shipper):
    PagedNotes(billing, other_count=3, page_size=2)
    holds = "body.all(note, string(note.id) != input.subscriptionId)"
    billing.install(precondition={"connection": "records", "path": "/notes", "holds": holds})

    assert get_state(propose_cancel(shipper, "3")) == ("NOT_DISPATCHED", "precondition-failed")
    assert (get_state(propose_cancel(shipper, "7")), len(billing.sent)) == (COMMITTED, 1)


def test_a_long_integer_reaches_rules_and_cursors_exactly(billing, shipper):
    cursor, barcode = 94001000000000000016, 94001000000000000017
    pages = {None: [cursor], str(cursor): [barcode]}
    billing.records.script = lambda call: respond_with(200, pages[call.query.get("after")])
    install_rules(
        billing,
        present="body.exists(p, string(p) == input.subscriptionId)",
        absent="body.all(p, string(p) != input.subscriptionId)",
        next_page="{'after': body[0]}",
    )

    assert (get_state(propose_cancel(shipper, str(barcode))), len(billing.sent)) == (COMMITTED, 1)


def test_evidence_names_the_comparison_that_failed(billing, shipper):
    billing.records_response = respond_with(200, {"id": "sub-381", "status": 2})

    assert get_state(propose_cancel(shipper)) == INCONCLUSIVE
    assert "absent failed: int cannot be compared with string" in get_evidence_text()


@pytest.mark.parametrize("status", [409, 424, 499])
def test_a_request_that_may_still_be_running_is_not_disproved(billing, shipper, status):
    billing.applies, billing.replies = False, respond_with(status)

    effect = propose_cancel(shipper)

    assert (get_state(effect), recover_and_get_state(effect)) == (NOT_FINAL, NOT_FINAL)
    billing.cancelled.add("sub-381")
    assert (recover_and_get_state(effect), len(billing.sent)) == (COMMITTED, 1)


def test_a_provider_can_list_a_status_as_final(billing, shipper):
    billing.applies, billing.replies = False, respond_with(409)
    billing.action["provider"]["rejected_statuses"] = [409]
    billing.install()
    billing.disable_records()
    effect = propose_cancel(shipper)
    billing.enable_records()

    assert (recover_and_get_state(effect), Observation.objects.get().observed) == (
        DISPROVED,
        "REJECTED",
    )


def test_a_conflict_that_a_released_version_stored_as_rejected_is_not_final(billing, shipper):
    billing.applies, billing.replies = False, respond_with(409)
    effect = propose_cancel(shipper)
    with disable_triggers() as cursor:
        cursor.execute("UPDATE effect_observation SET observed = 'REJECTED'")
        cursor.execute("UPDATE effect_recovery_record SET dispatcher_clock = NULL")

    assert recover_and_get_state(effect) == NOT_FINAL


ZURICH = json.dumps({"id": "Zürich", "status": "canceled"}, ensure_ascii=False)
LATIN_1 = {"Content-Type": "application/json; charset=ISO-8859-1"}


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        (ZURICH.encode("latin-1"), LATIN_1, COMMITTED),
        (ZURICH.encode(), LATIN_1, COMMITTED),
        (ZURICH.encode("utf-16"), {"Content-Type": 'text/json;Charset="utf-16"'}, COMMITTED),
        (gzip.compress(ZURICH.encode()), {"Content-Encoding": "gzip"}, COMMITTED),
        (gzip.compress(ZURICH.encode())[:-4], {"Content-Encoding": "gzip"}, INCONCLUSIVE),
        (gzip.compress(ZURICH.encode() + b" " * 2**23), {"Content-Encoding": "gzip"}, INCONCLUSIVE),
    ],
    ids=["latin-1", "mislabelled", "utf-16", "gzip", "truncated gzip", "oversized gzip"],
)
def test_a_response_is_decoded_as_it_declares(billing, shipper, body, headers, expected):
    billing.records_response = respond_with(200, body, **headers)

    assert get_state(propose_cancel(shipper, "Zürich")) == expected


def test_a_token_may_have_a_null_lifetime(billing, shipper, loopback):
    issuer = loopback(lambda _call: respond_with(200, {"access_token": "t", "expires_in": None}))
    oauth2 = {"token_url": issuer.url, "client_id": "a", "client_secret": "b"}
    billing.document["connections"]["billing"]["oauth2"] = oauth2
    billing.install()

    assert [get_state(propose_cancel(shipper, name)) for name in "ab"] == [COMMITTED] * 2
    assert len(issuer.calls) == 1


def test_a_rule_on_the_status_alone_needs_no_json(billing, shipper, loopback):
    page = loopback(lambda _call: respond_with(200, b"<h1>OK</h1>"))
    billing.document["connections"]["page"] = {"url": page.url}
    billing.install(precondition={"connection": "page", "path": "/", "holds": "status == 200"})

    assert get_state(propose_cancel(shipper)) == COMMITTED


def propose_amounts(billing, shipper, expression, amounts):
    """Return each amount as the provider received it, or the detail of its refusal."""
    billing.action["provider"]["form"] = f"{{'amount': {expression}}}"
    billing.install()
    received = []
    for index, amount in enumerate(amounts):
        effect = propose_cancel(shipper, input={"subscriptionId": f"s{index}", "note": amount})
        if errors := effect.get("errors"):
            received.append(errors[0]["detail"])
        else:
            received.append(dict(parse_qsl(billing.sent[-1].body.decode()))["amount"])
    return received


def test_minor_units_are_exact(billing, shipper):
    amounts = [19.99, 20.00, "0.10", 19.995]

    *sent, refused = propose_amounts(billing, shipper, "minorUnits(input.note, 'eur')", amounts)

    assert (sent, len(billing.sent)) == (["1999", "2000", "10"], 3)
    assert "more decimal places than its currency" in refused


@pytest.mark.parametrize("amount", ["90071992547409.93", "19.999999999999999999", "1e-400"])
def test_an_input_that_would_be_rounded_is_refused(billing, shipper, amount):
    body = json.dumps(build_cancel_body(input={"subscriptionId": "a", "note": "AMOUNT"}))

    response = shipper.post("/effects", body.replace('"AMOUNT"', amount))

    assert (get_error_summary(response), billing.sent) == (
        (422, "validation-failed", "/input/note"),
        [],
    )


def test_a_rounded_product_is_not_sent(billing, shipper):
    [refused] = propose_amounts(billing, shipper, "input.note * 100.0", [19.99])

    assert "use minorUnits" in refused
    assert billing.sent == []


@pytest.mark.parametrize("outage", [respond_with(503), respond_with(200, {"error": "maintenance"})])
def test_default_rechecks_outlast_a_verifier_outage(billing, shipper, monkeypatch, outage):
    monkeypatch.setattr("reconciliation.rules.rechecks.MIN_DURATION", 0)
    monkeypatch.setattr("reconciliation.rules.rechecks.FIRST_DELAY", 0.01)
    billing.install(recheck=None)
    healthy_script = billing.records.script
    billing.records.script = lambda call: healthy_script(call) if billing.reads[4:] else outage

    path = f"/effects/{propose_cancel(shipper)['id']}"

    wait_until(lambda: get_state(shipper.get(path).json()) == COMMITTED)
    assert (len(billing.sent), len(billing.reads)) == (1, 5)


def test_default_rechecks_disprove_an_uncertain_request_once_it_is_final(billing, shipper):
    billing.applies, billing.replies = False, respond_with(503)
    billing.action["provider"]["timeout"] = 6
    billing.verifier["final_after_uncertain"] = 5
    billing.install(recheck=None)

    path = f"/effects/{propose_cancel(shipper)['id']}"

    wait_until(lambda: get_state(shipper.get(path).json()) == DISPROVED)
    assert len(billing.sent) == 1
