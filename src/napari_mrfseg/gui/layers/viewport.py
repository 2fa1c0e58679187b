"""Editable Labels layers on images of any size. Each holds a window around the viewport."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from qtpy.QtGui import QGuiApplication

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import LazyArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.arrays.windows import (
    Window,
    get_full_window,
    get_window_shape,
    intersect_windows,
)
from napari_mrfseg.gui.layers.plugin_layers import LayerOptions, get_affine_options
from napari_mrfseg.gui.napari_compat import is_drawing_polygon, override_history, restore_history
from napari_mrfseg.gui.tasks.timers import Debouncer
from napari_mrfseg.images.layers import LayerSnapshot, take_snapshot
from napari_mrfseg.jobs.paint import PaintHistory, PaintWindow, are_blocks_identical

VIEWPORT_MARGIN = 0.25  # as a fraction of the viewport's size, on each side
INITIAL_WINDOW_SIZE = 1024  # until the window first follows the camera
CAMERA_DEBOUNCE_SECONDS = 0.1


def get_paint_window(layer: Layer) -> PaintWindow | None:
    """Return the data of `layer` if it is a window on a larger array."""
    return layer.data if isinstance(layer.data, PaintWindow) else None


def create_window_data(
    paint: SparsePaint, image: Image | None = None, under: LazyArray | None = None
) -> tuple[PaintWindow, LayerOptions]:
    """Return the data and the transform options of a new Labels layer that edits `paint`.

    `scale` and `translate` locate the window in the image, and `affine` locates `image`.
    """
    data = PaintWindow(
        paint, get_full_window(paint.shape), max_size=INITIAL_WINDOW_SIZE, under=under
    )
    image_options = {} if image is None else get_affine_options(image)
    return data, {"scale": data.scale, "translate": data.translate, **image_options}


def snapshot_full_layer(layer: Layer | LayerSnapshot) -> LayerSnapshot:
    """Take a snapshot that, for a windowed layer, holds the full array and not only the window."""
    if isinstance(layer, LayerSnapshot) or (data := get_paint_window(layer)) is None:
        return take_snapshot(layer)
    return replace(
        take_snapshot(layer),
        data=data.get_full_array(),
        to_world=layer.affine.affine_matrix.copy(),
    )


def matches_snapshot(layer: Labels, snapshot: LayerSnapshot | None) -> bool:
    """Return whether the labels of `layer` equal those of `snapshot`.

    Lazy data counts as unchanged: it is either read-only or too costly to compare.
    """
    if snapshot is None:
        return False
    if isinstance(snapshot.data, SparsePaint) and (data := get_paint_window(layer)):
        return are_blocks_identical(data.paint.blocks, snapshot.data.blocks)
    return not isinstance(snapshot.data, np.ndarray) or np.array_equal(layer.data, snapshot.data)


def get_visible_window(
    viewer: ViewerModel, to_world: Array, shape: tuple[int, ...], margin: float = 0
) -> Window | None:
    """Return the part of a pixel grid that is on screen, or None if no part is.

    Parameters
    ----------
    to_world : ndarray of shape (3, 3)
        The affine transform from the grid's (row, column, 1) to world coordinates.
    shape : tuple of int
        The grid's (rows, cols).
    margin : float
        The fraction of the viewport's size to add on each side.
    """
    camera = viewer.scene.camera
    half_size = np.array(viewer.canvas.size) / camera.zoom * (0.5 + margin)
    corners = camera.center[-2:] + half_size * list(product((-1, 1), repeat=2))
    corners = corners[:, np.argsort(viewer.dims.order[-2:])]
    pixel_corners = np.linalg.solve(to_world, np.c_[corners, np.ones(4)].T)[:2] + 0.5
    rows, cols = (
        slice(int(np.floor(coordinates.min())), int(np.ceil(coordinates.max())))
        for coordinates in pixel_corners
    )
    return intersect_windows((rows, cols), get_full_window(shape))


class ViewportController:
    """Keeps the `PaintWindow` of a Labels layer over the viewport.

    It also replaces the layer's undo history, which napari clears with each new window.

    Attributes
    ----------
    paint : SparsePaint
        The full array that the layer edits.
    is_moving : bool
        True while the window is being replaced, when the layer's data events are not edits.
    """

    def __init__(self, viewer: ViewerModel, layer: Labels) -> None:
        self.layer = layer
        self.paint: SparsePaint = layer.data.paint
        self.is_moving = False
        self._get_viewer = weakref.ref(viewer)
        self._history = PaintHistory(self.paint)
        self._image_brush_size = layer.brush_size  # in full-resolution pixels
        self._layer_brush_size = layer.brush_size  # as this controller last set it
        self._schedule_follow = Debouncer(self.follow_camera, CAMERA_DEBOUNCE_SECONDS)
        self._connections = [
            (viewer.scene.camera.events, self._on_viewport_changed),
            (viewer.canvas.events.size, self._on_viewport_changed),
            (layer.events.affine, self._on_viewport_changed),
            (layer.events.paint, self.commit),
        ]
        for event, slot in self._connections:
            event.connect(slot)
        override_history(layer, self.undo, self.redo)
        self._schedule_follow()

    def close(self) -> None:
        """Disconnect from the viewer and the layer."""
        self._schedule_follow.cancel()
        for event, slot in self._connections:
            event.disconnect(slot)
        restore_history(self.layer)

    def follow_camera(self) -> None:
        """Replace the window if the viewport has left it, or needs another resolution."""
        viewer = self._get_viewer()
        data = get_paint_window(self.layer)
        if viewer is None or data is None:
            return
        if self._is_drawing():
            self._schedule_follow()
            return
        to_world = self.layer.affine.affine_matrix
        shape = self.paint.shape
        visible = get_visible_window(viewer, to_world, shape)
        padded = get_visible_window(viewer, to_world, shape, margin=VIEWPORT_MARGIN)
        if visible is None or padded is None:
            return
        screen_pixel_size = 1 / viewer.scene.camera.zoom / abs(np.linalg.det(to_world)) ** 0.5
        step = 1 << int(np.log2(np.clip(screen_pixel_size, 1, max(get_window_shape(padded)))))
        is_covered = intersect_windows(visible, data.window) == visible
        if not is_covered or data.step != PaintWindow.select_step(padded, step):
            self._set_window(padded, step, data.under)

    def redraw(self, under: LazyArray | None = None) -> None:
        """Read the current window again. `under` replaces the map beneath the paint."""
        data: PaintWindow = self.layer.data
        self._set_window(data.window, data.step, data.under if under is None else under)

    def set_history(self, history: PaintHistory) -> None:
        """Use a `history` that covers `paint` and other arrays."""
        self._history = history

    def detach_paint(self) -> None:
        """Continue on a private copy of the paint, so that edits no longer reach its owner."""
        self.paint = self.paint.copy()
        self._history = PaintHistory(self.paint)
        self.redraw()

    @contextmanager
    def edit_paint(self) -> Iterator[SparsePaint]:
        """Yield the full array, whose changes become one undo step."""
        self.commit()
        yield self.paint
        self.commit()
        self._notify_edit()

    def commit(self, _event: object = None) -> None:
        """End the current undo step.

        The paint event is ignored, because napari may emit it before writing the pixels.
        """
        self._history.commit()

    def undo(self) -> None:
        """Revert the last edit, even if it is outside the current window."""
        if self._history.undo():
            self._notify_edit()

    def redo(self) -> None:
        """Reapply the last reverted edit."""
        if self._history.redo():
            self._notify_edit()

    def _notify_edit(self) -> None:
        self.redraw()
        self.layer.events.set_data()

    def _set_window(self, window: Window, step: int, under: LazyArray | None) -> None:
        layer = self.layer
        was_editable = layer.editable
        if layer.brush_size != self._layer_brush_size:  # the user has changed it
            self._image_brush_size = layer.brush_size * layer.data.step
        data = PaintWindow(self.paint, window, under=under, step=step)
        self.is_moving = True
        try:
            layer.data = data
            layer.scale = data.scale
            layer.translate = data.translate
        finally:
            self.is_moving = False
        layer.editable = was_editable
        self._layer_brush_size = max(round(self._image_brush_size / data.step), 1)
        layer.brush_size = self._layer_brush_size

    def _is_drawing(self) -> bool:
        """Return whether a stroke or polygon is in progress, in window coordinates."""
        if not QGuiApplication.instance():
            return False
        is_dragging = self.layer.mode in ("paint", "erase") and QGuiApplication.mouseButtons()
        return bool(is_dragging) or is_drawing_polygon(self.layer)

    def _on_viewport_changed(self, _event: object = None) -> None:
        self._schedule_follow()
