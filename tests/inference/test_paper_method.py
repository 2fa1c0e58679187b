import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.inference import sampling
from napari_mrfseg.segmentation.generative_fields import get_generative_field


@pytest.fixture(scope="module")
def truth():
    rows, cols = np.indices((80, 96))
    return 1 + (np.hypot(rows - 40, cols - 40) < 24)


@pytest.fixture(scope="module")
def result(model, truth):
    textures = {
        texture_id: mrf.synthesize(model, texture_id, truth.shape, seed=texture_id, thorough=False)
        for texture_id in model.fields
    }
    return mrf.segment(mrf.compose(textures, truth), model, method="paper")


def test_image_drawn_from_the_fields_is_segmented_accurately(result, truth):
    is_correct = result.labels == truth
    assert is_correct.mean() > 0.98
    assert is_correct[result.confidence >= 0.95].mean() > 0.99


def test_run_samples_the_cached_generative_fields_and_returns_the_given_model(model, scene):
    result = mrf.segment(scene.image, model, method="paper", sweeps=1)
    assert result.model is model
    assert result.posterior.model.fields[1] is get_generative_field(model, 1)


def test_posterior_draw_relabels_a_region_whose_start_is_wrong(monkeypatch):
    """The start is reversed after the guide is taken from it, so only region moves can fix it."""
    fields = [mrf.Field.potts(4, strengths) for strengths in ([1.6, -0.4], [-0.4, 1.6])]
    model = mrf.Model.from_fields(fields, mrf.Field.potts(2, 4.0))
    result = mrf.segment(mrf.draw(fields[0], (48, 48), sweeps=24), model, sweeps=1)
    create_sampler = sampling.create_sampler

    def create_mislabelled_sampler(posterior, chain, seed):
        sampler = create_sampler(posterior, chain, seed)
        chain.labels[:] = 1
        return sampler

    monkeypatch.setattr(sampling, "create_sampler", create_mislabelled_sampler)
    assert (mrf.draw_posterior(result).labels == 1).mean() > 0.95


@pytest.mark.parametrize("value_count", [1, 2])
def test_flat_textures_with_few_annotated_pixels_are_segmented(value_count):
    truth = scenes.create_two_textures((40, 48)).truth
    image = (100 * np.minimum(truth, value_count)).astype(np.uint8)
    strokes = np.zeros_like(truth)
    strokes[20, [8, 40]] = 1, 2
    result = mrf.segment(image, samples=strokes, method="paper", sweeps=8, border=False)
    assert np.isfinite(result.marginals).all()
    is_determined = (strokes > 0) | (value_count == 2)
    assert_array_equal(result.labels[is_determined], truth[is_determined])
