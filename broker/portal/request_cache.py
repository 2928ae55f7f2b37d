"""Memoization for the hooks of one page, which share nothing but the request."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from django.http import HttpRequest


def cache_per_request[*Args, T](
    function: Callable[[HttpRequest, *Args], T],
) -> Callable[[HttpRequest, *Args], T]:
    """Cache the result of `function(request, *args)` until `request` is freed.

    `args` must be hashable. Neither they nor the result may refer to `request`.
    """
    caches = WeakKeyDictionary[HttpRequest, dict[tuple[*Args], T]]()

    def get_cached(request: HttpRequest, /, *args: *Args) -> T:
        cache = caches.setdefault(request, {})
        if args not in cache:
            cache[args] = function(request, *args)
        return cache[args]

    return get_cached
