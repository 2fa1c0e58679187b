"""Write the `version-2.mrfseg` fixture. Never run it with code that writes a later version."""

from pathlib import Path

import numpy as np
from napari.components import ViewerModel

import napari_mrfseg as mrf
from napari_mrfseg.io.project import FORMAT_VERSION


def write_project(path):
    rng = np.random.default_rng(0)
    truth = np.broadcast_to(1 + (np.arange(64) >= 32), (64, 64))
    strokes = np.zeros(truth.shape, np.uint8)
    for top in range(2, 64, 16):
        strokes[top : top + 3, 6:12] = 1
        strokes[top : top + 3, 52:58] = 2
    viewer = ViewerModel()
    photo = viewer.add_image((80 * truth + rng.normal(0, 8, truth.shape)).astype(np.uint8))
    workspace = mrf.workspace(viewer)
    workspace.add_classes(strokes_layer := viewer.add_labels(strokes))
    height = viewer.add_image(rng.integers(0, 9, truth.shape, np.uint8), name="height")
    prior = viewer.add_image(np.full(truth.shape, 0.5, np.float32), name="prior")
    workspace.image = photo
    workspace.use_bands(None, [height])
    workspace.set_prior(prior, 1)
    workspace.frame_outline = [(0, 0), (0, 63), (63, 63), (63, 0)]
    workspace.run()
    workspace.wait()
    strokes_layer.data_setitem(tuple(np.mgrid[40:44, 20:28].reshape(2, -1)), 2)
    workspace.run()
    workspace.wait()
    workspace.editor.fill((10, 20), 2)
    workspace.editor.lock(np.s_[56:, :8])
    workspace.save(path)
    workspace.wait()


if __name__ == "__main__":
    assert FORMAT_VERSION == 2
    write_project(Path(__file__).with_name("version-2.mrfseg"))
