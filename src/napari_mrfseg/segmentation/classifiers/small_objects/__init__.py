"""Classes that occur as small objects or thin lines."""
