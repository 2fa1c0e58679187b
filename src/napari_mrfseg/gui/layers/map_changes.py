"""The pixels that an update of a map has changed."""

from dataclasses import dataclass

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import LazyArray
from napari_mrfseg.arrays.windows import Window, get_window_shape
from napari_mrfseg.jobs.corrections import Corrections

MIN_REPORTED_FRACTION = 0.001


@dataclass(frozen=True, eq=False)
class CellArray:
    """An array with one element per square of `step` pixels in `window` of an image."""

    values: Array
    window: Window
    step: int = 1

    @classmethod
    def from_samples(cls, source: LazyArray | CellArray, window: Window, step: int) -> CellArray:
        """Read the first pixel of each square from `source`."""
        rows, cols = (slice(span.start, span.stop, step) for span in window)
        return cls(source.read((rows, cols)), window, step)

    def read(self, window: Window) -> Array:
        """Return the values at the image's pixels in `window`, and 0 outside `self.window`."""
        values = np.zeros(get_window_shape(window), self.values.dtype)
        source_spans = []
        target_spans = []
        for span, own_span in zip(window, self.window, strict=True):
            indices = np.arange(span.start, span.stop, span.step)
            target_span = slice(*np.searchsorted(indices, [own_span.start, own_span.stop]))
            target_spans.append(target_span)
            source_spans.append((indices[target_span] - own_span.start) // self.step)
        values[*target_spans] = self.values[source_spans[0]][:, source_spans[1]]
        return values


@dataclass(frozen=True, eq=False)
class MapChange:
    """The difference between two maps, as the user sees them.

    Attributes
    ----------
    mask : CellArray of bool
        True where the label has changed.
    fraction : float
        The changed fraction of the pixels that both maps label.
    """

    mask: CellArray
    fraction: float

    def describe(self, area: str) -> str:
        """Return a sentence for the status line. `area` is a noun phrase, such as "the map"."""
        if self.fraction == 0:
            return f"None of {area} changed."
        if self.fraction < MIN_REPORTED_FRACTION:
            return f"Under {MIN_REPORTED_FRACTION:.1%} of {area} changed."
        return f"{self.fraction:.1%} of {area} changed."


def compare_maps(
    previous: LazyArray | CellArray | None, current: CellArray, corrections: Corrections
) -> MapChange | None:
    """Compare uncorrected labels, or return None if no pixel is labelled in both.

    Pixels that `corrections` fix never count as changed.
    """
    if previous is None:
        return None
    window = current.window
    previous_labels = CellArray.from_samples(previous, window, current.step).values
    is_compared = (previous_labels != 0) & (current.values != 0)
    if not is_compared.any():
        return None
    is_changed = is_compared & (previous_labels != current.values)
    if corrections:
        is_changed &= (
            CellArray.from_samples(corrections.encoded_labels, window, current.step).values == 0
        )
    fraction = np.count_nonzero(is_changed) / np.count_nonzero(is_compared)
    return MapChange(CellArray(is_changed, window, current.step), fraction)
