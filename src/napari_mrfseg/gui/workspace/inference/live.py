"""Live update: segment again whenever the samples or the options change."""

from collections.abc import Callable, Mapping

from napari.layers import Layer

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.viewport import matches_snapshot
from napari_mrfseg.gui.tasks.timers import Debouncer
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.images.layers import LayerSnapshot

DEBOUNCE_SECONDS = 0.05  # so that a dragged slider starts few runs


class LiveUpdater:
    """Starts an update after each change. It replaces the previous one. It is `Workspace.live`.

    Parameters
    ----------
    start_run : callable
        Starts segmenting the current image.
    """

    def __init__(self, state: WorkspaceState, start_run: Callable[[], None]) -> None:
        self._state = state
        self._start_run = start_run
        self._has_edits = False
        self._last_configuration: object = None
        self._last_sources: object = None
        self._snapshots: Mapping[Layer, LayerSnapshot] = {}
        self._update_now = Debouncer(self.update, 0, eager=False)
        self._update_debounced = Debouncer(self.update, DEBOUNCE_SECONDS, eager=False)
        state.edited.connect(self._on_edit)
        state.changed.connect(self._on_change)
        state.options.events.live.connect(self._on_toggle)

    @property
    def on(self) -> bool:
        """Whether live update is on."""
        return self._state.options.live

    @on.setter
    def on(self, value: bool) -> None:
        self._state.options.live = bool(value)

    def update(self) -> None:
        """Start a run if live update is on and anything has changed since the last."""
        state = self._state
        if not self.on or state.viewer is None or state.image is None:
            return
        is_same_configuration = self._get_configuration() == self._last_configuration
        is_same_sources = self._get_sources() == self._last_sources
        if is_same_configuration and is_same_sources and not self._has_edits:
            return
        if state.tasks.is_running(TaskKind.WHOLE_IMAGE):  # a stray stroke must not cancel it
            return
        if not any(cover.sources or cover.has_stored_samples for cover in state.classes):
            return
        self.acknowledge_changes()
        state.revision += 1
        try:
            self._start_run()
        except InputError as error:
            state.tasks.dock_title = "Segment"
            state.tasks.report_error(error)

    def acknowledge_changes(self) -> None:
        """Start no update for the changes so far."""
        self._last_configuration = self._get_configuration()
        self._last_sources = self._get_sources()
        self._has_edits = False

    def set_snapshots(self, snapshots: Mapping[Layer, LayerSnapshot]) -> None:
        """Remember the layers as the latest run saw them."""
        self._snapshots = snapshots if self.on else {}

    def detect_edits(self) -> None:
        """Look for assignments to a sample layer's data, which emit no event."""
        for layer, snapshot in self._snapshots.items():
            if snapshot.kind == "labels":
                self._on_edit(layer, is_certain=False)

    def _get_configuration(self) -> object:
        state = self._state
        options = state.options
        inputs = []
        if image_state := state.images.get(state.image):
            priors = image_state.priors
            outline = image_state.frame_outline
            inputs = [
                priors.excluded,
                priors.earlier_map,
                *priors.probabilities.items(),
                *priors.extra_bands,
            ]
            inputs += [None if outline is None else outline.tobytes(), image_state.area_mask]
        return (
            (state.image, options.settings, options.correct_illumination, options.bands),
            state.get_reduction(state.image),
            [(index, value) for index, value in enumerate(inputs) if value is not None],
            state.classes.class_mapping,
        )

    def _get_sources(self) -> object:
        classes = self._state.classes
        stored_ids = [cover.class_id for cover in classes if cover.has_stored_samples]
        sources = [source for _, source in classes.get_sources()]
        return sources, stored_ids, self._state.model.stored_samples

    def _on_edit(self, layer: Layer, is_certain: bool) -> None:
        # napari emits the same event for an undo as for any redraw.
        if self.on and (is_certain or not matches_snapshot(layer, self._snapshots.get(layer))):
            self._has_edits = True
            self._update_now()

    def _on_change(self) -> None:
        if self.on:
            self._update_debounced()

    def _on_toggle(self) -> None:
        self._last_configuration = None
        self._snapshots = {}
