"""Result layers for an image that is segmented in memory."""

import numpy as np
from napari.layers import Image, Labels

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.windows import Window, iter_tiles
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.raster_layers import get_georeference
from napari_mrfseg.gui.layers.results import ResultContext, ResultLayers
from napari_mrfseg.gui.napari_compat import restore_history
from napari_mrfseg.inference.result import Result
from napari_mrfseg.io.maps import Map
from napari_mrfseg.jobs.corrections import Corrections

NO_MAP_MESSAGE = "There is no map of this image yet. Press Run first."


class InMemoryResults(ResultLayers):
    """Shows a `Result` in layers whose data are plain arrays.

    Attributes
    ----------
    result : Result or None
        The latest result.
    finished_labels : ndarray or None
        The labels of the latest result whose run has finished.
    """

    def __init__(self, context: ResultContext, image: Image, corrections: Corrections) -> None:
        super().__init__(context, image, corrections)
        self.result: Result | None = None
        self.finished_labels: Array | None = None
        self._labels: Array | None = None  # the uncorrected labels on display
        self._written: dict[str, Array] = {}  # by role, to detect direct edits of a layer's data

    @property
    def is_provisional(self) -> bool:
        """Whether the Map layer shows a preview of the viewport that is newer than `result`."""
        return self.result is not None and self._labels is not self.result.labels

    def show_result(self, result: Result) -> None:
        """Show `result` under the corrections."""
        self.result = result
        if result.finished:
            self.finished_labels = result.labels
        self._reset_legend(result.classes)
        self.show_labels(result.labels)
        self._write_layer("confidence", result.confidence.copy())

    def show_labels(self, labels: Array) -> None:
        """Show `labels`, which need not be those of `result`, under the corrections."""
        self._labels = labels
        self._write_layer("map", self.get_corrections().apply_to_labels(labels))

    def require_map(self) -> tuple[Map, str]:
        """Return the map of `result`, and a note if its run had not finished."""
        if self.result is None:
            raise InputError(NO_MAP_MESSAGE)
        note = "" if self.result.finished else "It is from a run that had not finished."
        return Map.of(self.result, self.legend, get_georeference(self.image)), note

    def show_uncertainty_mask(self, threshold: float | None) -> None:
        """Show the pixels whose confidence is below `threshold` in the Doubt layer."""
        if threshold is not None and self.result is not None:
            uncertain = (self.result.confidence < threshold) & self.result.scene.valid
            self._write_layer("doubt", uncertain.view(np.uint8))
        if "doubt" in self.layers:
            self.layers["doubt"].visible = threshold is not None

    def show_map_layer(self) -> Labels:
        """Make the Map layer visible and return it. A removed layer is added again."""
        if self._labels is None:
            raise InputError(NO_MAP_MESSAGE)
        if "map" not in self.layers:
            self.show_labels(self._labels)
            plugin_layers.set_legend(self.layers["map"], self.legend)
        return self._ensure_map_visible()

    def read_labels(self, window: Window) -> Array:
        """Return the uncorrected labels that the Map layer shows in `window`."""
        assert self._labels is not None
        return self._labels[window]

    def _redraw_labels(self) -> None:
        if self._labels is not None and "map" in self.layers:
            self.show_labels(self._labels)

    def get_corrections(self) -> Corrections:
        """Return the corrections, after recording any direct edits of the Map layer's data."""
        # An assignment to `layer.data` emits no paint event, so compare with the last write.
        layer = self.layers.get("map")
        written = self._written.get("map")
        if layer is not None and written is not None and layer.data.shape == written.shape:
            for window in iter_tiles(written.shape):
                labels = layer.data[window]
                if (changed := labels != written[window]).any():
                    self._corrections.set_labels(window, changed, labels)
                    np.copyto(written[window], labels, "unsafe")
        return self._corrections

    def _record_brush(self, window: Window, mask: Mask, label: int) -> None:
        self._corrections.set_labels(window, mask, label)
        np.copyto(self._written["map"][window], label, "unsafe", mask)

    def _connect_map(self, layer: Labels) -> None:
        super()._connect_map(layer)
        self._override_history(layer)
        layer.events.paint.connect(self._commit_history)

    def _disconnect_map(self, layer: Labels) -> None:
        super()._disconnect_map(layer)
        restore_history(layer)
        layer.events.paint.disconnect(self._commit_history)

    def _write_layer(self, role: str, data: Array) -> None:
        layer = self.layers.get(role)
        # Edits of the map are in the corrections by now. Any other edit would be overwritten.
        if layer is not None and not np.array_equal(layer.data, self._written[role]):
            self.release_layer(layer)
            layer.name = f"{layer.name} (edited)"
            layer = None
        self._written[role] = data
        if layer is None:
            layer_type = Image if role == "confidence" else Labels
            options = plugin_layers.get_transform_options(self.image)
            self._add_layer(role, layer_type, data.copy(), options=options)
        elif layer.data.dtype == data.dtype:
            np.copyto(layer.data, data)
            # A new thumbnail makes napari repaint its whole layer list.
            is_final = self.result is not None and self.result.finished and not self.is_provisional
            layer.refresh(thumbnail=is_final, extent=False)
        else:
            layer.data = data.copy()
