"""The user's classes, and the layers that their samples come from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Integral

import numpy as np
import shapely
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps.standardize_color import transform_color
from numpy.typing import ArrayLike

from napari_mrfseg.arrays.windows import iter_tiles
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.raster_layers import is_large_array
from napari_mrfseg.gui.layers.viewport import get_paint_window, snapshot_full_layer
from napari_mrfseg.images.layers import get_full_data, get_layer_kind, take_snapshot
from napari_mrfseg.images.shapes import shape_to_polygon
from napari_mrfseg.legend import LegendEntry, find_class_id
from napari_mrfseg.validation import MAX_CLASS_ID, validate_class_count, validate_integer

type ColourLike = str | ArrayLike  # a name, "#rrggbb", or RGB(A) components from 0 to 1


@dataclass(frozen=True, eq=False)
class SampleSource:
    """The samples of one class on one image.

    Attributes
    ----------
    layer : Labels or Shapes or Image
        The layer that marks the samples. An Image layer is a sample in its entirety.
    image : Image
        The only image that the samples apply to.
    value : int or None
        For a Labels layer, the label that marks the samples.
    """

    layer: Layer
    image: Image
    value: int | None = None

    @property
    def description(self) -> str:
        """The layer's name, followed by `value` if there is one."""
        return str(self.layer.name if self.value is None else f"{self.layer.name}: {self.value}")

    def count_pixels(self) -> int:
        """Return the number of sample pixels. For shapes it is estimated from their areas."""
        kind = get_layer_kind(self.layer)
        if kind == "labels":
            return self._count_label_pixels()
        if kind == "image":
            return int(np.prod(get_full_data(self.layer).shape[:2]))
        shapes = take_snapshot(self.layer)
        to_pixels = shapes.get_transform_to(take_snapshot(self.image))
        return round(sum(shapely.area(shape_to_polygon(shape, to_pixels)) for shape in shapes.data))

    def _count_label_pixels(self) -> int:
        paint_window = get_paint_window(self.layer)
        if paint_window and paint_window.under is None:
            blocks = paint_window.paint.blocks.values()
            return sum(int(np.count_nonzero(block == self.value)) for block in blocks)
        data = get_full_data(self.layer)
        if is_large_array(snapshot_full_layer(self.layer).data if paint_window else data):
            raise InputError("The layer is too large to count at every change.")
        return int(np.count_nonzero(data == self.value))


@dataclass(eq=False)
class CoverClass:
    """One land cover class.

    Attributes
    ----------
    colour : str
        As "#rrggbb".
    sources : list of SampleSource
        At most one per image.
    has_stored_samples : bool
        Whether an opened or imported model provides this texture.
    reports_as : int or None
        The ID of another class, as which this texture is mapped.
    """

    class_id: int
    name: str
    colour: str
    sources: list[SampleSource] = field(default_factory=list)
    has_stored_samples: bool = False
    reports_as: int | None = None

    def get_source(self, image: Image | None) -> SampleSource | None:
        """Return the source on `image`, or else an Image layer that is a sample in its entirety."""
        on_image = [source for source in self.sources if source.image is image]
        whole_images = [source for source in self.sources if source.layer is source.image]
        return next(iter(on_image + whole_images), None)


class ClassRegistry:
    """The classes, in the order of their IDs. Change them through the workspace.

    Attributes
    ----------
    retired : dict
        The entries of removed classes whose IDs an undo or an earlier map can bring back.
    """

    def __init__(self) -> None:
        self.retired: dict[int, LegendEntry] = {}
        self._classes: dict[int, CoverClass] = {}

    def __iter__(self) -> Iterator[CoverClass]:
        return iter([self._classes[class_id] for class_id in sorted(self._classes)])

    def __len__(self) -> int:
        return len(self._classes)

    def __contains__(self, class_id: object) -> bool:
        return class_id in self._classes

    def __getitem__(self, key: int | str) -> CoverClass:
        """Return the class whose ID or name is `key`."""
        class_id = key
        if isinstance(key, str):
            exact_ids = (cover.class_id for cover in self if cover.name == key)
            class_id = next(exact_ids, find_class_id(self.legend, key) or 0)
        if isinstance(class_id, Integral) and int(class_id) in self:
            return self._classes[int(class_id)]
        raise InputError(f"There is no class {key!r}. Add it first.")

    def __repr__(self) -> str:
        return repr({cover.class_id: cover.name for cover in self})

    @property
    def legend(self) -> dict[int, LegendEntry]:
        """The name and colour of each class, by ID."""
        return {cover.class_id: LegendEntry(cover.name, cover.colour) for cover in self}

    @property
    def class_mapping(self) -> dict[int, int]:
        """The `reports_as` of each class that has one, by ID."""
        return {cover.class_id: cover.reports_as for cover in self if cover.reports_as}

    def get_sources(self) -> list[tuple[CoverClass, SampleSource]]:
        """Return every sample source with its class."""
        return [(cover, source) for cover in self for source in cover.sources]

    def get_annotated_images(self) -> list[Image]:
        """Return the images that have sample sources, in the order of `get_sources`."""
        return list(dict.fromkeys(source.image for _, source in self.get_sources()))

    def add(self, class_id: int, name: str | None, colour: ColourLike | None) -> CoverClass:
        """Add a class. A `name` or `colour` of None takes the default for `class_id`."""
        class_id = validate_integer("class_id", class_id, 1, MAX_CLASS_ID)
        if class_id in self:
            raise InputError(f"Class {class_id} exists. Give another class_id.")
        validate_class_count(len(self) + 1)
        self.retired.pop(class_id, None)
        default = LegendEntry.from_class_id(class_id)
        hex_colour = default.colour if colour is None else to_hex_colour(colour)
        self._classes[class_id] = CoverClass(class_id, name or default.name, hex_colour)
        return self._classes[class_id]

    def remove(self, cover: CoverClass) -> None:
        """Remove a class. Those that were reported as it are reported as themselves again."""
        del self._classes[cover.class_id]
        for other in self:
            if other.reports_as == cover.class_id:
                other.reports_as = None

    def report_as(self, cover: CoverClass, target: CoverClass | None) -> None:
        """Map `cover` as `target`, together with the classes mapped as `cover`: no chains form."""
        target_id = None if target is None else target.reports_as or target.class_id
        for other in self:
            if other is cover or (target_id and other.reports_as == cover.class_id):
                other.reports_as = None if target_id == other.class_id else target_id

    def replace_image(self, old_image: Image, new_image: Image) -> None:
        """Make the sources that annotate `old_image` annotate `new_image`."""
        for cover in self:
            cover.sources = [
                replace(source, image=new_image) if source.image is old_image else source
                for source in cover.sources
            ]

    def drop_sources(self, predicate: Callable[[SampleSource], bool]) -> None:
        """Remove the sources for which `predicate` is true."""
        for cover in self:
            cover.sources = [source for source in cover.sources if not predicate(source)]


def to_hex_colour(colour: ColourLike) -> str:
    """Convert any colour that napari accepts to "#rrggbb"."""
    try:
        rgb = transform_color(colour)[0, :3]
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{colour!r} is not a colour. Give a name or #rrggbb.") from error
    return "#" + bytes(round(255 * float(component)) for component in rgb).hex()


def find_label_values(layer: Labels) -> list[int]:
    """Return the positive labels of `layer`. For a tiled map, return those of its legend."""
    if paint_window := get_paint_window(layer):
        if paint_window.under is None:
            return list(paint_window.paint.count_pixels())
        return list(plugin_layers.get_legend(layer))
    data = get_full_data(layer)
    tiles = (np.asarray(data[window]) for window in iter_tiles(data.shape))
    return sorted({int(value) for tile in tiles for value in np.unique(tile[tile > 0])})
