"""Result layers for an image that is segmented by tiles: a preview, or the whole map."""

from dataclasses import replace
from itertools import product

import numpy as np
from napari.layers import Image, Labels, Shapes

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.lazy import CallbackArray, LazyArray
from napari_mrfseg.arrays.windows import Window, downscale_window, get_window_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.map_changes import CellArray
from napari_mrfseg.gui.layers.raster_layers import get_georeference
from napari_mrfseg.gui.layers.results import ResultContext, ResultLayers
from napari_mrfseg.gui.layers.viewport import create_window_data
from napari_mrfseg.gui.napari_compat import override_history
from napari_mrfseg.io.maps import Map
from napari_mrfseg.jobs.corrections import Corrections
from napari_mrfseg.jobs.job import Job
from napari_mrfseg.jobs.paint import overlay_corrections
from napari_mrfseg.jobs.plan import Preview
from napari_mrfseg.jobs.result import LargeResult

NO_MAP_MESSAGE = "There is no map of all of this image. Press Whole image, and let it finish."
OUTLINE_WIDTH = 2  # in screen pixels


class TiledResults(ResultLayers):
    """Shows results in layers that read their data by window.

    Attributes
    ----------
    job : Job or None
        The latest job over the whole image.
    result : LargeResult or None
        That job's result, once it has finished.
    preview : Preview or None
        The preview, if one was computed after that job.
    """

    def __init__(self, context: ResultContext, image: Image, corrections: Corrections) -> None:
        super().__init__(context, image, corrections)
        self.job: Job | None = None
        self.result: LargeResult | None = None
        self.preview: Preview | None = None
        self._threshold: float | None = None

    def require_result(self) -> LargeResult:
        """Return the finished result, or raise an `InputError` that says what is missing."""
        if self.job is None:
            raise InputError(NO_MAP_MESSAGE)
        return self.result or self.job.result()

    def require_map(self) -> tuple[Map, str]:
        """Return the finished map, and a note if a later preview hides it."""
        note = "It is the last map of the whole image, not the preview." if self.preview else ""
        label_map = self.require_result().map(self.legend)
        return replace(label_map, place=get_georeference(self.image)), note

    def get_visible_labels(self) -> CellArray | LazyArray | None:
        """Return the uncorrected labels of the preview, or else of the finished map."""
        if preview := self.preview:
            return CellArray(preview.labels, preview.window, preview.reduction)
        return self.result.labels if self.result else None

    def show_preview(self, preview: Preview, has_outline: bool) -> None:
        """Show `preview` in place of the map. If `has_outline`, draw its boundary."""
        self.preview = preview
        if self.job is None and preview.result:
            self._reset_legend(preview.result.classes)
        labels = self._correct_preview(preview)
        if (layer := self.layers.get("preview")) is None:
            layer = self._add_aligned_layer("preview", Labels, labels)
        layer.data = labels
        layer.scale = preview.reduction, preview.reduction
        layer.translate = [span.start + (preview.reduction - 1) / 2 for span in preview.window]
        layer.editable = False
        layer.visible = True
        if has_outline:
            self._show_outline(preview.window)
        else:
            self.remove_layers("outline")
        if "map" in self.layers:
            self.layers["map"].visible = False
        self._refresh_confidence()

    def show_job(self, job: Job, result: LargeResult | None = None) -> None:
        """Show the finished tiles of `job`. The map is editable once there is a `result`."""
        is_new_job = job is not self.job
        if is_new_job:
            self.preview = None
            self.remove_layers("preview", "outline")
            self._reset_legend(job.plan.model.classes)
        self.job = job
        self.result = result
        if (layer := self.layers.get("map")) is None:
            data, transform = create_window_data(
                self._corrections.encoded_labels, self.image, job.labels
            )
            layer = self._add_aligned_layer("map", Labels, data, **transform)
            self._context.viewports[layer].set_history(self._history)
            self._override_history(layer)
        else:
            self._context.viewports[layer].redraw(job.labels)
        layer.editable = result is not None
        if is_new_job:
            self._ensure_map_visible()
        self._refresh_confidence()

    def show_uncertainty_mask(self, threshold: float | None) -> None:
        """Show the pixels whose confidence is below `threshold` in the Doubt layer."""
        self._threshold = threshold
        if threshold is not None and (self.job or self.preview) and "doubt" not in self.layers:
            mask = CallbackArray.from_strided_reader(self._shape, np.uint8, self._read_uncertain)
            self._add_lazy_layer("doubt", Labels, mask)
        if (layer := self.layers.get("doubt")) is not None:
            layer.visible = threshold is not None
            layer.refresh()

    def show_map_layer(self) -> Labels:
        """Show the finished Map layer in place of any preview, and return it."""
        if self.job is None or self.result is None:
            raise InputError(NO_MAP_MESSAGE)
        if self.preview or "map" not in self.layers:
            self.preview = None
            self.remove_layers("preview", "outline")
            self.show_job(self.job, self.result)
            plugin_layers.set_legend(self.layers["map"], self.legend)
        return self._ensure_map_visible()

    def read_labels(self, window: Window) -> Array:
        """Return the uncorrected labels of the finished map in `window`."""
        return np.asarray(self.require_result().labels[window])

    def _redraw_labels(self) -> None:
        if "map" in self.layers:
            self._context.viewports[self.layers["map"]].redraw()
        if self.preview and "preview" in self.layers:
            self.layers["preview"].data = self._correct_preview(self.preview)
            self.layers["preview"].editable = False

    def _correct_preview(self, preview: Preview) -> Array:
        if not self._corrections:
            return preview.labels
        cell_window = downscale_window(preview.window, preview.reduction)
        encoded = self._corrections.encoded_labels.read_downsampled(cell_window, preview.reduction)
        return overlay_corrections(encoded, preview.labels)

    def _record_brush(self, window: Window, mask: Mask, label: int) -> None:
        self.layers["map"].data.fill_mask(window, mask, label)

    def _disconnect_map(self, layer: Labels) -> None:
        super()._disconnect_map(layer)
        if viewport := self._context.viewports.get(layer):
            viewport.detach_paint()
            override_history(layer, viewport.undo, viewport.redo)

    def _show_outline(self, window: Window) -> None:
        limits = [(span.start - 0.5, span.stop - 0.5) for span in window]
        corners = np.array(list(product(*limits)))[[0, 1, 3, 2]]
        zoom = self._context.get_viewer().scene.camera.zoom
        if (layer := self.layers.get("outline")) is None:  # napari is slow to replace a layer
            layer = self._add_aligned_layer("outline", Shapes, [corners])
        layer.data = [corners]
        layer.edge_width = OUTLINE_WIDTH / zoom / np.mean(np.abs(self.image.scale))
        layer.editable = False

    def _refresh_confidence(self) -> None:
        if "confidence" not in self.layers:
            confidence = CallbackArray.from_strided_reader(
                self._shape, np.float32, self._read_confidence
            )
            self._add_lazy_layer("confidence", Image, confidence)
        self.layers["confidence"].refresh()

    def _read_confidence(self, window: Window) -> Array:
        if preview := self.preview:
            return CellArray(preview.confidence, preview.window, preview.reduction).read(window)
        if self.job:
            return self.job.confidence.read(window)
        return np.zeros(get_window_shape(window), np.float32)

    def _read_uncertain(self, window: Window) -> Array:
        confidence = self._read_confidence(window)
        return np.asarray((confidence > 0) & (confidence < (self._threshold or 0)), np.uint8)
