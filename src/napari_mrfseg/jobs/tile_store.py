"""The directory in which a job stores its finished tiles."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.arrays.lazy import CallbackArray, LazyArray
from napari_mrfseg.arrays.windows import Window, get_window_shape, iter_block_overlaps
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.atomic import STAGING_PREFIX, translate_write_errors, write_atomically
from napari_mrfseg.io.directory_lock import lock_directory
from napari_mrfseg.jobs.fingerprint import DIGEST_LENGTH, compute_digest
from napari_mrfseg.jobs.tiles import TileField, TileIndex, Tiling

MANIFEST_NAME = "mrfseg-job.json"
LOCK_NAME = "mrfseg-job.lock"
TILE_NAME_PATTERN = re.compile(rf"[0-9a-f]{{{DIGEST_LENGTH}}}-\d+-\d+\.tile")
TILE_OVERHEAD_BYTES = 8192  # the file's header, and the file system's rounding


class TileStore:
    """The tiles of one job, one file each.

    A tile's name starts with a digest of the fingerprint, so another job's tile is never read.
    Tiles are written atomically, so a job is finished exactly when all of its tiles exist.

    Parameters
    ----------
    fingerprint : mapping
        From `Plan.compute_fingerprint`.
    """

    def __init__(self, directory: PathLike, tiling: Tiling, fingerprint: Mapping[str, str]) -> None:
        self.directory = Path(directory).resolve()
        self.tiling = tiling
        self.fingerprint = fingerprint
        self.tile_prefix = compute_digest(fingerprint)

    @contextmanager
    def open_for_writing(self, restart: bool) -> Iterator[None]:
        """Lock the directory. `restart` deletes all tiles; otherwise another job's are an error."""
        with self._lock_directory():
            paths = self._list_tile_paths()
            if not restart and any(not path.name.startswith(self.tile_prefix) for path in paths):
                raise InputError(
                    f"{self.directory} holds tiles of a job that differs in its "
                    f"{self._describe_difference()}. Give another directory, or restart, which "
                    "discards them."
                )
            self._delete_tiles(paths if restart else [])
            with write_atomically(self.directory / MANIFEST_NAME) as temporary_path:
                temporary_path.write_text(json.dumps(self.fingerprint, indent=1), "utf-8")
            yield

    def discard(self) -> None:
        """Delete this job's files, and the directory if nothing else is in it."""
        with self._lock_directory():
            self._delete_tiles([self._get_path(index) for index in self.tiling.windows])
            if self._list_tile_paths():
                return
            (self.directory / MANIFEST_NAME).unlink(missing_ok=True)
        (self.directory / LOCK_NAME).unlink(missing_ok=True)  # Windows cannot delete an open file
        if not any(self.directory.iterdir()):
            self.directory.rmdir()

    def find_missing_tiles(self) -> list[TileIndex]:
        """Return the indices of the tiles whose file is absent or corrupt."""
        return [index for index in self.tiling.windows if self._open_tile(index) is None]

    def require_disk_space(self, indices: list[TileIndex], reserved_bytes: int = 0) -> None:
        """Raise `InputError` unless the tiles with `indices` and `reserved_bytes` more fit."""
        tile_bytes = sum(self.tiling.get_record_dtype(index).itemsize for index in indices)
        required_bytes = tile_bytes + TILE_OVERHEAD_BYTES * len(indices) + reserved_bytes
        free_bytes = shutil.disk_usage(self.directory).free
        if required_bytes > free_bytes:
            raise InputError(
                f"The job needs up to {required_bytes / 1e6:,.0f} MB of disk at {self.directory}, "
                f"and {free_bytes / 1e6:,.0f} MB is free. Free some space, or use a directory on "
                "another disk."
            )

    def write_tile(self, index: TileIndex, tile: Array) -> None:
        """Store a tile from `Tiling.encode_tile`."""
        with (
            write_atomically(self._get_path(index)) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.save(file, tile, allow_pickle=False)

    def get_array(self, field: TileField, *, allow_missing: bool) -> LazyArray:
        """Return one field of the tiles, on the full-resolution grid.

        A missing tile reads as 0 if `allow_missing`, and otherwise raises `InputError`.
        """
        tiling = self.tiling
        dtype = tiling.get_dtype(field)
        tile_span = tiling.tile_size * tiling.reduction

        def read(window: Window) -> Array:
            values = np.zeros(get_window_shape(window), dtype)
            for index, tile_window, target_window in iter_block_overlaps(window, tile_span):
                tile = self._open_tile(index)
                if tile is None and not allow_missing:
                    raise InputError(
                        f"Tiles of this map are gone from {self.directory}. Run the job again."
                    )
                if tile is not None and tile.size:
                    values[target_window] = tiling.decode_window(tile, field, tile_window)
            return values

        return CallbackArray.from_strided_reader(tiling.shape, dtype, read)

    def _lock_directory(self) -> AbstractContextManager[None]:
        return lock_directory(self.directory, LOCK_NAME, holder="job", content="tiles")

    def _get_path(self, index: TileIndex) -> Path:
        return self.directory / f"{self.tile_prefix}-{index[0]}-{index[1]}.tile"

    def _list_tile_paths(self) -> list[Path]:
        return [path for path in self.directory.iterdir() if TILE_NAME_PATTERN.fullmatch(path.name)]

    def _open_tile(self, index: TileIndex) -> Array | None:
        """Memory-map a tile, so that an overview reads few pages. None if absent or corrupt."""
        try:
            return np.asarray(np.lib.format.open_memmap(self._get_path(index), "r"))
        except FileNotFoundError, ValueError:
            return None

    def _delete_tiles(self, paths: list[Path]) -> None:
        """Delete `paths`, and any partly written tiles that a killed process left."""
        with translate_write_errors(self.directory):
            for path in paths:
                path.unlink(missing_ok=True)
            for path in list(self.directory.glob(f"{STAGING_PREFIX}*/*")):
                if TILE_NAME_PATTERN.fullmatch(path.name):
                    shutil.rmtree(path.parent)

    def _describe_difference(self) -> str:
        """Name the inputs whose digests differ from those in the directory's manifest."""
        try:
            stored = dict(json.loads((self.directory / MANIFEST_NAME).read_bytes()))
        except OSError, ValueError, TypeError:
            return "inputs"
        names = [name for name, digest in self.fingerprint.items() if stored.get(name) != digest]
        return " and ".join(names) or "inputs"
