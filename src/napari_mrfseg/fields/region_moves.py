"""Metropolis-Hastings moves that relabel whole regions, between the sweeps of a chain."""

from functools import partial
from itertools import product

import numpy as np
lazy from skimage.measure import label as label_components

from napari_mrfseg._typing import Array, Bytes
from napari_mrfseg.fields.chain import GibbsChain
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL, SWEEP_BLOCK_SIZE
from napari_mrfseg.fields.label_exchange import LabelExchanger
from napari_mrfseg.threads import ThreadPool

NO_GUIDE = 255  # in `guide`, marks a pixel that belongs to no region
REGION_GRID_SIZE = 128  # pixels; each region lies within one square of a randomly shifted grid
MIN_REGION_PIXELS = 32  # single-site updates relabel smaller regions at less cost
FIRST_SWEEP = 4  # the sweep that the first round of moves follows
SWEEP_INTERVAL = 16  # sweeps between rounds
EXPLORATION_PIXELS = 32  # about this many pixels per region and round are proposed against `guide`


class RegionSampler:
    """Interleaves the sweeps of `chain` with region moves.

    Parameters
    ----------
    chain : GibbsChain
        It must have no couplings.
    guide : uint8 array of shape (rows, cols)
        A texture index per pixel, or `NO_GUIDE`. Its connected components are the regions, and its
        labels are proposed most often. It is constant, so it affects only the rate of mixing.
    seed : int
    """

    def __init__(self, chain: GibbsChain, guide: Bytes, *, seed: int) -> None:
        self._chain = chain
        self._seed = seed
        self._exchanger = LabelExchanger(chain)
        padding = chain.state.padding
        is_movable = (self._exchanger.site_indices >= 0) & (chain.state.observed != ABSENT_LEVEL)
        self._guide = np.where(
            is_movable[padding:-padding, padding:-padding], guide, np.uint8(NO_GUIDE)
        )

    def sweep(self, threads: ThreadPool) -> None:
        """Run one sweep of the chain, and a round of region moves if one is due."""
        self._chain.sweep(threads)
        if self._chain.sweep_count % SWEEP_INTERVAL == FIRST_SWEEP:
            self.move_regions(self._chain.sweep_count, threads)

    def move_regions(self, round_index: int, threads: ThreadPool) -> None:
        """Propose at most one move per region, within the chain's active blocks."""
        state = self._chain.state
        shifts = np.random.default_rng([self._seed, round_index]).integers(REGION_GRID_SIZE, size=2)
        origin = np.array([state.origin_row, state.origin_column])
        first_indices = (origin + shifts) // REGION_GRID_SIZE
        last_indices = (origin + shifts + self._guide.shape - 1) // REGION_GRID_SIZE
        # Squares of one phase are at least 3 * padding apart, so their exchanges are independent.
        stride = 1 + -(-3 * state.padding // REGION_GRID_SIZE)
        corners_by_phase: dict[tuple[int, int], list[Array]] = {}
        for row, col in product(*map(range, first_indices, last_indices + 1, strict=True)):
            corner = np.array([row, col]) * REGION_GRID_SIZE - shifts - origin
            corners_by_phase.setdefault((row % stride, col % stride), []).append(corner)
        for phase in sorted(corners_by_phase):
            threads.map(partial(self._move_in_square, round_index), corners_by_phase[phase])

    def _move_in_square(self, round_index: int, corner: Array) -> None:
        state = self._chain.state
        starts = np.maximum(corner, 0)
        stops = np.minimum(corner + REGION_GRID_SIZE, self._guide.shape)
        rows, cols = np.ogrid[starts[0] : stops[0], starts[1] : stops[1]]
        is_active = self._chain.active_blocks[rows // SWEEP_BLOCK_SIZE, cols // SWEEP_BLOCK_SIZE]
        guide = np.where(is_active, self._guide[rows, cols], NO_GUIDE)
        components = label_components(guide, background=NO_GUIDE, connectivity=1)
        flat_indices = (rows + state.padding) * state.labels.shape[1] + cols + state.padding
        sizes = np.bincount(components.ravel())
        for component in 1 + np.flatnonzero(sizes[1:] >= MIN_REGION_PIXELS):
            is_member = components == component
            pixels = flat_indices[is_member]
            position = self._exchanger.encode_positions(pixels[:1])[0]
            rng = np.random.default_rng([self._seed, round_index, position])
            self._propose_move(pixels, int(guide[is_member][0]), rng)

    def _propose_move(self, pixels: Array, guide_label: int, rng: np.random.Generator) -> None:
        """Choose a label to exchange with `guide_label` among `pixels`, and try the exchange."""
        labels = self._chain.state.labels.take(pixels)
        texture_count = len(self._chain.hidden)
        fractions = np.bincount(labels, minlength=texture_count) / len(pixels)
        weights = fractions**2 + EXPLORATION_PIXELS / (len(pixels) * texture_count)
        other_label = int(rng.choice(texture_count, p=weights / weights.sum()))
        is_exchanged = (labels == guide_label) | (labels == other_label)
        if other_label == guide_label or not is_exchanged.any():
            return
        # The exchange swaps the two weights, so the reverse move has the weight of `guide_label`.
        log_proposal_ratio = np.log(weights[guide_label] / weights[other_label])
        log_threshold = -rng.exponential() - log_proposal_ratio
        label_pair = guide_label, other_label
        self._exchanger.try_exchange(pixels[is_exchanged], label_pair, log_threshold, rng)
