"""Edge-preserving smoothing of per-cell values."""

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.jit import kernel
from napari_mrfseg.threads import ThreadPool

EDGE_DISTANCE = 11  # pixels that a colour step of the image's whole contrast is equivalent to


class DomainTransformFilter:
    """The recursive domain-transform filter of Gastal and Oliveira (2011).

    Parameters
    ----------
    guide : ndarray of float32, shape (components, cell rows, cell cols)
        The colours whose edges are preserved.
    threads : ThreadPool
    """

    def __init__(self, guide: Floats, threads: ThreadPool) -> None:
        self._threads = threads
        squared_steps = np.zeros((2, *guide.shape[1:]), np.float32)  # to the cell above, and left
        squared_steps[0, 1:] = np.square(np.diff(guide, axis=1)).sum(axis=0)
        squared_steps[1, :, 1:] = np.square(np.diff(guide, axis=2)).sum(axis=0)
        self._distances = CELL_SIZE + EDGE_DISTANCE * np.sqrt(squared_steps)

    def smooth(self, planes: Floats, sigma: float) -> Floats:
        """Smooth `planes` over about `sigma` pixels. Influence falls to 1/500 within 4 sigma."""
        smoothed = planes.copy()
        if sigma > 0:
            rates = -np.sqrt(10, dtype=np.float32) / np.array([2 * sigma, sigma], np.float32)
            feedback = np.exp(np.maximum(rates[:, None, None, None] * self._distances, -20))
            self._threads.map(lambda plane: _filter_recursively(plane, feedback), smoothed)
        return smoothed


@kernel
def _filter_recursively(plane: Floats, feedback: Floats) -> None:
    """Filter `plane` in place: right, left, down and up in each iteration.

    `feedback` has shape (iterations, 2, rows, cols): to the cell above, and to the cell left.
    """
    height, width = plane.shape
    for iteration in range(len(feedback)):
        vertical = feedback[iteration, 0]
        horizontal = feedback[iteration, 1]
        for top in range(0, height, 8):  # eight rows at once hide the latency of the recursion
            strip = plane[top : top + 8]
            weights = horizontal[top : top + 8]
            for i in range(width - 1):
                for row in range(len(strip)):
                    strip[row, i + 1] += weights[row, i + 1] * (strip[row, i] - strip[row, i + 1])
            for i in range(width - 1):
                col = np.uint64(width - 2 - i)
                right = np.uint64(width - 1 - i)
                for row in range(len(strip)):
                    strip[row, col] += weights[row, right] * (strip[row, right] - strip[row, col])
        for step in range(2 * height - 2):  # down, then up
            source_row = height - 1 - abs(height - 1 - step)
            target_row = height - 1 - abs(height - 2 - step)
            source = plane[source_row]
            target = plane[target_row]
            row_weights = vertical[max(source_row, target_row)]
            for i in range(width):
                target[i] += row_weights[i] * (source[i] - target[i])
