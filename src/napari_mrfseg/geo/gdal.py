"""Calling GDAL through rasterio: its cache, its warnings and its errors."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import RLock

import rasterio
from rasterio._err import CPLE_BaseError  # the base class of GDAL's errors; it has no public name
from rasterio.errors import CRSError, RasterioError
from rasterio.io import DatasetReader, DatasetWriter

from napari_mrfseg._typing import PathLike
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.raster_paths import to_gdal_path

GDAL_ERRORS = (RasterioError, CPLE_BaseError, CRSError)
GDAL_CACHE_BYTES = 256 * 2**20  # GDAL's default is 5% of the machine's memory
# The start of rasterio's and pyogrio's warnings about missing georeferencing.
NOT_GEOREFERENCED_PATTERN = (
    "Dataset has no geotransform|The given matrix is equal to|'crs' was not provided"
)

# rasterio replaces the global warning filters during some calls, which is not thread-safe.
warning_filters_lock = RLock()
_is_ignoring_warnings = ContextVar("is_ignoring_warnings", default=False)

if "GDAL_CACHEMAX" not in os.environ:
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", GDAL_CACHE_BYTES)


class _ContextLocalCategory(type):
    def __subclasscheck__(cls, _: type) -> bool:
        return _is_ignoring_warnings.get()


class _IgnoredWarning(Warning, metaclass=_ContextLocalCategory):
    """A filter category that matches only in a thread inside `ignore_georeference_warnings`."""


@contextmanager
def ignore_georeference_warnings() -> Iterator[None]:
    """Ignore warnings about missing georeferencing, in the calling thread only.

    `warnings.catch_warnings` would replace the filters of all threads, and revert napari's on exit.
    """
    with warning_filters_lock, _is_ignoring_warnings.set(True):
        warnings.filterwarnings("ignore", NOT_GEOREFERENCED_PATTERN, _IgnoredWarning)
        yield


def open_dataset(
    path: PathLike, mode: str = "r", **options: object
) -> DatasetReader | DatasetWriter:
    """Open a local raster with `rasterio.open`. It need not be georeferenced."""
    with ignore_georeference_warnings():
        return rasterio.open(to_gdal_path(path), mode, **options)


def to_rasterio_window(window: Window) -> tuple[tuple[int, int], ...]:
    """Return `window` as rasterio's ((row_start, row_stop), (col_start, col_stop))."""
    return tuple((span.start, span.stop) for span in window)


def describe_cause(error: BaseException) -> str:
    """Return the message of the cause of `error`, or its own, without a final full stop."""
    return str(error.__cause__ or error).strip().rstrip(".")


@contextmanager
def translate_read_errors(path: PathLike) -> Iterator[None]:
    """Convert GDAL's errors to an `InputError` that names `path`."""
    try:
        # GDAL's fast path for whole PNG images reads a truncated file without an error.
        with rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM="NO"):
            yield
    except GDAL_ERRORS as error:
        raise InputError(
            f"Cannot read {path}: {describe_cause(error)}. Give a complete raster file; if this "
            "one is truncated, copy it again."
        ) from error
