"""The contributions that the plugin manifest names, other than docks."""

PLUGIN_NAME = "napari-mrfseg"
