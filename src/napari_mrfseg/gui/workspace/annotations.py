"""Editing the classes and the layers that hold their samples. `Workspace` documents the API."""

from collections.abc import Sequence

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import LazyArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.raster_layers import get_georeference, is_large_image
from napari_mrfseg.gui.layers.viewport import create_window_data
from napari_mrfseg.gui.workspace.classes import (
    ColourLike,
    CoverClass,
    SampleSource,
    find_label_values,
    to_hex_colour,
)
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.images.layers import take_snapshot
from napari_mrfseg.io.project.records import PROBABILITY_ROLE
from napari_mrfseg.legend import LegendEntry, find_class_id
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.class_restriction import restrict_to_classes
from napari_mrfseg.validation import WORKING_BYTES_PER_PIXEL, validate_class_count, validate_memory

STROKE_DTYPE = np.uint16
MAX_STROKE_VALUE = int(np.iinfo(STROKE_DTYPE).max)


class AnnotationController:
    """Adds, edits and removes classes, and keeps each image's strokes on that image."""

    def __init__(self, state: WorkspaceState) -> None:
        self._state = state

    def add_class(
        self,
        name: str | None,
        source: Layer | str | None,
        value: int | None,
        *,
        colour: ColourLike | None = None,
        class_id: int | None = None,
    ) -> CoverClass:
        """Add a class with samples from `source` or, if that is None, activate its brush."""
        classes = self._state.classes
        if class_id is None:
            is_available = value not in classes and value not in classes.retired
            class_id = value if value and is_available else self._get_unused_class_id()
        cover = classes.add(class_id, name, colour)
        try:
            if source is None:
                self.activate_brush(class_id)
            else:
                self.set_source(class_id, source, value)
        except InputError:
            classes.remove(cover)
            raise
        return cover

    def add_classes(self, labels: Labels) -> None:
        """Give each value of `labels` a class: the existing one with its name, or a new one."""
        classes = self._state.classes
        legend = plugin_layers.get_legend(labels)
        used_values = {
            source.value for _, source in classes.get_sources() if source.layer is labels
        }
        values = sorted({*find_label_values(labels), *legend} - used_values)
        existing_legend = classes.legend
        names = [legend[value][0] for value in values if value in legend]
        joined_count = sum(find_class_id(existing_legend, name) is not None for name in names)
        validate_class_count(len(classes) + len(values) - joined_count)
        for value in values:
            name, colour = legend.get(value) or (None, labels.get_color(value))
            class_id = find_class_id(existing_legend, name) if name else None
            # A class has one source per image, and an existing one must not be replaced.
            if class_id and classes[class_id].get_source(self._state.image) is None:
                self.set_source(class_id, labels, value)
            else:
                self.add_class(name, labels, value, colour=colour)

    def edit_class(self, cover: CoverClass, name: str | None, colour: ColourLike | None) -> None:
        """Set the `name` and `colour` that are not None."""
        if colour is not None:
            cover.colour = to_hex_colour(colour)
        cover.name = name or cover.name
        self._state.notify_classes_changed()

    def remove_class(self, cover: CoverClass) -> None:
        """Remove a class with its strokes, corrections, priors and stored samples."""
        state = self._state
        class_id = cover.class_id
        is_used = (
            state.model.trained is not None
            or cover.has_stored_samples
            or bool(state.unloaded_images)
        )
        state.classes.remove(cover)
        is_used |= self._erase_strokes(cover)
        is_used |= self._erase_corrections(class_id)
        self._drop_class_inputs(class_id)
        if is_used:
            state.classes.retired[class_id] = LegendEntry(cover.name, cover.colour)
        if state.selected_class_id == class_id:
            state.selected_class_id = None
        state.revision += 1
        state.class_removed.emit(class_id)
        state.notify_classes_changed()

    def set_source(self, key: int | str, layer: Layer | str, value: int | None) -> None:
        """Replace the class's sample source on the current image by `layer`."""
        state = self._state
        cover = state.classes[key]
        layer = state.get_layer(layer)
        kind = take_snapshot(layer).kind
        image = layer if kind == "image" else state.require_image()
        replaced = cover.get_source(state.image)
        cover.sources = [
            other for other in cover.sources if other is not replaced and other.image is not image
        ]
        value = (value or cover.class_id) if kind == "labels" else None
        cover.sources.append(SampleSource(layer, image, value))
        state.get_image_state(image)
        state.notify_classes_changed()

    def activate_brush(self, key: int | str) -> Layer:
        """Select the layer and label that add to a class on the image that the user sees."""
        state = self._state
        cover = state.classes[key]
        if (opened_image := self.find_opened_image()) is not None:
            state.select_image(opened_image)
        image = state.require_image()
        source = next((source for source in cover.sources if source.image is image), None)
        if source is None:
            source = self._add_stroke_source(cover, image)
        self._raise_annotation_layers(image, source.layer)
        state.viewer.layers.selection.active = source.layer
        if source.value is not None:
            source.layer.selected_label = source.value
            source.layer.mode = "paint"
        state.selected_class_id = cover.class_id
        state.notify_classes_changed()
        return source.layer

    def find_opened_image(self) -> Image | None:
        """Return the image that hides the current one, if it was opened after that was picked."""
        state = self._state
        covering = self.get_covering_images(state.image) if state.image is not None else []
        return next((image for image in covering if image in state.unselected_images), None)

    def get_covering_images(self, image: Image) -> list[Image]:
        """Return the visible images above `image` that overlap it and are no inputs, top first."""
        state = self._state
        return [other for other in self._get_images_above(image) if not state.is_input(other)]

    def get_strokes_layer(self, image: Image) -> Labels:
        """Return the plugin's paint layer of `image`, and create it if necessary."""
        image_state = self._state.get_image_state(image)
        if image_state.strokes is None:
            shape = take_snapshot(image).data.shape[:2]
            data: Array | LazyArray
            if is_windowed := is_large_image(image):
                data, transform = create_window_data(SparsePaint(shape, STROKE_DTYPE), image)
            else:
                validate_memory(shape, WORKING_BYTES_PER_PIXEL)
                data = np.zeros(shape, STROKE_DTYPE)
                transform = plugin_layers.get_transform_options(image)
            metadata = plugin_layers.create_metadata("paint", by_affine=is_windowed)
            layer = Labels(data, name="Strokes", opacity=1, metadata=metadata, **transform)
            self.set_strokes_layer(image, layer)
            self._state.viewer.add_layer(layer)
        return image_state.strokes

    def set_strokes_layer(self, image: Image, layer: Labels) -> None:
        """Make a plugin layer the paint layer of `image`."""
        self._state.get_image_state(image).strokes = layer
        plugin_layers.assign_to_image(layer, image, get_georeference(image))

    def register_strokes(self, layer: Layer, values: list[int] | None = None) -> None:
        """Give a class to the `values`, by default all, of a paint layer that have none.

        A value becomes the class with that ID. A removed class is restored if its strokes are.
        """
        state = self._state
        owners = (key for key, image_state in state.images.items() if image_state.strokes is layer)
        image = next(owners, None)
        if image is None and all(layer is not missing.strokes for missing in state.missing_images):
            return
        used_values = {
            source.value for _, source in state.classes.get_sources() if source.layer is layer
        }
        for value in find_label_values(layer) if values is None else values:
            if not value or value in used_values:
                continue
            if value not in state.classes:
                state.classes.add(value, *state.classes.retired.get(value, (None, None)))
                state.notify_classes_changed()
            cover = state.classes[value]
            # Only new paint overrides the choice of a whole image as the class's source.
            source = cover.get_source(image)
            is_free = source is None or (values is not None and source.image is not image)
            if image is not None and is_free:
                cover.sources.append(SampleSource(layer, image, value))
                state.notify_classes_changed()

    def register_all_strokes(self) -> None:
        """Call `register_strokes` on every paint layer."""
        for layer in self._get_strokes_layers():
            self.register_strokes(layer)

    def _get_strokes_layers(self) -> list[Labels]:
        image_states = self._state.images.values()
        layers = [image.strokes for image in image_states if image.strokes is not None]
        return layers + [missing.strokes for missing in self._state.missing_images]

    def _get_unused_class_id(self) -> int:
        classes = self._state.classes
        painted = [
            value for layer in self._get_strokes_layers() for value in find_label_values(layer)
        ]
        corrected = [
            class_id
            for image_state in self._state.images.values()
            if image_state.corrections is not None
            for class_id in image_state.get_corrections().get_class_ids()
        ]
        return 1 + max([0, *painted, *corrected, *classes.legend, *classes.retired])

    def _add_stroke_source(self, cover: CoverClass, image: Image) -> SampleSource:
        if cover.class_id > MAX_STROKE_VALUE:
            raise InputError(
                f"Only classes up to {MAX_STROKE_VALUE} can be painted. Pick another source."
            )
        source = SampleSource(self.get_strokes_layer(image), image, cover.class_id)
        cover.sources.append(source)
        return source

    def _get_images_above(self, layer: Layer) -> list[Image]:
        layers = self._state.viewer.layers
        low, high = layer.extent.world[:, -2:]
        return [
            other
            for other in self._state.get_input_layers("image")
            if other.visible
            and layers.index(other) > layers.index(layer)
            and (other.extent.world[0, -2:] < high).all()
            and (other.extent.world[1, -2:] > low).all()
        ]

    def _raise_annotation_layers(self, image: Image, sample_layer: Layer) -> None:
        """Make `image` and `sample_layer` the layers that the user sees while painting."""
        state = self._state
        layers = state.viewer.layers
        raised = []
        if self.get_covering_images(image):
            raised = sorted([image, *state.get_image_state(image).get_overlays()], key=layers.index)
        if raised or self._get_images_above(sample_layer):
            for layer in dict.fromkeys([*raised, sample_layer]):
                layers.move(layers.index(layer), len(layers))
        if not image.visible and not any(map(state.is_input, self._get_images_above(image))):
            image.visible = True
        sample_layer.visible = True

    def _erase_strokes(self, cover: CoverClass) -> bool:
        """Erase a removed class from the paint layers, and return whether it had strokes."""
        state = self._state
        shared = {(source.layer, source.value) for _, source in state.classes.get_sources()}
        targets = {(source.layer, source.value) for source in cover.sources}
        targets |= {(layer, cover.class_id) for layer in self._get_strokes_layers()}
        had_strokes = False
        for layer, value in targets - shared:
            if layer not in self._get_strokes_layers() or value not in find_label_values(layer):
                continue
            had_strokes = True
            if layer in state.viewports:
                with state.viewports[layer].edit_paint() as paint:
                    paint.erase_class(value or 0)
            else:
                layer.data_setitem(np.nonzero(layer.data == value), 0)
        return had_strokes

    def _erase_corrections(self, class_id: int) -> bool:
        """Erase a removed class from the corrections, and return whether a map may show it."""
        is_shown = False
        for image_state in self._state.images.values():
            if image_state.corrections is not None:
                image_state.get_corrections().remove_class(class_id)
            if image_state.results:
                image_state.results.mark_class_removed(class_id)
                image_state.results.redraw_map()
                is_shown = True
        return is_shown

    def _drop_class_inputs(self, class_id: int) -> None:
        """Drop the priors, settings and stored samples that a later class could inherit."""
        state = self._state
        for image_state in state.images.values():
            image_state.priors.probabilities.pop(class_id, None)
            image_state.drop_missing_layers(PROBABILITY_ROLE, class_id)
        for missing in state.missing_images:
            missing.saved = missing.saved.drop_class(class_id)
        model = state.model
        model.imported_samples = _drop_class_samples(model.imported_samples, class_id)
        model.proxy_samples = _drop_class_samples(model.proxy_samples, class_id)
        state.options.settings, _ = restrict_to_classes(
            state.classes.legend, state.options.settings
        )


def _drop_class_samples(scenes: Sequence[Scene], class_id: int) -> list[Scene]:
    return [
        scene.select_textures(class_ids) if class_id in scene.annotated_indices else scene
        for scene in scenes
        if (class_ids := scene.annotated_indices.keys() - {class_id})
    ]
