"""Training and segmentation for images of any size."""

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Unpack

from tqdm import tqdm

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.downsampling import MAX_REDUCTION
from napari_mrfseg.inference.refinement.continuation import OTHER_IMAGE_MESSAGE, plan_continuation
from napari_mrfseg.io.project import Project, load_project
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.jobs.batch.frames import open_raster
from napari_mrfseg.jobs.job import Job, JobProgress
from napari_mrfseg.jobs.plan import Plan
from napari_mrfseg.jobs.result import LargeResult
from napari_mrfseg.jobs.sources import ImageInput, LabelsInput, PlaneInput, SamplesInput, Source
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings, SettingsKeywords
from napari_mrfseg.segmentation.training import TrainingOptions, train_model
from napari_mrfseg.validation import validate_integer

if TYPE_CHECKING:
    from distributed import Client

PROGRESS_BAR_FORMAT = "Mapping {percentage:3.0f}%|{bar}| {desc}"


def learn_large(
    image: ImageInput,
    samples: SamplesInput,
    *,
    mask: PlaneInput | None = None,
    reduction: int = 1,
    border: bool = True,
    margin: int = 0,
    light: bool = True,
    threads: int | None = None,
) -> Project:
    """Train a model as `learn` does, but read only the windows that contain samples.

    Parameters
    ----------
    image, samples, mask
        As in `learn`. They may also be paths, or dask or zarr arrays.
    reduction : int
        The factor by which the image is downsampled.
    border, margin, light, threads
        As in `learn`.

    Returns
    -------
    Project
        The `model`, with the names of its classes and the bands that were used.

    Examples
    --------
    >>> import numpy as np
    >>> image = np.random.default_rng(0).normal(size=(64, 64)) + 8 * (np.arange(64) >= 32)
    >>> strokes = np.zeros((64, 64), int)
    >>> strokes[8:56, 8:16] = 1
    >>> strokes[8:56, 48:56] = 2
    >>> learn_large(image, strokes).model.classes
    (1, 2)
    """
    source = Source.of(image, samples, mask)
    settings = Settings(border=border, margin=margin, threads=threads)
    options = TrainingOptions(settings=settings, light=light, reduction=reduction)
    return Project.from_model(
        _train_on_source(source, options),
        source.legend,
        bands=tuple(image.bands) if isinstance(image, Raster) else None,
        settings=replace(settings, threads=None),
    )


def segment_large(
    image: ImageInput,
    model: Model | Project | PathLike | None = None,
    *,
    folder: PathLike,
    samples: SamplesInput | None = None,
    mask: PlaneInput | None = None,
    prior: LabelsInput | None = None,
    previous: LargeResult | None = None,
    reduction: int | None = None,
    probabilities: bool = False,
    scheduler: str | Client | None = None,
    restart: bool = False,
    **settings: Unpack[SettingsKeywords],
) -> LargeResult:
    """Segment as `segment` does, but by tiles, in memory that does not grow with the image.

    Repeating an interrupted call resumes from the finished tiles.

    Parameters
    ----------
    image, samples, mask, prior
        As in `segment`. They may also be paths, or dask or zarr arrays.
    model : Model or Project or path-like, optional
        By default, one is trained on `samples`. A project also provides its settings and bands.
    folder : path-like
        The directory in which the tiles are stored.
    previous : LargeResult, optional
        An earlier result of the same image, to continue as in `segment`. It needs another `folder`,
        or `restart`.
    reduction : int, optional
        The factor by which the image is downsampled. By default it matches the model's resolution.
    probabilities : bool
        Whether to store the probability of every class.
    scheduler : str or distributed.Client, optional
        The dask cluster that computes the tiles, in place of local threads.
    restart : bool
        Whether to discard the tiles in `folder`. Otherwise those of another job are an error.
    **settings
        Fields of `Settings`.

    Returns
    -------
    LargeResult
        Arrays of shape (rows, cols) that are read from `folder` when they are sliced.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> image = np.random.default_rng(0).normal(size=(64, 64)) + 8 * (np.arange(64) >= 32)
    >>> strokes = np.zeros((64, 64), int)
    >>> strokes[8:56, 8:16] = 1
    >>> strokes[8:56, 48:56] = 2
    >>> result = segment_large(image, samples=strokes, folder=tempfile.mkdtemp())
    >>> result.labels[2, 4::18].tolist()
    [1, 1, 2, 2]
    >>> result.discard()
    """
    project = Project()
    if isinstance(model, str | os.PathLike):
        project = load_project(model)
        model = project.require_model(str(model))
    elif isinstance(model, Project):
        project = model
        model = project.require_model("The project")
    if isinstance(image, str | os.PathLike):
        image = open_raster(image, project)
    source = Source.of(image, samples, mask=mask, legend=project.legend)
    job_settings = replace(project.settings, **settings)
    if previous is not None and not isinstance(previous, LargeResult):
        raise InputError(
            f"previous is of type {type(previous).__name__}. Pass a result of segment_large."
        )
    if previous and samples is None:
        source = replace(source, annotations=previous.source.annotations)
    plan = prepare(
        source,
        model,
        job_settings,
        reduction=reduction,
        prior=prior,
        previous=previous.plan if previous else None,
    )
    job = Job(plan, folder, probabilities=probabilities)
    # `disable=None` shows the bar only on a terminal.
    with tqdm(total=1, bar_format=PROGRESS_BAR_FORMAT, disable=None, leave=False) as bar:

        def show_progress(progress: JobProgress) -> None:
            bar.n = progress.fraction
            bar.set_description_str(str(progress))

        job.run(scheduler=scheduler, progress=show_progress, restart=restart)
    return job.result()


def prepare(
    source: Source,
    model: Model | None,
    settings: Settings,
    reduction: int | None = None,
    prior: LabelsInput | None = None,
    progress: ProgressCallback = ignore_progress,
    *,
    previous: Plan | None = None,
) -> Plan:
    """Compute the image-wide estimates that previews and tiles share.

    Parameters
    ----------
    source : Source
        The image, with its annotations and mask.
    model : Model or None
        With None, a model is trained on the annotations.
    settings : Settings
    reduction, prior
        As in `segment_large`.
    progress : callable
        Called with a description and a fraction during training.
    previous : Plan, optional
        An earlier plan for the same image, to continue as in `segment`.

    Returns
    -------
    Plan
        Use its `preview`, or pass it to `Job`.

    Examples
    --------
    >>> import numpy as np
    >>> image = np.random.default_rng(0).normal(size=(64, 128)) + 8 * (np.arange(128) >= 64)
    >>> strokes = np.zeros((64, 128), int)
    >>> strokes[8:56, 8:16] = 1
    >>> strokes[8:56, 112:120] = 2
    >>> plan = prepare(Source.of(image, strokes), None, Settings())
    >>> plan.preview(np.s_[:, 64:]).labels.shape
    (64, 64)
    """
    if reduction is not None:
        validate_integer("reduction", reduction, 1, MAX_REDUCTION)
    if model is not None and not isinstance(model, Model):
        raise InputError(
            f"model is of type {type(model).__name__}, not a model. "
            "Pass strokes as samples=strokes."
        )
    refinement = None
    if previous:
        if previous.source.digest_pixels() != source.digest_pixels():
            raise InputError(OTHER_IMAGE_MESSAGE)
        if reduction is None and model in (None, previous.model):
            reduction = previous.reduction
        refinement, model = plan_continuation(
            previous.refinement,
            source.create_image(),
            model=model,
            settings=settings,
            reduction=reduction,
        )
    options = TrainingOptions(settings=settings, reduction=reduction)
    needs_training = model is None and refinement is not None and bool(refinement.steps)
    deferred_training = partial(_train_on_source, source, options) if needs_training else None
    if refinement:
        model = refinement.model
    elif model is None:
        if not source.annotations.blocks:
            raise InputError("There is nothing to learn from. Paint strokes, or pass a model.")
        model = _train_on_source(source, options, progress)
    if prior is not None:
        source = source.with_prior(prior, model.classes)
    return Plan(
        source,
        model,
        settings,
        reduction=reduction,
        refinement=refinement,
        previous=previous,
        train_model=deferred_training,
    )


def _train_on_source(
    source: Source, options: TrainingOptions, progress: ProgressCallback = ignore_progress
) -> Model:
    class_names = {class_id: entry.name for class_id, entry in source.legend.items()}
    options = replace(options, class_names=class_names)
    return train_model([source.create_image()], options, progress=progress).model
