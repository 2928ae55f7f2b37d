"""A real `serve` process that is killed, stopped, or blocked by a provider."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.db.models.functions import Now

from reconciliation.models import Effect, Lease
from tests.support.effects import build_cancel_body, get_state, propose_cancel
from tests.support.loopback import Gate, block_forever, respond_with
from tests.support.outcomes import ReferenceFactory, build_submission
from tests.support.partner import get_error_summary
from tests.support.processes import run_command
from tests.support.waiting import wait_until


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(64)
    yield pool
    pool.shutdown(wait=False)


def test_killed_while_it_waits_for_the_provider(billing, shipper, serve, proxy, threads):
    server = serve(BROKER_ACTIONS=billing.path, DATABASE_URL=proxy.url)
    partner, requests = shipper.connect_to(server), []
    billing.replies = billing.records_response = block_forever
    billing.applies = False
    for name in ("ignored", "applied"):
        proxy.add_breakpoint(
            lambda step: step.writes_result
        )  # However slow the test is, it gets no further.
        requests.append(threads.submit(propose_cancel, partner, name, key=name))
        wait_until(lambda: len(billing.sent) == len(requests))
    billing.cancelled.add("applied")

    server.kill()
    assert all(isinstance(request.exception(), httpx.TransportError) for request in requests)
    billing.enable_records()
    reads = len(billing.reads)
    partner = shipper.connect_to(serve(jobs=True, BROKER_ACTIONS=billing.path))
    wait_until(lambda: not Effect.objects.filter(version=None).exists())

    lost = {effect["deduplicationKey"]: effect for effect in partner.list("/effects")}
    assert list(lost) == ["ignored", "applied"]
    assert {get_state(effect) for effect in lost.values()} == {("UNKNOWN", "process-lost")}
    assert len(billing.reads) == reads
    ids = [effect["id"] for effect in lost.values()]
    result = run_command("recover", *ids, "--reason", "A crash.", BROKER_ACTIONS=billing.path)
    assert result.stdout.split() == [ids[0], "DISPROVED", ids[1], "COMMITTED"], result.stderr
    assert len(billing.sent) == 2


def test_worker_with_an_expired_lease_cannot_write_under_its_next_lease(
    billing, shipper, serve, proxy, threads
):
    billing.install(recheck=[])
    billing.disable_records()
    path = f"/effects/{propose_cancel(shipper)['id']}"
    billing.enable_records()
    server = serve(workers=1, BROKER_ACTIONS=billing.path, DATABASE_URL=proxy.url)
    partner = shipper.connect_to(server)

    def recover_until_write():
        reads = len(billing.reads)
        point = proxy.add_breakpoint(
            lambda step: len(billing.reads) > reads and "FOR NO KEY" in step.operation
        )
        response = threads.submit(partner.post, f"{path}/recoveries", {"reason": "It is overdue."})
        point.wait()
        return point, response

    old_write, old = recover_until_write()
    server.signal_all(signal.SIGSTOP)
    wait_until(Lease.objects.filter(expires_at__lt=Now()).exists)
    server.signal_all(signal.SIGCONT)
    new_write, new = recover_until_write()

    # The effect is as the old attempt left it, so only the fencing token can reject the write.
    old_write.release()
    assert get_error_summary(old.result()) == (409, "recovery-superseded")
    assert len(shipper.get(path).json()["results"]) == 1
    new_write.release()
    results = new.result().raise_for_status().json()["results"]
    assert [result["outcome"] for result in results] == ["UNKNOWN", "COMMITTED"]
    assert len(billing.sent) == 1


def test_outcomes_are_accepted_while_a_hung_provider_blocks_every_dispatch(
    billing, shipper, carrier, reference, serve, threads
):
    max_concurrency = 64  # For all of a process's actions together.
    billing.action["provider"]["timeout"] = billing.verifier["timeout"] = 120
    billing.install(concurrency=max_concurrency, organizations=["shipper"])
    billing.replies = provider = Gate(respond_with(200))
    partner = shipper.connect_to(serve(workers=1, BROKER_ACTIONS=billing.path))
    linked = {"executionReferenceId": str(reference.id)}
    hung = [
        threads.submit(propose_cancel, partner, f"sub-{n}", **linked)
        for n in range(max_concurrency)
    ]
    wait_until(lambda: len(billing.sent) == max_concurrency)

    assert get_error_summary(partner.post("/effects", build_cancel_body("one-more"))) == (
        429,
        "rate-limited",
    )
    others = [ReferenceFactory(relationship=reference.relationship) for _ in range(9)]
    for target in [reference, *others]:
        assert partner.submit(build_submission(target)).status_code == 201
    assert [effect["inFlight"] for effect in partner.list("/effects")] == [True] * max_concurrency

    provider.open()
    assert {request.result()["outcome"] for request in hung} == {"COMMITTED"}
    assert len(billing.sent) == max_concurrency
