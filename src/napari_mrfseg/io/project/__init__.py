"""The `.mrfseg` file: a model, its classes and settings, and images with their annotations."""

from napari_mrfseg.io.project.links import FileReference
from napari_mrfseg.io.project.loading import load_model, load_project
from napari_mrfseg.io.project.schema import (
    FORMAT_VERSION,
    PROJECT_SUFFIX,
    Project,
    SavedAreaOfInterest,
    SavedImage,
    TrainingSample,
)

__all__ = [
    "FORMAT_VERSION",
    "PROJECT_SUFFIX",
    "FileReference",
    "Project",
    "SavedAreaOfInterest",
    "SavedImage",
    "TrainingSample",
    "load_model",
    "load_project",
]
