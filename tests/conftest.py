import npe2
import pytest
import scenes
from napari.components import ViewerModel

import napari_mrfseg as mrf


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a module's tests in one process, and all GUI tests too, which share the focus."""
    for item in items:
        module_path = item.nodeid.partition("::")[0]
        is_gui_test = module_path.startswith("tests/gui/")
        item.add_marker(pytest.mark.xdist_group("gui" if is_gui_test else module_path))


@pytest.fixture(autouse=True)
def recovery_directory(tmp_path_factory, monkeypatch):
    """Keep the tests' recovery files out of the user's data directory."""
    monkeypatch.setenv("MRFSEG_RECOVERY", str(directory := tmp_path_factory.mktemp("recovery")))
    return directory


@pytest.fixture
def scene():
    return scenes.create_two_textures()


@pytest.fixture(scope="session")
def model():
    image, _, strokes = scenes.create_two_textures()
    return mrf.learn(image, strokes)


@pytest.fixture
def viewer():
    """Create a viewer with no window."""
    npe2.PluginManager.instance().discover()
    viewer = ViewerModel()
    yield viewer
    viewer.layers.clear()
