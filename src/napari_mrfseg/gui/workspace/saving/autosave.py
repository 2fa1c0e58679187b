"""A copy of the unsaved work on disk, which outlives a crash and is offered back afterwards."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs
import psutil
from psygnal import Signal
from qtpy.QtCore import QCoreApplication, QTimer

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.tasks.timers import create_timer
from napari_mrfseg.gui.workspace.saving.snapshot import digest_image_work, snapshot_project
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.io.atomic import translate_write_errors
from napari_mrfseg.io.project import PROJECT_SUFFIX, Project
from napari_mrfseg.jobs.fingerprint import compute_digest

DELAY_SECONDS = 2.0  # from a change to its copy
MAX_COPY_COUNT = 20
_writer = ThreadPoolExecutor(1, "autosave")  # one thread keeps writes and removals in order


@dataclass
class _AutosaveFile:
    """The autosave file of one project. Only the writer thread assigns the digests."""

    path: Path = field(
        default_factory=lambda: (
            get_recovery_directory() / f"{os.getpid()}-{time.time_ns()}{PROJECT_SUFFIX}"
        )
    )
    saved_digest: str | None = None  # of the work that the user last saved or opened
    written_digest: str | None = None


class Autosave:
    """Copies the work shortly after each change. It is `Workspace.autosave`."""

    copies_changed = Signal()  # the result of `find_copies`

    def __init__(self, state: WorkspaceState) -> None:
        self._state = state
        self._copy = _AutosaveFile()
        self._replaced_paths: list[Path] = []
        self._last_write: Future[None] | None = None
        self._timer: QTimer | None = None
        if application := QCoreApplication.instance():
            self._timer = create_timer(self.write, DELAY_SECONDS, single_shot=True)
            application.aboutToQuit.connect(self._timer.timeout)
            state.modified.connect(self._schedule_write)
            state.changed.connect(self._schedule_write)

    @property
    def path(self) -> Path:
        """The file that holds the current work while it is unsaved."""
        return self._copy.path

    def start_new_copy(self) -> None:
        """Bring the copy up to date and keep it, because the current work is being replaced."""
        if future := self.write():
            future.exception()  # waits
        self._replaced_paths.append(self.path)
        self._copy = _AutosaveFile()
        self.copies_changed.emit()

    def find_copies(self) -> list[Path]:
        """Return the copies of replaced work and of ended processes, newest first."""
        candidates = []
        for path in get_recovery_directory().glob(f"*-*{PROJECT_SUFFIX}"):
            with suppress(ValueError, OSError):
                if path in self._replaced_paths or not _is_process_running(path):
                    candidates.append((path.stat().st_mtime, path))
        paths = [path for _, path in sorted(candidates, reverse=True)]
        for path in paths[MAX_COPY_COUNT:]:
            self.discard(path)
        return paths[:MAX_COPY_COUNT]

    def discard(self, path: Path) -> None:
        """Delete a copy."""
        with suppress(OSError):
            path.unlink()

    def is_copy(self, path: PathLike) -> bool:
        """Return whether `path` is an autosave file."""
        return Path(path).absolute().parent == get_recovery_directory().absolute()

    def adopt_copy(self, path: Path) -> None:
        """Continue in an earlier copy, which has just been opened."""
        with suppress(OSError):
            path.replace(self.path)
        self.copies_changed.emit()

    def mark_saved(self, encode_project: Callable[[], Project]) -> None:
        """Drop the copy, because the work that `encode_project` returns is in a file."""
        copy = self._copy

        def drop_copy() -> None:
            copy.saved_digest = compute_work_digest(encode_project())
            copy.written_digest = None
            self.discard(copy.path)

        _writer.submit(drop_copy)
        self._schedule_write()

    def has_unsaved_work(self) -> bool:
        """Return whether the work differs from what was last saved or opened."""
        copy = self._copy
        try:
            project = snapshot_project(self._state, copy.path)()
        except InputError:
            return True
        saved_digest = _writer.submit(lambda: copy.saved_digest).result()
        return _has_work(project) and compute_work_digest(project) != saved_digest

    def write(self) -> Future[None] | None:
        """Start copying the work, unless its layers are invalid."""
        state = self._state
        copy = self._copy
        if self._last_write and self._last_write.done() and (error := self._last_write.exception()):
            state.tasks.report_error(InputError(f"Unsaved work would not survive a crash. {error}"))
        self._last_write = None
        if state.viewer is None or not (state.classes or state.images or state.unloaded_images):
            return None
        try:
            encode_project = snapshot_project(state, copy.path)
        except InputError:  # Run and Save report what is wrong with the layers
            return None

        def write_copy() -> None:
            try:
                project = encode_project()
            except InputError:
                return
            digest = compute_work_digest(project)
            if digest == copy.saved_digest:
                self.discard(copy.path)
                copy.written_digest = None
            elif _has_work(project) and digest != copy.written_digest:
                with translate_write_errors(copy.path):
                    copy.path.parent.mkdir(parents=True, exist_ok=True)
                project.save(copy.path)
                copy.written_digest = digest

        self._last_write = _writer.submit(write_copy)
        return self._last_write

    def _schedule_write(self) -> None:
        if self._timer and not self._timer.isActive():
            self._timer.start()


def get_recovery_directory() -> Path:
    """Return the directory of the autosave files."""
    default = platformdirs.user_data_path("napari-mrfseg", False) / "recovery"
    return Path(os.environ.get("MRFSEG_RECOVERY") or default)


def compute_work_digest(project: Project) -> str:
    """Digest the user's work, whatever the file's location, the current image and the model."""
    images = sorted(digest_image_work(image) for image in project.images if image.has_user_data)
    settings = replace(project.settings, threads=None)
    choices = settings, project.bands, project.ground, project.plots, project.options
    samples = [sample.annotations for sample in project.borrowed]
    return compute_digest([images, project.legend, project.reports, choices, samples])


def _has_work(project: Project) -> bool:
    has_images = any(image.has_user_data for image in project.images)
    return has_images or bool(project.borrowed or project.plots or project.ground)


def _is_process_running(path: Path) -> bool:
    """Return whether the process that writes the copy at `path` is still running."""
    process_id, start_nanoseconds = map(int, path.stem.split("-"))
    with suppress(psutil.Error):  # a later process may have the same ID
        return bool(psutil.Process(process_id).create_time() < start_nanoseconds / 1e9 + 1)
    return False
