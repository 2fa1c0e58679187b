"""The checklist of the bands to use, and of other layers to add as bands."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem
from superqt.utils import signals_blocked

from napari_mrfseg.gui.segment.controller import BandKey, SegmentController
from napari_mrfseg.gui.widgets.base import Dock


class BandList(QListWidget):
    """One checkable row per entry of `SegmentController.list_bands`."""

    def __init__(self, dock: Dock, controller: SegmentController) -> None:
        super().__init__()
        self._controller = controller
        self._keys: list[BandKey] = []  # by row
        self.setToolTip("The ticked bands teach the model. Layers of the same size can be added.")
        self.setFixedHeight(110)
        self.itemChanged.connect(lambda _item: dock.run_command(self._apply_selection))
        dock.subscribe(dock.workspace.changed, self._refresh)

    def _refresh(self) -> None:
        names = self._controller.list_bands()
        self._keys = list(names)
        with signals_blocked(self):
            while self.count() > len(names):
                self.takeItem(self.count() - 1)
            for row, (key, name) in enumerate(names.items()):
                is_used = self._controller.is_band_used(key)
                item = self.item(row) or QListWidgetItem(self)
                item.setText(name)
                item.setCheckState(Qt.CheckState.Checked if is_used else Qt.CheckState.Unchecked)

    def _apply_selection(self) -> None:
        checked_keys = [
            key
            for row, key in enumerate(self._keys)
            if self.item(row).checkState() == Qt.CheckState.Checked
        ]
        try:
            self._controller.use_bands(checked_keys)
        finally:
            self._refresh()  # reverts a rejected selection
