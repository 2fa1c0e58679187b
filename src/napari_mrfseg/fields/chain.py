"""The Gibbs chain over a label image and one hidden image per texture."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Mask
from napari_mrfseg.errors import InputError
from napari_mrfseg.fields import gibbs
from napari_mrfseg.fields.couplings import Couplings
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.gibbs import (
    ABSENT_LEVEL,
    IMPOSSIBLE_POTENTIAL,
    LANE_COUNT,
    SWEEP_BLOCK_SIZE,
)
from napari_mrfseg.jit import kernel
from napari_mrfseg.threads import ThreadPool

# Couplings all but fix most labels. A site whose best label leads by this many log odds, given its
# neighbours, is sampled only in the first of every `FULL_SWEEP_PERIOD` sweeps.
SKIP_MARGIN = 10.0
FULL_SWEEP_PERIOD = 8


class GibbsChain:
    """A Gibbs sampler for the posterior of Kovtun's equation 7.

    Parameters
    ----------
    textures : sequence of Field
        One field per texture, all with the same number of levels.
    label_field : Field
        The field of the labels, with one state per texture.
    observed : uint8 array of shape (rows, cols)
        Palette levels, or `ABSENT_LEVEL` where nothing is observed. A site there is sampled from
        the fields alone, and any other pixel there is not a neighbour of any site.
    labels : uint8 array of shape (rows, cols)
        The initial labels, as indices into `textures`.
    sites : bool array of shape (rows, cols)
        The pixels to sample. All others keep their initial state.
    couplings : Couplings, optional
        Further pairwise label potentials, which depend on the colours of the two pixels.
    seed : int
    origin : tuple of int
        The (row, column) of this window in a larger image. The window gets that image's order of
        sites and its random numbers.

    Attributes
    ----------
    prior : float32 array of shape (sites, textures)
        The unary label potentials, initially 0. Fill it before the first sweep, which adds the
        couplings to it.
    marginal_sums : float32 array of shape (sites, textures)
        The conditional label probabilities, summed with the number of each sweep as its weight.
    columns : int32 array of shape (sites,)
        The column of each site.
    row_starts : int64 array of shape (rows + 1,)
        The index of the first site in each row.
    active_blocks : bool array
        Which blocks of `SWEEP_BLOCK_SIZE` pixels `sweep` samples.
    sweep_count : int
    labels : uint8 array of shape (rows, cols)
        A view of the current labels.
    hidden : uint8 array of shape (textures, rows, cols)
        A view of the current hidden images.
    tables : SweepTables
    state : ChainState
        The potentials and the padded arrays, as the kernels read them.
    """

    def __init__(
        self,
        textures: Sequence[Field],
        label_field: Field,
        observed: Bytes,
        labels: Bytes,
        sites: Mask,
        *,
        couplings: Couplings | None = None,
        seed: int = 0,
        origin: tuple[int, int] = (0, 0),
    ) -> None:
        texture_count = len(textures)
        assert label_field.state_count == texture_count
        coupling_offsets = couplings.offsets if couplings else np.empty((0, 2), np.int64)
        field_offsets = [field.offsets for field in (*textures, label_field)]
        offsets = np.concatenate([*field_offsets, coupling_offsets])
        padding = int(np.abs(offsets).max(initial=1))
        horizontal_offsets = offsets[offsets[:, 0] == 0, 1]
        phase_count = next(n for n in itertools.count(1) if (horizontal_offsets % n).all())
        columns, group_starts = _order_sites(np.ascontiguousarray(sites), phase_count, origin[1])
        padded_observed = np.pad(observed, padding, constant_values=ABSENT_LEVEL)
        has_label = sites | (observed != ABSENT_LEVEL)
        initial_labels = np.where(has_label, labels, np.uint8(texture_count))
        self.prior = np.zeros((len(columns), texture_count), np.float32)
        self.marginal_sums = np.zeros(self.prior.shape, np.float32)
        self.columns = columns
        self.row_starts = group_starts[::phase_count].copy()
        self.active_blocks = np.ones([-(-size // SWEEP_BLOCK_SIZE) for size in sites.shape], bool)
        self.sweep_count = 0
        self.tables = _build_sweep_tables(textures, label_field, padded_observed.shape[1])
        self.state = gibbs.ChainState(
            padding=padding,
            observed=padded_observed,
            hidden=np.repeat(padded_observed[None], texture_count, axis=0),
            labels=np.pad(initial_labels, padding, constant_values=texture_count),
            columns=columns,
            group_starts=group_starts,
            phase_count=phase_count,
            prior=self.prior,
            marginal_sums=self.marginal_sums,
            origin_row=origin[0],
            origin_column=origin[1],
        )
        self.labels = self.state.labels[padding:-padding, padding:-padding]
        self.hidden = self.state.hidden[:, padding:-padding, padding:-padding]
        self._couplings = _build_coupling_tables(couplings, self.state)
        # `SKIP_MARGIN` is tested on `prior`, which omits the pairs of `label_field`.
        self._can_skip = couplings is not None and not len(label_field.offsets)
        # Two concurrent strips both write to the `prior` of their coupled neighbours.
        coupling_radius = int(np.abs(coupling_offsets).max(initial=0))
        self._strip_height = max(padding, 2 * coupling_radius, SWEEP_BLOCK_SIZE)
        self._rng = np.random.default_rng(seed)

    def sweep(self, threads: ThreadPool) -> None:
        """Sample every site in `active_blocks` once.

        Later sweeps have more weight in `marginal_sums`, so no burn-in period is needed.
        """
        row_count = len(self.labels)
        if not self.sweep_count and len(self._couplings.flat_offsets):
            add_potentials = partial(gibbs.add_coupling_potentials, self._couplings, self.state)
            threads.map_ranges(add_potentials, row_count, SWEEP_BLOCK_SIZE)
        is_partial = self._can_skip and self.sweep_count % FULL_SWEEP_PERIOD > 0
        self.sweep_count += 1
        sweep_key = int(self._rng.integers(2**63))

        def sweep_strip(top: int) -> None:
            gibbs.sweep(
                self.tables,
                self.state,
                couplings=self._couplings,
                active_blocks=self.active_blocks,
                sweep_key=sweep_key,
                sweep_weight=self.sweep_count,
                skip_margin=SKIP_MARGIN if is_partial else np.inf,
                top=max(top, 0),
                bottom=min(top + self._strip_height, row_count),
            )

        # Even strips run first and then odd ones, so concurrent strips share no neighbours.
        period = 2 * self._strip_height
        shift = self.state.origin_row % period
        for first_row in (0, self._strip_height):
            threads.map(sweep_strip, range(first_row - shift, row_count, period))


def compute_site_indices(state: gibbs.ChainState) -> Array:
    """Return each pixel's index among the sites, or -1, with the shape of the padded image."""
    site_counts = np.diff(state.group_starts[:: state.phase_count])
    first_pixels = (np.arange(len(site_counts)) + state.padding) * state.labels.shape[1]
    pixels = (first_pixels + state.padding).repeat(site_counts)
    pixels += state.columns
    site_indices = np.full(state.labels.size, -1, np.int32)
    site_indices[pixels] = np.arange(len(pixels), dtype=np.int32)
    return site_indices.reshape(state.labels.shape)


def _build_sweep_tables(
    textures: Sequence[Field], label_field: Field, row_stride: int
) -> gibbs.SweepTables:
    level_count = textures[0].state_count
    if level_count > LANE_COUNT or any(field.state_count != level_count for field in textures):
        raise InputError(
            f"The textures have {[field.state_count for field in textures]} levels. "
            f"Give all textures the same number of levels, at most {LANE_COUNT}."
        )
    offsets, tables = zip(*(field.get_neighbour_tables() for field in textures), strict=True)
    unary, pairwise = gibbs.pad_texture_tables(
        np.stack([field.singles for field in textures]), np.concatenate(tables)
    )
    unused_lane_count = -len(textures) % LANE_COUNT
    label_offsets, label_tables = label_field.get_neighbour_tables()
    label_unary = np.pad(
        label_field.singles, (0, unused_lane_count), constant_values=IMPOSSIBLE_POTENTIAL
    )
    label_pairwise = np.pad(label_tables, [(0, 0), (0, 1), (0, unused_lane_count)])
    return gibbs.SweepTables(
        level_count=level_count,
        unary=unary,
        neighbour_starts=np.cumsum([0, *map(len, offsets)]),
        flat_offsets=np.concatenate(offsets) @ [row_stride, 1],
        pairwise=pairwise,
        label_unary=label_unary,
        label_flat_offsets=label_offsets @ [row_stride, 1],
        label_pairwise=np.ascontiguousarray(label_pairwise),
    )


def _build_coupling_tables(
    couplings: Couplings | None, state: gibbs.ChainState
) -> gibbs.CouplingTables:
    if couplings is None:
        return gibbs.CouplingTables(
            flat_offsets=np.empty(0, np.int64),
            coefficients=np.empty((3, 0), np.float32),
            guide=np.empty(0, np.uint32),
            site_indices=np.empty(0, np.int32),
        )
    row_stride = state.labels.shape[1]
    return gibbs.CouplingTables(
        flat_offsets=np.concatenate([couplings.offsets, -couplings.offsets]) @ [row_stride, 1],
        coefficients=couplings.get_coefficients(),
        guide=np.pad(couplings.guide, state.padding).ravel(),
        site_indices=compute_site_indices(state).ravel(),
    )


@kernel
def _order_sites(sites: Mask, phase_count: int, origin_column: int) -> tuple[Array, Array]:
    """Return the columns of `sites` grouped by row and phase, and the start of each group."""
    rows, cols = sites.shape
    columns = np.empty(rows * cols + 1, np.int32)  # pages that are never written use no memory
    group_starts = np.empty(rows * phase_count + 1, np.int64)
    site_count = 0
    for group in range(rows * phase_count):
        group_starts[group] = site_count
        is_site = sites[group // phase_count]
        for col in range((group - origin_column) % phase_count, cols, phase_count):
            columns[np.uint64(site_count)] = col
            site_count += is_site[np.uint64(col)]
    group_starts[-1] = site_count
    return columns[:site_count], group_starts
