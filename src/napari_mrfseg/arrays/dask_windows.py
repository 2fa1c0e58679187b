"""Reading a window of an array that may be a dask array."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
lazy from dask.local import get_sync
lazy from dask.optimization import cull
lazy from dask.typing import Key
lazy from distributed import Future, get_client

from napari_mrfseg._typing import Array, SupportsWindow

if TYPE_CHECKING:
    from dask.typing import DaskCollection


def read_array_window(data: SupportsWindow, window: tuple[slice | int, ...]) -> Array:
    """Return a window of a numpy, zarr or dask array. A masked array stays masked.

    A dask array is computed on the calling thread: a tile that waited for the scheduler could
    occupy the only worker thread, and deadlock.
    """
    values = data[window]
    if hasattr(values, "compute"):
        has_futures = _has_futures(values)
        scheduler = _compute_with_futures if has_futures else "sync"
        values = values.compute(scheduler=scheduler, optimize_graph=not has_futures)
    array: Array = np.asanyarray(values)
    return array


def _has_futures(collection: DaskCollection) -> bool:
    """Return whether `collection` is persisted on a cluster, which gives it a layer of futures."""
    layers = getattr(collection.__dask_graph__(), "layers", {})
    return "distributed" in sys.modules and any(
        layer.is_materialized() and isinstance(next(iter(layer.values()), None), Future)
        for layer in layers.values()
    )


def _compute_with_futures(expression: DaskCollection, keys: Sequence[Key], **_: object) -> object:
    """Compute synchronously, after fetching the required chunks that a cluster has persisted."""
    graph, _dependencies = cull(dict(expression.__dask_graph__()), keys)
    for key, task in graph.items():
        if isinstance(task, Future):
            # A future that was pickled for a worker has lost its client.
            future = task if task.client else Future(task.key, get_client())
            graph[key] = future.result()
    return get_sync(graph, keys)
