import npe2
import pytest
from qtpy.QtWidgets import QVBoxLayout, QWidget


@pytest.fixture
def window(make_napari_viewer, npe2pm):
    """Return a viewer with a window, in which the plugin is registered through its manifest."""
    npe2pm.register(npe2.PluginManifest.from_distribution("napari-mrfseg"))
    return make_napari_viewer(show=True)


@pytest.fixture
def open_dock(window):
    """Return a function that opens a dock in `window` by its title."""
    return lambda title: window.window.add_plugin_dock_widget("napari-mrfseg", title)[1]


@pytest.fixture
def create_dock(viewer, qtbot):
    """Return a function that shows a dock of `viewer`. It is faster than `open_dock`."""
    container = QWidget()
    qtbot.addWidget(container)
    layout = QVBoxLayout(container)
    container.show()

    def create(dock_type):
        dock = dock_type(viewer)
        layout.addWidget(dock)
        dock.show()
        docks.append(dock)
        return dock

    docks = []
    yield create
    for dock in docks:
        dock.on_close()


@pytest.fixture(autouse=True)
def tiles_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MRFSEG_TILES", str(tmp_path / "tiles"))
    return tmp_path / "tiles"
