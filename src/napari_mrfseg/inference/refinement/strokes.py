"""Annotations as separate strokes, on an image of any size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
lazy from scipy import sparse, spatial

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.sparse import ANNOTATION_BLOCK_SIZE, SparsePaint
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.stored import Key

LINK_BLOCK_SIZE = 8  # pixels; annotations in adjacent blocks of this size belong to one stroke
MAX_STROKE_SIZE = 512  # pixels per side; a larger annotation is split
# A typical stroke, 100 pixels long, touches 6 blocks of 32 pixels. A longer one counts as several.
COUNT_BLOCK_SIZE = 32
BLOCKS_PER_STROKE = 6


@dataclass(frozen=True, eq=False)
class Stroke:
    """Adjacent pixels that are annotated with one texture.

    Attributes
    ----------
    texture_id : int
    origin : tuple of int
        The row and column of `mask[0, 0]` in the image.
    mask : ndarray of bool, shape (rows, cols)
    """

    texture_id: Annotated[int, Key("texture")]
    origin: Annotated[tuple[int, int], Key("origin")]
    mask: Annotated[Mask, Key("mask")]

    @classmethod
    def from_coordinates(cls, texture_id: int, coordinates: Array) -> Stroke:
        """Create a stroke from `coordinates` of shape (pixels, 2)."""
        origin = coordinates.min(axis=0)
        mask = np.zeros(coordinates.max(axis=0) + 1 - origin, bool)
        mask[*(coordinates - origin).T] = True
        return cls(texture_id, (int(origin[0]), int(origin[1])), mask)

    @property
    def window(self) -> Window:
        """The bounding box in the image."""
        return create_window(self.origin, self.mask.shape)

    @property
    def coordinates(self) -> Array:
        """The row and column of each pixel in the image, with shape (pixels, 2)."""
        return np.argwhere(self.mask) + self.origin


def create_window(origin: tuple[int, int], shape: tuple[int, ...]) -> Window:
    """Return the window of `shape` whose first element is at `origin`."""
    return slice(origin[0], origin[0] + shape[0]), slice(origin[1], origin[1] + shape[1])


def find_strokes(annotations: SparsePaint) -> list[Stroke]:
    """Split `annotations` into strokes, ordered by texture ID and position."""
    strokes = []
    for texture_id in annotations.count_pixels():
        parts = [
            np.argwhere(block == texture_id) + np.multiply(index, ANNOTATION_BLOCK_SIZE)
            for index, block in sorted(annotations.blocks.items())
        ]
        for component in _iter_components(np.concatenate(parts)):
            _, indices = _find_blocks(component - component.min(axis=0), MAX_STROKE_SIZE)
            for coordinates in _split_by_label(component, indices):
                strokes.append(Stroke.from_coordinates(texture_id, coordinates))
    return strokes


def count_typical_strokes(strokes: Iterable[Stroke]) -> float:
    """Count `strokes`, each weighted by its extent relative to a typical one, and at least 1."""
    block_counts = (
        len(_find_blocks(stroke.coordinates, COUNT_BLOCK_SIZE)[0]) for stroke in strokes
    )
    return sum(max(block_count / BLOCKS_PER_STROKE, 1) for block_count in block_counts)


def _iter_components(coordinates: Array) -> Iterator[Array]:
    blocks, block_indices = _find_blocks(coordinates, LINK_BLOCK_SIZE)
    pairs = spatial.KDTree(blocks).query_pairs(1, p=np.inf, output_type="ndarray")
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(blocks), len(blocks)))
    _, labels = sparse.csgraph.connected_components(graph, directed=False)
    yield from _split_by_label(coordinates, labels[block_indices])


def _find_blocks(coordinates: Array, block_size: int) -> tuple[Array, Array]:
    """Return the distinct blocks that `coordinates` fall in, and each pixel's index in them."""
    blocks = coordinates // block_size
    keys = np.ravel_multi_index(blocks.T, blocks.max(axis=0) + 1)
    _, first_indices, block_indices = np.unique(keys, return_index=True, return_inverse=True)
    return blocks[first_indices], block_indices


def _split_by_label(coordinates: Array, labels: Array) -> list[Array]:
    """Group `coordinates` by `labels`, which are consecutive integers from 0."""
    order = np.argsort(labels, kind="stable")
    return np.split(coordinates[order], np.cumsum(np.bincount(labels))[:-1])
