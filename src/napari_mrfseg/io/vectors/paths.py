"""Passing file system paths to pyogrio, which parses every path as a URI."""

from pathlib import Path

lazy from pyogrio.util import vsi_path

from napari_mrfseg._typing import PathLike


def is_preserved_by_pyogrio(path: Path) -> bool:
    """Return whether pyogrio passes `path` to GDAL unchanged.

    It splits a path at "!", and drops a file name's ";" with the text that follows.
    """
    return bool(vsi_path(path) == str(path))


def to_pyogrio_path(path: PathLike) -> str:
    """Return the string with which pyogrio reads the local file at `path`.

    Parameters
    ----------
    path : str or path-like
        A vector file, or a zip archive that holds one. It may contain any character.

    Returns
    -------
    str
        An absolute path or a GDAL virtual path, which pyogrio does not parse. For reading only.
    """
    absolute_path = Path(path).absolute()
    if absolute_path.suffix.lower() == ".zip":
        return f"/vsizip/{absolute_path}"
    if is_preserved_by_pyogrio(absolute_path):
        return str(absolute_path)
    return f"/vsisubfile/0,{absolute_path}"  # from offset 0 to the end: the whole file
