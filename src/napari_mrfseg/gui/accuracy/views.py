"""The Accuracy dock's answer buttons and report."""

from functools import partial
from typing import override

from qtpy.QtCore import QByteArray, QRectF, Qt
from qtpy.QtGui import QPainter, QPaintEvent
from qtpy.QtSvg import QSvgRenderer
from qtpy.QtWidgets import (
    QHeaderView,
    QPushButton,
    QTableWidget,
    QTableWidgetItem,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from napari_mrfseg.assessment.estimators import OTHER_CLASS_ENTRY
from napari_mrfseg.assessment.report.plot import SVG_HEIGHT, SVG_WIDTH, render_reliability_svg
from napari_mrfseg.assessment.report.tables import (
    TextTable,
    format_accuracy_table,
    format_area_table,
    format_confusion_table,
)
from napari_mrfseg.assessment.result import Assessment, Reliability
from napari_mrfseg.assessment.sampling import OTHER_CLASS, SKIPPED
from napari_mrfseg.gui.accuracy.controller import AccuracyController
from napari_mrfseg.gui.accuracy.labelling import BACK_KEY, CLASS_KEYS, OTHER_KEY, SKIP_KEY
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import (
    create_column,
    create_label,
    create_row,
    create_swatch,
    escape_mnemonics,
)
from napari_mrfseg.legend import LegendEntry

SWATCH_SIZE = 12  # in screen pixels
REPORT_TABLE_TITLES = ("Classes", "Areas", "Confusion")


class AnswerPanel(QWidget):
    """The question about the displayed point, and one button per answer.

    Attributes
    ----------
    answer_buttons : dict of int to QPushButton
        By class ID, including `OTHER_CLASS`.
    """

    def __init__(self, dock: Dock, controller: AccuracyController) -> None:
        super().__init__()
        self._dock = dock
        self._controller = controller
        self._legend: dict[int, LegendEntry] = {}  # of `answer_buttons`
        self._button_layout = QVBoxLayout()
        self.answer_buttons: dict[int, QPushButton] = {}
        self.question = create_label()
        self.recorded_answer = create_label()
        self.back_button = dock.create_button(
            f"Back  [ {BACK_KEY} ]", "The point before.", controller.show_previous_point
        )
        self.skip_button = dock.create_button(
            f"Skip  [ {SKIP_KEY} ]",
            "Only if you cannot tell: skips can bias the result.",
            controller.skip_point,
        )
        self.pause_button = dock.create_button(
            "Pause", "Show the map again. Answers are kept.", controller.pause_labelling
        )
        layout = create_column(
            self,
            self.question,
            self._button_layout,
            create_row(self.back_button, self.skip_button, self.pause_button),
            self.recorded_answer,
        )
        layout.addStretch()

    def refresh(self) -> None:
        """Show the controller's current point, or hide the panel if it is not labelling."""
        controller = self._controller
        self.setVisible(controller.is_labelling)
        if not controller.is_labelling or (sample := controller.sample) is None:
            return
        legend = controller.answer_legend | {OTHER_CLASS: OTHER_CLASS_ENTRY}
        if legend != self._legend:
            self._legend = legend
            self._rebuild_answer_buttons()
        self.question.setText(
            f"Point {controller.point_index + 1} of {len(sample.points)}: "
            "what is at the centre of the cross?"
        )
        texts = {class_id: f"Your answer: {entry.name}" for class_id, entry in legend.items()}
        texts[SKIPPED] = "You skipped this point."
        self.recorded_answer.setText(texts.get(sample.answers[controller.point_index], ""))

    def _rebuild_answer_buttons(self) -> None:
        for button in self.answer_buttons.values():
            button.hide()
            button.deleteLater()
        self.answer_buttons = {}
        keys = dict(zip(self._legend, CLASS_KEYS, strict=False)) | {OTHER_CLASS: OTHER_KEY}
        for class_id, entry in self._legend.items():
            key_prefix = f"[ {keys[class_id]} ]  " if class_id in keys else ""
            button = self._dock.create_button(
                key_prefix + escape_mnemonics(entry.name),
                "",
                partial(self._controller.answer_point, class_id),
            )
            button.setIcon(create_swatch(entry.colour, SWATCH_SIZE))
            button.setStyleSheet("text-align: left")
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Space must pan, not press the button
            self._button_layout.addWidget(button)
            self.answer_buttons[class_id] = button


class ReportView(QWidget):
    """The summary, the tables and the reliability diagram of an assessment."""

    def __init__(self) -> None:
        super().__init__()
        self._assessment: Assessment | None = None
        self.summary = create_label()
        self.notes = create_label()
        self.tabs = QTabWidget()
        self.tabs.setMinimumHeight(230)
        self.tables = {title: QTableWidget() for title in REPORT_TABLE_TITLES}
        for title, table in self.tables.items():
            table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
            table.verticalHeader().hide()
            for header in (table.horizontalHeader(), table.verticalHeader()):
                header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
            self.tabs.addTab(table, title)
        self.plot = _ReliabilityPlot()
        self.tabs.addTab(self.plot, "Reliability")
        layout = create_column(self, self.summary, self.tabs, self.notes)
        layout.setStretchFactor(self.tabs, 1)

    def set_assessment(self, assessment: Assessment | None) -> None:
        """Show `assessment`, or hide the view if it is None."""
        self.setVisible(assessment is not None)
        if assessment is None or assessment is self._assessment:
            return
        self._assessment = assessment
        self.summary.setText(assessment.summary)
        self.notes.setText(" ".join(assessment.notes))
        self.tabs.setTabEnabled(self.tabs.indexOf(self.plot), assessment.reliability is not None)
        self.plot.reliability = assessment.reliability
        self.plot.update()
        colours = [assessment.legend[class_id].colour for class_id in assessment.classes]
        _fill_table(self.tables["Classes"], format_accuracy_table(assessment), colours)
        _fill_table(self.tables["Areas"], format_area_table(assessment), colours)
        _fill_table(self.tables["Confusion"], format_confusion_table(assessment), colours)


class _ReliabilityPlot(QWidget):
    reliability: Reliability | None = None

    @override
    def paintEvent(self, _event: QPaintEvent) -> None:
        if self.reliability is None:
            return
        text_colour = self.palette().color(self.foregroundRole()).name()
        svg = render_reliability_svg(self.reliability, text_colour)
        scale = min(self.width() / SVG_WIDTH, self.height() / SVG_HEIGHT)
        left = (self.width() - SVG_WIDTH * scale) / 2
        bounds = QRectF(left, 0, SVG_WIDTH * scale, SVG_HEIGHT * scale)
        painter = QPainter(self)
        QSvgRenderer(QByteArray(svg.encode())).render(painter, bounds)
        painter.end()


def _fill_table(table: QTableWidget, text_table: TextTable, colours: list[str]) -> None:
    """Fill `table` from a header and one row per class, which starts with the class's name."""
    header, *rows = text_table
    table.setRowCount(len(rows))
    table.setColumnCount(len(header))
    table.setHorizontalHeaderLabels(header)
    for row, (colour, (name, *cells)) in enumerate(zip(colours, rows, strict=True)):
        table.setItem(row, 0, QTableWidgetItem(create_swatch(colour, SWATCH_SIZE), name))
        for column, text in enumerate(cells, 1):
            item = QTableWidgetItem(text)
            item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
            item.setToolTip("Estimate, and its 95% interval" if "\n" in text else "")
            table.setItem(row, column, item)
