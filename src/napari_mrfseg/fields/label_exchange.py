"""A tempered transition that exchanges two labels in a set of pixels.

A single-site update cannot relabel the inside of a region, because the hidden image of the new
texture is unrelated to the observed pixels there. This proposal anneals the two textures'
potentials in the region down to zero, exchanges the labels while its pixels are independent, and
anneals the potentials back. With the acceptance ratio of a tempered transition,
equation 7 is the stationary distribution for any number of annealing steps.

Pixels are flat indices of the chain's padded images, in ascending order.
"""

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats
from napari_mrfseg.fields import gibbs
from napari_mrfseg.fields.chain import GibbsChain, compute_site_indices
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL

ANNEALING_STEPS = 64
SCHEDULE_EXPONENT = 1.7  # above 1, steps are shorter near the full potentials, where mixing is slow


class LabelExchanger:
    """Applies label exchanges to `chain`.

    An exchange writes within `chain.state.padding` of its pixels, and reads within twice that.
    Threads may run exchanges that are further apart at the same time.

    Attributes
    ----------
    site_indices : int32 array with the shape of the padded image
        Each pixel's row in `chain.prior`, or -1 if the pixel is not sampled.
    """

    def __init__(self, chain: GibbsChain) -> None:
        self._chain = chain
        self._state = chain.state
        self._is_in_region = np.zeros(chain.state.labels.size, bool)
        self.site_indices = compute_site_indices(chain.state)

    def try_exchange(
        self,
        pixels: Array,
        label_pair: tuple[int, int],
        log_threshold: float,
        rng: np.random.Generator,
    ) -> float:
        """Exchange `label_pair` at `pixels`, and return the log acceptance ratio.

        Each pixel is an observed site with one of the two labels. The state is restored if the
        ratio is below `log_threshold`.
        """
        labels = self._state.labels.ravel()
        hidden = self._state.hidden.reshape(len(self._state.hidden), -1)
        self._is_in_region[pixels] = True
        supports = {label: self._find_support(pixels, label) for label in label_pair}
        saved_levels = {label: hidden[label, support] for label, support in supports.items()}
        saved_labels = labels[pixels]

        log_ratio = -self._sum_label_potentials(pixels)
        for label, support in supports.items():
            log_ratio += self._anneal_texture(label, pixels, support, rng, is_rising=False)
        labels[pixels] = np.where(saved_labels == label_pair[0], label_pair[1], label_pair[0])
        log_ratio += self._sum_label_potentials(pixels)
        for label, support in supports.items():
            uniform_levels = rng.integers(self._chain.tables.level_count, size=len(pixels))
            is_shown = labels[pixels] == label
            hidden[label, pixels] = np.where(
                is_shown, self._state.observed.take(pixels), uniform_levels
            )
            log_ratio += self._anneal_texture(label, pixels, support, rng, is_rising=True)

        self._is_in_region[pixels] = False
        if log_ratio < log_threshold:
            labels[pixels] = saved_labels
            for label, support in supports.items():
                hidden[label, support] = saved_levels[label]
        return log_ratio

    def encode_positions(self, pixels: Array) -> Array:
        """Return an integer per pixel that identifies its position in the whole image."""
        state = self._state
        rows, cols = np.divmod(pixels, state.labels.shape[1])
        return np.asarray(
            (rows - state.padding + state.origin_row) << 32
            | (cols - state.padding + state.origin_column)
        )

    def _find_support(self, pixels: Array, label: int) -> Array:
        """Return the sites among `pixels` and their neighbours in the texture field of `label`."""
        flat_offsets, _ = self._get_neighbourhood(label)
        neighbours = pixels[:, None] + flat_offsets
        support = np.sort(np.append(pixels, np.unique(neighbours[~self._is_in_region[neighbours]])))
        return support[self.site_indices.take(support) >= 0]

    def _anneal_texture(
        self,
        label: int,
        pixels: Array,
        support: Array,
        rng: np.random.Generator,
        *,
        is_rising: bool,
    ) -> float:
        """Scale a texture's potentials that involve `pixels` from 0 to 1, or from 1 to 0.

        Returns the log importance weight. The two directions visit the sites in opposite orders,
        so that each is the time reversal of the other.
        """
        state = self._state
        levels = state.hidden[label].ravel()
        unary = self._chain.tables.unary[label]
        flat_offsets, pairwise = self._get_neighbourhood(label)
        is_shown = (state.labels.take(support) == label) & (
            state.observed.take(support) != ABSENT_LEVEL
        )
        sites = support[~is_shown]
        schedule = 1 - np.linspace(1, 0, ANNEALING_STEPS + 1, dtype=np.float32) ** SCHEDULE_EXPONENT
        if not is_rising:
            sites = sites[::-1].copy()
            schedule = schedule[::-1].copy()
        neighbours = sites[:, None] + flat_offsets
        is_annealed = self._is_in_region[np.column_stack([neighbours, sites])]
        is_annealed |= self._is_in_region[sites, None]
        initial_sum = self._sum_potentials(pixels, levels, unary, flat_offsets, pairwise)
        changes = gibbs.anneal_sites(
            levels,
            sites,
            neighbours,
            is_annealed,
            unary,
            pairwise,
            inverse_temperatures=schedule[1:-1],
            stream_ids=self.encode_positions(sites),
            key=int(rng.integers(2**63)),
        )
        return float(np.diff(schedule) @ (initial_sum + np.append(0, changes)))

    def _sum_label_potentials(self, pixels: Array) -> float:
        tables = self._chain.tables
        labels = self._state.labels.ravel()
        priors = self._chain.prior[self.site_indices.take(pixels), labels[pixels]]
        return float(priors.sum(dtype=np.float64)) + self._sum_potentials(
            pixels, labels, tables.label_unary, tables.label_flat_offsets, tables.label_pairwise
        )

    def _sum_potentials(
        self, pixels: Array, states: Bytes, unary: Floats, flat_offsets: Array, pairwise: Floats
    ) -> float:
        """Sum the potentials of one field that involve any of `pixels`."""
        neighbours = pixels[:, None] + flat_offsets
        centre_states = states[pixels]
        potentials = pairwise[
            np.arange(len(flat_offsets)), states[neighbours], centre_states[:, None]
        ]
        potentials[self._is_in_region[neighbours]] /= 2  # both ends of the pair count it
        single_sum = unary[centre_states].sum(dtype=np.float64)
        return float(single_sum + potentials.sum(dtype=np.float64))

    def _get_neighbourhood(self, label: int) -> tuple[Array, Floats]:
        """Return the flat neighbour offsets of the texture field of `label`, and their tables."""
        tables = self._chain.tables
        start, stop = tables.neighbour_starts[label : label + 2]
        return tables.flat_offsets[start:stop], tables.pairwise[start:stop]
