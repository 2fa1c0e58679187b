"""The distances among regions, with their ranks and nearest neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_mrfseg._typing import Array

NEAREST_COUNT = 3  # as in the paper's Table 1


@dataclass(frozen=True, eq=False)
class DistanceTable:
    """The texture distances among n regions.

    Attributes
    ----------
    region_ids : list of int
        The regions' labels. Shapes and masks are numbered from 1.
    distances : ndarray of shape (n, n)
        NaN for a region that was not measured.
    notes : list of str
        Why each region was not measured, or "".
    epsilon : float
        The clique threshold that was used, in the image's units.
    """

    region_ids: list[int]
    distances: Array
    notes: list[str]
    epsilon: float

    @cached_property
    def nearest(self) -> list[list[int]]:
        """For each region, the indices of up to three others, the nearest first."""
        return [
            self._sort_neighbours(index)[:NEAREST_COUNT].tolist()
            for index in range(len(self.region_ids))
        ]

    def compute_ranks(self, index: int) -> Array:
        """Return 0 for the region at `index`, 1 for its nearest, and so on; NaN if unmeasured."""
        ranks = np.full(len(self.region_ids), np.nan)
        neighbours = self._sort_neighbours(index)
        ranks[neighbours] = np.arange(1, len(neighbours) + 1)
        ranks[index] = np.nan if self.notes[index] else 0
        return ranks

    def get_nearest_rows(
        self, columns: Mapping[str, Sequence[object]] | None = None
    ) -> list[list[object]]:
        """Return a header, then each region's three nearest, its note and its `columns`."""
        columns = columns or {}
        neighbour_header = [
            f"{name}_{rank}"
            for rank in range(1, NEAREST_COUNT + 1)
            for name in ("nearest", "distance")
        ]
        rows: list[list[object]] = [["region", *neighbour_header, "note", *columns]]
        for index, neighbours in enumerate(self.nearest):
            cells: list[object] = []
            for neighbour in neighbours:
                cells += [self.region_ids[neighbour], self.distances[index, neighbour]]
            cells += [None] * (len(neighbour_header) - len(cells))
            extra_cells = [values[index] for values in columns.values()]
            rows.append([self.region_ids[index], *cells, self.notes[index], *extra_cells])
        return rows

    def _sort_neighbours(self, index: int) -> Array:
        """Return the indices of the other measured regions, in order of distance from `index`."""
        distances = self.distances[index]
        order = np.argsort(distances, kind="stable")
        return np.asarray(order[(order != index) & ~np.isnan(distances[order])])
