"""Partners' clients. They follow the partner guide, and record every response in a `History`."""

import json
import random
import time
from collections import deque
from http.client import HTTPException
from urllib.parse import urlencode

from tests.fault_injection.checker import (
    APPROVAL_ORDER_PREFIX,
    ApprovalSnapshot,
    Confirmation,
    Decision,
    EffectSnapshot,
    Write,
)
from tests.fault_injection.deployment import ORGANIZATIONS, RELATIONSHIP
from tests.fault_injection.provider import ACTION
from tests.support.outcomes import ACTUAL_TIME_RANGE

RETRY_TIMEOUT = 180
# 502 and 504 are the proxy's, for a server that died or froze during the request.
RETRYABLE_STATUSES = {None, 429, 500, 502, 503, 504}
# By the approval status that it requests: a decision's collection and its body fields.
DECISION_REQUESTS = {
    "approved": ("approvals", {"decision": "approve"}),
    "denied": ("approvals", {"decision": "deny"}),
    "withdrawn": ("withdrawals", {}),
}


class Client:
    """One thread's connection. It uses http.client, which is light and never retries by itself.

    Each of `connection_factories` opens a connection to one server or proxy.
    """

    def __init__(self, name, connection_factories, credentials, history, seed):
        self.name, self.history = name, history
        self.organization = credentials["organizationId"]
        self.random = random.Random(f"{seed}-{name}")
        self._connection_factories = connection_factories
        self._connection = self.random.choice(connection_factories)()
        self._credentials = {"partner": credentials, "approver": credentials["approver"]}
        self._tokens = {}

    def get(self, path):
        status, response = self._send_authorized("GET", path, None, role="partner")
        assert status == 200, (path, response)
        return response

    def post(self, path, body, *, expect=(200, 201), role="partner"):
        status, response = self._send_authorized("POST", path, json.dumps(body), role=role)
        assert status in expect, (path, response)
        return status, response

    def close(self):
        self._connection.close()

    def _send_authorized(self, method, path, body, *, role):
        """Replace the token once after a 401, since a clock step can expire it early."""
        for _ in range(2):
            if role not in self._tokens:
                self._tokens[role] = self._fetch_token(self._credentials[role])
            headers = {
                "Content-Type": "application/json",
                "Authorization": f"Bearer {self._tokens[role]}",
            }
            status, response = self._send_with_retries(method, path, body, headers)
            if status != 401:
                break
            del self._tokens[role]
        return status, response

    def _fetch_token(self, credentials):
        form = {
            "grant_type": "client_credentials",
            "client_id": credentials["clientId"],
            "client_secret": credentials["clientSecret"],
        }
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        _, token = self._send_with_retries("POST", "/oauth/token", urlencode(form), headers)
        return token["access_token"]

    def _send_with_retries(self, method, path, body, headers):
        deadline, backoff = time.monotonic() + RETRY_TIMEOUT, 0.05
        while time.monotonic() < deadline and not self.history.is_aborted:
            status, content = self._send(method, path, body, headers)
            self.history.statuses.append(status)
            if status not in RETRYABLE_STATUSES:
                return status, json.loads(content)
            self._connection.close()
            self._connection = self.random.choice(self._connection_factories)()
            time.sleep(backoff)
            backoff = min(backoff * 2, 0.5)
        raise TimeoutError(f"{method} {path} got no final response in {RETRY_TIMEOUT} s")

    def _send(self, method, path, body, headers):
        if self.random.random() < 0.02:  # Rebalances onto a restarted server.
            self._connection.close()
            self._connection = self.random.choice(self._connection_factories)()
        try:
            self._connection.request(method, path, body, headers)
            response = self._connection.getresponse()
            return response.status, response.read()
        except OSError, HTTPException:
            return None, None


class SharedState:
    """Recent references and proposals, so that writers contend for the same rows."""

    def __init__(self):
        self.references = deque(maxlen=8)
        self.proposals = {organization: deque(maxlen=4) for organization in ORGANIZATIONS}
        self.approvals = {organization: deque(maxlen=2) for organization in ORGANIZATIONS}


class Writer:
    def __init__(self, client, shared):
        self._client, self._shared = client, shared
        self._random, self._history = client.random, client.history
        self._unknown = deque(maxlen=20)
        self._count = 0

    def step(self):
        if not self._shared.references:
            return self._open_reference()
        weights = {
            self._open_reference: 6,
            self._open_reference_batch: 1,
            self._submit: 28,
            self._correct: 9,
            self._confirm: 10,
            self._send_batch: 6,
            self._propose: 25,
            self._decide: 10,
            self._recover: 5,
        }
        return self._random.choices(list(weights), weights.values())[0]()

    def _generate_key(self):
        self._count += 1
        return f"{self._client.name}-{self._count}"

    def _record_write(self, kind, key, status, response):
        assert status in (200, 201, 409), response
        identifiers = (response["id"], response.get("digest")) if status != 409 else ()
        self._history.writes.append(Write(kind, key, *identifiers))

    def _build_reference(self):
        return {
            "partnerRelationshipId": RELATIONSHIP,
            "participatingOrganizationIds": ORGANIZATIONS,
            "deduplicationKey": self._generate_key(),
        }

    def _open_reference(self):
        body = self._build_reference()
        status, reference = self._client.post("/execution-references", body)
        self._record_write("reference", body["deduplicationKey"], status, reference)
        self._shared.references.append(reference["id"])

    def _open_reference_batch(self):
        self._write_batch("reference", [self._build_reference() for _ in range(3)])

    def _read_reference(self):
        chosen = self._random.choice(self._shared.references)
        return self._client.get(f"/execution-references/{chosen}")

    def _build_report(self):
        statuses = {"planned": 3, "inProgress": 14, "completed": 1}
        [status] = self._random.choices(list(statuses), statuses.values())
        return {
            "status": status,
            "deduplicationKey": self._generate_key(),
            "actualTimeRange": ACTUAL_TIME_RANGE,
        }

    def _build_submission(self, reference):
        confirmation = {"organizationId": self._client.organization, "status": "confirmed"}
        return self._build_report() | {
            "executionReferenceId": reference["id"],
            "resourceVersion": reference["resourceVersion"],
            "participantConfirmations": [confirmation],
        }

    def _write_outcome(self, path, body):
        status, response = self._client.post(path, body, expect=(200, 201, 409))
        self._record_write("outcome", body["deduplicationKey"], status, response)
        return status, response

    def _submit(self):
        self._write_outcome("/execution-outcomes", self._build_submission(self._read_reference()))

    def _build_correction(self):
        return self._build_report() | {"correctionReason": "Mistyped.", "observedOutcomeVersion": 1}

    def _correct(self):
        if head_id := self._read_reference()["headOutcomeId"]:
            path = f"/execution-outcomes/{head_id}/corrections"
            self._write_outcome(path, self._build_correction())

    def _confirm(self):
        if not (head_id := self._read_reference()["headOutcomeId"]):
            return
        body = {
            "status": self._random.choice(["confirmed", "confirmed", "disputed"]),
            "reason": "Compared with the delivery note.",
            "observedOutcomeVersion": 1,
            "deduplicationKey": self._generate_key(),
        }
        status, outcome = self._write_outcome(f"/execution-outcomes/{head_id}/confirmations", body)
        if status != 409:
            self._history.confirmations.append(
                Confirmation(outcome["id"], head_id, self._client.organization, body["status"])
            )

    def _send_batch(self):
        references = [self._read_reference(), self._read_reference()]
        items = [self._build_submission(reference) for reference in references * 2]
        self._write_batch("outcome", items)

    def _write_batch(self, kind, items):
        _, response = self._client.post(f"/execution-{kind}s/batch", {"items": items})
        for item, result in zip(items, response["items"], strict=True):
            self._record_write(kind, item["deduplicationKey"], result["status"], result.get(kind))

    def _propose(self):
        key = self._generate_key()
        order = APPROVAL_ORDER_PREFIX + key if self._random.random() < 0.25 else key
        body = {"action": ACTION, "input": {"order": order}, "deduplicationKey": key}
        others = self._shared.proposals[self._client.organization]
        if others and (draw := self._random.random()) < 0.2:
            # A duplicate of one that may be in flight, or an unsafe retry under a new key.
            body = self._random.choice(others) | ({"deduplicationKey": key} if draw < 0.1 else {})
        others.append(body)
        _, effect = self._client.post("/effects", body)
        self._track_effect(effect)
        if effect["approval"]:
            self._history.proposed_orders[effect["id"]] = body["input"]["order"]
            self._shared.approvals[self._client.organization].append(effect["id"])

    def _decide(self):
        """Decide a recent proposal, which other writers may be deciding or have decided."""
        if proposal_ids := self._shared.approvals[self._client.organization]:
            [status] = self._random.choices(list(DECISION_REQUESTS), [6, 2, 1])
            if effect := decide_proposal(self._client, self._random.choice(proposal_ids), status):
                self._track_effect(effect)

    def _track_effect(self, effect):
        record_effect(self._history, effect)
        if effect["outcome"] == "UNKNOWN":
            self._unknown.append(effect["id"])

    def _recover(self):
        if self._unknown:
            recover_effect(self._client, self._unknown.popleft())


def record_effect(history, effect):
    results = tuple(result["id"] for result in effect["results"])
    history.effects.append(
        EffectSnapshot(effect["deduplicationKey"], effect["id"], effect["outcome"], results)
    )
    if approval := effect["approval"]:
        history.approvals.append(ApprovalSnapshot(approval["proposalId"], approval["status"]))


def decide_proposal(client, proposal_id, approval_status):
    """Request `approval_status`. Return the response's effect, or None if it was resolved first."""
    collection, fields = DECISION_REQUESTS[approval_status]
    status, response = client.post(
        f"/effects/{proposal_id}/{collection}",
        fields | {"reason": "Compared with the order."},
        expect=(200, 201, 409),
        role="approver" if collection == "approvals" else "partner",
    )
    if status == 409:
        assert response["approvalStatus"] not in (approval_status, "pending"), response
        client.history.approvals.append(ApprovalSnapshot(proposal_id, response["approvalStatus"]))
        return None
    effect_id = response["id"] if approval_status == "approved" else None
    client.history.decisions.append(Decision(proposal_id, approval_status, effect_id))
    return response


def withdraw_pending_proposals(client):
    """Leave no approval whose expiry could add an event after the readers have finished."""
    while proposals := client.get("/effects?approval=pending")["items"]:
        for proposal in proposals:
            decide_proposal(client, proposal["id"], "withdrawn")


def recover_effect(client, effect_id):
    path, body = f"/effects/{effect_id}/recoveries", {"reason": "The customer asked."}
    status, effect = client.post(path, body, expect=(200, 201, 409))
    if status != 409:
        record_effect(client.history, effect)


class Reader:
    """Polls the event feed from its cursor."""

    def __init__(self, client):
        self._client, self._after = client, "start"
        self._seen = client.history.feeds.setdefault(client.organization, [])

    def read_page(self):
        page = self._client.get(f"/events?limit=500&after={self._after}")
        self._seen += [event["id"] for event in page["items"]]
        self._after = page["next"]
        return page["items"]

    def step(self):
        self.read_page()
        if self._client.random.random() < 0.1:
            self._client.history.checkpoints.add(self._client.get("/checkpoints/latest")["jws"])
        time.sleep(0.05)
