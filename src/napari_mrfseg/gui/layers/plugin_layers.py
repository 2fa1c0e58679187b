"""What all of the plugin's layers have in common: a tag, a transform and class colours."""

from uuid import UUID

from napari.components import ViewerModel
from napari.layers import Labels, Layer
from napari.utils import DirectLabelColormap

from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.images.layer_tags import TAG_KEY, LayerTag, read_tag
from napari_mrfseg.images.layers import get_world_transform
from napari_mrfseg.legend import Legend

TRANSFORM_ATTRIBUTES = ("scale", "translate", "rotate", "shear", "affine", "units")

type LayerOptions = dict[str, object]  # keywords of a layer's constructor


def create_metadata(
    role: str,
    *,
    image_id: UUID | None = None,
    by_affine: bool = False,
    legend: Legend | None = None,
    pending: object | None = None,
) -> dict[str, LayerTag]:
    """Create the metadata of a plugin layer. The arguments are the fields of `LayerTag`."""
    tag = LayerTag(
        role=role,
        image_id=image_id,
        by_affine=by_affine,
        legend=dict(legend or {}),
        pending=pending,
    )
    return {TAG_KEY: tag}


def get_tag(layer: Layer) -> LayerTag:
    """Return the layer's tag, or an empty tag for a layer of the user's."""
    return read_tag(layer.metadata)


def get_role(layer: Layer) -> str | None:
    """Return the purpose of a plugin layer, or None for a layer of the user's."""
    return get_tag(layer).role


def get_legend(layer: Layer) -> Legend:
    """Return the name and colour of each label value that the layer declares."""
    return get_tag(layer).legend


def set_legend(layer: Labels, legend: Legend) -> None:
    """Give a plugin layer the names and colours of `legend`."""
    tag = get_tag(layer)
    if tag.legend != legend:
        tag.legend = dict(legend)
        _set_attributes(layer, get_style_options(legend))


def assign_to_image(layer: Layer, image: Layer, georeference: Georeference) -> None:
    """Record in a plugin layer's tag that it overlays `image`, which has `georeference`."""
    tag = get_tag(layer)
    tag.image_id = image.unique_id
    tag.georeference = georeference


def get_transform_options(image: Layer) -> LayerOptions:
    """Return the options that put a layer exactly over `image`."""
    options = {name: getattr(image, name) for name in TRANSFORM_ATTRIBUTES}
    return options | {"affine": image.affine.affine_matrix.copy()}


def get_affine_options(image: Layer) -> LayerOptions:
    """Return the options that make a layer's `scale` and `translate` count pixels of `image`."""
    return {"affine": get_world_transform(image), "units": image.units}


def copy_transform(layer: Layer, image: Layer) -> None:
    """Move `layer` over `image`. A layer that shows a window keeps its `scale` and `translate`."""
    get_options = get_affine_options if get_tag(layer).by_affine else get_transform_options
    _set_attributes(layer, get_options(image))


def get_style_options(legend: Legend) -> LayerOptions:
    """Return the options that give a Labels layer the classes' colours, and names on hover."""
    colours: dict[int | None, str] = {class_id: entry.colour for class_id, entry in legend.items()}
    return {
        "colormap": DirectLabelColormap(color_dict={None: "gray", 0: "transparent", **colours}),
        # Without an index column, napari would match the rows by position.
        "features": {"index": list(legend), "class": [entry.name for entry in legend.values()]},
    }


def insert_above(viewer: ViewerModel, layer: Layer, lower_layer: Layer) -> None:
    """Add `layer` directly above `lower_layer`, without changing the selection or the camera."""
    selected_layers = set(viewer.layers.selection)
    active_layer = viewer.layers.selection.active
    viewer.layers.insert(viewer.layers.index(lower_layer) + 1, layer)
    viewer.layers.selection = selected_layers
    if active_layer is not None:
        viewer.layers.selection.active = active_layer


def _set_attributes(layer: Layer, options: LayerOptions) -> None:
    for name, value in options.items():
        setattr(layer, name, value)
