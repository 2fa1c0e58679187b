"""Recognition of a model's training images and training pixels, from its stored samples."""

from collections.abc import Iterable, Iterator

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.subsampling import subsample
from napari_mrfseg.arrays.windows import Window, get_window_shape
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.scene import Scene

COMPARED_PIXEL_COUNT = 256  # per sample
MIN_EQUAL_FRACTION = 0.9  # a mask or retouching may have changed the other pixels
MIN_EQUAL_FRACTION_IN_ROW = 0.5  # one row is compared first, which rejects most images


def iter_samples_from_image(samples: Iterable[Scene], image: WindowedImage) -> Iterator[Scene]:
    """Yield the `samples` whose pixels `image` has at the position that they were taken from."""
    for sample in samples:
        provenance = sample.provenance
        if not (provenance and provenance.reduction == image.reduction):
            continue
        fits_in_image = (np.add(provenance.origin, sample.shape) <= image.shape).all()
        if not (fits_in_image and sample.annotated_indices):
            continue
        row = int(sample.annotations.any(axis=1).argmax())
        is_equal = _compare_pixels(sample, image, slice(row, row + 1))
        if is_equal.sum() < MIN_EQUAL_FRACTION_IN_ROW * is_equal.size:
            continue
        is_equal = _compare_pixels(sample, image, slice(0, sample.shape[0]))
        if is_equal.size and is_equal.sum() >= MIN_EQUAL_FRACTION * is_equal.size:
            yield sample


def _compare_pixels(sample: Scene, image: WindowedImage, rows: slice) -> Array:
    """Test a subsample of the pixels in `rows` that are valid in both for equality."""
    assert sample.provenance
    top, left = sample.provenance.origin
    illumination = sample.provenance.illumination
    window = np.s_[top + rows.start : top + rows.stop, left : left + sample.shape[1]]
    pixels, valid = image.read(window)
    if pixels.shape[2] != sample.band_count:
        return np.array([False])
    if illumination:
        pixels = illumination.apply(pixels, valid, (top + rows.start, left))
    flat_indices = subsample(np.flatnonzero(valid & sample.valid[rows]), COMPARED_PIXEL_COUNT)
    coordinates = np.divmod(flat_indices, valid.shape[1])
    expected = sample.pixels[rows][coordinates]
    is_close = np.isclose(pixels[coordinates], expected, rtol=1e-5 if illumination else 0, atol=0)
    return np.asarray(is_close.all(axis=1))


class TrainingMask:
    """A mask of the annotated pixels of `samples`, on the full-resolution grid of their image."""

    def __init__(self, samples: Iterable[Scene]) -> None:
        self.samples = list(samples)

    def __getitem__(self, window: Window) -> Array:
        """Return the mask within `window`, whose slices must have explicit bounds."""
        mask = np.zeros(get_window_shape(window), bool)
        for sample in self.samples:
            assert sample.provenance
            top, left = sample.provenance.origin
            reduction = sample.provenance.reduction
            sample_rows = np.arange(window[0].start, window[0].stop) // reduction - top
            sample_cols = np.arange(window[1].start, window[1].stop) // reduction - left
            rows = np.flatnonzero((sample_rows >= 0) & (sample_rows < sample.shape[0]))
            cols = np.flatnonzero((sample_cols >= 0) & (sample_cols < sample.shape[1]))
            annotations = sample.annotations[np.ix_(sample_rows[rows], sample_cols[cols])]
            mask[np.ix_(rows, cols)] |= annotations != 0
        return mask
