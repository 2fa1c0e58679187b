import pytest

import napari_mrfseg as mrf
from napari_mrfseg.gui.accuracy import autosave
from napari_mrfseg.gui.accuracy.controller import get_accuracy_controller


@pytest.fixture(autouse=True)
def autosave_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "get_recovery_directory", lambda: tmp_path / "checks")
    return tmp_path / "checks"


@pytest.fixture
def create_controller(scene):
    """Return a function that gives a viewer a map of `scene`, and returns the viewer's controller.

    The map is the result of a run if `run` is true. Otherwise it is the truth, which is faster.
    """

    def create(viewer, *, run):
        transform = {"scale": (2, 2), "translate": (10, 30)}
        viewer.add_image(scene.image, **transform)
        workspace = mrf.workspace(viewer)
        workspace.add_classes(viewer.add_labels(scene.strokes.copy(), name="Paint", **transform))
        controller = get_accuracy_controller(viewer)
        if run:
            workspace.run()
            workspace.wait()
        else:
            controller.map_layer = viewer.add_labels(scene.truth.copy(), name="Map", **transform)
        return controller

    return create


@pytest.fixture
def answer_points(scene):
    """Return a function that answers the next `count` points correctly."""

    def answer(controller, count):
        for _ in range(count):
            point = controller.sample.points[controller.point_index]
            controller.answer_point(scene.truth[*point])

    return answer
