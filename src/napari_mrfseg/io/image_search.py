"""Expanding files, directories and glob patterns to image paths, and naming those uniquely."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.gdal import open_dataset, translate_read_errors
from napari_mrfseg.geo.raster_paths import ENVI_SUFFIXES, RASTER_SUFFIXES, resolve_raster_path
from napari_mrfseg.io.output_paths import OUTPUT_TAG

# Files that a shell's `*` matches beside the images. The suffix of a world file ends in "w".
NON_IMAGE_SUFFIX = re.compile(
    r"\.(\w\w+w|wld|prj|xml|aux|ovr|msk|rrd|points|db|ini|txt|md|pdf|csv|xlsx|json|geojson|gpkg.*"
    r"|shp|shx|dbf|cpg|qg[sz]|qml|mrfseg|tiles|hdr)(?<!\.ecw)(?<!\.raw)"
)


def find_images(
    inputs: PathLike | Iterable[PathLike], excluded_paths: Iterable[Path] = ()
) -> list[Path]:
    """Return the image files in `inputs`, in the order given and without duplicates.

    Parameters
    ----------
    inputs : path-like or iterable of path-like
        Files, directories and glob patterns. Only a `**` pattern searches subdirectories. A single
        file is returned unchecked; otherwise sidecar files and this package's outputs are skipped.
    excluded_paths : iterable of Path
        Further files to skip.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    if len(paths) == 1 and not is_directory_or_pattern(paths[0]):
        return paths
    candidates: dict[Path, Path] = {}  # by resolved path
    for path in paths:
        if path.suffix == ".tiles" or not is_directory_or_pattern(path):
            file = resolve_raster_path(path) if path.suffix.lower() == ".hdr" else path
            matches = [] if NON_IMAGE_SUFFIX.fullmatch(file.suffix.lower()) else [file]
        else:
            # Path.glob does not take an absolute pattern.
            entries = glob.glob(_to_glob_pattern(path), recursive=True)  # noqa: PTH207
            matches = list(filter(_is_image_file, map(Path, entries)))
            if not matches and (len(paths) == 1 or not path.is_dir()):
                raise InputError(f"There are no images in {path}. Check the path.")
        for match in sorted(matches, key=get_natural_sort_key):
            candidates[match.resolve()] = match
    excluded = {path.resolve() for path in excluded_paths}
    image_paths = [
        path
        for resolved_path, path in candidates.items()
        if resolved_path not in excluded and not _has_output_tag(path)
    ]
    if not image_paths:
        raise InputError("There are no images among these files, only maps and other files.")
    return image_paths


def is_directory_or_pattern(path: Path) -> bool:
    """Return whether `path` is a directory, or a glob pattern that is not the name of a file."""
    if os.path.isdir(path):  # noqa: PTH112 - on Windows, Path.is_dir raises for a wildcard
        return True
    return not os.path.lexists(path) and any(wildcard in str(path) for wildcard in "*?[")


def create_unique_names(image_paths: Sequence[Path]) -> list[str]:
    """Return each path's stem, extended by its suffix or directories until no two are equal.

    Names that differ only in letter case count as equal.

    Examples
    --------
    >>> create_unique_names([Path("a.tif"), Path("A.png"), Path("b.tif")])
    ['a-tif', 'A-png', 'b']
    """
    candidate_lists = [_list_name_candidates(path) for path in image_paths]
    counts = Counter[str]()
    for candidates in candidate_lists:
        counts.update({name.casefold() for name in candidates})
    names = []
    for number, candidates in enumerate(candidate_lists, start=1):
        unique_names = (name for name in candidates if counts[name.casefold()] == 1)
        names.append(next(unique_names, f"{candidates[0]}-{number}"))
    return names


def get_natural_sort_key(path: Path) -> list[str]:
    """Return a key that sorts "frame-2" before "frame-10"."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def _list_name_candidates(path: Path) -> list[str]:
    """Return names for `path` in order of preference, with more and more parent directories."""
    directories = path.resolve().parts[1:-1]
    stems = path.stem, f"{path.stem}-{path.suffix[1:]}"
    starts = range(len(directories), -1, -1)
    return ["-".join([*directories[start:], stem]) for start in starts for stem in stems]


def _is_image_file(path: Path) -> bool:
    """Return whether `path` has an image suffix, or is ENVI data with its header beside it."""
    if path.suffix.lower() in RASTER_SUFFIXES:
        return path.is_file()
    if path.suffix.lower() not in ENVI_SUFFIXES or not path.is_file():
        return False
    headers = path.with_suffix(".hdr"), path.with_suffix(".HDR"), Path(f"{path}.hdr")
    return any(header.is_file() for header in headers)


def _to_glob_pattern(path: Path) -> str:
    """Escape the part of `path` that exists, because a directory name may contain brackets."""
    directory = next(filter(os.path.isdir, (path, *path.parents)))
    pattern = "*" if directory == path else path.relative_to(directory)
    return str(Path(glob.escape(str(directory)), pattern))


def _has_output_tag(path: Path) -> bool:
    with suppress(InputError), translate_read_errors(path), open_dataset(path) as dataset:
        return OUTPUT_TAG in dataset.tags()
    return False
