"""Saving the workspace, and restoring it."""
