"""Conversion of the workspace's state to a `Project`.

Each `snapshot_*` function reads the layers on the main thread, and returns a function that a worker
calls to do the costly encoding.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from napari.layers import Layer, Shapes

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.raster_layers import get_image_path, is_large_array
from napari_mrfseg.gui.layers.viewport import snapshot_full_layer
from napari_mrfseg.gui.workspace.continuation import ContinuationState
from napari_mrfseg.gui.workspace.image_state import ImageState, MissingImage, create_identity_reader
from napari_mrfseg.gui.workspace.state import WorkspaceOptions, WorkspaceState, get_pixel_size
from napari_mrfseg.gui.workspace.training_inputs import ImageInputs, TrainingInputs
from napari_mrfseg.images.layers import LayerSnapshot, take_snapshot
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.io.project import FileReference, Project, SavedImage, TrainingSample
from napari_mrfseg.io.project.records import (
    BAND_ROLE,
    EARLIER_MAP_ROLE,
    PROBABILITY_ROLE,
    SavedLayer,
    SavedOptions,
    SavedShapes,
    encode_columns,
)
from napari_mrfseg.jobs.fingerprint import compute_digest
from napari_mrfseg.jobs.sources import read_annotations

MAX_COPIED_FILE_BYTES = 64_000_000  # a larger layer that has a file is stored only as a link
DERIVED_COLUMN_PREFIX = "texture_"  # of the features that the Similarity dock computes


def snapshot_project(state: WorkspaceState, path: Path) -> Callable[[], Project]:
    """Capture all work except the trained model, for a project file at `path`."""
    annotated = state.classes.get_annotated_images()
    candidates = dict.fromkeys([state.image, *annotated, *state.images])
    images = [
        image
        for image in candidates
        if image is not None and image.ndim == 2 and (image is state.image or state.has_work(image))
    ]
    inputs = TrainingInputs(state, None, images)
    encoders = [_snapshot_image(state.get_image_state(image), inputs) for image in images]
    encoders += [_snapshot_missing_image(missing) for missing in state.missing_images]
    unloaded_images = tuple(state.unloaded_images)
    imported_samples = tuple(state.model.imported_samples)
    scale = state.model.get_scale()
    resolution = scale.resolution if scale else None
    if annotated:
        pixel_size = get_pixel_size(annotated[0])
        resolution = pixel_size and pixel_size * state.get_reduction(annotated[0])
    legend = state.classes.legend
    if state.model.manual:  # it may have textures that were removed since
        legend = {**Project.from_model(state.model.manual).legend, **legend}
    project = Project(
        model=state.model.manual,
        legend=legend,
        settings=state.options.settings,
        bands=state.options.bands,
        resolution=resolution,
        reports=state.classes.class_mapping,
        ground=state.area_of_interest,
        plots=state.get_plots(),
        options=_encode_options(state.options),
    )

    def encode() -> Project:
        saved_images = [*(encode_image() for encode_image in encoders), *unloaded_images]
        return replace(
            project,
            images=tuple(_relink_image(image, path) for image in saved_images),
            borrowed=TrainingSample.from_scenes(imported_samples),
        )

    return encode


def digest_image_work(image: SavedImage) -> str:
    """Digest what the user has painted, corrected or chosen on `image`."""
    layers = [
        (layer.role, layer.name, layer.class_id, layer.pixels, layer.to_image)
        for layer in image.layers
    ]
    arrays = image.strokes, image.corrections, image.left_out, image.frame_outline
    return compute_digest([arrays, image.unused_strokes, image.locks, layers, image.shapes])


def _snapshot_image(
    image_state: ImageState, all_inputs: TrainingInputs
) -> Callable[[], SavedImage]:
    inputs = all_inputs.images[image_state.layer]
    stroke_layers = [
        all_inputs.snapshots.get(layer) or snapshot_full_layer(layer)
        for layer in (image_state.unused_strokes, image_state.strokes)
        if layer is not None
    ]
    snapshot = inputs.layer
    priors = image_state.priors
    roles: list[tuple[Layer, str, int | None]] = [
        (layer, BAND_ROLE, None) for layer in priors.extra_bands
    ]
    roles += [
        (layer, PROBABILITY_ROLE, class_id) for class_id, layer in priors.probabilities.items()
    ]
    if priors.earlier_map is not None:
        roles.append((priors.earlier_map, EARLIER_MAP_ROLE, None))
    layer_encoders = [_snapshot_layer(*role, snapshot) for role in roles]
    missing_layers = dict(image_state.missing_layers)
    shapes = {
        purpose: _encode_shapes(layer, snapshot) for purpose, layer in image_state.shapes.items()
    }
    corrections = image_state.get_corrections().copy()
    read_identity = image_state.get_identity_reader()
    link = _create_link(image_state.layer)
    frame_outline = image_state.frame_outline
    continuation = ContinuationState(image_state.history, all_inputs, inputs)

    def encode() -> SavedImage:
        layers = [encode_layer() for encode_layer in layer_encoders]
        for index, layer in sorted(missing_layers.items()):
            layers.insert(index, layer)
        excluded = inputs.get_excluded_mask()
        return SavedImage(
            name=snapshot.name,
            link=link,
            strokes=inputs.read_annotations().to_runs(),
            corrections=corrections.to_runs(),
            locks=corrections.to_lock_runs(),
            refinement=_find_refinement(continuation),
            left_out=None if excluded is None else RunLengthArray.from_array(excluded),
            identity=read_identity(),
            layers=tuple(layers),
            shapes={purpose: record for purpose, record in shapes.items() if record.shape_types},
            frame_outline=frame_outline,
            unused_strokes=_encode_unused_strokes(stroke_layers, inputs),
        )

    return encode


def _find_refinement(continuation: ContinuationState) -> Refinement | None:
    """Return what the next run would continue from, or None if that would be a fresh run."""
    with suppress(InputError):  # an unreadable image must not prevent saving the annotations
        if checkpoint := continuation.find_checkpoint():
            return checkpoint.refinement
    return None


def _encode_unused_strokes(
    layers: list[LayerSnapshot], inputs: ImageInputs
) -> RunLengthArray | None:
    """Merge the values of `layers` that are no class's samples."""
    unused = SparsePaint(inputs.grid.shape, np.uint32)
    for layer in layers:
        used_values = [
            0,
            *(sample.value or 0 for sample in inputs.samples if sample.layer is layer),
        ]
        for key, block in read_annotations(layer, inputs.grid).blocks.items():
            if (is_unused := ~np.isin(block, used_values)).any():
                unused.blocks[key] = np.where(is_unused, block, unused.blocks.get(key, 0))
    return unused.to_runs() if unused.blocks else None


def _snapshot_missing_image(missing: MissingImage) -> Callable[[], SavedImage]:
    saved = missing.saved
    strokes = snapshot_full_layer(missing.strokes).data
    encode_runs = (
        SparsePaint.to_runs if isinstance(strokes, SparsePaint) else RunLengthArray.from_array
    )
    return lambda: replace(saved, strokes=encode_runs(strokes))


def _snapshot_layer(
    layer: Layer, role: str, class_id: int | None, image: LayerSnapshot
) -> Callable[[], SavedLayer]:
    snapshot = snapshot_full_layer(layer)
    is_labels = snapshot.kind == "labels"
    link = None if is_labels else _create_link(layer)  # the user may have edited labels
    byte_count = np.prod(snapshot.data.shape) * np.dtype(snapshot.data.dtype).itemsize
    is_copied = not is_large_array(snapshot.data) and (
        link is None or byte_count <= MAX_COPIED_FILE_BYTES
    )
    read_identity = create_identity_reader(layer)
    # As in alignment, an untransformed layer of the image's size lies on the image's grid.
    is_on_grid = role == BAND_ROLE or (
        snapshot.data.shape[:2] == image.data.shape[:2]
        and np.allclose(snapshot.to_world, np.eye(3))
    )
    return lambda: SavedLayer(
        role=role,
        name=snapshot.name,
        class_id=class_id,
        link=link,
        identity=None if is_labels else read_identity(),
        pixels=_read_pixels(snapshot) if is_copied else None,
        to_image=None if is_on_grid else snapshot.get_transform_to(image),
        is_labels=is_labels,
        is_rgb=snapshot.rgb,
    )


def _read_pixels(snapshot: LayerSnapshot) -> Array:
    pixels = np.asarray(snapshot.data)
    if snapshot.valid is None or (valid := np.asarray(snapshot.valid)).all():
        return pixels
    pixels = pixels.astype(np.promote_types(pixels.dtype, np.float32))
    pixels[~valid] = np.nan
    return pixels


def _encode_shapes(layer: Shapes, image: LayerSnapshot) -> SavedShapes:
    snapshot = take_snapshot(layer)
    matrix = snapshot.get_transform_to(image)
    scale = abs(np.linalg.det(matrix)) ** 0.5
    # A polygon that is still being drawn may have a single vertex.
    indices = [index for index, (_, points, _) in enumerate(snapshot.data) if len(points) > 1]
    shapes = [snapshot.data[index] for index in indices]
    vertices = np.concatenate([np.empty((0, 2)), *(points for _, points, _ in shapes)])
    columns = {
        name: np.asarray(column)[indices]
        for name, column in layer.features.items()
        if not str(name).startswith(DERIVED_COLUMN_PREFIX)
    }
    return SavedShapes(
        name=snapshot.name,
        shape_types=tuple(str(shape_type) for shape_type, _, _ in shapes),
        vertex_counts=tuple(len(points) for _, points, _ in shapes),
        vertices=vertices @ matrix[:2, :2].T + matrix[:2, 2],
        edge_widths=tuple(float(width * scale) for _, _, width in shapes),
        features=encode_columns(columns),
    )


def _encode_options(options: WorkspaceOptions) -> SavedOptions:
    return SavedOptions(
        threshold=options.threshold,
        hide_uncertain=options.mask_uncertain,
        correct_illumination=options.correct_illumination,
        reduction=options.reduction,
        keep_probabilities=options.keep_probabilities,
        live=options.live,
        export_min_area=options.export_min_area,
        export_unclassified=options.export_unclassified,
        similarity=json.dumps(asdict(options.similarity)),
    )


def _create_link(layer: Layer) -> FileReference | None:
    path = get_image_path(layer)
    return None if path is None else FileReference(str(path.absolute()))


def _relink_image(image: SavedImage, path: Path) -> SavedImage:
    """Make the links of `image` relative to a project file at `path`, and list the band files."""
    layers = tuple(
        replace(layer, link=layer.link and FileReference.from_path(layer.link.absolute, path))
        for layer in image.layers
    )
    return replace(
        image,
        link=image.link and FileReference.from_path(image.link.absolute, path),
        extras=tuple(layer.link for layer in layers if layer.role == BAND_ROLE and layer.link),
        layers=layers,
    )
