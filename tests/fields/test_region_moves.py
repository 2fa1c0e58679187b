import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg import Field
from napari_mrfseg.fields import gibbs, label_exchange, region_moves
from napari_mrfseg.fields.chain import GibbsChain
from napari_mrfseg.fields.field import EIGHT_NEIGHBOURS
from napari_mrfseg.fields.label_exchange import LabelExchanger
from napari_mrfseg.fields.region_moves import NO_GUIDE, RegionSampler
from napari_mrfseg.fields.synthesis import draw
from napari_mrfseg.threads import ThreadPool

STRIPES = [Field.potts(4, strengths) for strengths in ([1.6, -0.4], [-0.4, 1.6])]
LABEL_FIELD = Field.potts(2, 1.5, EIGHT_NEIGHBOURS)


def create_random_field(rng, state_count, offsets, deviation=0.8):
    pairs = rng.normal(0, deviation, (len(offsets), state_count, state_count))
    return Field(offsets, pairs, rng.normal(0, deviation, state_count))


def create_mislabelled_chain(image, **options):
    """Return a chain that labels `image`, which shows texture 0, as texture 1."""
    is_site = np.ones(image.shape, bool)
    return GibbsChain(STRIPES, LABEL_FIELD, image, np.ones_like(image), is_site, **options)


def create_tiled_chain(textures, label_field, image, prior, copy_count):
    """Return a burnt-in chain over copies of the 2 x 2 `image`, separated by nodata."""
    observed = np.tile(np.pad(image, (0, 1), constant_values=gibbs.ABSENT_LEVEL), (1, copy_count))
    chain = GibbsChain(
        textures, label_field, observed, 0 * observed, observed != gibbs.ABSENT_LEVEL
    )
    rows = np.repeat(np.arange(len(observed)), np.diff(chain.row_starts))
    chain.prior[:] = prior[:, rows, chain.columns % 3].T
    run_sweeps(chain, 30)
    return chain


def run_sweeps(sampler, sweep_count, thread_count=1):
    threads = ThreadPool(thread_count)
    for _ in range(sweep_count):
        sampler.sweep(threads)


@pytest.fixture(scope="module")
def image():
    return draw(STRIPES[0], (150, 290), sweeps=24)


def test_region_moves_alone_sample_the_enumerated_posterior(monkeypatch):
    monkeypatch.setattr(region_moves, "MIN_REGION_PIXELS", 1)
    monkeypatch.setattr(region_moves, "EXPLORATION_PIXELS", 1)
    monkeypatch.setattr(label_exchange, "ANNEALING_STEPS", 4)
    rng = np.random.default_rng(1)
    all_offsets = [[(0, 1), (1, 0)], [(1, -1), (0, 1), (1, 1)], [(0, -1)]]
    textures = [create_random_field(rng, 3, offsets) for offsets in all_offsets]
    label_field = create_random_field(rng, 3, [(0, 1), (1, 0)], 0.5)
    image = rng.integers(3, size=(2, 2), dtype=np.uint8)
    prior = rng.normal(0, 0.7, (3, 2, 2))
    expected = naive.compute_posterior(textures, label_field, image, prior=prior)

    copy_count = 150
    chain = create_tiled_chain(textures, label_field, image, prior, copy_count)
    draws = [chain.labels.copy()]
    for round_index in range(12):
        # The guide is the least probable label, so a wrong proposal ratio biases the marginals.
        guide = np.where(rng.random(chain.labels.shape) < 0.3, NO_GUIDE, 2).astype(np.uint8)
        RegionSampler(chain, guide, seed=0).move_regions(round_index, ThreadPool(1))
        draws.append(chain.labels.copy())

    copies = np.reshape(draws, (-1, 3, copy_count, 3))[:, :2, :, :2]
    assert (copies[1:] != copies[:-1]).mean() > 0.03
    marginals = [(copies == label).mean(axis=(0, 2)) for label in range(3)]
    assert_allclose(marginals, expected, atol=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_acceptance_ratio_converges_to_the_enumerated_posterior_odds(monkeypatch, seed):
    """Each copy has two labellings: its first row is all 0 or all 1, and its second row is 0."""
    monkeypatch.setattr(label_exchange, "ANNEALING_STEPS", 400)
    rng = np.random.default_rng(seed)
    all_offsets = [[(0, 1), (1, 0)], [(1, -1), (0, 1), (1, 1)]]
    textures = [create_random_field(rng, 3, offsets) for offsets in all_offsets]
    label_field = Field([(0, 1), (1, 0)], [30 * np.eye(2), rng.normal(size=(2, 2))], [0, 0.3])
    image = rng.integers(3, size=(2, 2), dtype=np.uint8)
    prior = np.array([[[0.2, -0.5], [0, 0]], [[0, 0], [-30, -30]]])
    marginals = naive.compute_posterior(textures, label_field, image, prior=prior)[:, 0, 0]
    expected = np.log(marginals[1] / marginals[0])

    copy_count = 500
    chain = create_tiled_chain(textures, label_field, image, prior, copy_count)
    exchanger = LabelExchanger(chain)
    first_row_sites = range(chain.row_starts[1])
    pixels = np.flatnonzero(np.isin(exchanger.site_indices, first_row_sites))
    log_ratio = exchanger.try_exchange(pixels, (0, 1), -np.inf, rng)
    assert log_ratio / copy_count == pytest.approx(expected, abs=0.04)


def test_region_moves_relabel_a_region_that_sweeps_do_not(image):
    image = image[:64, :64].copy()
    plain_chain = create_mislabelled_chain(image)
    run_sweeps(plain_chain, 40)
    assert (plain_chain.labels == 1).mean() > 0.99

    chain = create_mislabelled_chain(image)
    run_sweeps(RegionSampler(chain, np.zeros_like(image), seed=0), 40)
    assert (chain.labels == 0).mean() > 0.95
    assert_array_equal(np.take_along_axis(chain.hidden, chain.labels[None], 0)[0], image)


def test_a_wrong_guide_is_rejected_and_the_state_is_restored(image):
    image = image[:64, :64].copy()
    chain = create_mislabelled_chain(image)
    chain.labels[:] = 0
    run_sweeps(chain, 8)
    expected_labels = chain.labels.copy()
    expected_hidden = chain.hidden.copy()
    RegionSampler(chain, np.ones_like(image), seed=0).move_regions(0, ThreadPool(1))
    assert_array_equal(chain.labels, expected_labels)
    assert_array_equal(chain.hidden, expected_hidden)


def test_moves_skip_unguided_pixels_and_blocks_that_are_inactive(image):
    chain = create_mislabelled_chain(image[:96, :128].copy())
    chain.active_blocks[:, 0] = False
    guide = np.zeros(chain.labels.shape, np.uint8)
    guide[:8] = NO_GUIDE
    RegionSampler(chain, guide, seed=0).move_regions(0, ThreadPool(1))
    assert (chain.labels[:8] == 1).all()
    assert (chain.labels[:, : gibbs.SWEEP_BLOCK_SIZE] == 1).all()
    assert (chain.labels == 0).any()


def test_moves_depend_on_position_but_not_on_window_or_thread_count(image, monkeypatch):
    monkeypatch.setattr(region_moves, "REGION_GRID_SIZE", 32)
    monkeypatch.setattr(label_exchange, "ANNEALING_STEPS", 8)
    chains = []
    for left, thread_count in ((0, 1), (0, 3), (64, 1)):
        window = image[:, left:].copy()
        chain = create_mislabelled_chain(window, origin=(0, left))
        sampler = RegionSampler(chain, np.zeros_like(window), seed=0)
        sampler.move_regions(0, ThreadPool(thread_count))
        chains.append(chain)
    assert (chains[0].labels == 0).any()
    assert_array_equal(chains[0].hidden, chains[1].hidden)
    assert_array_equal(chains[0].hidden[..., 160:], chains[2].hidden[..., 96:])


def test_anneal_sites_reports_the_change_in_the_annealed_potentials():
    rng = np.random.default_rng(0)
    field = create_random_field(rng, 5, [(0, 1)])
    levels = rng.integers(5, size=9, dtype=np.uint8)
    sites = np.arange(1, 8)
    neighbours = np.stack([sites + 1, sites - 1], axis=1)
    is_in_region = (np.arange(9) >= 3) & (np.arange(9) <= 5)
    is_annealed = is_in_region[np.column_stack([neighbours, sites])] | is_in_region[sites, None]

    def sum_annealed_potentials():
        pair_sum = sum(field.pairs[0, levels[i], levels[i + 1]] for i in range(2, 6))
        return pair_sum + field.singles[levels[3:6]].sum()

    initial_sum = sum_annealed_potentials()
    tables = gibbs.pad_texture_tables(field.singles, field.get_neighbour_tables()[1])
    schedule = np.array([0.2, 0.7], np.float32)
    changes = gibbs.anneal_sites(
        levels, sites, neighbours, is_annealed, *tables, schedule, sites, 1
    )
    assert changes[-1] != 0
    assert changes[-1] == pytest.approx(sum_annealed_potentials() - initial_sum, abs=1e-4)
