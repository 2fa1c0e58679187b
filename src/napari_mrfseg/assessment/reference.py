"""Aligning reference data to a map's grid, and matching its classes to the map's legend."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import shapely

from napari_mrfseg._typing import Array, LayerLike, PlaneLike, SupportsWindow
from napari_mrfseg.assessment.label_arrays import (
    MaskOverlay,
    RenumberedLabels,
    VectorReference,
    WindowIndexable,
    validate_value_count,
)
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import PixelGrid, align_to_grid
from napari_mrfseg.images.layer_tags import read_tag
from napari_mrfseg.images.layers import LayerSnapshot, get_world_transform, is_layer, take_snapshot
from napari_mrfseg.images.shapes import shape_to_polygon
from napari_mrfseg.io.class_matching import (
    NO_CLASS,
    SourceClass,
    group_features,
    match_classes,
    require_class_field,
)
from napari_mrfseg.legend import Legend, LegendEntry, find_class_id
from napari_mrfseg.validation import MAX_CLASS_ID, format_shape

if TYPE_CHECKING:
    from napari.layers import Layer

UNMATCHED_ID_OFFSET = MAX_CLASS_ID - 2**16  # reference classes that the map lacks get higher IDs

type LabelSource = PlaneLike | Sequence[Sequence[float]]  # labels, a layer, or a table of points
type ReferenceLike = LabelSource | Mapping[int, LabelSource] | Mapping[str, LabelSource]


def get_file_legend(layer: LayerLike) -> Legend:
    """Return the legend of a Labels layer that was opened from a file; otherwise an empty one."""
    tag = read_tag(layer.metadata)
    return {} if tag.role else dict(tag.legend)


def is_points_layer(layer: object) -> bool:
    """Return whether `layer` is a napari Points layer, or a proxy of one."""
    return any(base.__name__ == "Points" for base in layer.__class__.__mro__)


def to_windowed(values: object) -> SupportsWindow:
    """Convert nested sequences to an array. An object with a shape may be lazy, so it is kept."""
    return cast(SupportsWindow, values) if hasattr(values, "shape") else np.asarray(values)


class ReferenceAligner:
    """A map's grid and legend, to which reference data and training samples are aligned.

    Attributes
    ----------
    legend : dict of int to LegendEntry
        The map's classes. Aligning a reference adds the classes that only the reference has.
    notes : list of str
        Caveats for the report, such as features that were excluded.
    """

    def __init__(self, grid: PixelGrid, legend: dict[int, LegendEntry]) -> None:
        self.grid = grid
        self.shape = grid.shape
        self.legend = legend
        self.notes: list[str] = []

    def align(
        self, source: ReferenceLike, name: str, field: str | None = None, *, as_mask: bool = False
    ) -> WindowIndexable:
        """Return the class IDs of `source` on the map's grid.

        Parameters
        ----------
        source : array, layer or mapping
            See the `reference` parameter of `assess`.
        name : str
            What `source` is, for error messages.
        field : str, optional
            The feature of a Points or Shapes layer that holds the class.
        as_mask : bool
            Whether to ignore the classes. The result is then nonzero wherever `source` lies.
        """
        if isinstance(source, Mapping):
            return self._align_mapping(list(source.items()), name, as_mask)
        if is_layer(source):
            aligned = self._align_layer(source, name, field=field, as_mask=as_mask)
            legend = {} if as_mask else get_file_legend(cast(LayerLike, source))
            return self._renumber_labels(aligned, legend) if legend else aligned
        array = to_windowed(source)
        shape = tuple(array.shape)
        if shape == self.shape:
            return array
        point_column_counts = (2, 3) if as_mask else (3,)
        if len(shape) == 2 and shape[1] in point_column_counts:
            return self._align_point_table(np.asarray(array, np.float64), name, as_mask)
        raise InputError(
            f"The map is {format_shape(self.shape)} and the {name} has shape {shape}. Give one "
            "value per pixel, at the map's full size, or points as rows of (row, column, class)."
        )

    def classify_features(
        self,
        geometries: Array,
        fields: Mapping[str, Sequence[object]],
        field: str | None,
        source_name: str,
    ) -> VectorReference:
        """Match features to the map's classes by `field`. Those with no class are dropped."""
        class_field = require_class_field(list(fields), field, source_name)
        class_ids = np.array(self._match_features(fields, class_field), np.uint32)
        has_class = class_ids > 0
        return VectorReference(geometries[has_class], class_ids[has_class], self.shape)

    def _align_mapping(
        self, items: Sequence[tuple[object, LabelSource]], name: str, as_mask: bool
    ) -> WindowIndexable:
        keys = [key for key, _ in items]
        class_ids = [1] * len(keys) if as_mask else self._match_features({"class": keys}, "class")
        masks = [
            (class_id, self.align(source, name, as_mask=True))
            for (_, source), class_id in zip(items, class_ids, strict=True)
            if class_id
        ]
        overlap_value = int(as_mask)
        geometries = []
        feature_ids = []
        for class_id, mask in masks:
            if not isinstance(mask, VectorReference):
                return MaskOverlay(masks, overlap_value)
            geometries += list(mask.geometries)
            feature_ids += [class_id] * len(mask.geometries)
        return VectorReference(
            np.array(geometries, object), feature_ids, self.shape, overlap_value=overlap_value
        )

    def _align_point_table(self, table: Array, name: str, as_mask: bool) -> VectorReference:
        if not np.isfinite(table[:, :2]).all():
            raise InputError(f"A point of the {name} has no position. Remove it.")
        points = shapely.points(table[:, :2])
        if as_mask:
            return self._create_mask(points)
        fields = {"class": table[:, 2].tolist()}
        return self.classify_features(points, fields, field=None, source_name=f"The {name}")

    def _align_layer(
        self, layer: Layer, name: str, *, field: str | None, as_mask: bool
    ) -> WindowIndexable:
        if is_points_layer(layer) and layer.ndim == 2:
            snapshot = LayerSnapshot(
                kind="points",
                name=layer.name,
                data=layer.data,
                to_world=get_world_transform(layer),
                rgb=False,
                metadata={},
            )
            matrix = snapshot.get_transform_to(self.grid.layer)
            geometries = shapely.points(layer.data @ matrix[:2, :2].T + matrix[:2, 2])
        elif (snapshot := take_snapshot(layer)).kind == "shapes":
            matrix = snapshot.get_transform_to(self.grid.layer)
            geometries = [shape_to_polygon(shape, matrix) for shape in snapshot.data]
        elif len(snapshot.data.shape) == 2:
            return align_to_grid(snapshot, self.grid, name)
        else:
            return self.align(snapshot.data, name)
        geometries = np.array(geometries, object)
        if as_mask:
            return self._create_mask(geometries)
        table = layer.features.iloc[: len(geometries)]
        fields = table.astype(object).where(table.notna(), None).to_dict("list")
        return self.classify_features(
            geometries, fields, field=field, source_name=f"Layer {layer.name!r}"
        )

    def _renumber_labels(self, labels: WindowIndexable, legend: Legend) -> RenumberedLabels:
        classes = [SourceClass(class_id, *entry) for class_id, entry in legend.items()]
        match = match_classes(
            classes, self.legend, is_raster=True, first_new_id=UNMATCHED_ID_OFFSET + 1
        )
        self.legend |= match.legend
        return RenumberedLabels(labels, dict(zip(legend, match.class_ids, strict=True)))

    def _create_mask(self, geometries: Array) -> VectorReference:
        return VectorReference(geometries, np.ones(len(geometries)), self.shape, overlap_value=1)

    def _match_features(self, fields: Mapping[str, Sequence[object]], field: str) -> list[int]:
        """Return each feature's class ID, or 0 with a note, and add new classes to the legend."""
        classes, class_indices = group_features(fields, field, self.legend)
        validate_value_count(len(classes), "class field")
        class_ids, legend = match_classes(
            classes, self.legend, first_new_id=UNMATCHED_ID_OFFSET + 1
        )
        if blank_count := np.count_nonzero(class_indices == NO_CLASS):
            self.notes.append(f"Left out {blank_count:,} reference features that have no class.")
        if classes and classes[0].class_id == 0 and class_ids[0] not in self.legend:
            self._reject_zero_based_ids(classes)
            zero_count = np.count_nonzero(class_indices == 0)
            self.notes.append(
                f"Left out {zero_count:,} reference features of class 0, which the map lacks."
            )
            del legend[class_ids[0]]
            class_ids[0] = 0
        self.legend |= legend
        return [0 if index == NO_CLASS else class_ids[index] for index in class_indices]

    def _reject_zero_based_ids(self, classes: Sequence[SourceClass]) -> None:
        """Raise `InputError` if the IDs are the map's minus 1, and no name identifies them."""
        class_ids = [source.class_id for source in classes if source.class_id is not None]
        is_named = any(
            source.name and find_class_id(self.legend, source.name) for source in classes
        )
        if not is_named and [class_id + 1 for class_id in class_ids] == sorted(self.legend):
            raise InputError(
                f"The reference has the classes {class_ids} and the map has {sorted(self.legend)}. "
                "If the reference counts from 0, add 1 or give class names. If 0 means unknown, "
                "delete those features."
            )
