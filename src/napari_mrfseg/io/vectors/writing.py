"""Writing features to GeoPackage and GeoJSON."""

import errno
import json
import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Set
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
import shapely.affinity
from rasterio.crs import CRS
lazy import pyogrio.raw

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.gdal import describe_cause, ignore_georeference_warnings
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.io.output_paths import GEOJSON_SUFFIXES, OUTPUT_TAG
from napari_mrfseg.io.vectors.paths import is_preserved_by_pyogrio
from napari_mrfseg.io.vectors.reading import (
    WGS84,
    PixelGeometries,
    transform_to_map,
)

SQLITE_HEADER = b"SQLite format 3\0"
GEOPACKAGE_VERSION = "1.2"  # older GIS programs warn about later versions
WORKING_FILE_NAME = "working-copy.gpkg"
# GDAL rejects a layer name that starts with punctuation or "gpkg", and SQLite one with "sqlite_".
INVALID_LAYER_PREFIX = re.compile(r"\W|gpkg|sqlite_|rtree_", re.IGNORECASE)


def write_features(
    path: PathLike,
    batches: Iterable[PixelGeometries],
    georeference: Georeference,
    content_type: str = "features",
) -> None:
    """Write features atomically, in the format that the suffix of `path` names.

    Parameters
    ----------
    path : str or path-like
        GeoJSON is written in WGS 84, as RFC 7946 requires. A GeoPackage is written in the CRS of
        `georeference`, and an existing one keeps its other layers.
    batches : iterable of PixelGeometries
        One or more batches with the same fields, in pixel coordinates.
    georeference : Georeference
        Georeferencing of the pixel coordinates. Without a CRS, nothing is reprojected.
    content_type : str
        What the features are. They replace only a GeoPackage layer with the same content type.
    """
    is_geojson = Path(path).suffix.lower() in GEOJSON_SUFFIXES
    if (
        is_geojson
        and georeference.crs
        and not (georeference.crs.is_geographic or georeference.crs.is_projected)
    ):
        raise InputError(
            f"Cannot write {path}: GeoJSON is in WGS 84, and the image has a local CRS that "
            "does not convert to it. Write a GeoPackage (.gpkg)."
        )
    crs = WGS84 if is_geojson and georeference.crs else georeference.crs

    def transform_batch(batch: PixelGeometries) -> PixelGeometries:
        geometries = transform_to_map(batch.geometries, georeference, crs)
        if is_geojson and crs:
            geometries = _split_at_antimeridian(geometries, is_reprojected=crs != georeference.crs)
        return PixelGeometries(shapely.orient_polygons(geometries), batch.fields)

    with write_atomically(path) as temporary_path:
        if is_geojson:
            _write_geojson(temporary_path, map(transform_batch, batches))
            return
        try:
            with _open_working_copy(Path(path), temporary_path) as working_path:
                _write_geopackage_layer(
                    working_path,
                    batches=map(transform_batch, batches),
                    crs=crs,
                    preferred_name=Path(path).stem,
                    content_type=content_type,
                )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise OSError(errno.EIO, describe_cause(error)[-200:]) from error


@contextmanager
def _open_working_copy(existing_path: Path, output_path: Path) -> Iterator[Path]:
    """Yield a path that pyogrio can write, and move that file to `output_path` afterwards.

    The file starts as a copy of `existing_path`, if that is an SQLite database.
    """
    with TemporaryDirectory(ignore_cleanup_errors=True) as system_directory:
        working_path = output_path.absolute().with_name(WORKING_FILE_NAME)
        is_beside_output = is_preserved_by_pyogrio(working_path)
        if not is_beside_output:
            working_path = Path(system_directory, WORKING_FILE_NAME)
        if not is_preserved_by_pyogrio(working_path):
            raise OSError(errno.EINVAL, "both its path and the temporary directory contain '!'")
        if _is_sqlite_database(existing_path):
            shutil.copyfile(existing_path, working_path)
        yield working_path
        if is_beside_output:
            working_path.replace(output_path)
        else:  # a rename would keep the temporary directory's access control list on Windows
            shutil.copyfile(working_path, output_path)


def _is_sqlite_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def _write_geopackage_layer(
    path: Path,
    *,
    batches: Iterator[PixelGeometries],
    crs: CRS | None,
    preferred_name: str,
    content_type: str,
) -> None:
    first_batch = next(batches)
    layer_name = _choose_layer_name(
        path,
        preferred_name=preferred_name,
        content_type=content_type,
        field_names=first_batch.fields.keys(),
    )
    for index, batch in enumerate(chain([first_batch], batches)):
        is_polygon = shapely.get_type_id(batch.geometries) == shapely.GeometryType.POLYGON
        with ignore_georeference_warnings():
            pyogrio.raw.write(
                path,
                geometry=shapely.to_wkb(batch.geometries),
                field_data=list(batch.fields.values()),
                fields=list(batch.fields),
                layer=layer_name,
                driver="GPKG",
                crs=crs.to_wkt() if crs else None,
                geometry_type="Polygon" if is_polygon.all() else "Unknown",
                append=index > 0,
                layer_metadata={OUTPUT_TAG: content_type},
                dataset_options={"VERSION": GEOPACKAGE_VERSION},
            )


def _choose_layer_name(
    path: Path, *, preferred_name: str, content_type: str, field_names: Set[str]
) -> str:
    """Return the first name that is unused, or that an earlier export of this content has."""
    if INVALID_LAYER_PREFIX.match(preferred_name):
        preferred_name = f"layer_{preferred_name}"
    table_names = _list_table_names(path)

    def is_available(name: str) -> bool:
        if name.lower() not in table_names:
            return True
        try:
            info = pyogrio.read_info(path, layer=table_names[name.lower()])
        except pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError:  # a raster's table
            return False
        if stored_type := (info["layer_metadata"] or {}).get(OUTPUT_TAG):
            return bool(stored_type == content_type)
        return set(info["fields"]) == field_names

    candidates = chain([preferred_name], (f"{preferred_name}_{number}" for number in count(2)))
    name = next(filter(is_available, candidates))
    return table_names.get(name.lower(), name)


def _list_table_names(path: Path) -> dict[str, str]:
    """Return the names of a GeoPackage's vector and raster tables, keyed by their lower case."""
    if not path.exists():
        return {}
    try:
        with closing(sqlite3.connect(path)) as connection:
            rows = connection.execute("SELECT table_name FROM gpkg_contents").fetchall()
    except sqlite3.Error as error:
        cause = f"the existing file is not a valid GeoPackage whose layers can be kept ({error})"
        raise OSError(errno.EINVAL, cause) from error
    return {name.lower(): name for (name,) in rows}


def _split_at_antimeridian(geometries: Array, *, is_reprojected: bool) -> Array:
    """Return WGS 84 geometries with longitudes from -180 to 180 (RFC 7946, section 3.1.9)."""
    geometries = geometries.copy()
    west, _, east, _ = shapely.bounds(geometries).T
    is_wrapped = is_reprojected & (east - west > 180)
    geometries[is_wrapped] = shapely.transform(
        geometries[is_wrapped], lambda points: np.where(points < (0, -90), points + 360, points)
    )
    for index in np.flatnonzero(is_wrapped | (east > 180) | (west < -180)):
        parts = []
        for offset in (-360, 0, 360):
            shifted = shapely.affinity.translate(geometries[index], xoff=offset)
            parts.append(shapely.clip_by_rect(shifted, -180, -90, 180, 90))
        geometries[index] = shapely.union_all(parts)
    return geometries


def _write_geojson(path: Path, batches: Iterable[PixelGeometries]) -> None:
    """Stream the features. GDAL would read the whole file again for each appended batch."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = ""
        for batch in batches:
            columns = [column.tolist() for column in batch.fields.values()]
            for geometry, *row in zip(batch.geometries, *columns, strict=True):
                values = [value if value == value else None for value in row]  # NaN becomes null
                properties = json.dumps(dict(zip(batch.fields, values, strict=True)), default=str)
                file.write(
                    f'{separator}\n{{"type": "Feature", "properties": {properties}, '
                    f'"geometry": {shapely.to_geojson(geometry)}}}'
                )
                separator = ","
        file.write("\n]}\n")
