"""Adding, replacing and removing textures without retraining the other fields."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_mrfseg._typing import ImageLike, LabelsLike, PlaneLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields.field import Field
from napari_mrfseg.images.windowed_image import WindowedImage, create_images
from napari_mrfseg.segmentation.fitting import fit_texture_field, is_covered_by_palette
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.training import (
    NO_ANNOTATIONS_MESSAGE,
    TrainingOptions,
    TrainingResult,
    read_training_scenes,
    train_model,
    validate_samples,
)
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import validate_class_count


def add_textures(
    model: Model,
    image: ImageLike | Sequence[ImageLike],
    samples: LabelsLike | Sequence[LabelsLike],
    *,
    mask: PlaneLike | Sequence[PlaneLike | None] | None = None,
    threads: int | None = None,
) -> Model:
    """Add the textures annotated in `samples` to a model, replacing those with the same IDs.

    The other fields stay bit-identical, unless the new colours fall outside the palette. In that
    case all fields are retrained on their stored samples, and the new model's `palette` is another
    object. The classifiers are always retrained.

    Parameters
    ----------
    model : Model
    image, samples, mask, threads
        As for `learn`.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = Model.from_fields([Field.potts(4, 0.5), Field.potts(4, 1.0)])
    >>> image = np.random.default_rng(0).integers(0, 4, (32, 32), np.uint8)
    >>> add_textures(model, image, np.full((32, 32), 7))
    Model(textures=[1, 2, 7], bands=1, levels=4)
    """
    images = create_images(image, samples, mask)
    new_ids = {texture_id for each_image in images for texture_id in each_image.texture_ids}
    if not new_ids:
        raise InputError(NO_ANNOTATIONS_MESSAGE)
    images = [model.match_image(each_image) for each_image in images]
    if model.label_field is not None and not new_ids <= set(model.fields):
        raise InputError(
            "The label field has no state for a new texture. Remove it with "
            "model.with_label_field(None), add the texture, and set a larger label field."
        )
    kept_ids = [texture_id for texture_id in model.fields if texture_id not in new_ids]
    edited = _rebuild_model(model, kept_ids, images=images, thread_count=threads)
    return replace(edited, label_field=model.label_field, reports=model.reports)


def remove_texture(model: Model, texture_id: int, *, threads: int | None = None) -> Model:
    """Remove one texture from a model.

    The other fields stay bit-identical. The classifiers are retrained.

    Parameters
    ----------
    model : Model
    texture_id : int
        A key of `model.fields`.
    threads : int, optional
        By default, one per core.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = Model.from_fields([Field.potts(4, 0.5), Field.potts(4, 1.0), Field.potts(4, 1.5)])
    >>> remove_texture(model, 2)
    Model(textures=[1, 3], bands=1, levels=4)
    """
    is_kept = np.array(model.texture_ids) != model.validate_texture_id(texture_id)
    if not is_kept.any():
        raise InputError(f"Texture {texture_id} is the model's last. Add another first.")
    label_field = model.label_field
    if label_field is not None:
        pairs = label_field.pairs[:, is_kept][:, :, is_kept]
        label_field = Field(label_field.offsets, pairs, label_field.singles[is_kept])
    kept_ids = [key for key in model.fields if key != texture_id]
    edited = _rebuild_model(model, kept_ids, images=[], thread_count=threads)
    class_mapping = {key: value for key, value in model.reports.items() if key != texture_id}
    return replace(edited, label_field=label_field, reports=class_mapping)


def _rebuild_model(
    model: Model, kept_ids: list[int], *, images: list[WindowedImage], thread_count: int | None
) -> Model:
    """Return a model with the textures `kept_ids` of `model`, and those annotated in `images`."""
    if model.evidence is not None:
        return train_model(
            images,
            TrainingOptions(settings=Settings(threads=thread_count), light=model.light),
            stored_samples=[sample.select_textures(kept_ids) for sample in model.samples],
            previous=TrainingResult.from_model(model),
        ).model
    cache = FeatureCache(ThreadPool(thread_count))
    scenes = [scene for image in images for scene in read_training_scenes(image, cache)]
    fields = {texture_id: model.fields[texture_id] for texture_id in kept_ids}
    new_ids = validate_samples(scenes, {}) if scenes else []
    for texture_id in new_ids:
        if not is_covered_by_palette(scenes, texture_id, model.palette):
            raise InputError(
                f"The colours of texture {texture_id} fall outside the palette, and manually "
                "specified fields cannot be retrained. Build the model with values that cover them."
            )
        fields[texture_id] = fit_texture_field(
            scenes, texture_id, palette=model.palette, cache=cache
        )
    validate_class_count(len(fields))
    return replace(model, fields=dict(sorted(fields.items())))
