"""Atomic file replacement: an error or a killed process leaves the previous file intact."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError

STAGING_PREFIX = ".mrfseg-"


@contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Check that the directory exists, is "
            "writable and has free space, and that no other program has the file open."
        ) from error


@contextmanager
def write_atomically(path: PathLike, sidecar_suffixes: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary path, and rename that file to `path` if the block succeeds.

    Parameters
    ----------
    path : str or path-like
        The file to create or replace.
    sidecar_suffixes : iterable of str
        Suffixes that, appended to the file name, name its sidecar files. A sidecar of the
        temporary file moves with it, and one that only the replaced file had is deleted.
    """
    target = Path(path)
    with (
        translate_write_errors(target),
        _create_staging_directory(target.parent) as staging_directory,
    ):
        _require_closed_database(target)
        temporary_path = staging_directory / target.name
        yield temporary_path
        _require_closed_database(target)
        _flush_and_rename(temporary_path, target)
        for suffix in sidecar_suffixes:
            if (sidecar := Path(f"{temporary_path}{suffix}")).exists():
                _flush_and_rename(sidecar, Path(f"{target}{suffix}"))
            else:
                Path(f"{target}{suffix}").unlink(missing_ok=True)


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory that inherits the permissions of `parent`, and then delete it.

    `tempfile` uses mode 0o700. On Windows that sets an owner-only access control list, which a
    file keeps when it is renamed out of the directory.
    """
    directory = parent / f"{STAGING_PREFIX}{secrets.token_hex(6)}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _require_closed_database(path: Path) -> None:
    """Refuse a GeoPackage that has a journal, which SQLite would apply to the new file."""
    if path.suffix.lower() != ".gpkg":
        return
    journals = Path(f"{path}-wal"), Path(f"{path}-journal")
    if any(journal.exists() for journal in journals):
        raise OSError(errno.EBUSY, "another program, such as QGIS, has it open")


def _flush_and_rename(source: Path, target: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    source.replace(target)
