"""Background tasks and deferred calls."""
