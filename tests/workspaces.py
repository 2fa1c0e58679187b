"""Blocking calls to a workspace, and the data that its tests share."""

import numpy as np
import scenes

import napari_mrfseg as mrf
from napari_mrfseg.gui.layers.viewport import snapshot_full_layer

PLUGIN = "napari-mrfseg"
SCENE = scenes.create_two_textures()
OTHER_IMAGE = scenes.create_two_textures(seed=1).image
SQUARE = np.s_[20:40, 55:75]  # crosses the boundary between the two classes of SCENE
SQUARE_VERTICES = [[20, 55], [20, 74], [39, 74], [39, 55]]
STRIPES = scenes.create_coloured_stripes()


def run_segmentation(workspace, **settings):
    workspace.run(**settings)
    return workspace.wait()


def run_whole_image(workspace):
    workspace.large.run_whole()
    workspace.wait()
    return workspace.large.result


def save_project(workspace, path="work.mrfseg"):
    workspace.save(path)
    workspace.wait()
    return mrf.load_project(path)


def export_map(workspace, path):
    workspace.export(path)
    workspace.wait()
    return path


def read_first_band(path):
    return mrf.Raster(path).first_band[:]


def get_layer_names(viewer):
    return [layer.name for layer in viewer.layers]


def get_strokes(viewer):
    """Return the Strokes layer's full array, even if the layer holds only a window of it."""
    return np.asarray(snapshot_full_layer(viewer.layers["Strokes"]).data)


def get_corrections(workspace):
    """Return the corrected label plus 1 at each corrected pixel, and 0 elsewhere."""
    return np.asarray(workspace.state.get_image_state().get_corrections().encoded_labels)


def move_camera(workspace, position, zoom):
    """Centre the viewport on `position` of the image, and update the windowed layers."""
    camera = workspace.viewer.scene.camera
    camera.center = tuple(workspace.image.data_to_world(position))
    camera.zoom = zoom
    for viewport in workspace.viewports.values():
        viewport.follow_camera()


def paint_dab(workspace, layer, position, label):
    layer.paint(layer.world_to_data(workspace.image.data_to_world(position)), label)


def add_painted_classes(viewer, positions):
    """Add a class for each item of `positions`, with one dab of the brush there."""
    workspace = mrf.workspace(viewer)
    for class_id, position in positions.items():
        move_camera(workspace, position, zoom=6)
        layer = workspace.paint(workspace.add_class().class_id)
        move_camera(workspace, position, zoom=6)
        layer.brush_size = 60
        paint_dab(workspace, layer, position, class_id)
    return workspace
