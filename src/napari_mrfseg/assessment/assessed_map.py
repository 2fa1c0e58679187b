"""The map under assessment, with its confidence, its training pixels and its class areas."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple, Protocol, cast, runtime_checkable

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask, SupportsWindow
from napari_mrfseg.arrays.windows import Window, downscale_shape, iter_tiles
from napari_mrfseg.assessment.label_arrays import (
    PixelIndices,
    WindowIndexable,
    factorise_class_ids,
    read_class_ids,
    validate_value_count,
)
from napari_mrfseg.assessment.reference import (
    LabelSource,
    ReferenceAligner,
    ReferenceLike,
    to_windowed,
)
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import PixelGrid
from napari_mrfseg.images.layer_tags import read_tag
from napari_mrfseg.images.layers import is_layer, take_snapshot
from napari_mrfseg.legend import Legend, LegendEntry, select_entries
from napari_mrfseg.progress import ProgressCallback
from napari_mrfseg.validation import validate_real

WINDOW_SIZE = 1024  # The fingerprints and the points in saved check files depend on this value.
FINGERPRINT_LENGTH = 24  # hexadecimal digits
OVERVIEW_SIZE = 1200  # the maximum along either axis
PIXEL_AREA_RANGE = (1e-18, 1e18)
MAX_CONFIDENCE = 1.0001  # allows for rounding


@runtime_checkable
class ResultLike(Protocol):
    """The result of `segment` or of `segment_large`."""

    @property
    def labels(self) -> SupportsWindow:
        """Class IDs, of shape (rows, cols)."""

    @property
    def confidence(self) -> SupportsWindow:
        """The probability that each label is correct."""

    @property
    def grid(self) -> PixelGrid:
        """The pixel grid of the segmented image."""

    @property
    def finished(self) -> bool:
        """False for an intermediate result."""

    def get_training_masks(self) -> Sequence[WindowIndexable]:
        """Return arrays that are nonzero at the pixels that were annotated or used for training."""


type MapLike = ResultLike | LabelSource


class MapWindow(NamedTuple):
    """The labels in one window of a map, and which of them are training pixels."""

    window: Window
    labels: Array
    training_mask: Mask


@dataclass
class MapStatistics:
    """The result of one pass over a map.

    Attributes
    ----------
    overview : ndarray of uint32
        The labels, subsampled with a stride of `step`.
    pixel_counts, area : mappings by class ID
        Without the training pixels. Areas are in the map's `area_unit`.
    trained_area : dict of int to float
        The area of the training pixels, by class ID.
    fingerprint : str
        A hash of the shape and the labels.
    """

    overview: Array
    step: int
    pixel_counts: Counter[int] = field(default_factory=Counter)
    area: dict[int, float] = field(default_factory=dict)
    trained_area: dict[int, float] = field(default_factory=dict)
    fingerprint: str = ""

    def get_total_areas(self, class_ids: Iterable[int]) -> Array:
        """Return the mapped area of each class, including its training pixels."""
        return np.array(
            [
                self.area.get(class_id, 0) + self.trained_area.get(class_id, 0)
                for class_id in class_ids
            ]
        )

    def update_overview(self, window: Window, labels: Array) -> None:
        """Copy the pixels of a window that lie on the overview's grid."""
        step = self.step
        top = window[0].start
        left = window[1].start
        subsampled = labels[-top % step :: step, -left % step :: step]
        row, col = downscale_shape((top, left), step)
        height, width = subsampled.shape
        self.overview[row : row + height, col : col + width] = subsampled


class AssessedMap(ReferenceAligner):
    """A map to assess. The parameters are those of `assess`.

    Layers are copied on construction, so a worker thread can read the map while the user edits.

    Attributes
    ----------
    training_masks : list of arrays
        A pixel is a training pixel if any of these is nonzero there.
    statistics : MapStatistics
        Empty until `scan_windows` or `compute_statistics` has finished.
    """

    def __init__(
        self,
        labels: MapLike,
        *,
        samples: ReferenceLike | None = None,
        confidence: LabelSource | None = None,
        legend: Legend | None = None,
        pixel_area: float | SupportsWindow | None = None,
    ) -> None:
        result = None
        grid_layer = None
        layer_legend: Legend = {}
        if is_layer(labels):
            grid_layer = take_snapshot(labels)
            tag = read_tag(grid_layer.metadata)
            if tag.role == "map" and samples is None:
                raise InputError(
                    "A Map layer does not record which pixels were learnt from. Add samples=, or "
                    "pass workspace(viewer).result."
                )
            layer_legend = tag.legend
            self.labels = cast(SupportsWindow, grid_layer.data)
        elif isinstance(labels, ResultLike):
            result = labels
            grid_layer = result.grid.layer
            confidence = result.confidence if confidence is None else confidence
            self.labels = result.labels
        else:
            self.labels = to_windowed(labels)
        shape = tuple(getattr(self.labels, "shape", ()))  # the data of a Shapes layer has none
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"The map has shape {shape}. Give class IDs of shape (rows, cols).")
        super().__init__(PixelGrid(shape, grid_layer), {**layer_legend, **(legend or {})})

        self.training_masks: list[WindowIndexable] = []
        if result is not None:
            self.add_training_masks(result)
        if pixel_area is not None and getattr(pixel_area, "shape", ()) != shape:
            pixel_area = validate_real("pixel_area", pixel_area, *PIXEL_AREA_RANGE)
        self.pixel_area = pixel_area
        self.area_unit = "pixels" if pixel_area is None else "m²"
        self.confidence = None if confidence is None else self.align(confidence, "confidence")
        if samples is not None:
            self.training_masks.append(self.align(samples, "samples", as_mask=True))
        self.statistics = MapStatistics(overview=np.zeros((0, 0)), step=1)

    def add_training_masks(self, result: ResultLike) -> None:
        """Exclude the annotations of `result`, and its model's samples from the same image."""
        self.training_masks += result.get_training_masks()
        if not result.finished:
            self.notes.append("The run was not finished, so this is an early map.")

    def iter_windows(self, progress: ProgressCallback | None = None) -> Iterator[MapWindow]:
        """Yield the map's windows in row-major order."""
        windows = list(iter_tiles(self.shape, WINDOW_SIZE))
        for index, window in enumerate(windows):
            if progress:
                progress("Reading the map", index / len(windows))
            yield self.read_window(window)

    def read_window(self, window: Window) -> MapWindow:
        """Read the labels and the training mask in `window`."""
        labels = read_class_ids(self.labels, window, "map")
        training_mask = np.zeros(labels.shape, bool)
        for mask in self.training_masks:
            training_mask |= read_class_ids(mask, window, "samples") != 0
        return MapWindow(window, labels, training_mask)

    def scan_windows(self, progress: ProgressCallback | None = None) -> Iterator[MapWindow]:
        """Yield the windows as `iter_windows` does, and set `statistics` after the last one."""
        step = -(-max(self.shape) // OVERVIEW_SIZE)
        statistics = MapStatistics(np.zeros(downscale_shape(self.shape, step), np.uint32), step)
        digest = sha256(repr([int(size) for size in self.shape]).encode())
        for map_window in self.iter_windows(progress):
            statistics.update_overview(map_window.window, map_window.labels)
            class_ids, indices = factorise_class_ids(map_window.labels.ravel(), "map")
            digest.update(repr(class_ids).encode() + indices.astype(np.uint8).tobytes())
            self._add_areas(statistics, map_window, class_ids=class_ids, class_indices=indices)
            yield map_window
        statistics.fingerprint = digest.hexdigest()[:FINGERPRINT_LENGTH]
        self.statistics = statistics

    def compute_statistics(self, progress: ProgressCallback | None = None) -> MapStatistics:
        """Read the whole map, and set and return `statistics`."""
        for _ in self.scan_windows(progress):
            pass
        return self.statistics

    def read_confidence(self, window: Window, selection: Mask | PixelIndices) -> Floats:
        """Return the confidence of the selected pixels of `window`, or NaN where it is masked."""
        assert self.confidence is not None
        confidence = np.ma.filled(np.asanyarray(self.confidence[window], np.float32), np.nan)
        values = confidence[selection]
        if ((values < 0) | (values > MAX_CONFIDENCE)).any():
            raise InputError("The confidence must range from 0 to 1. Give the map's confidence.")
        return np.asarray(values)

    def select_legend(self, class_ids: Iterable[int]) -> dict[int, LegendEntry]:
        """Return the entries of `class_ids`, with defaults for those that `legend` lacks."""
        return select_entries(self.legend, class_ids)

    def _add_areas(
        self,
        statistics: MapStatistics,
        map_window: MapWindow,
        *,
        class_ids: list[int],
        class_indices: Array,
    ) -> None:
        # Each class has two bins: one for its test pixels, then one for its training pixels.
        bins = 2 * class_indices + map_window.training_mask.ravel()
        bin_count = 2 * len(class_ids)
        counts = np.bincount(bins, minlength=bin_count).reshape(-1, 2)
        areas: Array
        if self.pixel_area is None or isinstance(self.pixel_area, int | float):
            areas = counts * float(self.pixel_area or 1)
        else:
            pixel_areas = np.asarray(self.pixel_area[map_window.window])
            weights = np.broadcast_to(pixel_areas, map_window.labels.shape).ravel()
            areas = np.bincount(bins, weights, bin_count).reshape(-1, 2)
        for index, class_id in enumerate(class_ids):
            if class_id == 0:
                continue
            test_area, training_area = areas[index].tolist()
            statistics.pixel_counts[class_id] += int(counts[index, 0])
            statistics.area[class_id] = statistics.area.get(class_id, 0) + test_area
            training_area += statistics.trained_area.get(class_id, 0)
            statistics.trained_area[class_id] = training_area
        validate_value_count(len(statistics.pixel_counts), "map")
