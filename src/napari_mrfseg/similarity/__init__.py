"""Distances between textures, computed from their clique lengths."""
