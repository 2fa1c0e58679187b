"""The Accuracy dock: assess a map, and estimate the true area of each class."""

from functools import partial
from pathlib import Path

from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.compat import getopenfilename, getsavefilename
from qtpy.QtWidgets import QComboBox, QSpinBox, QTabWidget, QWidget
from superqt.utils import qdebounced

from napari_mrfseg.assessment.sampling import DEFAULT_POINT_COUNT, MAX_POINT_COUNT
from napari_mrfseg.gui.accuracy import autosave
from napari_mrfseg.gui.accuracy.controller import get_accuracy_controller
from napari_mrfseg.gui.accuracy.reference_selection import ReferenceField, ReferenceSelection
from napari_mrfseg.gui.accuracy.views import AnswerPanel, ReportView
from napari_mrfseg.gui.widgets.base import Dock, StatusLine
from napari_mrfseg.gui.widgets.controls import (
    LayerComboBox,
    create_column,
    create_form,
    create_label,
    create_row,
)
from napari_mrfseg.gui.widgets.file_menus import get_default_path
from napari_mrfseg.io.class_matching import find_class_field

CHECK_FILTER = "Checks (*.json)"
PAGE_MARGINS = (2, 4, 2, 4)
LAYOUT_DELAY_MS = 50  # until a newly shown report has its position
MAP_CHANGED_WARNING = (
    "⚠ The map has changed since these points were drawn. Your answers are kept and still "
    "count; but if they guided the change, draw new points."
)


class AccuracyDock(Dock):
    """The widgets of an `AccuracyController`."""

    title = "Accuracy"
    preferred_height = 480

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.controller = get_accuracy_controller(napari_viewer)
        self.task_runner = self.controller
        self._reference_selection = ReferenceSelection(self.workspace, self.controller)
        self._fields: list[ReferenceField] = []  # by index in `class_field`
        self._build_body()
        self._build_footer()
        self._schedule_scroll = qdebounced(
            self._scroll_to_report, timeout=LAYOUT_DELAY_MS, parent=self
        )
        self.subscribe(self.controller.changed, self._refresh)
        self.subscribe(self.controller.status_changed, self._refresh_stop_button)

    def on_close(self) -> None:
        """Pause labelling, and cancel the running command."""
        self.controller.stop()

    def _arrange_docks(self) -> None:
        self._tabify_with_segment_dock()

    def _build_body(self) -> None:
        self.map_layer = LayerComboBox(
            partial(setattr, self.controller, "map_layer"), "Run to make a map first"
        )
        self._map_form = create_form({"Map": self.map_layer})
        self.warning = create_label(MAP_CHANGED_WARNING)
        self.tabs = QTabWidget()
        self.tabs.addTab(self._create_sample_page(), "Check a sample")
        self.tabs.addTab(self._create_reference_page(), "Use a reference")
        self.answer_panel = AnswerPanel(self, self.controller)
        self.report = ReportView()
        for widget in (self._map_form, self.warning, self.tabs, self.answer_panel):
            self.body.addWidget(widget)
        self.body.addWidget(self.report, 100)
        self.body.addStretch(1)

    def _create_sample_page(self) -> QWidget:
        controller = self.controller
        self.sample_summary = create_label()
        self.point_count = QSpinBox(
            minimum=10, maximum=MAX_POINT_COUNT, singleStep=50, suffix=" points"
        )
        self.point_count.setValue(DEFAULT_POINT_COUNT)
        self.point_count.setToolTip("Four times the points give intervals half as wide.")
        self.draw_button = self.create_button(
            "Draw points",
            "Draw a random sample and check it. On the same map, your answers so far are kept.",
            lambda: controller.draw_sample(self.point_count.value()),
        )
        self.resume_button = self.create_button(
            "Continue", "Go on with the check.", controller.resume_labelling
        )
        self.report_button = self.create_button(
            "Report", "From the answers so far.", controller.assess_sample
        )
        self.save_button = self.create_button(
            "Save", "Save a copy of the points and answers.", self._save_sample
        )
        self.open_button = self.create_button(
            "Open", "Open a saved or earlier check.", self._open_sample
        )
        page = QWidget()
        create_column(
            page,
            self.sample_summary,
            create_row(self.point_count, self.draw_button),
            create_row(self.resume_button, self.report_button, self.save_button, self.open_button),
            margins=PAGE_MARGINS,
        )
        return page

    def _create_reference_page(self) -> QWidget:
        self.reference = LayerComboBox(self._select_reference, "Labels, Shapes or Points")
        self.class_field = QComboBox()
        self.class_field.setToolTip("The feature that holds each item's class number or name.")
        self.file_button = self.create_button(
            "From file", "A raster, or polygons or points.", self._open_reference
        )
        self.compare_button = self.create_button(
            "Compare", "Training pixels are left out.", self._start_comparison
        )
        page = QWidget()
        create_column(
            page,
            create_form({"Reference": self.reference, "Class field": self.class_field}),
            create_row(self.file_button, self.compare_button),
            margins=PAGE_MARGINS,
        )
        return page

    def _build_footer(self) -> None:
        self.status = StatusLine(self)
        self.html_button = self.create_button(
            "Export HTML", "One page with the map.", partial(self._export_report, "html")
        )
        self.csv_button = self.create_button(
            "Export CSV", "The figures by class.", partial(self._export_report, "csv")
        )
        self.stop_button = self.create_button("Stop", "Stop reading the map.", self.controller.stop)
        self.footer.addWidget(self.status)
        self.footer.addLayout(create_row(self.html_button, self.csv_button, self.stop_button))

    def _select_reference(self, reference: Layer | Path | None) -> None:
        self._reference_selection.reference = reference
        self._refresh()

    def _open_reference(self) -> None:
        path, _ = getopenfilename(self, "Open reference labels, polygons or points")
        if path:
            self._reference_selection.select_file(Path(path))
            self._refresh()

    def _start_comparison(self) -> None:
        index = self.class_field.currentIndex()
        self._reference_selection.start_comparison(self._fields[index] if index >= 0 else None)

    def _export_report(self, suffix: str) -> None:
        suggested_path = f"{get_default_path(self.workspace)}-accuracy.{suffix}"
        path, _ = getsavefilename(self, "Export", suggested_path, f"{suffix.upper()} (*.{suffix})")
        if path:
            self.controller.export_report(path)

    def _save_sample(self) -> None:
        suggested_path = f"{get_default_path(self.workspace)}-check.json"
        path, _ = getsavefilename(self, "Save the check", suggested_path, CHECK_FILTER)
        if path:
            self.controller.save_sample(path)

    def _open_sample(self) -> None:
        path, _ = getopenfilename(
            self, "Open a check", str(autosave.get_recovery_directory()), CHECK_FILTER
        )
        if path:
            self.controller.open_sample(path)

    def _refresh(self) -> None:
        controller = self.controller
        self.map_layer.set_layers(controller.list_map_layers(), controller.map_layer)
        self._refresh_reference_page()
        self._refresh_sample_page()
        for button in (self.html_button, self.csv_button):
            button.setEnabled(controller.assessment is not None)
        for widget in (self._map_form, self.tabs):
            widget.setVisible(not controller.is_labelling)
        self.warning.setVisible(bool(controller.has_map_changed))

        has_labelling_started = controller.is_labelling and self.answer_panel.isHidden()
        self.answer_panel.refresh()
        if has_labelling_started:
            self.answer_panel.setFocus()  # `point_count` would consume the answer keys

        was_report_hidden = self.report.isHidden()
        self.report.set_assessment(None if controller.is_labelling else controller.assessment)
        if was_report_hidden and not self.report.isHidden():
            self._schedule_scroll()

    def _refresh_sample_page(self) -> None:
        sample = self.controller.sample
        if sample is None:
            text = "Say what is at random points, one key each, to get accuracy and areas."
        else:
            text = f"{sample.is_answered.sum()} of {len(sample.points)} points answered."
        self.sample_summary.setText(text)
        for button in (self.resume_button, self.report_button, self.save_button):
            button.setEnabled(sample is not None)

    def _refresh_reference_page(self) -> None:
        selection = self._reference_selection
        candidates = selection.update_candidates()
        self.reference.set_layers(candidates, selection.reference)
        fields = selection.list_fields()
        if fields != self._fields:
            self._fields = fields
            default_name = find_class_field([field.name for field in fields])
            self.class_field.clear()
            self.class_field.addItems([field.text for field in fields])
            self.class_field.setCurrentIndex(self.class_field.findText(str(default_name)))
        self.class_field.setEnabled(bool(fields))

    def _refresh_stop_button(self) -> None:
        self.stop_button.setEnabled(self.controller.running)

    def _scroll_to_report(self) -> None:
        self._scroll_area.verticalScrollBar().setValue(self.report.y())
