"""Background tasks that sample from the model: one texture, or the posterior of a map."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from napari.layers import Image, Labels

from napari_mrfseg._typing import Array
from napari_mrfseg.errors import InputError
from napari_mrfseg.fields.field import Field
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.in_memory_results import InMemoryResults
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.gui.workspace.training import Trainer
from napari_mrfseg.inference.sampling import (
    PosteriorSample,
    draw_posterior,
    get_synthesis_field,
    synthesize,
)
from napari_mrfseg.segmentation.generative_fields import get_generative_field
from napari_mrfseg.segmentation.model import Model

SYNTHESIS_SIZE = 256
PREVIEW_SIZE = 128  # of the square that the dock shows
TRAINING_FRACTION = 0.1  # of a preview task's progress


class TexturePreview(NamedTuple):
    """One texture's field, with a training sample and a synthetic image to compare it with."""

    name: str
    model: Model
    field: Field
    sample: Array | None  # a window of the image; None for a manually specified field
    synthesis: Array


def start_texture_preview(
    state: WorkspaceState,
    key: int | str,
    *,
    thorough: bool,
    seed: int,
    on_preview: Callable[[TexturePreview], None],
) -> None:
    """Start training, if the samples have changed, and synthesising the texture of a class.

    Parameters
    ----------
    key : int or str
        The ID or name of the class.
    thorough, seed
        As in `synthesize`.
    on_preview : callable
        Called on the main thread with the result.
    """
    cover = state.classes[key]
    trainer = Trainer(state)

    def create_preview(task: BackgroundTask) -> None:
        model = trainer.train(task, TRAINING_FRACTION).model
        texture_id = cover.class_id
        if texture_id not in model.fields:
            raise InputError(f"Class {cover.name!r} has no samples. Paint some first.")
        if thorough:
            field = get_synthesis_field(model, texture_id, task.report_progress)
        else:
            field = get_generative_field(model, texture_id)
        shape = SYNTHESIS_SIZE, SYNTHESIS_SIZE
        preview = TexturePreview(
            name=cover.name,
            model=model,
            field=field,
            sample=_crop_sample(model, texture_id),
            synthesis=synthesize(model, texture_id, shape, seed=seed, thorough=thorough),
        )
        task.post_callback("preview", partial(on_preview, preview))
        task.report_progress("", 1)

    state.tasks.start(TaskKind.INFERENCE, create_preview, dock_title="Textures")


def start_posterior_draw(state: WorkspaceState) -> None:
    """Start sampling from the posterior of the current image's map, and add the sample's layers."""
    image = state.image
    viewer = state.viewer
    results = state.find_results(image, InMemoryResults)
    if results is None or (result := results.result) is None:
        raise InputError("There is no map to draw from. Press Run first.")
    seed = int(np.random.default_rng().integers(2**31))

    def add_layers(sample: PosteriorSample) -> None:
        transform = plugin_layers.get_transform_options(image)
        legend = state.classes.legend
        for texture_id, pixels in sample.hidden.items():
            name = legend[texture_id].name if texture_id in legend else texture_id
            metadata = plugin_layers.create_metadata("hidden")
            layer = create_texture_layer(
                pixels, f"Hidden {name}", visible=False, metadata=metadata, **transform
            )
            viewer.add_layer(layer)
        options = plugin_layers.get_style_options(legend) | transform
        viewer.add_layer(Labels(sample.labels, name=f"Draw {seed}", opacity=0.5, **options))

    def draw_sample(task: BackgroundTask) -> None:
        sample = draw_posterior(result, seed=seed, progress=task.report_progress)
        task.post_callback("sample", partial(add_layers, sample))
        task.report_progress(f"Drew a labelling with seed {seed}.", 1)

    state.tasks.start(TaskKind.INFERENCE, draw_sample, dock_title="Segment", image=image)


def create_texture_layer(pixels: Array, name: str, **options: object) -> Image:
    """Create a layer that shows three bands as RGB, and the first of any other number."""
    is_rgb = pixels.ndim == 3 and pixels.shape[2] == 3
    data = pixels if is_rgb or pixels.ndim == 2 else pixels[..., 0]
    return Image(data, name=name, rgb=is_rgb, **options)


def _crop_sample(model: Model, texture_id: int) -> Array | None:
    """Return a window around the most central annotated pixel of the texture's largest sample."""
    scenes = [scene for scene in model.samples if texture_id in scene.annotated_indices]
    if not scenes:
        return None
    scene = max(scenes, key=lambda scene: len(scene.annotated_indices[texture_id]))
    coordinates = np.stack(np.divmod(scene.annotated_indices[texture_id], scene.shape[1]), axis=1)
    distances = np.abs(coordinates - coordinates.mean(axis=0)).sum(axis=1)
    origin = coordinates[distances.argmin()] - PREVIEW_SIZE // 2
    max_origin = np.subtract(scene.shape, PREVIEW_SIZE)
    top, left = np.maximum(np.minimum(origin, max_origin), 0)
    return scene.pixels[top : top + PREVIEW_SIZE, left : left + PREVIEW_SIZE]
