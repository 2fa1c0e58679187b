"""Prior class probabilities, aligned to an image and read by window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_mrfseg._typing import Array, Floats, LabelsLike, SupportsWindow
from napari_mrfseg.arrays.dask_windows import read_array_window
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import Window, get_window_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import PixelGrid, align_class_ids, align_to_grid, ensure_array
from napari_mrfseg.images.layers import is_layer
from napari_mrfseg.validation import validate_class_count, validate_class_id, validate_memory

BYTES_PER_CLASS = 12  # per pixel, while a prior is converted to potentials
MAX_PROBABILITY = 1.001  # allows for rounding


@dataclass(frozen=True, eq=False)
class AlignedPrior:
    """An earlier map, or probabilities by class ID. Probabilities take precedence over the map."""

    earlier_map: CallbackArray | None
    probabilities: Mapping[int, CallbackArray]

    def read(self, window: Window) -> dict[int, Floats]:
        """Return the probabilities in `window` by class ID, with NaN where nothing is known."""
        priors = {}
        if self.earlier_map is not None:
            labels = self.earlier_map[window]
            class_ids = np.unique(labels[labels > 0]).tolist()
            validate_class_count(len(class_ids))
            validate_memory(get_window_shape(window), BYTES_PER_CLASS * len(class_ids))
            unknown = np.where(labels == 0, np.float32(np.nan), np.float32(0))
            priors = {class_id: unknown + (labels == class_id) for class_id in class_ids}
        validate_memory(get_window_shape(window), BYTES_PER_CLASS * len(self.probabilities))
        for class_id, probabilities in self.probabilities.items():
            values = np.array(probabilities[window], np.float32)
            if (values < 0).any() or (values > MAX_PROBABILITY).any():
                raise InputError(
                    f"The prior of class {class_id} has values outside 0 to 1. "
                    "Scale it to probabilities."
                )
            priors[class_id] = values
        return priors


def align_prior(prior: LabelsLike, grid: PixelGrid, class_ids: Sequence[int]) -> AlignedPrior:
    """Align a prior in any form that `segment` takes.

    Parameters
    ----------
    prior : mapping, array or layer
        ``{class_id: probabilities}``, an array of (classes, rows, cols), or a map of class IDs.
    grid : PixelGrid
    class_ids : sequence of int
        The classes along the first axis of a 3D `prior`. If empty, they are numbered from 1.
    """
    if isinstance(prior, Mapping):
        sources = prior
    elif not is_layer(prior) and len((stack := ensure_array(prior)).shape) == 3:
        sources = _split_stack(stack, class_ids)
    else:
        return AlignedPrior(align_class_ids(prior, grid, "prior"), {})
    validate_class_count(len(sources))
    probabilities = {}
    for key, source in sources.items():
        class_id = validate_class_id(key)
        name = f"prior of class {class_id}"
        probabilities[class_id] = align_to_grid(source, grid, name, fill_value=np.nan)
    return AlignedPrior(None, probabilities)


def _split_stack(stack: SupportsWindow, class_ids: Sequence[int]) -> dict[int, CallbackArray]:
    if class_ids and stack.shape[0] != len(class_ids):
        raise InputError(
            f"The prior has {stack.shape[0]} planes for {len(class_ids)} classes. "
            "Give (classes, rows, cols), or {class: probabilities}."
        )
    return {
        class_id: CallbackArray(stack.shape[1:], np.float32, partial(_read_channel, stack, index))
        for index, class_id in enumerate(class_ids or range(1, stack.shape[0] + 1))
    }


def _read_channel(stack: SupportsWindow, index: int, window: Window) -> Array:
    """Read a window of ``stack[index]``, which a zarr array would otherwise load whole."""
    return np.ma.filled(read_array_window(stack, (index, *window)).astype(np.float32), np.nan)
