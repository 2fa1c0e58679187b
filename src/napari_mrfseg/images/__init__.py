"""User input as validated images."""
