import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf

IMAGE = scenes.create_two_textures().image
MASK = np.broadcast_to(np.arange(len(IMAGE))[:, None] >= 5, IMAGE.shape)


@pytest.fixture(scope="module")
def result(model):
    return mrf.segment(IMAGE, model, mask=MASK)


@pytest.fixture(scope="module")
def sample(result):
    return mrf.draw_posterior(result, seed=0)


@pytest.fixture(scope="module")
def quantised_image(model):
    palette = model.palette
    return palette.dequantise(palette.quantise(palette.compute_components(IMAGE[..., None])))


def test_posterior_samples_differ_slightly_between_seeds(result, sample):
    assert 0.9 < (mrf.draw_posterior(result, seed=1).labels == sample.labels).mean() < 1


def test_posterior_sample_labels_valid_pixels_only(sample):
    assert_array_equal(sample.labels > 0, MASK)


def test_hidden_textures_compose_to_observed_image(sample, quantised_image):
    textures = {0: quantised_image} | sample.hidden
    assert_array_equal(mrf.compose(textures, sample.labels), quantised_image)


def test_hidden_texture_differs_from_image_under_other_labels(sample, quantised_image):
    assert (sample.hidden[1] != quantised_image)[sample.labels == 2].mean() > 0.5
