"""Logic that is written once, without I/O, and run by both clients.

A *flow* is a generator that yields steps and returns a result. `Client` performs each step with
blocking calls, and `AsyncClient` with `await`. The descriptors here turn a method that returns a
flow into a method of the right kind for each client.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    TypeAlias,
    TypeVar,
    overload,
)

import httpx

if TYPE_CHECKING:
    from outcome_broker_client.clients import AsyncClient, Client

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Sleep:
    seconds: float


@dataclass(frozen=True, slots=True)
class RunExclusively:
    """Run `flow` while holding the client's lock."""

    flow: "Flow[None]"


Step: TypeAlias = httpx.Request | Sleep | RunExclusively
"""The result of a step, or its exception, is sent back into the flow. A request's is a response."""
Flow: TypeAlias = Generator[Step, Any, T]


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """Some `items` of a list, and the flow that reads the next page if there is one."""

    items: Sequence[T]
    next_flow: "Flow[Page[T]] | None"


class _FlowMethod:
    """Binds `function` to a client, whose method `runner_name` runs the flow that it returns."""

    runner_name: str

    def __init__(self, function: Callable[..., Flow[Any]]) -> None:
        @wraps(function)
        def run_method(client: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(client, self.runner_name)(function(client, *args, **kwargs))

        self._method = run_method
        self.__doc__ = function.__doc__


class operation(_FlowMethod, Generic[P, T]):
    """Decorates a method that returns `Flow[T]`: it returns `T`, or a coroutine of it."""

    runner_name = "_run_flow"

    def __init__(self, function: Callable[Concatenate[Any, P], Flow[T]]) -> None:
        super().__init__(function)

    @overload
    def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Any]: ...
    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, client: "AsyncClient", owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: type | None = None) -> Any:
        return self._method.__get__(client, owner)


class paged_operation(_FlowMethod, Generic[P, T]):
    """Decorates a method that returns `Flow[Page[T]]`: it returns an iterator of every `T`."""

    runner_name = "_iterate_pages"

    def __init__(self, function: Callable[Concatenate[Any, P], Flow[Page[T]]]) -> None:
        super().__init__(function)

    @overload
    def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Any]: ...
    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, client: Any, owner: type | None = None) -> Any:
        return self._method.__get__(client, owner)
