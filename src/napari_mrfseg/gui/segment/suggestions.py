"""Markers for the active learning suggestions of the latest result, and navigation among them."""

from collections import Counter
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Points
from napari.utils.events import Event
from psygnal import Signal

from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import TaskRunner
from napari_mrfseg.gui.workspace import workspace
from napari_mrfseg.images.layers import get_world_transform
from napari_mrfseg.inference.active_learning import (
    WHOLE_IMAGE,
    suggest_samples,
    suspect_strokes,
    unknown_ground,
)
from napari_mrfseg.inference.result import Result

type SuggestionKind = Literal["mislabelled", "novel", "uncertain"]

MARKER_SIZE = 28  # in image pixels
MARKER_SIZE_LIMITS = (14, 120)  # in screen pixels
MIN_ZOOM = 2  # screen pixels per image pixel, when the camera moves to a suggestion
SEARCH_TASK = "search"


class SuggestionStyle(NamedTuple):
    """The marker and the text of one kind of suggestion."""

    symbol: str  # differs between kinds, for colour-blind users
    colour: str
    summary: str  # formatted with the count
    advice: str  # formatted with the names of `Suggestion.class_ids`


SUGGESTION_STYLES: dict[SuggestionKind, SuggestionStyle] = {
    "mislabelled": SuggestionStyle(
        symbol="square",
        colour="#ff5cf0",
        summary="Pink squares, strokes to check: {}.",
        advice="this {} stroke looks like {}. Repaint it if it is wrong.",
    ),
    "novel": SuggestionStyle(
        symbol="diamond",
        colour="cyan",
        summary="Cyan diamonds, like no class: {}.",
        advice="this is like no class. Paint it, as a new class if need be.",
    ),
    "uncertain": SuggestionStyle(
        symbol="disc",
        colour="white",
        summary="White rings, worth a dab: {}.",
        advice="dab the right class in the ring.",
    ),
}


class Suggestion(NamedTuple):
    """A location for the user to annotate or to review."""

    kind: SuggestionKind
    row: float  # in the image layer's pixels
    col: float
    class_ids: tuple[int, ...] = ()  # of a mislabelled stroke: (annotated, resembled)


def find_suggestions(
    result: Result, window: Window | None = None, reduction: int = 1
) -> list[Suggestion]:
    """Return the suggestions for a result, in the pixel coordinates of the full image.

    Mislabelled strokes and novel areas come first, because more samples would not fix them.

    Parameters
    ----------
    result : Result
    window : (slice, slice), optional
        For a preview, the visible part of the image, in full-resolution pixels.
    reduction : int
        For a preview, the image pixels per result pixel along each axis.
    """
    top, left = result.scene.origin
    visible = WHOLE_IMAGE
    if window is not None:
        rows, cols = (
            slice(span.start // reduction - offset, -(-span.stop // reduction) - offset)
            for span, offset in zip(window, (top, left), strict=True)
        )
        visible = (rows, cols)
    suggestions = [
        Suggestion("mislabelled", stroke.row, stroke.col, (stroke.painted, stroke.resembles))
        for stroke in suspect_strokes(result)
    ]
    for row, col in unknown_ground(result, within=visible).tolist():
        suggestions.append(Suggestion("novel", row, col))
    for row, col in suggest_samples(result, within=visible).tolist():
        suggestions.append(Suggestion("uncertain", row, col))
    centre_offset = (reduction - 1) / 2
    return [
        suggestion._replace(
            row=(suggestion.row + top) * reduction + centre_offset,
            col=(suggestion.col + left) * reduction + centre_offset,
        )
        for suggestion in suggestions
    ]


class SuggestionController(TaskRunner):
    """While enabled, shows the suggestions for the latest result. Removing its layer disables it.

    Attributes
    ----------
    is_enabled : bool
    suggestions : list of Suggestion
    index : int or None
        The suggestion that the camera last moved to.
    result : Result or None
        The result that `suggestions` are, or are being, computed from.
    """

    changed = Signal()

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__("Suggestions")
        self.workspace = workspace(viewer)
        self.is_enabled = False
        self.suggestions: list[Suggestion] = []
        self.index: int | None = None
        self.result: Result | None = None
        self._layer: Points | None = None
        self._image: Image | None = None
        self._is_step_pending = False

    def set_enabled(self, is_enabled: bool) -> None:
        """Start or stop following the workspace's results."""
        if is_enabled == self.is_enabled:
            return
        self.is_enabled = is_enabled
        self._is_step_pending = False
        layers = self.workspace.viewer.layers
        for signal, slot in (
            (self.workspace.result_shown, self._synchronise),
            (self.workspace.changed, self._synchronise),
            (self.workspace.status_changed, self._synchronise),
            (layers.events.removed, self._on_layer_removed),
        ):
            if is_enabled:
                signal.connect(slot)
            else:
                signal.disconnect(slot)
        self._synchronise()
        if not is_enabled and (layer := self._layer) is not None:
            self._layer = None
            layers.remove(layer)
        self.changed.emit()

    def show_next(self) -> None:
        """Enable suggestions, and move the camera to the next one as soon as the search ends."""
        self.set_enabled(True)
        self._is_step_pending = self.running
        if self.running or not self.suggestions or self._image is None:
            return
        self.index = 0 if self.index is None else (self.index + 1) % len(self.suggestions)
        suggestion = self.suggestions[self.index]
        world_pixel_size = abs(np.linalg.det(get_world_transform(self._image))) ** 0.5
        camera = self.workspace.viewer.scene.camera
        camera.center = tuple(self._image.data_to_world((suggestion.row, suggestion.col)))
        camera.zoom = max(camera.zoom, MIN_ZOOM / world_pixel_size)
        self.changed.emit()

    def get_message(self) -> str:
        """Return the advice for the current suggestion, or else a summary of the state."""
        if self.status.error:
            return self.status.text
        if self.index is not None:
            suggestion = self.suggestions[self.index]
            classes = self.workspace.classes
            names = [
                classes[class_id].name if class_id in classes else f"class {class_id}"
                for class_id in suggestion.class_ids
            ]
            advice = SUGGESTION_STYLES[suggestion.kind].advice.format(*names)
            return f"{self.index + 1} of {len(self.suggestions)}: {advice}"
        if counts := Counter(suggestion.kind for suggestion in self.suggestions):
            return " ".join(
                SUGGESTION_STYLES[kind].summary.format(count) for kind, count in counts.items()
            )
        if self.result is None:
            return "Run first: the marks come from the map."
        return "Looking…" if self.running or self.workspace.running else "Nothing left to paint."

    def wait(self) -> list[Suggestion]:
        """Block until the search has ended, raise its error if any, and return `suggestions`."""
        self._wait_for_tasks()
        return self.suggestions

    def _get_latest_result(self) -> tuple[Result | None, Window | None, int]:
        """Return the arguments of `find_suggestions` for the current image."""
        image = self.workspace.image
        tiled = self.workspace.large
        if not tiled.is_tiled(image):
            return self.workspace.result, None, 1
        if (results := tiled.maps.get(image)) and (preview := results.preview):
            return preview.result, preview.window, preview.reduction
        return None, None, 1

    def _synchronise(self) -> None:
        result, window, reduction = (
            self._get_latest_result() if self.is_enabled else (None, None, 1)
        )
        self._set_image(None if result is None else self.workspace.image)
        if result is None or result is self.result:
            return
        if self.workspace.running and not result.finished:
            return
        self.result = result

        def search(task: BackgroundTask) -> None:
            suggestions = find_suggestions(result, window, reduction)
            task.post_callback("suggestions", partial(self._show_suggestions, suggestions))

        self._start_task(SEARCH_TASK, search)

    def _set_image(self, image: Image | None) -> None:
        if image is self._image:
            return
        self._cancel_tasks(SEARCH_TASK)
        for name in plugin_layers.TRANSFORM_ATTRIBUTES:
            if self._image is not None:
                getattr(self._image.events, name).disconnect(self._copy_image_transform)
            if image is not None:
                getattr(image.events, name).connect(self._copy_image_transform)
        self._image = image
        self.result = None
        self._show_suggestions([])
        self._copy_image_transform()

    def _on_task_end(self, name: str, error: Exception | None) -> None:
        super()._on_task_end(name, error)
        if self._is_step_pending:
            self.show_next()

    def _show_suggestions(self, suggestions: list[Suggestion]) -> None:
        self.suggestions = suggestions
        self.index = None
        if suggestions and self._layer is None:
            self._add_layer()
        # Without suggestions the layer is emptied, not removed: napari may be removing layers.
        if (layer := self._layer) is not None:
            coordinates = [(suggestion.row, suggestion.col) for suggestion in suggestions]
            layer.data = np.reshape(coordinates, (-1, 2))
            if styles := [SUGGESTION_STYLES[suggestion.kind] for suggestion in suggestions]:
                layer.symbol = [style.symbol for style in styles]
                layer.border_color = [style.colour for style in styles]
            layer.selected_data = set()
            layer.editable = False
        self.changed.emit()

    def _add_layer(self) -> None:
        viewer = self.workspace.viewer
        self._layer = Points(
            ndim=2,
            name="Suggestions",
            size=MARKER_SIZE,
            face_color="transparent",
            border_width=0.12,
            canvas_size_limits=MARKER_SIZE_LIMITS,
            metadata=plugin_layers.create_metadata("suggestions"),
            **plugin_layers.get_transform_options(self._image),
        )
        plugin_layers.insert_above(viewer, self._layer, viewer.layers[-1])

    def _copy_image_transform(self, _event: Event | None = None) -> None:
        if self._layer is not None and self._image is not None:
            plugin_layers.copy_transform(self._layer, self._image)

    def _on_layer_removed(self, event: Event) -> None:
        if event.value is self._layer:
            self._layer = None
            self.set_enabled(False)
