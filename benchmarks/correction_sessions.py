"""Simulated users who correct a map stroke by stroke, on the grid of cells."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_mrfseg.arrays.cells import CELL_SIZE, upsample_nearest

# The kinds of stroke that a "mixed" user paints, with their probabilities.
MIXED_KINDS = {"free": 0.5, "sample": 0.25, "sloppy": 0.15, "deepest": 0.1}
DEEPEST_HALF_LENGTH = 7.5  # cells
DEEPEST_RADIUS = 1.3
MIN_SPILL_FRACTION = 0.1  # of a sloppy stroke, over other classes
CURVE_WINDOW_RADIUS = 30


class SimulatedStroke(NamedTuple):
    """A class ID and the cells that are painted with it."""

    class_id: int
    cells: np.ndarray


def sample_cells(array):
    """Return the value at the centre of each cell of a per-pixel `array`."""
    rows, cols = (
        np.minimum(np.arange(0, size, CELL_SIZE) + CELL_SIZE // 2, size - 1) for size in array.shape
    )
    return array[np.ix_(rows, cols)]


def simulate_stroke(truth, errors, kind, rng):
    """Return a stroke of `kind`, given the cells that are `errors`, or None if there are none.

    "deepest" is a short straight stroke inside the deepest error region, and "sloppy" is the same
    with a thick brush. "free" is a curve of any size that starts in a random error and stays in
    its true class. "sample" is such a curve anywhere. "mixed" draws from `MIXED_KINDS`.
    """
    if kind == "mixed":
        kind = rng.choice(list(MIXED_KINDS), p=list(MIXED_KINDS.values()))
    if kind == "sample":
        return simulate_sample(truth, rng.choice(np.unique(truth[truth > 0])), rng)
    error_ids = np.where(errors, truth, 0)
    if not error_ids.any():
        return None
    depth = _compute_depth(error_ids)
    if kind == "free":
        weights = depth.ravel() ** 3
        centre = np.unravel_index(rng.choice(depth.size, p=weights / weights.sum()), depth.shape)
        half_length = np.exp(rng.uniform(0, 3))
        cells = _draw_curve(truth == truth[centre], centre, half_length, rng.uniform(0.6, 2.6), rng)
        return SimulatedStroke(int(truth[centre]), cells)
    centre = np.unravel_index(depth.argmax(), depth.shape)
    cells = _draw_along_region(error_ids == truth[centre], centre)
    if kind == "sloppy":
        cells = ndimage.binary_dilation(cells)
        if np.mean(truth[cells] != truth[centre]) < MIN_SPILL_FRACTION:
            cells = ndimage.binary_dilation(cells)
    return SimulatedStroke(int(truth[centre]), cells)


def simulate_sample(truth, class_id, rng):
    """Return a curve at a random position inside `class_id`."""
    allowed = ndimage.binary_erosion(truth == class_id)
    if not allowed.any():
        allowed = truth == class_id
    centre = tuple(rng.choice(np.argwhere(allowed)))
    cells = _draw_curve(allowed, centre, rng.uniform(4, 13), rng.uniform(1, 1.8), rng)
    return SimulatedStroke(int(class_id), cells)


def simulate_samples(truth, count_per_class, rng):
    """Return per-pixel annotations with `count_per_class` random strokes in each class."""
    cell_truth = sample_cells(truth)
    annotations = np.zeros_like(cell_truth)
    for class_id in np.unique(cell_truth[cell_truth > 0]).repeat(count_per_class):
        annotations[simulate_sample(cell_truth, class_id, rng).cells] = class_id
    annotations = upsample_nearest(annotations, truth.shape)
    return annotations * (annotations == truth)


def _compute_depth(error_ids):
    padded = np.pad(error_ids, 1)
    is_uniform = ndimage.minimum_filter(padded, 3) == ndimage.maximum_filter(padded, 3)
    depth = ndimage.distance_transform_edt((padded > 0) & is_uniform)[1:-1, 1:-1]
    is_error = error_ids > 0
    tie_breaker = ndimage.uniform_filter(is_error.astype(float), 3) / 2
    return (depth + 1 + tie_breaker) * is_error


def _draw_along_region(mask, centre):
    components, _ = ndimage.label(mask)
    offsets = np.argwhere(components == components[centre]) - centre
    offsets = offsets[np.hypot(*offsets.T) <= DEEPEST_HALF_LENGTH]
    minor_axis = np.linalg.eigh(offsets.T @ offsets).eigenvectors[:, 0]
    cells = np.zeros(mask.shape, bool)
    cells[*(offsets[np.abs(offsets @ minor_axis) <= DEEPEST_RADIUS] + centre).T] = True
    return cells


def _draw_curve(allowed, centre, half_length, radius, rng):
    """Return the longest of three random parabolas through `centre`, clipped to `allowed`."""
    window = tuple(
        slice(max(index - CURVE_WINDOW_RADIUS, 0), index + CURVE_WINDOW_RADIUS + 1)
        for index in centre
    )
    local_centre = tuple(index - span.start for index, span in zip(centre, window, strict=True))
    rows, cols = np.indices(allowed[window].shape) - np.reshape(local_centre, (2, 1, 1))
    candidates = []
    for angle in rng.uniform(0, np.pi, 3):
        along = rows * np.cos(angle) + cols * np.sin(angle)
        across = cols * np.cos(angle) - rows * np.sin(angle) + rng.normal(0, 0.02) * along**2
        curve = np.hypot(np.maximum(np.abs(along) - half_length, 0), across) <= radius
        components, _ = ndimage.label(curve & allowed[window], np.ones((3, 3)))
        candidates.append(components == components[local_centre])
    cells = np.zeros(allowed.shape, bool)
    cells[window] = max(candidates, key=np.count_nonzero)
    return cells
