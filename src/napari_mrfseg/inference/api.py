"""The public functions that train a model and segment an image in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

from napari_mrfseg._typing import ImageLike, LabelsLike, PlaneLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields.gibbs import LANE_COUNT
from napari_mrfseg.images.prior import align_prior
from napari_mrfseg.images.windowed_image import WindowedImage, create_images
from napari_mrfseg.inference.refinement.continuation import OTHER_IMAGE_MESSAGE, plan_continuation
from napari_mrfseg.inference.refinement.run import RefinementRun, get_refinement
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.run import InferenceRun
from napari_mrfseg.inference.upsampled_result import upsample_result
from napari_mrfseg.preprocessing.pipeline import IlluminationReference
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings, SettingsKeywords
from napari_mrfseg.segmentation.training import TrainingOptions, annotate_from_prior, train_model
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import validate_integer


def learn(
    image: ImageLike | Sequence[ImageLike],
    samples: LabelsLike | Sequence[LabelsLike],
    *,
    mask: PlaneLike | Sequence[PlaneLike | None] | None = None,
    levels: int = 16,
    border: bool = True,
    margin: int = 0,
    light: bool = True,
    threads: int | None = None,
) -> Model:
    """Train one Markov random field per annotated class.

    `image`, `samples` and `mask` may each be a napari layer, or a list with one entry per image.

    Parameters
    ----------
    image : array of shape (rows, cols) or (rows, cols, bands)
        Of any real dtype. NaN marks invalid pixels.
    samples : integer array of shape (rows, cols), or mapping
        Class IDs, with 0 for unannotated pixels; or ``{class_id: mask or Shapes layer}``.
    mask : bool array of shape (rows, cols), optional
        Only pixels where it is true are used.
    levels : int
        The number of levels to which colours are quantised, from 2 to 16.
    border, margin, threads
        See `Settings`.
    light : bool
        Whether further images, in training and in `segment`, are corrected to the exposure of the
        first.

    Returns
    -------
    Model

    Examples
    --------
    >>> import numpy as np
    >>> image = np.random.default_rng(0).normal([100] * 32 + [160] * 32, 5, (48, 64))
    >>> samples = np.zeros((48, 64), int)
    >>> samples[8:40, 8:12] = 1
    >>> samples[8:40, 52:56] = 2
    >>> learn(image, samples)
    Model(textures=[1, 2], bands=1, levels=16)
    """
    options = TrainingOptions(
        settings=Settings(border=border, margin=margin, threads=threads),
        level_count=validate_integer("levels", levels, 2, LANE_COUNT),
        light=light,
    )
    model = train_model(create_images(image, samples, mask), options).model
    if model.illumination_reference is None:
        return model
    # Measure a lazy reference now, so that the model holds no reference to the caller's array.
    reference = IlluminationReference(model.illumination_reference.patches)
    return replace(model, illumination_reference=reference)


def segment(
    image: ImageLike,
    model: Model | None = None,
    *,
    samples: LabelsLike | None = None,
    mask: PlaneLike | None = None,
    prior: LabelsLike | None = None,
    previous: Result | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Result:
    """Label every pixel with its most probable class (Kovtun's problem 3).

    Parameters
    ----------
    image : array of shape (rows, cols) or (rows, cols, bands), or layer
        Of any real dtype. NaN pixels get label 0.
    model : Model, optional
        By default, one is trained on `samples`.
    samples : integer array of shape (rows, cols), layer or mapping, optional
        As for `learn`. Annotated pixels keep their class.
    mask : bool array of shape (rows, cols), or layer, optional
        Pixels where it is false get label 0.
    prior : mapping, array or layer, optional
        Class probabilities from another source: ``{class_id: probabilities}``, an array of shape
        (classes, rows, cols), or a map of class IDs. Without `model` and `samples`, the textures
        are trained on the pixels where `prior` is most confident, which denoises it.
    previous : Result, optional
        An earlier result of the same image, to continue. Each stroke that `samples` has gained
        changes only the area around it, and erasing it undoes that. `samples` defaults to those of
        `previous`; `mask`, `prior` and the settings must be passed again. The run is fresh if
        `model` is another one, a class is new, or strokes of the last fresh run were erased; and
        while the model has few strokes, or most new strokes agree with the map.
    **settings
        See `Settings`.

    Returns
    -------
    Result

    Examples
    --------
    >>> import numpy as np
    >>> image = np.random.default_rng(0).normal([100] * 32 + [160] * 32, 5, (48, 64))
    >>> samples = np.zeros((48, 64), int)
    >>> samples[8:40, 8:12] = 1
    >>> samples[8:40, 52:56] = 2
    >>> segment(image, samples=samples).labels[0, [0, 20, 44, 63]].tolist()
    [1, 1, 2, 2]
    """
    run, full_image = _create_run(
        image,
        model,
        samples=samples,
        mask=mask,
        prior=prior,
        previous=previous,
        settings=Settings(**settings),
    )
    return upsample_result(run.complete(), full_image)


def iter_segment(
    image: ImageLike,
    model: Model | None = None,
    *,
    samples: LabelsLike | None = None,
    mask: PlaneLike | None = None,
    prior: LabelsLike | None = None,
    previous: Result | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Iterator[Result]:
    """Yield an initial map at once, and then successively better ones.

    The parameters are those of `segment`.

    Returns
    -------
    iterator of Result
        The last is what `segment` returns. No result is overwritten by a later one.

    Examples
    --------
    >>> import numpy as np
    >>> image = np.random.default_rng(0).normal([100] * 32 + [160] * 32, 5, (48, 64))
    >>> samples = np.zeros((48, 64), int)
    >>> samples[8:40, 8:12] = 1
    >>> samples[8:40, 52:56] = 2
    >>> [result.sweeps for result in iter_segment(image, samples=samples, sweeps=8)]
    [0, 0, 4, 8]
    """
    run, full_image = _create_run(
        image,
        model,
        samples=samples,
        mask=mask,
        prior=prior,
        previous=previous,
        settings=Settings(**settings),
    )
    return (upsample_result(run.get_result(), full_image) for _ in run.iter_steps())


def _create_run(
    image: ImageLike,
    model: Model | None,
    *,
    samples: LabelsLike | None,
    mask: PlaneLike | None,
    prior: LabelsLike | None,
    previous: Result | None,
    settings: Settings,
) -> tuple[InferenceRun, WindowedImage]:
    """Validate the inputs and train a model if needed. Return the run and the full-size image."""
    if previous is not None and not isinstance(previous, Result):
        raise InputError(
            f"previous is of type {type(previous).__name__}. Pass a result of segment."
        )
    if model is None and samples is None and prior is None and previous is None:
        raise InputError("There is nothing to learn from. Pass samples=strokes, or a model.")
    if model is not None and not isinstance(model, Model):
        raise InputError(
            f"model is of type {type(model).__name__}, which is not a model. "
            "Pass annotations as samples=strokes."
        )
    full_image = WindowedImage.from_inputs(image, samples, mask)
    refinement = None
    if previous is not None:
        if previous.labels.shape != full_image.shape:
            raise InputError(OTHER_IMAGE_MESSAGE)
        if samples is None:
            full_image = replace(full_image, annotations=previous.image.annotations)
        refinement, model = plan_continuation(
            get_refinement(previous),
            full_image,
            model=model,
            settings=settings,
            labels=previous.working_result.labels,
        )
    is_model_fixed = model is not None
    if refinement:
        model = refinement.model
    if prior is not None:
        class_ids = model.classes if model else full_image.texture_ids
        full_image = replace(full_image, prior=align_prior(prior, full_image.grid, class_ids).read)
    working_image = model.match_image(full_image) if model else full_image
    cache = FeatureCache(ThreadPool(settings.threads))
    scene = cache.cache_scene(working_image)
    probabilities = working_image.prior(working_image.full_window) if working_image.prior else None
    options = TrainingOptions(settings=settings)
    if refinement and previous:
        continued_run = RefinementRun(
            scene,
            refinement,
            settings,
            cache=cache,
            prior=probabilities,
            previous=previous,
            train_model=None
            if is_model_fixed
            else partial(_train_on_image, working_image, options),
        )
        if not continued_run.has_same_pixels(previous):
            raise InputError(OTHER_IMAGE_MESSAGE)
        return continued_run, full_image
    if model is None:
        training_image = working_image
        if probabilities and samples is None and not working_image.texture_ids:
            training_image = annotate_from_prior(scene, probabilities, settings)
        model = _train_on_image(training_image, options, cache)
    run = InferenceRun(scene, model, settings=settings, cache=cache, prior=probabilities)
    return run, full_image


def _train_on_image(
    image: WindowedImage, options: TrainingOptions, cache: FeatureCache | None = None
) -> Model:
    return train_model([image], options, cache=cache).model
