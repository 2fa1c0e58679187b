import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label

import napari_mrfseg as mrf
from napari_mrfseg.demos import yellowstone


@pytest.fixture(scope="module")
def suburb():
    """Return truth, strokes and a noisy image of roofs 3 pixels apart, off the cell grid."""
    rng = np.random.default_rng(0)
    truth = np.ones((160, 160), np.uint8)
    for top in range(13, 90, 25):
        for left in range(10, 130, 25):
            truth[top : top + 22, left : left + 22] = 2
    colours = np.array([[0, 0, 0], [80, 130, 70], [150, 100, 90]])
    image = (colours[truth] + rng.normal(0, 14, (*truth.shape, 3))).clip(0, 255).astype(np.uint8)
    strokes = np.zeros_like(truth)
    strokes[130:140, 10:60] = strokes[130:140, 100:150] = 1
    strokes[16:32, 13:29] = strokes[66:82, 88:104] = 2
    return truth, strokes, image


@pytest.fixture(scope="module")
def suburb_results(suburb):
    _, strokes, image = suburb
    return list(mrf.iter_segment(image, samples=strokes))


def test_sampler_keeps_gaps_between_roofs(suburb_results):
    assert ndimage.label(suburb_results[-1].labels == 2)[1] == 20


def test_sampler_removes_most_boundary_errors_of_cell_logits(suburb, suburb_results):
    truth, _, _ = suburb
    unsampled = [result for result in suburb_results if not result.sweeps][-1]
    error_count = np.count_nonzero(suburb_results[-1].labels != truth)
    assert error_count < 0.2 * np.count_nonzero(unsampled.labels != truth)


def test_sampler_does_not_speckle_sample_image():
    image, strokes = yellowstone.load()
    labels = mrf.segment(image[::2, ::2], samples=strokes[::2, ::2]).labels
    areas = np.bincount(label(labels, connectivity=1).ravel())[1:]
    assert np.count_nonzero(areas <= 4) < 500
