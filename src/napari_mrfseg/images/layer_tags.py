"""The typed record that the plugin keeps in the metadata of its napari layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, cast
from uuid import UUID

from napari_mrfseg.legend import Legend

if TYPE_CHECKING:
    from napari_mrfseg.geo.georeference import Georeference
    from napari_mrfseg.io.maps import Map

TAG_KEY = "mrfseg_tag"


class MapProvider(Protocol):
    """The owner of an image's result layers."""

    def get_map(self) -> Map:
        """Return the full-size georeferenced map, with its manual corrections."""


@dataclass(eq=False)
class LayerTag:
    """The purpose of a layer, and the image that it belongs to.

    Attributes
    ----------
    role : str or None
        The layer's purpose, such as "paint" or "map". None for a layer of the user's.
    image_id : UUID or None
        `unique_id` of the image layer that this layer overlays.
    by_affine : bool
        Whether the layer has its own scale and translation, and follows the image by `affine`.
    legend : Legend
        Name and colour of each label value.
    georeference : Georeference or None
        Georeferencing of the image's grid.
    results : MapProvider or None
        The owner that updates this layer. None for a duplicated or released result layer.
    pending : object or None
        A record that the workspace consumes when it registers the layer.
    """

    role: str | None = None
    image_id: UUID | None = None
    by_affine: bool = False
    legend: Legend = field(default_factory=dict)
    georeference: Georeference | None = None
    results: MapProvider | None = None
    pending: object | None = None

    def __deepcopy__(self, memo: dict[int, object]) -> LayerTag:
        # napari's Duplicate Layer deep-copies metadata. The duplicate has no owner.
        return replace(self, results=None)


def read_tag(metadata: Mapping[str, object]) -> LayerTag:
    """Return the tag in a layer's `metadata`, or an empty tag if it has none."""
    return cast(LayerTag, metadata.get(TAG_KEY) or LayerTag())
