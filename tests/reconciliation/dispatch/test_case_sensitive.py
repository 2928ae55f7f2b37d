"""`case_sensitive` subjects, and changing that key while subjects have effects or holds."""

import pytest

from broker.core.problems import Problem
from broker.retention.services.erasure import approve_erasure, request_subject_erasure
from broker.retention.services.holds import place_subject_hold
from reconciliation import hashes
from reconciliation.actions.loader import ActionsFileError, parse_catalog
from reconciliation.models import Effect, Subject
from tests.support.effects import (
    CANCEL,
    build_actions_document,
    build_cancel_body,
    get_state,
    propose_cancel,
    to_toml,
)
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.partner import get_error_summary
from tests.support.races import run_concurrently
from tests.support.retention import COMPLIANCE_1, COMPLIANCE_2

UPPER, LOWER = "001AB", "001ab"
COMMITTED, REPEATED = ("COMMITTED", None), ("NOT_DISPATCHED", "already-committed")
BLOCKED = ("NOT_DISPATCHED", "unresolved-effect")


@pytest.fixture
def crm(billing):
    billing.install(case_sensitive=True)
    return billing


def hold_subject(name):
    place_subject_hold(f"subscription:{name}", actor=COMPLIANCE_1, reason="Litigation.")


def erase_subject(name):
    erasure = request_subject_erasure(f"subscription:{name}", actor=COMPLIANCE_1, reason="Asked.")
    approve_erasure(erasure.id, actor=COMPLIANCE_2)


def get_ids(effects):
    return {str(effect_id) for effect_id in effects.values_list("id", flat=True)}


def test_ids_that_differ_in_case_are_separate_subjects(shipper, crm):
    crm.disable_records()
    unknown = propose_cancel(shipper, UPPER)
    crm.enable_records()

    committed = propose_cancel(shipper, LOWER)

    assert get_state(committed) == COMMITTED
    for name, effect in ((UPPER, unknown), (LOWER, committed)):
        listed = shipper.get(f"/effects?subject=subscription:{name}").json()["items"]
        assert [item["id"] for item in listed] == [effect["id"]]
        for text in (f" {name} ", f"subscription:{name}"):
            assert get_ids(Effect.objects.search(text)) == {effect["id"]}
    assert get_state(propose_cancel(shipper, f"{UPPER} ")) == BLOCKED
    assert get_state(propose_cancel(shipper, LOWER)) == REPEATED
    assert len(crm.sent) == 2
    assert_intact()


def test_concurrent_proposals_dispatch_once_for_each_case(shipper, crm):
    folded = Subject.objects.create(key=hashes.compute_subject_key(f"subscription:{UPPER}"))
    calls = [lambda name=name: propose_cancel(shipper, name) for name in (UPPER, LOWER) * 2]

    run_concurrently(*calls, blocked_on=folded)

    assert sorted(call.target.rpartition("/")[2] for call in crm.sent) == [UPPER, LOWER]


@pytest.mark.parametrize("is_held_first", [True, False])
def test_hold_and_erasure_cover_one_case(shipper, crm, is_held_first):
    if is_held_first:
        hold_subject(UPPER)
    effects = {name: propose_cancel(shipper, name)["id"] for name in (UPPER, LOWER)}
    refused = propose_cancel(shipper, LOWER.replace("a", "A"), action="misspelt")["id"]
    if not is_held_first:
        hold_subject(UPPER)

    with pytest.raises(Problem, match="legal hold"):
        erase_subject(UPPER)
    erase_subject(LOWER)

    assert get_ids(Effect.objects.filter(erased_at=None)) == {effects[UPPER], refused}
    assert_intact()


def test_erasure_covers_only_refused_proposals_in_the_same_case(shipper, crm):
    propose_cancel(shipper, LOWER)
    refused = {name: propose_cancel(shipper, name, action="misspelt") for name in (UPPER, LOWER)}

    erase_subject(LOWER)

    assert get_ids(Effect.objects.filter(erased_at=None)) == {refused[UPPER]["id"]}


@pytest.mark.parametrize("case_sensitive", [True, False], ids=["enabled", "disabled"])
@pytest.mark.parametrize("is_unknown", [True, False], ids=["unknown", "committed"])
def test_switch_permits_no_second_dispatch(shipper, billing, case_sensitive, is_unknown):
    billing.install(case_sensitive=not case_sensitive)
    if is_unknown:
        billing.disable_records()
    first = propose_cancel(shipper, UPPER)

    billing.install(case_sensitive=case_sensitive)

    expected = BLOCKED if is_unknown else REPEATED
    assert get_state(propose_cancel(shipper, UPPER)) == expected
    other_case = shipper.post("/effects", build_cancel_body(LOWER))
    if case_sensitive:
        assert get_state(other_case.json()) == expected
    else:
        assert get_error_summary(other_case) == (503, "unavailable")
    assert propose_cancel(shipper, UPPER, key=first["deduplicationKey"]) == first
    assert len(billing.sent) == 1
    assert_intact()


@pytest.mark.parametrize("case_sensitive", [True, False], ids=["enabled", "disabled"])
def test_switch_escapes_no_hold(shipper, billing, case_sensitive):
    billing.install(case_sensitive=not case_sensitive)
    hold_subject(UPPER)

    billing.install(case_sensitive=case_sensitive)

    for name in (UPPER, LOWER) if case_sensitive else (UPPER,):
        assert get_state(propose_cancel(shipper, name)) == COMMITTED
        with pytest.raises(Problem, match="legal hold"):
            erase_subject(name)


def test_verify_ledger_detects_an_unlinked_variant(shipper, crm):
    effect = propose_cancel(shipper, UPPER)

    tamper_with_rows("UPDATE effect_subject SET folded_key = NULL")

    assert contains_all_terms(find_violations(), effect["id"], "subject was edited")


def test_actions_with_one_subject_template_must_agree():
    document = build_actions_document()
    document["actions"]["pause"] = document["actions"][CANCEL] | {"case_sensitive": True}

    with pytest.raises(ActionsFileError, match=r"pause\.case_sensitive: must be the same as"):
        parse_catalog(to_toml(document))


def test_literal_text_cannot_split_a_shared_subject():
    document = build_actions_document()
    actions = document["actions"]
    actions["pause"] = actions[CANCEL] | {"subject": "Subscription:{subscriptionId}"}
    parse_catalog(to_toml(document))
    for action in actions.values():
        action["case_sensitive"] = True

    with pytest.raises(ActionsFileError, match=r"pause\.subject: differs only in letter case"):
        parse_catalog(to_toml(document))
