"""Build an `AssessedMap` from a map layer and the workspace's training masks and confidence."""

from dataclasses import replace

import numpy as np
from napari.layers import Labels, Layer

from napari_mrfseg._typing import Array, Mask, SupportsWindow
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.assessment.assessed_map import AssessedMap
from napari_mrfseg.assessment.label_arrays import WindowIndexable
from napari_mrfseg.assessment.reference import get_file_legend
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.results import OVERLAY_ROLES
from napari_mrfseg.gui.layers.viewport import get_paint_window, snapshot_full_layer
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.images.layers import (
    LayerSnapshot,
    get_full_data,
    get_raster_metadata,
    get_world_transform,
)
from napari_mrfseg.inference.result import Result
from napari_mrfseg.jobs.result import LargeResult

PLUGIN_LABEL_ROLES = ("map", "doubt", "paint", *OVERLAY_ROLES)  # of the plugin's Labels layers


class _ValueMask:
    """True where a label array holds one of `values`."""

    def __init__(self, labels: WindowIndexable, values: list[int]) -> None:
        self._labels = labels
        self._values = values

    def __getitem__(self, window: Window) -> Mask:
        return np.isin(np.asarray(self._labels[window]), self._values)


class _UncorrectedConfidence:
    """A result's confidence, with NaN where the map's label differs from the result's."""

    def __init__(self, result: Result | LargeResult, labels: SupportsWindow) -> None:
        self._result = result
        self._labels = labels

    def __getitem__(self, window: Window) -> Array:
        is_unchanged = np.asarray(self._result.labels[window]) == np.asarray(self._labels[window])
        return np.where(is_unchanged, self._result.confidence[window], np.nan)


def find_result_maps(workspace: Workspace) -> list[Labels]:
    """Return the Map layers that runs have made of the current image, newest first."""
    if workspace.image is None:
        return []
    return [
        layer
        for layer in workspace.get_input_layers("labels")
        if plugin_layers.get_role(layer) == "map"
        and plugin_layers.get_tag(layer).image_id == workspace.image.unique_id
    ]


def get_full_layer(layer: Layer) -> Layer | LayerSnapshot:
    """Return `layer` or, if it shows only a window of a large array, a snapshot of that array.

    Raises
    ------
    InputError
        If `layer` is a large map that is not finished.
    """
    if not get_paint_window(layer):
        return layer
    snapshot = snapshot_full_layer(layer)
    if results := plugin_layers.get_tag(layer).results:
        return replace(snapshot, data=results.get_map().labels)
    return snapshot


def get_map_georeference(workspace: Workspace, map_layer: Labels) -> Georeference:
    """Return the georeference of a map's file, or that of the image if they share a pixel grid."""
    file_georeference = _get_file_georeference(map_layer)
    if file_georeference.is_known:
        return file_georeference
    image = workspace.image
    if image is None or (metadata := get_raster_metadata(image)) is None:
        return Georeference()
    if get_paint_window(map_layer):
        is_on_image_grid = map_layer in find_result_maps(workspace)
    else:
        is_on_image_grid = get_full_data(map_layer).shape == metadata.raster.shape and np.allclose(
            get_world_transform(map_layer), get_world_transform(image)
        )
    return metadata.raster.place if is_on_image_grid else Georeference()


def validate_reference_position(workspace: Workspace, map_layer: Labels, reference: Layer) -> None:
    """Reject a reference that napari overlays on the map although it is georeferenced elsewhere."""
    reference_georeference = _get_file_georeference(reference)
    map_georeference = get_map_georeference(workspace, map_layer)
    are_both_known = reference_georeference.is_known and map_georeference.is_known
    if not are_both_known or reference_georeference == map_georeference:
        return
    map_snapshot = snapshot_full_layer(get_full_layer(map_layer))
    if np.allclose(get_world_transform(reference), map_snapshot.to_world):
        raise InputError(
            f"Layer {reference.name!r} is georeferenced to another grid than the map. Press From "
            "file and select its file, which is then aligned by its georeferencing."
        )


def create_assessed_map(workspace: Workspace, map_layer: Labels) -> AssessedMap:
    """Snapshot a map for assessment, excluding the last run's annotations and the current ones."""
    snapshot = snapshot_full_layer(get_full_layer(map_layer))
    georeference = get_map_georeference(workspace, map_layer)
    assessed_map = AssessedMap(
        snapshot,
        samples={},
        legend=get_file_legend(map_layer) or workspace.classes.legend,
        pixel_area=georeference.compute_pixel_areas(snapshot.data.shape),
    )
    _attach_result(assessed_map, workspace, map_layer)
    _exclude_current_annotations(assessed_map, workspace)
    return assessed_map


def _get_file_georeference(layer: Layer) -> Georeference:
    """Return the georeference of a Labels layer that was opened from a file, or an unknown one."""
    georeference = plugin_layers.get_tag(layer).georeference if get_file_legend(layer) else None
    return georeference or Georeference()


def _attach_result(assessed_map: AssessedMap, workspace: Workspace, map_layer: Labels) -> None:
    """Add the training mask and the confidence of the run that made `map_layer`, if any."""
    result_maps = find_result_maps(workspace)
    tiled = workspace.large.maps.get(workspace.image)
    if tiled and tiled.job and map_layer is tiled.layers.get("map"):
        assessed_map.training_masks.append(tiled.job.plan.source.annotations)
        assessed_map.confidence = _UncorrectedConfidence(
            tiled.require_result(), assessed_map.labels
        )
    elif map_layer in result_maps and (result := workspace.result) is not None:
        assessed_map.add_training_masks(result)
        if map_layer is result_maps[0]:
            assessed_map.confidence = _UncorrectedConfidence(result, assessed_map.labels)


def _exclude_current_annotations(assessed_map: AssessedMap, workspace: Workspace) -> None:
    values_by_layer: dict[Layer, list[int]] = {}  # empty for a Shapes layer
    for cover_class, source in workspace.classes.get_sources():
        if source.image is not workspace.image:
            continue
        if source.layer is source.image:
            raise InputError(
                f"All of this image is a sample of {cover_class.name!r}, so none of it can test "
                "the map. Assess the map of another image."
            )
        values = values_by_layer.setdefault(source.layer, [])
        if source.value:
            values.append(source.value)
    for layer, values in values_by_layer.items():
        aligned = assessed_map.align(get_full_layer(layer), f"layer {layer.name!r}", as_mask=True)
        assessed_map.training_masks.append(_ValueMask(aligned, values) if values else aligned)
