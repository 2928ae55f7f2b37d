"""Model-based test of a chain's writes, replays, disputes and redactions. It shares no code."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from outcomes.models import Dispute
from outcomes.services.redactions import approve_redaction
from tests.support.evidence import assert_intact
from tests.support.outcomes import (
    ReferenceFactory,
    build_confirmation,
    build_correction,
    build_submission,
    generate_key,
)
from tests.support.redactions import DESCRIPTION_POINTER, build_deviations
from tests.support.retention import COMPLIANCE_1

STAGES = {"planned": 1, "inProgress": 2, "completed": 3, "cancelled": 3, "disputed": 3}
CLOSED = {"completed", "cancelled"}


class ChainModel:
    """Stores only the list of records, and derives all other state from it on each access."""

    def __init__(self, completion):
        self.completion = completion
        self.records = []
        self.hidden_names = set()

    @property
    def head(self):
        return next((record for record in self.records if record["pointer"] is None), None)

    @property
    def version(self):
        return self.records[-1]["version"] if self.records else 1

    @property
    def status(self):
        if not self.records:
            return "created"
        start = max((n for n, record in enumerate(self.records) if record["resets"]), default=0)
        status = self.head["status"]
        confirmed_by = {
            record["by"] for record in self.records[start:] if record["status"] == status
        }
        is_met = self.completion == "head" or len(confirmed_by) == 2
        return status if status in CLOSED and is_met else "linked"

    def submit(self, by, status, sent_version, batch):
        versions = [1] + [record["version"] for record in self.records]
        since = [
            r for n, r in enumerate(self.records) if r["version"] > max(sent_version, versions[n])
        ]
        if not 1 <= sent_version <= self.version or any(record["corrects"] for record in since):
            return "stale-resource-version"
        if self.head is None:
            return self.add_record(by, status, batch, takes_head=True)
        head = self.head["status"]
        if any(record["batch"] is not batch for record in since):
            return self.add_record(by, status, batch, takes_head=STAGES[status] > STAGES[head])
        if self.status in CLOSED:
            return "reference-closed"
        if STAGES[head] == 3 and (head == "disputed" or head != status):
            return "correction-required"
        return self.add_record(by, status, batch, takes_head=3 > STAGES[head] <= STAGES[status])

    def correct(self, by, status, target, observed, own_status=None):
        record = self.records[target]
        if observed != self.get_record_version(record):
            return "stale-resource-version"
        if record is not self.head:
            return "idempotency-conflict"
        return self.add_record(
            by, status, None, takes_head=True, corrects=True, own_status=own_status
        )

    def confirm(self, by, own_status, target, observed):
        status = "disputed" if own_status == "disputed" else self.head["status"]
        name = self.head["name"]
        return self.write_name(name, lambda: self.correct(by, status, target, observed, own_status))

    def write_name(self, name, write):
        """Return the problem code of `write()`. If it has none, its record holds `name`."""
        if (code := write()) is None:
            self.records[-1]["name"] = name
        return code

    def send_name(self, name, write):
        return "sensitive-data" if name in self.hidden_names else self.write_name(name, write)

    def get_visible_name(self, record):
        return "[redacted]" if record["name"] in self.hidden_names else record["name"]

    @property
    def disputes(self):
        """[raised by, closed by] for each dispute, oldest first."""
        disputes = []
        for record in self.records:
            by, open_disputes = record["by"], [pair for pair in disputes if pair[1] is None]
            for pair in open_disputes:
                is_withdrawn = record["own_status"] == "confirmed" and pair[0] == by
                if is_withdrawn or (record["resets"] and record["status"] != "disputed"):
                    pair[1] = by
            if record["raises"] and [by, None] not in disputes:
                disputes.append([by, None])
        return disputes

    def get_record_version(self, record):
        return 2 if record["pointer"] is not None and record["pointer"] > record["index"] else 1

    def add_record(self, by, status, batch, *, takes_head, corrects=False, own_status=None):
        head, version, status_before = self.head, self.version, self.status
        record = {"by": by, "status": status, "batch": batch, "corrects": corrects, "name": None}
        record |= {"index": len(self.records), "pointer": None if takes_head else head["index"]}
        record["conflicting"] = not takes_head and STAGES[status] == 3 and status != head["status"]
        record |= {"own_status": own_status, "resets": corrects and not own_status}
        is_report = not corrects or (head["status"] != "disputed" or own_status == "disputed")
        record["raises"] = status == "disputed" and is_report and not record["conflicting"]
        if takes_head and head:
            head["pointer"] = record["index"]
        self.records.append(record)
        record["version"] = version + (takes_head or self.status != status_before)
        return


parties = st.sampled_from(["shipper", "carrier"])
any_status = st.sampled_from([*STAGES, "planned", "inProgress", "completed"])
names = st.sampled_from([None, "Ann Lee", "Bo Chen", "Cy Diaz", "Di Eze"])
lags = st.sampled_from([0, 0, 0, 1, 2, -1])


class ChainStateMachine(RuleBasedStateMachine):
    def __init__(self, partners, relationship):
        super().__init__()
        self.partners = partners
        self.reference = ReferenceFactory(relationship=relationship)
        self.model = ChainModel(relationship.completion)
        self.accepted = []
        self.confirmed_ids = {}  # By deduplication key, the record that a confirmation named.

    def assert_result(self, result, expected, by, body):
        assert result.get("problem", {}).get("code") == expected
        if expected is None:
            assert result["status"] == 201
            self.accepted.append((by, body, result["outcome"]["id"]))

    def assert_response(self, response, *rest):
        member = "outcome" if response.is_success else "problem"
        self.assert_result({"status": response.status_code, member: response.json()}, *rest)

    @rule(by=parties, status=any_status, lag=lags, name=names)
    def submit(self, by, status, lag, name):
        sent_version = max(self.model.version - lag, 0)
        body = build_submission(self.reference, status, version=sent_version)
        body |= build_deviations(name) if name else {}
        expected = self.model.send_name(
            name, lambda: self.model.submit(by, status, sent_version, object())
        )
        self.assert_response(self.partners[by].submit(body), expected, by, body)

    @precondition(lambda self: self.accepted)
    @rule(
        by=parties,
        status=any_status,
        offset=st.integers(0, 2),
        observed=st.sampled_from([1, 1, 2]),
        name=names,
    )
    def correct(self, by, status, offset, observed, name):
        target = (self.model.head["index"] - offset) % len(self.accepted)
        body = build_correction(status, version=observed, supersedes=self.accepted[target][2])
        body |= build_deviations(name) if name else {}
        expected = self.model.send_name(
            name, lambda: self.model.correct(by, status, target, observed)
        )
        self.assert_response(
            self.partners[by].correct(body["supersedes"], body), expected, by, body
        )

    @precondition(lambda self: self.accepted)
    @rule(
        by=parties,
        own_status=st.sampled_from(["confirmed", "confirmed", "disputed"]),
        offset=st.sampled_from([0, 0, 0, 1]),
    )
    def confirm(self, by, own_status, offset):
        target = (self.model.head["index"] - offset) % len(self.accepted)
        body = build_confirmation(own_status, reason="Checked against the gate log.")
        id = self.confirmed_ids[body["deduplicationKey"]] = self.accepted[target][2]
        expected = self.model.confirm(by, own_status, target, 1)
        self.assert_response(self.partners[by].confirm(id, body), expected, by, body)

    @rule(by=parties, steps=st.lists(st.tuples(any_status, lags, st.booleans()), max_size=4))
    def submit_batch(self, by, steps):
        version, head, batch = self.model.version, self.model.head, object()
        bodies, expected = [], []
        for status, lag, corrects in steps:
            if corrects and head:
                bodies.append(build_correction(status, supersedes=self.accepted[head["index"]][2]))
                expected.append(self.model.correct(by, status, head["index"], 1))
            else:
                bodies.append(
                    build_submission(self.reference, status, version=max(version - lag, 0))
                )
                expected.append(self.model.submit(by, status, max(version - lag, 0), batch))
        for result, code, body in zip(
            self.partners[by].submit_batch(*bodies), expected, bodies, strict=True
        ):
            self.assert_result(result, code, by, body)

    @precondition(lambda self: self.accepted)
    @rule(sender=parties, index=st.integers(0, 50))
    def resend(self, sender, index):
        by, body, id = self.accepted[index % len(self.accepted)]
        if confirmed_id := self.confirmed_ids.get(body["deduplicationKey"]):
            response = self.partners[sender].confirm(confirmed_id, body)
            member = "outcome" if response.is_success else "problem"
            result = {"status": response.status_code, member: response.json()}
        else:
            [result] = self.partners[sender].submit_batch(body)
        if sender == by:
            assert (result["status"], result["outcome"]["id"]) == (200, id)
        else:
            assert result["problem"]["code"] == "idempotency-conflict"

    @precondition(lambda self: any(record["name"] for record in self.model.records))
    @rule(by=parties, index=st.integers(0, 50))
    def redact(self, by, index):
        named = [record for record in self.model.records if record["name"]]
        record = named[index % len(named)]
        path = f"/execution-outcomes/{self.accepted[record['index']][2]}/redactions"
        body = {"pointers": [DESCRIPTION_POINTER], "reason": generate_key()}
        response = self.partners[by].post(path, body)
        assert response.status_code == (422 if record["name"] in self.model.hidden_names else 201)
        if response.is_success:
            approve_redaction(response.json()["id"], actor=COMPLIANCE_1)
            self.model.hidden_names.add(record["name"])

    @invariant()
    def assert_disputes_match_model(self):
        disputes = Dispute.objects.filter(reference=self.reference).order_by("id")
        assert [[row.raised_by, row.closed_by] for row in disputes] == self.model.disputes

    @invariant()
    def assert_api_matches_model(self):
        path, model = f"/execution-references/{self.reference.id}", self.model
        ids = dict(enumerate(id for _, _, id in self.accepted))
        reference = self.partners["shipper"].get(path).json()
        assert (reference["status"], reference["resourceVersion"]) == (model.status, model.version)
        assert reference["headOutcomeId"] == (model.head and ids[model.head["index"]])
        fields = [
            "id",
            "supersededByOutcomeId",
            "resourceVersion",
            "referenceVersion",
            "conflicting",
        ]
        history = self.partners["carrier"].list(f"{path}/outcomes")
        deviations = [record["operationalDeviations"] for record in history]
        assert [items and items[0]["description"] for items in deviations] == [
            model.get_visible_name(record) for record in model.records
        ]
        assert [[record[field] for field in fields] for record in history] == [
            [
                ids[n],
                ids.get(r["pointer"]),
                model.get_record_version(r),
                r["version"],
                r["conflicting"],
            ]
            for n, r in enumerate(model.records)
        ]


@pytest.mark.parametrize("completion", ["head", "all-confirmed"])
def test_api_agrees_with_the_model(relationship, shipper, carrier, completion, request):
    request.getfixturevalue("settings").BROKER_RACE_WINDOW = 3600
    relationship.completion = completion
    relationship.save(update_fields=["completion"])

    run_state_machine_as_test(
        lambda: ChainStateMachine({"shipper": shipper, "carrier": carrier}, relationship),
        settings=settings(max_examples=25, stateful_step_count=20),
    )
    assert_intact()
