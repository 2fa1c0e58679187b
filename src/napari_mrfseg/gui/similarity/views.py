"""The Similarity dock's two views of a distance table. A click on either selects a shape."""

from collections.abc import Callable
from typing import override

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QModelIndex, QRect, Qt
from qtpy.QtGui import QImage, QMouseEvent, QPainter, QPaintEvent
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView, QWidget

from napari_mrfseg.gui.similarity.colours import PALETTE, compute_palette_indices
from napari_mrfseg.similarity.table import NEAREST_COUNT, DistanceTable

NEAREST_HEADERS = ("Shape", "Nearest", "Second", "Third")
MAX_MATRIX_IMAGE_SIZE = 1000  # a matrix with more rows is subsampled
DISPLAY_ROLE = Qt.ItemDataRole.DisplayRole


class _NearestModel(QAbstractTableModel):
    table: DistanceTable | None = None

    @override
    def rowCount(self, _parent: QModelIndex | None = None) -> int:
        return len(self.table.region_ids) if self.table else 0

    @override
    def columnCount(self, _parent: QModelIndex | None = None) -> int:
        return 1 + NEAREST_COUNT

    @override
    def headerData(
        self, section: int, _orientation: Qt.Orientation, role: int = DISPLAY_ROLE
    ) -> str | None:
        return NEAREST_HEADERS[section % len(NEAREST_HEADERS)] if role == DISPLAY_ROLE else None

    @override
    def data(self, cell: QModelIndex, role: int = DISPLAY_ROLE) -> str | None:
        if not self.table or role not in (DISPLAY_ROLE, Qt.ItemDataRole.ToolTipRole):
            return None
        row = cell.row()
        if cell.column() == 0:
            return str(self.table.region_ids[row])
        shape_index = self.get_shape_index(cell)
        if shape_index == row:
            return self.table.notes[row] if cell.column() == 1 else ""
        distance = self.table.distances[row, shape_index]
        return f"{self.table.region_ids[shape_index]} ({distance:.2g})"

    def get_shape_index(self, cell: QModelIndex) -> int:
        """Return the index of the shape that `cell` names, or else that of its row."""
        assert self.table
        indices = [cell.row(), *self.table.nearest[cell.row()]]
        return int(indices[cell.column()] if cell.column() < len(indices) else cell.row())


class NearestView(QTableView):
    """Each shape's three nearest shapes and their distances, as in the paper's Table 1."""

    def __init__(self, on_select: Callable[[int], None]) -> None:
        super().__init__()
        self._model = _NearestModel(self)
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        self.clicked.connect(lambda cell: on_select(self._model.get_shape_index(cell)))

    def set_table(self, table: DistanceTable | None, reference_index: int | None) -> None:
        """Show `table`, with the row at `reference_index` selected."""
        if table is not self._model.table:
            self._model.beginResetModel()
            self._model.table = table
            self._model.endResetModel()
        if reference_index is None:
            self.clearSelection()
        else:
            self.selectRow(reference_index)


class MatrixView(QWidget):
    """The distance matrix as a heat map."""

    def __init__(self, on_select: Callable[[int], None]) -> None:
        super().__init__()
        self._on_select = on_select
        self._image = QImage()
        self._table: DistanceTable | None = None
        self._reference_index: int | None = None
        self.setMouseTracking(True)
        self.setMinimumHeight(120)

    def set_table(self, table: DistanceTable | None, reference_index: int | None) -> None:
        """Show `table`, with the row at `reference_index` outlined."""
        if table and table is not self._table:
            self._image = _render_matrix(table)
        self._table = table
        self._reference_index = reference_index
        self.update()

    def get_matrix_rect(self) -> QRect:
        """Return the square in which the matrix is drawn."""
        size = min(self.width(), self.height())
        return QRect((self.width() - size) // 2, 0, size, size)

    @override
    def paintEvent(self, _event: QPaintEvent) -> None:
        """Draw the matrix, and outline the reference's row."""
        if not self._table:
            return
        rect = self.get_matrix_rect()
        painter = QPainter(self)
        painter.drawImage(rect, self._image)
        if self._reference_index is not None:
            row_height = rect.height() / len(self._table.region_ids)
            top = int(self._reference_index * row_height)
            painter.setPen(Qt.GlobalColor.cyan)
            painter.drawRect(rect.left(), top, rect.width() - 1, max(int(row_height), 1))
        painter.end()

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Select the shape of the row under the pointer."""
        if cell := self._find_cell(event):
            self._on_select(cell[0])

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Show the distance under the pointer as a tooltip."""
        tooltip = ""
        if self._table and (cell := self._find_cell(event)):
            row, column = cell
            tooltip = f"Shapes {row + 1} and {column + 1}: {self._table.distances[cell]:.3g}"
        self.setToolTip(tooltip)

    def _find_cell(self, event: QMouseEvent) -> tuple[int, int] | None:
        rect = self.get_matrix_rect()
        if not self._table or not rect.contains(event.pos()):
            return None
        offset = event.pos() - rect.topLeft()
        shape_count = len(self._table.region_ids)
        return offset.y() * shape_count // rect.height(), offset.x() * shape_count // rect.width()


def _render_matrix(table: DistanceTable) -> QImage:
    step = -(-len(table.region_ids) // MAX_MATRIX_IMAGE_SIZE)
    indices = compute_palette_indices(table.distances[::step, ::step])
    rgba = np.rint(PALETTE * 255).astype(np.uint8)[indices]
    size = len(rgba)
    return QImage(rgba.tobytes(), size, size, QImage.Format.Format_RGBA8888).copy()
