"""The Survey dock's tables of frames and of cover, and its polygon selector."""

import math
from collections.abc import Callable
from functools import partial
from html import escape
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QInputDialog, QTableWidget, QTableWidgetItem

from napari_mrfseg.analysis.zonal_statistics import ZonalStatistics
from napari_mrfseg.gui.survey.controller import PolygonSource, SurveyController
from napari_mrfseg.gui.survey.frames import SurveyFrame
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import escape_mnemonics
from napari_mrfseg.gui.widgets.file_menus import MenuButton
from napari_mrfseg.io.vectors.reading import VectorDataset, list_layer_fields
from napari_mrfseg.jobs.batch.api import FrameResult

POLYGON_FILTER = "Polygons (*.gpkg *.geojson *.json *.shp *.zip);;All (*)"
FRAME_HEADERS = ("Frame", "Painted", "Doubt")
MAX_COVER_ROWS = 2000  # displayed; exports have all rows
MAX_BUTTON_TEXT_LENGTH = 30


class _ReadOnlyTable(QTableWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)


class FrameTable(_ReadOnlyTable):
    """One row per frame, in the order of `SurveyController.rank_frames`.

    Attributes
    ----------
    frames : list of SurveyFrame
        By row.
    """

    def __init__(self, controller: SurveyController) -> None:
        super().__init__()
        self._controller = controller
        self.frames: list[SurveyFrame] = []
        self.setColumnCount(len(FRAME_HEADERS))
        self.setHorizontalHeaderLabels(FRAME_HEADERS)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.setToolTip("Click a frame to open it. Paint next where doubt is highest.")

    def refresh(self) -> None:
        """Rebuild the rows, and select that of the open frame."""
        self.frames = self._controller.rank_frames()
        self.setRowCount(len(self.frames))
        for row, frame in enumerate(self.frames):
            result = frame.batch_result
            tooltip = _create_tooltip((result and result.error) or str(frame.path))
            annotated_text = "yes" if self._controller.is_annotated(frame) else ""
            for column, text in enumerate((frame.name, annotated_text, _format_error_rate(result))):
                item = QTableWidgetItem(text)
                item.setToolTip(tooltip)
                self.setItem(row, column, item)
        if current_frame := self._controller.current_frame:
            self.selectRow(self.frames.index(current_frame))


class CoverTable(_ReadOnlyTable):
    """The area of each class: the total, then the plots, then the frames."""

    def __init__(self) -> None:
        super().__init__()
        self._cover: ZonalStatistics | None = None

    def set_cover(self, cover: ZonalStatistics | None) -> None:
        """Show `cover`, or an empty table."""
        if cover is self._cover:
            return
        self._cover = cover
        # The columns are kind, name, the areas and percentages, error rate and note.
        header, *rows = cover.rows() if cover else [[]]
        rows = sorted(rows, key=lambda row: row[0] not in ("total", "plot"))[:MAX_COVER_ROWS]
        labels = ["", *header[2:-2]]
        self.setColumnCount(len(labels))
        self.setHorizontalHeaderLabels(labels)
        self.setRowCount(len(rows))
        for row, (kind, name, *values, _error_rate, note) in enumerate(rows):
            name_item = QTableWidgetItem(f"Plot {name}" if kind == "plot" else name)
            name_item.setToolTip(_create_tooltip(str(note or "")))
            self.setItem(row, 0, name_item)
            for column, value in enumerate(values, 1):
                item = QTableWidgetItem(_format_number(value))
                item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
                self.setItem(row, column, item)
        self.resizeColumnsToContents()


class PolygonButton(MenuButton):
    """A menu that calls `on_select` with None, the polygons of a file, or a Shapes layer."""

    def __init__(
        self, dock: Dock, tooltip: str, on_select: Callable[[PolygonSource | None], None]
    ) -> None:
        super().__init__(dock, "", tooltip)
        self._on_select = on_select
        self.menu().aboutToShow.connect(self._populate_menu)

    def set_source(self, source: PolygonSource | None) -> None:
        """Show the name of `source` on the button."""
        if source is None:
            self.setText("None")
            return
        name = Path(str(getattr(source, "name", source))).name
        self.setText(escape_mnemonics(name[-MAX_BUTTON_TEXT_LENGTH:]))

    def _populate_menu(self) -> None:
        self.menu().clear()
        self.add_command("None", partial(self._on_select, None))
        self.add_command("A file…", self._select_file)
        for layer in self._workspace.get_input_layers("shapes"):
            self.add_command(escape_mnemonics(layer.name), partial(self._on_select, layer))

    def _select_file(self) -> None:
        if not (path := self.ask_open_path("Polygons", POLYGON_FILTER)):
            return
        layer_names = list(list_layer_fields(path))
        layer_name = None
        if len(layer_names) > 1:
            layer_name, is_accepted = QInputDialog.getItem(
                self, "Polygons", "Layer:", layer_names, editable=False
            )
            if not is_accepted:
                return
        self._on_select(VectorDataset.from_polygons(path, layer_name))


def _create_tooltip(text: str) -> str:
    """Return rich text that wraps and shows `text` literally, or "" for no tooltip."""
    return f"<p>{escape(text)}</p>" if text else ""


def _format_error_rate(result: FrameResult | None) -> str:
    if result is None:
        return ""
    if result.error:
        return "failed"
    return f"{result.expected_error_rate:.1%}" if result.expected_error_rate else "none"


def _format_number(value: object) -> str:
    if not isinstance(value, int | float) or math.isnan(value):
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    decimals = 4 if 0 < value < 1 else 2
    return f"{value:,.{decimals}f}"
