"""The controls for prior layers, class weights, border costs and misclassification costs."""

from collections.abc import Callable
from functools import partial

from napari.layers import Layer
from qtpy.QtCore import QLocale, Qt
from qtpy.QtWidgets import QTableWidget, QTableWidgetItem, QTabWidget, QWidget
from superqt.utils import signals_blocked

from napari_mrfseg.gui.segment.controller import PriorSetting, SegmentController
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import (
    LayerComboBox,
    create_column,
    create_form,
    create_label,
)
from napari_mrfseg.gui.widgets.scrolling import CollapsiblePanel
from napari_mrfseg.gui.workspace.classes import CoverClass

# The title and the description of each setting's tab.
PRIOR_TABS: dict[PriorSetting, tuple[str, str]] = {
    "weights": ("Classes", "A weight over 1 favours a class, and 0 rules it out."),
    "borders": ("Borders", "The cost of two classes meeting. Type never to keep them apart."),
    "costs": ("Mistakes", "The cost of mapping the row's class as the column's."),
}
WEIGHT_HEADERS = ["Weight", "Probabilities"]
PROBABILITY_COLUMN = 1


class PriorsPanel(CollapsiblePanel):
    """The excluded area, the earlier map, and one table per class-dependent setting.

    Attributes
    ----------
    tables : dict of str to QTableWidget
        By the name of the field of `Settings`.
    """

    def __init__(self, dock: Dock, controller: SegmentController) -> None:
        super().__init__()
        self._dock = dock
        self._workspace = dock.workspace
        self._controller = controller
        self._classes: list[CoverClass] = []  # by row and by column
        self.excluded = self._create_layer_box(dock.workspace.leave_out)
        self.excluded.setToolTip("What this layer covers is neither learnt from nor mapped.")
        self.earlier_map = self._create_layer_box(dock.workspace.set_prior)
        self.earlier_map.setToolTip("A map with the same class numbers, such as last year's.")
        self.tables = {setting: self._create_table(setting) for setting in PRIOR_TABS}
        tabs = QTabWidget()
        tabs.setFixedHeight(215)
        for setting, (title, description) in PRIOR_TABS.items():
            page = QWidget()
            layout = create_column(page, create_label(description), margins=(0, 2, 0, 0))
            layout.addWidget(self.tables[setting], 1)
            tabs.addTab(page, title)
        form = create_form({"Leave out": self.excluded, "Earlier map": self.earlier_map})
        create_column(self, form, tabs)
        dock.subscribe(dock.workspace.changed, self._refresh)

    def on_expand(self) -> None:
        """Fill the tables, which are not updated while collapsed, and scroll into view."""
        self._refresh()
        super().on_expand()

    def _create_layer_box(self, set_layer: Callable[[Layer | None], None]) -> LayerComboBox:
        return LayerComboBox(
            lambda layer: self._dock.run_command(partial(set_layer, layer)), "None"
        )

    def _create_table(self, setting: PriorSetting) -> QTableWidget:
        table = QTableWidget()
        table.horizontalHeader().setDefaultSectionSize(64)
        table.horizontalHeader().setStretchLastSection(setting == "weights")
        table.verticalHeader().setDefaultSectionSize(26)
        table.itemChanged.connect(partial(self._on_item_changed, setting))
        return table

    def _refresh(self) -> None:
        if not self.is_expanded:  # 64 classes need 8,000 cells
            return
        workspace = self._workspace
        mask_layers = workspace.get_input_layers("shapes", "labels")
        self.excluded.set_layers([None, *mask_layers], workspace.priors.excluded)
        label_layers = workspace.get_input_layers("labels")
        self.earlier_map.set_layers([None, *label_layers], workspace.priors.earlier_map)
        self._classes = self._controller.list_output_classes()
        for setting in self.tables:
            self._refresh_table(setting)
        self._refresh_probability_boxes()

    def _refresh_table(self, setting: PriorSetting) -> None:
        table = self.tables[setting]
        names = [cover_class.name for cover_class in self._classes]
        is_pairwise = setting != "weights"
        headers = names if is_pairwise else WEIGHT_HEADERS
        with signals_blocked(table):
            table.setRowCount(len(names))
            table.setColumnCount(len(headers))
            table.setVerticalHeaderLabels(names)
            table.setHorizontalHeaderLabels(headers)
            for row in range(len(names)):
                for column in range(len(names) if is_pairwise else 1):
                    if (item := table.item(row, column)) is None:
                        item = QTableWidgetItem()
                        table.setItem(row, column, item)
                    if is_pairwise and row == column:
                        item.setFlags(Qt.ItemFlag.NoItemFlags)
                    else:
                        class_ids = self._get_class_ids(item)
                        item.setText(self._controller.format_prior(setting, class_ids))

    def _refresh_probability_boxes(self) -> None:
        workspace = self._workspace
        table = self.tables["weights"]
        images = [
            layer for layer in workspace.get_input_layers("image") if layer is not workspace.image
        ]
        for row, cover_class in enumerate(self._classes):
            if (layer_box := table.cellWidget(row, PROBABILITY_COLUMN)) is None:
                layer_box = self._create_layer_box(partial(self._set_probability_layer, row))
                table.setCellWidget(row, PROBABILITY_COLUMN, layer_box)
            current = workspace.priors.probabilities.get(cover_class.class_id)
            layer_box.set_layers([None, *images], current)

    def _get_class_ids(self, item: QTableWidgetItem) -> tuple[int, int]:
        return self._classes[item.row()].class_id, self._classes[item.column()].class_id

    def _set_probability_layer(self, row: int, layer: Layer | None) -> None:
        self._workspace.set_prior(layer, self._classes[row].class_id)

    def _on_item_changed(self, setting: PriorSetting, item: QTableWidgetItem) -> None:
        self._dock.run_command(
            lambda: self._controller.set_prior(
                setting,
                self._get_class_ids(item),
                item.text(),
                decimal_point=QLocale().decimalPoint(),
            )
        )
        self._refresh()  # reverts rejected text
