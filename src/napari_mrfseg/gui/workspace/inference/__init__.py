"""Running inference from the workspace, and showing its results."""
