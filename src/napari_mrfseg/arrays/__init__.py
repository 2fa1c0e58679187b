"""Window arithmetic, lazy and sparse arrays, interpolation, and filters on cells."""
