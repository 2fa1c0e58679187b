"""Showing results in the viewer, for in-memory and tiled inference alike."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from napari.layers import Image

from napari_mrfseg.gui.layers.results import STACKING_ORDER, ResultContext, ResultLayers
from napari_mrfseg.gui.workspace.state import WorkspaceState


class ResultDisplay:
    """Owns the creation and styling of each image's `ResultLayers`.

    Parameters
    ----------
    finish_updates : callable
        See `ResultContext`.
    """

    def __init__(self, state: WorkspaceState, finish_updates: Callable[[Image], None]) -> None:
        self._state = state
        self._context = ResultContext(state.get_viewer, state.viewports, finish_updates)
        state.options.events.threshold.connect(self._update_uncertainty_masks)
        state.options.events.mask_uncertain.connect(self._update_uncertainty_masks)
        state.options.events.highlight_changes.connect(self._update_highlights)

    @contextmanager
    def update_results[T: ResultLayers](self, image: Image, result_type: type[T]) -> Iterator[T]:
        """Yield the result layers of `image` to write to, then style them. Emits `result_shown`.

        Layers of another type, from another working resolution, are replaced.
        """
        image_state = self._state.get_image_state(image)
        corrections = image_state.get_corrections()
        if (results := self._state.find_results(image, result_type)) is None:
            if image_state.results:
                image_state.results.remove_layers(*STACKING_ORDER)
            results = result_type(self._context, image, corrections)
            results.corrected.connect(self._state.modified)
            image_state.results = results
        yield results
        results.set_legend(self._state.classes.legend)
        results.show_uncertainty_mask(self._get_mask_threshold())
        results.show_locks()
        results.show_changes(self._state.options.highlight_changes)
        self._state.result_shown.emit()

    def _get_mask_threshold(self) -> float | None:
        options = self._state.options
        return options.threshold if options.mask_uncertain else None

    def _update_uncertainty_masks(self) -> None:
        for results in self._get_visible_results():
            results.show_uncertainty_mask(self._get_mask_threshold())

    def _update_highlights(self) -> None:
        for results in self._get_visible_results():
            results.show_changes(self._state.options.highlight_changes)

    def _get_visible_results(self) -> list[ResultLayers]:
        return [
            image_state.results
            for image, image_state in self._state.images.items()
            if image_state.results and image in self._state.viewer.layers
        ]
