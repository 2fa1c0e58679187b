"""The posterior distribution of a scene's labels, and the Gibbs chains that sample it."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Array, Bytes, Floats, Mask
from napari_mrfseg.arrays.cells import (
    STRIP_HEIGHT,
    compute_cell_means,
    find_maximum,
    softmax,
    upsample_bilinear,
    upsample_nearest,
)
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.features.filter_bank import FeatureMap
from napari_mrfseg.fields.chain import GibbsChain
from napari_mrfseg.fields.field import EIGHT_NEIGHBOURS, Field
from napari_mrfseg.fields.gibbs import IMPOSSIBLE_POTENTIAL
from napari_mrfseg.inference import sites
from napari_mrfseg.inference.label_potentials import (
    SamplerWeights,
    create_couplings,
    get_sampler_weights,
)
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.priors import Priors
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.unaries.potentials import UnaryPotentials
from napari_mrfseg.threads import ThreadPool

# Which pixels and textures are sampled.
CONFIDENT_PROBABILITY = 0.97  # a cell whose best texture reaches this is not sampled
MIN_OBJECT_PROBABILITY = 0.003  # unless a small-object class has this much, and pixels in the cell
MIN_OUTLIER_FRACTION = 0.2  # or this fraction of its pixels does not fit the best texture
PRUNING_LOG_ODDS = 9.0  # a texture this far below a pixel's best is not sampled there

# The label field of the paper's method.
PAPER_POTTS_STRENGTH = 0.7
NEIGHBOUR_WEIGHTS = np.array([1, 1, 0.7, 0.7])  # of `EIGHT_NEIGHBOURS`; the diagonals are weaker
CUSTOM_FIELD_LOGIT_WEIGHT = 0.8  # of the logits, if the model has a label field of its own


@dataclass(frozen=True, eq=False)
class Posterior:
    """The distribution of the labels of `scene`.

    Attributes
    ----------
    unaries : UnaryPotentials
        They give the initial labels. In the evidence method they are also the unary potentials of
        the label field.
    is_paper_method : bool
        Whether the chain samples Kovtun's equation 7 alone.
    """

    scene: Scene
    model: Model
    settings: Settings
    priors: Priors
    cache: FeatureCache
    unaries: UnaryPotentials
    is_paper_method: bool

    def get_features(self) -> FeatureMap:
        """Return the per-cell features of the scene."""
        return self.cache.get_features(self.scene, self.model.palette)

    def find_uncertain_pixels(self) -> Mask:
        """Return the pixels to sample.

        Their cell is uncertain, has pixels that do not fit its label, is within two cells of
        another label, or is annotated with a texture other than its most probable one.
        """
        if self.is_paper_method:
            return self.scene.valid
        detected = self._get_fixed_objects()
        logits = self.unaries.compute_cell_logits()
        logits[list(detected)] = IMPOSSIBLE_POTENTIAL
        probabilities = softmax(logits)
        labels, max_probabilities = find_maximum(probabilities)
        is_uncertain = max_probabilities < CONFIDENT_PROBABILITY
        for index, pixel_logits in self.unaries.pixel_logits.items():  # small objects' boundaries
            has_object_pixels = compute_cell_means(pixel_logits[None] > 0)[0] > 0
            is_plausible = probabilities[index] > MIN_OBJECT_PROBABILITY
            is_uncertain |= has_object_pixels & (labels != index) & is_plausible
        for index, cells in enumerate(self.scene.get_annotated_cells(self.model.texture_ids)):
            is_uncertain |= cells & (labels != index)
        is_uncertain |= self._find_mixed_cells(labels, max_probabilities)
        is_boundary = np.zeros_like(is_uncertain)
        for boundary_view, label_view in ((is_boundary, labels), (is_boundary.T, labels.T)):
            differs = label_view[1:] != label_view[:-1]
            boundary_view[1:] |= differs
            boundary_view[:-1] |= differs
        is_uncertain |= ndimage.binary_dilation(is_boundary)
        is_sampled = upsample_nearest(is_uncertain, self.scene.shape) & self.scene.valid
        for mask in detected.values():
            is_sampled &= ~mask
        return np.asarray(is_sampled)

    def get_annotated_pixels(self, top: int, bottom: int) -> tuple[Array, Array, Array]:
        """Return the texture indices, rows and columns of the annotations in a strip.

        The rows are relative to `top`.
        """
        annotations = self.scene.annotations[top:bottom]
        rows, cols = np.divmod(np.flatnonzero(annotations != 0), annotations.shape[1])
        return np.searchsorted(self.model.texture_ids, annotations[rows, cols]), rows, cols

    def create_chain(self, site_mask: Mask, seed: int, threads: ThreadPool) -> GibbsChain:
        """Create a chain over the pixels of `site_mask`. The others keep their initial labels.

        Unless `site_mask` is `scene.valid` itself, improbable textures are pruned at each pixel.
        """
        scene = self.scene
        width = scene.shape[1]
        quantised = self.cache.quantise(scene, self.model.palette)
        weights = self._get_sampler_weights()
        couplings = None
        if weights is not None:
            couplings = create_couplings(quantised.components, weights, self.settings.smoothness)
        chain = GibbsChain(
            list(self.model.fields.values()),
            self._create_label_field(weights),
            observed=quantised.levels,
            labels=np.zeros(scene.shape, np.uint8),
            sites=site_mask,
            couplings=couplings,
            seed=seed,
            origin=scene.origin,
        )
        needs_all_textures = (
            self.is_paper_method
            or self.model.label_field
            or site_mask is scene.valid
            or self.priors.boundary_costs.any()
        )
        pruning_margin = np.inf if needs_all_textures else PRUNING_LOG_ODDS

        def initialise_strip(top: int, bottom: int) -> None:
            potentials = self.unaries.compute_pixel_logits(top, bottom, width)
            labels, _ = find_maximum(potentials)
            # Replace the priors' per-cell potentials by their per-pixel ones.
            if self.is_paper_method:
                potentials[:] = 0
            elif self.priors.cell_potentials.size > len(potentials):
                potentials -= upsample_bilinear(self.priors.cell_potentials, top, bottom, width)
            else:
                potentials -= self.priors.cell_potentials
            potentials += self.priors.get_pixel_potentials(top, bottom)
            if weights is None and not self.is_paper_method:
                potentials *= CUSTOM_FIELD_LOGIT_WEIGHT
            for index, is_detected in self._get_fixed_objects().items():
                potentials[index][~is_detected[top:bottom]] = IMPOSSIBLE_POTENTIAL
            texture_indices, rows, cols = self.get_annotated_pixels(top, bottom)
            potentials[:, rows, cols] = IMPOSSIBLE_POTENTIAL / 2
            potentials[texture_indices, rows, cols] = 0
            labels[rows, cols] = texture_indices
            np.copyto(chain.labels[top:bottom], labels, where=scene.valid[top:bottom])
            sites.gather_sites(
                potentials,
                row_starts=chain.row_starts[top : bottom + 1],
                columns=chain.columns,
                out=chain.prior,
                pruning_margin=pruning_margin,
            )
            if weights is not None:
                self._add_pixel_terms(chain, weights, quantised.components, slice(top, bottom))

        threads.map_ranges(initialise_strip, scene.shape[0], STRIP_HEIGHT)
        return chain

    def _find_mixed_cells(self, labels: Bytes, max_probabilities: Floats) -> Mask:
        """Return the cells that may hold a structure thinner than a cell, such as a narrow gap."""
        assert self.model.evidence is not None
        if not self.model.evidence.colour_separability:  # single pixels are not informative
            return np.zeros(labels.shape, bool)
        components = self.cache.quantise(self.scene, self.model.palette).components
        histograms = self.model.evidence.histograms
        fractions = histograms.compute_outlier_fractions(components, self.cache.threads)
        is_mixed = np.take_along_axis(fractions, labels[None], 0)[0] >= MIN_OUTLIER_FRACTION
        has_competitor = max_probabilities < 1 - np.exp(-PRUNING_LOG_ODDS)
        return np.asarray(is_mixed & has_competitor)

    def _get_fixed_objects(self) -> dict[int, Mask]:
        """Return, by texture index, the detected objects that the sampler must not change."""
        # Pairwise terms would erode small objects, so only a user's constraints may move them.
        is_constrained = self.model.label_field or self.priors.boundary_costs.any()
        return {} if is_constrained else self.unaries.detected

    def _get_sampler_weights(self) -> SamplerWeights | None:
        """Return the weights of the default label field, or None if another field applies."""
        if self.is_paper_method or self.model.label_field or self.model.evidence is None:
            return None
        return get_sampler_weights(self.model.evidence)

    def _add_pixel_terms(
        self, chain: GibbsChain, weights: SamplerWeights, components: Floats, rows: slice
    ) -> None:
        """Weight the logits in `chain.prior`, and add the terms that are not smoothed."""
        assert self.model.evidence is not None
        top = rows.start
        bottom = rows.stop
        histograms = self.model.evidence.histograms
        mlp_logits = self.unaries.mlp_logits
        if mlp_logits is None:
            mlp_logits = np.zeros_like(self.unaries.logits)
        planes = upsample_bilinear(mlp_logits, top, bottom, self.scene.shape[1])
        planes *= weights.mlp
        # The user's priors apply to each of the three classifiers, and the logits contain them.
        planes += (weights.mlp + weights.histograms) * self.priors.get_pixel_potentials(top, bottom)
        sites.add_pixel_terms(
            chain.prior,
            weight=weights.logits,
            planes=planes,
            codes=histograms.encode_rows(components, top, bottom),
            tables=weights.histograms * histograms.log_frequencies,
            row_starts=chain.row_starts[top : bottom + 1],
            columns=chain.columns,
            threshold=IMPOSSIBLE_POTENTIAL / 4,
        )

    def _create_label_field(self, weights: SamplerWeights | None) -> Field:
        """Return the label potentials that do not depend on the image."""
        texture_count = len(self.model.fields)
        field = self.model.label_field
        if field is None and self.is_paper_method:
            strengths = PAPER_POTTS_STRENGTH * self.settings.smoothness * NEIGHBOUR_WEIGHTS
            field = Field.potts(texture_count, strengths, EIGHT_NEIGHBOURS)
        elif field is None:  # the couplings are the only pairwise terms
            field = Field.potts(texture_count, 0.0, offsets=[])
        if not self.priors.boundary_costs.any():
            return field
        costs = self.priors.boundary_costs
        if weights is not None:  # like the other priors, they apply to each of the classifiers
            costs = costs * (weights.logits + weights.mlp + weights.histograms)
        cost_pairs = [-costs] * len(EIGHT_NEIGHBOURS)
        return Field(
            offsets=np.concatenate([field.offsets, EIGHT_NEIGHBOURS]),
            pairs=np.concatenate([field.pairs, cost_pairs]),
            singles=field.singles,
        )
