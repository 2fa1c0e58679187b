"""The table of classes: one row each, with its colour, name, sample source and pixel count."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QCursor
from qtpy.QtWidgets import (
    QColorDialog,
    QHeaderView,
    QMenu,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
)
from superqt.utils import qdebounced, signals_blocked

from napari_mrfseg.gui.textures.controller import TexturesController
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import create_swatch, escape_mnemonics
from napari_mrfseg.gui.workspace.classes import CoverClass

COLOUR_COLUMN, NAME_COLUMN, SOURCE_COLUMN, PIXEL_COUNT_COLUMN = range(4)
COLUMN_HEADERS = ("", "Name", "Samples", "Pixels")
COLUMN_TOOLTIPS = (
    "The class's number and colour. Double-click to change the colour.",
    "Click to paint this class; double-click to rename it.",
    "Where its samples come from. Click to pick another layer.",
    "Its sampled pixels.",
)
PIXEL_COUNT_DELAY_MS = 150  # counts once per stroke, not once per mouse event
SWATCH_SIZE = 14  # in screen pixels


class ClassTable(QTableWidget):
    """Shows and edits the workspace's classes."""

    def __init__(self, dock: Dock, controller: TexturesController) -> None:
        super().__init__(0, len(COLUMN_HEADERS))
        self._dock = dock
        self._workspace = dock.workspace
        self._controller = controller
        self.setHorizontalHeaderLabels(COLUMN_HEADERS)
        header = self.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        for column in (NAME_COLUMN, SOURCE_COLUMN):
            header.setSectionResizeMode(column, QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(24)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.setEditTriggers(QTableWidget.EditTrigger.DoubleClicked)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # with focus, it would consume the shortcuts
        self.setWordWrap(False)
        self.setMinimumHeight(100)
        # Beside a wrapping label, Qt would scroll the dock to give the table its preferred height.
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)

        self.cellClicked.connect(self._on_cell_clicked)
        self.cellDoubleClicked.connect(self._on_cell_double_clicked)
        self.itemChanged.connect(self._on_item_changed)
        # The debouncer is a child of the table, so it cannot fire after the table is deleted.
        self._debounced_count = qdebounced(
            self._refresh_pixel_counts, timeout=PIXEL_COUNT_DELAY_MS, parent=self
        )
        dock.subscribe(self._workspace.changed, self._refresh)
        dock.subscribe(self._workspace.painted, self._schedule_pixel_count)

    def create_source_menu(self, cover_class: CoverClass) -> QMenu:
        """Create the menu of the layers that can provide the samples of `cover_class`."""
        menu = QMenu(self)
        for option in self._controller.list_source_options(cover_class):
            text = escape_mnemonics(option.text)
            set_source = partial(self._workspace.set_source, cover_class.class_id, option.layer)
            if option.values is None:
                self._add_command(menu, text, set_source)
                continue
            submenu = menu.addMenu(text)
            for value in option.values:
                self._add_command(submenu, f"Value {value}", partial(set_source, value))
        return menu

    def _add_command(self, menu: QMenu, text: str, command: partial[None]) -> None:
        menu.addAction(text).triggered.connect(lambda: self._dock.run_command(command))

    def _get_class(self, row: int) -> CoverClass:
        return list(self._workspace.classes)[row]

    def _get_or_create_item(self, row: int, column: int) -> QTableWidgetItem:
        if self.item(row, column) is None:
            item = QTableWidgetItem()
            item.setToolTip(COLUMN_TOOLTIPS[column])
            if column != NAME_COLUMN:
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
            if column == PIXEL_COUNT_COLUMN:
                item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            self.setItem(row, column, item)
        return self.item(row, column)

    def _refresh(self) -> None:
        with signals_blocked(self):
            self.setRowCount(len(self._workspace.classes))
            self.clearSelection()
            for row, cover_class in enumerate(self._workspace.classes):
                self._refresh_row(row, cover_class)
        self._schedule_pixel_count()

    def _refresh_row(self, row: int, cover_class: CoverClass) -> None:
        items = [self._get_or_create_item(row, column) for column in range(self.columnCount())]
        items[COLOUR_COLUMN].setText(str(cover_class.class_id))
        items[COLOUR_COLUMN].setIcon(create_swatch(cover_class.colour, SWATCH_SIZE))
        items[NAME_COLUMN].setText(cover_class.name)
        items[SOURCE_COLUMN].setText(f"▾ {self._controller.describe_sources(cover_class)}")
        if cover_class.class_id == self._workspace.selected_class_id:
            self.selectRow(row)

    def _schedule_pixel_count(self) -> None:
        self._debounced_count()

    def _refresh_pixel_counts(self) -> None:
        for row, cover_class in zip(range(self.rowCount()), self._workspace.classes, strict=False):
            text = self._controller.format_pixel_count(cover_class)
            self._get_or_create_item(row, PIXEL_COUNT_COLUMN).setText(text)

    def _on_cell_clicked(self, row: int, column: int) -> None:
        cover_class = self._get_class(row)
        self._workspace.select_class(cover_class.class_id)
        if column == SOURCE_COLUMN:
            menu = self.create_source_menu(cover_class)
            menu.aboutToHide.connect(menu.deleteLater)
            menu.popup(QCursor.pos())
        else:
            self._dock.run_command(partial(self._controller.activate_brush, cover_class))

    def _on_cell_double_clicked(self, row: int, column: int) -> None:
        if column != COLOUR_COLUMN:
            return
        cover_class = self._get_class(row)
        colour = QColorDialog.getColor(QColor(cover_class.colour), self)
        if colour.isValid():
            self._workspace.edit_class(cover_class.class_id, colour=colour.name())

    def _on_item_changed(self, item: QTableWidgetItem) -> None:
        if item.column() == NAME_COLUMN:
            class_id = self._get_class(item.row()).class_id
            self._workspace.edit_class(class_id, name=item.text().strip())
