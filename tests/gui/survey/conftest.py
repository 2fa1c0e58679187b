from pathlib import Path

import numpy as np
import pytest
import scenes
from geofiles import UTM_TRANSFORM, write_raster
from rasterio.transform import Affine


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """Write five frames to "scans", in a new working directory. The last is truncated."""
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    scene = scenes.create_coloured_stripes()
    for index in range(5):
        transform = UTM_TRANSFORM @ Affine.translation(100 * index, 0)
        write_raster(f"scans/f{index}.tif", np.roll(scene.image, index, 0), transform)
    truncated_path = Path("scans/f4.tif")
    truncated_path.write_bytes(truncated_path.read_bytes()[:9000])
    return scene


@pytest.fixture
def annotate():
    """Return a function that paints the pixels of `class_ids` in `strokes` on the open frame."""

    def annotate_frame(workspace, strokes, class_ids):
        for class_id in class_ids:
            if class_id not in workspace.classes:
                workspace.add_class(class_id=class_id)
            workspace.paint(class_id).data_setitem(np.nonzero(strokes == class_id), class_id)

    return annotate_frame
