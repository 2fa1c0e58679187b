"""The area of each class in one or several maps, and in plots, measured by window."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.transform import Affine

from napari_mrfseg._typing import Array, Mask, PathLike
from napari_mrfseg.arrays.lazy import ReadPixels
from napari_mrfseg.arrays.windows import Window, iter_tiles
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.geo.resampling import resample_window
from napari_mrfseg.io.class_matching import SourceClass, match_classes
from napari_mrfseg.io.map_formats import SQUARE_METRES_PER_HECTARE
from napari_mrfseg.io.maps import Map
from napari_mrfseg.io.tables import write_csv
from napari_mrfseg.io.vectors.reading import PixelGeometries, VectorDataset, transform_to_map
from napari_mrfseg.io.vectors.writing import write_features
from napari_mrfseg.legend import Legend, LegendEntry, find_name
from napari_mrfseg.progress import FractionCallback, ignore_fraction

PLOT_NAME_FIELDS = ("name", "plot", "id")  # in order of preference
FOOTPRINT_MARGIN = 2  # pixels around a map, within which it is tested for overlap
OVERLAP_COUNTED_ONCE_NOTE = "Where frames overlap, the ground is counted once."
OVERLAP_COUNTED_TWICE_NOTE = (
    "Frames with no georeferencing cannot be matched, so any overlap is counted twice."
)
EMPTY_PLOT_NOTE = "No mapped ground lies in this plot."


@dataclass(eq=False)
class ZoneAreas:
    """The area of each class in one zone.

    Attributes
    ----------
    kind : {"total", "frame", "failed", "plot"}
    pixel_counts : ndarray of int, shape (classes,)
    square_metres : ndarray of float, shape (classes,)
        NaN if the pixel size is unknown.
    error_rate : float or None
        The expected fraction of incorrect labels.
    """

    kind: str
    name: str
    pixel_counts: Array = field(default_factory=partial(np.zeros, 0))
    square_metres: Array = field(default_factory=partial(np.zeros, 0))
    error_rate: float | None = None
    note: str = ""

    @classmethod
    def create_empty(cls, kind: str, name: str, class_count: int) -> ZoneAreas:
        """Create a zone in which every class has an area of 0."""
        return cls(
            kind=kind,
            name=name,
            pixel_counts=np.zeros(class_count, np.int64),
            square_metres=np.zeros(class_count),
        )

    @property
    def percentages(self) -> Array:
        """Each class's percentage of the labelled area."""
        sizes = self.pixel_counts if np.isnan(self.square_metres).any() else self.square_metres
        return np.asarray(100 * sizes / (sizes.sum() or np.nan))

    def add_pixels(self, class_indices: Array, pixel_areas: Array | None) -> None:
        """Count pixels whose `class_indices` start at 1. Index 0 marks an unlabelled pixel."""
        bin_count = len(self.pixel_counts) + 1
        indices = class_indices.ravel()
        self.pixel_counts += np.bincount(indices, minlength=bin_count)[1:]
        if pixel_areas is None:
            self.square_metres += np.nan
        else:
            self.square_metres += np.bincount(indices, pixel_areas.ravel(), bin_count)[1:]


@dataclass(eq=False)
class ZonalStatistics:
    """Class areas in total, per frame and per plot, with the classes in the order of `legend`.

    A frame's areas include the pixels that other frames overlap.
    """

    legend: Legend
    total: ZoneAreas
    frames: list[ZoneAreas] = field(default_factory=list)
    plots: list[ZoneAreas] = field(default_factory=list)
    plot_dataset: VectorDataset | None = None

    def rows(self) -> list[list[object]]:
        """Return a table: the header, then a row for the total, each frame and each plot.

        Areas are in hectares, or in pixels if the pixel size is unknown.
        """
        zones = [self.total, *self.frames, *self.plots]
        has_hectares = any(np.nansum(zone.square_metres) for zone in zones)
        unit = "ha" if has_hectares else "px"
        names = _deduplicate_names([entry.name for entry in self.legend.values()], ["mapped"])
        columns = [f"mapped {unit}"]
        columns += [f"{name} {suffix}" for suffix in (unit, "%") for name in names]
        rows: list[list[object]] = [["kind", "name", *columns, "doubt", "note"]]
        for zone in zones:
            if has_hectares:
                areas = (zone.square_metres / SQUARE_METRES_PER_HECTARE).tolist()
            else:
                areas = zone.pixel_counts.tolist()
            values = [round(area, 8) for area in (sum(areas), *areas)]
            values += zone.percentages.round(4).tolist()
            if zone.kind == "failed":
                values = [None] * len(columns)
            error_rate = zone.error_rate and round(zone.error_rate, 4)
            rows.append([zone.kind, zone.name, *values, error_rate, zone.note])
        return rows

    def write(self, path: PathLike) -> None:
        """Write all rows to a .csv file, or the plots with their own fields to a .gpkg file."""
        validate_cover_path(path, has_plots=self.plot_dataset is not None)
        header, *rows = self.rows()
        if self.plot_dataset is None or Path(path).suffix.lower() == ".csv":
            write_csv(path, [header, *rows], encoding="utf-8-sig")
            return
        area_columns = slice(2, -2)
        plot_rows = rows[-len(self.plots) :]
        areas = np.array([row[area_columns] for row in plot_rows], np.float64)
        plot_fields = self.plot_dataset.fields
        names = _deduplicate_names([*plot_fields, *map(str, header[area_columns])], ["fid", "geom"])
        columns = [*map(_convert_objects_to_text, plot_fields.values()), *areas.T]
        fields = dict(zip(names, columns, strict=True))
        write_features(
            path,
            batches=[PixelGeometries(self.plot_dataset.geometries, fields)],
            georeference=Georeference(self.plot_dataset.crs, Affine.identity()),
            content_type="cover",
        )


class _OverlappingMap(NamedTuple):
    """Another map on the current map's grid. The mask from `read` marks its labelled pixels."""

    footprint: PixelGeometries
    read: ReadPixels


def validate_cover_path(path: PathLike, has_plots: bool) -> None:
    """Raise `InputError` unless `ZonalStatistics.write` supports the suffix of `path`."""
    suffixes = (".csv", ".gpkg") if has_plots else (".csv",)
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(
            f"{path} cannot hold the cover. End its name with .csv or, given plots, with .gpkg."
        )


def measure_cover(
    maps: Map | PathLike | Mapping[str, Map | PathLike],
    plots: PathLike | VectorDataset | None = None,
    *,
    field: str | None = None,
    pixel_size: float | None = None,
    progress: FractionCallback = ignore_fraction,
) -> ZonalStatistics:
    """Measure the area of each class: in total, in each named map, and in each plot.

    Parameters
    ----------
    maps : Map, path-like, or a mapping of names to either
        Their classes are matched by name, or by ID where they have no names. Where georeferenced
        maps overlap, the first that has a label counts.
    plots : path-like, optional
        Polygons. A plot contains the pixels whose centres lie in it. Plots on several maps with no
        georeferencing need a field "frame" with the name of their map.
    field : str, optional
        The field that names the plots.
    pixel_size : float, optional
        In metres, for maps with no CRS.
    progress : callable
        Receives the completed fraction.

    Returns
    -------
    statistics : ZonalStatistics

    Examples
    --------
    >>> legend = {1: LegendEntry("Forest", "#009e73"), 2: LegendEntry("Water", "#0072b2")}
    >>> label_map = Map(np.array([[1, 1], [1, 2]]), legend)
    >>> header, total = measure_cover(label_map, pixel_size=100).rows()
    >>> dict(zip(header[2:5], total[2:5]))
    {'mapped ha': 4.0, 'Forest ha': 3.0, 'Water ha': 1.0}
    """
    sources = maps if isinstance(maps, Mapping) else {"": maps}
    label_maps = {
        name: (source if isinstance(source, Map) else Map.read(source)).with_pixel_size(pixel_size)
        for name, source in sources.items()
    }
    legend, merged_ids = _merge_legends(label_maps)
    create_zone = partial(ZoneAreas.create_empty, class_count=len(legend))
    dataset = None if plots is None else VectorDataset.from_polygons(plots)
    statistics = ZonalStatistics(legend, create_zone("total", "All"), plot_dataset=dataset)
    if dataset:
        statistics.plots = [create_zone("plot", name) for name in get_plot_names(dataset, field)]

    measured_maps: list[Map] = []
    for name, label_map in label_maps.items():
        statistics.frames.append(create_zone("frame", name))
        aligned_plots = None
        if dataset:
            aligned_plots = align_plots(
                dataset, label_map.place, frame_name=name, frame_count=len(label_maps)
            )
        _add_map(
            statistics,
            label_map,
            merged_ids=merged_ids[name],
            plots=aligned_plots,
            overlapping_maps=list(_iter_overlapping_maps(label_map, measured_maps)),
            progress=lambda fraction: progress((len(measured_maps) + fraction) / len(label_maps)),
        )
        measured_maps.append(label_map)
        for measured_map in measured_maps:
            if measured_map.raster:
                measured_map.raster.close()

    for plot in statistics.plots:
        plot.note = "" if plot.pixel_counts.any() else EMPTY_PLOT_NOTE
    if len(measured_maps) > 1:
        is_mosaic = all(_can_align(other.place, measured_maps[0].place) for other in measured_maps)
        statistics.total.note = (
            OVERLAP_COUNTED_ONCE_NOTE if is_mosaic else OVERLAP_COUNTED_TWICE_NOTE
        )
    if not isinstance(maps, Mapping):
        statistics.frames = []
    return statistics


def get_plot_names(plots: VectorDataset, field: str | None) -> list[str]:
    """Return the values of `field`, by default one of `PLOT_NAME_FIELDS`.

    A plot with no value is named by its position in the file, from 1.
    """
    matches = (find_name(plots.fields, name) for name in ([field] if field else PLOT_NAME_FIELDS))
    name_field = next(filter(None, matches), None)
    if field and name_field is None:
        raise InputError(f"{plots.name} has the fields {list(plots.fields)}. Name one of them.")
    values = plots.fields[name_field].tolist() if name_field else [None] * len(plots.geometries)
    names = []
    for number, value in enumerate(values, start=1):
        is_blank = value is None or value != value or value == ""
        names.append(str(number if is_blank else value))
    return names


def align_plots(
    plots: VectorDataset, georeference: Georeference, frame_name: str, frame_count: int
) -> PixelGeometries:
    """Transform `plots` to the pixels of one frame. Plots of other frames get empty geometries."""
    aligned = plots.transform_to_pixels(georeference)
    frame_field = find_name(plots.fields, "frame")
    if georeference.is_known or (frame_count == 1 and (frame_field is None or not frame_name)):
        return aligned
    if frame_field is None:
        raise InputError(
            f"{plots.name} does not specify which frame each plot is on. Georeference the frames, "
            "or add a field 'frame' with the frame's name."
        )
    is_on_frame = [
        frame_name in (name, Path(name).stem) for name in map(str, plots.fields[frame_field])
    ]
    geometries = np.where(is_on_frame, aligned.geometries, np.array(shapely.Polygon()))
    return PixelGeometries(geometries, aligned.fields)


def _add_map(
    statistics: ZonalStatistics,
    label_map: Map,
    *,
    merged_ids: list[int],
    plots: PixelGeometries | None,
    overlapping_maps: list[_OverlappingMap],
    progress: FractionCallback,
) -> None:
    """Add `label_map` to the last frame, the total and the plots of `statistics`."""
    frame = statistics.frames[-1]
    pixel_areas = label_map.place.compute_pixel_areas(label_map.shape)
    label_values = np.array([0, *sorted(label_map.legend)])
    merged_indices = np.searchsorted([0, *statistics.legend], [0, *merged_ids])
    for window in iter_tiles(label_map.shape):
        progress(window[0].start / label_map.shape[0])
        labels = np.asarray(label_map.labels[window])
        value_indices = np.searchsorted(label_values, labels)
        if (label_values.take(value_indices, mode="clip") != labels).any():
            raise InputError(
                f"The map {frame.name} has a label that its legend lacks. Add an entry for it."
            )
        class_indices = merged_indices[value_indices]
        areas = None if pixel_areas is None else pixel_areas[window]
        frame.add_pixels(class_indices, areas)
        for other in overlapping_maps:
            if len(other.footprint.find_intersecting(window)) and class_indices.any():
                _, is_counted = other.read(window)
                class_indices[is_counted] = 0
        statistics.total.add_pixels(class_indices, areas)
        if plots is None:
            continue
        for plot_index in plots.find_intersecting(window):
            bounds, mask = plots.rasterize_feature(plot_index, window)
            plot_areas = None if areas is None else areas[bounds][mask]
            statistics.plots[plot_index].add_pixels(class_indices[bounds][mask], plot_areas)


def _merge_legends(label_maps: Mapping[str, Map]) -> tuple[Legend, dict[str, list[int]]]:
    """Return one legend and, per map, the merged ID of each of its IDs in ascending order."""
    merged: dict[int, LegendEntry] = {}
    merged_ids = {}
    for name, label_map in label_maps.items():
        entries = sorted(label_map.legend.items())
        classes = [SourceClass(class_id, *entry) for class_id, entry in entries]
        match = match_classes(classes, merged, is_raster=True)
        merged_ids[name] = match.class_ids
        merged |= match.legend
    return dict(sorted(merged.items())), merged_ids


def _can_align(first: Georeference, second: Georeference) -> bool:
    return first.is_known and second.is_known and bool(first.crs) == bool(second.crs)


def _iter_overlapping_maps(label_map: Map, others: Iterable[Map]) -> Iterator[_OverlappingMap]:
    """Yield those of `others` that can be aligned to `label_map`, and so may overlap it."""
    for other in others:
        if not _can_align(label_map.place, other.place):
            continue
        height, width = other.shape
        margin = FOOTPRINT_MARGIN
        bounds = np.array([shapely.box(-margin, -margin, width + margin, height + margin)])
        try:
            geometries = transform_to_map(bounds, other.place, other.place.crs)
            dataset = VectorDataset(geometries, fields={}, crs=other.place.crs, name="")
            footprint = dataset.transform_to_pixels(label_map.place)
        except InputError:  # `other` lies outside the domain of the CRS of `label_map`
            continue
        read_labels = partial(_read_labels, other)
        read = partial(resample_window, read_labels, other.place, other.shape, label_map.place)
        yield _OverlappingMap(footprint, read)


def _read_labels(label_map: Map, window: Window) -> tuple[Array, Mask]:
    labels = np.asarray(label_map.labels[window])
    return labels, labels > 0


def _convert_objects_to_text(column: Array) -> Array:
    if column.dtype != object:
        return column
    return np.array([None if value is None else str(value) for value in column], object)


def _deduplicate_names(names: list[str], reserved_names: list[str]) -> list[str]:
    """Append underscores until the names differ in more than case, as GeoPackage columns must."""
    used_keys = set(reserved_names)
    unique_names = []
    for name in names:
        while name.casefold() in used_keys:
            name += "_"
        used_keys.add(name.casefold())
        unique_names.append(name)
    return unique_names
