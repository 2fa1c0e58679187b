"""Manual corrections of a map: object fills, the brush and locks. It is `Workspace.editor`."""

from dataclasses import dataclass, replace

import numpy as np
from napari.layers import Labels
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.lazy import normalise_index
from napari_mrfseg.arrays.windows import (
    Window,
    get_absolute_window,
    get_full_window,
    get_relative_window,
    get_window_shape,
    intersect_windows,
    iter_tiles,
    upscale_window,
)
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.map_changes import CellArray
from napari_mrfseg.gui.layers.plugin_layers import get_role
from napari_mrfseg.gui.layers.results import ResultLayers
from napari_mrfseg.gui.workspace.classes import CoverClass
from napari_mrfseg.gui.workspace.inference.controller import InferenceController
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.images.readers import create_reader
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference.object_selection import (
    ObjectCandidates,
    find_object,
    validate_points,
)
from napari_mrfseg.jobs.corrections import Corrections

MAX_LOCK_PIXELS = 8192**2  # in one call; a locked pixel takes 8 bytes


@dataclass(frozen=True, eq=False)
class _Fill:
    """The last fill, which can be resized for as long as the corrections equal `after`."""

    results: ResultLayers
    candidates: ObjectCandidates
    reduction: int
    index: int
    class_id: int
    before: Corrections
    after: Corrections


class MapEditor:
    """Sets labels of the current image's map that no run changes.

    Each call is one undo step of the Map layer. Coordinates are (row, column) in image pixels.
    """

    def __init__(self, state: WorkspaceState, inference: InferenceController) -> None:
        self._state = state
        self._inference = inference
        self._last_fill: _Fill | None = None

    @property
    def can_resize(self) -> bool:
        """Whether the last correction is a fill, which `grow` and `shrink` apply to."""
        fill = self._last_fill
        if fill is None or fill.results is not self._find_results():
            return False
        if fill.class_id not in self._state.classes:
            return False
        corrections = self._state.get_image_state().corrections
        return corrections is not None and corrections.is_identical(fill.after)

    def preview_fill(self, points: ArrayLike) -> None:
        """Outline the object that `fill` would take, in the Selection layer."""
        results = self._require_results()
        candidates, reduction = self._find_object(results, points)
        self._show_outline(results, candidates, candidates.default_index, reduction)

    def preview_area(self, window: Window) -> None:
        """Shade `window` in the Selection layer."""
        window, _ = self._parse_area(window)
        cell = CellArray(np.ones((1, 1), bool), window, max(get_window_shape(window)))
        self._require_results().show_overlay("selection", cell.read)

    def hide_preview(self) -> None:
        """Remove the Selection layers."""
        for image_state in list(self._state.images.values()):
            if image_state.results:
                image_state.results.show_overlay("selection", None)
        layers = self._state.viewer.layers
        for layer in [layer for layer in layers if get_role(layer) == "selection"]:
            layers.remove(layer)  # of work that has been replaced

    def fill(self, points: ArrayLike, key: int | str | None = None) -> int:
        """Give the object at `points` a class, up to its edges. Locked pixels are not changed.

        Parameters
        ----------
        points : array of shape (2,) or (n, 2)
            A click, or the vertices of a short stroke, inside the object.
        key : int or str, optional
            The class's ID or name. By default, the selected class.

        Returns
        -------
        int
            The number of filled pixels.
        """
        cover = self._get_output_class(key)
        results = self._require_results()
        candidates, reduction = self._find_object(results, points)
        before = results.get_corrections().copy()
        fill = _Fill(
            results=results,
            candidates=candidates,
            reduction=reduction,
            index=candidates.default_index,
            class_id=cover.class_id,
            before=before,
            after=before,
        )
        return self._apply_fill(fill, amend=False)

    def grow(self) -> int:
        """Extend the last fill by one step, and return its number of pixels."""
        return self._resize_fill(1)

    def shrink(self) -> int:
        """Reduce the last fill by one step, and return its number of pixels."""
        return self._resize_fill(-1)

    def activate_brush(self, key: int | str | None = None) -> Labels:
        """Select and return the Map layer, with the brush of `key` or of the selected class."""
        cover = self._get_output_class(key)
        layer = self.select_map_layer()
        if cover.class_id > np.iinfo(layer.data.dtype).max:
            raise InputError(
                f"The map cannot hold class ID {cover.class_id} yet. Paint a stroke of "
                f"{cover.name!r}, and run again."
            )
        layer.selected_label = cover.class_id
        layer.mode = "paint"
        return layer

    def select_map_layer(self) -> Labels:
        """Show and select the Map layer, so that napari's undo applies to it, and return it."""
        layer = self._require_results().show_map_layer()
        self._state.viewer.layers.selection.active = layer
        return layer

    def lock(self, area: Window | Mask) -> None:
        """Keep the labels that the map shows in `area` through every later run.

        `area` is a pair of slices, such as ``np.s_[100:300, :250]``, or a full-size mask.
        """
        results = self._require_results()
        window, mask = self._parse_area(area)
        if mask.size > MAX_LOCK_PIXELS:
            raise InputError(
                f"The area has {mask.size:,} pixels, and at most {MAX_LOCK_PIXELS:,} can be locked "
                "at once. Lock a smaller area."
            )
        with results.edit_corrections() as corrections:
            for part in iter_tiles(mask.shape):
                tile = get_absolute_window(window, part)
                corrections.lock(tile, mask[part], results.read_labels(tile))
        self._report("Locked. No run changes the hatched area.")

    def unlock(self, area: Window | Mask | None = None) -> None:
        """Show the latest run's labels in `area` again, by default everywhere. Corrections stay."""
        results = self._require_results()
        window, mask = self._parse_area(np.s_[:, :] if area is None else area)
        with results.edit_corrections() as corrections:
            for block_window in corrections.get_locked_windows():
                if overlap := intersect_windows(block_window, window):
                    corrections.unlock(overlap, mask[get_relative_window(window, overlap)])
        self._report("Unlocked.")

    def undo(self) -> None:
        """Revert the last fill, brush stroke, lock or unlock."""
        self._require_results().show_map_layer().undo()

    def redo(self) -> None:
        """Reapply what `undo` reverted."""
        self._require_results().show_map_layer().redo()

    def _find_results(self) -> ResultLayers | None:
        image_state = self._state.images.get(self._state.image)
        return image_state.results if image_state else None

    def _require_results(self) -> ResultLayers:
        results = self._inference.require_results()
        results.show_map_layer()
        return results

    def _get_output_class(self, key: int | str | None) -> CoverClass:
        """Return the class that a map shows for the texture `key`."""
        classes = self._state.classes
        key = self._state.selected_class_id if key is None else key
        if key is None:
            raise InputError("No class is selected. Pick the class to correct the map to.")
        return classes[classes[key].reports_as or key]

    def _find_object(
        self, results: ResultLayers, points: ArrayLike
    ) -> tuple[ObjectCandidates, int]:
        """Return the candidates at the working resolution, and its downsampling factor."""
        state = self._state
        image_state = state.get_image_state()
        reduction = state.get_reduction(state.image)
        vertices = validate_points(points, image_state.shape)
        reader = create_reader(
            image_state.layer, state.options.bands, image_state.priors.extra_bands
        )
        image = WindowedImage.from_reader(reader).downsample(reduction)

        def read_labels(window: Window) -> Array:
            full_window = upscale_window(window, reduction, image_state.shape)
            return results.read_labels(full_window)[::reduction, ::reduction]

        return find_object(image, vertices // reduction, read_labels=read_labels), reduction

    def _resize_fill(self, step: int) -> int:
        fill = self._last_fill
        self._state.get_image_state().get_corrections()  # records direct edits of the Map layer
        if fill is None or not self.can_resize:
            raise InputError("There is no fill to resize. Fill an object first.")
        if fill.index + step < 0:
            raise InputError("The fill cannot shrink further. Undo it, or use the brush.")
        if fill.index + step >= len(fill.candidates.areas):
            raise InputError("The fill cannot grow further. Fill the rest with another click.")
        return self._apply_fill(replace(fill, index=fill.index + step), amend=True)

    def _apply_fill(self, fill: _Fill, *, amend: bool) -> int:
        results = fill.results
        cells = self._to_cell_array(
            fill.candidates.get_mask(fill.index), fill.candidates, fill.reduction
        )
        window = cells.window
        mask = (
            cells.read(window)
            & (fill.before.locks[window] == 0)
            & (results.read_labels(window) != 0)
        )
        if not (amend or mask.any()):
            raise InputError("The object is locked. Unlock it first.")
        with results.edit_corrections(amend=amend) as corrections:
            corrections.encoded_labels.blocks = dict(fill.before.encoded_labels.blocks)
            corrections.set_labels(window, mask, fill.class_id)
            self._last_fill = replace(fill, after=corrections.copy())
        if "selection" in results.layers:
            self._show_outline(results, fill.candidates, fill.index, fill.reduction)
        pixel_count = int(np.count_nonzero(mask))
        self._report(f"Filled {pixel_count:,} pixels as {self._state.classes[fill.class_id].name}.")
        return pixel_count

    def _show_outline(
        self, results: ResultLayers, candidates: ObjectCandidates, index: int, reduction: int
    ) -> None:
        mask = candidates.get_mask(index)
        outline = ndimage.binary_dilation(mask) & ~ndimage.binary_erosion(mask)
        results.show_overlay("selection", self._to_cell_array(outline, candidates, reduction).read)

    def _to_cell_array(self, mask: Mask, candidates: ObjectCandidates, reduction: int) -> CellArray:
        shape = self._state.get_image_state().shape
        return CellArray(mask, upscale_window(candidates.window, reduction, shape), reduction)

    def _parse_area(self, area: Window | Mask) -> tuple[Window, Mask]:
        """Return the window around `area`, and its mask in that window."""
        shape = self._state.get_image_state().shape
        if isinstance(area, np.ndarray) and area.shape == shape and area.dtype == bool:
            return get_full_window(shape), area
        is_window = (
            isinstance(area, tuple)
            and len(area) == len(shape)
            and all(isinstance(span, slice) and span.step in (None, 1) for span in area)
        )
        if not is_window:
            raise InputError(
                "area must be a pair of slices with no step, such as np.s_[100:300, :250], or a "
                f"boolean array of shape {shape}."
            )
        (rows, cols), _ = normalise_index(area, shape)
        if 0 in (window_shape := get_window_shape((rows, cols))):
            raise InputError("The area is outside the image. Mark an area on the map.")
        return (rows, cols), np.broadcast_to(True, window_shape)

    def _report(self, text: str) -> None:
        tasks = self._state.tasks
        if not tasks.running:
            tasks.dock_title = "Segment"
            tasks.set_status(text)
