"""Clique lengths and their moments, exactly as in Carkacioglu and Yarman-Vural's paper."""

from functools import cache
from itertools import combinations

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.jit import kernel

# Base cliques 1 to 8 as (row, column) offsets, anticlockwise from east. p and p + 4 are opposite.
DIRECTIONS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))


def compute_base_lengths(pixels: Array, inside: Mask, epsilon: float) -> Array:
    """Return the length of the base clique chain from each pixel in each direction.

    Parameters
    ----------
    pixels : array of shape (rows, cols, bands)
    inside : bool array of shape (rows, cols)
    epsilon : float
        A chain continues while the next pixel is `inside` and differs from the previous one by
        less than this in every band.

    Returns
    -------
    lengths : int32 array of shape (8, rows, cols)
        In pixels, including the seed pixel. 0 where not `inside`.
    """
    rows, cols = inside.shape
    is_linked = np.zeros((4, rows, cols), bool)
    for links, (row_offset, column_offset) in zip(is_linked, DIRECTIONS[4:], strict=True):
        left = max(-column_offset, 0)
        right = cols - max(column_offset, 0)
        seeds = np.s_[: rows - row_offset, left:right]
        neighbours = np.s_[row_offset:, left + column_offset : right + column_offset]
        links[seeds] = inside[seeds] & inside[neighbours]
        with np.errstate(invalid="ignore", over="ignore"):  # invalid pixels may hold any value
            for band in np.moveaxis(pixels, 2, 0):
                differences = np.subtract(band[seeds], band[neighbours], dtype=float)
                links[seeds] &= np.abs(differences) < epsilon
    lengths = np.repeat(inside[None].astype(np.int32, order="C"), 8, axis=0)
    _accumulate_lengths(is_linked, lengths)
    return lengths


def compute_moments(
    pixels: Array, inside: Mask, epsilon: float, order: int, moment: float
) -> Array:
    """Return the raw moment of the length of each of ``list_chains(order)``, over `inside`."""
    lengths = compute_base_lengths(pixels, inside, epsilon)
    histograms = _count_lengths(lengths, list_chains(order))[:, 1:]
    powers = np.arange(1.0, histograms.shape[1] + 1) ** moment
    return np.asarray((histograms * powers).sum(axis=1) / np.count_nonzero(inside))


@cache
def list_chains(order: int) -> Array:
    """Return every choice of `order` directions in lexicographic order, as (chains, order)."""
    return np.array(list(combinations(range(8), order)), np.int64)


def scale_moments(moments: Array, order: int, ignore_orientation: bool) -> Array:
    """Divide each row of `moments` by its maximum, as the paper does.

    With `ignore_orientation`, the entries of chains that are rotations or reflections of one
    another are sorted.
    """
    scaled: Array = moments / moments.max(axis=1, keepdims=True)
    if ignore_orientation:
        groups = np.array([_get_symmetry_class(chain) for chain in list_chains(order).tolist()])
        for group in set(groups):
            scaled[:, groups == group] = np.sort(scaled[:, groups == group], axis=1)
    return scaled


def _get_symmetry_class(chain: list[int]) -> int:
    """Return the smallest bit mask of the directions among all rotations and reflections."""
    return min(
        sum(1 << (sign * direction + rotation) % 8 for direction in chain)
        for sign in (1, -1)
        for rotation in range(8)
    )


@kernel
def _accumulate_lengths(is_linked: Mask, lengths: Array) -> None:
    """Fill `lengths` in two passes: a chain is one longer than that of the pixel it links to."""
    _, rows, cols = is_linked.shape
    for axis in range(4):
        row_offset, column_offset = DIRECTIONS[4 + axis]
        links = is_linked[axis]
        backward = lengths[axis]
        forward = lengths[4 + axis]
        for row in range(rows):
            for col in range(cols - 1, -1, -1):
                if links[row, col]:
                    backward[row + row_offset, col + column_offset] = backward[row, col] + 1
        for row in range(rows - 1, -1, -1):
            for col in range(cols):
                if links[row, col]:
                    forward[row, col] = forward[row + row_offset, col + column_offset] + 1


@kernel
def _count_lengths(lengths: Array, chains: Array) -> Array:
    """Return a histogram of the lengths of each of `chains`, as (chains, lengths).

    The length is the sum of two opposite base chains, and otherwise the shortest base chain.
    """
    _, rows, cols = lengths.shape
    histograms = np.zeros((len(chains), max(rows, cols) + 2), np.int64)
    combined = np.empty(cols, np.int32)
    for row in range(rows):
        for index in range(len(chains)):
            chain = chains[index]
            is_straight = len(chain) == 2 and chain[1] == chain[0] + 4
            first = lengths[chain[0], row]
            for col in range(cols):
                combined[col] = first[col]
            for direction in chain[1:]:
                base = lengths[direction, row]
                for col in range(cols):
                    length = combined[col]
                    combined[col] = length + base[col] if is_straight else min(length, base[col])
            for col in range(cols):
                histograms[index, np.uint32(combined[col])] += 1
    return histograms
