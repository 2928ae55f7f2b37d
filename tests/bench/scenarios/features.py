"""Each feature through each interface, at the usual size and at ten times that.

A `_prepare_` function takes a `FeatureLedger`, does the untimed work for one call, and returns the
call. `_FEATURES` lists them, after the reads, which need no preparation.
"""

import json
import statistics
from functools import partial

from outcome_broker_client import verify_chain
from tests.bench import payloads
from tests.bench.feature_ledger import HELD_ACTION, start_feature_ledger
from tests.bench.measurement import require, time_call
from tests.bench.payloads import generate_key
from tests.bench.report import format_duration, format_ratio, format_verdict, print_table

SCALE = 10
_APPROVAL = {"decision": "approve", "reason": "Timing."}
_REDACTION = {"pointers": ["/operationalDeviations/0/description"], "reason": "Timing."}


def measure_features(harness):
    """approvals, confirmations, redaction, dry runs and discovery, through each interface"""
    harness.start_billing()
    usual, large = (_time_features(harness, scale) for scale in (1, SCALE))
    rows = []
    for key, seconds in usual.items():
        ratio = large[key] / seconds
        durations = format_duration(seconds), format_duration(large[key])
        rows.append((*key, *durations, format_ratio(ratio), format_verdict(ratio <= SCALE)))
    header = "feature", "through", "usual size", "ten times that", "ratio", "at most linear"
    print_table("Features, by interface", header, rows)


def _time_features(harness, scale):
    """Return {(feature, interface): median seconds}. Two calls warm up the workers."""
    seconds = {}
    with start_feature_ledger(harness, scale) as ledger:
        for key, prepare in _FEATURES.items():
            warm_up_count = 0 if key[1] == "a command" else 2
            calls = (prepare(ledger) for _ in range(warm_up_count + harness.options.rounds))
            seconds[key] = statistics.median([*map(time_call, calls)][warm_up_count:])
        _assert_written(ledger, count=2 + harness.options.rounds)
    return seconds


def _assert_written(ledger, *, count):
    """A form that is refused can redirect too, so only the rows show that each call worked."""
    for sql, expected in (
        ("SELECT count(*) FROM effect WHERE outcome = 'COMMITTED'", 2 * count),
        ("SELECT count(*) FROM redacted_version", count * ledger.item_count),
    ):
        actual = ledger.broker.database.fetch_value(sql)
        require(actual == expected, f"{sql} is {actual}, not {expected}")


def _prepare_get(path, ledger):
    return partial(ledger.send, path.format(ledger=ledger))


def _prepare_page(path, ledger):
    return partial(ledger.read_page, path.format(ledger=ledger))


def _prepare_command(name, ledger):
    return partial(ledger.run_command, name)


def _prepare_effect_search(ledger):
    arguments = {"externalRef": "helpdesk:T-1", "limit": ledger.item_count // 10}
    return partial(ledger.send_mcp, "tools/call", name="find_effects", arguments=arguments)


def _prepare_proposal(ledger):
    return partial(ledger.send, "/effects", ledger.build_held_proposal())


def _prepare_tool_call(ledger):
    arguments = ledger.build_held_proposal()
    return partial(ledger.send_mcp, "tools/call", name=arguments.pop("action"), arguments=arguments)


def _prepare_trial(ledger):
    input_json = json.dumps(ledger.build_held_proposal()["input"])
    return partial(ledger.run_command, "try_action", HELD_ACTION, "--input", input_json)


def _prepare_approval(ledger):
    return partial(ledger.send, f"/effects/{ledger.add_held_proposal()}/approvals", _APPROVAL)


def _prepare_approval_form(ledger):
    path = f"/admin/reconciliation/approval/{ledger.add_held_proposal()}/do/approve/"
    return partial(ledger.submit_form, path)


def _prepare_withdrawal(ledger):
    return partial(ledger.client.withdraw_effect, ledger.add_held_proposal(), {"reason": "Timing."})


def _prepare_confirmation(status, ledger):
    head = next(ledger.client.list_outcomes(executionReferenceId=ledger.chain_id, head=True))
    body = {
        "status": status,
        "reason": "Timing.",
        "observedOutcomeVersion": head["resourceVersion"],
        "deduplicationKey": generate_key(),
    }
    return partial(ledger.send, f"/execution-outcomes/{head['id']}/confirmations", body)


def _prepare_dry_run(ledger):
    chains = ledger.broker.get_chains(ledger.item_count, 0)
    items = [payloads.build_submission(chain.id, generate_key()) for chain in chains]
    return partial(ledger.send, "/execution-outcomes/batch?dryRun=true", {"items": items})


def _prepare_reference_batch(ledger):
    terms = {
        "partnerRelationshipId": payloads.LOAD,
        "participatingOrganizationIds": list(payloads.PARTIES),
    }
    keys = [generate_key() for _ in range(ledger.item_count)]
    items = [terms | {"deduplicationKey": key, "exchangeId": key} for key in keys]
    return partial(ledger.client.create_references, items)


def _prepare_chain_check(ledger):
    keys = ledger.client.get_signing_keys()
    return lambda: verify_chain(list(ledger.client.get_history(ledger.chain_id)), keys)


def _prepare_redaction_request(ledger):
    return partial(ledger.client.request_redaction, ledger.add_chain()[1]["id"], _REDACTION)


def _prepare_redaction_form(ledger):
    """Every record of the chain has the text, so the approval hides it in all of them."""
    redaction = _prepare_redaction_request(ledger)()
    return partial(ledger.submit_form, f"/admin/outcomes/redaction/{redaction['id']}/do/approve/")


_LIMIT = "limit={ledger.item_count}"
_FEATURES = {
    ("List the actions", "REST"): partial(_prepare_get, "/actions"),
    ("List the actions", "MCP"): lambda ledger: partial(ledger.send_mcp, "tools/list"),
    ("Check the actions", "a command"): partial(_prepare_command, "check_actions"),
    ("Try an action", "a command"): _prepare_trial,
    ("List held proposals", "REST"): partial(_prepare_get, f"/effects?approval=pending&{_LIMIT}"),
    ("List held proposals", "the portal"): partial(_prepare_page, "/admin/queues/approvals/"),
    ("Find effects", "MCP"): _prepare_effect_search,
    ("Read the feed with records", "REST"): partial(
        _prepare_get, f"/events?include=record&{_LIMIT}"
    ),
    ("Read a report", "REST"): partial(_prepare_get, "/reports/effects"),
    ("Get a chain's evidence", "REST"): partial(
        _prepare_get, "/execution-references/{ledger.chain_id}/evidence"
    ),
    ("Get a chain's evidence", "the portal"): partial(
        _prepare_page, "/admin/reports/{ledger.chain_id}/"
    ),
    ("Read and check a chain", "the client"): _prepare_chain_check,
    ("Verify the ledger", "a command"): partial(_prepare_command, "verify_ledger"),
    ("Propose for approval", "REST"): _prepare_proposal,
    ("Propose for approval", "MCP"): _prepare_tool_call,
    ("Approve and dispatch", "REST"): _prepare_approval,
    ("Approve and dispatch", "the portal"): _prepare_approval_form,
    ("Withdraw a proposal", "the client"): _prepare_withdrawal,
    ("Confirm a chain's head", "REST"): partial(_prepare_confirmation, "confirmed"),
    ("Dispute a chain's head", "REST"): partial(_prepare_confirmation, "disputed"),
    ("Dry-run a batch", "REST"): _prepare_dry_run,
    ("Create references", "the client"): _prepare_reference_batch,
    ("Request a redaction", "the client"): _prepare_redaction_request,
    ("Redact a whole chain", "the portal"): _prepare_redaction_form,
}
