"""The classifiers that are trained beside the fields."""
