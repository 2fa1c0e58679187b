"""Keep the distance table of an image and a Shapes layer up to date."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypedDict, Unpack

from napari.components import ViewerModel
from napari.layers import Image, Layer, Shapes
from napari.utils.events import Event, EventEmitter
from psygnal import Signal, SignalInstance

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import TaskRunner
from napari_mrfseg.gui.workspace import workspace
from napari_mrfseg.images.layers import get_layer_kind, take_snapshot
from napari_mrfseg.similarity.comparison import RegionComparison
from napari_mrfseg.similarity.options import SimilarityOptions
from napari_mrfseg.similarity.table import DistanceTable

type Connection = tuple[EventEmitter | SignalInstance, Callable[..., None]]

SHAPES_PURPOSE = "similarity"  # the key under which the workspace saves an image's shapes
TABLE_TASK = "table"


class OptionChanges(TypedDict, total=False):
    """Any of the fields of `SimilarityOptions`."""

    measure: str
    epsilon: float | None
    order: int
    moment: float
    distance: str
    ignore_orientation: bool


class DistanceTableUpdater(TaskRunner):
    """Recomputes `table` when its inputs change, from `open` until `close`. It modifies no layer.

    Attributes
    ----------
    image : Image or None
    shapes : Shapes or None
    table : DistanceTable or None
        None while it is being computed, or if the shapes cannot be measured.
    """

    changed = Signal()  # the layers, the options, the table or its display

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__("Similarity")
        self._workspace = workspace(viewer)
        self.image: Image | None = None
        self.shapes: Shapes | None = None
        self.table: DistanceTable | None = None
        self._comparison: RegionComparison | None = None  # caches the measured shapes
        self._measured_options = self.options
        self._measured_shape_count = 0  # of `table`, or of the table being computed
        self._last_seen_attachment: Shapes | None = None  # of the workspace's image
        self._last_attached_image: Image | None = None  # by `_attach_shapes`
        self._connections: list[Connection] = []
        self.open()

    @property
    def options(self) -> SimilarityOptions:
        """The measure, which the workspace holds and saves."""
        return self._workspace.similarity_options

    def list_user_layers(self, kind: str) -> list[Layer]:
        """Return the layers of `kind` that the plugin did not create, topmost first."""
        layers = self._workspace.get_input_layers(kind)
        return [layer for layer in layers if plugin_layers.get_role(layer) is None]

    def open(self) -> None:
        """Start following the viewer's layers, if not yet doing so."""
        if not self._connections:
            self._last_seen_attachment = self._get_attached_shapes(self._workspace.image)
            self._set_layers(self._workspace.image, self._last_seen_attachment)

    def close(self) -> None:
        """Cancel the computation, and disconnect from the layers."""
        self._cancel_tasks(TABLE_TASK)
        self._replace_connections([])
        self.image = None
        self.shapes = None
        self.table = None
        self._comparison = None

    def select_layer(self, layer_or_name: Layer | str) -> None:
        """Set `image` or `shapes`, by the type of the layer."""
        layer = self._workspace.get_layer(layer_or_name)
        match get_layer_kind(layer):
            case "shapes":
                self._set_layers(self.image, layer)
                if self.image is not None:
                    self._attach_shapes()
            case "image":
                attached = self._get_attached_shapes(layer)
                self._set_layers(layer, self.shapes if attached is None else attached)
            case kind:
                raise InputError(
                    f"Layer {layer.name!r} has type {kind!r}. Select an Image or a Shapes layer."
                )

    def configure(self, **changes: Unpack[OptionChanges]) -> None:
        """Change `options`. Selecting the multiscale measure resets `order` and `moment`."""
        if changes.get("measure") == "multiscale":
            changes.setdefault("order", SimilarityOptions.order)
            changes.setdefault("moment", SimilarityOptions.moment)
        self._measured_options = replace(self.options, **changes)
        self._workspace.similarity_options = self._measured_options
        self._reset_measurements()

    def wait(self) -> DistanceTable | None:
        """Block until all tasks have ended, raise their error if any, and return `table`."""
        self._wait_for_tasks()
        return self.table

    def _set_layers(self, image: Image | None, shapes: Shapes | None) -> None:
        """Use these layers. One that the viewer lacks is replaced by the topmost of its kind."""
        image = self._resolve_layer(image, "image")
        shapes = self._resolve_layer(shapes, "shapes")
        has_image_changed = image is not self.image
        have_shapes_changed = shapes is not self.shapes
        if have_shapes_changed:
            self._release_shapes()
        self.image = image
        self.shapes = shapes
        layer_events = self._workspace.viewer.layers.events
        connections: list[Connection] = [
            (layer_events.inserted, self._on_layer_list_changed),
            (layer_events.removed, self._on_layer_list_changed),
            (self._workspace.changed, self._on_workspace_changed),
        ]
        if image is not None:
            for name in (*plugin_layers.TRANSFORM_ATTRIBUTES, "data"):
                connections.append((getattr(image.events, name), self._reset_measurements))
        if shapes is not None:
            connections += self._list_shapes_connections(shapes)
        self._replace_connections(connections)
        if has_image_changed or image is None:
            self._reset_measurements()
        elif have_shapes_changed:
            self._update_table()
        self.changed.emit()

    def _resolve_layer(self, layer: Layer | None, kind: str) -> Layer | None:
        layers = self.list_user_layers(kind)
        return layer if layer in layers else next(iter(layers), None)

    def _release_shapes(self) -> None:
        """Let a subclass clean up before `shapes` is replaced."""

    def _list_shapes_connections(self, shapes: Shapes) -> list[Connection]:
        events = shapes.events
        return [
            *(
                (getattr(events, name), self._update_table)
                for name in plugin_layers.TRANSFORM_ATTRIBUTES
            ),
            (events.data, self._on_shapes_edited),
            (events.features, self._on_features_changed),
        ]

    def _replace_connections(self, connections: list[Connection]) -> None:
        for signal, slot in self._connections:
            signal.disconnect(slot)
        self._connections = connections
        for signal, slot in connections:
            signal.connect(slot)

    def _reset_measurements(self, _event: Event | None = None) -> None:
        """Measure all shapes again, because the pixels or the options have changed."""
        self._comparison = None
        self._measured_options = self.options
        self._update_table()

    def _update_table(self, _event: Event | None = None) -> None:
        self._cancel_tasks(TABLE_TASK)
        self._attach_unsaved_shapes()
        self.table = None
        self._measured_shape_count = 0 if self.shapes is None else self.shapes.nshapes
        if self.image is None or not self._measured_shape_count:
            self._refresh_display()
            self.set_status("")
            return
        try:
            comparison = self._get_comparison()
            shapes = take_snapshot(self.shapes)
        except InputError as error:
            self._on_task_end(TABLE_TASK, error)
            return

        def compute_table(task: BackgroundTask) -> None:
            table = comparison.compute_table(shapes, task.report_progress)
            task.post_callback("table", partial(self._set_table, table))
            task.report_progress(_summarise_table(table), 1)

        self._start_task(TABLE_TASK, compute_table)
        self.changed.emit()

    def _set_table(self, table: DistanceTable) -> None:
        self.table = table
        self._refresh_display()

    def _refresh_display(self) -> None:
        self.changed.emit()

    def _get_comparison(self) -> RegionComparison:
        if self._comparison is None:
            self._comparison = RegionComparison(take_snapshot(self.image), self.options)
        return self._comparison

    def _require_shapes(self) -> Shapes:
        if self.image is None or self.shapes is None or not self.shapes.nshapes:
            raise InputError("There is nothing to compare. Open an image and draw shapes on it.")
        return self.shapes

    def _require_table(self) -> DistanceTable:
        self._require_shapes()
        if TABLE_TASK in self._tasks:
            self._tasks[TABLE_TASK].wait()
        if self.table is None:
            raise InputError("The shapes could not be measured. Check the layers and the settings.")
        return self.table

    def _get_attached_shapes(self, image: Image | None) -> Shapes | None:
        return self._workspace.get_attached_shapes(SHAPES_PURPOSE, image)

    def _attach_shapes(self) -> None:
        """Have the workspace save `shapes` with `image`."""
        self._workspace.attach_shapes(SHAPES_PURPOSE, self.image, self.shapes)
        self._last_attached_image = self.image
        self._last_seen_attachment = self._get_attached_shapes(self._workspace.image)

    def _attach_unsaved_shapes(self) -> None:
        """Attach `shapes`, unless `image` has other shapes or `shapes` belong to another image."""
        if self.image is None or self.shapes is None:
            return
        images = [*self.list_user_layers("image"), self._last_attached_image]
        is_attached = any(self._get_attached_shapes(image) is self.shapes for image in images)
        if not is_attached and self._get_attached_shapes(self.image) is None:
            self._attach_shapes()

    def _on_workspace_changed(self) -> None:
        """Adopt the shapes and the options of a project that was opened."""
        attached = self._get_attached_shapes(self._workspace.image)
        if attached is not self._last_seen_attachment:
            self._last_seen_attachment = attached
            if attached is not None:
                self._set_layers(self._workspace.image, attached)
        if self.options != self._measured_options:
            self._reset_measurements()

    def _on_layer_list_changed(self, _event: Event) -> None:
        self._set_layers(self.image, self.shapes)

    def _on_shapes_edited(self, event: Event) -> None:
        if event.action in ("added", "changed", "removed"):
            self._update_table()

    def _on_features_changed(self, event: Event) -> None:
        if event.source.nshapes != self._measured_shape_count:  # pasting emits no other event
            self._update_table()


def _summarise_table(table: DistanceTable) -> str:
    shape_count = len(table.nearest)
    measured_count = shape_count - sum(bool(note) for note in table.notes)
    total = "" if measured_count == shape_count else f" of {shape_count}"
    return f"Measured {measured_count}{total} shapes; epsilon {table.epsilon:.3g}."
