"""Protection of the files that a viewer's images are read from."""

from collections.abc import Iterable
from pathlib import Path

lazy from napari.layers import Layer

from napari_mrfseg._typing import PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.raster_layers import get_raster
from napari_mrfseg.images.layers import get_layer_kind


def require_not_open(path: PathLike, layers: Iterable[Layer]) -> None:
    """Raise `InputError` if `path` is a source file of an Image layer among `layers`."""
    if not Path(path).exists():
        return
    for layer in layers:
        if get_layer_kind(layer) != "image":
            continue
        source_paths = [Path(layer.source.path)] if layer.source.path else []
        if raster := get_raster(layer):
            source_paths += raster.files
        if any(source.exists() and source.samefile(path) for source in source_paths):
            raise InputError(f"{path} is open as {layer.name!r}. Give the output another name.")
