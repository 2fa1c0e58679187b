"""Conversion of a `SavedImage` to layers, and reattachment of work to its image."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from napari.layers import Image, Labels, Layer
from numpy.typing import DTypeLike

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import LazyArray
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.sparse import ANNOTATION_BLOCK_SIZE, SparsePaint
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.raster_layers import (
    LayerData,
    get_georeference,
    is_large_array,
    read_raster_layer,
)
from napari_mrfseg.gui.layers.viewport import create_window_data
from napari_mrfseg.gui.workspace.classes import SampleSource, find_label_values
from napari_mrfseg.gui.workspace.image_state import ImageState, get_content
from napari_mrfseg.gui.workspace.map_history import Checkpoint, MapHistory
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.images.layers import get_full_data, get_world_transform
from napari_mrfseg.io.project import FileReference, SavedImage
from napari_mrfseg.io.project.identity import ImageIdentity
from napari_mrfseg.io.project.records import (
    BAND_ROLE,
    EARLIER_MAP_ROLE,
    SavedLayer,
    SavedShapes,
    decode_columns,
)
from napari_mrfseg.jobs.corrections import Corrections
from napari_mrfseg.validation import validate_memory

PAINT_BYTES_PER_PIXEL = 8


@dataclass
class ImageLayers[T]:
    """The layers of one saved image, as `LayerData` or as `Layer`.

    Attributes
    ----------
    image : T or None
        None if the image was not found.
    inputs : dict
        The layers for each index of `SavedImage.layers` that was found.
    """

    strokes: T
    image: T | None = None
    excluded: T | None = None
    unused_strokes: T | None = None
    inputs: dict[int, list[T]] = field(default_factory=dict)
    shapes: dict[str, T] = field(default_factory=dict)

    def get_layers(self) -> list[T]:
        """Return all layers from bottom to top."""
        inputs = [layer for layers in self.inputs.values() for layer in layers]
        layers = *inputs, self.image, self.excluded, *self.shapes.values()
        layers = *layers, self.unused_strokes, self.strokes
        return [layer for layer in layers if layer is not None]

    def convert[U](self, function: Callable[[T], U]) -> ImageLayers[U]:
        """Return a copy with `function` applied to each layer."""
        return ImageLayers(
            strokes=function(self.strokes),
            image=None if self.image is None else function(self.image),
            excluded=None if self.excluded is None else function(self.excluded),
            unused_strokes=None if self.unused_strokes is None else function(self.unused_strokes),
            inputs={key: list(map(function, layers)) for key, layers in self.inputs.items()},
            shapes={key: function(layer) for key, layer in self.shapes.items()},
        )


def load_layers(saved: SavedImage, *, visible: bool = True) -> ImageLayers[LayerData]:
    """Read the layers of `saved`, whose links are resolved. With no image, only its strokes."""
    strokes = _create_strokes(saved, visible=visible)
    image = _read_image(saved.link, saved.identity, saved.strokes.shape)
    if image is None:
        return ImageLayers(strokes)
    image[1].update(name=saved.name, visible=visible)
    return replace(_load_auxiliary_layers(saved, strokes, visible=visible), image=image)


def attach_layers(
    state: WorkspaceState, saved: SavedImage, image: Image, layers: ImageLayers[Layer]
) -> None:
    """Make `layers` and the rest of `saved` the work on `image`."""
    image_state = ImageState(image, layers.strokes)
    state.images[image] = image_state
    image_state.frame_outline = saved.frame_outline
    if saved.corrections:
        image_state.corrections = Corrections.from_runs(saved.corrections, saved.locks)
    if saved.refinement:
        image_state.history = MapHistory(Checkpoint(saved.refinement))
    image_state.priors.excluded = layers.excluded
    image_state.shapes = dict(layers.shapes)
    plugin_layers.assign_to_image(layers.strokes, image, get_georeference(image))
    image_state.unused_strokes = layers.unused_strokes
    for layer in (layers.strokes, layers.unused_strokes, layers.excluded, *layers.shapes.values()):
        if layer is not None:
            plugin_layers.copy_transform(layer, image)
    for class_id in find_label_values(layers.strokes):
        if class_id in state.classes:
            state.classes[class_id].sources.append(SampleSource(layers.strokes, image, class_id))
    for index, record in enumerate(saved.layers):
        if index not in layers.inputs:
            image_state.missing_layers[index] = record
        for layer in layers.inputs.get(index, ()):
            layer.affine = get_world_transform(image) @ (
                np.eye(3) if record.to_image is None else record.to_image
            )
            _attach_input(image_state, record, layer, len(image_state.priors.extra_bands))


def reattach_work(state: WorkspaceState, layer: Image) -> str:
    """Give `layer` the work of a removed or missing image, band or prior that it matches.

    Returns
    -------
    str
        A status text, or "" if nothing matched.
    """
    if layer.ndim != 2 or state.has_work(layer) or state.is_input(layer):
        return ""
    for image, image_state in state.images.items():
        is_removed = image not in state.viewer.layers
        if is_removed and _matches(layer, image_state.get_identity_reader()()):
            _move_image_state(state, image_state, layer)
            return f"{layer.name!r} has its strokes again."
    for missing in state.missing_images:
        saved = missing.saved
        if is_same_image(layer, saved):
            state.missing_images.remove(missing)
            restore_work(state, saved, layer, missing.strokes)
            return f"{layer.name!r} has its strokes again."
    for image_state in state.images.values():
        for index, record in image_state.missing_layers.items():
            if not record.is_labels and _matches(layer, record.identity, _get_names(record)):
                del image_state.missing_layers[index]
                earlier_missing_count = sum(key < index for key in image_state.missing_layers)
                _attach_input(image_state, record, layer, index - earlier_missing_count)
                return f"{layer.name!r} is in use again."
    return ""


def is_same_image(layer: Image, saved: SavedImage) -> bool:
    """Return whether `layer` holds the image that `saved` belongs to."""
    has_shape = layer.ndim == 2 and get_full_data(layer).shape[:2] == saved.strokes.shape
    return has_shape and _matches(layer, saved.identity, _get_names(saved))


def _matches(layer: Image, identity: ImageIdentity | None, names: Collection[str] = ()) -> bool:
    """Compare by `identity` or, for a version 1 record that has none, by name."""
    if identity is None:
        return layer.name in names
    with suppress(InputError):
        return identity.matches(get_content(layer))
    return False


def _get_names(record: SavedImage | SavedLayer) -> set[str]:
    return {record.name, *([Path(record.link.absolute).stem] if record.link else [])}


def _attach_input(image_state: ImageState, record: SavedLayer, layer: Layer, index: int) -> None:
    if record.role == BAND_ROLE:
        image_state.priors.extra_bands.insert(index, layer)
    elif record.role == EARLIER_MAP_ROLE:
        image_state.priors.earlier_map = layer
    elif record.class_id is not None:
        image_state.priors.probabilities[record.class_id] = layer


def _move_image_state(state: WorkspaceState, image_state: ImageState, image: Image) -> None:
    old_image = image_state.layer
    overlays = [
        layer
        for layer in state.viewer.layers
        if plugin_layers.get_tag(layer).image_id == old_image.unique_id
    ]
    # The user's own layers were aligned to the old layer's transform.
    if not np.allclose(get_world_transform(image), get_world_transform(old_image)):
        plugin_layers.copy_transform(image, old_image)
    del state.images[old_image]
    state.images[image] = image_state
    image_state.layer = image
    if image_state.results:
        image_state.results.image = image
    state.classes.replace_image(old_image, image)
    for layer in overlays:
        plugin_layers.assign_to_image(layer, image, get_georeference(image))
    _raise_layers(state, overlays)
    state.image_replaced.emit(old_image, image)
    state.select_image(image)


def restore_work(
    state: WorkspaceState, saved: SavedImage, image: Image, strokes: Labels | None = None
) -> list[Layer]:
    """Attach `saved` to an `image` that is in the viewer, and return the layers that were added.

    `strokes` is an existing layer that takes precedence over `saved.strokes`.
    """
    strokes_data = _create_strokes(saved, visible=True) if strokes is None else None
    layer_data = _load_auxiliary_layers(saved, strokes_data, visible=True)
    layers: ImageLayers[Layer] = layer_data.convert(
        lambda data: Layer.create(*data) if data else strokes
    )
    attach_layers(state, saved, image, layers)
    new_layers = [layer for layer in layers.get_layers() if layer is not strokes]
    for layer in new_layers:
        state.viewer.add_layer(layer)
    layers.strokes.visible = True
    _raise_layers(state, [layers.strokes])
    state.select_image(image)
    return new_layers


def _raise_layers(state: WorkspaceState, layers: list[Layer]) -> None:
    for layer in layers:
        state.viewer.layers.move(state.viewer.layers.index(layer), len(state.viewer.layers))


def _load_auxiliary_layers(
    saved: SavedImage, strokes: LayerData | None, *, visible: bool
) -> ImageLayers[LayerData]:
    layers = ImageLayers(strokes)
    if saved.left_out:
        options = {"name": "Left out", "visible": visible}
        layers.excluded = _create_labels(saved.left_out, np.uint8, "excluded", **options)
    if unused := saved.unused_strokes:
        options = {"name": "Unused strokes", "visible": False}
        layers.unused_strokes = _create_labels(unused, unused.lazy_array.dtype, "unused", **options)
    for index, record in enumerate(saved.layers):
        if inputs := _load_input(record, saved.strokes.shape):
            layers.inputs[index] = inputs
    layers.shapes = {
        purpose: _create_shapes(shapes, visible) for purpose, shapes in saved.shapes.items()
    }
    return layers


def _load_input(record: SavedLayer, image_shape: tuple[int, int]) -> list[LayerData]:
    """Read a band or prior from its file or else from its copy. Return [] if neither exists."""
    options: plugin_layers.LayerOptions = {"name": record.name, "visible": False}
    shape = record.identity.shape if record.identity else image_shape
    if linked := _read_image(record.link, record.identity, shape):
        linked[1].update(options)
        return [linked]
    if (pixels := record.pixels) is None:
        return []
    if record.is_labels:
        return [(pixels, options, "labels")]
    if record.is_rgb or pixels.ndim == 2:
        return [(pixels, options | {"rgb": record.is_rgb}, "image")]
    # napari would show several bands as a stack.
    return [(band, options | {"rgb": False}, "image") for band in np.moveaxis(pixels, 2, 0)]


def _read_image(
    link: FileReference | None, identity: ImageIdentity | None, shape: tuple[int, int]
) -> LayerData | None:
    """Return None unless the file is readable, and is the image of that identity and shape."""
    if link is None or (path := link.find_file(link.absolute, identity)) is None:
        return None
    with suppress(InputError):  # an unreadable image must not make the strokes inaccessible
        data, options, kind = read_raster_layer(path)
        full_size = data[0] if options.get("multiscale") else data
        if kind == "image" and full_size.shape[:2] == shape:
            return data, options, kind
    return None


def _create_strokes(saved: SavedImage, *, visible: bool) -> LayerData:
    for runs in filter(None, (saved.corrections, saved.locks)):
        _validate_paint_memory(runs)
    dtype = np.promote_types(np.uint16, saved.strokes.lazy_array.dtype)
    return _create_labels(saved.strokes, dtype, "paint", name="Strokes", opacity=1, visible=visible)


def _create_labels(
    runs: RunLengthArray, dtype: DTypeLike, role: str, **options: object
) -> LayerData:
    data: Array | LazyArray
    if is_windowed := is_large_array(runs.lazy_array):
        _validate_paint_memory(runs)
        data, transform = create_window_data(SparsePaint.from_runs(runs, dtype))
        options |= transform
    else:
        data = runs.to_dense(dtype)
    return (
        data,
        options | {"metadata": plugin_layers.create_metadata(role, by_affine=is_windowed)},
        "labels",
    )


def _validate_paint_memory(runs: RunLengthArray) -> None:
    """Raise `InputError` if the blocks that `runs` touch would not fit in memory."""
    rows, starts, lengths, _ = runs.runs.T
    spans = np.unique(
        np.column_stack([rows, starts, starts + lengths]) // ANNOTATION_BLOCK_SIZE, axis=0
    )
    block_count = int((spans[:, 2] - spans[:, 1] + 1).sum())
    pixel_count = min(block_count * ANNOTATION_BLOCK_SIZE**2, runs.shape[0] * runs.shape[1])
    validate_memory((pixel_count // runs.shape[1] + 1, runs.shape[1]), PAINT_BYTES_PER_PIXEL)


def _create_shapes(saved: SavedShapes, visible: bool) -> LayerData:
    options = {
        "name": saved.name,
        "shape_type": list(saved.shape_types),
        "edge_width": list(saved.edge_widths),
        "features": decode_columns(saved.features) or None,
        "face_color": "transparent",
        "edge_color": "white",
        "visible": visible,
    }
    return np.split(saved.vertices, np.cumsum(saved.vertex_counts)[:-1]), options, "shapes"
