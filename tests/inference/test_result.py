"""Textures that are mapped as one class."""

import numpy as np
import scenes
from numpy.testing import assert_allclose, assert_array_equal

import napari_mrfseg as mrf


def test_marginals_of_merged_textures_are_summed():
    image, truth, strokes = scenes.create_coloured_stripes(3)
    model = mrf.learn(image, strokes)
    separate = mrf.segment(image, model, samples=strokes)
    merged = mrf.segment(image, model.reporting({1: 3}), samples=strokes)
    assert merged.classes == (2, 3)
    assert_allclose(merged.marginals[1], separate.marginals[0] + separate.marginals[2], atol=1e-6)
    assert (merged.labels == np.where(truth == 1, 3, truth)).mean() > 0.98


def test_merged_class_can_exceed_most_probable_texture():
    label_field = mrf.Field([], np.zeros((0, 3, 3)), np.log([0.4, 0.3, 0.3]))
    model = mrf.Model.from_fields([mrf.Field.potts(2, 0.0)] * 3, label_field)
    image = np.zeros((8, 8), np.uint8)
    assert_array_equal(mrf.segment(image, model).labels, 1)
    merged = mrf.segment(image, model.reporting({3: 2}))
    assert_array_equal(merged.labels, 2)
    assert_allclose(merged.confidence, 0.6, atol=1e-4)
