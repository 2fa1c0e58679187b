import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binom

from napari_mrfseg import Field, InputError, Model


def test_auto_binomial_conditionals_are_binomial():
    states = np.array([[0, 4, 0], [1, 0, 3], [0, 2, 0]])
    field = Field.auto_binomial(5, bias=-1, strength=[0.3, -0.1])
    expected = binom.pmf(range(5), 4, expit(-1 + 0.3 * (1 + 3) - 0.1 * (4 + 2)))
    assert_allclose(naive.compute_conditional(field, states, 1, 1), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("offsets", "pairs", "message"),
    [
        ([(0, 0)], np.zeros((1, 2, 2)), "offset"),
        ([(0, 1.5)], np.zeros((1, 2, 2)), "pairs of integers"),
        ([(0, 1)], np.zeros((2, 2)), "square table"),
        ([(0, 1)], np.full((1, 2, 2), np.nan), "NaN"),
    ],
)
def test_field_rejects_invalid_arguments(offsets, pairs, message):
    with pytest.raises(InputError, match=message):
        Field(offsets, pairs)


def test_potts_rejects_strength_count_mismatch():
    with pytest.raises(InputError, match="one strength"):
        Field.potts(2, [1, 2, 3])


@pytest.mark.parametrize(
    ("level_counts", "label_field", "message"),
    [
        ([2, 3], None, "same number"),
        ([17], None, "2 to 16"),
        ([2], Field.potts(3, 1), "one state per"),
    ],
)
def test_model_rejects_incompatible_fields(level_counts, label_field, message):
    with pytest.raises(InputError, match=message):
        Model.from_fields([Field.potts(count, 1) for count in level_counts], label_field)
