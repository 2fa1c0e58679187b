"""Reading napari layers without importing napari."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_mrfseg._typing import Array, SupportsWindow
from napari_mrfseg.errors import InputError, StackError
lazy from napari_mrfseg.io.rasters.layer_files import match_layer_file  # loads GDAL

if TYPE_CHECKING:
    from napari.layers import Layer

    from napari_mrfseg.io.rasters.raster import Raster

type ShapeRecord = tuple[str, Array, float]  # a shape's type, vertices and edge width

METADATA_KEY = "mrfseg"  # in a layer's metadata
RGBA_BAND_NAMES = ("red", "green", "blue", "band 4")


@dataclass(frozen=True, eq=False)
class RasterMetadata:
    """The raster behind an Image layer, whose own data is only for display.

    Attributes
    ----------
    raster : Raster
    pixels : array of shape (rows, cols, bands)
        All bands. It is lazy if the image is large.
    valid : bool array of shape (rows, cols)
    picture : array
        The layer's data as the reader created it.
    """

    raster: Raster
    pixels: SupportsWindow
    valid: SupportsWindow
    picture: object

    def __deepcopy__(self, memo: dict[int, object]) -> RasterMetadata:
        """Return `self`: it is read-only, so a duplicated layer shares it."""
        return self


@dataclass(frozen=True)
class AxisUnit:
    """The unit of one world axis: `size` base units of `dimension`, such as 0.01 "[length]"."""

    dimension: str
    size: float


@dataclass(frozen=True, eq=False)
class LayerSnapshot:
    """The state of a layer, which a worker can read while the user continues to edit.

    Attributes
    ----------
    kind : {"image", "labels", "shapes"}
    name : str
    data : array or list of ShapeRecord
        The pixels, which may be lazy, or the shapes.
    to_world : ndarray of shape (3, 3)
        The affine transform from (row, column, 1).
    rgb : bool
    metadata : dict
    valid : bool array of shape (rows, cols), or None
        The valid mask from the image's file, which may be lazy.
    bands : mapping
        An image's band names, by band number.
    units : tuple of AxisUnit
        The unit of each axis of `to_world`. Empty if unknown.
    """

    kind: str
    name: str
    data: Any
    to_world: Array
    rgb: bool
    metadata: dict[str, Any]
    valid: SupportsWindow | None = None
    bands: Mapping[int, str] = field(default_factory=dict)
    units: tuple[AxisUnit, ...] = ()

    def get_transform_to(self, other: LayerSnapshot | None) -> Array:
        """Return the affine transform from this layer to `other`, or for None to the world.

        As in napari, units are converted only if they are of the same dimension on every axis.
        """
        if other is None:
            return self.to_world
        conversion = np.eye(3)
        if [unit.dimension for unit in self.units] == [unit.dimension for unit in other.units]:
            for axis, (unit, other_unit) in enumerate(zip(self.units, other.units, strict=True)):
                conversion[axis, axis] = unit.size / other_unit.size
        return np.linalg.solve(other.to_world, conversion @ self.to_world)


def is_layer(value: object) -> bool:
    """Return whether `value` is a napari layer or a snapshot of one."""
    return isinstance(value, LayerSnapshot) or hasattr(value, "data_to_world")


def get_layer_kind(layer: Layer) -> str:
    """Return "labels", "image", "shapes" or "other"."""
    # Unlike type(), __class__ sees through the proxies that napari passes to plugins.
    class_names = {base.__name__.lower() for base in layer.__class__.__mro__}
    return next((kind for kind in ("labels", "image", "shapes") if kind in class_names), "other")


def get_full_data(layer: Layer) -> Any:  # napari accepts any array-like as data
    """Return a layer's array at full resolution. `np.asarray` of a pyramid gives the lowest."""
    return layer.data[0] if layer.multiscale else layer.data


def create_raster_entry(record: RasterMetadata) -> dict[str, object]:
    """Return the entry that attaches `record` to a layer when merged into its metadata."""
    return {METADATA_KEY: record}


def read_raster_metadata(metadata: Mapping[str, object]) -> RasterMetadata | None:
    """Return the record that `create_raster_entry` has put in a layer's `metadata`, if any."""
    record = metadata.get(METADATA_KEY)
    return record if isinstance(record, RasterMetadata) else None


def get_raster_metadata(layer: Layer) -> RasterMetadata | None:
    """Return the raster behind `layer`; None if another reader opened it, or its data is new."""
    layer = getattr(layer, "__wrapped__", layer)  # a proxy would also wrap the arrays
    record = read_raster_metadata(layer.metadata)
    return record if record and _is_same_array(record.picture, get_full_data(layer)) else None


def get_source_path(layer: Layer) -> str | None:
    """Return the path that a layer was opened from, or that the layer it duplicates was."""
    while layer is not None and not layer.source.path:
        layer = layer.source.parent and layer.source.parent()
    return None if layer is None else str(layer.source.path)


def get_units(layer: Layer) -> tuple[AxisUnit, ...]:
    """Return the units of a layer's world axes."""
    return tuple(
        AxisUnit(str(unit.dimensionality), float((1 * unit).to_base_units().magnitude))
        for unit in layer.units
    )


def get_world_transform(layer: Layer) -> Array:
    """Return the (3, 3) affine transform from a 2D layer's (row, column, 1) to the world."""
    origin = np.array(layer.data_to_world((0, 0)))
    row_step = np.array(layer.data_to_world((1, 0))) - origin
    column_step = np.array(layer.data_to_world((0, 1))) - origin
    return np.vstack([np.column_stack([row_step, column_step, origin]), [0, 0, 1]])


def take_snapshot(layer: Layer | LayerSnapshot) -> LayerSnapshot:
    """Return a snapshot of `layer`. Labels and shapes are copied; an image is not."""
    if isinstance(layer, LayerSnapshot):
        return layer
    kind = get_layer_kind(layer)
    if kind == "other":
        raise InputError(f"Layer {layer.name!r} cannot be used. Pick Image, Labels or Shapes.")
    if layer.ndim != 2:
        raise StackError(
            f"Layer {layer.name!r} is a stack or a volume, with {layer.ndim} dimensions. "
            "Work on one slice of it."
        )
    data: Any = _copy_shapes(layer) if kind == "shapes" else get_full_data(layer)
    if kind == "labels" and isinstance(data, np.ndarray):
        data = data.copy()
    is_rgb = False
    valid = None
    bands: Mapping[int, str] = {}
    metadata = dict(layer.metadata)
    if kind == "image":
        if record := get_raster_metadata(layer) or match_layer_file(layer).metadata:
            metadata |= create_raster_entry(record)
            data = record.pixels
            valid = record.valid
            bands = record.raster.bands
        elif layer.rgb:
            is_rgb = True
            bands = dict(enumerate(RGBA_BAND_NAMES[: data.shape[2]], 1))
        else:
            bands = {1: "grey"}
    return LayerSnapshot(
        kind=kind,
        name=layer.name,
        data=data,
        to_world=get_world_transform(layer),
        rgb=is_rgb,
        metadata=metadata,
        valid=valid,
        bands=bands,
        units=get_units(layer),
    )


def _copy_shapes(layer: Layer) -> list[ShapeRecord]:
    vertices = [np.array(points, np.float64) for points in layer.data]
    return list(zip(layer.shape_type, vertices, layer.edge_width, strict=True))


def _is_same_array(first: object, second: object) -> bool:
    """Compare by identity and then by value, because Duplicate Layer copies in-memory arrays."""
    if first is second:
        return True
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return False
    is_float = first.dtype.kind == "f"
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=is_float)
