"""Running coroutines from synchronous tests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor


def run_coroutine(coroutine):
    """Like `asyncio.run`, which fails in the main thread once Playwright's loop runs there."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()
