"""The Survey dock: step through frames, map them all, and tabulate their cover."""

from functools import partial

from napari.components import ViewerModel
from qtpy.QtWidgets import (
    QCheckBox,
    QDockWidget,
    QDoubleSpinBox,
    QFileDialog,
    QLayout,
    QLineEdit,
    QSpinBox,
    QTabWidget,
    QWidget,
)
from superqt.utils import signals_blocked

from napari_mrfseg.geo.raster_paths import RASTER_SUFFIXES
from napari_mrfseg.gui.plugin import PLUGIN_NAME
from napari_mrfseg.gui.survey.controller import survey
from napari_mrfseg.gui.survey.views import CoverTable, FrameTable, PolygonButton
from napari_mrfseg.gui.widgets.base import Dock, StatusLine
from napari_mrfseg.gui.widgets.controls import create_column, create_form, create_label, create_row
from napari_mrfseg.gui.widgets.file_menus import MenuButton, ask_confirmation
from napari_mrfseg.jobs.batch.api import OutputExistsError

PAGE_MARGINS = (2, 4, 2, 2)


class SurveyDock(Dock):
    """The widgets of a `SurveyController`."""

    title = "Survey"
    preferred_height = 430

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.controller = survey(napari_viewer)
        self.task_runner = self.controller
        self.tabs = QTabWidget()
        self.tabs.addTab(self._create_frames_page(), "Frames")
        self.tabs.addTab(self._create_area_page(), "Ground")
        self.tabs.addTab(self._create_cover_page(), "Cover")
        self.body.addWidget(self.tabs)
        self._build_footer()
        self.subscribe(self.controller.changed, self._refresh)
        self.subscribe(self.controller.status_changed, self._refresh_buttons)

    def on_close(self) -> None:
        """Cancel the running command."""
        self.controller.stop()

    def _arrange_docks(self) -> None:
        if isinstance(self.parent(), QDockWidget):
            for title in ("Textures", "Segment"):
                self.workspace.viewer.window.add_plugin_dock_widget(PLUGIN_NAME, title)
            self._tabify_with_segment_dock()

    def _create_frames_page(self) -> QWidget:
        self.hint = create_label("Add a folder of frames. Paint on a few; one model maps them all.")
        self.frame_table = FrameTable(self.controller)
        self.frame_table.cellClicked.connect(lambda row, _column: self._open_row(row))
        self.add_button = MenuButton(self, "Add", "Add frames, or take one off the list.")
        self.add_button.add_command("A folder…", self._add_directory)
        self.add_button.add_command("Files…", self._add_files)
        self.add_button.menu().addSeparator()
        self.add_button.add_command("Remove the open frame", self._remove_open_frame)
        self.add_button.add_command("Remove the frames that failed", self._remove_failed_frames)
        self.previous_button = self.create_button(
            "Previous", "The frame above.", partial(self._open_adjacent_row, -1)
        )
        self.next_button = self.create_button(
            "Next", "The frame below.", partial(self._open_adjacent_row, 1)
        )
        buttons = create_row(self.add_button, self.previous_button, self.next_button)
        return _create_page(self.hint, self.frame_table, buttons)

    def _create_area_page(self) -> QWidget:
        workspace = self.workspace
        controller = self.controller
        self.border = QCheckBox("Leave out a black border")
        self.border.setToolTip("A scan's border is found on each frame, and gets no label.")
        self.border.clicked.connect(lambda is_checked: workspace.configure(border=is_checked))
        self.illumination = QCheckBox("Even out the light")
        self.illumination.setToolTip("Bring each frame's exposure and dark corners to the model's.")
        self.illumination.clicked.connect(lambda is_checked: controller.configure(light=is_checked))
        self.margin = QSpinBox(maximum=1_000_000, suffix=" pixels", keyboardTracking=False)
        self.margin.setToolTip("Left out at each edge of every frame.")
        self.margin.valueChanged.connect(lambda margin: workspace.configure(margin=margin))
        self.nodata = QLineEdit(placeholderText="none")
        self.nodata.setToolTip("Stored values that mark missing pixels, separated by spaces.")
        self.nodata.editingFinished.connect(
            lambda: self.run_command(partial(controller.set_nodata_text, self.nodata.text()))
        )
        self.boundary = PolygonButton(
            self,
            "Only the ground inside these polygons is mapped.",
            lambda source: controller.configure(boundary=source),
        )
        controls = {"Margin": self.margin, "No data": self.nodata, "Boundary": self.boundary}
        page = _create_page(self.border, self.illumination, create_form(controls))
        page.layout().addStretch()
        return page

    def _create_cover_page(self) -> QWidget:
        controller = self.controller
        self.pixel_size = QDoubleSpinBox(
            decimals=4, maximum=1e4, singleStep=0.1, suffix=" m", keyboardTracking=False
        )
        self.pixel_size.setSpecialValueText("from the CRS")
        self.pixel_size.setToolTip("A pixel's side on the ground, for frames with no CRS.")
        self.pixel_size.valueChanged.connect(
            lambda size: controller.configure(pixel_size=size or None)
        )
        self.plots = PolygonButton(self, "Each polygon gets a row.", controller.set_plots)
        self.cover_table = CoverTable()
        self.measure_button = self.create_button(
            "Measure this map",
            "Tabulate the map that Run made of the open image.",
            controller.measure,
        )
        self.export_button = MenuButton(self, "Export", "Save the table.")
        self.export_button.add_command("Table as CSV…", partial(self._export, "CSV (*.csv)"))
        self.export_button.add_command(
            "Plots as GeoPackage…", partial(self._export, "GeoPackage (*.gpkg)")
        )
        return _create_page(
            create_form({"Pixel size": self.pixel_size, "Plots": self.plots}),
            self.cover_table,
            create_row(self.measure_button, self.export_button),
        )

    def _build_footer(self) -> None:
        controller = self.controller
        self.status = StatusLine(self)
        self.run_button = self.create_button(
            "Map all frames…",
            "Learn from all strokes, and map each frame into a folder.",
            self._start_batch,
        )
        self.stop_button = self.create_button("Stop", "Finished frames are kept.", controller.stop)
        self.replace_button = self.create_button(
            "Replace the earlier maps",
            "Map again, over the files in that folder.",
            lambda: controller.run(controller.output_directory or "", overwrite=True),
        )
        self.footer.addWidget(self.status)
        self.footer.addWidget(self.replace_button)
        self.footer.addLayout(create_row(self.run_button, self.stop_button))

    def _start_batch(self) -> None:
        initial = self.controller.output_directory or self.controller.frames[0].path.parent
        title = "The folder for the maps"
        if output_directory := QFileDialog.getExistingDirectory(self, title, str(initial)):
            self.controller.run(output_directory)

    def _add_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "The folder of frames"):
            self.controller.add(directory)

    def _add_files(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in RASTER_SUFFIXES)
        paths, _ = QFileDialog.getOpenFileNames(self, "Frames", "", f"Images ({patterns});;All (*)")
        if paths:
            self.controller.add(paths)

    def _remove_open_frame(self) -> None:
        if frame := self.controller.current_frame:
            self.controller.remove(frame)

    def _remove_failed_frames(self) -> None:
        frames = self.controller.find_failed_frames()
        loses_work = any(frame.image is None and frame.saved.has_user_data for frame in frames)
        question = "Their strokes and corrections go too. Remove?"
        if not loses_work or ask_confirmation(self, "Remove frames", question):
            for frame in frames:
                self.controller.remove(frame)

    def _open_row(self, row: int) -> None:
        frame = self.frame_table.frames[row]
        if frame is not self.controller.current_frame:
            self.run_command(partial(self.controller.show, frame))

    def _open_adjacent_row(self, offset: int) -> None:
        # Count from the selected row, not the open frame, so that an unreadable frame is passed.
        row = (self.frame_table.currentRow() + offset) % len(self.frame_table.frames)
        self._open_row(row)  # this refreshes the table, which selects the open frame
        self.frame_table.selectRow(row)

    def _export(self, file_filter: str) -> None:
        if path := self.export_button.ask_save_path("Export the cover", "-cover", file_filter):
            self.controller.export(path)

    def _refresh(self) -> None:
        controller = self.controller
        settings = self.workspace.settings
        area_of_interest = controller.area_of_interest
        self.hint.setVisible(not controller.frames)
        self.frame_table.refresh()
        self.border.setChecked(settings.border)
        self.illumination.setChecked(self.workspace.light)
        with signals_blocked(self.margin), signals_blocked(self.pixel_size):
            self.margin.setValue(settings.margin)
            self.pixel_size.setValue(area_of_interest.pixel_size or 0)
        if not self.nodata.hasFocus():
            values = area_of_interest.nodata_values
            self.nodata.setText(" ".join(f"{value:.17g}" for value in values))
        self.boundary.set_source(area_of_interest.boundary)
        self.plots.set_source(controller.plots)
        self.cover_table.set_cover(controller.cover)
        self._refresh_buttons()

    def _refresh_buttons(self) -> None:
        controller = self.controller
        self.stop_button.setEnabled(controller.running)
        # Each of these controls would cancel a running batch.
        is_enabled = bool(controller.frames) and not controller.is_batch_running
        for control in (self.run_button, self.previous_button, self.next_button, self.frame_table):
            control.setEnabled(is_enabled)
        self.replace_button.setVisible(isinstance(controller.status.error, OutputExistsError))


def _create_page(*items: QWidget | QLayout) -> QWidget:
    page = QWidget()
    create_column(page, *items, margins=PAGE_MARGINS)
    return page
