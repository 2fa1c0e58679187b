"""Random samples from a model: textures, textured images, and labellings from the posterior."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from napari_mrfseg._typing import Array
from napari_mrfseg.errors import InputError
from napari_mrfseg.fields import stochastic_approximation
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.synthesis import draw
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.run import create_sampler
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.segmentation.generative_fields import (
    get_generative_field,
    sample_stored_neighbourhoods,
)
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import MAX_SWEEP_COUNT
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import validate_integer, validate_seed

# Keyed by the segmentation field, which stays the same object while its samples and palette do.
_synthesis_fields: WeakKeyDictionary[Field, Field] = WeakKeyDictionary()


class PosteriorSample(NamedTuple):
    """One sample of the labels and the hidden textures.

    Attributes
    ----------
    labels : ndarray of shape (rows, cols)
        Class IDs; 0 on invalid pixels.
    hidden : dict of ndarray
        The full hidden image of each texture ID, in the image's values; 0 on invalid pixels.
    """

    labels: Array
    hidden: dict[int, Array]


def get_synthesis_field(
    model: Model, texture_id: int, progress: ProgressCallback = ignore_progress
) -> Field:
    """Return the larger field from which a texture is synthesised.

    It is trained on the first call, which takes some seconds. A manually specified field is
    returned unchanged.
    """
    field = model.fields[model.validate_texture_id(texture_id)]
    if model.evidence is None:
        return field
    if field not in _synthesis_fields:
        neighbourhoods = sample_stored_neighbourhoods(
            model,
            texture_id,
            radius=stochastic_approximation.THOROUGH_OFFSET_RADIUS,
            count=stochastic_approximation.THOROUGH_SAMPLE_SIZE,
        )
        _synthesis_fields[field] = stochastic_approximation.approximate_field(
            neighbourhoods,
            field.state_count,
            progress=lambda fraction: progress("Learning thoroughly", fraction),
        )
    return _synthesis_fields[field]


def synthesize(
    model: Model,
    texture_id: int,
    shape: tuple[int, int],
    *,
    seed: int = 0,
    thorough: bool = True,
    sweeps: int | None = None,
    threads: int | None = None,
) -> Array:
    """Sample an image of one texture, by Kovtun's equation 2.

    Parameters
    ----------
    model : Model
    texture_id : int
        A key of `model.fields`.
    shape : tuple of int
        (rows, cols).
    seed : int
    thorough : bool
        If true, a larger field is trained on the texture's samples at the first call, which takes
        some seconds. If false, the small field with which ``method="paper"`` segments is sampled.
    sweeps : int, optional
        The number of Gibbs sweeps.
    threads : int, optional
        By default, one per core.

    Returns
    -------
    ndarray of shape (rows, cols) or (rows, cols, bands)
        With the values, dtype and bands of the training image.

    Examples
    --------
    >>> model = Model.from_fields([Field.potts(4, 0.5), Field.potts(4, 1.0)])
    >>> synthesize(model, 2, (16, 24)).shape
    (16, 24)
    """
    if thorough:
        field = get_synthesis_field(model, texture_id)
    else:
        field = get_generative_field(model, texture_id)
    if sweeps is None and model.evidence is not None:
        sweeps = stochastic_approximation.THOROUGH_SWEEP_COUNT
    return model.palette.dequantise(draw(field, shape, seed=seed, sweeps=sweeps, threads=threads))


def compose(textures: Sequence[ArrayLike] | Mapping[int, ArrayLike], labels: ArrayLike) -> Array:
    """Compose an image in which each pixel shows the texture of its label (Kovtun's equation 3).

    Parameters
    ----------
    textures : list or mapping of arrays of shape (rows, cols) or (rows, cols, bands)
        Indexed by label. A list starts at label 0.
    labels : integer array of shape (rows, cols)

    Returns
    -------
    ndarray
        With the shape of one texture.

    Examples
    --------
    >>> compose({1: [[10, 11]], 2: [[20, 21]]}, [[2, 1]]).tolist()
    [[20, 11]]
    """
    labels = np.asarray(labels)
    by_label = dict(textures if isinstance(textures, Mapping) else enumerate(textures))
    shapes = sorted({np.shape(image) for image in by_label.values()})
    if len(shapes) != 1 or shapes[0][:2] != labels.shape:
        raise InputError(
            f"textures has shapes {shapes}, but labels has shape {labels.shape}. "
            "Give textures of one shape, on the grid of labels."
        )
    if missing := set(np.unique(labels).tolist()) - set(by_label):
        raise InputError(f"There is no texture for label {min(missing)}. Give one for each label.")
    sorted_labels = sorted(by_label)
    images = np.stack([np.asarray(by_label[label]) for label in sorted_labels])
    return np.asarray(images[np.searchsorted(sorted_labels, labels), *np.indices(labels.shape)])


def draw_posterior(
    result: Result, *, seed: int = 0, sweeps: int = 48, progress: ProgressCallback = ignore_progress
) -> PosteriorSample:
    """Sample a labelling and its hidden textures from the posterior of `result`.

    The samples show the model's uncertainty, which on photographs is smaller than the map's real
    errors. They differ mostly at boundaries.

    Parameters
    ----------
    result : Result
    seed : int
        Each seed runs a separate chain over every valid pixel.
    sweeps : int
        The number of Gibbs sweeps.
    progress : callable
        Called with a description and the completed fraction.

    Returns
    -------
    PosteriorSample

    Examples
    --------
    >>> import napari_mrfseg as mrf
    >>> model = Model.from_fields([Field.potts(4, 0.0), Field.potts(4, 1.0)])
    >>> result = mrf.segment(synthesize(model, 2, (16, 24)), model)
    >>> sample = draw_posterior(result, seed=1)
    >>> sample.labels.shape, list(sample.hidden)
    ((16, 24), [1, 2])
    """
    model = result.posterior.model
    valid = result.scene.valid
    threads = ThreadPool(result.posterior.settings.threads)
    chain = result.posterior.create_chain(valid, validate_seed(seed), threads)
    sampler = create_sampler(result.posterior, chain, seed)
    for sweep in range(validate_integer("sweeps", sweeps, 1, MAX_SWEEP_COUNT)):
        progress("Drawing from the posterior", sweep / sweeps)
        sampler.sweep(threads)
    hidden = {}
    for texture_id, levels in zip(model.fields, chain.hidden, strict=True):
        image = model.palette.dequantise(levels * valid)
        image[~valid] = 0
        bands_first = np.moveaxis(image, (0, 1), (-2, -1))
        hidden[texture_id] = np.moveaxis(result.upsample(bands_first), (-2, -1), (0, 1))
    class_ids = np.take(model.classes, model.class_indices).astype(result.labels.dtype)
    labels = class_ids.take(chain.labels, mode="clip") * valid
    return PosteriorSample(result.upsample(labels), hidden)
