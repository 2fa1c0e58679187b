"""Tests of how changed annotations update a refinement."""

import numpy as np
import pytest
from corrected_scene import CORRECTED_SAMPLES, IMAGE, NEAR_STROKE, SAMPLES, add_stroke

from napari_mrfseg import learn
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.inference.refinement.history import BaseRun, Refinement


def update(refinement, samples):
    return refinement.update(SparsePaint.from_array(samples))


@pytest.fixture(scope="module")
def refinement():
    base = BaseRun(learn(IMAGE, SAMPLES), RunLengthArray.from_array(SAMPLES))
    return update(Refinement(base), CORRECTED_SAMPLES)


def test_new_stroke_gets_a_pending_step(refinement):
    (step,) = refinement.steps
    assert (step.stroke.texture_id, step.stroke.window, step.boost) == (2, NEAR_STROKE, None)


def test_partly_erased_stroke_gets_a_new_step(refinement):
    (step,) = update(refinement, add_stroke(CORRECTED_SAMPLES, np.s_[24:32, 110:116], 0)).steps
    assert step.stroke.window == np.s_[24:32, 76:110]


def test_slightly_overpainted_stroke_keeps_its_step(refinement):
    kept, new = update(refinement, add_stroke(CORRECTED_SAMPLES, np.s_[24:32, 110:116], 1)).steps
    assert kept is refinement.steps[0]
    assert new.stroke.texture_id == 1


def test_relabelled_stroke_replaces_its_step(refinement):
    (step,) = update(refinement, add_stroke(SAMPLES, NEAR_STROKE, 1)).steps
    assert step.stroke.texture_id == 1


def test_slightly_overpainted_base_is_kept(refinement):
    samples = add_stroke(CORRECTED_SAMPLES, np.s_[24:32, 160:164])
    assert len(update(refinement, samples).steps) == 2


@pytest.mark.parametrize(
    ("window", "class_id"),
    [
        pytest.param(np.s_[24, 160], 0, id="base erased"),
        pytest.param(np.s_[24:32, 160:220], 2, id="base relabelled"),
        pytest.param(np.s_[0, 0], 3, id="new class"),
        pytest.param(np.s_[120, ::100], 2, id="more strokes than the base"),
        pytest.param(np.s_[56:72], 2, id="large polygon"),
    ],
)
def test_large_change_needs_a_fresh_run(refinement, window, class_id):
    assert update(refinement, add_stroke(CORRECTED_SAMPLES, window, class_id)) is None


@pytest.mark.parametrize(("sample_count", "is_fresh"), [(1, False), (2, True)])
def test_majority_of_strokes_on_correct_labels_needs_a_fresh_run(
    refinement, sample_count, is_fresh
):
    samples = add_stroke(CORRECTED_SAMPLES, np.s_[120, : 100 * sample_count : 100])
    labels = np.full(samples.shape, 2)
    updated = refinement.update(SparsePaint.from_array(samples), labels=labels)
    assert (updated is None) == is_fresh
