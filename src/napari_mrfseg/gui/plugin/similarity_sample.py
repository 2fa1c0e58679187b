"""The sample of File > Open Sample that repeats the clique-length paper's experiment."""

lazy from napari.types import FullLayerData

from napari_mrfseg.demos import families


def create_texture_families() -> list[FullLayerData]:
    """Return an image of thirty textures, and a rectangle around each."""
    sheet = families.create_sheet()
    shape_options = {
        "name": "Texture shapes",
        "shape_type": "rectangle",
        "face_color": "transparent",
        "edge_color": "#56b4e9",
        "edge_width": 2,
        "features": {"family": sheet.families},
        "feature_defaults": {"family": ""},
    }
    return [
        (sheet.image, {"name": "Texture families"}, "image"),
        (sheet.boxes, shape_options, "shapes"),
    ]
