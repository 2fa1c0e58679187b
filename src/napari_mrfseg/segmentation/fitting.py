"""Fitting the palette, the fields and the classifiers of a model to preprocessed scenes."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from skimage.draw import disk

from napari_mrfseg._typing import Bytes
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields import learning
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL
from napari_mrfseg.fields.palette import Palette
from napari_mrfseg.preprocessing.pipeline import IlluminationReference
from napari_mrfseg.preprocessing.resolution import (
    SupportsResolution,
    get_scale_factor,
    resample_to_match,
    warn_about_resolution,
)
from napari_mrfseg.preprocessing.scene import (
    Scene,
    count_annotated_pixels,
    get_annotated_ids,
    read_selected_pixels,
    sample_annotated_pixels,
    sample_valid_pixels,
)
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.segmentation.classifiers.unary_model import BACKGROUND_SAMPLE_COUNT, UnaryModel
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.threads import ThreadPool, single_blas_thread
from napari_mrfseg.validation import MIN_CLASS_PIXELS

POINT_RADIUS = 3.5  # pixels; of the disc around each pixel of a class with too few pixels
MIN_PALETTE_PIXELS_PER_TEXTURE = 64


def fit_model(
    scenes: list[Scene],
    cache: FeatureCache,
    *,
    level_count: int,
    base: Model | None = None,
    unchanged_ids: Collection[int] = (),
    progress: ProgressCallback = ignore_progress,
) -> Model:
    """Fit a palette, a field per annotated texture, and the classifiers.

    Parameters
    ----------
    scenes : list of Scene
        Preprocessed, with the same bands and pixel size.
    cache : FeatureCache
    level_count : int
        The number of quantisation levels of a new palette.
    base : Model, optional
        Its palette, and its fields of `unchanged_ids`, are reused unless the colours of the other
        textures fall outside that palette.
    unchanged_ids : collection of int
    progress : callable
        Called with a description and the completed fraction.

    Returns
    -------
    Model
        Without stored samples.
    """
    scenes = [scene for scene in scenes if any(map(len, scene.annotated_indices.values()))]
    texture_ids = get_annotated_ids(scenes)
    scenes = _dilate_small_classes(scenes, texture_ids)
    fields = {i: base.fields[i] for i in unchanged_ids if i in texture_ids} if base else {}
    with single_blas_thread:
        progress("Learning the palette", 0)
        new_ids = [texture_id for texture_id in texture_ids if texture_id not in fields]
        if base and fields and all(is_covered_by_palette(scenes, i, base.palette) for i in new_ids):
            palette = base.palette
        else:
            palette = _fit_palette(scenes, texture_ids, level_count)
            fields = {}
            new_ids = texture_ids
        for scene in scenes:  # before the threads below would each do it
            cache.quantise(scene, palette)

        def fit_field(texture_id: int) -> None:
            progress("Learning the textures", 0.1 + 0.6 * len(fields) / len(texture_ids))
            fields[texture_id] = fit_texture_field(scenes, texture_id, palette=palette, cache=cache)

        cache.threads.map(fit_field, new_ids)
        progress("Learning the evidence", 0.7)
        evidence = UnaryModel.fit(scenes, texture_ids, palette=palette, cache=cache)
    return Model(
        palette=palette,
        fields=dict(sorted(fields.items())),
        evidence=evidence,
        requested_level_count=level_count,
    )


def rescale_model(
    model: Model, image: SupportsResolution, threads: ThreadPool
) -> tuple[Model, list[str]]:
    """Retrain `model` at the pixel size of `image`, if that differs. Return it and any notes."""
    if get_scale_factor(model, image) == 1:
        return model, []
    warn_about_resolution(model, image)
    samples = [part for sample in model.samples for part in resample_to_match(sample, image)]
    if model.evidence is None or tuple(samples) == model.samples:
        return model, []
    fitted = fit_model(samples, FeatureCache(threads), level_count=model.level_count)
    rescaled = replace(
        model,
        palette=fitted.palette,
        fields=fitted.fields,
        evidence=fitted.evidence,
        samples=tuple(samples),
        # An empty reference is measured again, from the new samples.
        illumination_reference=model.illumination_reference and IlluminationReference(),
        resolution=image.resolution,
    )
    note = (
        f"Retrained the model on its samples, resampled from pixels of {model.resolution:.3g} m "
        f"to {image.resolution:.3g} m."
    )
    return rescaled, [note]


def fit_texture_field(
    scenes: list[Scene], texture_id: int, *, palette: Palette, cache: FeatureCache
) -> Field:
    """Fit the Markov random field of one texture to its annotated pixels."""
    pixel_count = count_annotated_pixels(scenes, texture_id)
    neighbourhoods = sample_neighbourhoods(
        scenes,
        texture_id,
        palette=palette,
        cache=cache,
        radius=learning.MAX_OFFSET_RADIUS,
        count=int(np.clip(pixel_count // 4, *learning.SAMPLE_SIZE_RANGE)),
    )
    return learning.learn_field(neighbourhoods, len(palette.values))


def is_covered_by_palette(scenes: list[Scene], texture_id: int, palette: Palette) -> bool:
    """Test whether the colours of a texture lie within `palette`."""
    selections = sample_annotated_pixels(scenes, texture_id, BACKGROUND_SAMPLE_COUNT)
    pixels = read_selected_pixels(selections)
    return pixels.shape[1] == palette.band_count and palette.covers_pixels(pixels)


def sample_neighbourhoods(
    scenes: list[Scene],
    texture_id: int,
    *,
    palette: Palette,
    cache: FeatureCache,
    radius: int,
    count: int,
) -> Bytes:
    """Return the palette levels around up to about `count` annotated pixels of a texture.

    The shape is (pixels, 2 * radius + 1, 2 * radius + 1). Pixels that are invalid, outside the
    scene or annotated with another texture are `ABSENT_LEVEL`.
    """
    size = 2 * radius + 1
    parts = []
    for scene, flat_indices in sample_annotated_pixels(scenes, texture_id, count):
        rows, cols = np.divmod(flat_indices, scene.shape[1])
        top = max(rows.min() - radius, 0)
        left = max(cols.min() - radius, 0)
        window = slice(top, rows.max() + radius + 1), slice(left, cols.max() + radius + 1)
        levels = cache.quantise(scene, palette).levels[window]
        padded = np.pad(levels, radius, constant_values=ABSENT_LEVEL)
        annotations = scene.annotations[window]
        is_other_texture = (annotations != 0) & (annotations != texture_id)
        padded[radius:-radius, radius:-radius][is_other_texture] = ABSENT_LEVEL
        parts.append(sliding_window_view(padded, (size, size))[rows - top, cols - left])
    return np.concatenate(parts)


def _dilate_small_classes(scenes: list[Scene], texture_ids: list[int]) -> list[Scene]:
    """Annotate a disc around each pixel of a class that has too few to show its variation."""
    small_ids = {i for i in texture_ids if count_annotated_pixels(scenes, i) < MIN_CLASS_PIXELS}
    dilated_scenes = []
    for scene in scenes:
        present_ids = sorted(small_ids & scene.annotated_indices.keys())
        if not present_ids:
            dilated_scenes.append(scene)
            continue
        annotations = scene.annotations.copy()
        for texture_id in present_ids:
            rows, cols = np.divmod(scene.annotated_indices[texture_id], scene.shape[1])
            for centre in zip(rows, cols, strict=True):
                disc = disk(centre, POINT_RADIUS, shape=scene.shape)
                annotations[disc] = np.where(annotations[disc], annotations[disc], texture_id)
        dilated_scenes.append(replace(scene, annotations=annotations))
    return dilated_scenes


def _fit_palette(scenes: list[Scene], texture_ids: list[int], level_count: int) -> Palette:
    """Fit to all valid pixels and equally to each texture, so that a rare one gets its levels."""
    selections = sample_valid_pixels(scenes, BACKGROUND_SAMPLE_COUNT)
    count = max(BACKGROUND_SAMPLE_COUNT // 2 // len(texture_ids), MIN_PALETTE_PIXELS_PER_TEXTURE)
    for texture_id in texture_ids:
        selections += sample_annotated_pixels(scenes, texture_id, count)
    return Palette.fit(read_selected_pixels(selections), level_count)
