"""The model, its training, and its unary potentials."""
