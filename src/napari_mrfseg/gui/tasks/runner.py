"""Named background tasks that share one status."""

import logging
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from psygnal import Signal

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.tasks.background import BackgroundTask


class TaskStatus(NamedTuple):
    """What a dock's status bar shows. `progress` is a fraction from 0 to 1."""

    text: str = ""
    progress: float = 0.0
    error: Exception | None = None


class TaskRunner[Name: Hashable = str]:
    """Base class of the controllers that run tasks. A new task cancels the one with its name.

    Attributes
    ----------
    status : TaskStatus
        The latest report of any task.
    dock_title : str
        The title of the dock that shows `status`.
    """

    status_changed = Signal()  # `status` or `running`

    def __init__(self, dock_title: str) -> None:
        self.status = TaskStatus()
        self.dock_title = dock_title
        self._tasks: dict[Name, BackgroundTask] = {}

    @property
    def running(self) -> bool:
        """Whether any task is active."""
        return any(task.is_active for task in self._tasks.values())

    def is_task_active(self, name: Name) -> bool:
        """Return whether the task called `name` is active."""
        return name in self._tasks and self._tasks[name].is_active

    def set_status(self, text: str, progress: float = 0.0) -> None:
        """Replace `status`, and clear its error."""
        self.status = TaskStatus(text, progress)
        self.status_changed.emit()

    def report_error(self, error: Exception) -> None:
        """Put `error` in `status`. Anything but an `InputError` is also logged."""
        text = str(error)
        if not isinstance(error, InputError):
            logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
            text = f"Unexpected {type(error).__name__}: {error}"
        self.status = TaskStatus(text, 0, error)
        self.status_changed.emit()

    def _start_task(self, name: Name, function: Callable[[BackgroundTask], None]) -> None:
        self._cancel_tasks(name)
        on_end = partial(self._on_task_end, name)
        self._tasks[name] = BackgroundTask(function, self.set_status, on_end)
        self.set_status("Starting")

    def _cancel_tasks(self, *names: Name) -> None:
        for name in self._tasks.keys() & names:
            self._tasks.pop(name).cancel()

    def _wait_for_tasks(self) -> None:
        """Block until all tasks have ended, and raise the error in `status`, if any."""
        while self.running:
            next(task for task in self._tasks.values() if task.is_active).wait()
        if self.status.error:
            raise self.status.error

    def _on_task_end(self, name: Name, error: Exception | None) -> None:
        if error:
            self.report_error(error)
        else:
            self.status_changed.emit()


def join_notes(*notes: str) -> str:
    """Join the sentences that are not empty into one status text."""
    return " ".join(filter(None, notes))
