import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg.arrays.cells import CELL_SIZE, FEATURE_RADIUS, compute_cell_means
from napari_mrfseg.features.filter_bank import compute_clique_statistics, extract_features
from napari_mrfseg.threads import ThreadPool


def create_noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize(("step", "block_size"), [(1, 4), (2, 2), (2, 1)])
@pytest.mark.parametrize("shape", [(4, 4), (8, 36)])
def test_clique_statistics_match_reference(shape, step, block_size):
    plane = create_noise(*shape)
    expected = naive.compute_clique_features(plane, step, block_size)
    assert_allclose(compute_clique_statistics(plane, step, block_size), expected, atol=1e-5)


def test_features_depend_only_on_pixels_within_feature_radius():
    components = create_noise(3, 600, 150)
    threads = ThreadPool(2)
    full = extract_features(components, threads).channels
    cropped = extract_features(components[:, 200:400, 32:], threads).channels
    halo = FEATURE_RADIUS // CELL_SIZE
    expected = full[:, 50 + halo : 100 - halo, 8 + halo :]
    assert_allclose(cropped[:, halo:-halo, halo:], expected, atol=1e-5)


def test_cell_colours_are_cell_means():
    components = create_noise(3, 16, 24)
    features = extract_features(components, ThreadPool(1))
    assert_allclose(features.cell_colours, compute_cell_means(components), atol=1e-6)


@pytest.mark.parametrize("component_count", [1, 3, 6])
def test_only_colour_channels_change_with_a_constant_offset(component_count):
    components = create_noise(component_count, 16, 24)
    original = extract_features(components, ThreadPool(1))
    shifted = extract_features(components + 1, ThreadPool(1))
    changes = np.abs(shifted.channels - original.channels).mean(axis=(1, 2))
    assert_array_equal(np.flatnonzero(changes > 0.01), original.colour_channels)


@pytest.mark.parametrize("component_count", [1, 3])
def test_context_channels_are_smoother_than_their_local_channels(component_count):
    features = extract_features(create_noise(component_count, 96, 96), ThreadPool(1))
    roughness = np.abs(np.diff(features.channels, axis=2)).mean(axis=(1, 2))
    local_roughness = np.delete(roughness, features.context_channels)
    assert (roughness[features.context_channels] < 0.7 * local_roughness).all()
