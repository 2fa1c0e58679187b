"""The state and the commands behind the Similarity dock. It uses no widgets."""

from napari.components import ViewerModel
from napari.layers import Shapes
from napari.utils.events import Event

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.similarity.annotations import ShapeAnnotations
from napari_mrfseg.gui.similarity.heat_map import HeatMapLayer
from napari_mrfseg.gui.similarity.table_updater import TABLE_TASK, Connection, DistanceTableUpdater
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.images.layers import take_snapshot
from napari_mrfseg.io.tables import write_csv, write_distance_matrix
from napari_mrfseg.validation import validate_integer

HEAT_MAP_TASK = "heat map"


class SimilarityController(DistanceTableUpdater):
    """Adds a reference shape, with its annotations and heat map, and exports the table.

    The Shapes layer is not modified until a shape is selected or `annotate_shapes` is called.

    Attributes
    ----------
    reference_index : int or None
        The index of the shape from which distances are displayed.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self.reference_index: int | None = None
        self._annotations: ShapeAnnotations | None = None
        self._heat_map_layer = HeatMapLayer()
        self._is_annotation_enabled = True
        self._is_removing_shapes = False
        super().__init__(viewer)

    @property
    def is_computing_heat_map(self) -> bool:
        """Whether the task of `compute_heat_map` is running."""
        return self.is_task_active(HEAT_MAP_TASK)

    @property
    def is_annotated(self) -> bool:
        """Whether the Shapes layer shows distances."""
        return self._annotations is not None

    def get_hint(self) -> str:
        """Return the user's next step, or ""."""
        if self.shapes is None or self.shapes.nshapes < 2:
            return "Draw a rectangle, an ellipse or a polygon on each field to compare."
        if self.reference_index is None:
            return "Select a shape, on the canvas or below, to compare the others with it."
        if self.table and (note := self.table.notes[self.reference_index]):
            return f"The reference is {note}. Select another shape."
        return ""

    def set_epsilon_text(self, text: str) -> None:
        """Set the option `epsilon` from typed text. Empty text estimates it from the image."""
        text = text.strip()
        try:
            epsilon = float(text) if text else None
        except ValueError as error:
            raise InputError(f"Epsilon is {text!r}. Give a number, or leave it empty.") from error
        if epsilon != self.options.epsilon:
            self.configure(epsilon=epsilon)

    def select_reference(self, index: int) -> None:
        """Select the shape at `index` on the canvas, make it the reference, and annotate."""
        shapes = self._require_shapes()
        self.reference_index = validate_integer("The shape's index", index, 0, shapes.nshapes - 1)
        self._workspace.viewer.layers.selection.active = shapes
        shapes.mode = "select"
        shapes.selected_data = {self.reference_index}
        self._is_annotation_enabled = True
        self._refresh_display()

    def annotate_shapes(self) -> None:
        """Annotate from the selected shape, or else from the last reference or the first shape."""
        selected_indices = self._require_shapes().selected_data
        self.select_reference(min(selected_indices, default=self.reference_index or 0))

    def clear_annotations(self) -> None:
        """Restore the Shapes layer, until `annotate_shapes` or `select_reference` is called."""
        self._is_annotation_enabled = False
        self._remove_annotations()
        self.changed.emit()

    def compute_heat_map(self) -> None:
        """Start computing the distance from the reference to every location in the image."""
        shapes = self._require_shapes()
        index = self.reference_index
        if index is None:
            index = min(shapes.selected_data, default=None)
        if index is None:
            raise InputError("There is no reference. Select a shape first.")
        comparison = self._get_comparison()
        image = self.image
        snapshot = take_snapshot(shapes)
        region_id = index + 1

        def compute_distances(task: BackgroundTask) -> None:
            distances = comparison.compute_heat_map(snapshot, index, task.report_progress)
            task.post_callback(
                "heat map",
                lambda: self._heat_map_layer.show_distances(
                    self._workspace.viewer, image, distances, region_id=region_id
                ),
            )
            task.report_progress(f"The brightest places are the most like shape {region_id}.", 1)

        self._start_task(HEAT_MAP_TASK, compute_distances)

    def stop(self) -> None:
        """Cancel the heat map."""
        self._cancel_tasks(HEAT_MAP_TASK)
        self.set_status("Stopped.")

    def export_nearest(self, path: PathLike) -> None:
        """Write each shape's three nearest shapes, and the user's features, as CSV."""
        table = self._require_table()
        added_columns = self._annotations.columns if self._annotations else []
        features = self._require_shapes().features.drop(columns=added_columns, errors="ignore")
        columns = features.astype(object).where(features.notna(), None).to_dict("list")
        write_csv(path, table.get_nearest_rows(columns))
        self.set_status(f"Saved {path}")

    def export_matrix(self, path: PathLike) -> None:
        """Write the distances between all shapes as CSV."""
        write_distance_matrix(path, self._require_table())
        self.set_status(f"Saved {path}")

    def close(self) -> None:
        """Cancel all tasks, restore the Shapes layer, and disconnect from the layers."""
        self._cancel_tasks(HEAT_MAP_TASK)
        self._remove_annotations()
        super().close()

    def _release_shapes(self) -> None:
        self._remove_annotations()
        self.reference_index = None
        self._is_annotation_enabled = True

    def _list_shapes_connections(self, shapes: Shapes) -> list[Connection]:
        selection_changed = shapes.selected_data.events.items_changed
        connections = super()._list_shapes_connections(shapes)
        return [*connections, (selection_changed, self._on_selection_changed)]

    def _reset_measurements(self, _event: Event | None = None) -> None:
        self._cancel_tasks(HEAT_MAP_TASK)
        self._heat_map_layer.copy_transform(self.image)
        super()._reset_measurements()

    def _update_table(self, _event: Event | None = None) -> None:
        if self.shapes is None or (self.reference_index or 0) >= self.shapes.nshapes:
            self.reference_index = None
        super()._update_table()

    def _refresh_display(self) -> None:
        table = self.table
        if self.reference_index is None or self.image is None or self.shapes is None:
            self._remove_annotations()
        # The counts differ while a shape is being drawn. Finishing it triggers a new table.
        elif self._is_annotation_enabled and table and len(table.region_ids) == self.shapes.nshapes:
            self._annotations = self._annotations or ShapeAnnotations(self.shapes)
            self._annotations.show_distances(table, self.reference_index)
        super()._refresh_display()

    def _remove_annotations(self) -> None:
        if annotations := self._annotations:
            self._annotations = None
            annotations.restore_layer()

    def _on_task_end(self, name: str, error: Exception | None) -> None:
        if error and name == TABLE_TASK:  # the displayed distances are stale
            self._remove_annotations()
            self.changed.emit()
        super()._on_task_end(name, error)

    def _on_shapes_edited(self, event: Event) -> None:
        self._is_removing_shapes = event.action == "removing"
        if event.action == "removed":
            removed_indices = event.data_indices
            if self._annotations:
                self._annotations.unregister_shapes(removed_indices)
            if (previous := self.reference_index) is not None:
                shift = sum(index < previous for index in removed_indices)
                self.reference_index = None if previous in removed_indices else previous - shift
        super()._on_shapes_edited(event)

    def _on_selection_changed(self, *_: object) -> None:
        if self._annotations:
            self._annotations.preserve_current_colours()
        # napari also selects a shape while it is drawn, and renumbers the selection on removal.
        if self.shapes is None or self.shapes.mode.startswith("add_") or self._is_removing_shapes:
            return
        selected_indices = list(self.shapes.selected_data)
        if len(selected_indices) == 1 and selected_indices[0] != self.reference_index:
            self.reference_index = int(selected_indices[0])
            self._refresh_display()
