"""A worker collapses its dense memory into huge pages, and allocates nothing for sparse memory."""

import mmap
import re
from pathlib import Path

import pytest

from broker.site.server import huge_pages
from broker.site.server.huge_pages import HUGE_PAGE_BYTES

RANGE_COUNT = 4


def read_huge_page_count():
    rollup = Path("/proc/self/smaps_rollup").read_text()
    return int(re.search(r"AnonHugePages: +(\d+)", rollup)[1]) * 1024 // HUGE_PAGE_BYTES


def map_memory(touched_stride):
    """Return private memory with one byte written at each multiple of `touched_stride`."""
    memory = mmap.mmap(-1, (RANGE_COUNT + 1) * HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
    for offset in range(0, len(memory), touched_stride):
        memory[offset] = 7
    return memory


def test_only_dense_memory_is_collapsed_unless_the_setting_is_never(monkeypatch, tmp_path):
    if (
        not huge_pages.SETTING_PATH.exists()
        or "[madvise]" not in huge_pages.SETTING_PATH.read_text()
    ):
        pytest.skip("transparent huge pages are not in madvise mode")
    huge_pages.collapse_resident_memory()
    if not (initial_count := read_huge_page_count()):
        pytest.skip("the kernel has no MADV_COLLAPSE, or no free huge page")

    with map_memory(mmap.PAGESIZE * 2):
        huge_pages.collapse_resident_memory()
        assert read_huge_page_count() < initial_count + RANGE_COUNT

    with map_memory(mmap.PAGESIZE) as memory:
        content, count_before = memory[:], read_huge_page_count()
        (setting_path := tmp_path / "enabled").write_text("always madvise [never]\n")
        with monkeypatch.context() as patch:
            patch.setattr(huge_pages, "SETTING_PATH", setting_path)
            huge_pages.collapse_resident_memory()
        assert read_huge_page_count() < count_before + RANGE_COUNT

        huge_pages.collapse_resident_memory()
        assert read_huge_page_count() >= count_before + RANGE_COUNT
        assert memory[:] == content
