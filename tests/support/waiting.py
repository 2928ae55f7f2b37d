import time


def wait_until(condition, *, timeout=60):
    """Poll `condition` and return its first true value. Fails after `timeout` seconds.

    The default is long, so that no test depends on the machine's speed. The interval grows
    with the wait, since polling takes CPU time from the process that is waited for.
    """
    started_at = time.monotonic()
    while not (value := condition()):
        elapsed = time.monotonic() - started_at
        assert elapsed < timeout, f"still false after {timeout} s: {condition}"
        time.sleep(min(0.02 + elapsed / 20, 0.25))
    return value
