"""`Client` and `AsyncClient`, which perform the I/O of the flows in `operations`."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

import httpx

from outcome_broker_client.errors import ConfigurationError
from outcome_broker_client.flows import Flow, Page, RunExclusively, Sleep, Step, T
from outcome_broker_client.operations import Operations
from outcome_broker_client.session import Session

ENVIRONMENT_VARIABLES = ("BROKER_URL", "CLIENT_ID", "CLIENT_SECRET")

Transport = TypeVar("Transport")


class _BaseClient(Operations, Generic[Transport]):
    def __init__(
        self,
        url: str,
        *,
        client_id: str,
        client_secret: str,
        scopes: Sequence[str] = (),
        timeout: float = 60,
        max_attempts: int = 8,
        transport: Transport | None = None,
    ) -> None:
        """Configure a client of the broker at `url`. Nothing is sent before the first call.

        `scopes` narrows the token, which has all of the client's scopes by default. `timeout` is
        the limit in seconds for each connect, write and read. `max_attempts` includes a call's
        first attempt. `transport` is an httpx transport, for a private CA or a client certificate.
        """
        self._session = Session(
            url,
            client_id=client_id,
            client_secret=client_secret,
            scopes=scopes,
            timeout=timeout,
            max_attempts=max_attempts,
        )
        self._initialize_io(transport)

    @classmethod
    def from_environment(cls, **options: Any) -> Self:
        """Return a client for BROKER_URL, CLIENT_ID and CLIENT_SECRET, with other `options`."""
        values = {name: os.environ.get(name, "").strip() for name in ENVIRONMENT_VARIABLES}
        if missing := [name for name, value in values.items() if not value]:
            raise ConfigurationError(f"Set {', '.join(missing)} in the environment.")
        url, client_id, client_secret = values.values()
        return cls(url, client_id=client_id, client_secret=client_secret, **options)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._session.url}>"

    def _initialize_io(self, transport: Transport | None) -> None:
        raise NotImplementedError


class Client(_BaseClient[httpx.BaseTransport]):
    """A blocking client. Threads may share one. Close it, or use it as a context manager."""

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _initialize_io(self, transport: httpx.BaseTransport | None) -> None:
        self._http = httpx.Client(transport=transport)
        self._lock = threading.Lock()

    def _run_flow(self, flow: Flow[T]) -> T:
        try:
            step = next(flow)
            while True:
                try:
                    result = self._perform_step(step)
                except Exception as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as stop:
            value: T = stop.value
            return value

    def _perform_step(self, step: Step) -> httpx.Response | None:
        match step:
            case httpx.Request():
                return self._http.send(step)
            case Sleep(seconds):
                time.sleep(seconds)
            case RunExclusively(flow):
                with self._lock:
                    self._run_flow(flow)
        return None

    def _iterate_pages(self, flow: Flow[Page[T]] | None) -> Iterator[T]:
        while flow:
            page = self._run_flow(flow)
            yield from page.items
            flow = page.next_flow


class AsyncClient(_BaseClient[httpx.AsyncBaseTransport]):
    """`Client` for asyncio: await each method, and iterate over a list with `async for`."""

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def _initialize_io(self, transport: httpx.AsyncBaseTransport | None) -> None:
        self._http = httpx.AsyncClient(transport=transport)
        self._lock = asyncio.Lock()

    async def _run_flow(self, flow: Flow[T]) -> T:
        try:
            step = next(flow)
            while True:
                try:
                    result = await self._perform_step(step)
                except Exception as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as stop:
            value: T = stop.value
            return value

    async def _perform_step(self, step: Step) -> httpx.Response | None:
        match step:
            case httpx.Request():
                return await self._http.send(step)
            case Sleep(seconds):
                await asyncio.sleep(seconds)
            case RunExclusively(flow):
                async with self._lock:
                    await self._run_flow(flow)
        return None

    async def _iterate_pages(self, flow: Flow[Page[T]] | None) -> AsyncIterator[T]:
        while flow:
            page = await self._run_flow(flow)
            for item in page.items:
                yield item
            flow = page.next_flow
