"""References from a project file to image files."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.raster_paths import get_local_file
from napari_mrfseg.io.project.identity import ImageContent, ImageIdentity
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.stored import Key


@dataclass(frozen=True)
class FileReference:
    """The absolute and the relative path of a file when the project was saved."""

    absolute: Annotated[str, Key("absolute")]
    relative: Annotated[str | None, Key("relative")] = None  # to the project's directory

    @classmethod
    def from_path(cls, path: PathLike, project_path: PathLike) -> FileReference:
        """Create a reference to `path` from the project file at `project_path`."""
        path = Path(path).absolute()
        relative = None
        with suppress(ValueError):  # another drive
            relative = Path(os.path.relpath(path, Path(project_path).absolute().parent)).as_posix()
        return cls(path.as_posix(), relative)

    def find_file(
        self, project_path: PathLike, identity: ImageIdentity | None = None
    ) -> Path | None:
        """Return the first existing candidate that has `identity`, if one is given.

        The candidates are the relative path from `project_path`, the absolute path, and the
        file's name in the directory of `project_path`.
        """
        candidates = dict.fromkeys(self._iter_candidates(Path(project_path).absolute().parent))
        return next((path for path in candidates if has_identity(path, identity)), None)

    def _iter_candidates(self, directory: Path) -> Iterator[Path]:
        for text in filter(None, (self.relative, self.absolute, Path(self.absolute).name)):
            path = Path(os.path.normpath(directory / text))
            # An untrusted file must not make Windows authenticate to a remote server.
            if path.drive.startswith("\\\\") and path.drive != directory.drive:
                continue
            with suppress(OSError):
                if get_local_file(path).is_file():
                    yield path


def has_identity(path: Path, identity: ImageIdentity | None) -> bool:
    """Return whether `path` is a readable image with `identity`. Any file matches None."""
    if identity is None:
        return True
    with suppress(InputError), closing(Raster(path)) as raster:
        return identity.matches(ImageContent.from_raster(raster))
    return False


def read_identity(path: Path) -> ImageIdentity | None:
    """Return the identity of an image file, or None if it is unreadable."""
    with suppress(InputError), closing(Raster(path)) as raster:
        return ImageIdentity.from_content(ImageContent.from_raster(raster))
    return None
