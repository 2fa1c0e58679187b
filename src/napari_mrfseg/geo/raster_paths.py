"""Paths that do not name a raster's own file: members of local archives, and ENVI headers."""

import os
import re
import zipfile
from pathlib import Path, PurePosixPath

from napari_mrfseg.errors import InputError

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".j2k", ".vrt", ".img", ".png", ".jpg", ".jpeg")
ENVI_SUFFIXES = (".dat", ".bsq", ".bil", ".bip", ".envi", ".raw", ".bin", ".img")
_ARCHIVE_PATH = re.compile(r"(?:[A-Za-z]:)?/(vsizip|vsitar)/(.+)")


def split_archive_path(path: str | os.PathLike[str]) -> tuple[str, Path, str] | None:
    """Return GDAL's handler, the absolute path of the archive and the member's name.

    Returns None unless `path` starts with /vsizip/ or /vsitar/ and the archive is a local file.
    `pathlib` and napari collapse the "//" before an absolute archive path, so a relative path
    that does not exist is also tried from the root.
    """
    match = _ARCHIVE_PATH.fullmatch(os.fspath(path).replace(os.sep, "/"))
    if not match:
        return None
    handler, location = match.groups()
    if location.startswith("{"):
        location = location[1:].replace("}", "", 1)
    for candidate in (Path(location).absolute(), Path("/", location)):
        for archive in (candidate, *candidate.parents):
            if archive.is_file():
                return handler, archive, "/".join(candidate.relative_to(archive).parts)
    return None


def get_local_file(path: str | os.PathLike[str]) -> Path:
    """Return the file on disk that holds `path`: its archive, or else `path` itself."""
    parts = split_archive_path(path)
    return parts[1] if parts else Path(path)


def list_zip_rasters(path: str | os.PathLike[str]) -> list[Path]:
    """Return the /vsizip/ paths of the rasters in an archive; none if it is not a ZIP file."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = sorted(map(PurePosixPath, archive.namelist()))
    except zipfile.BadZipFile:
        return []
    return [
        resolve_raster_path(f"/vsizip/{Path(path).absolute()}/{member}")
        for member in members
        # macOS adds a hidden "._NAME" entry for each file.
        if member.suffix.lower() in RASTER_SUFFIXES and not member.name.startswith(".")
    ]


def resolve_raster_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path that GDAL opens for `path`.

    An archive is put in braces, a form that `pathlib` preserves. An ENVI header gives its data
    file.
    """
    if parts := split_archive_path(path):
        handler, archive, member = parts
        return Path(f"/{handler}/{{{archive}}}/{member}")
    if _ARCHIVE_PATH.fullmatch(Path(path).as_posix()):
        raise InputError(
            f"Cannot read {path}: its archive is not a local file. "
            "Give a path such as /vsizip//data/photos.zip/photo.tif."
        )
    path = Path(path).absolute()
    if path.suffix.lower() == ".hdr":
        for suffix in ("", *ENVI_SUFFIXES, *map(str.upper, ENVI_SUFFIXES)):
            if (data_path := path.with_suffix(suffix)).is_file():
                return data_path
    return path


def to_gdal_path(path: str | os.PathLike[str]) -> str | Path:
    """Return `path` for `rasterio.open`, which parses a string as a URI unless it is /vsi..."""
    resolved = resolve_raster_path(path)
    return resolved.as_posix() if split_archive_path(resolved) else resolved
