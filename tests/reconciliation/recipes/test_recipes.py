"""The recipes of docs/recipes.md, run against localstripe and PostgreSQL."""

import time

import pytest
from django.core.management import call_command
from django.db import connection

from broker.core import db as database
from reconciliation.models import Reverification
from reconciliation.repository import CONTRADICTED
from tests.reconciliation.recipes.conftest import read_code_blocks
from tests.reconciliation.recipes.lossy_proxy import is_write
from tests.reconciliation.recipes.scenarios import COMMITTED, DISPROVED, REFUSED, UNREADABLE
from tests.support.effects import get_state
from tests.support.events import read_feed
from tests.support.loopback import reset_connection, respond_with
from tests.support.reverification import run_reverifications
from tests.support.waiting import wait_until

NO_FINALITY_DELAY = "final_after = 60", "final_after = 0"
CARD = {"number": "4242424242424242", "exp_month": 12, "exp_year": 2099, "cvc": "123"}


def create_resource(stripe, kind, **fields):
    return stripe.post(f"/v1/{kind}", json=fields).raise_for_status().json()["id"]


@pytest.fixture
def customer(stripe):
    return create_resource(stripe, "customers", source=create_resource(stripe, "tokens", card=CARD))


@pytest.fixture
def subscription(stripe, customer):
    plan = create_resource(
        stripe, "plans", amount=900, currency="eur", interval="month", product={"name": "Plus"}
    )
    return {
        "subscriptionId": create_resource(
            stripe, "subscriptions", customer=customer, items=[{"plan": plan}]
        )
    }


@pytest.fixture
def refund(stripe, customer):
    charge = create_resource(stripe, "charges", customer=customer, amount=9000, currency="eur")
    return {"chargeId": charge, "amount": 500, "currency": "eur"}


def list_refund_effect_ids(stripe, refund):
    found = stripe.get("/v1/refunds", params={"charge": refund["chargeId"], "limit": 1000}).json()
    return [item["metadata"]["effectId"] for item in found["data"] if item["metadata"]]


def is_later_page(call):
    return "starting_after" in call.query


def test_unmodified_page_passes_check_actions(install, capsys):
    install.install_unmodified()

    call_command("check_actions")

    assert "Actions: 3; verifiers: 3; examples passed: 9." in capsys.readouterr().out


def test_cancellation_with_a_dropped_response_is_committed(install, acme, proxy, subscription):
    install()
    proxy.drops_response = is_write

    effect = acme.propose("cancel-subscription", subscription)

    assert get_state(effect) == COMMITTED
    assert effect["claim"] == f"Subscription {subscription['subscriptionId']} is cancelled."
    assert get_state(acme.propose("cancel-subscription", {"subscriptionId": "sub_typo"})) == REFUSED
    assert len(proxy.writes) == 1


def test_delayed_cancellation_is_unknown_until_recovered(
    install, acme, proxy, stripe, subscription
):
    install()
    proxy.drops_request = is_write

    effect = acme.propose("cancel-subscription", subscription)
    assert get_state(effect) == ("UNKNOWN", "absence-not-final")

    proxy.forward(proxy.writes[0])  # It was only delayed, which is why absence was not final.
    assert get_state(acme.recover(effect)) == COMMITTED
    assert len(proxy.writes) == 1


def test_a_refund_is_made_once_though_every_response_is_lost(install, acme, proxy, stripe, refund):
    install()
    proxy.drops_response = lambda _call: bool(proxy.writes)

    effect = acme.propose("refund-charge", refund)
    assert get_state(effect) == UNREADABLE
    assert acme.propose("refund-charge", refund, deduplicationKey="ticket-1") == effect
    assert acme.propose("refund-charge", refund)["reason"] == "unresolved-effect"
    assert get_state(acme.recover(effect)) == UNREADABLE

    proxy.reset_faults()
    assert get_state(acme.recover(effect)) == COMMITTED
    assert acme.propose("refund-charge", refund)["reason"] == "already-committed"
    assert list_refund_effect_ids(stripe, refund) == [effect["id"]]

    # The count can show a second dispatch, since localstripe ignores Idempotency-Key.
    proxy.forward(proxy.writes[0])
    assert list_refund_effect_ids(stripe, refund) == [effect["id"]] * 2


def test_second_refund_is_distinguished_from_the_first(install, acme, proxy, stripe, refund):
    install()
    first = acme.propose("refund-charge", refund)
    proxy.drops_request = is_write

    second = acme.propose("refund-charge", refund, follows=first["id"])

    assert (get_state(first), get_state(second)) == (COMMITTED, ("UNKNOWN", "absence-not-final"))
    assert list_refund_effect_ids(stripe, refund) == [first["id"]]


def test_more_than_the_charge_is_not_refunded(install, acme, proxy, refund):
    install()

    assert get_state(acme.propose("refund-charge", refund | {"amount": 9001})) == REFUSED
    assert not proxy.writes


@pytest.mark.parametrize("is_made", [True, False])
def test_only_a_complete_list_resolves_a_refund(install, acme, proxy, stripe, refund, is_made):
    install(*NO_FINALITY_DELAY)
    proxy.drops_response = lambda _call: bool(proxy.writes)
    if not is_made:
        # A refusal is definite, so absence is final at once.
        relay = proxy.server.script
        proxy.server.script = lambda call: respond_with(402) if is_write(call) else relay(call)
    effect = acme.propose("refund-charge", refund)
    # The list is newest first, by whole seconds. Overfill a page with refunds that are newer.
    later = int(time.time()) + 1
    wait_until(lambda: time.time() > later)
    for _ in range(101):
        create_resource(stripe, "refunds", charge=refund["chargeId"], amount=1)

    proxy.drops_response = is_later_page
    assert get_state(acme.recover(effect)) == UNREADABLE
    proxy.reset_faults()
    assert get_state(acme.recover(effect)) == (COMMITTED if is_made else DISPROVED)
    assert list_refund_effect_ids(stripe, refund) == [effect["id"]] * is_made
    assert len(proxy.writes) == 1


def test_a_refund_states_and_checks_its_currency(install, acme, proxy, stripe, customer):
    install()
    charge = create_resource(stripe, "charges", customer=customer, amount=500, currency="jpy")
    refund = {"chargeId": charge, "amount": 500}

    assert get_state(acme.propose("refund-charge", refund | {"currency": "eur"})) == REFUSED
    effect = acme.propose("refund-charge", refund | {"currency": "jpy"})

    assert effect["claim"] == f"A refund of 500 JPY was issued on charge {charge}."
    assert [call.headers["stripe-version"] for call in proxy.writes] == ["2025-09-30.clover"]


def test_a_reworded_or_interleaved_refund_is_not_paid_again(install, acme, stripe, refund):
    install()
    first = acme.propose("refund-charge", refund)
    second = acme.propose("refund-charge", refund | {"amount": 600})

    for reason in ("Damaged", None):
        assert (
            acme.propose("refund-charge", refund | {"reason": reason})["reason"] == "invalid-input"
        )
    repeat = acme.propose("refund-charge", refund)

    assert (repeat["reason"], repeat["blockedBy"]) == ("already-committed", first["id"])
    assert sorted(list_refund_effect_ids(stripe, refund)) == sorted([first["id"], second["id"]])


def test_refund_that_fails_at_the_bank_is_contradicted(install, acme, proxy, stripe, refund):
    install(*NO_FINALITY_DELAY)
    paid = acme.propose("refund-charge", refund | {"amount": 600})
    failed = acme.propose("refund-charge", refund)
    later = acme.propose("refund-charge", refund | {"amount": 700})
    refunds = stripe.get("/v1/refunds", params={"charge": refund["chargeId"]}).json()["data"]
    [refund_id] = [item["id"] for item in refunds if item["amount"] == 500]
    stripe.post(f"/v1/refunds/{refund_id}", json={"status": "failed"}).raise_for_status()
    now = database.get_database_time()
    assert Reverification.objects.update(scheduled_at=now, due_at=now) == 3  # Not in a day.

    run_reverifications()

    effects = [acme.get(f"/effects/{effect['id']}").json() for effect in (paid, failed, later)]
    assert [len(effect["contradictions"]) for effect in effects] == [0, 1, 0]
    assert effects[1] | {"contradictions": []} == failed
    events = [event for event in read_feed(acme)[0] if event["type"] == CONTRADICTED]
    assert [event["subject"] for event in events] == [failed["id"]]
    assert acme.propose("refund-charge", refund)["reason"] == "already-committed"
    assert len(proxy.writes) == 3
    assert get_state(acme.propose("refund-charge", refund, follows=failed["id"])) == COMMITTED


def rewrite_reads_after_dispatch(proxy, rewrite):
    relay = proxy.server.script

    def relay_and_rewrite(call):
        if is_write(call) or not proxy.writes:
            return relay(call)
        return respond_with(200, rewrite(proxy.forward(call).json()))

    proxy.server.script = relay_and_rewrite


@pytest.mark.parametrize(
    ("rewrite_data", "outcome"),
    [
        (lambda data: [data[0] | {"amount": "500"}], "UNKNOWN"),
        (lambda data: [data[0] | {"amount": None}], "UNKNOWN"),
        (lambda data: [data[0] | {"amount": {"value": 500}}], "UNKNOWN"),
        (lambda _data: {}, "UNKNOWN"),
        (lambda data: [{"metadata": None}, {"metadata": []}, *data], "COMMITTED"),
    ],
)
def test_list_with_unexpected_types_never_disproves_a_refund(
    install, acme, proxy, stripe, refund, rewrite_data, outcome
):
    install(*NO_FINALITY_DELAY)
    rewrite_reads_after_dispatch(proxy, lambda body: body | {"data": rewrite_data(body["data"])})

    effect = acme.propose("refund-charge", refund)

    assert effect["outcome"] == outcome
    assert list_refund_effect_ids(stripe, refund) == [effect["id"]]


def test_a_subscription_that_ends_as_expired_is_cancelled(install, acme, proxy, subscription):
    install()
    rewrite_reads_after_dispatch(proxy, lambda body: body | {"status": "incomplete_expired"})

    assert get_state(acme.propose("cancel-subscription", subscription)) == COMMITTED
    assert len(proxy.writes) == 1


@pytest.fixture
def account_table(db):
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE account (id text, owner text, closed_at timestamptz)")
        cursor.execute("INSERT INTO account (id) VALUES ('closes'), ('stays')")
        cursor.execute(read_code_blocks("sql"))
    yield
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE account; DROP ROLE broker_reader")


def test_verifying_by_sql(install, acme, accounts, account_table):
    def close_and_drop_response(_call):
        database.execute_sql("UPDATE account SET closed_at = now() WHERE id = 'closes'")
        return reset_connection

    def close_account(account):
        return get_state(acme.propose("close-account", {"accountId": account}))

    install()
    assert close_account("stays") == DISPROVED  # The service returned 200, and did nothing.
    accounts.script = close_and_drop_response
    assert close_account("closes") == COMMITTED
    assert close_account("' OR id = 'stays") == REFUSED
    assert [call.target for call in accounts.calls] == [
        "/accounts/stays/close",
        "/accounts/closes/close",
    ]
