"""The choice between continuing an image's last map and training afresh."""

from dataclasses import replace
from functools import cache, cached_property, partial

from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.gui.workspace.map_history import Checkpoint, MapHistory
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.training_inputs import ImageInputs, TrainingInputs
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.inference.result import Result
from napari_mrfseg.jobs.fingerprint import compute_digest


class ContinuationState:
    """Relates the current annotations of one image to its history. A worker may use it."""

    def __init__(self, history: MapHistory, inputs: TrainingInputs, image: ImageInputs) -> None:
        self._history = history
        self._inputs = inputs
        self._image = image
        self._is_continued = False
        self._is_retraining = history.needs_retraining
        self._training_digests: dict[object, str] = {}  # by base annotations

    def find_checkpoint(self) -> Checkpoint | None:
        """Return a checkpoint that is updated to the annotations, or None for a fresh run.

        It has a `result` only if the annotations have returned to an earlier state.
        """
        if self._inputs.settings.method == "paper":
            return None
        labels = self._history.find_labels(self._annotations.shape)
        for checkpoint in self._history.get_candidates(self._annotation_digest):
            if not self._is_valid(checkpoint):
                continue
            is_same = checkpoint.annotation_digest == self._annotation_digest
            is_undone = is_same and checkpoint is not self._history.checkpoints[-1]
            refinement = checkpoint.refinement.update(self._annotations, labels=labels)
            if refinement is None or not (refinement.steps or is_undone or checkpoint.is_continued):
                return None
            model = self._inputs.apply_class_mapping(refinement.model)
            if model is not refinement.model:
                refinement = refinement.with_model(model)
            self._is_continued = True
            result = checkpoint.result if is_undone else None
            return replace(checkpoint, refinement=refinement, result=result)
        return None

    def record(
        self,
        refinement: Refinement | None,
        result: Result | None = None,
        inference_digest: str = "",
    ) -> None:
        """Add the state of a run to the history. `refinement` is None for the paper's method."""
        if refinement is None:
            return
        training_digest = self._get_training_digest(refinement)
        checkpoint = Checkpoint(
            refinement=refinement,
            is_continued=self._is_continued,
            get_training_digest=lambda: training_digest,
            annotation_digest=self._annotation_digest,
            result=result,
            inference_digest=inference_digest,
        )
        self._history.add(checkpoint)
        if self._is_retraining:
            self._history.needs_retraining = False

    @cached_property
    def _annotations(self) -> SparsePaint:
        return self._image.read_annotations().downsample(self._image.reduction)

    @cached_property
    def _annotation_digest(self) -> str:
        return compute_digest(self._annotations.blocks)

    def _is_valid(self, checkpoint: Checkpoint) -> bool:
        refinement = checkpoint.refinement
        if refinement.base.annotations.shape != self._annotations.shape:
            return False
        if not self._inputs.is_compatible(refinement.model):
            return False
        get_digest = checkpoint.get_training_digest
        return get_digest is None or get_digest() == self._get_training_digest(refinement)

    def _get_training_digest(self, refinement: Refinement) -> str:
        base = refinement.base
        if base not in self._training_digests:
            digest = self._inputs.compute_digest(self._image, base.sparse_annotations)
            self._training_digests[base] = digest
        return self._training_digests[base]


def bind_restored_checkpoints(state: WorkspaceState) -> None:
    """Tie each checkpoint from a file to the present inputs, so that a change invalidates it."""
    for image, image_state in state.images.items():
        checkpoints = image_state.history.checkpoints
        if not checkpoints or checkpoints[-1].get_training_digest or image_state.missing_layers:
            continue
        inputs = TrainingInputs(state, None, [image])
        annotations = checkpoints[-1].refinement.base.sparse_annotations
        get_digest = cache(partial(inputs.compute_digest, inputs.images[image], annotations))
        image_state.history = MapHistory(replace(checkpoints[-1], get_training_digest=get_digest))
