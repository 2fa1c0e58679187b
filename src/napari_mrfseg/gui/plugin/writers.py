"""napari's writer contributions, which serve `layer.save` and File > Save Selected Layers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from npe2 import PluginContext, PluginManager
lazy import napari
lazy from napari.components import ViewerModel
lazy from napari.layers import Layer
lazy from napari.types import ArrayLike, FullLayerData

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.gui.layers.open_files import require_not_open
from napari_mrfseg.gui.layers.raster_layers import get_georeference
from napari_mrfseg.gui.napari_compat import move_writers_first
from napari_mrfseg.gui.plugin import PLUGIN_NAME
from napari_mrfseg.images.layer_tags import TAG_KEY, read_tag
from napari_mrfseg.images.layers import get_full_data, get_layer_kind, read_raster_metadata
from napari_mrfseg.io import geotiff
from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.io.maps import Map, resolve_output_kind
from napari_mrfseg.jobs.paint import PaintWindow
from napari_mrfseg.legend import select_entries
lazy from napari_mrfseg.io.png import write_label_values

type LayerAttributes = Mapping[str, Any]  # the second item of napari's layer data tuple

_viewers: WeakSet[ViewerModel] = WeakSet()


def register_viewer(viewer: ViewerModel) -> None:
    """Make saving keep the georeferencing of `viewer`'s layers, and protect its source files."""
    _viewers.add(viewer)
    prioritise_writers()


def prioritise_writers(context: PluginContext | None = None) -> None:
    """Make napari choose these writers when the user names none.

    napari's own TIFF writer would drop the georeferencing and the class names. Layers of other
    origin are passed on to the writer that would have been chosen.
    """
    move_writers_first(PLUGIN_NAME)


def write_labels(path: str, data: ArrayLike, attributes: LayerAttributes) -> list[str]:
    """Write a Labels layer: the map, the strokes, or a layer of other origin."""
    with _translate_input_errors():
        require_not_open(path, _list_open_layers())
        kind = resolve_output_kind(path)
        tag = read_tag(attributes["metadata"])
        is_unrelated = tag.role is None and not tag.legend
        if tag.role == "preview":
            raise InputError("A preview is not the map. Press Whole image, and save the Map layer.")
        if tag.role == "map" and tag.results:
            tag.results.get_map().write(path, kind)
            return [path]
        if is_unrelated and kind == "labels":
            return _write_unrelated_tiff(path, data, attributes)
        labels: ArrayLike = data.get_full_array() if isinstance(data, PaintWindow) else data
        labels = labels[0] if attributes["multiscale"] else labels
        if is_unrelated and kind == "picture":
            write_label_values(path, labels)
        elif tag.role == "paint":
            _create_map(labels, attributes).write_annotations(path, kind)
        else:
            _create_map(labels, attributes).write(path, kind)
    return [path]


def write_image(path: str, data: ArrayLike, attributes: LayerAttributes) -> list[str]:
    """Write the Confidence layer as a GeoTIFF, and pass any other Image layer on."""
    metadata = attributes["metadata"]
    tag = read_tag(metadata)
    with _translate_input_errors():
        layers = _list_open_layers()
        if TAG_KEY not in metadata and read_raster_metadata(metadata) is None:
            # An image that another plugin read may be saved to its own file.
            layers = [layer for layer in layers if layer.name != attributes["name"]]
        require_not_open(path, layers)
        if tag.role != "confidence":
            return _call_next_writer(path, (data, attributes, "image"))
        if tag.results:
            tag.results.get_map().write(path, "confidence")
        else:  # a duplicate, or the layer of an earlier map
            confidence = data[0] if attributes["multiscale"] else data
            geotiff.write_confidence(path, confidence, tag.georeference or Georeference())
    return [path]


@contextmanager
def _translate_input_errors() -> Iterator[None]:
    """Raise `InputError` as `OSError`: napari takes a `ValueError` to mean "no writer found"."""
    try:
        yield
    except InputError as error:
        raise OSError(str(error)) from error


def _list_open_layers() -> list[Layer]:
    viewers = {*_viewers, napari.current_viewer()} - {None}
    return [layer for viewer in viewers for layer in viewer.layers]


def _create_map(labels: Array, attributes: LayerAttributes) -> Map:
    values = RunLengthArray.from_array(labels).runs[:, 3] if labels.ndim == 2 else None
    if values is None or values.min(initial=0) < 0:
        raise InputError("Only a 2D layer with no negative labels can be saved as a map.")
    tag = read_tag(attributes["metadata"])
    georeference = tag.georeference or _find_georeference(labels.shape, attributes)
    if georeference is None:
        raise InputError(
            "The layer fits images with different georeferencing. Close all but its own."
        )
    class_ids = {*np.unique(values[values > 0]).astype(np.int64).tolist(), *tag.legend}
    return Map(labels, select_entries(tag.legend, sorted(class_ids)), georeference)


def _find_georeference(shape: tuple[int, ...], attributes: LayerAttributes) -> Georeference | None:
    """Return the georeferencing of the images on the layer's grid, or None if they disagree."""
    candidates = [
        get_georeference(layer)
        for layer in _list_open_layers()
        if get_layer_kind(layer) == "image"
        and get_full_data(layer).shape[:2] == shape
        and np.array_equal(attributes["scale"], layer.scale)
        and np.array_equal(attributes["translate"], layer.translate)
    ]
    first, *others = [candidate for candidate in candidates if candidate.is_known] or [
        Georeference()
    ]
    return first if all(other == first for other in others) else None


def _write_unrelated_tiff(path: str, data: ArrayLike, attributes: LayerAttributes) -> list[str]:
    """Write what napari would, plus the georeferencing of an image on the same grid."""
    georeference = None if attributes["multiscale"] else _find_georeference(data.shape, attributes)
    if georeference is None or not georeference.is_known:
        return _call_next_writer(path, (data, attributes, "labels"))
    with write_atomically(path, geotiff.SIDECAR_SUFFIXES) as temporary_path:
        _call_next_writer(str(temporary_path), (data, attributes, "labels"))
        geotiff.add_georeferencing(temporary_path, georeference)
    return [path]


def _call_next_writer(path: str, layer_data: FullLayerData) -> list[str]:
    """Call the writer that npe2 would choose without this plugin."""
    data, attributes, layer_type = layer_data
    for writer in PluginManager.instance().iter_compatible_writers([layer_type]):
        suffixes = tuple(writer.filename_extensions)
        if writer.plugin_name == PLUGIN_NAME or not Path(path).name.lower().endswith(suffixes):
            continue
        takes_one_layer = sum(limit.max() for limit in writer.layer_type_constraints()) <= 1
        arguments = (path, data, attributes) if takes_one_layer else (path, [layer_data])
        written = writer.exec(args=arguments)
        return [written] if isinstance(written, str) else list(written or ())
    raise InputError(f"No enabled plugin writes this layer to {path}. Enable napari's builtins.")
