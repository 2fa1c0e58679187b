"""Execution of a job's tiles, on local threads or on a dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from itertools import islice
from threading import Event
from uuid import uuid4

lazy from dask.delayed import Delayed, delayed
lazy from distributed import Client, Future, KilledWorker, wait

from napari_mrfseg._typing import Array
from napari_mrfseg.errors import InputError
from napari_mrfseg.jobs.tiles import TileIndex

# Local tiles share the threads, so that memory does not grow with the number of cores.
MAX_CONCURRENT_TILES = 2
# More would let finished tiles accumulate in the workers' memory.
PENDING_TILES_PER_WORKER_THREAD = 2
POLL_SECONDS = 0.2  # between checks of the `stop` event

type TileFunction = Callable[[TileIndex, int], Array]  # takes a thread count; must be picklable
type TileCallback = Callable[[TileIndex, Array], None]


def run_locally(
    compute_tile: TileFunction,
    indices: Sequence[TileIndex],
    *,
    on_tile: TileCallback,
    stop: Event,
    thread_count: int,
) -> None:
    """Compute the tiles with `indices` on local threads, and call `on_tile` from those threads.

    No thread is still running when this function returns or raises.
    """
    worker_count = min(MAX_CONCURRENT_TILES, thread_count, len(indices))
    threads_per_tile = -(-thread_count // worker_count)
    aborted = Event()

    def run_tile(index: TileIndex) -> None:
        if stop.is_set() or aborted.is_set():
            return
        try:
            on_tile(index, compute_tile(index, threads_per_tile))
        except BaseException:
            aborted.set()  # before this thread can take another tile
            raise

    with ThreadPoolExecutor(worker_count, "mrfseg-tiles") as pool:
        try:
            for future in as_completed([pool.submit(run_tile, index) for index in indices]):
                future.result()
        finally:
            aborted.set()


def run_on_cluster(
    compute_tile: TileFunction,
    indices: Sequence[TileIndex],
    *,
    on_tile: TileCallback,
    stop: Event,
    client: Client,
) -> None:
    """Compute the tiles with `indices` on a cluster.

    `on_tile` is called in this process, so the workers need no file system in common with it.
    """
    # One graph node serves all tiles. Unlike scattered data, it survives the loss of any worker.
    shared_function = client.persist(
        delayed([compute_tile], name=f"plan-{uuid4().hex}", traverse=False)
    )
    unsubmitted = iter(indices)
    pending: dict[Future[Array], TileIndex] = {}
    try:
        while not stop.is_set():
            thread_count = sum(client.nthreads().values())
            max_pending_count = max(PENDING_TILES_PER_WORKER_THREAD * thread_count, 1)
            for index in islice(unsubmitted, max(max_pending_count - len(pending), 0)):
                pending[client.compute(_create_task(shared_function, index))] = index
            if not pending:
                return
            with client.as_current(), suppress(TimeoutError):
                for future in wait(list(pending), POLL_SECONDS, "FIRST_COMPLETED").done:
                    tile = future.result()
                    on_tile(pending.pop(future), tile)
    except KilledWorker as error:
        raise InputError(
            "Workers keep dying on one tile. Give each worker thread 1 GB of memory, and run the "
            "job again: it resumes from its finished tiles."
        ) from error
    except (OSError, CancelledError) as error:
        raise InputError(
            f"The cluster failed: {error}. Run the job again: it resumes from its finished tiles."
        ) from error
    finally:
        if client.status == "running":
            client.cancel(list(pending))


@contextmanager
def connect_client(scheduler: str | Client) -> Iterator[Client]:
    """Yield a new client for an address, or else `scheduler` itself, which is left open."""
    if not isinstance(scheduler, str):
        if not hasattr(scheduler, "nthreads"):
            raise InputError(f"scheduler is {scheduler!r}. Give an address or a dask Client.")
        yield scheduler
        return
    try:
        import distributed
    except ImportError as error:
        raise InputError(
            'A cluster needs dask.distributed. Run: pip install "napari-mrfseg[cluster]"'
        ) from error
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {scheduler}. Give the address that `dask scheduler` "
            "printed, such as tcp://host:8786."
        ) from error
    with client:
        yield client


def _create_task(shared_function: Delayed, index: TileIndex) -> Delayed:
    key = shared_function.key.replace("plan", "tile"), *index
    task: Delayed = delayed(_compute_on_worker)(shared_function, index, dask_key_name=key)
    return task


def _compute_on_worker(shared_function: list[TileFunction], index: TileIndex) -> Array:
    return shared_function[0](index, 1)
