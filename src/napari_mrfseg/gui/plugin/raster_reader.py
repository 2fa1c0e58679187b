"""napari's reader contribution for raster files and zip archives of them."""

from collections.abc import Callable
from pathlib import Path

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.raster_paths import get_local_file, list_zip_rasters
from napari_mrfseg.gui.layers.raster_layers import LayerData, read_raster_layer
from napari_mrfseg.io.rasters.raster import Raster

MAX_ARCHIVE_LAYERS = 32
GENERIC_SUFFIXES = (".hdr", ".dat", ".raw", ".bin")  # of ENVI files, and of many other formats


def get_raster_reader(path: str | list[str]) -> Callable[[PathLike], list[LayerData]] | None:
    """Return the reader of `path`, or None for stacks and microscopy files, which napari reads."""
    if isinstance(path, list) or not get_local_file(path).is_file():
        return None
    suffix = Path(path).suffix.lower()
    if suffix == ".zip":
        return _read_archive if list_zip_rasters(path) else None
    try:
        if Raster(path).is_microscopy:
            return None
    except InputError:  # for a raster format's own suffix, the reader reports the error
        if suffix in GENERIC_SUFFIXES:
            return None
    return _read_raster


def _read_raster(path: PathLike) -> list[LayerData]:
    return [read_raster_layer(path)]


def _read_archive(path: PathLike) -> list[LayerData]:
    """Read all members, because napari rejects a /vsizip/ path before it calls a reader."""
    members = list_zip_rasters(path)
    if len(members) > MAX_ARCHIVE_LAYERS:
        raise InputError(
            f"{Path(path).name} has {len(members)} rasters and the limit is {MAX_ARCHIVE_LAYERS}. "
            "Extract it, and open the files that you need."
        )
    return [read_raster_layer(member) for member in members]
