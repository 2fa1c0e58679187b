import numpy as np
import pytest
import scenes
from geofiles import write_raster
from PIL import Image


@pytest.fixture
def stripes(tmp_path, monkeypatch):
    """Write photo.tif, with five rows of nodata, and strokes.png to a new working directory."""
    monkeypatch.chdir(tmp_path)
    scene = scenes.create_coloured_stripes()
    scene.image[:5] = 0
    write_raster("photo.tif", scene.image, nodata=0)
    Image.fromarray(scene.strokes.astype(np.uint8)).save("strokes.png")
    return scene
