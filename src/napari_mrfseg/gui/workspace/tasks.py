"""The workspace's background tasks."""

from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from napari.layers import Layer

from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import TaskRunner


class TaskKind(Enum):
    """What a task does. A new task replaces one of its kind, or follows one on its output path."""

    INFERENCE = auto()  # training, an in-memory map, a preview or a draw
    WHOLE_IMAGE = auto()
    EXPORT = auto()
    SAVE = auto()


class TaskKey(NamedTuple):
    """Identifies a task: at most one runs for each key."""

    kind: TaskKind
    output_path: Path | None = None


class WorkspaceTaskRunner(TaskRunner[TaskKey]):
    """Runs tasks concurrently, with one shared status."""

    def __init__(self) -> None:
        super().__init__("Segment")
        self._images: dict[TaskKey, Layer | None] = {}
        self._output_error: Exception | None = None

    def start(
        self,
        kind: TaskKind,
        function: Callable[[BackgroundTask], None],
        *,
        dock_title: str,
        image: Layer | None = None,
        output_path: Path | None = None,
    ) -> None:
        """Call `function` on a worker thread, and show its status in the dock `dock_title`."""
        key = TaskKey(kind, output_path and output_path.resolve())
        if output_path and self.is_task_active(key):  # the earlier writer must not finish last
            self._tasks[key].wait()
        self._images = {other: self._images[other] for other in self._get_keys(*TaskKind)}
        self._images[key] = image
        self.dock_title = dock_title
        self._start_task(key, function)

    def is_running(self, *kinds: TaskKind) -> bool:
        """Return whether a task of one of `kinds` is running."""
        return bool(self._get_keys(*kinds))

    def is_running_on(self, image: Layer, kind: TaskKind) -> bool:
        """Return whether a task of `kind` that was started for `image` is running."""
        return any(self._images[key] is image for key in self._get_keys(kind))

    def cancel(self, *kinds: TaskKind) -> None:
        """Cancel the running tasks of `kinds`."""
        if keys := self._get_keys(*kinds):
            is_resumable = any(key.kind is TaskKind.WHOLE_IMAGE for key in keys)
            hint = " Whole image resumes from the finished tiles." if is_resumable else ""
            self._cancel_tasks(*keys)
            self.set_status(f"Stopped.{hint}", self.status.progress)

    def cancel_for_image(self, image: Layer) -> None:
        """Cancel the tasks that were started for `image`, which has been removed."""
        if keys := [key for key in self._get_keys(*TaskKind) if self._images[key] is image]:
            self._cancel_tasks(*keys)
            self.set_status("Stopped, because the image was removed.")
        self._images = {key: other for key, other in self._images.items() if other is not image}

    def wait(self, *kinds: TaskKind) -> None:
        """Block until the tasks of `kinds` have ended, and raise the error in the status."""
        while keys := self._get_keys(*kinds):
            self._tasks[keys[0]].wait()
        if self.status.error:
            raise self.status.error

    def _get_keys(self, *kinds: TaskKind) -> list[TaskKey]:
        return [key for key in self._images if key.kind in kinds and self.is_task_active(key)]

    def _on_task_end(self, name: TaskKey, error: Exception | None) -> None:
        # The progress of a concurrent task must not hide a failure to write a file.
        if error and name.output_path:
            self._output_error = error
        error = self._output_error or error
        if not self.running:
            self._output_error = None
        super()._on_task_end(name, error)
