import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg.fields.gibbs import IMPOSSIBLE_POTENTIAL, SWEEP_BLOCK_SIZE
from napari_mrfseg.inference import sites

PLANES = np.random.default_rng(0).random((3, 5, 70), np.float32)
MARGINALS = PLANES / PLANES.sum(axis=0)
IS_SITE = np.random.default_rng(0).random((5, 70), np.float32) > 0.6
ROW_STARTS = np.r_[0, IS_SITE.sum(axis=1).cumsum()]
COLUMNS = np.nonzero(IS_SITE)[1].astype(np.int32)
SITE_VALUES = np.ascontiguousarray(PLANES[:, IS_SITE].T)


def blend_into(probabilities, weight):
    blended = np.array(probabilities, order="C")
    sites.blend_marginals(blended, ROW_STARTS, COLUMNS, SITE_VALUES, weight)
    return blended


@pytest.mark.parametrize("margin", [0.25, np.inf])
def test_gather_sites_prunes_values_below_margin(margin):
    actual = np.empty_like(SITE_VALUES)
    sites.gather_sites(
        PLANES, row_starts=ROW_STARTS, columns=COLUMNS, out=actual, pruning_margin=margin
    )
    is_pruned = PLANES.max(axis=0) - margin > PLANES
    expected = np.where(is_pruned, np.float32(IMPOSSIBLE_POTENTIAL), PLANES)
    assert_array_equal(actual, expected[:, IS_SITE].T)


def test_blend_with_weight_one_writes_normalised_marginals():
    assert_allclose(blend_into(np.zeros_like(PLANES), 1.0), MARGINALS * IS_SITE, rtol=1e-6)


def test_blend_is_linear_where_argmax_agrees():
    probabilities = MARGINALS[::-1]
    expected = np.where(IS_SITE, 0.8 * probabilities + 0.2 * MARGINALS, probabilities)
    agrees = ~IS_SITE | (expected.argmax(axis=0) == MARGINALS.argmax(axis=0))
    assert_allclose(blend_into(probabilities, 0.2)[:, agrees], expected[:, agrees], atol=2e-4)


def test_blend_keeps_argmax_of_chain_and_normalisation():
    blended = blend_into(MARGINALS[::-1], 0.2)
    assert_array_equal(blended.argmax(axis=0)[IS_SITE], MARGINALS.argmax(axis=0)[IS_SITE])
    assert_allclose(blended.sum(axis=0), 1, rtol=1e-6)


def test_count_changes_counts_active_blocks_only():
    active_blocks = np.array([True, False, True])
    actual = sites.count_changes(
        SITE_VALUES,
        np.zeros(len(SITE_VALUES), np.uint8),
        row_starts=ROW_STARTS,
        columns=COLUMNS,
        active_blocks=active_blocks,
    )
    expected = np.bincount(COLUMNS // SWEEP_BLOCK_SIZE, SITE_VALUES.argmax(axis=1) != 0)
    assert_array_equal(actual, expected * active_blocks)


def test_add_pixel_terms_matches_indexing():
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero(rng.random((5, 9)) < 0.5)
    planes = rng.normal(size=(3, 5, 9)).astype(np.float32)
    codes = rng.integers(0, 7, (2, 5, 9), np.uint16)
    tables = rng.normal(size=(3, 7)).astype(np.float32)
    potentials = rng.normal(size=(len(rows), 3)).astype(np.float32)
    terms = (planes + tables[:, codes].sum(axis=1))[:, rows, columns].T
    expected = np.where(potentials < -1, potentials, 0.5 * potentials + terms)
    sites.add_pixel_terms(
        potentials,
        weight=0.5,
        planes=planes,
        codes=codes,
        tables=tables,
        row_starts=np.searchsorted(rows, np.arange(6)),
        columns=columns.astype(np.int32),
        threshold=-1.0,
    )
    np.testing.assert_allclose(potentials, expected, atol=1e-5)
