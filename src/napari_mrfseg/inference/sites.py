"""Kernels that copy values between dense strips and a chain's sparse list of sites.

A site is a pixel that the chain samples. The sites of row `r` of a strip have the indices from
``row_starts[r]`` to ``row_starts[r + 1]``, and `columns` holds the column of each site. Indices are
cast to unsigned integers, for which numba omits the test for negative values.
"""

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats, Mask
from napari_mrfseg.fields.gibbs import IMPOSSIBLE_POTENTIAL, SWEEP_BLOCK_SIZE
from napari_mrfseg.jit import kernel

ARGMAX_MARGIN = np.float32(1e-4)  # by which the chain's argmax exceeds the next texture


def gather_sites(
    potentials: Floats, *, row_starts: Array, columns: Array, out: Floats, pruning_margin: float
) -> None:
    """Copy a strip of `potentials`, (textures, rows, cols), to `out`, (sites, textures).

    A value more than `pruning_margin` below its site's maximum becomes `IMPOSSIBLE_POTENTIAL`.
    """
    impossible = np.float32(IMPOSSIBLE_POTENTIAL)
    _gather_sites(potentials, row_starts, columns, out, pruning_margin, impossible)


@kernel
def _gather_sites(
    potentials: Floats,
    row_starts: Array,
    columns: Array,
    out: Floats,
    pruning_margin: float,
    impossible: np.float32,
) -> None:
    texture_count, height, _ = potentials.shape
    for row in range(height):
        for site_index in range(row_starts[row], row_starts[row + 1]):
            site = np.uint64(site_index)
            col = np.uint64(columns[site])
            maximum = impossible
            for texture in range(texture_count):
                maximum = max(maximum, potentials[texture, row, col])
            for texture in range(texture_count):
                value = potentials[texture, row, col]
                out[site, texture] = value if value >= maximum - pruning_margin else impossible


@kernel
def add_pixel_terms(
    site_potentials: Floats,
    weight: float,
    planes: Floats,
    codes: Array,
    tables: Floats,
    row_starts: Array,
    columns: Array,
    threshold: float,
) -> None:
    """Multiply the `site_potentials` of a strip by `weight`, and add two terms, in place.

    The terms are `planes`, (textures, rows, cols), and the entries of `tables`, (textures, codes),
    at each plane of `codes`, (planes, rows, cols). Potentials below `threshold` do not change.
    """
    texture_count, height, _ = planes.shape
    for row in range(height):
        for site_index in range(row_starts[row], row_starts[row + 1]):
            site = np.uint64(site_index)
            col = np.uint64(columns[site])
            for texture in range(texture_count):
                if site_potentials[site, texture] >= threshold:
                    total = np.float32(weight) * site_potentials[site, texture]
                    for plane in range(len(codes)):
                        total += tables[texture, codes[plane, row, col]]
                    site_potentials[site, texture] = total + planes[texture, row, col]


@kernel
def blend_marginals(
    probabilities: Floats, row_starts: Array, columns: Array, marginal_sums: Floats, weight: float
) -> None:
    """Mix the normalised `marginal_sums` into a strip of `probabilities`, with `weight`, in place.

    If the chain's argmax is not the argmax of the mixture, it is raised until it just is.
    """
    texture_count, height, _ = probabilities.shape
    for row in range(height):
        for site_index in range(row_starts[row], row_starts[row + 1]):
            site = np.uint64(site_index)
            col = np.uint64(columns[site])
            total = np.float32(0)
            argmax = 0
            for texture in range(texture_count):
                total += marginal_sums[site, texture]
                is_larger = marginal_sums[site, texture] > marginal_sums[site, np.uint64(argmax)]
                argmax = texture if is_larger else argmax
            if total > 0:
                runner_up = np.float32(0)
                scale = np.float32(weight) / total
                for texture in range(texture_count):
                    unary_part = np.float32(1 - weight) * probabilities[texture, row, col]
                    value = unary_part + scale * marginal_sums[site, texture]
                    probabilities[texture, row, col] = value
                    runner_up = max(runner_up, value * (texture != argmax))
                deficit = runner_up + ARGMAX_MARGIN - probabilities[argmax, row, col]
                if deficit > 0 and weight < 1:
                    probabilities[argmax, row, col] += deficit
                    for texture in range(texture_count):
                        probabilities[texture, row, col] /= 1 + deficit


def count_changes(
    marginal_sums: Floats,
    site_argmax: Bytes,
    *,
    row_starts: Array,
    columns: Array,
    active_blocks: Mask,
) -> Array:
    """Update `site_argmax` in one row of blocks, and return the number of changes per block."""
    return _count_changes(
        marginal_sums, site_argmax, row_starts, columns, active_blocks, SWEEP_BLOCK_SIZE
    )


@kernel
def _count_changes(
    marginal_sums: Floats,
    site_argmax: Bytes,
    row_starts: Array,
    columns: Array,
    active_blocks: Mask,
    block_size: int,
) -> Array:
    change_counts = np.zeros(len(active_blocks), np.int64)
    for site_index in range(row_starts[0], row_starts[-1]):
        site = np.uint64(site_index)
        block = np.uint64(columns[site]) // np.uint64(block_size)
        if active_blocks[block]:
            argmax = 0
            maximum = np.float32(0)
            for texture in range(marginal_sums.shape[1]):
                argmax = texture if marginal_sums[site, texture] > maximum else argmax
                maximum = max(maximum, marginal_sums[site, texture])
            change_counts[block] += argmax != site_argmax[site]
            site_argmax[site] = argmax
    return change_counts
