"""Statistics of finished maps."""
