"""Per-cell texture features."""
