"""Tasks on worker threads, which post callbacks to the main thread.

napari's `thread_worker` queues results without limit, can lose errors, and needs a running event
loop, which a script that waits for its result does not have.
"""

import atexit
import time
from collections.abc import Callable
from functools import partial
from threading import Event, Lock, Thread
from weakref import WeakSet

from qtpy.QtCore import QCoreApplication, QTimer

from napari_mrfseg.gui.tasks.timers import create_timer
from napari_mrfseg.jit import COMPILING_MESSAGE, notify_on_compile
from napari_mrfseg.progress import ProgressCallback

POLL_SECONDS = 0.01  # between the main thread's checks for pending callbacks
EXIT_TIMEOUT_SECONDS = 10

type Callback = Callable[[], None]

_tasks: WeakSet[BackgroundTask] = WeakSet()


class TaskCancelledError(Exception):
    """Raised in the worker of a cancelled task, to unwind it."""


class BackgroundTask:
    """Runs `function(task)` on a new thread.

    Callbacks run on the main thread, and never after `cancel`. Each has a key, and replaces a
    pending callback with the same key, so that a fast worker cannot build up a queue.

    Parameters
    ----------
    on_progress : callable
        Called with the arguments of `report_progress`.
    on_end : callable
        Called with the exception of `function` or of a callback, or with None on success.
    """

    def __init__(
        self,
        function: Callable[[BackgroundTask], None],
        on_progress: ProgressCallback,
        on_end: Callable[[Exception | None], None],
    ) -> None:
        self._on_progress = on_progress
        self._on_end = on_end
        self._cancelled = Event()
        self._lock = Lock()
        self._fraction = 0.0
        self._pending_callbacks: dict[str, Callback] = {}
        self._thread = Thread(target=self._run, args=[function], name="mrfseg-job", daemon=True)
        self._timer: QTimer | None = None
        if QCoreApplication.instance():
            self._timer = create_timer(self.run_callbacks, POLL_SECONDS, single_shot=False)
            self._timer.start()
        _tasks.add(self)
        self._thread.start()

    @property
    def is_active(self) -> bool:
        """Whether the task has neither ended nor been cancelled."""
        return not self._cancelled.is_set()

    # Methods for the worker

    def report_progress(self, text: str, fraction: float) -> None:
        """Post a progress report, or raise `TaskCancelledError` if the task was cancelled."""
        if not self.is_active:
            raise TaskCancelledError
        self._fraction = fraction
        self.post_callback("progress", partial(self._on_progress, text, fraction))

    def post_callback(self, key: str, callback: Callback) -> None:
        """Have the main thread call `callback`, in place of a pending one with the same `key`."""
        with self._lock:
            self._pending_callbacks.pop(key, None)
            if self.is_active:
                self._pending_callbacks[key] = callback

    def has_pending_callback(self, key: str) -> bool:
        """Return whether the main thread has yet to take the callback with `key`."""
        return key in self._pending_callbacks

    # Methods for the main thread

    def run_callbacks(self) -> None:
        """Call the pending callbacks, in the order in which they were posted."""
        with self._lock:
            callbacks = self._pending_callbacks
            self._pending_callbacks = {}
        try:
            for callback in callbacks.values():
                if self.is_active:
                    callback()
        except Exception as error:
            self._finish(error)

    def cancel(self) -> None:
        """Cancel without blocking. The worker ends at its next call to `report_progress`."""
        self._cancelled.set()
        self._pending_callbacks = {}
        if self._timer:
            self._timer.stop()
            self._timer = None

    def wait(self) -> None:
        """Run callbacks until the worker has ended."""
        while self._thread.is_alive():
            self._thread.join(POLL_SECONDS)
            self.run_callbacks()
        self.run_callbacks()

    def _run(self, function: Callable[[BackgroundTask], None]) -> None:
        def report_compilation() -> None:
            self.post_callback(
                "progress", lambda: self._on_progress(COMPILING_MESSAGE, self._fraction)
            )

        failure = None
        try:
            with notify_on_compile(report_compilation):
                function(self)
        except Exception as error:
            failure = error
        self.post_callback("end", partial(self._finish, failure))

    def _finish(self, error: Exception | None) -> None:
        self.cancel()
        self._on_end(error)


@atexit.register
def _join_workers() -> None:
    """Wait for the workers: the interpreter must not shut down under a running kernel."""
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    for task in list(_tasks):
        task._cancelled.set()
        task._thread.join(max(deadline - time.monotonic(), 0))
