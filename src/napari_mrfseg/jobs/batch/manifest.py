"""The record, in a batch's output directory, of the inputs that each output was made from."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.jobs.fingerprint import DIGEST_LENGTH

BATCH_MANIFEST_NAME = "mrfseg-batch.json"


class ManifestEntry(NamedTuple):
    """The state of one output file. It is stored as a JSON array, so the fields' order is fixed.

    Attributes
    ----------
    fingerprint : str
        The digest of all inputs that determine the file.
    checksum : str or None
        The digest of the file. None until it has been written completely.
    expected_error_rate, border_fraction, notes
        As in `FrameResult`.
    """

    fingerprint: str
    checksum: str | None
    expected_error_rate: float | None = None
    border_fraction: float = 0
    notes: Sequence[str] = ()


class BatchManifest:
    """The manifest of `directory`. A corrupt one counts as empty, which protects every file."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._entries: dict[str, ManifestEntry] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            stored = json.loads((directory / BATCH_MANIFEST_NAME).read_bytes())
            self._entries = {key: ManifestEntry(*values) for key, values in stored.items()}

    def get_finished_entry(self, path: Path, fingerprint: str) -> ManifestEntry | None:
        """Return the entry of `path` if the file was made from `fingerprint` and is unmodified."""
        entry = self._entries.get(self._get_key(path))
        if (
            entry
            and entry.fingerprint == fingerprint
            and entry.checksum == _compute_file_digest(path)
        ):
            return entry
        return None

    def can_overwrite(self, path: Path, fingerprint: str) -> bool:
        """Return whether writing `path` from `fingerprint` would lose nothing."""
        entry = self._entries.get(self._get_key(path))
        if entry and entry.fingerprint == fingerprint and entry.checksum is None:
            return True
        return not path.exists() or self.get_finished_entry(path, fingerprint) is not None

    def is_abandoned(self, path: Path, fingerprint: str) -> bool:
        """Return whether `path` was started from another fingerprint, and never finished."""
        entry = self._entries.get(self._get_key(path))
        return entry is not None and entry.checksum is None and entry.fingerprint != fingerprint

    def mark_started(self, paths: list[Path], fingerprint: str) -> None:
        """Record that `paths` are about to be written from `fingerprint`."""
        self._write_entries({path: ManifestEntry(fingerprint, None) for path in paths})

    def mark_finished(
        self,
        paths: list[Path],
        fingerprint: str,
        *,
        expected_error_rate: float | None = None,
        border_fraction: float = 0,
        notes: Sequence[str] = (),
    ) -> None:
        """Record the checksums of `paths`, which have been written from `fingerprint`."""
        entry = ManifestEntry(
            fingerprint,
            checksum=None,
            expected_error_rate=expected_error_rate,
            border_fraction=border_fraction,
            notes=notes,
        )
        self._write_entries(
            {path: entry._replace(checksum=_compute_file_digest(path)) for path in paths}
        )

    def _write_entries(self, entries: dict[Path, ManifestEntry]) -> None:
        self._entries |= {self._get_key(path): entry for path, entry in entries.items()}
        with write_atomically(self.directory / BATCH_MANIFEST_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(self._entries), "utf-8")

    def _get_key(self, path: Path) -> str:
        with suppress(ValueError):  # a path on another drive has no relative form
            path = Path(os.path.relpath(path, self.directory))
        return path.as_posix()


def _compute_file_digest(path: Path) -> str:
    """Return the digest of a file, or "" if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    return ""
