"""Track the map under assessment, and invalidate its assessment when it changes."""

from abc import ABC, abstractmethod
from functools import partial
from uuid import UUID

from napari.layers import Image, Labels
from napari.utils.events import Event
from psygnal import Signal

from napari_mrfseg.assessment.assessed_map import AssessedMap
from napari_mrfseg.assessment.result import Assessment
from napari_mrfseg.assessment.sampling import ValidationSample
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.accuracy.inputs import PLUGIN_LABEL_ROLES, find_result_maps, get_full_layer
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import TaskRunner
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.images.layers import get_full_data

ASSESSMENT_TASK = "assessment"  # draws a sample, or computes an assessment
FINGERPRINT_TASK = "fingerprint"
STALE_MESSAGE = "The map has changed. Assess it again."


class MapTracker(TaskRunner, ABC):
    """The base of `AccuracyController`: the selected map, its validation sample and assessment.

    Attributes
    ----------
    assessment : Assessment or None
        The latest assessment, until the map changes.
    has_map_changed : bool or None
        Whether the map has changed since `sample` was drawn. None while that is being determined.
    """

    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Accuracy")
        self.assessment: Assessment | None = None
        self.has_map_changed: bool | None = False
        self._workspace = workspace
        self._samples: dict[UUID | None, ValidationSample] = {}  # by `_sample_key`
        self._image: Image | None = None
        self._map_layer: Labels | None = None
        self._selected_layer: Labels | None = None  # None follows the newest result
        workspace.changed.connect(self._synchronise)
        workspace.result_shown.connect(self._on_result_shown)
        self._synchronise()

    @property
    def map_layer(self) -> Labels | None:
        """The layer to assess: the newest map of the image, unless another has been set."""
        return self._map_layer

    @map_layer.setter
    def map_layer(self, layer_or_name: Labels | str) -> None:
        layer = self._workspace.get_layer(layer_or_name)
        if layer not in self.list_map_layers():
            raise InputError(
                f"Layer {layer.name!r} is not a map of the image. Select a Labels layer."
            )
        self._selected_layer = None if layer is self._find_newest_map() else layer
        self._synchronise()

    @property
    def sample(self) -> ValidationSample | None:
        """The validation sample of the current image. Each image has its own."""
        return self._samples.get(self._sample_key)

    def list_map_layers(self) -> list[Labels]:
        """Return the layers that can be assessed: the image's results, then the user's Labels."""
        user_layers = [
            layer
            for layer in self._workspace.get_input_layers("labels")
            if plugin_layers.get_role(layer) not in PLUGIN_LABEL_ROLES
        ]
        return find_result_maps(self._workspace) + user_layers

    @abstractmethod
    def pause_labelling(self) -> None:
        """End any labelling of points. Called when the image changes or the map is removed."""

    @property
    def _sample_key(self) -> UUID | None:
        layer = self._map_layer if self._image is None else self._image
        return None if layer is None else layer.unique_id

    @property
    def _is_viewport_moving(self) -> bool:
        """Whether the map layer is only switching to another window of a large map."""
        viewport = self._workspace.viewports.get(self._map_layer)
        return viewport is not None and viewport.is_moving

    def _find_newest_map(self) -> Labels | None:
        return next(iter(find_result_maps(self._workspace)), None)

    def _synchronise(self) -> None:
        image = self._workspace.image
        has_image_changed = image is not self._image
        if has_image_changed or self._selected_layer not in self.list_map_layers():
            self._selected_layer = None
        layer = self._find_newest_map() if self._selected_layer is None else self._selected_layer
        if has_image_changed or layer is not self._map_layer:
            self._image = image
            self._connect_map_layer(layer)
            if has_image_changed or layer is None:
                self.pause_labelling()
            self._invalidate_assessment()
        self.changed.emit()

    def _connect_map_layer(self, layer: Labels | None) -> None:
        slots = {
            "paint": self._on_map_edited,
            "data": self._on_map_edited,
            "set_data": self._on_map_redrawn,
        }
        for event_name, slot in slots.items():
            if self._map_layer is not None:
                getattr(self._map_layer.events, event_name).disconnect(slot)
            if layer is not None:
                getattr(layer.events, event_name).connect(slot)
        self._map_layer = layer

    def _on_result_shown(self) -> None:
        tiled = self._workspace.large.maps.get(self._image)
        is_preview = bool(tiled and tiled.preview)
        is_newest = self._map_layer is not None and self._map_layer is self._find_newest_map()
        if is_newest and not is_preview:
            self._invalidate_assessment()

    def _on_map_edited(self, _event: Event) -> None:
        if not self._is_viewport_moving:
            self._invalidate_assessment()

    def _on_map_redrawn(self, event: Event) -> None:
        # Undo emits no other event. A large map is also redrawn on every pan, so it is exempt.
        if not (event.source.multiscale or self._is_viewport_moving):
            self._schedule_fingerprint()

    def _invalidate_assessment(self) -> None:
        """Discard the assessment, and determine whether `sample` still matches the map."""
        if self.assessment or self.is_task_active(ASSESSMENT_TASK):
            self._cancel_tasks(ASSESSMENT_TASK)
            self.set_status(STALE_MESSAGE)
        self.assessment = None
        self.has_map_changed = None if self.sample else False
        self._schedule_fingerprint()
        self.changed.emit()

    def _schedule_fingerprint(self) -> None:
        """Defer `_start_fingerprint`: napari can emit `paint` before it has written the pixels."""
        self._cancel_tasks(FINGERPRINT_TASK)
        if self.sample or self.assessment:
            # An empty task, unlike a timer, needs no event loop and is covered by `wait`.
            self._tasks[FINGERPRINT_TASK] = BackgroundTask(
                lambda _task: None, _ignore_status, lambda _error: self._start_fingerprint()
            )

    def _start_fingerprint(self) -> None:
        """Start comparing the map's fingerprint with those of `sample` and `assessment`."""
        sample = self.sample
        assessment = self.assessment
        layer = self._map_layer
        if not (sample or assessment) or layer is None or layer.ndim != 2:
            return
        try:
            full_layer = get_full_layer(layer)
        except InputError:  # the map is not finished
            return
        # The data is not copied, because any edit restarts this task.
        assessed_map = AssessedMap(get_full_data(layer) if full_layer is layer else full_layer.data)

        def apply_fingerprint(fingerprint: str) -> None:
            if sample is self.sample:
                self.has_map_changed = sample is not None and fingerprint != sample.fingerprint
            is_current = assessment is self.assessment
            if assessment and is_current and fingerprint != assessment.fingerprint:
                self.assessment = None
                self.set_status(STALE_MESSAGE)
            self.changed.emit()

        def compute_fingerprint(task: BackgroundTask) -> None:
            fingerprint = assessed_map.compute_statistics(task.report_progress).fingerprint
            task.post_callback("fingerprint", partial(apply_fingerprint, fingerprint))

        self._tasks[FINGERPRINT_TASK] = BackgroundTask(
            compute_fingerprint, _ignore_status, partial(self._on_task_end, FINGERPRINT_TASK)
        )


def _ignore_status(_text: str, _progress: float) -> None:
    """Keep a task's progress out of the status line."""
