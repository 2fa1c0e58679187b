"""Import of samples from a GIS file, and of textures from another project."""

from collections.abc import Collection, Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from napari.layers import Image, Labels

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.gui.layers.raster_layers import get_georeference
from napari_mrfseg.gui.workspace.annotations import MAX_STROKE_VALUE, AnnotationController
from napari_mrfseg.gui.workspace.classes import ClassRegistry, CoverClass, SampleSource
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.images.layers import take_snapshot
from napari_mrfseg.io.label_rasters import Samples
from napari_mrfseg.io.project import load_project
from napari_mrfseg.io.samples import read_samples
from napari_mrfseg.legend import Legend, LegendEntry, find_class_id
from napari_mrfseg.validation import validate_class_count


class _ImageGrid(NamedTuple):
    place: Georeference
    shape: tuple[int, int]


def import_samples(
    state: WorkspaceState,
    annotations: AnnotationController,
    path: PathLike,
    *,
    field: str | None,
    layer: str | None,
) -> None:
    """Write a file's samples to the unpainted pixels of the Strokes layer, as one undo step.

    Classes are matched by name, or by ID where the file has no names.
    """
    classes = state.classes
    image = state.require_image()
    legend = classes.legend
    grid = _ImageGrid(get_georeference(image), take_snapshot(image).data.shape[:2])
    samples = read_samples(path, grid, field=field, layer=layer, known=legend, merge_unnamed=False)
    validate_class_count(len({*legend, *samples.legend}))
    class_ids = _replace_ids(samples.legend, classes.retired, taken_ids=legend)
    if max(class_ids.values()) > MAX_STROKE_VALUE:
        raise InputError(
            f"{path} has class numbers over {MAX_STROKE_VALUE}. Renumber them, or use names."
        )
    strokes = annotations.get_strokes_layer(image)
    for file_id, class_id in class_ids.items():
        _add_missing_class(classes, class_id, file_id=file_id, entry=samples.legend[file_id])
        _require_stroke_source(classes[class_id], strokes, image)
    _paint_samples(state, strokes, samples=samples, class_ids=class_ids)
    _report_import(state, f"Added samples of {len(samples.legend)} classes from {Path(path).name}.")


def import_textures(
    state: WorkspaceState, path: PathLike, textures: Iterable[int | str] | None = None
) -> None:
    """Add the stored samples of a saved model's `textures`, given by ID or name; by default all.

    A texture that has the name of an existing class adds to that class.
    """
    classes = state.classes
    project = load_project(path)
    model = project.require_model(path)
    if not model.samples or state.model.manual:
        raise InputError("Fields that were set by hand cannot be mixed with others. Open the file.")
    legend: Legend = {texture_id: project.legend[texture_id] for texture_id in model.fields}
    if textures is not None:
        legend = _select_textures(legend, textures, path)
    class_ids = _assign_texture_ids(classes.legend, legend, classes.retired)
    stored_ids = [cover.class_id for cover in classes if cover.has_stored_samples]
    scenes = [scene.select_textures(stored_ids) for scene in state.model.imported_samples]
    for scene in model.samples:
        annotations = _remap_labels(scene.annotations, class_ids)
        scenes.append(scene.replace_arrays(scene.pixels, scene.valid, annotations))
    for file_id, class_id in class_ids.items():
        _add_missing_class(classes, class_id, file_id=file_id, entry=legend[file_id])
    for file_id, target_id in model.reports.items():
        if file_id in class_ids and target_id in class_ids:
            classes.report_as(classes[class_ids[file_id]], classes[class_ids[target_id]])
    state.set_imported_samples([scene for scene in scenes if scene.annotated_indices])
    _report_import(state, f"Added {len(class_ids)} textures from {Path(path).name}.")


def _require_stroke_source(cover: CoverClass, strokes: Labels, image: Image) -> None:
    """Make `strokes` the class's source on `image`, or raise if it already has another one."""
    source = next((source for source in cover.sources if source.image is image), None)
    if source is None:
        cover.sources.append(SampleSource(strokes, image, cover.class_id))
    elif source.layer is not strokes or source.value != cover.class_id:
        raise InputError(
            f"Class {cover.name!r} takes its samples from {source.description!r}. Remove or "
            "rename that class, or set its samples to the Strokes layer."
        )


def _paint_samples(
    state: WorkspaceState, strokes: Labels, *, samples: Samples, class_ids: Mapping[int, int]
) -> None:
    viewport = state.viewports.get(strokes)
    with viewport.edit_paint() if viewport else strokes.block_history():
        for window in samples.windows:
            existing = (viewport.paint if viewport else strokes.data)[window]
            imported = _remap_labels(samples.paint[window], class_ids).astype(existing.dtype)
            if viewport:
                viewport.paint[window] = np.where(existing, existing, imported)
            else:
                rows, cols = np.nonzero((imported > 0) & (existing == 0))
                indices = rows + window[0].start, cols + window[1].start
                strokes.data_setitem(indices, imported[rows, cols], refresh=False)
    strokes.refresh()


def _report_import(state: WorkspaceState, text: str) -> None:
    state.notify_classes_changed()
    state.tasks.dock_title = "Textures"
    state.tasks.set_status(text)


def _select_textures(legend: Legend, textures: Iterable[int | str], path: PathLike) -> Legend:
    selected_ids = set()
    for texture in textures:
        texture_id = find_class_id(legend, texture) if isinstance(texture, str) else texture
        if texture_id not in legend:
            raise InputError(f"{path} has no texture {texture!r}. It has {list(legend)}.")
        selected_ids.add(texture_id)
    return {texture_id: entry for texture_id, entry in legend.items() if texture_id in selected_ids}


def _assign_texture_ids(
    legend: Legend, textures: Legend, retired_ids: Collection[int]
) -> dict[int, int]:
    """Map each texture's ID to that of the class in `legend` with its name, or to an unused ID.

    Two models number their classes independently, so equal IDs never make a match.
    """
    matches = {
        class_id: match
        for class_id, entry in textures.items()
        if entry.name != LegendEntry.from_class_id(class_id).name
        and (match := find_class_id(legend, entry.name))
    }
    unmatched_ids = [class_id for class_id in textures if class_id not in matches]
    class_ids = matches | _replace_ids(unmatched_ids, {*legend, *retired_ids})
    validate_class_count(len({*legend, *class_ids.values()}))
    return class_ids


def _replace_ids(
    class_ids: Collection[int], unavailable_ids: Collection[int], taken_ids: Collection[int] = ()
) -> dict[int, int]:
    """Map each ID to itself or, if it is unavailable, to one that is in none of the arguments."""
    used_ids = {*class_ids, *unavailable_ids, *taken_ids}
    new_ids = (class_id for class_id in count(1) if class_id not in used_ids)
    return {
        class_id: next(new_ids) if class_id in unavailable_ids else class_id
        for class_id in class_ids
    }


def _add_missing_class(
    classes: ClassRegistry, class_id: int, *, file_id: int, entry: LegendEntry
) -> None:
    if class_id not in classes:
        is_named = entry.name != LegendEntry.from_class_id(file_id).name
        classes.add(class_id, entry.name if is_named else None, entry.colour)


def _remap_labels(labels: Array, class_ids: Mapping[int, int]) -> Array:
    """Replace each label by its value in `class_ids`, and any other label by 0."""
    remapped = np.zeros(labels.shape, np.min_scalar_type(max(class_ids.values(), default=0)))
    for file_id, class_id in class_ids.items():
        remapped[labels == file_id] = class_id
    return remapped
