"""The recent maps of one image: the next run continues the last, and undo returns to the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from napari_mrfseg._typing import Array
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.inference.result import Result

MAX_CHECKPOINT_COUNT = 32
MAX_CACHED_PIXELS = 12_000_000  # of the earlier results together; the others are computed again


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The state from which one map is reproduced or continued.

    Attributes
    ----------
    refinement : Refinement
    is_continued : bool
        False after a fresh run, whose model is also the workspace's.
    get_training_digest : callable or None
        Returns the digest of all that the base model depends on, except later strokes on this
        image. None if unknown, in which case the model counts as valid.
    annotation_digest : str
        Of the annotations that `refinement` accounts for.
    result : Result or None
        The finished in-memory result, while it is cached.
    inference_digest : str
        Of the other inputs of `result`.
    """

    refinement: Refinement
    is_continued: bool = True
    get_training_digest: Callable[[], str] | None = None
    annotation_digest: str = ""
    result: Result | None = None
    inference_digest: str = ""


class MapHistory:
    """The checkpoints of one image. One worker at a time may add to it, and any thread may read.

    Attributes
    ----------
    checkpoints : tuple of Checkpoint
        Oldest first, with at most one for each state of the annotations.
    needs_retraining : bool
        Whether the next run must be fresh.
    """

    def __init__(self, *checkpoints: Checkpoint) -> None:
        self.checkpoints = checkpoints
        self.needs_retraining = False

    def get_candidates(self, annotation_digest: str) -> list[Checkpoint]:
        """Return the checkpoint with these annotations, if there is one, and then the latest."""
        checkpoints = () if self.needs_retraining else self.checkpoints
        matches = [other for other in checkpoints if other.annotation_digest == annotation_digest]
        return list(dict.fromkeys([*matches, *checkpoints[-1:]]))

    def find_labels(self, shape: tuple[int, ...]) -> Array | None:
        """Return the labels of the latest cached result, if they have `shape`."""
        results = [checkpoint.result for checkpoint in self.checkpoints if checkpoint.result]
        return results[-1].labels if results and results[-1].labels.shape == shape else None

    def add(self, checkpoint: Checkpoint) -> None:
        """Make `checkpoint` the latest, and drop what exceeds the limits."""
        checkpoints = [checkpoint]
        pixel_count = 0
        for earlier in reversed(self.checkpoints):
            if earlier.annotation_digest == checkpoint.annotation_digest:
                continue
            pixel_count += earlier.result.labels.size if earlier.result else 0
            is_evicted = pixel_count > MAX_CACHED_PIXELS
            checkpoints.append(replace(earlier, result=None) if is_evicted else earlier)
        self.checkpoints = tuple(reversed(checkpoints[:MAX_CHECKPOINT_COUNT]))
