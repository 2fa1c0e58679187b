"""A thread pool for kernels. Numba's own can abort the process if two threads enter it at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import numba
from threadpoolctl import OpenBLASController, ThreadpoolController

from napari_mrfseg.validation import validate_integer

CORE_COUNT: int = numba.config.NUMBA_NUM_THREADS  # the cores that this process may use
MAX_THREADS = 1024


class ThreadPool:
    """Distributes work over `count` threads, including the caller's. None means one per core.

    Callers partition their work independently of `count`, so it never affects a result.
    """

    def __init__(self, count: int | None = None) -> None:
        self.count = (
            CORE_COUNT if count is None else validate_integer("threads", count, 1, MAX_THREADS)
        )
        # Workers start on demand, and exit when this object is garbage-collected.
        self._executor = ThreadPoolExecutor(max(self.count - 1, 1), "mrfseg")

    def __reduce__(self) -> tuple[type[ThreadPool], tuple[int]]:
        return ThreadPool, (self.count,)

    def map[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> list[Value]:
        """Apply `function` to every item, and return the results in order."""
        indexed_items = list(enumerate(items))
        queue = iter(indexed_items)
        results: dict[int, Value] = {}

        def process_queue() -> None:
            for index, item in queue:
                results[index] = function(item)

        worker_count = min(self.count, len(indexed_items)) - 1
        futures = [self._executor.submit(process_queue) for _ in range(worker_count)]
        process_queue()
        for future in futures:
            if not future.cancel():
                future.result()
        return [results[index] for index in range(len(indexed_items))]

    def map_ranges[Value](
        self, function: Callable[[int, int], Value], size: int, step: int
    ) -> list[Value]:
        """Call ``function(start, stop)`` on consecutive ranges of `step` that cover `size`.

        Examples
        --------
        >>> ThreadPool(2).map_ranges(range, 5, 2)
        [range(0, 2), range(2, 4), range(4, 5)]
        """
        starts = range(0, size, step)
        return self.map(lambda start: function(start, min(start + step, size)), starts)


class _SingleBlasThread:
    """A re-entrant context that limits BLAS to one thread, to avoid oversubscribing the cores.

    BLAS also rounds differently with several threads. threadpoolctl ignores other threads' limits
    while one thread controls OpenBLAS, so control is released after each change.
    """

    def __init__(self) -> None:
        self._controller = ThreadpoolController()
        self._lock = Lock()
        self._entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            self._entry_count += 1
            if self._entry_count == 1:
                self._limiter = self._controller.limit(limits=1, user_api="blas")
                OpenBLASController.clear_controlling_thread()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._limiter.restore_original_limits()
                OpenBLASController.clear_controlling_thread()


single_blas_thread = _SingleBlasThread()
