"""From an image to a scene: scan border, illumination and pixel size."""
