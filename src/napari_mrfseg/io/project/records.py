"""Stored records of auxiliary layers, survey plots and workspace options."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
lazy import shapely
lazy from rasterio.crs import CRS

from napari_mrfseg._typing import Array, Bytes
from napari_mrfseg.images.downsampling import MAX_REDUCTION
from napari_mrfseg.io.project.archive import CorruptFileError
from napari_mrfseg.io.project.identity import ImageIdentity
from napari_mrfseg.io.project.links import FileReference
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import MAX_BANDS, validate_integer, validate_real
lazy from napari_mrfseg.similarity.options import SimilarityOptions

BAND_ROLE = "band"
EARLIER_MAP_ROLE = "earlier_map"
PROBABILITY_ROLE = "probability"
# The allowed numbers of vertices, by napari shape type.
VERTEX_COUNTS = {
    "line": range(2, 3),
    "path": range(2, 2**31),
    "polygon": range(2, 2**31),
    "rectangle": range(4, 5),
    "ellipse": range(4, 5),
}
MAX_EXPORT_AREA = 1e15


@dataclass(frozen=True, eq=False)
class SavedLayer:
    """An added band or a prior of one image.

    Attributes
    ----------
    role : {"band", "earlier_map", "probability"}
    class_id : int or None
        The class whose probabilities the layer holds.
    link, identity
        The layer's file, if it has one, and what identifies its content.
    pixels : ndarray of shape (rows, cols) or (rows, cols, bands), or None
        A copy of the layer, with NaN where it has no data. None if it is too large.
    to_image : ndarray of shape (3, 3), or None
        Affine map from the layer's (row, column, 1) to the image's. None for the same grid.
    """

    role: Annotated[str, Key("role")]
    name: Annotated[str, Key("name")]
    class_id: Annotated[int | None, Key("class")] = None
    link: Annotated[FileReference | None, Key("link")] = None
    identity: Annotated[ImageIdentity | None, Key("identity")] = None
    pixels: Annotated[Array | None, Key("pixels")] = None
    to_image: Annotated[Array | None, Key("to_image")] = None
    is_labels: Annotated[bool, Key("is_labels")] = False
    is_rgb: Annotated[bool, Key("is_rgb")] = False

    def validate(self) -> None:
        """Raise `CorruptFileError` unless the record describes a layer that napari can show."""
        is_valid = self.role in (BAND_ROLE, EARLIER_MAP_ROLE, PROBABILITY_ROLE)
        is_valid &= (self.role == PROBABILITY_ROLE) == (self.class_id is not None)
        if (pixels := self.pixels) is not None:
            band_count = (*pixels.shape, 1, 1, 1)[2]
            is_valid &= pixels.ndim in (2, 3) and pixels.size > 0 and band_count <= MAX_BANDS
            is_valid &= not self.is_labels or (pixels.ndim == 2 and pixels.dtype.kind in "biu")
            is_valid &= not self.is_rgb or band_count in (3, 4)
        if (matrix := self.to_image) is not None:
            is_valid &= bool(
                matrix.shape == (3, 3) and np.isfinite(matrix).all() and np.linalg.det(matrix)
            )
        if not is_valid:
            raise CorruptFileError(f"the layer {self.name!r} is invalid")


@dataclass(frozen=True, eq=False)
class SavedShapes:
    """A Shapes layer of one image.

    Attributes
    ----------
    vertices : ndarray of float, shape (vertices, 2)
        Row and column in the image of all shapes' vertices, concatenated.
    features : str
        The layer's feature columns, from `encode_columns`.
    """

    name: Annotated[str, Key("name")]
    shape_types: Annotated[tuple[str, ...], Key("types")]
    vertex_counts: Annotated[tuple[int, ...], Key("vertex_counts")]
    vertices: Annotated[Array, Key("vertices")]
    edge_widths: Annotated[tuple[float, ...], Key("edge_widths")]
    features: Annotated[str, Key("features")] = "{}"

    def validate(self) -> None:
        """Raise `ValueError` unless every attribute has one valid entry per shape."""
        shapes = zip(self.shape_types, self.vertex_counts, strict=True)
        columns = self.edge_widths, *decode_columns(self.features).values()
        is_valid = (
            all(count in VERTEX_COUNTS.get(shape_type, ()) for shape_type, count in shapes)
            and all(0 <= width < np.inf for width in self.edge_widths)
            and self.vertices.shape == (sum(self.vertex_counts), 2)
            and np.isfinite(self.vertices).all()
            and all(len(column) == len(self.shape_types) for column in columns)
        )
        if not is_valid:
            raise CorruptFileError(f"the shapes of {self.name!r} are invalid")


@dataclass(frozen=True, eq=False)
class SavedPlots:
    """A survey's plots.

    Attributes
    ----------
    geometries : ndarray of uint8
        A collection with one member per plot, as WKB, in `crs` (WKT).
    fields : str
        The plots' attribute columns, from `encode_columns`.
    name_field : str or None
        The column that names the plots.
    """

    name: Annotated[str, Key("name")]
    geometries: Annotated[Bytes, Key("geometries")]
    crs: Annotated[str | None, Key("crs")] = None
    fields: Annotated[str, Key("fields")] = "{}"
    name_field: Annotated[str | None, Key("name_field")] = None

    def get_geometries(self) -> Array:
        """Decode `geometries`."""
        collection = shapely.from_wkb(self.geometries.tobytes(), on_invalid="ignore")
        return np.asarray(shapely.get_parts(collection))

    def validate(self) -> None:
        """Raise `ValueError` unless each plot is a polygon and has one value per field."""
        geometries = self.get_geometries()
        lengths = {len(column) for column in decode_columns(self.fields).values()}
        if not len(geometries) or lengths - {len(geometries)}:
            raise CorruptFileError("the plots are invalid")
        if (shapely.get_dimensions(geometries[~shapely.is_empty(geometries)]) < 2).any():
            raise CorruptFileError("a plot is not a polygon")
        if self.crs is not None:
            CRS.from_wkt(self.crs)


@dataclass(frozen=True)
class SavedOptions:
    """The choices in the docks that are not part of `Settings`. None means not chosen."""

    threshold: Annotated[float, Key("threshold")] = 0.95
    hide_uncertain: Annotated[bool, Key("hide_doubt")] = False
    correct_illumination: Annotated[bool | None, Key("light")] = None
    reduction: Annotated[int | None, Key("reduction")] = None
    keep_probabilities: Annotated[bool, Key("keep_probabilities")] = False
    live: Annotated[bool, Key("live")] = False
    export_min_area: Annotated[float, Key("export_min_area")] = 0.0
    export_unclassified: Annotated[bool, Key("export_unclassified")] = False
    similarity: Annotated[str, Key("similarity")] = "{}"  # `texture_distances` keywords, as JSON

    def get_similarity_options(self) -> SimilarityOptions:
        """Decode `similarity`."""
        return SimilarityOptions(**json.loads(self.similarity))

    def validate(self) -> None:
        """Raise `ValueError` if a value is out of range."""
        self.get_similarity_options()
        validate_real("threshold", self.threshold, 0, 1)
        validate_real("export_min_area", self.export_min_area, 0, MAX_EXPORT_AREA)
        if self.reduction is not None:
            validate_integer("reduction", self.reduction, 1, MAX_REDUCTION)


def encode_columns(columns: Mapping[str, Array]) -> str:
    """Encode table columns as JSON. Values with no JSON type, such as dates, become text."""
    lists = {str(name): np.asarray(column).tolist() for name, column in columns.items()}
    return json.dumps(lists, default=str)


def decode_columns(text: str) -> dict[str, Array]:
    """Invert `encode_columns`."""
    columns = {}
    for name, values in json.loads(text).items():
        is_numeric = all(isinstance(value, int | float) for value in values)
        columns[name] = np.array(values) if is_numeric else np.fromiter(values, object)
    return columns
