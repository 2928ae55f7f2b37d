from types import SimpleNamespace

import pytest

from broker.api import throttling
from tests.support.partner import Partner, get_error_summary

LIST_PATH = "/partner-relationships"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(throttling, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def send_requests(partner, count):
    return [partner.get(LIST_PATH).status_code for _ in range(count)]


@pytest.mark.parametrize("rate", [1, 3, 5, 10])
def test_burst_is_limited_to_one_second_of_the_rate(shipper, settings, clock, rate):
    settings.BROKER_RATE_LIMIT = rate

    for idle_seconds in (0, 1, 3600):
        clock.now += idle_seconds
        assert send_requests(shipper, rate + 2) == [200] * rate + [429] * 2


def test_429_has_retry_after_and_affects_no_other_client(shipper, settings, clock):
    settings.BROKER_RATE_LIMIT = 0.25
    shipper.get(LIST_PATH)
    throttled = shipper.get(LIST_PATH)

    assert get_error_summary(throttled) == (429, "rate-limited")
    assert throttled.headers["Retry-After"] == "4"
    assert send_requests(Partner("shipper"), 1) == [200]
    clock.now += 4
    assert send_requests(shipper, 1) == [200]


def test_zero_disables_the_rate_limit(shipper, settings, clock):
    settings.BROKER_RATE_LIMIT = 0

    assert send_requests(shipper, 3) == [200] * 3
