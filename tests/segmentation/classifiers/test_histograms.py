import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg.segmentation.classifiers.histograms import (
    BIN_COUNT,
    HISTOGRAM_SIZE,
    HistogramClassifier,
    compute_bin_edges,
    encode_values,
    extract_pixel_features,
)
from napari_mrfseg.threads import ThreadPool


def create_noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("component_count", [1, 2, 4])
def test_cell_log_likelihoods_match_reference(component_count):
    components = create_noise(component_count, 72, 12)
    features = extract_pixel_features(components, np.arange(72 * 12))
    classifier = HistogramClassifier.fit(features, [features[:, :300], features[:, 300:]])
    bins = list(map(np.searchsorted, classifier.bin_edges, features, strict=True))
    bins.append(np.zeros_like(bins[0]))  # a missing component is in bin 0
    histograms = classifier.log_frequencies.reshape(2, -1, BIN_COUNT, BIN_COUNT, BIN_COUNT)
    log_likelihoods = sum(
        histograms[:, index, bins[0], bins[1 + 2 * index], bins[2 + 2 * index]]
        for index in range(histograms.shape[1])
    )
    expected = log_likelihoods.reshape(2, 18, 4, 3, 4).mean(axis=(2, 4))
    actual = classifier.compute_cell_log_likelihoods(components, ThreadPool(1))
    assert_allclose(actual, expected, rtol=1e-5)


def test_rounding_errors_do_not_change_bins():
    values = (create_noise(3, 500) * 8).round() / 7
    perturbed = values + (create_noise(500) - 0.5) * np.float32(1e-6)
    expected = encode_values(values, compute_bin_edges(values))
    assert_array_equal(encode_values(perturbed, compute_bin_edges(perturbed)), expected)


def test_outlier_fractions_count_pixels_of_another_texture():
    components = np.zeros((1, 4, 8), np.float32)
    components[0, :, 7] = 1
    log_frequencies = np.zeros((2, HISTOGRAM_SIZE), np.float32)
    log_frequencies[0, HISTOGRAM_SIZE // 2 :] = -5  # texture 0 is never bright
    bin_edges = np.full((3, BIN_COUNT - 1), 0.5, np.float32)
    classifier = HistogramClassifier(bin_edges, log_frequencies)
    fractions = classifier.compute_outlier_fractions(components, ThreadPool(1))
    assert_array_equal(fractions, [[[0, 0.25]], [[0, 0]]])
