"""Moves a worker's memory into transparent huge pages, on Linux 6.1 or later.

A request touches code objects, types and dictionaries all over the heap. In pages of 4 KiB they
exceed the TLB, and in a virtual machine each miss walks two page tables. Python's allocator never
asks for huge pages, and most distributions use them only on request.
"""

import ctypes
import mmap
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

HUGE_PAGE_BYTES = 2 * 1024 * 1024
# Collapsing a range allocates its missing pages, so a sparse one would waste memory.
MIN_RESIDENT_FRACTION = 0.75
SETTING_PATH = Path("/sys/kernel/mm/transparent_hugepage/enabled")
# A collapse takes about 0.1 s. The delay keeps it out of start-up, and lets lazy imports finish.
DELAY_SECONDS = 10
_MADV_COLLAPSE = 25  # From linux/mman.h.


def schedule_memory_collapse() -> None:
    """Call `collapse_resident_memory` once, in a daemon thread, after `DELAY_SECONDS`."""
    timer = threading.Timer(DELAY_SECONDS, collapse_resident_memory)
    timer.daemon = True
    timer.start()


def collapse_resident_memory() -> None:
    """Collapse each mostly resident range of the heap and of machine code into a huge page.

    No address or content changes. If the kernel refuses a range, it keeps its small pages.
    """
    with suppress(OSError):
        # `MADV_COLLAPSE` itself would ignore the operator's setting.
        if "[never]" in SETTING_PATH.read_text():
            return
        libc, length = ctypes.CDLL(None), ctypes.c_size_t(HUGE_PAGE_BYTES)
        residency = ctypes.create_string_buffer(HUGE_PAGE_BYTES // mmap.PAGESIZE)
        for address in map(ctypes.c_void_p, _iter_aligned_addresses()):
            is_mapped = libc.mincore(address, length, residency) == 0
            if is_mapped and residency.raw.count(1) >= MIN_RESIDENT_FRACTION * len(residency):
                libc.madvise(address, length, _MADV_COLLAPSE)


def _iter_aligned_addresses() -> Iterator[int]:
    """Yield the start of each aligned range inside a private anonymous or an executable mapping."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _offset, _device, inode, *_ = line.split()
        if permissions == b"r-xp" or (permissions == b"rw-p" and inode == b"0"):
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            first_address = start + -start % HUGE_PAGE_BYTES
            yield from range(first_address, end - HUGE_PAGE_BYTES + 1, HUGE_PAGE_BYTES)
