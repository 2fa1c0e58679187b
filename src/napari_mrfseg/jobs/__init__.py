"""Tiled segmentation of images that are larger than memory, and batches of image files."""
