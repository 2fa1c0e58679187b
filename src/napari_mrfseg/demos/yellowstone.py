"""The sample airphoto. Its credits are in `sample_data/README.md`."""

from importlib.resources import files

import numpy as np
from PIL import Image

from napari_mrfseg._typing import Bytes
from napari_mrfseg.legend import LegendEntry

LEGEND = {
    1: LegendEntry("Sagebrush", "#cc79a7"),
    2: LegendEntry("Meadow", "#f0e442"),
    3: LegendEntry("Conifer", "#009e73"),
    4: LegendEntry("Shadow", "#0072b2"),
}


def load() -> tuple[Bytes, Bytes]:
    """Load the sample airphoto and its model-labelled strokes.

    Returns
    -------
    photo : uint8 array of shape (rows, cols, 3)
    strokes : uint8 array of shape (rows, cols)
        The class IDs of `LEGEND`, with 0 where unannotated.

    Examples
    --------
    >>> photo, strokes = load()
    >>> np.unique(strokes).tolist()
    [0, 1, 2, 3, 4]
    """
    return _read_image("yellowstone.jpg"), _read_image("yellowstone-strokes.png")


def _read_image(name: str) -> Bytes:
    with (files("napari_mrfseg_sample_data") / name).open("rb") as file:
        return np.array(Image.open(file))
