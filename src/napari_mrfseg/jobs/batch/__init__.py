"""Segmentation of many image files with one model."""
