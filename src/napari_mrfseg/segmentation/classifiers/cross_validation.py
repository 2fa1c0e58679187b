"""A two-fold split of a texture's annotations by stroke, as adjacent pixels are correlated."""

from collections.abc import Callable

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.preprocessing.scene import Scene, count_annotated_pixels, sample_annotated_pixels

MIN_FOLD_FRACTION = 0.2


class TwoFoldSplit:
    """Exactly `count` annotated pixels of a texture, repeated if it has fewer, in two folds.

    Each stroke goes to one fold. If that cannot balance the folds, as with a single stroke or a
    whole image of the texture, the pixels are split across the longer axis of their extent.

    Attributes
    ----------
    in_second_fold : ndarray of bool, shape (count,)
    pixel_count : int
        The number of all the texture's annotated pixels.
    stroke_count, cell_count : int
        The numbers of distinct strokes and cells among the sampled pixels.
    """

    def __init__(self, scenes: list[Scene], texture_id: int, count: int) -> None:
        self._selections = sample_annotated_pixels(scenes, texture_id, count)
        selected_count = sum(len(flat_indices) for _, flat_indices in self._selections)
        self._resampling = np.arange(count) * selected_count // count
        self.pixel_count = count_annotated_pixels(scenes, texture_id)

        id_parts = []
        coordinate_parts = []
        first_id = 0
        for scene, flat_indices in self._selections:
            id_parts.append(first_id + scene.stroke_ids[scene.get_cell_coordinates(flat_indices)])
            first_id = id_parts[-1].max() + 1
            local_coordinates = np.stack(np.divmod(flat_indices, scene.shape[1])).T
            coordinate_parts.append(local_coordinates + scene.origin)
        stroke_ids = np.concatenate(id_parts)[self._resampling]
        coordinates = np.concatenate(coordinate_parts)[self._resampling]
        self.stroke_count = len(np.unique(stroke_ids))
        cell_rows, cell_cols = coordinates.T // CELL_SIZE
        self.cell_count = len(np.unique(cell_rows << 32 | cell_cols))

        cumulative_fractions = np.cumsum(np.bincount(stroke_ids)) / count
        last_id = np.abs(cumulative_fractions - 0.5).argmin()  # of the first fold
        self.in_second_fold: Mask = stroke_ids > last_id
        if not MIN_FOLD_FRACTION <= cumulative_fractions[last_id] <= 1 - MIN_FOLD_FRACTION:
            positions = coordinates[:, coordinates.std(axis=0).argmax()]
            ranks = np.argsort(np.argsort(positions, kind="stable"))
            self.in_second_fold = ranks >= count // 2

    def get_indices(self, scene: Scene) -> Array:
        """Return the flat indices of the sampled pixels of `scene`, without repeats."""
        matches = (indices for candidate, indices in self._selections if candidate is scene)
        return next(matches, np.empty(0, int))

    def read(self, read_values: Callable[[Scene, Array], Floats]) -> Floats:
        """Return one row per sampled pixel, as `read_values(scene, flat_indices)` gives it."""
        parts = [read_values(scene, flat_indices) for scene, flat_indices in self._selections]
        return np.concatenate(parts)[self._resampling]
