"""The public functions for comparing textures."""

from typing import Unpack

import numpy as np

from napari_mrfseg._typing import Array, ImageLike, PlaneLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import align_to_grid
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.similarity.clique_lengths import compute_moments
from napari_mrfseg.similarity.comparison import RegionComparison
from napari_mrfseg.similarity.metric import TextureMetric
from napari_mrfseg.similarity.options import SimilarityKeywords, SimilarityOptions
from napari_mrfseg.similarity.regions import MAX_REGIONS, RegionsLike
from napari_mrfseg.similarity.table import DistanceTable


def clique_moments(
    patch: ImageLike,
    *,
    epsilon: float | None = None,
    order: int = 2,
    moment: float = 2,
    mask: PlaneLike | None = None,
) -> Array:
    """Compute Carkacioglu and Yarman-Vural's moment vector (definition 7), before scaling.

    Parameters
    ----------
    patch : array of shape (rows, cols) or (rows, cols, bands), or Image layer
        Chains stop at NaN.
    epsilon : float, optional
        Neighbours form a clique if they differ by less than this in every band. By default, it is
        estimated from the contrast of the whole patch.
    order : int
        The number of directions in a chain, from 1 to 8.
    moment : float
        The power to which chain lengths are raised.
    mask : array of shape (rows, cols) or layer, optional
        Chains are confined to where it is true.

    Returns
    -------
    moments : ndarray
        One entry per choice of `order` directions, in the order of `itertools.combinations`, with
        the directions anticlockwise from east.

    Examples
    --------
    >>> clique_moments(np.zeros((1, 3)), epsilon=1, order=1, moment=1).tolist()
    [2.0, 1.0, 1.0, 1.0, 2.0, 1.0, 1.0, 1.0]
    """
    options = SimilarityOptions(measure="paper", epsilon=epsilon, order=order, moment=moment)
    metric = TextureMetric(WindowedImage.from_inputs(patch), options)
    inside = metric.valid
    if mask is not None:
        inside = inside & (align_to_grid(mask, metric.grid, "mask")[:, :] != 0)
    if not inside.any():
        raise InputError("patch has no valid pixel. Check its mask and its NaN values.")
    return compute_moments(
        metric.pixels, inside, epsilon=metric.epsilon, order=order, moment=moment
    )


def texture_distances(
    image: ImageLike,
    regions: RegionsLike,
    *,
    mask: PlaneLike | None = None,
    threads: int | None = None,
    **options: Unpack[SimilarityKeywords],
) -> Array:
    """Compute the distance between the textures of each pair of regions.

    Parameters
    ----------
    image : array of shape (rows, cols) or (rows, cols, bands), Image layer or Raster
        NaN pixels are excluded.
    regions : integer array, list of masks, Labels layer or Shapes layer
        Labels are from 1 to n, with 0 elsewhere.
    mask : array of shape (rows, cols) or layer, optional
        Pixels are excluded where it is false.
    threads : int, optional
        By default, one per core.
    **options
        `measure` ("multiscale" or "paper"), `epsilon`, `distance` ("euclidean", "mahalanobis",
        "yule" or "jaccard"), `ignore_orientation`, and for the paper's measure `order` and
        `moment`. See `SimilarityOptions`.

    Returns
    -------
    distances : ndarray of shape (n, n)
        A region that cannot be measured, such as a line, a tiny region or a missing label, has NaN
        in its row and column.

    Examples
    --------
    >>> noise = np.random.default_rng(0).random((32, 96))
    >>> image = np.hstack([noise[:, :64], noise[:, 64:68].repeat(8, axis=1)])
    >>> regions = np.kron([[1, 2, 3]], np.ones((32, 32), int))
    >>> distances = texture_distances(image, regions)
    >>> bool(distances[0, 1] < distances[0, 2])
    True
    """
    table = compute_distance_table(image, regions, mask=mask, threads=threads, **options)
    max_region_id = table.region_ids[-1]
    if max_region_id == len(table.region_ids):
        return table.distances
    if max_region_id > MAX_REGIONS:
        raise InputError(
            f"The highest label is {max_region_id} and the limit is {MAX_REGIONS}. Number the "
            "regions 1, 2, 3 and so on."
        )
    distances = np.full((max_region_id, max_region_id), np.nan)
    indices = np.subtract(table.region_ids, 1)
    distances[np.ix_(indices, indices)] = table.distances
    return distances


def compute_distance_table(
    image: ImageLike,
    regions: RegionsLike,
    *,
    mask: PlaneLike | None = None,
    threads: int | None = None,
    **options: Unpack[SimilarityKeywords],
) -> DistanceTable:
    """Compute `texture_distances` as a table, which allows labels of any value."""
    comparison = RegionComparison(image, SimilarityOptions(**options), mask=mask, threads=threads)
    table = comparison.compute_table(regions)
    if not table.region_ids:
        raise InputError("There are no regions. Give labels above 0, masks or shapes.")
    return table
