"""Segmentation of a whole large image to disk, with progress reports, stopping and resuming."""

import math
import time
from collections.abc import Callable
from threading import Event, Lock
from typing import TYPE_CHECKING, NamedTuple

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.arrays.windows import get_window_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.jobs.executors import connect_client, run_locally, run_on_cluster
from napari_mrfseg.jobs.fingerprint import get_code_version
from napari_mrfseg.jobs.plan import MAX_TILE_SPAN, WINDOW_ALIGNMENT, Plan, TileTask
from napari_mrfseg.jobs.result import LargeResult
from napari_mrfseg.jobs.tile_store import TileStore
from napari_mrfseg.jobs.tiles import TileIndex, Tiling
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import validate_integer

if TYPE_CHECKING:
    from distributed import Client


class JobProgress(NamedTuple):
    """The progress of a job. Its string form is for display.

    Attributes
    ----------
    finished_count : int
        The number of finished tiles, including those of earlier runs.
    tile_count : int
    remaining_seconds : float or None
        None until the current run has finished a tile.
    """

    finished_count: int
    tile_count: int
    remaining_seconds: float | None

    @property
    def fraction(self) -> float:
        """The fraction of the tiles that are finished."""
        return self.finished_count / self.tile_count

    def __str__(self) -> str:
        text = f"{self.finished_count} of {self.tile_count} tiles"
        if not self.remaining_seconds:
            return text
        return f"{text}, about {_format_duration(self.remaining_seconds)} left"


class Job:
    """Segments the image of a plan by tiles, which it stores in a directory.

    Parameters
    ----------
    plan : Plan
        From `prepare`.
    directory : path-like
    probabilities : bool
        Whether to store the probability of every class.
    tile_size : int, optional
        Overrides `plan.tile_size`. In working pixels, and a multiple of 64.

    Attributes
    ----------
    labels, confidence : LazyArray of shape (rows, cols)
        For display while the job runs: they read 0 in unfinished tiles. Export `result()`.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from napari_mrfseg import Settings
    >>> from napari_mrfseg.jobs.api import prepare
    >>> from napari_mrfseg.jobs.sources import Source
    >>> image = np.random.default_rng(0).normal(size=(64, 64)) + 8 * (np.arange(64) >= 32)
    >>> strokes = np.zeros((64, 64), int)
    >>> strokes[8:56, 8:16] = 1
    >>> strokes[8:56, 48:56] = 2
    >>> job = Job(prepare(Source.of(image, strokes), None, Settings()), tempfile.mkdtemp())
    >>> job.run(progress=print)
    0 of 1 tiles
    1 of 1 tiles
    True
    >>> job.result().discard()
    """

    def __init__(
        self,
        plan: Plan,
        directory: PathLike,
        *,
        probabilities: bool = False,
        tile_size: int | None = None,
    ) -> None:
        if tile_size is not None:
            validate_integer("tile_size", tile_size, WINDOW_ALIGNMENT, MAX_TILE_SPAN)
            if tile_size % WINDOW_ALIGNMENT:
                raise InputError(
                    f"tile_size is {tile_size}. Give a multiple of {WINDOW_ALIGNMENT}."
                )
        self.plan = plan
        self.tiling = Tiling(
            shape=plan.source.shape,
            reduction=plan.reduction,
            tile_size=tile_size or plan.tile_size,
            class_ids=plan.model.classes,
            has_probabilities=probabilities,
        )
        self.store = TileStore(directory, self.tiling, plan.compute_fingerprint(self.tiling))
        self.labels = self.store.get_array("labels", allow_missing=True)
        self.confidence = self.store.get_array("confidence", allow_missing=True)

    def run(
        self,
        *,
        scheduler: str | Client | None = None,
        progress: Callable[[JobProgress], object] | None = None,
        stop: Event | None = None,
        restart: bool = False,
        reserved_bytes: int = 0,
    ) -> bool:
        """Compute the missing tiles.

        Parameters
        ----------
        scheduler : str or distributed.Client, optional
            The dask cluster to use in place of local threads.
        progress : callable, optional
            Called at the start and after each tile: from any thread, but never concurrently.
        stop : threading.Event, optional
            Setting it ends the run after the tiles that have been started.
        restart : bool
            Whether to discard all tiles in the directory first.
        reserved_bytes : int
            The disk space that must remain free afterwards.

        Returns
        -------
        bool
            Whether all tiles are now finished.
        """
        stop = stop or Event()
        report_progress = progress or (lambda _: None)
        windows = self.tiling.windows
        with self.store.open_for_writing(restart):
            indices = self.store.find_missing_tiles()
            self.store.require_disk_space(indices, reserved_bytes)
            pixel_counts = {index: math.prod(get_window_shape(windows[index])) for index in indices}
            total_pixel_count = sum(pixel_counts.values())
            start_time = time.monotonic()
            progress_lock = Lock()
            report_progress(JobProgress(len(windows) - len(indices), len(windows), None))

            def store_tile(index: TileIndex, tile: Array) -> None:
                self.store.write_tile(index, tile)
                with progress_lock:
                    del pixel_counts[index]
                    remaining_pixel_count = sum(pixel_counts.values())
                    finished_pixel_count = total_pixel_count - remaining_pixel_count
                    elapsed_seconds = time.monotonic() - start_time
                    seconds = elapsed_seconds * remaining_pixel_count / finished_pixel_count
                    finished_count = len(windows) - len(pixel_counts)
                    report_progress(JobProgress(finished_count, len(windows), seconds))

            task = TileTask(self.plan, self.tiling, get_code_version())
            if indices and scheduler is None:
                thread_count = ThreadPool(self.plan.settings.threads).count
                run_locally(task, indices, on_tile=store_tile, stop=stop, thread_count=thread_count)
            elif indices and scheduler is not None:
                with connect_client(scheduler) as client:
                    run_on_cluster(task, indices, on_tile=store_tile, stop=stop, client=client)
            return not pixel_counts

    def result(self) -> LargeResult:
        """Return the finished map, or raise `InputError` if any tile is missing."""
        if missing_count := len(self.store.find_missing_tiles()):
            raise InputError(
                f"The map is not finished: {missing_count} of {len(self.tiling.windows)} tiles are "
                "missing. Run the whole image again: it resumes from its finished tiles."
            )
        return LargeResult(self.plan, self.store)


def _format_duration(seconds: float) -> str:
    if seconds > 2 * 3600:
        return f"{round(seconds / 3600)} h"
    if seconds > 90:
        return f"{round(seconds / 60)} min"
    return f"{max(round(seconds), 1)} s"
