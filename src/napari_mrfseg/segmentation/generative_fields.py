"""The maximum-likelihood fields of a trained model, which the paper's method samples.

They take longer to fit than the rest of a model, and the default method does not use them. So they
are fitted from the stored samples on first use.
"""

from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from napari_mrfseg._typing import Bytes
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields.field import EIGHT_NEIGHBOURS, Field
from napari_mrfseg.fields.learning import MAX_OFFSET_RADIUS
from napari_mrfseg.fields.maximum_likelihood import fit_maximum_likelihood
from napari_mrfseg.segmentation.fitting import sample_neighbourhoods
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.threads import ThreadPool

SHARED_OFFSETS = (*EIGHT_NEIGHBOURS, (0, 3), (3, 0))  # added to each texture's selected offsets
SAMPLE_SIZE = 65536  # windows per texture

# Keyed by the entry of `Model.fields`, which stays the same object while its samples do.
_generative_fields: WeakKeyDictionary[Field, Field] = WeakKeyDictionary()


def get_generative_model(model: Model, threads: ThreadPool) -> Model:
    """Return `model` with the field of `get_generative_field` for each texture."""
    fields = threads.map(partial(get_generative_field, model), model.texture_ids)
    return replace(model, fields=dict(zip(model.texture_ids, fields, strict=True)))


def get_generative_field(model: Model, texture_id: int) -> Field:
    """Return a texture's maximum-likelihood field, or its manually specified field unchanged."""
    field = model.fields[model.validate_texture_id(texture_id)]
    if model.evidence is None:
        return field
    if field not in _generative_fields:
        neighbourhoods = sample_stored_neighbourhoods(
            model, texture_id, radius=MAX_OFFSET_RADIUS, count=SAMPLE_SIZE
        )
        offsets = np.unique(np.concatenate([SHARED_OFFSETS, field.offsets]), axis=0)
        _generative_fields[field] = fit_maximum_likelihood(
            neighbourhoods, offsets, field.state_count
        )
    return _generative_fields[field]


def sample_stored_neighbourhoods(
    model: Model, texture_id: int, *, radius: int, count: int
) -> Bytes:
    """Apply `sample_neighbourhoods` to the stored samples of `model`."""
    scenes = [
        sample.select_textures(model.fields)
        for sample in model.samples
        if texture_id in sample.annotated_indices
    ]
    return sample_neighbourhoods(
        scenes,
        texture_id,
        palette=model.palette,
        cache=FeatureCache(ThreadPool(1)),
        radius=radius,
        count=count,
    )
