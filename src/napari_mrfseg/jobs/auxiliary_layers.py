"""An image's added bands and priors as inputs, from layers or from a saved project."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import PixelGrid
from napari_mrfseg.images.layers import LayerSnapshot
from napari_mrfseg.images.prior import AlignedPrior, align_prior
from napari_mrfseg.io.project import SavedImage
from napari_mrfseg.io.project.links import has_identity
from napari_mrfseg.io.project.records import BAND_ROLE, EARLIER_MAP_ROLE, SavedLayer
from napari_mrfseg.io.rasters.raster import Raster


def align_prior_layers(
    earlier_map: LayerSnapshot | None, probabilities: Mapping[int, LayerSnapshot], grid: PixelGrid
) -> AlignedPrior | None:
    """Combine an earlier map with probabilities by class ID. Return None if there is neither."""
    if earlier_map is None and not probabilities:
        return None
    prior = align_prior(probabilities, grid, ())
    if earlier_map is None:
        return prior
    return replace(prior, earlier_map=align_prior(earlier_map, grid, ()).earlier_map)


def find_saved_bands(saved: SavedImage) -> list[Path | LayerSnapshot]:
    """Return each added band of `saved` as its file or, failing that, as its stored copy."""
    records = [record for record in saved.layers if record.role == BAND_ROLE]
    if not records:  # version 1 has only links
        return [Path(link.absolute) for link in saved.extras]
    return [_find_file(record) or _open_layer(record, saved) for record in records]


def open_saved_prior(saved: SavedImage, class_ids: Sequence[int]) -> AlignedPrior | None:
    """Return the prior that `saved` holds for `class_ids`, on the image's grid."""
    earlier_map = None
    probabilities = {}
    for record in saved.layers:
        if record.role == EARLIER_MAP_ROLE:
            earlier_map = _open_layer(record, saved)
        elif record.class_id is not None and record.class_id in class_ids:
            probabilities[record.class_id] = _open_layer(record, saved)
    image = LayerSnapshot(
        kind="image", name=saved.name, data=None, to_world=np.eye(3), rgb=False, metadata={}
    )
    return align_prior_layers(earlier_map, probabilities, PixelGrid(saved.strokes.shape, image))


def _find_file(record: SavedLayer) -> Path | None:
    path = Path(record.link.absolute) if record.link else None
    return path if path and has_identity(path, record.identity) else None


def _open_layer(record: SavedLayer, saved: SavedImage) -> LayerSnapshot:
    """Return a saved layer, with the image's pixel coordinates as its world."""
    to_world: Array = np.eye(3) if record.to_image is None else record.to_image
    kind = "labels" if record.is_labels else "image"
    layer = LayerSnapshot(
        kind=kind,
        name=record.name,
        data=record.pixels,
        to_world=to_world,
        rgb=record.is_rgb,
        metadata={},
    )
    if record.pixels is not None:
        return layer
    if (path := _find_file(record)) is None:
        location = f" ({record.link.absolute})" if record.link else ""
        raise InputError(
            f"The layer {record.name!r}{location}, a band or prior of {saved.name!r}, is missing "
            "or has changed. Restore it, or open the project in napari and save it without it."
        )
    raster = Raster(path)
    return replace(layer, data=raster.pixels, valid=raster.valid)
