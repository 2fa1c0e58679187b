from dataclasses import replace

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg import Field
from napari_mrfseg.fields.chain import GibbsChain
from napari_mrfseg.fields.couplings import Couplings, pack_guide
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL, IMPOSSIBLE_POTENTIAL, SWEEP_BLOCK_SIZE
from napari_mrfseg.threads import ThreadPool

TOLERANCE = 0.012
COPIES_PER_AXIS = 30


def create_random_field(rng, state_count, offsets, deviation=0.8):
    pairs = rng.normal(0, deviation, (len(offsets), state_count, state_count))
    return Field(offsets, pairs, rng.normal(0, deviation, state_count))


def run_sweeps(chain, sweep_count, thread_count=1):
    threads = ThreadPool(thread_count)
    for _ in range(sweep_count):
        chain.sweep(threads)
    return chain


def create_random_couplings(rng, offsets, shape, component_count=3):
    return Couplings(
        offsets=np.array(offsets),
        bases=rng.normal(0, 0.4, len(offsets)),
        gains=rng.uniform(0.5, 1.5, len(offsets)),
        contrasts=rng.uniform(0.5, 2, len(offsets)),
        guide=pack_guide(rng.normal(0, 0.6, (component_count, *shape))),
    )


def sample_marginals(textures, label_field, image, *, prior=None, valid=None, couplings=None):
    """Estimate marginals from one chain over many copies of a tiny image, separated by nodata."""
    levels = image if valid is None else np.where(valid, image, ABSENT_LEVEL)
    tile = np.pad(levels, (0, 3), constant_values=ABSENT_LEVEL)
    observed = np.tile(tile, (COPIES_PER_AXIS, COPIES_PER_AXIS)).astype(np.uint8)
    if couplings:
        guide = np.tile(np.pad(couplings.guide, (0, 3)), (COPIES_PER_AXIS, COPIES_PER_AXIS))
        couplings = replace(couplings, guide=guide)
    chain = GibbsChain(
        textures,
        label_field,
        observed=observed,
        labels=np.zeros_like(observed),
        sites=observed != ABSENT_LEVEL,
        couplings=couplings,
    )
    rows = np.repeat(np.arange(len(observed)), np.diff(chain.row_starts))
    if prior is not None:
        chain.prior[:] = prior[:, rows % tile.shape[0], chain.columns % tile.shape[1]].T
    sums = run_sweeps(chain, 200).marginal_sums
    marginals = np.zeros((len(textures), *observed.shape))
    marginals[:, rows, chain.columns] = (sums / sums.sum(axis=1, keepdims=True)).T
    copies = marginals.reshape(-1, COPIES_PER_AXIS, tile.shape[0], COPIES_PER_AXIS, tile.shape[1])
    return copies.mean(axis=(1, 3))[:, : image.shape[0], : image.shape[1]]


def create_large_chain(deviation=0.5, level_count=5, seed=0, shape=(150, 301)):
    """Return a chain whose textures have many, one and no offsets, and its observed image."""
    rng = np.random.default_rng(0)
    many_offsets = [(0, 1), (0, 2), (0, 6), (1, 0), (40, -3), *((3, col) for col in range(-9, 9))]
    textures = [
        create_random_field(rng, level_count, offsets, deviation)
        for offsets in (many_offsets, many_offsets[:1], [])
    ]
    image = rng.integers(0, level_count, shape, np.uint8)
    label_field = create_random_field(rng, 3, [(0, 3), (2, 1)], deviation)
    sites = np.ones(shape, bool)
    chain = GibbsChain(textures, label_field, image, labels=image % 3, sites=sites, seed=seed)
    return chain, image


@pytest.mark.parametrize("seed", range(3))
def test_marginals_match_exact_posterior(seed):
    rng = np.random.default_rng(seed)
    neighbourhoods = [[(0, 1), (1, 0)], [(1, -1), (0, 2), (1, 1)], [(0, -1)]]
    textures = [create_random_field(rng, 3, offsets) for offsets in neighbourhoods]
    label_field = create_random_field(rng, 3, [(0, 1), (1, 0), (1, 2)], deviation=0.5)
    image = rng.integers(0, 3, (2, 3))
    expected = naive.compute_posterior(textures, label_field, image)
    assert_allclose(sample_marginals(textures, label_field, image), expected, atol=TOLERANCE)


def test_marginals_include_normaliser_of_each_texture():
    # Both fields give level 0 the same unnormalised weight, also after subtracting the maximum.
    # Without the normalisers, each label would have probability 0.5.
    peaked = Field([(0, 1)], np.zeros((1, 3, 3)), [0, -9, -9])
    uniform = Field([(0, 1)], np.zeros((1, 3, 3)), [0, 0, 0])
    arguments = [peaked, uniform], Field.potts(2, 0.0), np.zeros((1, 2), int)
    expected = naive.compute_posterior(*arguments)
    assert_allclose(expected[0], 0.75, atol=1e-3)
    assert_allclose(sample_marginals(*arguments), expected, atol=TOLERANCE)


def test_marginals_match_exact_posterior_with_prior_couplings_and_nodata():
    rng = np.random.default_rng(5)
    textures = [create_random_field(rng, 2, [(0, 1), (1, 0)]) for _ in range(2)]
    arguments = textures, Field.potts(2, 1.2), rng.integers(0, 2, (2, 4))
    valid = np.arange(8).reshape(2, 4) != 2
    options = {
        "prior": rng.normal(size=(2, 2, 4)),
        "valid": valid,
        "couplings": create_random_couplings(rng, [(0, 1), (1, -1), (0, 2)], (2, 4)),
    }
    expected = naive.compute_posterior(*arguments, **options)
    marginals = sample_marginals(*arguments, **options)
    assert_allclose(marginals[:, valid], expected[:, valid], atol=TOLERANCE)


@pytest.mark.parametrize("skip_margin", [0.5, 2.0])
def test_skipping_sites_preserves_exact_posterior(monkeypatch, skip_margin):
    monkeypatch.setattr("napari_mrfseg.fields.chain.SKIP_MARGIN", skip_margin)
    rng = np.random.default_rng(7)
    textures = [create_random_field(rng, 3, [(0, 1), (1, 0)]) for _ in range(3)]
    arguments = textures, Field.potts(3, 0.0, offsets=[]), rng.integers(0, 3, (2, 3))
    options = {
        "prior": rng.normal(size=(3, 2, 3)),
        "couplings": create_random_couplings(rng, [(0, 1), (1, 0), (1, 2)], (2, 3)),
    }
    expected = naive.compute_posterior(*arguments, **options)
    assert_allclose(sample_marginals(*arguments, **options), expected, atol=2 * TOLERANCE)


def create_coupled_chain(shape, offsets, component_count=3):
    rng = np.random.default_rng(8)
    textures = [create_random_field(rng, 4, [(0, 1)]) for _ in range(3)]
    image = rng.integers(0, 4, shape, np.uint8)
    sites = rng.random(shape) < 0.7
    couplings = create_random_couplings(rng, offsets, shape, component_count)
    label_field = Field.potts(3, 0.0, offsets=[])
    chain = GibbsChain(textures, label_field, image, image % 3, sites, couplings=couplings)
    return chain, couplings


@pytest.mark.parametrize("component_count", [1, 3, 6])
@pytest.mark.parametrize("shape", [(1, 1), (7, 13)])
def test_prior_holds_couplings_to_current_labels(shape, component_count):
    offsets = [(0, 1), (1, 0), (2, -3), (5, 4), (1, 16)]
    chain, couplings = create_coupled_chain(shape, offsets, component_count)
    run_sweeps(chain, 5)
    expected = np.zeros((*shape, 3))
    for index, first, second in naive.iter_pairs(offsets, np.ones(shape, bool)):
        weight = naive.compute_coupling_weight(couplings, index, first, second)
        expected[*first, chain.labels[second]] += weight
        expected[*second, chain.labels[first]] += weight
    rows = np.repeat(np.arange(shape[0]), np.diff(chain.row_starts))
    assert_allclose(chain.prior, expected[rows, chain.columns], atol=1e-4)


def test_coupled_chain_does_not_depend_on_thread_count():
    chains = [create_coupled_chain((260, 301), [(0, 1), (25, 2)])[0] for _ in range(2)]
    expected = run_sweeps(chains[0], 3).marginal_sums
    assert_array_equal(run_sweeps(chains[1], 3, thread_count=4).marginal_sums, expected)


def test_impossible_texture_does_not_change_other_marginals():
    rng = np.random.default_rng(6)
    textures = [create_random_field(rng, 3, [(0, 1), (1, 0)]) for _ in range(3)]
    image = rng.integers(0, 3, (2, 3))
    prior = np.zeros((3, 2, 3))
    prior[1] = IMPOSSIBLE_POTENTIAL
    expected = naive.compute_posterior(textures[::2], Field.potts(2, 0.8), image)
    marginals = sample_marginals(textures, Field.potts(3, 0.8), image, prior=prior)
    assert_allclose(marginals[::2], expected, atol=TOLERANCE)


@pytest.mark.parametrize(("texture_count", "level_count"), [(17, 2), (40, 16)])
def test_marginals_match_exact_posterior_with_more_textures_than_lanes(texture_count, level_count):
    rng = np.random.default_rng(texture_count)
    textures = [create_random_field(rng, level_count, [(0, 1)]) for _ in range(texture_count)]
    label_field = create_random_field(rng, texture_count, [(0, 1)])
    arguments = textures, label_field, rng.integers(0, level_count, (1, 2))
    expected = naive.compute_posterior(*arguments)
    assert_allclose(sample_marginals(*arguments), expected, atol=TOLERANCE)


@pytest.fixture(scope="module")
def single_thread_sums():
    chain, _ = create_large_chain(seed=0)
    return run_sweeps(chain, 3).marginal_sums


@pytest.mark.parametrize("thread_count", [2, 5])
def test_marginals_do_not_depend_on_thread_count(single_thread_sums, thread_count):
    chain, _ = create_large_chain(seed=0)
    assert_array_equal(run_sweeps(chain, 3, thread_count).marginal_sums, single_thread_sums)


def test_marginals_depend_on_seed(single_thread_sums):
    chain, _ = create_large_chain(seed=1)
    assert not np.array_equal(run_sweeps(chain, 3).marginal_sums, single_thread_sums)


@pytest.mark.parametrize("deviation", [1, 100, 1e8])
@pytest.mark.parametrize("level_count", [2, 7, 16])
def test_state_stays_consistent_with_potentials_of_any_magnitude(deviation, level_count):
    chain, image = create_large_chain(deviation, level_count, shape=(45, 67))
    run_sweeps(chain, 3)
    assert_allclose(chain.marginal_sums.sum(axis=1), 1 + 2 + 3, rtol=1e-5)
    assert chain.hidden.max() < level_count
    assert_array_equal(np.take_along_axis(chain.hidden, chain.labels[None], 0)[0], image)


def test_sweep_changes_only_active_blocks():
    chain, _ = create_large_chain()
    chain.active_blocks[:, 1:] = False
    initial_labels = chain.labels.copy()
    is_changed = run_sweeps(chain, 1).labels != initial_labels
    assert is_changed[:, :SWEEP_BLOCK_SIZE].any()
    assert not is_changed[:, SWEEP_BLOCK_SIZE:].any()
