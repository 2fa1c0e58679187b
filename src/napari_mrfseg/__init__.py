"""Map land cover on airphotos from a few painted strokes, with Markov random fields."""

# Each name loads on first use, so that importing the package loads neither numba nor Qt.
lazy from napari_mrfseg.analysis.zonal_statistics import measure_cover
lazy from napari_mrfseg.assessment.api import assess
lazy from napari_mrfseg.assessment.check_file import load_check, save_check
lazy from napari_mrfseg.assessment.report.html import write_report
lazy from napari_mrfseg.assessment.sampling import draw_check
lazy from napari_mrfseg.errors import InputError
lazy from napari_mrfseg.fields.field import Field
lazy from napari_mrfseg.fields.synthesis import draw
lazy from napari_mrfseg.gui.survey.controller import survey
lazy from napari_mrfseg.gui.workspace import workspace
lazy from napari_mrfseg.inference.active_learning import (
    suggest_samples,
    suspect_strokes,
    unknown_ground,
)
lazy from napari_mrfseg.inference.api import iter_segment, learn, segment
lazy from napari_mrfseg.inference.result import Result
lazy from napari_mrfseg.inference.sampling import compose, draw_posterior, synthesize
lazy from napari_mrfseg.io.maps import Map
lazy from napari_mrfseg.io.project import load_model, load_project
lazy from napari_mrfseg.io.rasters.raster import Raster
lazy from napari_mrfseg.io.samples import read_samples
lazy from napari_mrfseg.jobs.api import learn_large, segment_large
lazy from napari_mrfseg.jobs.batch.api import segment_folder
lazy from napari_mrfseg.preprocessing.resolution import suggest_reduction
lazy from napari_mrfseg.segmentation.model import Model
lazy from napari_mrfseg.segmentation.model_editing import add_textures, remove_texture
lazy from napari_mrfseg.segmentation.settings import Settings
lazy from napari_mrfseg.similarity.api import clique_moments, texture_distances

__all__ = [
    "Field",
    "InputError",
    "Map",
    "Model",
    "Raster",
    "Result",
    "Settings",
    "add_textures",
    "assess",
    "clique_moments",
    "compose",
    "draw",
    "draw_check",
    "draw_posterior",
    "iter_segment",
    "learn",
    "learn_large",
    "load_check",
    "load_model",
    "load_project",
    "measure_cover",
    "read_samples",
    "remove_texture",
    "save_check",
    "segment",
    "segment_folder",
    "segment_large",
    "suggest_reduction",
    "suggest_samples",
    "survey",
    "suspect_strokes",
    "synthesize",
    "texture_distances",
    "unknown_ground",
    "workspace",
    "write_report",
]
