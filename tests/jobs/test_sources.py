import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg.jobs.sources import Source

WINDOW = np.s_[900:1100, 30:1200]


def test_windows_of_transformed_layers_equal_slices_of_the_full_image(viewer):
    rng = np.random.default_rng(0)
    rgba = rng.integers(0, 255, (1100, 1200, 4), np.uint8)
    rgba[..., 3] = 255 * (rng.random((1100, 1200)) < 0.9)
    levels = [da.from_array(rgba[::step, ::step], 300) for step in (1, 2)]
    image = viewer.add_image(levels, rgb=True, scale=(2, 2), translate=(5, -7))
    labels = viewer.add_labels(
        rng.integers(0, 3, (90, 70)), scale=(7.13, 3.31), translate=(1900.3, 2000.2), rotate=20
    )
    shapes = viewer.add_shapes([[[1700, 90], [2190, 300], [2000, 2300]]], shape_type="polygon")
    source = pickle.loads(pickle.dumps(Source.of(image, {300: shapes, 2: labels}, shapes)))
    assert list(source.annotations.count_pixels()) == [2, 300]
    pixels, valid = source.create_image().read_all()
    assert_array_equal(source.create_image().read(WINDOW)[0], rgba[WINDOW][..., :3])
    assert_array_equal(source.create_image().read(WINDOW)[1], valid[WINDOW])
    assert_array_equal(pixels, rgba[..., :3])
    assert 0 < valid.sum() < np.count_nonzero(rgba[..., 3])
    for prior in (labels, {2: shapes}, da.from_array(rng.random((2, 1100, 1200)))):
        aligned = source.with_prior(prior, (1, 2)).prior
        actual = aligned.read(WINDOW)
        expected = aligned.read(np.s_[0:1100, 0:1200])
        assert actual.keys() == expected.keys()
        assert_array_equal(list(actual.values()), [plane[WINDOW] for plane in expected.values()])


@pytest.mark.parametrize(("factor", "dtype"), [(2, "u1"), (3, "i2"), (7, "f4"), (64, "u2")])
def test_downsampling_averages_the_valid_pixels(factor, dtype):
    rng = np.random.default_rng(factor)
    image = rng.integers(0, 255, (70, 1100, 2)).astype(dtype)
    mask = rng.random((70, 1100)) < 0.4
    prior = np.where(mask, image[..., 0] / 255, np.nan)
    source = Source.of(image, mask=mask).with_prior({1: prior}, (1, 2))
    downsampled = source.create_image().downsample(factor)
    window = np.s_[1 : downsampled.shape[0], 2 : downsampled.shape[1]]
    pixels, valid = downsampled.read(window)
    probabilities = downsampled.prior(window)[1]
    assert pixels.dtype == dtype
    for row, col in [*rng.integers(0, valid.shape, (200, 2)), np.subtract(valid.shape, 1)]:
        block = np.s_[
            (row + 1) * factor : (row + 2) * factor, (col + 2) * factor : (col + 3) * factor
        ]
        valid_pixels = image[block][mask[block]]
        assert valid[row, col] == bool(len(valid_pixels)) == np.isfinite(probabilities[row, col])
        if len(valid_pixels):
            tolerance = 1e-4 if dtype == "f4" else 0.5
            assert_allclose(pixels[row, col], valid_pixels.mean(0), atol=tolerance)
            assert_allclose(probabilities[row, col], valid_pixels[:, 0].mean() / 255, atol=1e-5)


def test_downsampled_label_prior_is_nan_where_a_class_is_absent():
    labels = np.repeat([[1, 2]] * 4, 1024, axis=1)
    downsampled = Source.of(labels).with_prior(labels, (1, 2)).create_image().downsample(4)
    probabilities = downsampled.prior(np.s_[0:1, 0:512])
    assert_array_equal(probabilities[2][0], np.repeat([np.nan, 1], 256))
