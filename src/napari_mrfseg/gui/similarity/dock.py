"""The Similarity dock: rank the shapes on an image by their texture distance from one of them."""

from functools import partial
from typing import Any, cast, override

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, SpinBox
from magicgui.widgets.bases import BaseValueWidget
from napari.components import ViewerModel
from qtpy.compat import getsavefilename
from qtpy.QtCore import QEvent, QSize
from qtpy.QtWidgets import QLineEdit, QTabWidget

from napari_mrfseg.gui.similarity.controller import SimilarityController
from napari_mrfseg.gui.similarity.table_updater import OptionChanges
from napari_mrfseg.gui.similarity.views import MatrixView, NearestView
from napari_mrfseg.gui.widgets.base import Dock, StatusLine
from napari_mrfseg.gui.widgets.controls import (
    LayerComboBox,
    create_collapsible,
    create_form,
    create_label,
    create_row,
    set_optional_text,
    set_value_silently,
)
from napari_mrfseg.gui.widgets.scrolling import scroll_into_view
from napari_mrfseg.similarity.options import DISTANCES, MAX_MOMENT, MEASURES

PREFERRED_WIDTH = 350  # in screen pixels


class SimilarityDock(Dock):
    """The widgets of a `SimilarityController`.

    Attributes
    ----------
    settings : dict of str to magicgui widget
        The controls of the fields of `SimilarityOptions`, by field name, except `epsilon`.
    """

    title = "Similarity"
    preferred_height = 520

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.controller = SimilarityController(napari_viewer)
        self.task_runner = self.controller
        self._build_settings()
        self._build_views()
        self._build_footer()
        self.subscribe(self.controller.changed, self._refresh)
        self.subscribe(self.workspace.changed, self._refresh_layer_boxes)  # covers renaming
        self.subscribe(self.controller.status_changed, self._refresh_stop_button)

    def on_close(self) -> None:
        """Cancel all tasks, and restore the Shapes layer."""
        self.controller.close()

    @override
    def sizeHint(self) -> QSize:
        """Return the preferred size."""
        return QSize(PREFERRED_WIDTH, self.preferred_height)

    @override
    def event(self, event: QEvent) -> bool:
        """Reopen the controller when the widget is docked."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is not None:
            self.controller.open()
            # Below other docks, napari gives this one only a few lines.
            scroll_into_view(self._scroll_area.widget())
        return super().event(event)

    def _build_settings(self) -> None:
        controller = self.controller
        self.image = LayerComboBox(controller.select_layer, "Open an image first")
        self.shapes = LayerComboBox(controller.select_layer, "Add a Shapes layer")
        self.settings: dict[str, BaseValueWidget[Any]] = {
            "ignore_orientation": CheckBox(
                text="Ignore orientation", tooltip="For fields ploughed in different directions."
            ),
            "measure": ComboBox(choices=MEASURES, tooltip="'paper' is exact, but weak on photos."),
            "order": SpinBox(min=1, max=8, tooltip="Directions in each of the paper's chains."),
            "moment": FloatSpinBox(min=0, max=MAX_MOMENT, step=1, tooltip="The lengths' power."),
            "distance": ComboBox(choices=DISTANCES, tooltip="How two vectors are compared."),
        }
        for name, control in self.settings.items():
            control.changed.connect(partial(self._set_option, name))
        self.epsilon = QLineEdit(placeholderText="from the image")
        self.epsilon.setToolTip("Neighbours that differ by less are linked.")
        self.epsilon.editingFinished.connect(
            lambda: self.run_command(partial(controller.set_epsilon_text, self.epsilon.text()))
        )
        measure_controls = {
            name.capitalize(): self.settings[name].native
            for name in ("measure", "order", "moment", "distance")
        }
        measure_form = create_form(measure_controls | {"Epsilon": self.epsilon})
        self.body.addWidget(create_form({"Image": self.image, "Shapes": self.shapes}))
        self.body.addWidget(self.settings["ignore_orientation"].native)
        self.body.addWidget(
            create_collapsible("More settings", measure_form, "How textures are compared.")
        )

    def _build_views(self) -> None:
        self.hint = create_label()
        self.nearest = NearestView(self._select_reference)
        self.matrix = MatrixView(self._select_reference)
        self.tabs = QTabWidget()
        self.tabs.setMinimumHeight(170)
        self.tabs.addTab(self.nearest, "Three nearest")
        self.tabs.addTab(self.matrix, "All distances")
        self.body.addWidget(self.hint)
        self.body.addWidget(self.tabs, 1)

    def _build_footer(self) -> None:
        controller = self.controller
        self.status = StatusLine(self)
        self.annotate_button = self.create_button(
            "Annotate",
            "Mark each shape with its distance from the selected one.",
            controller.annotate_shapes,
        )
        self.clear_button = self.create_button(
            "Clear", "Bring back your text and colours.", controller.clear_annotations
        )
        self.export_button = self.create_button(
            "Export CSV", "Save the table on show.", self._export_table
        )
        self.heat_map_button = self.create_button(
            "Find more like this",
            "Map the distance from the reference everywhere.",
            controller.compute_heat_map,
        )
        self.stop_button = self.create_button("Stop", "Stop the heat map.", controller.stop)
        self.footer.addWidget(self.status)
        self.footer.addLayout(
            create_row(self.annotate_button, self.clear_button, self.export_button)
        )
        self.footer.addLayout(create_row(self.heat_map_button, self.stop_button))

    def _select_reference(self, index: int) -> None:
        self.run_command(partial(self.controller.select_reference, index))

    def _set_option(self, name: str, value: str | float) -> None:
        changes = cast(OptionChanges, {name: value})
        self.run_command(lambda: self.controller.configure(**changes))

    def _export_table(self) -> None:
        if self.tabs.currentWidget() is self.nearest:
            file_name = "nearest.csv"
            export = self.controller.export_nearest
        else:
            file_name = "distances.csv"
            export = self.controller.export_matrix
        path, _ = getsavefilename(self, "Export the table", file_name, "CSV (*.csv)")
        if path:
            export(path)

    def _refresh(self) -> None:
        controller = self.controller
        options = controller.options
        self._refresh_layer_boxes()
        for name, control in self.settings.items():
            set_value_silently(control, getattr(options, name))
        for name in ("order", "moment"):
            self.settings[name].enabled = options.measure == "paper"
        if not self.epsilon.hasFocus():
            self.epsilon.setText(str(options.epsilon or ""))
        if controller.table or not controller.running:  # keep the last table during an update
            self.nearest.set_table(controller.table, controller.reference_index)
            self.matrix.set_table(controller.table, controller.reference_index)
        set_optional_text(self.hint, controller.get_hint())
        self.clear_button.setEnabled(controller.is_annotated)

    def _refresh_layer_boxes(self) -> None:
        controller = self.controller
        self.image.set_layers(controller.list_user_layers("image"), controller.image)
        self.shapes.set_layers(controller.list_user_layers("shapes"), controller.shapes)

    def _refresh_stop_button(self) -> None:
        self.stop_button.setEnabled(self.controller.is_computing_heat_map)
