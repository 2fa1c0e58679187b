"""Timers that end with the object that they call."""

import weakref
from collections.abc import Callable
from contextlib import suppress

from qtpy.QtCore import QCoreApplication, QObject, QTimer


def call_later(owner: QObject, callback: Callable[[], object], delay_ms: int = 0) -> None:
    """Call `callback` from the event loop after `delay_ms`, unless `owner` is deleted first.

    `QTimer.singleShot` fires on a deleted widget under PySide6, and its overload that takes a
    context object is missing from PyQt6. A child timer works with both bindings.
    """
    timer = QTimer(owner, singleShot=True, interval=delay_ms)
    timer.timeout.connect(timer.deleteLater)
    timer.timeout.connect(callback)
    timer.start()


def create_timer(method: Callable[[], object], interval: float, *, single_shot: bool) -> QTimer:
    """Return a stopped timer that calls a bound `method` for as long as its object exists.

    `interval` is in seconds. The application owns the timer: the garbage collector can run on any
    thread, and Qt crashes after an active timer is destroyed outside the main thread.
    """
    application = QCoreApplication.instance()
    timer = QTimer(application, singleShot=single_shot, interval=round(1000 * interval))

    def delete_timer(_: object) -> None:
        with suppress(RuntimeError):  # the application has deleted it already
            timer.deleteLater()  # thread-safe, unlike `stop`

    method_reference = weakref.WeakMethod(method, delete_timer)

    def call_method() -> None:
        if live_method := method_reference():
            live_method()

    timer.timeout.connect(call_method)
    return timer


class Debouncer:
    """Calls `callback` once, `delay_seconds` after the debouncer was last called.

    Unlike superqt's `qdebounced`, it also works without a Qt application. It then calls `callback`
    immediately if `eager`, and otherwise never.
    """

    def __init__(
        self, callback: Callable[[], None], delay_seconds: float, eager: bool = True
    ) -> None:
        self._callback = callback
        self._is_eager = eager
        self._timer: QTimer | None = None
        if QCoreApplication.instance():
            self._timer = create_timer(self._on_timeout, delay_seconds, single_shot=True)

    def __call__(self) -> None:
        """Start or restart the delay."""
        if self._timer:
            self._timer.start()
        elif self._is_eager:
            self._callback()

    def cancel(self) -> None:
        """Drop the scheduled call, if any."""
        if self._timer:
            self._timer.stop()

    def _on_timeout(self) -> None:
        self._callback()
