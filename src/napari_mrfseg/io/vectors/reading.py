"""Read vector files and point tables, and transform their features to an image's pixels."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.transform import Affine
lazy import pyogrio.raw

from napari_mrfseg._typing import Array, Mask, PathLike
from napari_mrfseg.arrays.windows import Window, get_full_window, get_window_shape
from napari_mrfseg.errors import InputError, NoOverlapError
from napari_mrfseg.geo.gdal import describe_cause, ignore_georeference_warnings
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.geo.raster_paths import split_archive_path, to_gdal_path
from napari_mrfseg.images.shapes import repair_polygons
from napari_mrfseg.io.output_paths import GEOJSON_SUFFIXES
from napari_mrfseg.io.vectors.paths import to_pyogrio_path
from napari_mrfseg.io.vectors.point_tables import TABLE_SUFFIXES, read_point_table
from napari_mrfseg.legend import find_name

KML_SUFFIXES = (".kml", ".kmz")
VECTOR_SUFFIXES = (
    ".gpkg",
    *GEOJSON_SUFFIXES,
    ".shp",
    ".zip",
    ".fgb",
    *KML_SUFFIXES,
    *TABLE_SUFFIXES,
)
VECTOR_FORMATS = "GeoPackage, GeoJSON, Shapefile, FlatGeobuf, KML, KMZ or CSV points"
# GDAL adds these to every KML layer. They describe how a placemark is displayed.
KML_DISPLAY_FIELDS = (
    "id", "description", "timestamp", "begin", "end", "altitudeMode", "tessellate", "extrude",
    "visibility", "drawOrder", "icon", "snippet",
)  # fmt: skip
# GDAL's names for a GeoPackage's srs_id 0 and -1, and ESRI's spellings of them in a .prj file.
UNDEFINED_CRS = re.compile(r'\w+\["(GCS_)?Undefined[ _](geographic|Cartesian)[ _]SRS"', re.I)
MAX_COORDINATE = 1e12  # above any position on Earth, and below fill values such as 3.4e38
WGS84 = CRS.from_epsg(4326)
Y_UP = (1, -1)  # QGIS draws an image with no georeferencing below the x axis
# A nonlinear transform bends straight edges, so long ones are first split into segments.
MAX_SEGMENT_PIXELS = 64
MIN_DENSIFIED_PIXELS = 4 * MAX_SEGMENT_PIXELS  # the length of a geometry
MAX_SEGMENT_COUNT = 4096  # per geometry
MIN_POLYGON_AREA = 1 - 1e-3  # one pixel, with a margin for rounding in a transform


@dataclass(frozen=True, eq=False)
class PixelGeometries:
    """Features in GDAL's pixel coordinates, which `geo.georeference` defines.

    Attributes
    ----------
    geometries : ndarray of shapely geometries, shape (features,)
        Polygons, lines or points. A feature with no geometry has an empty one.
    fields : mapping of str to ndarray of shape (features,)
    """

    geometries: Array
    fields: Mapping[str, Array]

    def rasterize(self, values: Array, window: Window) -> Array:
        """Return each feature's value at the pixels of `window` whose centres it covers.

        Where features overlap, the one with the smallest area takes precedence.
        """
        raster = np.zeros(get_window_shape(window), values.dtype)
        indices = np.sort(self._tree.query(_window_to_polygon(window)))
        indices = indices[np.argsort(-shapely.area(self.geometries[indices]), kind="stable")]
        if len(indices):
            pairs = zip(self.geometries[indices], values[indices].tolist(), strict=True)
            transform = Affine.translation(window[1].start, window[0].start)
            with ignore_georeference_warnings():
                rasterize(pairs, out=raster, transform=transform)
        return raster

    def rasterize_feature(self, index: int, window: Window) -> tuple[Window, Mask]:
        """Rasterise one feature within its bounding box.

        Returns
        -------
        bounds : Window
            The part of `window` that the feature spans, relative to the origin of `window`.
        mask : ndarray of bool
            The pixels of `bounds` whose centres the feature covers.
        """
        geometry = self.geometries[index]
        rows, cols = window
        corners = np.reshape(geometry.bounds, (2, 2))[:, ::-1] - (rows.start, cols.start)
        shape = get_window_shape(window)
        top, left = np.clip(np.floor(corners[0]), 0, shape).astype(int).tolist()
        bottom, right = np.clip(np.ceil(corners[1]), 0, shape).astype(int).tolist()
        mask = np.zeros((bottom - top, right - left), np.uint8)
        if mask.size:
            transform = Affine.translation(cols.start + left, rows.start + top)
            with ignore_georeference_warnings():
                rasterize([geometry], out=mask, transform=transform)
        return (slice(top, bottom), slice(left, right)), mask.view(bool)

    def find_intersecting(self, window: Window) -> Array:
        """Return the sorted indices of the features that intersect `window`."""
        return np.sort(np.asarray(self._tree.query(_window_to_polygon(window), "intersects")))

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)


def is_vector_file(path: PathLike) -> bool:
    """Return whether `path` has the suffix of a supported vector format or point table."""
    return Path(path).suffix.lower() in VECTOR_SUFFIXES


def list_layer_fields(path: PathLike) -> dict[str, list[str]]:
    """Return the field names of each layer that has geometries."""
    if Path(path).suffix.lower() in TABLE_SUFFIXES:
        return {Path(path).stem: list(read_point_table(path).fields)}
    source = _to_read_path(path)
    hidden_fields = KML_DISPLAY_FIELDS if Path(path).suffix.lower() in KML_SUFFIXES else ()
    try:
        layers = [name for name, geometry_type in pyogrio.list_layers(source) if geometry_type]
        fields = {layer: pyogrio.read_info(source, layer=layer)["fields"] for layer in layers}
    except RuntimeError as error:  # the base of pyogrio's errors
        raise _create_read_error(path, error) from error
    return {
        layer: [name for name in names if name not in hidden_fields]
        for layer, names in fields.items()
    }


@dataclass(frozen=True, eq=False)
class VectorDataset:
    """Features in their file's coordinates, which can be transformed to any image's pixels.

    Attributes
    ----------
    geometries, fields
        As in `PixelGeometries`.
    crs : CRS or None
        None means the CRS of the image.
    name : str
        The source, for error messages.
    line_numbers : ndarray of int, or None
        The line of each feature in a text table.
    """

    geometries: Array
    fields: Mapping[str, Array]
    crs: CRS | None
    name: str
    line_numbers: Array | None = None

    @classmethod
    def read(cls, path: PathLike, layer: str | None = None) -> VectorDataset:
        """Read one layer, and check that its coordinates lie in the domain of its CRS."""
        if Path(path).suffix.lower() in TABLE_SUFFIXES:
            table = read_point_table(path)
            dataset = cls(
                geometries=shapely.points(table.coordinates),
                fields=table.fields,
                crs=WGS84 if table.is_geographic else None,
                name=str(path),
                line_numbers=table.line_numbers,
            )
        else:
            dataset = cls._read_layer(path, layer)
        dataset._validate_coordinates()
        return dataset

    @classmethod
    def _read_layer(cls, path: PathLike, layer: str | None) -> VectorDataset:
        layers = list_layer_fields(path)
        if layer is None and len(layers) == 1:
            layer = next(iter(layers))
        if layer is None or (layer := find_name(layers, layer)) is None:
            raise InputError(f"{path} has the layers {list(layers)}. Name one, as with --layer.")
        try:
            metadata, _, wkb, columns = pyogrio.raw.read(
                _to_read_path(path), layer=layer, columns=layers[layer], force_2d=True
            )
            with np.errstate(invalid="ignore"):  # `_validate_coordinates` reports NaN
                geometries = shapely.from_wkb(wkb, on_invalid="fix")
        except (RuntimeError, UnicodeError, shapely.errors.ShapelyError) as error:
            raise _create_read_error(path, error) from error
        geometries[shapely.is_missing(geometries)] = shapely.Polygon()
        crs = None
        if metadata["crs"] and not UNDEFINED_CRS.match(metadata["crs"]):
            crs = CRS.from_user_input(metadata["crs"])
        # GDAL reports WGS 84 for a GeoJSON file that names no CRS, whatever its coordinates.
        may_lack_crs = Path(path).suffix.lower() in GEOJSON_SUFFIXES and crs == WGS84
        if may_lack_crs and (np.abs(shapely.get_coordinates(geometries)) > 360).any(axis=1).all():
            crs = None
        fields = dict(zip(metadata["fields"], columns, strict=True))
        return cls(geometries=geometries, fields=fields, crs=crs, name=str(path))

    @classmethod
    def from_polygons(
        cls, source: PathLike | VectorDataset, layer: str | None = None
    ) -> VectorDataset:
        """Read `source` if it is a path, and check that it contains only polygons."""
        dataset = source if isinstance(source, VectorDataset) else cls.read(source, layer)
        geometries = dataset.geometries[~shapely.is_empty(dataset.geometries)]
        if not len(geometries) or (shapely.get_dimensions(geometries) < 2).any():
            raise InputError(f"{dataset.name} has points, lines or nothing. Give only polygons.")
        return dataset

    def transform_to_pixels(self, georeference: Georeference) -> PixelGeometries:
        """Transform the features to the pixel coordinates of an image with `georeference`."""
        geometries = self._valid_geometries
        crs = self.crs
        if not georeference.crs and self._may_lack_crs():
            crs = None
        if crs and not georeference.is_known and (crs.is_geographic or crs.is_projected):
            raise InputError(
                f"{self.name} is in map coordinates and the image has no georeferencing. "
                "Georeference the image, or keep its world file beside it."
            )
        transformed = self._transform_vertices(geometries, georeference, crs)
        if georeference.gcps or (crs and georeference.crs and crs != georeference.crs):
            lengths = shapely.length(transformed)
            is_long = lengths > MIN_DENSIFIED_PIXELS
            segment_counts = np.minimum(lengths[is_long] / MAX_SEGMENT_PIXELS, MAX_SEGMENT_COUNT)
            segment_lengths = shapely.length(geometries[is_long]) / segment_counts
            densified = geometries.copy()
            densified[is_long] = shapely.segmentize(geometries[is_long], segment_lengths)
            transformed = self._transform_vertices(densified, georeference, crs)
        if not georeference.is_known:
            centroids = shapely.get_coordinates(shapely.centroid(transformed))
            if centroids[:, 1].sum() < 0:
                transformed = shapely.transform(transformed, lambda points: points * Y_UP)
        return PixelGeometries(transformed, self.fields)

    @cached_property
    def _valid_geometries(self) -> Array:
        return repair_polygons(self.geometries)

    def _may_lack_crs(self) -> bool:
        """Return whether this is GeoJSON that spans too many degrees to lie on one photo."""
        if Path(self.name).suffix.lower() not in GEOJSON_SUFFIXES:
            return False
        coordinates = shapely.get_coordinates(self.geometries)
        return not (len(coordinates) and 0 < np.ptp(coordinates, axis=0).max() < 1)

    def _transform_vertices(
        self, geometries: Array, georeference: Georeference, crs: CRS | None
    ) -> Array:
        """Transform all geometries, or raise `InputError` naming the first that cannot be."""
        coordinates, feature_indices = shapely.get_coordinates(geometries, return_index=True)
        if not len(coordinates):
            return geometries.copy()
        if not (crs and georeference.crs and crs != georeference.crs):
            pixels = georeference.to_pixels(coordinates, crs)
        elif (reprojected := _try_reproject(coordinates, georeference, crs)) is not None:
            pixels = reprojected
        else:
            index = bisect_left(
                range(len(coordinates)),
                True,
                key=lambda last: _try_reproject(coordinates[: last + 1], georeference, crs) is None,
            )
            location = self._describe_vertex(feature_indices[index], coordinates[index])
            raise InputError(
                f"{location}, which do not transform to the image's CRS. Correct or delete it, or "
                f"check that the file's CRS is {crs.to_string()[:60]}."
            )
        return np.asarray(shapely.set_coordinates(geometries.copy(), pixels))

    def _validate_coordinates(self) -> None:
        coordinates, feature_indices = shapely.get_coordinates(self.geometries, return_index=True)
        limits = np.full(2, MAX_COORDINATE)
        domain = "a finite position"
        # GeoJSON in pixel coordinates is also reported as WGS 84; `transform_to_pixels` checks it.
        is_geojson = Path(self.name).suffix.lower() in GEOJSON_SUFFIXES
        if self.crs and self.crs.is_geographic and not is_geojson:
            limits = np.array([2 * np.pi, np.pi / 2]) / self.crs.units_factor[1] + 1e-9
            domain = "a valid longitude and latitude"
        is_valid = (np.abs(coordinates) <= limits).all(axis=1)
        if not is_valid.all():
            index = np.argmin(is_valid)
            location = self._describe_vertex(feature_indices[index], coordinates[index])
            raise InputError(f"{location}, which are not {domain}. Correct or delete it.")

    def _describe_vertex(self, feature_index: int, vertex: Array) -> str:
        subject = f"Feature {feature_index + 1}"
        if self.line_numbers is not None:
            subject = f"Line {self.line_numbers[feature_index]}"
        values = [f"{name} = {column[feature_index]}" for name, column in self.fields.items()]
        details = f" ({', '.join(values[:3])[:80]})" if values else ""
        x, y = vertex
        return f"{subject} of {self.name}{details} has the coordinates ({x:.10g}, {y:.10g})"

    def create_no_overlap_error(self, target_name: str = "the image") -> NoOverlapError:
        """Return the error for features that all lie outside `target_name`."""
        crs = self.crs.to_string()[:60] if self.crs else "the same"
        hint = ""
        if self.line_numbers is not None:
            hint = " Name columns in degrees longitude and latitude."
        return NoOverlapError(
            f"None of the {len(self.geometries)} features of {self.name} lies on {target_name}. "
            f"Check that it is the right file, and that its CRS is {crs}.{hint}"
        )


def read_features(
    path: PathLike, georeference: Georeference, shape: tuple[int, ...], layer: str | None = None
) -> PixelGeometries:
    """Read all features of a file in any CRS, and transform them to an image's pixels.

    A polygon that is smaller than a pixel may cover no pixel centre, so it becomes a point.

    Raises
    ------
    NoOverlapError
        If no feature intersects the image of `shape`.
    """
    dataset = VectorDataset.read(path, layer)
    geometries = dataset.transform_to_pixels(georeference).geometries
    areas = shapely.area(geometries)
    is_subpixel = (areas > 0) & (areas < MIN_POLYGON_AREA)
    geometries[is_subpixel] = shapely.point_on_surface(geometries[is_subpixel])
    features = PixelGeometries(geometries, dataset.fields)
    if not len(features.find_intersecting(get_full_window(shape))):
        raise dataset.create_no_overlap_error()
    return features


def transform_to_map(geometries: Array, georeference: Georeference, crs: CRS | None) -> Array:
    """Transform geometries from an image's pixels to `crs`, where a GIS draws the image."""
    if georeference.gcps or crs != georeference.crs:
        geometries = shapely.segmentize(geometries, MAX_SEGMENT_PIXELS)
    if not len(geometries):
        return geometries
    if not georeference.is_known:
        return np.asarray(shapely.transform(geometries, lambda points: points * Y_UP))
    return np.asarray(
        shapely.transform(geometries, lambda points: georeference.to_map(points, crs))
    )


def _window_to_polygon(window: Window) -> shapely.Polygon:
    rows, cols = window
    return shapely.box(cols.start, rows.start, cols.stop, rows.stop)


def _to_read_path(path: PathLike) -> str:
    return str(to_gdal_path(path)) if split_archive_path(path) else to_pyogrio_path(path)


def _try_reproject(coordinates: Array, georeference: Georeference, crs: CRS) -> Array | None:
    """Return pixel coordinates, or None if any point lies outside the domain of either CRS."""
    try:
        with np.errstate(invalid="ignore"):
            pixels = georeference.to_pixels(coordinates, crs)
    except InputError:
        return None
    return pixels if np.isfinite(pixels).all() else None


def _create_read_error(path: PathLike, error: Exception) -> InputError:
    return InputError(
        f"Cannot read {path}: {describe_cause(error).split(';')[0]}. Give a complete file of "
        f"{VECTOR_FORMATS}; a Shapefile needs its .shx, .dbf and .prj beside it."
    )
