import numpy as np
import pytest
from numpy.testing import assert_allclose

import napari_mrfseg as mrf


@pytest.mark.parametrize("state_count", [3, 20])
def test_draw_matches_pair_frequencies_of_potts_chain(state_count):
    states = mrf.draw(mrf.Field.potts(state_count, 1.5, [(0, 1)]), (200, 200), sweeps=30)
    expected = np.exp(1.5) / (np.exp(1.5) + state_count - 1)
    assert_allclose((states[:, 1:] == states[:, :-1]).mean(), expected, atol=0.01)
    assert_allclose((states[1:] == states[:-1]).mean(), 1 / state_count, atol=0.01)


def test_draw_rejects_shape_that_exceeds_memory():
    with pytest.raises(mrf.InputError, match="memory"):
        mrf.draw(mrf.Field.potts(2, 1), (10**6, 10**6))


def test_compose_rejects_label_without_texture():
    with pytest.raises(mrf.InputError, match="no texture for label 1"):
        mrf.compose([np.zeros((2, 2))], np.ones((2, 2), int))
