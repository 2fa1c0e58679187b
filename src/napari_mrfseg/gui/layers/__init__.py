"""The napari layers that show results."""
