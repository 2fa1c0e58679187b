"""The state from which a result is continued: a base run, and one step per later stroke."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Bytes
from napari_mrfseg.arrays.cells import get_cell_shape
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.inference.refinement.strokes import (
    MAX_STROKE_SIZE,
    Stroke,
    count_typical_strokes,
    create_window,
    find_strokes,
)
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import MAX_CLASS_ID

BOOST_UNIT = 0.25  # logits per stored integer
# Below this mean, retraining on a further stroke gains much more accuracy than a local step.
MIN_STROKES_PER_TEXTURE = 3.5
# Up to this mean, the same holds for strokes where the map is already right. They are further
# samples, not corrections, and cause a fresh run once they are the majority of the steps.
MAX_STROKES_PER_TEXTURE = 8
MIN_SAMPLE_STROKES = 2
MIN_CORRECTIVE_ERROR_RATE = 0.2  # of the map under a stroke
MAX_NEW_STROKES = 32  # in one update
# The fractions of a texture's base annotations, and of a step's stroke, that may be overpainted.
MAX_BASE_OVERPAINT = 0.1
MAX_STEP_OVERPAINT = 0.5


@dataclass(frozen=True, eq=False)
class RefinementStep:
    """A stroke, and the increase that it causes in the logits of its texture.

    Attributes
    ----------
    stroke : Stroke
    boost_origin : tuple of int
        The row and column of `boost[0, 0]` in the image's grid of cells.
    boost : ndarray of uint8, shape (rows, cols), or None
        The increase per cell, in units of `BOOST_UNIT`. None until a run has computed it.
    error_rate : float
        The fraction of the stroke where the map had another label; 1 while that is unknown.
    """

    stroke: Annotated[Stroke, Key("stroke")]
    boost_origin: Annotated[tuple[int, int], Key("boost_origin")] = (0, 0)
    boost: Annotated[Bytes | None, Key("boost")] = None
    error_rate: Annotated[float, Key("error_rate")] = 1.0


@dataclass(frozen=True, eq=False)
class BaseRun:
    """The model and the annotations of the last fresh run, which determine its unary potentials."""

    model: Annotated[Model, Key("model")]
    annotations: Annotated[RunLengthArray, Key("annotations")]

    @cached_property
    def sparse_annotations(self) -> SparsePaint:
        """`annotations`, decoded."""
        return SparsePaint.from_runs(self.annotations, np.min_scalar_type(MAX_CLASS_ID))

    @cached_property
    def training_stroke_count(self) -> float:
        """The number of typical strokes that `model` was trained on, on any image."""
        return count_typical_strokes(
            stroke
            for sample in self.model.samples
            for stroke in find_strokes(SparsePaint.from_array(sample.annotations))
        )

    @property
    def has_other_samples(self) -> bool:
        """Whether `model` was trained on more than `annotations`, so they cannot replace it."""
        sample_count = sum(np.count_nonzero(sample.annotations) for sample in self.model.samples)
        return bool(sample_count > self.annotations.runs[:, 2].sum())

    def is_invalidated_by(self, annotations: SparsePaint) -> bool:
        """Return whether `annotations` erase any of its own, or overpaint many of one texture."""
        overpainted_ids = []
        for index, base_block in self.sparse_annotations.blocks.items():
            if (block := annotations.blocks.get(index)) is None:
                return True
            is_changed = (base_block != 0) & (block != base_block)
            if not block[is_changed].all():
                return True
            overpainted_ids.append(base_block[is_changed])
        overpainted = np.concatenate([np.empty(0, int), *overpainted_ids])
        return bool(len(overpainted)) and any(
            np.count_nonzero(overpainted == texture_id) > MAX_BASE_OVERPAINT * pixel_count
            for texture_id, pixel_count in self.sparse_annotations.count_pixels().items()
        )


@dataclass(frozen=True, eq=False)
class Refinement:
    """All that is needed to reproduce or continue a result. It never changes.

    Coordinates are in working pixels: those of the image after any downsampling.

    Attributes
    ----------
    base : BaseRun
    steps : tuple of RefinementStep
        The strokes since the base run, oldest first.
    """

    base: Annotated[BaseRun, Key("base")]
    steps: Annotated[tuple[RefinementStep, ...], Key("steps")] = ()

    @property
    def model(self) -> Model:
        """The model of the base run."""
        return self.base.model

    @property
    def computed_steps(self) -> list[RefinementStep]:
        """The steps that have a boost."""
        return [step for step in self.steps if step.boost is not None]

    def get_pending_stroke(self) -> Stroke | None:
        """Return the stroke of the first step that has no boost yet."""
        return next((step.stroke for step in self.steps if step.boost is None), None)

    def complete_step(self, computed: RefinementStep) -> Refinement:
        """Return a copy in which `computed` replaces the step of the same stroke."""
        steps = (computed if step.stroke is computed.stroke else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def with_model(self, model: Model) -> Refinement:
        """Return a copy whose base run has `model`, which must have the same textures."""
        return replace(self, base=replace(self.base, model=model))

    def drop_samples(self) -> Refinement:
        """Return a copy whose model lacks its training samples."""
        return self.with_model(replace(self.model, samples=()))

    def update(
        self, annotations: SparsePaint, *, can_retrain: bool = True, labels: Array | None = None
    ) -> Refinement | None:
        """Return the refinement for new `annotations`, or None if they need a fresh run.

        The steps of erased strokes are dropped, and each new stroke gets a step whose boost the
        next run computes. A fresh run is needed for another image shape, a new texture, erased
        base annotations, or more new strokes than the model was trained on.

        Parameters
        ----------
        annotations : SparsePaint
            All current annotations, in working pixels.
        can_retrain : bool
            Whether a fresh run would train a new model. If so, one is also requested while the
            model has few strokes per texture, or while most new strokes agree with the map.
        labels : ndarray of shape (rows, cols), optional
            The current map, in working pixels. Without it, new strokes count as corrective.
        """
        if annotations.shape != self.base.annotations.shape:
            return None
        if self.base.is_invalidated_by(annotations):
            return None
        steps = [step for step in self.steps if _is_intact(step.stroke, annotations)]
        new_strokes = find_strokes(self._subtract_known_annotations(annotations, steps))
        if len(new_strokes) > MAX_NEW_STROKES:
            return None
        for stroke in new_strokes:
            if stroke.texture_id not in self.model.fields:
                return None
            steps.append(RefinementStep(stroke, error_rate=self._measure_errors(stroke, labels)))
        if new_strokes and can_retrain and self._needs_retraining(steps, new_strokes):
            return None
        return replace(self, steps=tuple(steps))

    def validate(self) -> None:
        """Raise `ValueError` unless the annotations and steps fit the image and the model."""
        shape = self.base.annotations.shape
        texture_ids = {step.stroke.texture_id for step in self.steps}
        texture_ids.update(self.base.annotations.runs[:, 3].tolist())
        if not texture_ids <= self.model.fields.keys():
            raise ValueError("a refinement has a texture that its model lacks")
        for step in self.steps:
            mask = step.stroke.mask
            is_valid = mask.ndim == 2 and mask.any() and max(mask.shape) <= MAX_STROKE_SIZE
            is_valid = is_valid and _is_inside(step.stroke.window, shape)
            if is_valid and step.boost is not None:
                is_valid = step.boost.ndim == 2 and _is_inside(
                    create_window(step.boost_origin, step.boost.shape), get_cell_shape(shape)
                )
            if not is_valid:
                raise ValueError("a refinement step does not fit its image")

    def _subtract_known_annotations(
        self, annotations: SparsePaint, steps: list[RefinementStep]
    ) -> SparsePaint:
        """Return the `annotations` that neither the base nor `steps` account for."""
        known = self.base.sparse_annotations.copy()
        for stroke in (step.stroke for step in steps):
            known[stroke.window] = np.where(stroke.mask, stroke.texture_id, known[stroke.window])
        blocks = {
            index: block * (block != known.blocks.get(index, 0))
            for index, block in annotations.blocks.items()
        }
        blocks = {index: block for index, block in blocks.items() if block.any()}
        return SparsePaint(annotations.shape, annotations.dtype, blocks)

    def _measure_errors(self, stroke: Stroke, labels: Array | None) -> float:
        if labels is None or labels.shape != self.base.annotations.shape:
            return 1.0
        class_id = self.model.reports.get(stroke.texture_id, stroke.texture_id)
        return float(np.mean(labels[stroke.window][stroke.mask] != class_id))

    def _needs_retraining(self, steps: list[RefinementStep], new_strokes: list[Stroke]) -> bool:
        training_count = self.base.training_stroke_count
        count_per_texture = training_count / len(self.model.fields)
        sample_count = sum(step.error_rate < MIN_CORRECTIVE_ERROR_RATE for step in steps)
        is_sampling = sample_count >= MIN_SAMPLE_STROKES and 2 * sample_count > len(steps)
        return (
            count_per_texture
            < (MAX_STROKES_PER_TEXTURE if is_sampling else MIN_STROKES_PER_TEXTURE)
            or count_typical_strokes(new_strokes) > training_count
        )


def _is_intact(stroke: Stroke, annotations: SparsePaint) -> bool:
    texture_ids = annotations[stroke.window][stroke.mask]
    return bool(
        texture_ids.all() and np.mean(texture_ids != stroke.texture_id) <= MAX_STEP_OVERPAINT
    )


def _is_inside(window: Window, shape: tuple[int, ...]) -> bool:
    spans = zip(window, shape, strict=True)
    return all(span.start >= 0 and span.stop <= size for span, size in spans)
