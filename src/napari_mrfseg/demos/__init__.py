"""Sample data, and the experiments of the papers."""
