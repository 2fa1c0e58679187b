"""Bringing the workspace's model up to date with the samples."""

from collections.abc import Callable
from functools import cache, partial

from napari.layers import Image

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.workspace.model_state import PixelScale
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.training_inputs import TrainingInputs
from napari_mrfseg.io.project.records import BAND_ROLE
from napari_mrfseg.progress import ignore_progress
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.training import TrainingResult


class Trainer:
    """The samples as they are now, and the means to bring the model up to date with them.

    Parameters
    ----------
    image : Image or None
        The image that will be segmented.

    Raises
    ------
    InputError
        If a saved band or prior that the task needs was not found.
    """

    def __init__(self, state: WorkspaceState, image: Image | None = None) -> None:
        require_layers(state, image)
        self.inputs = TrainingInputs(state, image)
        self._state = state
        self._previous = state.model.trained

    def train(self, task: BackgroundTask, progress_fraction: float) -> TrainingResult:
        """From a worker: train if necessary, in `progress_fraction` of the task's progress."""

        def report_progress(text: str, progress: float) -> None:
            task.report_progress(text, progress * progress_fraction)

        trained = self.inputs.train(self._previous, report_progress)
        task.post_callback("model", lambda: self._store_model(trained))
        return trained

    def defer_training(self, task: BackgroundTask) -> Callable[[], Model]:
        """From a worker: return a function that trains on first use, as `Workspace.model` will."""
        train = cache(partial(self.inputs.train, self._previous, ignore_progress))
        task.post_callback("model", partial(setattr, self._state.model, "train_deferred", train))
        return lambda: train().model

    def _store_model(self, trained: TrainingResult) -> None:
        self._state.model.trained = trained
        self._state.model.train_deferred = None
        self._state.changed.emit()


def require_layers(state: WorkspaceState, image: Image | None) -> None:
    """Raise `InputError` if training, or segmenting `image`, needs a layer that was not found."""
    annotated = state.classes.get_annotated_images()
    for layer, image_state in state.images.items():
        for missing in image_state.missing_layers.values():
            is_band = missing.role == BAND_ROLE
            if layer is image or (is_band and layer in annotated):
                location = f" ({missing.link.absolute})" if missing.link else ""
                hint = "pick the bands" if is_band else "set that prior"
                raise InputError(
                    f"The {'added band' if is_band else 'prior'} {missing.name!r}{location} of "
                    f"{layer.name!r} is missing. Open it, or {hint} again to go on without it."
                )


def adopt_model(state: WorkspaceState, model: Model) -> None:
    """Use `model` for the classes with its IDs. Its samples count as imported."""
    state.model.trained = TrainingResult.from_model(model)
    state.model.manual = None if model.evidence else model
    state.model.opened_scale = PixelScale(model.reduction, model.resolution)
    state.model.imported_samples = model.samples
    state.options.correct_illumination = model.light
    state.update_stored_flags()
