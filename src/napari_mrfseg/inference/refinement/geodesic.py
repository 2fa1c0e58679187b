"""Geodesic distances on the grid of cells."""

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.jit import kernel

MAX_DISTANCE = 512


def compute_geodesic(sources: Mask, costs: Array | float) -> Floats:
    """Return each cell's least path cost from any of `sources`, up to `MAX_DISTANCE`.

    `costs` is per pixel of path length, for each cell or for all. One scan runs down and one up,
    so paths that change their vertical direction more often are not found.
    """
    distances = np.where(sources, np.float32(0), np.float32(MAX_DISTANCE))
    step_costs = np.empty(sources.shape, np.float32)
    np.multiply(costs, CELL_SIZE, out=step_costs)
    _apply_chamfer_transform(distances, step_costs)
    return distances


@kernel
def _apply_chamfer_transform(distances: Floats, costs: Floats) -> None:
    height, width = distances.shape
    diagonal = np.float32(2**0.5)
    for step in range(2 * height - 1):
        source_row = height - 1 - abs(height - 1 - max(step - 1, 0))
        target_row = height - 1 - abs(height - 1 - step)
        source = distances[source_row]
        target = distances[target_row]
        row_costs = costs[target_row]
        for i in range(width):
            target[i] = min(target[i], source[i] + row_costs[i])
        for i in range(width - 1):
            target[i] = min(target[i], source[i + 1] + diagonal * row_costs[i])
        for i in range(width - 1):
            target[i + 1] = min(target[i + 1], source[i] + diagonal * row_costs[i + 1])
        from_left = np.float32(MAX_DISTANCE)
        from_right = np.float32(MAX_DISTANCE)
        for i in range(width):
            mirrored = np.uint64(width - 1 - i)
            from_left = min(target[i], from_left + row_costs[i])
            target[i] = from_left
            from_right = min(target[mirrored], from_right + row_costs[mirrored])
            target[mirrored] = from_right
