"""The only home of napari, magicgui and Qt."""
