"""The start of the paper's method: a mean-field approximation of its posterior, per cell."""

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.arrays.cells import CELL_SIZE, blur_binomial, compute_cell_means, softmax
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields import gibbs
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL, LANE_COUNT
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.model import Model

ROWS_PER_STRIP = 16
PROBABILITY_FLOOR = 1e-4
MEAN_FIELD_ITERATIONS = 24
MEAN_FIELD_COUPLING = 4.5  # the log odds that unanimous neighbouring cells add, at smoothness 1
# Below 1, because the pseudo-likelihoods of neighbouring pixels are not independent.
LIKELIHOOD_WEIGHT = 0.3


def compute_start_logits(
    scene: Scene, model: Model, cache: FeatureCache, *, prior_potentials: Floats, smoothness: float
) -> Floats:
    """Return approximate log posterior probabilities, of shape (textures, cell rows, cell cols).

    `prior_potentials` holds the mean unary label potential of each cell's pixels.
    """
    mean_potentials = _compute_log_pseudo_likelihoods(scene, model, cache) + prior_potentials
    cell_potentials = np.float32(CELL_SIZE**2) * mean_potentials
    logits = blur_binomial(blur_binomial(cell_potentials))
    cell_potentials *= LIKELIHOOD_WEIGHT
    coupling = np.float32(MEAN_FIELD_COUPLING * smoothness)
    for _ in range(MEAN_FIELD_ITERATIONS):
        logits = cell_potentials + coupling * blur_binomial(softmax(logits))
    return np.log(blur_binomial(softmax(logits)) + np.float32(PROBABILITY_FLOOR))


def _compute_log_pseudo_likelihoods(scene: Scene, model: Model, cache: FeatureCache) -> Floats:
    """Return each field's log conditional probability of the image, averaged per cell.

    The shape is (textures, cell rows, cell cols).
    """
    levels = cache.quantise(scene, model.palette).levels
    height, width = scene.shape
    padding = max(int(np.abs(field.offsets).max(initial=1)) for field in model.fields.values())
    padded = np.pad(levels, padding, constant_values=ABSENT_LEVEL)

    def compute_log_likelihoods(field: Field) -> Floats:
        offsets, pair_tables = field.get_neighbour_tables()
        tables = gibbs.pad_texture_tables(field.singles, pair_tables)
        strips = []
        for top in range(0, height, ROWS_PER_STRIP):
            strip = levels[top : top + ROWS_PER_STRIP]
            neighbours = np.empty((len(offsets), *strip.shape), np.uint8)
            for plane, (row, col) in zip(neighbours, offsets + padding, strict=True):
                plane[:] = padded[top + row : top + row + len(strip), col : col + width]
            conditionals = gibbs.compute_conditionals(neighbours.reshape(-1, strip.size), *tables)
            observed_indices = np.arange(strip.size) * LANE_COUNT + strip.ravel() % ABSENT_LEVEL
            probabilities = conditionals.ravel()[observed_indices].reshape(strip.shape)
            log_probabilities = np.log(probabilities + PROBABILITY_FLOOR) * (strip != ABSENT_LEVEL)
            strips.append(compute_cell_means(log_probabilities[None])[0])
        return np.concatenate(strips)

    return np.stack(cache.threads.map(compute_log_likelihoods, model.fields.values()))
