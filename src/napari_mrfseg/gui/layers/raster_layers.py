"""Creation of layers from raster files, and lookup of the file behind a layer."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_mrfseg._typing import PathLike, SupportsWindow
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.raster_display import DisplayStretch, create_pyramid
from napari_mrfseg.images.layer_tags import TAG_KEY, LayerTag
from napari_mrfseg.images.layers import (
    RasterMetadata,
    create_raster_entry,
    get_full_data,
    get_raster_metadata,
    get_source_path,
    read_raster_metadata,
)
from napari_mrfseg.io.geotiff import parse_legend_tags
from napari_mrfseg.io.rasters.layer_files import match_layer_file
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.legend import Legend

if TYPE_CHECKING:
    from napari.layers import Image
    from napari.types import FullLayerData

# An image above any of these limits stays on disk, and is shown as a pyramid.
MAX_IN_MEMORY_PIXELS = 25_000_000
MAX_IN_MEMORY_BYTES = 400_000_000
MAX_IN_MEMORY_SIZE = 16384  # the height or the width

type LayerData = FullLayerData  # (data, options, layer type)


def read_raster_layer(path: PathLike) -> LayerData:
    """Read a raster as an Image layer or, if it is an exported map, as a Labels layer.

    The layer stays in pixel coordinates, because napari's transforms are too imprecise for
    projected ones.
    """
    raster = Raster(path)
    if is_large_array(raster.pixels):
        layer_data = _create_lazy_image(raster)
    elif legend := parse_legend_tags(raster.tags):
        layer_data = _read_map(raster, legend)
    else:
        layer_data = _read_image(raster)
    raster.close()
    return layer_data


def is_large_array(data: SupportsWindow) -> bool:
    """Return whether `data` is too large to be processed other than by window."""
    height, width = data.shape[:2]
    byte_count = math.prod(data.shape) * np.dtype(data.dtype).itemsize
    return bool(
        height * width > MAX_IN_MEMORY_PIXELS
        or byte_count > MAX_IN_MEMORY_BYTES
        or max(height, width) > MAX_IN_MEMORY_SIZE
    )


def is_large_image(image: Image) -> bool:
    """Return whether `image` is 2D and, with all bands of its file, a large array."""
    metadata = get_raster_metadata(image)
    return image.ndim == 2 and is_large_array(metadata.pixels if metadata else get_full_data(image))


def get_raster(image: Image) -> Raster | None:
    """Return the file on whose grid `image` is, whichever reader opened it."""
    with suppress(InputError):
        if metadata := read_raster_metadata(image.metadata):
            raster: Raster = metadata.raster
        elif path := get_source_path(image):
            raster = Raster(path)
        else:
            return None
        if raster.shape == get_full_data(image).shape[:2]:
            return raster
    return None


def get_image_path(image: Image) -> Path | None:
    """Return the path of the file from which the current data of `image` can be read again."""
    metadata = get_raster_metadata(image)
    raster = metadata.raster if metadata else match_layer_file(image).raster
    return raster.path if raster else None


def get_georeference(image: Image) -> Georeference:
    """Return the georeferencing of the file of `image`. It is unknown if there is no file."""
    raster = get_raster(image)
    return raster.place if raster else Georeference()


def _read_map(raster: Raster, legend: Legend) -> LayerData:
    options = {
        "name": raster.path.stem,
        "metadata": {TAG_KEY: LayerTag(legend=legend, georeference=raster.place)},
        **plugin_layers.get_style_options(legend),
    }
    return raster.first_band[:], options, "labels"


def _read_image(raster: Raster) -> LayerData:
    stretch = DisplayStretch(raster)
    pixels, valid = raster.read()
    data = stretch.render(pixels, valid, has_alpha=not valid.all())
    # An edit of the displayed data would not reach the model.
    pixels.flags.writeable = False
    data.flags.writeable = False
    metadata = RasterMetadata(raster=raster, pixels=pixels, valid=valid, picture=data)
    if not stretch.is_rgb and pixels.dtype.kind in "iu":
        data = np.array(data)  # Convert to Labels paints in the layer's own array
    return data, _get_image_options(metadata, stretch, is_multiscale=False), "image"


def _create_lazy_image(raster: Raster) -> LayerData:
    stretch = DisplayStretch(raster)
    levels = create_pyramid(raster, stretch)
    metadata = RasterMetadata(
        raster=raster, pixels=raster.pixels, valid=raster.valid, picture=levels[0]
    )
    is_multiscale = len(levels) > 1
    options = _get_image_options(metadata, stretch, is_multiscale=is_multiscale)
    return levels if is_multiscale else levels[0], options, "image"


def _get_image_options(
    metadata: RasterMetadata, stretch: DisplayStretch, *, is_multiscale: bool
) -> plugin_layers.LayerOptions:
    return {
        "name": metadata.raster.path.stem,
        "metadata": create_raster_entry(metadata),
        "rgb": stretch.is_rgb,
        "multiscale": is_multiscale,
        "gamma": stretch.gamma,
        "contrast_limits": stretch.contrast_limits,
    }
