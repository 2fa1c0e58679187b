from threading import Event

import pytest

from napari_mrfseg.jobs.executors import MAX_CONCURRENT_TILES, run_locally

INDICES = [(0, col) for col in range(20)]


def test_local_tiles_share_the_threads():
    tiles = {}
    run_locally(
        lambda index, thread_count: thread_count,
        INDICES,
        on_tile=tiles.__setitem__,
        stop=Event(),
        thread_count=8,
    )
    assert tiles == dict.fromkeys(INDICES, 8 // MAX_CONCURRENT_TILES)


def test_failed_tile_prevents_later_tiles():
    started_indices = []

    def fail(index, thread_count):
        started_indices.append(index)
        raise MemoryError

    with pytest.raises(MemoryError):
        run_locally(fail, INDICES, on_tile=print, stop=Event(), thread_count=1)
    assert started_indices == INDICES[:1]
