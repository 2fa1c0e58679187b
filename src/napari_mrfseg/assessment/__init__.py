"""Accuracy assessment of a map."""
