"""The weights of the default method's label field, and its pairwise terms.

The weights are the same for all images; `benchmarks/fit_sampler_weights.py` fits them.
"""

from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.fields.couplings import Couplings, pack_guide
from napari_mrfseg.segmentation.classifiers.unary_model import UnaryModel

# Three ranges of 16 neighbours each, counting opposites: 1 to 2, 4 to 7 and 10 to 16 pixels away.
# Only one offset lies along a row, so a sweep needs only two phases per row.
ADJACENT_OFFSETS = ((0, 1), (1, 0))  # part of the short range
SHORT_OFFSETS = ((1, 1), (1, -1), (1, 2), (2, 1), (2, -1), (1, -2))
MEDIUM_OFFSETS = ((1, 4), (3, 2), (4, -1), (2, -3), (4, 5), (6, 1), (5, -4), (1, -6))
LONG_OFFSETS = ((3, 10), (9, 5), (10, -3), (5, -9), (10, 13), (16, 2), (13, -10), (2, -16))


class SamplerWeights(NamedTuple):
    """Weights of the per-pixel terms, and the parameters of `Couplings` for each range."""

    logits: float  # the smoothed per-cell logits
    mlp: float  # the MLP's log probabilities, not smoothed
    histograms: float  # the log likelihood of the single pixel
    adjacent_base: float  # suppresses isolated pixels, whatever their colour
    short_base: float
    short_gain: float
    short_contrast: float
    medium_base: float
    medium_gain: float
    long_base: float
    long_gain: float
    far_contrast: float  # for the medium and the long range


# Interpolated by `UnaryModel.colour_separability`. A negative base cancels the attraction of
# distant pixels of another colour, which would erode thin and small regions.
TEXTURE_WEIGHTS = SamplerWeights(
    logits=0.08,
    mlp=0.6,
    histograms=1.5,
    adjacent_base=0.1,
    short_base=0.05,
    short_gain=0.3,
    short_contrast=1.0,
    medium_base=0.55,
    medium_gain=1.05,
    long_base=-0.3,
    long_gain=0.12,
    far_contrast=0.5,
)
COLOUR_WEIGHTS = SamplerWeights(
    logits=0.6,
    mlp=0.6,
    histograms=3.0,
    adjacent_base=3.6,
    short_base=-0.1,
    short_gain=1.7,
    short_contrast=0.47,
    medium_base=-0.54,
    medium_gain=2.2,
    long_base=-0.4,
    long_gain=1.5,
    far_contrast=0.55,
)
# The logits of a class of small objects contain each pixel's colour already, and must hold against
# the couplings, which would erode the objects. These changes apply at an object score of 1.
OBJECT_LOGIT_INCREASE = 3.6
OBJECT_HISTOGRAM_REDUCTION = 0.5  # relative


def get_sampler_weights(unary_model: UnaryModel) -> SamplerWeights:
    """Interpolate the weights by how well colour separates the classes of `unary_model`."""
    weights = SamplerWeights(
        *map(unary_model.interpolate_parameter, TEXTURE_WEIGHTS, COLOUR_WEIGHTS, strict=True)
    )
    object_score = float(unary_model.small_objects.object_scores.max())
    return weights._replace(
        logits=weights.logits + OBJECT_LOGIT_INCREASE * object_score,
        histograms=weights.histograms * (1 - OBJECT_HISTOGRAM_REDUCTION * object_score),
    )


def create_couplings(components: Floats, weights: SamplerWeights, smoothness: float) -> Couplings:
    """Create the pairwise terms for an image of colour `components`, (components, rows, cols)."""
    ranges = (ADJACENT_OFFSETS, SHORT_OFFSETS, MEDIUM_OFFSETS, LONG_OFFSETS)
    counts = [len(offsets) for offsets in ranges]
    bases = [weights.adjacent_base, weights.short_base, weights.medium_base, weights.long_base]
    gains = [weights.short_gain, weights.short_gain, weights.medium_gain, weights.long_gain]
    contrasts = [weights.short_contrast] * 2 + [weights.far_contrast] * 2
    return Couplings(
        offsets=np.concatenate(ranges),
        bases=smoothness * np.array(bases, np.float32).repeat(counts),
        gains=smoothness * np.array(gains, np.float32).repeat(counts),
        contrasts=np.array(contrasts, np.float32).repeat(counts),
        guide=pack_guide(components),
    )
