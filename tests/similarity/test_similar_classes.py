import numpy as np
import pytest

from napari_mrfseg.similarity.similar_classes import find_similar_classes


@pytest.mark.parametrize("stroke_width", [1, 7])
def test_only_classes_on_same_texture_and_colour_are_similar(image, stroke_width):
    def create_windows(pixels, col):
        annotated = np.zeros(image.shape, bool)
        annotated[5:120, col : col + stroke_width] = True
        return [(pixels[..., None], np.ones_like(annotated), annotated)]

    classes = {
        "horizontal": create_windows(image, 15),
        "also horizontal": create_windows(image, 45),
        "vertical": create_windows(image, 90),
        "isotropic": create_windows(image, 160),
        "brighter": create_windows(image + 70.0, 45),
        "unannotated": [],
    }
    assert find_similar_classes(classes) == [("horizontal", "also horizontal")]
