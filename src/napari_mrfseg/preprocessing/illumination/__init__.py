"""Matching an image's bit depth, exposure and grain to a model."""
