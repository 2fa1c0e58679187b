"""A quick map of one window, which is shown while a fresh run is in progress."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.inference.run import SWEEPS_PER_STEP, ImageModelMatch, InferenceRun
from napari_mrfseg.preprocessing.pipeline import Preprocessor
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.priors import PriorProbabilities


def preview_viewport(
    run: InferenceRun,
    prior: PriorProbabilities,
    window: Window,
    labels: Array,
    on_step: Callable[[], None],
) -> Array:
    """Preview the result of `run` in one window, by a short run on that window alone.

    Parameters
    ----------
    run : InferenceRun
        The full run, which is not advanced.
    prior : dict
        The prior probabilities of the whole scene, by class ID.
    window : pair of slices
        The part of the scene to segment.
    labels : array of shape (rows, cols)
        The previous label map.
    on_step : callable
        Called after each step. It may raise to cancel the preview.

    Returns
    -------
    ndarray of shape (rows, cols)
        A copy of `labels` with new labels in `window`.
    """
    full_scene = run.scene
    scene = Scene(
        pixels=full_scene.pixels[window],
        valid=full_scene.valid[window],
        annotations=full_scene.annotations[window],
        origin=(window[0].start, window[1].start),
        source_image=full_scene.image,
    )
    window_run = InferenceRun(
        scene,
        run.model,
        settings=replace(run.settings, sweeps=SWEEPS_PER_STEP),
        cache=run.cache,
        prior={class_id: probabilities[window] for class_id, probabilities in prior.items()},
        image_adaptation=ImageModelMatch(Preprocessor(), run.model),  # `scene` is preprocessed
    )
    for _ in window_run.iter_steps():
        on_step()
    window_labels = window_run.get_result().labels
    labels = labels.astype(np.promote_types(labels.dtype, window_labels.dtype))
    labels[window] = window_labels
    return labels
