"""The border of a scanned film frame."""
