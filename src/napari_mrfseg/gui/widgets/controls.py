"""Small controls and layouts that the docks share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from magicgui.widgets.bases import BaseValueWidget
from napari.layers import Layer
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

type LayerOption = Layer | Path | None


class LayerComboBox(QComboBox):
    """A drop-down list of layers.

    Parameters
    ----------
    on_select : callable
        Called with the layer that the user selects. `set_layers` does not call it.
    placeholder : str
        The text to show while nothing is selected.
    """

    def __init__(self, on_select: Callable[[LayerOption], object], placeholder: str) -> None:
        super().__init__()
        self._layers: list[LayerOption] = []
        self.setPlaceholderText(placeholder)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.activated.connect(lambda index: on_select(self._layers[index]))

    def set_layers(self, layers: Sequence[LayerOption], current: LayerOption) -> None:
        """List `layers` by name, and select `current`. A None in `layers` is listed as "None"."""
        self._layers = list(layers)
        names = ["None" if layer is None else layer.name for layer in layers]
        if names != [self.itemText(index) for index in range(self.count())]:
            self.clear()
            self.addItems(names)
        self.setCurrentIndex(layers.index(current) if current in layers else -1)


def create_label(text: str = "") -> QLabel:
    """Create a word-wrapping label that never interprets its text as markup."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setText(text)
    return label


def set_optional_text(label: QLabel, text: str) -> None:
    """Set the text of `label`, and hide it if `text` is empty."""
    label.setText(text)
    label.setVisible(bool(text))


def set_value_silently[T](control: BaseValueWidget[T], value: T) -> None:
    """Set the value of a magicgui `control` without emitting its `changed` signal."""
    with control.changed.blocked():
        control.value = value


def escape_mnemonics(text: str) -> str:
    """Escape `text` for a menu or button, in which Qt reads a single "&" as a mnemonic."""
    return text.replace("&", "&&")


def create_swatch(colour: str, size: int) -> QIcon:
    """Create a square icon of `size` screen pixels that keeps its colour in a selected row."""
    pixmap = QPixmap(size, size)
    pixmap.fill(QColor(colour))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def create_row(*widgets: QWidget) -> QHBoxLayout:
    """Create a horizontal layout of `widgets`."""
    layout = QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def create_column(
    parent: QWidget,
    *items: QWidget | QLayout,
    margins: tuple[int, int, int, int] = (0, 0, 0, 0),
) -> QVBoxLayout:
    """Give `parent` a vertical layout of `items`. `margins` are (left, top, right, bottom)."""
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(*margins)
    for item in items:
        if isinstance(item, QWidget):
            layout.addWidget(item)
        else:
            layout.addLayout(item)
    return layout


def create_form(controls: Mapping[str, QWidget]) -> QWidget:
    """Create a widget with one row per control, labelled by its key in `controls`."""
    widget = QWidget()
    layout = QFormLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for label, control in controls.items():
        layout.addRow(label, control)
    return widget


def create_collapsible(title: str, content: QWidget, tooltip: str = "") -> QCollapsible:
    """Create a collapsed section that holds `content`."""
    section = QCollapsible(title)
    section.toggleButton().setToolTip(tooltip)
    section.layout().setContentsMargins(0, 0, 0, 0)
    section.layout().setSpacing(0)
    section.setDuration(0)
    section.addWidget(content)
    section.collapse(animate=False)
    return section
