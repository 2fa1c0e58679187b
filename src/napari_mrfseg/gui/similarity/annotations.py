"""Write distances on a user's Shapes layer, reversibly."""

from collections.abc import Container, Iterable, Mapping
from copy import deepcopy

import numpy as np
from napari.layers import Shapes
from napari.utils.colormaps.standardize_color import transform_color

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.gui.similarity.colours import (
    PALETTE,
    REFERENCE_INDEX,
    UNMEASURED_INDEX,
    compute_palette_indices,
)
from napari_mrfseg.similarity.table import DistanceTable

FEATURE_DEFAULTS = {"texture_distance": np.nan, "texture_rank": np.nan, "texture_label": ""}
TEXT_STYLE = {"color": "white", "size": 9, "anchor": "center", "visible": True}
# Multiples of 1/255 survive napari's conversions to hex, and the unusual alpha values distinguish
# these colours from the user's. The faces are dark enough for white text.
ANNOTATION_PALETTES = {
    "face": np.rint(PALETTE * (170, 170, 170, 181)) / 255,
    "edge": np.rint(PALETTE * (255, 255, 255, 253)) / 255,
}
ADDED_SHAPE = -1  # the original index of a shape that was added after annotation


class ShapeAnnotations:
    """Annotates a Shapes layer, and tracks its original text and colours through later edits.

    Attributes
    ----------
    layer : Shapes
    columns : list of str
        The names of the added features: those of `FEATURE_DEFAULTS`, made unique.
    """

    def __init__(self, layer: Shapes) -> None:
        self.layer = layer
        self.columns = [_create_unique_name(name, layer.features) for name in FEATURE_DEFAULTS]
        self._original_text = {
            name: deepcopy(getattr(layer.text, name)) for name in ("string", *TEXT_STYLE)
        }
        self._original_indices = np.arange(layer.nshapes)  # into the arrays of `_original_text`
        self._original_opacity = layer.opacity
        self._user_colours: dict[str, Array] = {}
        self._user_colour_modes: dict[str, str] = {}
        self._user_current_colours: dict[str, Array] = {}
        for part in ANNOTATION_PALETTES:
            self._user_colours[part] = np.array(getattr(layer, f"{part}_color"))
            self._user_colour_modes[part] = getattr(layer, f"{part}_color_mode")
            self._user_current_colours[part] = _get_current_colour(layer, part)
        layer.opacity = 1  # it also applies to the text
        self._write_features(dict(zip(self.columns, FEATURE_DEFAULTS.values(), strict=True)))
        self._set_text({"string": {"feature": self._label_column}, **TEXT_STYLE})

    def show_distances(self, table: DistanceTable, reference_index: int) -> None:
        """Label and colour each shape by its distance from one. `table` has a row per shape."""
        self._record_user_edits()
        distances = table.distances[reference_index]
        ranks = table.compute_ranks(reference_index)
        rows = zip(table.region_ids, table.notes, ranks, distances, strict=True)
        labels = [_format_label(*row) for row in rows]
        self._write_features(dict(zip(self.columns, (distances, ranks, labels), strict=True)))
        indices = compute_palette_indices(distances)
        is_unmeasured = bool(table.notes[reference_index])
        indices[reference_index] = UNMEASURED_INDEX if is_unmeasured else REFERENCE_INDEX
        # On each event, napari lays out all text again, in time quadratic in the shape count.
        events = self.layer.events
        with events.face_color.blocker(), events.edge_color.blocker():
            for part, palette in ANNOTATION_PALETTES.items():
                setattr(self.layer, f"{part}_color", palette[indices])
        events.face_color()

    def unregister_shapes(self, removed_indices: Iterable[int]) -> None:
        """Drop the records of shapes that have just been removed from the layer."""
        indices = [index for index in removed_indices if 0 <= index < len(self._original_indices)]
        self._original_indices = np.delete(self._original_indices, indices)
        for part, colours in self._user_colours.items():
            self._user_colours[part] = np.delete(colours, indices, axis=0)

    def preserve_current_colours(self) -> None:
        """Keep annotation colours off new shapes: napari copies those of the last selected one."""
        for part in ANNOTATION_PALETTES:
            colour = _get_current_colour(self.layer, part)
            if _is_annotation_colour(colour, part).all():
                with self.layer.block_update_properties():
                    setattr(self.layer, f"current_{part}_color", self._user_current_colours[part])
            else:
                self._user_current_colours[part] = colour

    def restore_layer(self) -> None:
        """Remove the annotations, and keep whatever the user has changed since."""
        self._record_user_edits()
        for name in ("string", "color"):
            encoding = self._original_text[name]
            if hasattr(encoding, "array"):  # one value per shape
                values = np.array([*encoding.array, encoding.default])  # `ADDED_SHAPE`: default
                encoding.array = values[np.minimum(self._original_indices, len(values) - 1)]
        if getattr(self.layer.text.string, "feature", None) == self._label_column:
            self._set_text(self._original_text)
        if self.layer.opacity == 1:
            self.layer.opacity = self._original_opacity
        self._write_features({})
        for part, colours in self._user_colours.items():
            if len(colours):
                setattr(self.layer, f"{part}_color", colours)
            setattr(self.layer, f"{part}_color_mode", self._user_colour_modes[part])

    @property
    def _label_column(self) -> str:
        return self.columns[-1]

    def _record_user_edits(self) -> None:
        """Record the shapes that the user has added, and the colours that the user has set."""
        self.preserve_current_colours()
        shape_count = self.layer.nshapes
        added_count = max(shape_count - len(self._original_indices), 0)
        self._original_indices = np.append(
            self._original_indices[:shape_count], np.full(added_count, ADDED_SHAPE)
        )
        for part, colours in self._user_colours.items():
            added_colours = np.tile(self._user_current_colours[part], (added_count, 1))
            recorded = np.vstack([colours[:shape_count].reshape(-1, 4), added_colours])
            displayed = np.reshape(getattr(self.layer, f"{part}_color"), (-1, 4))[:shape_count]
            is_annotation = _is_annotation_colour(displayed, part)
            self._user_colours[part] = np.where(is_annotation[:, None], recorded, displayed)

    def _write_features(self, added_features: Mapping[str, object]) -> None:
        layer = self.layer
        # After an abandoned polygon, napari's table has one row too many.
        rows = layer.features.iloc[: layer.nshapes]
        user_features = rows.drop(columns=self.columns, errors="ignore")
        defaults = {name: layer.feature_defaults[name][0] for name in user_features}
        defaults.update(zip(added_features, FEATURE_DEFAULTS.values(), strict=False))
        layer.features = user_features.assign(**added_features)  # resets `feature_defaults`
        layer.feature_defaults = defaults

    def _set_text(self, properties: Mapping[str, object]) -> None:
        for name, value in properties.items():
            setattr(self.layer.text, name, value)
        self.layer.refresh_text()


def _format_label(region_id: int, note: str, rank: float, distance: float) -> str:
    """Return a shape's text. `region_id` identifies it in the dock's tables and the CSV files."""
    if not note and not np.isnan(rank):
        note = f"rank {rank:.0f}\n{distance:.3g}" if rank else "reference"
    return f"shape {region_id}\n{note}".strip()


def _get_current_colour(layer: Shapes, part: str) -> Array:
    """Return the "face" or "edge" colour of the next shape to be drawn, with shape (1, 4)."""
    return np.asarray(transform_color(getattr(layer, f"current_{part}_color")))


def _is_annotation_colour(colours: Array, part: str) -> Mask:
    """Return whether each row of the (count, 4) `colours` is in the palette of `part`."""
    palette = {tuple(colour) for colour in np.rint(ANNOTATION_PALETTES[part] * 255).tolist()}
    return np.array([tuple(colour) in palette for colour in np.rint(colours * 255).tolist()], bool)


def _create_unique_name(name: str, existing_names: Container[str]) -> str:
    while name in existing_names:
        name += "_"
    return name
