"""The unary potentials of the label field, and their calibration."""
