"""Scroll a newly expanded section into view, in a dock that may be shorter than it."""

from typing import override

from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QDockWidget, QMainWindow, QScrollArea, QWidget
from superqt import QCollapsible

# Qt propagates a new size up through the layouts over several iterations of its event loop.
LAYOUT_PASS_COUNT = 4
LAYOUT_PASS_INTERVAL_MS = 40
SECTION_HEADER_HEIGHT = 40  # in screen pixels


class CollapsiblePanel(QWidget):
    """The content of a `QCollapsible`. It scrolls into view when that is expanded."""

    _section: QCollapsible | None = None

    @property
    def is_expanded(self) -> bool:
        """Whether the section is expanded. `isVisible` is true even while it is collapsed."""
        return self._section is not None and bool(self._section.isExpanded())

    def on_expand(self) -> None:
        """Scroll into view. Called when the section is expanded."""
        scroll_into_view(self)

    @override
    def showEvent(self, _event: QShowEvent) -> None:
        """Connect to the enclosing section, the first time that there is one."""
        if self._section is None and (section := _find_ancestor(self, QCollapsible)) is not None:
            self._section = section
            section.toggled.connect(self._on_toggled)
            self._on_toggled(self.is_expanded)

    def _on_toggled(self, is_expanded: bool) -> None:
        if is_expanded:
            self.on_expand()


def scroll_into_view(widget: QWidget) -> None:
    """Enlarge the dock around `widget` as far as is needed and possible, and scroll to it."""
    timer = QTimer(widget, interval=LAYOUT_PASS_INTERVAL_MS)  # deleted with `widget`
    remaining_passes = LAYOUT_PASS_COUNT

    def run_layout_pass() -> None:
        nonlocal remaining_passes
        scroll_area = _find_ancestor(widget, QScrollArea)
        dock = _find_ancestor(widget, QDockWidget)
        if remaining_passes == 0 or scroll_area is None or dock is None:
            timer.stop()
            timer.deleteLater()
            return
        remaining_passes -= 1
        required_height = widget.sizeHint().height() + SECTION_HEADER_HEIGHT
        missing_height = required_height - scroll_area.viewport().height()
        if missing_height > 0:
            _enlarge_dock(dock, missing_height)
        scroll_area.ensureWidgetVisible(widget, 0, 0)
        # If the widget is taller than the viewport, show its top.
        top = widget.mapTo(scroll_area.widget(), widget.rect().topLeft()).y()
        scroll_area.ensureVisible(0, top, 0, 0)

    timer.timeout.connect(run_layout_pass)
    timer.start()


def _enlarge_dock(dock: QDockWidget, extra_height: int) -> None:
    """Take up to `extra_height` screen pixels from the other docks in the same column.

    Qt only honours a dock's new height if it is also given the heights of the docks that shrink.
    """
    window = dock.parent()
    if not isinstance(window, QMainWindow) or dock.isFloating():
        return
    neighbours = [
        other
        for other in window.findChildren(QDockWidget)
        if other is not dock and other.isVisible() and other.x() == dock.x()
    ]
    spare_heights = [
        max(other.height() - other.minimumSizeHint().height(), 0) for other in neighbours
    ]
    fraction = min(extra_height / (sum(spare_heights) or 1), 1)
    reductions = [int(fraction * spare_height) for spare_height in spare_heights]
    neighbour_heights = [
        other.height() - reduction for other, reduction in zip(neighbours, reductions, strict=True)
    ]
    window.resizeDocks(
        [dock, *neighbours],
        [dock.height() + sum(reductions), *neighbour_heights],
        Qt.Orientation.Vertical,
    )


def _find_ancestor(widget: QWidget, widget_type: type[QWidget]) -> QWidget | None:
    """Return `widget` or its nearest ancestor of type `widget_type`."""
    while widget is not None and not isinstance(widget, widget_type):
        widget = widget.parentWidget()
    return widget
