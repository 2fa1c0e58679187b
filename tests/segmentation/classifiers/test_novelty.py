import numpy as np
import pytest
import scenes
from numpy.testing import assert_allclose

import napari_mrfseg as mrf
from napari_mrfseg.segmentation.classifiers import novelty


def test_prototype_distances_match_reference():
    rng = np.random.default_rng(0)
    prototypes = rng.standard_normal((3, 4, 5), np.float32)
    points = rng.standard_normal((5, 20), np.float32)
    squared_distances = np.square(prototypes[..., None] - points).sum(axis=2).min(axis=1)
    actual = novelty._compute_prototype_distances(prototypes, points)
    assert_allclose(actual, np.log(squared_distances + 0.1), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_unannotated_colour_has_low_confidence(seed):
    image, truth, strokes = scenes.create_coloured_stripes(3, (128, 384), seed)
    is_confident = mrf.segment(image, samples=strokes * (strokes != 3)).confidence >= 0.95
    assert is_confident[truth == 3].mean() < 0.1
    assert is_confident[truth == 1].mean() > 0.8


def test_unannotated_texture_has_low_confidence():
    image, _, strokes = scenes.create_two_textures((128, 256))
    novel_texture = scenes.create_streaks((128, 128), 2, np.random.default_rng(1))
    samples = np.pad(strokes, [(0, 0), (0, 128)])
    result = mrf.segment(np.hstack([image, novel_texture]), samples=samples)
    is_confident = result.confidence >= 0.95
    assert is_confident[:, 256:].mean() < 0.1
    assert is_confident[:, :100].mean() > 0.8
