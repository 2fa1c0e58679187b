"""A finished map: its post-processing and export, by window. `map_formats` has the writers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from napari_mrfseg._typing import Array, PathLike, SupportsWindow
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import Window, iter_tiles
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.geotiff import parse_legend_tags
from napari_mrfseg.io.map_formats import MAP_FORMATS
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.legend import Legend, LegendEntry, select_entries
from napari_mrfseg.progress import (
    FractionCallback,
    ProgressCallback,
    ignore_fraction,
    ignore_progress,
)
from napari_mrfseg.validation import MAX_CLASSES, validate_real
lazy from napari_mrfseg.io.label_rasters import read_label_raster
lazy from napari_mrfseg.io.png import write_mask
lazy from napari_mrfseg.postprocessing.sieve import sieve_labels

if TYPE_CHECKING:
    from napari_mrfseg.inference.result import Result
    from napari_mrfseg.jobs.result import LargeResult

UNCLASSIFIED = LegendEntry("Unclassified", "#808080")
MIN_UNCLASSIFIED_ID = 255
MAX_SIEVE_AREA = 1e15
MIN_SIEVED_CONFIDENCE = 1e-6  # a confidence of 0 means nodata


@dataclass(frozen=True, eq=False)
class Map:
    """Class labels with their legend, georeferencing and confidence.

    Every array has shape (rows, cols) and is read by window, so it may be lazy and of any size.

    Attributes
    ----------
    labels : array of int
        Class IDs; 0 marks pixels with no class.
    legend : Legend
        An entry for every nonzero value of `labels`.
    place : Georeference
    confidence : array of float, optional
        The probability that each label is correct.
    probabilities : mapping of int to array of float, optional
        The probability of each class, by class ID.
    raster : Raster, optional
        The file that `labels` is read from.

    Examples
    --------
    >>> legend = {class_id: LegendEntry.from_class_id(class_id) for class_id in (1, 2)}
    >>> label_map = Map(np.array([[1, 1, 2, 1, 1]], np.uint8), legend)
    >>> label_map.sieved(2).labels[:].tolist()
    [[1, 1, 1, 1, 1]]
    """

    labels: SupportsWindow
    legend: Legend
    place: Georeference = field(default_factory=Georeference)
    confidence: SupportsWindow | None = None
    probabilities: Mapping[int, SupportsWindow] | None = None
    raster: Raster | None = None

    @classmethod
    def of(
        cls,
        result: Result | LargeResult,
        legend: Legend | None = None,
        place: Georeference | None = None,
    ) -> Map:
        """Create a map from a result. Its probabilities are computed only if they are read.

        Parameters
        ----------
        result : Result
        legend : Legend, optional
            Names and colours by class ID. Other classes get default entries.
        place : Georeference, optional
            The georeferencing of the segmented image, such as `Raster.place`.
        """
        shape = result.labels.shape
        probabilities = {
            class_id: CallbackArray(shape, np.float32, partial(_read_probability, result, index))
            for index, class_id in enumerate(result.classes)
        }
        return cls(
            labels=result.labels,
            legend=select_entries(legend or {}, result.classes),
            place=place or Georeference(),
            confidence=result.confidence,
            probabilities=probabilities,
        )

    @classmethod
    def read(cls, path: PathLike) -> Map:
        """Read a label raster, with the legend in its tags or else a default one."""
        raster = Raster(path)
        legend = parse_legend_tags(raster.tags)
        if not legend:
            samples = read_label_raster(
                raster, grid=raster, known={}, max_class_count=MAX_CLASSES, is_map=True
            )
            return cls(samples.paint, samples.legend, raster.place)
        labels = raster.first_band
        raster.close()
        return cls(labels, legend, raster.place, raster=raster)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, cols)."""
        return self.labels.shape[0], self.labels.shape[1]

    def require_confidence(self) -> SupportsWindow:
        """Return `confidence`, or raise `InputError` if it is None."""
        if self.confidence is None:
            raise InputError("This map has no confidence. Export a map that was just run.")
        return self.confidence

    def with_pixel_size(self, pixel_size: float | None) -> Map:
        """Return a copy whose areas use `pixel_size`, in metres, if it has no CRS."""
        return replace(self, place=self.place.with_pixel_size(pixel_size))

    def apply_confidence_threshold(self, threshold: float) -> Map:
        """Return a copy in which pixels with a confidence below `threshold` are Unclassified.

        The ID of that class is 255, or one more than the highest class ID if that is greater.
        """
        validate_real("The threshold", threshold, 0, 1)
        confidence = self.require_confidence()
        unclassified_id = max(MIN_UNCLASSIFIED_ID, max(self.legend, default=0) + 1)
        dtype = np.min_scalar_type(unclassified_id)

        def read_labels(window: Window) -> Array:
            labels = np.array(self.labels[window], dtype)
            is_uncertain = np.asarray(confidence[window]) < threshold
            labels[is_uncertain & (labels > 0)] = unclassified_id
            return labels

        return replace(
            self,
            labels=CallbackArray(self.shape, dtype, read_labels),
            legend={**self.legend, unclassified_id: UNCLASSIFIED},
        )

    def apply_corrections(self, corrections: SupportsWindow, legend: Legend | None = None) -> Map:
        """Return a copy with manual corrections, which have a probability of 1.

        Parameters
        ----------
        corrections : array of int, shape (rows, cols)
            The new label plus 1; 0 marks uncorrected pixels. Pixels with label 0 are not changed.
        legend : Legend, optional
            Entries for the classes that only `corrections` has.
        """
        merged_legend = dict(sorted({**(legend or {}), **self.legend}.items()))

        def correct_array(
            array: SupportsWindow | None, dtype: DTypeLike, convert: Callable[[Array], Array]
        ) -> CallbackArray:
            def read_corrected(window: Window) -> Array:
                new_labels = np.asarray(corrections[window]).astype(np.int64) - 1
                original = 0 if array is None else np.asarray(array[window])
                is_corrected = (new_labels >= 0) & (np.asarray(self.labels[window]) > 0)
                return np.where(is_corrected, convert(new_labels), original)

            return CallbackArray(self.shape, dtype, read_corrected)

        labels = correct_array(self.labels, np.min_scalar_type(max(merged_legend)), np.asarray)
        confidence = None
        if self.confidence is not None:
            confidence = correct_array(self.confidence, np.float32, lambda labels: labels > 0)
        probabilities = self.probabilities and {
            class_id: correct_array(
                self.probabilities.get(class_id), np.float32, partial(np.equal, class_id)
            )
            for class_id, entry in merged_legend.items()
            if entry != UNCLASSIFIED
        }
        return Map(
            labels=labels,
            legend=merged_legend,
            place=self.place,
            confidence=confidence,
            probabilities=probabilities,
        )

    def sieved(self, min_area: float, progress: FractionCallback = ignore_fraction) -> Map:
        """Return a copy in which small connected regions are merged into their neighbours.

        Parameters
        ----------
        min_area : float
            The smallest area that is kept: in square metres, or in pixels if their size is unknown.
        progress : callable
            Receives the completed fraction.
        """
        if not validate_real("The minimum area", min_area, 0, MAX_SIEVE_AREA):
            return self
        pixel_areas = self.place.compute_pixel_areas(self.shape)
        labels = sieve_labels(self.labels, min_area, pixel_areas, progress=progress)

        def read_confidence(window: Window) -> Array:
            # The probability of a new label is at most the complement of the old label's.
            original = np.asarray(self.require_confidence()[window])
            is_unchanged = labels[window] == np.asarray(self.labels[window])
            upper_bound = np.clip(1 - original, MIN_SIEVED_CONFIDENCE, original)
            return np.where(is_unchanged, original, upper_bound)

        confidence = None
        if self.confidence is not None:
            confidence = CallbackArray(self.shape, np.float32, read_confidence)
        return replace(self, labels=labels, confidence=confidence)

    def write(
        self, path: PathLike, kind: str | None = None, progress: FractionCallback = ignore_fraction
    ) -> None:
        """Write the map to one file, atomically.

        Parameters
        ----------
        path : path-like
        kind : str, optional
            "labels", "confidence", "probabilities", "polygons", "picture" or "areas". By default,
            the first of these that allows the suffix of `path`.
        progress : callable
            Receives the completed fraction.
        """
        MAP_FORMATS[resolve_output_kind(path, kind)].write(self, path, progress)

    def write_annotations(self, path: PathLike, kind: str | None = None) -> None:
        """Write as `write` does, except that a PNG is a mask that can be imported as samples."""
        if resolve_output_kind(path, kind) == "picture":
            write_mask(path, self.labels, self.legend)
        else:
            self.write(path, kind)

    def measure_areas(
        self, progress: FractionCallback = ignore_fraction
    ) -> tuple[dict[int, int], dict[int, float] | None]:
        """Measure the area of each class.

        Returns
        -------
        pixel_counts : dict of int to int
            By class ID.
        square_metres : dict of int to float, or None
            By class ID; None if the pixel size is unknown.
        """
        pixel_areas = self.place.compute_pixel_areas(self.shape)
        label_values = np.array([0, *sorted(self.legend)])
        counts = np.zeros(len(label_values), np.int64)
        areas = np.zeros(len(label_values))
        for window in iter_tiles(self.shape):
            progress(window[0].start / self.shape[0])
            indices = np.searchsorted(label_values, np.asarray(self.labels[window]).ravel())
            counts += np.bincount(indices, minlength=len(label_values))
            if pixel_areas is not None:
                areas += np.bincount(indices, pixel_areas[window].ravel(), len(label_values))
        class_ids = label_values[1:].tolist()
        pixel_counts = dict(zip(class_ids, counts[1:].tolist(), strict=True))
        if pixel_areas is None:
            return pixel_counts, None
        return pixel_counts, dict(zip(class_ids, areas[1:].tolist(), strict=True))

    def estimate_error_rate(self) -> float | None:
        """Return 1 minus the mean confidence of the labelled pixels, or None if there are none."""
        confidence = self.require_confidence()
        pixel_count = 0
        confidence_sum = 0.0
        for window in iter_tiles(self.shape):
            is_labelled = np.asarray(self.labels[window]) > 0
            values = np.asarray(confidence[window])
            pixel_count += int(np.count_nonzero(is_labelled))
            confidence_sum += float(values.sum(dtype=np.float64, where=is_labelled))
        return 1 - confidence_sum / pixel_count if pixel_count else None


def resolve_output_kind(path: PathLike, kind: str | None = None) -> str:
    """Return the key of `MAP_FORMATS` for `path`. A given `kind` must allow the path's suffix."""
    candidates = [name for name in MAP_FORMATS if kind in (None, name)]
    for name in candidates:
        if Path(path).suffix.lower() in MAP_FORMATS[name].suffixes:
            return name
    suffixes = dict.fromkeys(suffix for name in candidates for suffix in MAP_FORMATS[name].suffixes)
    raise InputError(
        f"{path} cannot hold the {kind or 'map'}. End its name with {', '.join(suffixes)}."
    )


def export(
    label_map: Map,
    outputs: Mapping[str, PathLike],
    *,
    threshold: float | None = None,
    min_area: float = 0,
    corrections: SupportsWindow | None = None,
    correction_legend: Legend | None = None,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Apply a confidence threshold, a sieve and corrections, in that order, and write the map.

    Parameters
    ----------
    label_map : Map
    outputs : mapping of str to path-like
        A path for each output kind; see `Map.write`.
    threshold : float, optional
        Pixels with a lower confidence become the class Unclassified.
    min_area : float
        See `Map.sieved`.
    corrections : array of int, shape (rows, cols), optional
        The new label plus 1; 0 marks uncorrected pixels.
    correction_legend : Legend, optional
        Entries for the classes that only `corrections` has.
    progress : callable
        Receives a description of the step and its completed fraction.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> label_map = Map(np.ones((2, 3), np.uint8), {1: LegendEntry("Forest", "#009e73")})
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "areas.csv")
    ...     export(label_map, {"areas": path})
    ...     print(path.read_text("utf-8-sig").strip())
    class,name,pixels,area_m2,hectares,percent
    1,Forest,6,,,100.0
    """
    for kind, path in outputs.items():
        resolve_output_kind(path, kind)
    if threshold is not None:
        label_map = label_map.apply_confidence_threshold(threshold)
    label_map = label_map.sieved(min_area, partial(progress, "Merging small patches"))
    if corrections is not None:
        label_map = label_map.apply_corrections(corrections, correction_legend)
    for kind, path in outputs.items():
        label_map.write(path, kind, partial(progress, f"Writing the {kind}"))


def _read_probability(result: Result | LargeResult, class_index: int, window: Window) -> Array:
    return np.asarray(result.probabilities[class_index][window])
