"""Validation of output paths, and the tag that identifies this package's output files."""

from pathlib import Path
from tempfile import TemporaryFile

from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.raster_paths import get_local_file
from napari_mrfseg.io.atomic import translate_write_errors

OUTPUT_TAG = "MRFSEG_OUTPUT"  # in the metadata of each raster, picture and GeoPackage layer
TIFF_SUFFIXES = (".tif", ".tiff")
GEOJSON_SUFFIXES = (".geojson", ".json")


def validate_output_paths(outputs: list[Path], inputs: list[Path], overwrite: bool) -> None:
    """Raise `InputError` unless all `outputs` can be written. Call this before a long job.

    An output may replace an existing file only with `overwrite`, and never one of `inputs`.
    """
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("Two outputs have the same name. Give each a different path.")
    input_ids = {_get_file_id(path) for path in map(get_local_file, inputs) if path.exists()}
    for path in outputs:
        if not path.parent.is_dir():
            raise InputError(f"The directory {path.parent} does not exist. Create it first.")
        if path.is_dir():
            raise InputError(f"{path} is a directory. Give the name of a file.")
        if path.exists() and _get_file_id(path) in input_ids:
            raise InputError(f"{path} is an input. Give the output another name.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Give another name, or add --overwrite.")
    output_by_directory = {path.parent: path for path in outputs}
    for directory, path in output_by_directory.items():
        with translate_write_errors(path), TemporaryFile(dir=directory):
            pass


def _get_file_id(path: Path) -> tuple[int, int] | Path:
    """Return a value that all names of a file share. Some network drives have no inode numbers."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
