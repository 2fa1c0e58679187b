"""Geodesic proximity of each cell to the annotations of each texture."""

import numpy as np

from napari_mrfseg._typing import Floats, Mask
from napari_mrfseg.arrays.cells import CELL_SIZE, blur_binomial
from napari_mrfseg.jit import kernel
from napari_mrfseg.threads import ThreadPool

STROKE_RADIUS = 512  # pixels; an annotation has no effect further away
MAX_DISTANCE = 16.0  # distances run from 1, on an annotation, to this value
# A step multiplies the distance by this factor, so even a path of zero cost ends at STROKE_RADIUS.
STEP_GROWTH = MAX_DISTANCE ** (CELL_SIZE / STROKE_RADIUS)
GRADIENT_COST = 0.2  # per step and unit of colour gradient
MISMATCH_COST = 0.4  # the same, added where the texture has probability 0


def compute_colour_gradient(colours: Floats) -> Floats:
    """Return the gradient magnitude, per cell, of smoothed `colours` (components, rows, cols)."""
    smoothed = np.pad(blur_binomial(colours), [(0, 0), (1, 1), (1, 1)], "edge")
    squares = np.square(smoothed[:, 2:, 1:-1] - smoothed[:, :-2, 1:-1])
    squares += np.square(smoothed[:, 1:-1, 2:] - smoothed[:, 1:-1, :-2])
    return np.asarray(np.sqrt(squares.sum(axis=0)) / 2)


def compute_log_proximity(
    annotated: Mask, probabilities: Floats, gradient: Floats, threads: ThreadPool
) -> Floats:
    """Compute `log(MAX_DISTANCE / distance)` from each cell to each texture's annotated cells.

    A path costs little within a uniform region and much across edges, most of all where the
    texture is improbable.

    Parameters
    ----------
    annotated, probabilities : arrays of shape (textures, rows, cols)
        The annotated cells and the classifier's probabilities.
    gradient : array of shape (rows, cols)
        From `compute_colour_gradient`.
    threads : ThreadPool
        Runs one task per texture.

    Returns
    -------
    array of shape (textures, rows, cols)
        0 beyond `STROKE_RADIUS`.
    """
    distances = np.where(annotated, np.float32(1), np.float32(MAX_DISTANCE))

    def propagate_texture(index: int) -> None:
        costs = gradient * (GRADIENT_COST + MISMATCH_COST * (1 - probabilities[index]))
        _propagate_distances(distances[index], costs, np.float32(STEP_GROWTH))

    threads.map(propagate_texture, range(len(annotated)))
    return np.asarray(np.log(MAX_DISTANCE / distances))


@kernel
def _propagate_distances(distances: Floats, costs: Floats, growth: np.float32) -> None:
    """Lower `distances` in place by a scan down and a scan up; a step maps d to growth * d + cost.

    Paths that reverse their vertical direction twice are not found.
    """
    row_count, col_count = distances.shape
    diagonal = np.float32(2**0.5)
    diagonal_growth = growth**diagonal
    for step in range(2 * row_count - 1):
        previous = distances[row_count - 1 - abs(row_count - 1 - max(step - 1, 0))]
        row = row_count - 1 - abs(row_count - 1 - step)
        current = distances[row]
        cost = costs[row]
        for col in range(col_count):
            current[col] = min(current[col], growth * previous[col] + cost[col])
        for col in range(col_count - 1):
            candidate = diagonal_growth * previous[col + 1] + diagonal * cost[col]
            current[col] = min(current[col], candidate)
        for col in range(col_count - 1):
            candidate = diagonal_growth * previous[col] + diagonal * cost[col + 1]
            current[col + 1] = min(current[col + 1], candidate)
        from_left = current[0]
        from_right = current[col_count - 1]
        for col in range(col_count):  # both directions in one loop hide the recursion's latency
            mirrored = np.uint64(col_count - 1 - col)
            from_left = min(current[col], growth * from_left + cost[col])
            current[col] = from_left
            from_right = min(current[mirrored], growth * from_right + cost[mirrored])
            current[mirrored] = from_right
