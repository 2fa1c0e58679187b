import pytest
from napari.utils.key_bindings import coerce_keybinding

from napari_mrfseg.gui.widgets.key_bindings import KeyBindings

KEY = "Shift+R"


def press_key(viewer):
    return viewer.keymap[coerce_keybinding(KEY)](viewer)


def bind_plugin_key(viewer, *, override):
    bindings = KeyBindings(override=override)
    bindings.add(KEY, lambda: "plugin")
    bindings.bind(viewer)
    return bindings


@pytest.mark.parametrize("override", [False, True])
def test_unbind_frees_a_key_that_was_bound_twice(viewer, override):
    bindings = bind_plugin_key(viewer, override=override)
    bindings.bind(viewer)
    assert press_key(viewer) == "plugin"
    bindings.unbind(viewer)
    assert not viewer.keymap


@pytest.mark.parametrize(("override", "expected"), [(False, "user"), (True, "plugin")])
def test_existing_binding_is_replaced_only_with_override(viewer, override, expected):
    viewer.bind_key(KEY, lambda _viewer: "user")
    bindings = bind_plugin_key(viewer, override=override)
    assert press_key(viewer) == expected
    bindings.unbind(viewer)
    assert press_key(viewer) == "user"


def test_unbind_keeps_a_later_binding(viewer):
    bindings = bind_plugin_key(viewer, override=True)
    viewer.bind_key(KEY, lambda _viewer: "user", overwrite=True)
    bindings.unbind(viewer)
    assert press_key(viewer) == "user"
