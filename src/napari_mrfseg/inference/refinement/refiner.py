"""Computing refinement steps, and adding them to the unary potentials of a base run."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.cells import CELL_SIZE, upsample_nearest
from napari_mrfseg.arrays.windows import (
    Window,
    downscale_window,
    get_relative_window,
    intersect_windows,
)
from napari_mrfseg.fields.field import INFINITE_POTENTIAL
from napari_mrfseg.inference.posterior import Posterior
from napari_mrfseg.inference.refinement.gate import DEFAULT_GATE, stack_inputs
from napari_mrfseg.inference.refinement.gate_inputs import StrokeContext, compute_gate_inputs
from napari_mrfseg.inference.refinement.history import BOOST_UNIT, RefinementStep
from napari_mrfseg.inference.refinement.strokes import Stroke, create_window
from napari_mrfseg.segmentation.unaries.potentials import UnaryPotentials
from napari_mrfseg.threads import single_blas_thread

STEP_RADIUS = 512  # pixels; a step changes no cell further from its stroke
# The log odds that a cell needs in order to change, by its distance in pixels from the stroke.
THRESHOLD_DISTANCES = (48, 128, 384, STEP_RADIUS - 4 * CELL_SIZE, STEP_RADIUS - 2 * CELL_SIZE)
THRESHOLD_LOG_ODDS = (0.0, 0.4, 0.4, 6.0, 1000.0)
STROKE_LOG_ODDS = 3.0  # the minimum on the stroke itself
REINFORCEMENT_RADIUS = 32  # pixels; nearer cells are boosted even if their label stays the same


class Refiner:
    """Accumulates refinement steps on one scene, which may be a window of a larger image.

    Parameters
    ----------
    base : Posterior
        That of the base run, with calibrated potentials.
    steps : iterable of RefinementStep
        The steps that have been computed so far.
    """

    def __init__(self, base: Posterior, steps: Iterable[RefinementStep] = ()) -> None:
        self._base = base
        self._cell_window = downscale_window(
            create_window(base.scene.origin, base.scene.shape), CELL_SIZE
        )
        self._boosts = np.zeros_like(base.unaries.logits)
        self._strokes: list[Stroke] = []
        for step in steps:
            self.add_step(step)

    def add_step(self, step: RefinementStep) -> None:
        """Add the part of a computed `step` that overlaps the scene."""
        assert step.boost is not None
        self._strokes.append(step.stroke)
        boost_window = create_window(step.boost_origin, step.boost.shape)
        if overlap := intersect_windows(self._cell_window, boost_window):
            boost = step.boost[get_relative_window(boost_window, overlap)] * np.float32(BOOST_UNIT)
            window = get_relative_window(self._cell_window, overlap)
            self._boosts[self._get_texture_index(step.stroke), *window] += boost

    def get_potentials(self) -> UnaryPotentials:
        """Return the base run's potentials with the boosts of all added steps."""
        unaries = self._base.unaries
        boosts = self._boosts * (self._base.priors.log_weights > -INFINITE_POTENTIAL)
        # The sampler confines a detector's class to the detected pixels.
        detected = {
            index: mask | upsample_nearest(boosts[index] > 0, mask.shape)
            for index, mask in unaries.detected.items()
        }
        return replace(unaries, logits=unaries.logits + boosts, detected=detected)

    def compute_step(self, stroke: Stroke) -> RefinementStep:
        """Compute the step of a new `stroke` within the scene, given the steps added so far."""
        is_on_valid_pixels = len(self._find_stroke_cells(stroke)[0]) > 0
        if not (is_on_valid_pixels and self._base.unaries.inverse_temperature is not None):
            return RefinementStep(stroke, (0, 0), np.zeros((0, 0), np.uint8))
        context = self.create_context(stroke)
        with single_blas_thread:
            log_odds = DEFAULT_GATE.predict_log_odds(stack_inputs(compute_gate_inputs(context)))
        return self.create_step(stroke, context, log_odds)

    def create_context(self, stroke: Stroke) -> StrokeContext:
        """Collect the cells within `STEP_RADIUS` of `stroke`."""
        base = self._base
        assert base.model.evidence is not None
        window = self.get_context_window(stroke)
        inverse_temperature = self._get_inverse_temperature(window)
        step_annotated = np.zeros(self._boosts.shape, bool)
        for earlier_stroke in self._strokes:
            cells = self._find_stroke_cells(earlier_stroke)
            step_annotated[:, *cells] = False
            step_annotated[self._get_texture_index(earlier_stroke), *cells] = True
        stroke_mask = np.zeros(self._boosts.shape[1:], bool)
        stroke_mask[self._find_stroke_cells(stroke)] = True
        features = base.get_features()
        annotated = base.scene.get_annotated_cells(base.model.texture_ids) | step_annotated
        return StrokeContext(
            stroke=stroke_mask[window],
            target_index=self._get_texture_index(stroke),
            base_logits=base.unaries.compute_cell_logits()[:, *window] * inverse_temperature,
            boosts=self._boosts[:, *window] * inverse_temperature,
            annotated=annotated[:, *window],
            step_annotated=step_annotated[:, *window],
            cell_weights=base.scene.cell_weights[window],
            features=replace(
                features, channels=np.ascontiguousarray(features.channels[:, *window])
            ),
            mlp=base.model.evidence.mlp,
            examples=base.model.evidence.examples,
            threads=base.cache.threads,
        )

    def create_step(
        self, stroke: Stroke, context: StrokeContext, log_odds: Floats
    ) -> RefinementStep:
        """Create the step that raises the margin to the gate's `log_odds` where labels change."""
        window = self.get_context_window(stroke)
        thresholds = np.interp(context.distance, THRESHOLD_DISTANCES, THRESHOLD_LOG_ODDS)
        log_odds = log_odds - thresholds.astype(np.float32)
        np.maximum(log_odds, STROKE_LOG_ODDS, out=log_odds, where=context.stroke)
        is_eligible = (context.margin < 0) | (context.distance < REINFORCEMENT_RADIUS)
        # The neighbours are boosted too, so that interpolation places the new boundary correctly.
        support = ndimage.maximum_filter((log_odds > 0) & is_eligible, 3)
        boost = (log_odds - context.margin) * support / self._get_inverse_temperature(window)
        quantised = np.ceil(boost / BOOST_UNIT).clip(0, np.iinfo(np.uint8).max).astype(np.uint8)
        rows, cols = _find_bounding_box(quantised > 0)
        origin = (
            self._cell_window[0].start + window[0].start + rows.start,
            self._cell_window[1].start + window[1].start + cols.start,
        )
        error_rate = float(np.mean(context.margin[context.stroke] < 0))
        return RefinementStep(stroke, origin, quantised[rows, cols].copy(), error_rate=error_rate)

    def _get_texture_index(self, stroke: Stroke) -> int:
        return self._base.model.texture_ids.index(stroke.texture_id)

    def _get_inverse_temperature(self, window: Window) -> Floats:
        inverse_temperature = self._base.unaries.inverse_temperature
        assert inverse_temperature is not None
        return inverse_temperature[window]

    def get_context_window(self, stroke: Stroke) -> Window:
        """Return the cells within `STEP_RADIUS` of the stroke's bounding box, in the scene."""
        window = downscale_window(get_step_window(stroke), CELL_SIZE)
        overlap = intersect_windows(window, self._cell_window)
        assert overlap is not None
        return get_relative_window(self._cell_window, overlap)

    def _find_stroke_cells(self, stroke: Stroke) -> tuple[Array, Array]:
        """Return the scene's cells that hold at least half as many stroke pixels as the fullest."""
        scene = self._base.scene
        coordinates = stroke.coordinates - scene.origin
        coordinates = coordinates[((coordinates >= 0) & (coordinates < scene.shape)).all(axis=1)]
        coordinates = coordinates[scene.valid[*coordinates.T]]
        cell_shape = self._boosts.shape[1:]
        flat_indices = np.ravel_multi_index((coordinates // CELL_SIZE).T, cell_shape)
        cells, counts = np.unique(flat_indices, return_counts=True)
        return np.divmod(cells[2 * counts >= counts.max(initial=0)], cell_shape[1])


def get_step_window(stroke: Stroke) -> Window:
    """Return the pixels that the step of `stroke` depends on. They may lie outside the image."""
    rows, cols = (slice(s.start - STEP_RADIUS, s.stop + STEP_RADIUS) for s in stroke.window)
    return rows, cols


def _find_bounding_box(mask: Mask) -> Window:
    boxes = ndimage.find_objects(mask.view(np.uint8))
    return boxes[0] if boxes else np.s_[0:0, 0:0]
