"""Train one model from the files of all frames of a survey. This runs on a worker thread."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.workspace.saving.snapshot import digest_image_work
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.image_search import get_natural_sort_key
from napari_mrfseg.io.project import Project, SavedImage
from napari_mrfseg.jobs.batch.frames import FrameInputs, train_on_frames
from napari_mrfseg.jobs.fingerprint import compute_digest
from napari_mrfseg.preprocessing.border.geometry import Border
from napari_mrfseg.preprocessing.pipeline import PreprocessingCache, Preprocessor
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.progress import ProgressCallback
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.training import compute_fingerprints, read_training_scenes


@dataclass(frozen=True, eq=False)
class SurveyTrainingResult:
    """The result of `SurveyTrainer.train`.

    Attributes
    ----------
    project : Project
        The survey, with its trained model.
    samples : mapping of Path to list of Scene
        The training samples of each annotated frame.
    input_digest : str
        A digest of everything that the model depends on.
    open_frame_fingerprints : mapping of int to int
        The fingerprint of each texture's samples on the open frame.
    """

    project: Project
    samples: Mapping[Path, list[Scene]] = field(default_factory=dict)
    input_digest: str = ""
    open_frame_fingerprints: Mapping[int, int] = field(default_factory=dict)

    def combine_fingerprints(self, stored_samples: Sequence[Scene]) -> dict[int, int]:
        """Return the fingerprints that the workspace will compute, so that it does not retrain."""
        stored = compute_fingerprints(stored_samples)
        annotated = self.open_frame_fingerprints
        return {
            texture_id: stored.get(texture_id, 0) + annotated.get(texture_id, 0)
            for texture_id in {*stored, *annotated}
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class SurveyTrainer:
    """A snapshot of a survey's training inputs. The model does not depend on which frame is open.

    Attributes
    ----------
    create_project : callable
        Builds the project from a snapshot of the workspace. Called at most once.
    previous_model : Model or None
        The workspace's model, for incremental retraining.
    previous_result : SurveyTrainingResult
        Its model is reused if the inputs have not changed.
    """

    create_project: Callable[[], Project]
    imported_samples: Sequence[Scene]
    area_of_interest: AreaOfInterest
    correct_illumination: bool
    reduction: int
    previous_model: Model | None
    previous_result: SurveyTrainingResult

    @cached_property
    def project(self) -> Project:
        """The survey at the time of the snapshot."""
        return self.create_project()

    @cached_property
    def annotated_images(self) -> list[SavedImage]:
        """The images that have strokes, in natural order of their paths."""
        images = [image for image in self.project.images if len(image.strokes.runs)]
        return sorted(images, key=lambda image: get_natural_sort_key(get_frame_path(image)))

    @cached_property
    def user_data_digest(self) -> str:
        """A digest of everything that the user has drawn on any frame."""
        return compute_digest([digest_image_work(image) for image in self.project.images])

    def train(self, progress: ProgressCallback, open_path: Path | None) -> SurveyTrainingResult:
        """Train on all annotated frames, if necessary. `open_path` is the frame to be displayed."""
        project = self.project
        if project.model or not self.annotated_images:  # a manual model, or one without its images
            if self.previous_model is None or not (project.model or self.imported_samples):
                raise InputError("There are no strokes on any frame. Paint a few for each class.")
            return SurveyTrainingResult(replace(project, model=self.previous_model))
        for image in self.annotated_images:
            if image.link is None:
                raise InputError(
                    f"Image {image.name!r} has no file. Save it, and add that file as a frame."
                )
        input_digest = self._compute_input_digest()
        if input_digest == self.previous_result.input_digest:
            model = self.previous_result.project.model
            samples = self.previous_result.samples
        else:
            result = train_on_frames(
                map(self._open_frame, self.annotated_images),
                replace(project, model=self.previous_model),
                reduction=self.reduction,
                correct_illumination=self.correct_illumination,
                stored_samples=self.imported_samples,
                progress=progress,
            )
            model = result.model
            paths = map(get_frame_path, self.annotated_images)
            samples = dict(zip(paths, result.samples_by_image, strict=True))
        return SurveyTrainingResult(
            project=replace(project, model=model),
            samples=samples,
            input_digest=input_digest,
            open_frame_fingerprints=self._compute_frame_fingerprints(open_path),
        )

    def detect_border(self, saved: SavedImage) -> Border | None:
        """Return the scan border that a batch would exclude from a frame, at `reduction`."""
        project = replace(self.project, images=(saved,))
        frame = FrameInputs.open(get_frame_path(saved), project, self.area_of_interest)
        with closing(frame.raster):
            image = frame.source.create_image().downsample(self.reduction)
            return Preprocessor.from_image(image, project.settings.border, 0).border

    def _compute_input_digest(self) -> str:
        project = self.project
        annotation_digests = [
            [
                str(get_frame_path(image)),
                digest_image_work(replace(image, corrections=None, locks=None, shapes={})),
            ]
            for image in self.annotated_images
        ]
        imported_fingerprints = sorted(compute_fingerprints(self.imported_samples).items())
        options = [
            project.bands,
            project.reports,
            project.settings.border,
            project.settings.margin,
            self.correct_illumination,
            self.reduction,
            self.area_of_interest.mask_signature,
        ]
        return compute_digest([annotation_digests, imported_fingerprints, options])

    def _compute_frame_fingerprints(self, path: Path | None) -> dict[int, int]:
        scenes = []
        for saved in self.annotated_images:
            if get_frame_path(saved) == path:
                image = self._open_frame(saved).source.create_image().downsample(self.reduction)
                scenes += read_training_scenes(image, PreprocessingCache())
        settings = self.project.settings
        return compute_fingerprints(scenes, (settings.border, settings.margin))

    def _open_frame(self, saved: SavedImage) -> FrameInputs:
        # The model must not depend on a typed pixel size: correcting it then only changes areas.
        area_of_interest = replace(self.area_of_interest, pixel_size=None)
        path = get_frame_path(saved)
        frame = FrameInputs.open(path, replace(self.project, images=(saved,)), area_of_interest)
        if frame.saved is None:
            raise create_changed_file_error(path)
        return frame


def get_frame_path(image: SavedImage) -> Path:
    """Return the resolved path of an image's file, or `Path()`, which matches no frame."""
    return Path(image.link.absolute).resolve() if image.link else Path()


def create_changed_file_error(path: Path | str) -> InputError:
    """Create the error for a frame whose file no longer matches its annotations."""
    return InputError(
        f"{path} has changed in size or content since it was painted. Restore the old file, or "
        "remove the frame."
    )
