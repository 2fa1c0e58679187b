"""Retraining a model on its stored samples, with the blur and noise of another image."""

from dataclasses import replace
from functools import partial

import numpy as np

from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.preprocessing.illumination.grain import Grain
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.classifiers.unary_model import UnaryModel
from napari_mrfseg.segmentation.fitting import fit_texture_field
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.threads import ThreadPool, single_blas_thread


def retrain_for_grain(model: Model, grain: Grain | None, threads: ThreadPool) -> Model:
    """Return `model` as it would be if its samples had `grain`. The palette stays the same."""
    if grain is None or model.evidence is None:
        return model
    differences = [grain.subtract(_get_sample_grain(sample)) for sample in model.samples]
    if all(difference.is_identity for difference in differences):
        return model
    rng = np.random.default_rng(0)
    scenes = [
        replace(sample, pixels=difference.degrade_pixels(sample.pixels, sample.valid, rng))
        for sample, difference in zip(model.samples, differences, strict=True)
    ]
    cache = FeatureCache(threads)
    texture_ids = model.texture_ids
    with single_blas_thread:
        evidence = UnaryModel.fit(scenes, texture_ids, palette=model.palette, cache=cache)
        fit_field = partial(fit_texture_field, scenes, palette=model.palette, cache=cache)
        fields = threads.map(fit_field, texture_ids)
    return replace(
        model,
        fields=dict(zip(texture_ids, fields, strict=True)),
        evidence=evidence,
        samples=tuple(scenes),
    )


def _get_sample_grain(sample: Scene) -> Grain | None:
    illumination = sample.provenance.illumination if sample.provenance else None
    return illumination.grain if illumination else None
