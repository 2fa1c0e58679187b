"""`Dock`, the base class of the plugin's docks, and the status line that each one shows.

A dock only wires widgets to a controller, which holds the state and makes the decisions:

1. `Dock.create_button` or `Dock.add_shortcut` connects a control to a controller's method.
2. That method validates its inputs, and starts a `BackgroundTask` if the work is slow.
3. The controller emits a signal, and the slots that `Dock.subscribe` registered update the widgets.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, override

from napari.components import ViewerModel
from psygnal import SignalInstance
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QDockWidget,
    QFrame,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_mrfseg.errors import InputError, StackError
from napari_mrfseg.gui.plugin import PLUGIN_NAME
from napari_mrfseg.gui.tasks.runner import TaskRunner
from napari_mrfseg.gui.tasks.timers import call_later
from napari_mrfseg.gui.widgets.controls import create_column, create_label, set_optional_text
from napari_mrfseg.gui.widgets.key_bindings import KeyBindings
from napari_mrfseg.gui.workspace import workspace

MIN_DOCK_WIDTH = 330  # in screen pixels
ERROR_STYLE = "border-left: 3px solid #d55e00; padding: 2px"


class _Subscriptions:
    """A dock's connections to psygnal signals, which Qt does not end when it deletes the dock."""

    def __init__(self) -> None:
        self._connections: list[tuple[SignalInstance, Callable[[], None]]] = []

    def add(self, signal: SignalInstance, slot: Callable[[], None]) -> None:
        self._connections.append((signal, slot))
        signal.connect(slot)
        slot()

    def reconnect(self) -> None:
        for signal, slot in self._connections:
            signal.connect(slot)
            slot()

    def disconnect(self, *_: object) -> None:
        for signal, slot in self._connections:
            signal.disconnect(slot)


class Dock(QWidget):
    """A widget whose signal connections and key bindings last while it is docked.

    Attributes
    ----------
    title : str
        The widget's `display_name` in napari.yaml.
    companions : tuple of str
        The titles of the docks that open together with this one.
    preferred_height : int
        In screen pixels. Companions divide the window's height in proportion to it.
    workspace : Workspace
        The viewer's classes, model and maps.
    task_runner : TaskRunner
        The runner whose status the dock shows. By default, that of the workspace.
    body, footer : QVBoxLayout
        The layouts for a subclass to fill. `body` scrolls, and `footer` is always visible.
    """

    title: ClassVar[str]
    companions: ClassVar[tuple[str, ...]] = ()
    preferred_height: ClassVar[int] = 320

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace = workspace(viewer)
        self.task_runner: TaskRunner[Any] = self.workspace.tasks
        self._subscriptions = _Subscriptions()
        self.destroyed.connect(self._subscriptions.disconnect)
        self._key_bindings = KeyBindings(override=False)
        self._was_shown = False

        content = QWidget()
        self.body = create_column(content)
        self.body.setSpacing(3)
        self._scroll_area = QScrollArea()
        self._scroll_area.setWidget(content)
        self._scroll_area.setWidgetResizable(True)
        self._scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self.footer = QVBoxLayout(self)
        self.footer.setContentsMargins(6, 2, 6, 4)
        self.footer.addWidget(self._scroll_area, 1)
        self.setMinimumWidth(MIN_DOCK_WIDTH)
        # A click on a button then takes the focus from a text field, which commits its text.
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)

    def subscribe(self, signal: SignalInstance, slot: Callable[[], None]) -> None:
        """Call `slot` now, and on each emission of `signal` while the dock is open."""
        self._subscriptions.add(signal, slot)

    def run_command(self, command: Callable[[], object]) -> None:
        """Call `command`, and show any `InputError` that it raises in the dock's status line."""
        try:
            command()
        except InputError as error:
            self.task_runner.dock_title = self.title
            self.task_runner.report_error(error)

    def create_button(self, text: str, tooltip: str, command: Callable[[], object]) -> QPushButton:
        """Create a button that passes `command` to `run_command`."""
        button = QPushButton(text)
        button.setToolTip(tooltip)
        button.clicked.connect(lambda: self.run_command(command))
        return button

    def add_shortcut(self, key: str, command: Callable[[], object]) -> None:
        """Bind `key` to `command` while the dock is open, unless the user has bound that key."""
        self._key_bindings.add(key, partial(self.run_command, command))

    def on_close(self) -> None:
        """Cancel the dock's background tasks. Called when the dock is closed."""
        self.workspace.stop()

    @override
    def sizeHint(self) -> QSize:
        """Return the preferred size."""
        return QSize(MIN_DOCK_WIDTH, self.preferred_height)

    @override
    def event(self, event: QEvent) -> bool:
        """Detect when the dock is opened, first shown and closed."""
        if event.type() == QEvent.Type.ParentChange:
            self._on_parent_changed()
        elif event.type() == QEvent.Type.Show and not self._was_shown:
            self._was_shown = True
            self._configure_keyboard_input()
            call_later(self, self._arrange_docks)
        return bool(super().event(event))

    def _on_parent_changed(self) -> None:
        # napari's close button sends no close event: it only sets the widget's parent to None.
        viewer = self.workspace.viewer
        self._subscriptions.disconnect()
        if self.parent() is None:
            if viewer is not None:
                self._key_bindings.unbind(viewer)
            self.on_close()
        else:
            if viewer is not None:
                self._key_bindings.bind(viewer)
            self._subscriptions.reconnect()

    def _configure_keyboard_input(self) -> None:
        # A focused button would consume Space, which is napari's key for panning.
        for button in self.findChildren(QAbstractButton):
            if button.focusPolicy() != Qt.FocusPolicy.NoFocus:
                button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        # With keyboard tracking, the "0" of a typed "0.7" would be written back as "0.00".
        for spin_box in self.findChildren(QAbstractSpinBox):
            spin_box.setKeyboardTracking(False)

    def _arrange_docks(self) -> None:
        """Open the companions. Called once, after the dock is first shown."""
        if not isinstance(self.parent(), QDockWidget):
            return
        window = self.workspace.viewer.window
        for title in self.companions:
            container = self._find_containers().get(title)
            if container is None:
                container, _ = window.add_plugin_dock_widget(PLUGIN_NAME, title)
            call_later(self, partial(self._divide_height, container))

    def _find_containers(self) -> dict[str, QDockWidget]:
        """Return the parent of each open dock, by title."""
        return {dock.title: dock.parent() for dock in self.window().findChildren(Dock)}

    def _tabify_with_segment_dock(self) -> None:
        """Become a tab beside Segment: three stacked docks do not fit a laptop's screen."""
        container = self.parent()
        containers = self._find_containers()
        if not isinstance(container, QDockWidget) or "Segment" not in containers:
            return
        self.window().tabifyDockWidget(containers["Segment"], container)
        call_later(container, container.raise_)
        if "Textures" in containers:
            call_later(self, partial(self._divide_height, containers["Textures"]))

    def _divide_height(self, other_container: QDockWidget) -> None:
        """Resize this dock and another in proportion to their preferred heights.

        Call it after both are laid out: until then, Qt gives a new dock its minimum height.
        """
        with suppress(RuntimeError):  # either dock may have been deleted since
            container = self.parent()
            other_dock = other_container.findChild(Dock)
            if not isinstance(container, QDockWidget) or other_dock is None:
                return
            total_height = container.height() + other_container.height()
            preferred_total = self.preferred_height + other_dock.sizeHint().height()
            height = total_height * self.preferred_height // preferred_total
            self.window().resizeDocks(
                [container, other_container],
                [height, total_height - height],
                Qt.Orientation.Vertical,
            )


class StatusLine(QWidget):
    """The progress and the latest message of a dock's `task_runner`."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._workspace = dock.workspace
        self._task_runner = dock.task_runner
        self._dock_title = dock.title
        self.progress_bar = QProgressBar()
        self.progress_bar.setTextVisible(False)
        self.progress_bar.setFixedHeight(8)
        self.message = create_label()
        self.slice_button = dock.create_button(
            "Use the current slice",
            "Copy the slice on screen to a layer of its own, and work on that.",
            dock.workspace.use_current_slice,
        )
        create_column(self, self.progress_bar, self.message, self.slice_button)
        dock.subscribe(dock.task_runner.status_changed, self._refresh)

    def _refresh(self) -> None:
        status = self._task_runner.status
        self.setVisible(self._task_runner.dock_title == self._dock_title)
        self.progress_bar.setValue(round(100 * status.progress))
        self.progress_bar.setVisible(self._task_runner.running)
        set_optional_text(self.message, status.text)
        style = ERROR_STYLE if status.error else ""
        if style != self.message.styleSheet():  # setting a style sheet is slow
            self.message.setStyleSheet(style)
        image = self._workspace.image
        is_stack = isinstance(status.error, StackError) and image is not None and image.ndim > 2
        self.slice_button.setVisible(is_stack)
