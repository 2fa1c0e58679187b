"""Viewer key bindings that are added and removed as a group."""

from collections.abc import Callable

from napari.components import ViewerModel
from napari.utils.key_bindings import coerce_keybinding

type KeyCallback = Callable[[ViewerModel], object]


class KeyBindings:
    """A set of keys and their commands.

    Parameters
    ----------
    override : bool
        Whether `bind` replaces a binding that the viewer has already. `unbind` restores it.
    """

    def __init__(self, *, override: bool) -> None:
        self._override = override
        self._callbacks: dict[str, KeyCallback] = {}
        self._previous_callbacks: dict[str, KeyCallback | None] = {}

    def add(self, key: str, command: Callable[[], object]) -> None:
        """Register `command` for `key`, such as "Shift+R". It takes effect at `bind`."""
        self._callbacks[key] = lambda _viewer: command()

    def bind(self, viewer: ViewerModel) -> None:
        """Add the keys to the keymap of `viewer`."""
        for key, callback in self._callbacks.items():
            current = viewer.keymap.get(coerce_keybinding(key))
            if current is None or (self._override and current is not callback):
                self._previous_callbacks[key] = current
                viewer.bind_key(key, callback, overwrite=True)

    def unbind(self, viewer: ViewerModel) -> None:
        """Undo `bind`, except for keys that have been rebound since."""
        for key, callback in self._callbacks.items():
            if viewer.keymap.get(coerce_keybinding(key)) is callback:
                viewer.bind_key(key, self._previous_callbacks[key], overwrite=True)
