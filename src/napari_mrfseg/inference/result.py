"""The result of inference: labels, calibrated probabilities and confidence."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats, Mask
from napari_mrfseg.arrays.cells import STRIP_HEIGHT, find_maximum, softmax, upsample_bilinear
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.images.alignment import PixelGrid
from napari_mrfseg.inference import sites
from napari_mrfseg.inference.posterior import Posterior
from napari_mrfseg.preprocessing.training_mask import TrainingMask, iter_samples_from_image
from napari_mrfseg.threads import ThreadPool

CHAIN_WEIGHT = 0.3  # of the chain's marginals in the probabilities; low, as they are overconfident


class ChainSnapshot(NamedTuple):
    """The state of a `GibbsChain` after `sweep_count` sweeps."""

    sweep_count: int
    row_starts: Array
    columns: Array
    marginal_sums: Floats
    labels: Bytes  # not a copy, so it is read only while the result is constructed


class Result:
    """The segmentation of one image.

    Attributes
    ----------
    labels : ndarray of shape (rows, cols)
        Class IDs. 0 marks invalid pixels only.
    confidence : ndarray of float32, shape (rows, cols)
        The probability that the label is correct: its class probability, times the probability
        that the pixel belongs to any known class. It is 1 on annotations and 0 on invalid pixels.
    classes : tuple of int
        The class IDs, in the order of `probabilities` and `marginals`.
    model : Model
        The model that was given or trained.
    border : Border or None
        The scan border that was excluded.
    is_corrected : bool
        Whether the image's illumination or bit depth was corrected.
    notes : list of str
        One sentence per correction that was applied to match the image and the model.
    sweeps : int
        The largest number of sweeps in any part of the image.
    finished : bool
        False for the intermediate results of `iter_segment`.

    Examples
    --------
    >>> import napari_mrfseg as mrf
    >>> image = np.random.default_rng(0).normal([100] * 32 + [160] * 32, 5, (48, 64))
    >>> samples = np.zeros((48, 64), int)
    >>> samples[8:40, 8:12] = 1
    >>> samples[8:40, 52:56] = 5
    >>> result = mrf.segment(image, samples=samples)
    >>> result.classes, result.probabilities.shape
    ((1, 5), (2, 48, 64))
    """

    def __init__(
        self,
        posterior: Posterior,
        snapshot: ChainSnapshot | None,
        *,
        finished: bool,
        threads: ThreadPool,
    ) -> None:
        self.posterior = posterior
        self.scene = posterior.scene
        self.model = posterior.model
        self.classes = self.model.classes
        self.finished = finished
        self.border = self.scene.border
        self.is_corrected = self.scene.is_corrected
        self.notes: list[str] = []
        self.image = self.scene.image
        self.reduction = 1
        self.sweeps = snapshot.sweep_count if snapshot else 0
        self._snapshot = snapshot
        self._class_ids = np.array(self.classes, np.min_scalar_type(self.classes[-1]))
        self.labels: Array = np.empty(self.scene.shape, self._class_ids.dtype)
        self.confidence: Floats = np.empty(self.scene.shape, np.float32)

        height = self.scene.shape[0]
        threads.map_ranges(self._label_strip, height, STRIP_HEIGHT)
        if snapshot and posterior.priors.forbidden_pairs.any():
            class_indices = _resolve_forbidden_pairs(
                preferred=np.searchsorted(self._class_ids, self.labels),
                sampled=self.model.class_indices.take(snapshot.labels, mode="clip"),
                forbidden_pairs=posterior.priors.forbidden_pairs,
                valid=self.scene.valid,
            )
            relabel_strip = partial(self._label_strip, class_indices=class_indices)
            threads.map_ranges(relabel_strip, height, STRIP_HEIGHT)

    @property
    def working_result(self) -> Result:
        """The result on the grid of `scene`, which is `reduction` times coarser than `labels`."""
        return self

    @property
    def grid(self) -> PixelGrid:
        """The pixel grid of `labels`."""
        return self.image.grid

    def get_training_masks(self) -> list[SparsePaint | TrainingMask]:
        """Return arrays on `grid` that are nonzero at annotations and at the model's samples."""
        samples = iter_samples_from_image(self.model.samples, self.scene.image)
        return [self.image.annotations, TrainingMask(samples)]

    def upsample(self, array: Array) -> Array:
        """Resample an array of shape (..., rows, cols) from the grid of `scene` to `labels`."""
        return array

    @cached_property
    def marginals(self) -> Floats:
        """The uncalibrated marginals, of shape (classes, rows, cols).

        They are the chain's at sampled pixels, and the softmax of the unary potentials elsewhere.
        """
        return self._assemble_strips(self._compute_marginals)

    @cached_property
    def probabilities(self) -> Floats:
        """The calibrated probabilities, of shape (classes, rows, cols).

        They sum to 1, or to 0 on invalid pixels.
        """
        return self._assemble_strips(self._compute_probabilities)

    def __repr__(self) -> str:
        return f"Result(shape={self.scene.shape}, classes={self.classes}, sweeps={self.sweeps})"

    def _assemble_strips(self, compute_strip: Callable[[int, int], Floats]) -> Floats:
        array = np.empty((len(self.classes), *self.scene.shape), np.float32)

        def fill_strip(top: int, bottom: int) -> None:
            array[:, top:bottom] = compute_strip(top, bottom)

        threads = ThreadPool(self.posterior.settings.threads)
        threads.map_ranges(fill_strip, self.scene.shape[0], STRIP_HEIGHT)
        return array

    def _label_strip(self, top: int, bottom: int, class_indices: Bytes | None = None) -> None:
        """Fill a strip of `labels` and `confidence`. `class_indices` overrides the decision."""
        probabilities = self._compute_probabilities(top, bottom)
        costs = self.posterior.priors.costs
        if class_indices is None and costs is None:
            indices, confidence = find_maximum(probabilities)
        else:
            if class_indices is not None:
                indices = class_indices[top:bottom]
            else:
                assert costs is not None
                indices, _ = find_maximum(-np.tensordot(costs, probabilities, (0, 0)))
                texture_indices, rows, cols = self.posterior.get_annotated_pixels(top, bottom)
                indices[rows, cols] = self.model.class_indices[texture_indices]
            confidence = np.take_along_axis(probabilities, indices[None], 0)[0]
        self.labels[top:bottom] = self._class_ids.take(indices) * self.scene.valid[top:bottom]
        in_distribution = self.posterior.unaries.in_distribution_probability
        if in_distribution is not None:
            factors = upsample_bilinear(in_distribution[None], top, bottom, self.scene.shape[1])[0]
            confidence *= np.where(self.scene.annotations[top:bottom], 1, factors)
        np.minimum(confidence, 1, out=self.confidence[top:bottom])

    def _compute_marginals(self, top: int, bottom: int) -> Floats:
        logits = self.posterior.unaries.compute_pixel_logits(top, bottom, self.scene.shape[1])
        return self._combine_with_chain(logits, top, chain_weight=1.0)

    def _compute_probabilities(self, top: int, bottom: int) -> Floats:
        if self.posterior.is_paper_method:
            return self._compute_marginals(top, bottom)
        unaries = self.posterior.unaries
        width = self.scene.shape[1]
        logits = unaries.compute_pixel_logits(top, bottom, width)
        logits *= unaries.upsample_inverse_temperature(top, bottom, width)
        return self._combine_with_chain(logits, top, chain_weight=CHAIN_WEIGHT)

    def _combine_with_chain(self, logits: Floats, top: int, *, chain_weight: float) -> Floats:
        """Return class probabilities for the strip of texture `logits` that starts at row `top`."""
        bottom = top + logits.shape[1]
        probabilities = softmax(logits)
        if self._snapshot:
            sites.blend_marginals(
                probabilities,
                self._snapshot.row_starts[top : bottom + 1],
                self._snapshot.columns,
                self._snapshot.marginal_sums,
                chain_weight,
            )
        probabilities = self._sum_by_class(probabilities)
        texture_indices, rows, cols = self.posterior.get_annotated_pixels(top, bottom)
        probabilities[:, rows, cols] = 0
        probabilities[self.model.class_indices[texture_indices], rows, cols] = 1
        valid = self.scene.valid[top:bottom]
        if not valid.all():
            probabilities *= valid
        return probabilities

    def _sum_by_class(self, probabilities: Floats) -> Floats:
        """Sum the probabilities of the textures that are mapped as one class."""
        if not self.model.reports:
            return probabilities
        class_indices = self.model.class_indices
        class_count = len(self.classes)
        return np.stack([probabilities[class_indices == i].sum(axis=0) for i in range(class_count)])


def _resolve_forbidden_pairs(
    *, preferred: Array, sampled: Array, forbidden_pairs: Mask, valid: Mask
) -> Bytes:
    """Replace `preferred` class indices by `sampled` ones until no forbidden pair is adjacent.

    Per-pixel decisions can violate the constraint, whereas the chain's sample satisfies it
    wherever that is possible.
    """
    no_class = len(forbidden_pairs)  # the index for invalid pixels and the padding
    forbidden_pairs = np.pad(forbidden_pairs, (0, 1))
    preferred = np.where(valid, preferred, no_class).astype(np.uint8)
    padded = np.pad(preferred, 1, constant_values=no_class)
    rows, cols = np.nonzero(valid & (preferred != sampled))
    violates = np.ones(len(rows), bool)
    while violates.any():
        neighbourhoods = np.stack([padded[rows + row, cols + col] for row, col in np.ndindex(3, 3)])
        violates = forbidden_pairs[neighbourhoods[4], neighbourhoods].any(axis=0)
        padded[rows[violates] + 1, cols[violates] + 1] = sampled[rows[violates], cols[violates]]
        rows = rows[~violates]
        cols = cols[~violates]
    return np.asarray(padded[1:-1, 1:-1] * valid)
