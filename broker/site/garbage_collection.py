"""Garbage collector settings for the broker's processes."""

import gc


def tune_garbage_collector() -> None:
    """Freeze the existing objects, and enable collection. Call it after imports have finished."""
    gc.freeze()  # Objects created so far are never freed; scanning them only lengthens pauses.
    gc.set_threshold(20_000)  # Requests in flight, or a migration, exceed the default threshold.
    gc.enable()
