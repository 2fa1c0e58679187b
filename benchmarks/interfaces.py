"""Each feature as the console, the command line and the docks offer it.

A `prepare_*` method runs a feature's prerequisites, and returns the callable or the command-line
arguments to measure.
"""

from functools import cached_property, partial

import numpy as np
from measure import MRFSEG_COMMAND, measure_call, measure_process
from PIL import Image
from workloads import REGION_SIZE
lazy import napari
lazy from qtpy.QtWidgets import QApplication

import napari_mrfseg as mrf
lazy from napari_mrfseg.gui.segment.suggestions import SuggestionController
lazy from napari_mrfseg.gui.similarity.controller import SimilarityController
lazy from napari_mrfseg.gui.workspace.synthesis import start_texture_preview

DEFAULT_SETTINGS = {"method": "evidence", "sweeps": None}
PAPER_SETTINGS = {"method": "paper", "sweeps": 8}  # a fixed count makes image sizes comparable
OUTPUT_SUFFIXES = {
    "labels": ".tif",
    "confidence": ".tif",
    "probabilities": ".tif",
    "polygons": ".gpkg",
    "picture": ".png",
    "areas": ".csv",
}
THOROUGH_SYNTHESIS = "synthesis, thorough"
FEATURES = {  # the method that prepares each, and its keyword arguments
    "read": ("prepare_read", {}),
    "learn": ("prepare_training", {}),
    "segment": ("prepare_segmentation", {}),
    "segment, paper, 8 sweeps": ("prepare_segmentation", PAPER_SETTINGS),
    "suggestions": ("prepare_suggestions", {}),
    **{f"export {kind}": ("prepare_export", {"kind": kind}) for kind in OUTPUT_SUFFIXES},
    "save": ("prepare_save", {}),
    "load": ("prepare_load", {}),
    "synthesis": ("prepare_synthesis", {"thorough": False}),
    THOROUGH_SYNTHESIS: ("prepare_synthesis", {"thorough": True}),
    "similarity": ("prepare_similarity", {}),
    "heat map": ("prepare_heat_map", {}),
}


class Interface:
    def __init__(self, workload, directory):
        self.workload = workload
        self.directory = directory
        self.image_path = directory / "image.tif"
        self.strokes_path = directory / "strokes.png"
        self.regions_path = directory / "regions.tif"
        self.project_path = directory / f"{type(self).__name__}.mrfseg"

    def measure(self, feature):
        """Return the `Measurement` of `feature`, or None if this interface does not offer it."""
        method_name, keywords = FEATURES[feature]
        if not hasattr(self, method_name):
            return None
        task = getattr(self, method_name)(**keywords)
        return None if task is None else self._measure_task(task)

    def close(self):
        pass

    def _measure_task(self, task):
        return measure_call(task)

    def _get_output_path(self, kind):
        return self.directory / f"{type(self).__name__}-{kind}{OUTPUT_SUFFIXES[kind]}"


class Console(Interface):
    @cached_property
    def _image(self):
        return self.prepare_read()()

    @cached_property
    def _annotations(self):
        return np.array(Image.open(self.strokes_path))

    @cached_property
    def _model(self):
        return self.prepare_training()()

    @cached_property
    def _result(self):
        return self.prepare_segmentation()()

    def prepare_read(self):
        return lambda: mrf.Raster(self.image_path).read()[0]

    def prepare_training(self):
        return partial(mrf.learn, self._image, self._annotations)

    def prepare_segmentation(self, **settings):
        segment = partial(mrf.segment, self._image, self._model, samples=self._annotations)

        def compute_result():
            result = segment(**settings)
            _ = result.labels, result.confidence  # computed on first access
            return result

        return compute_result

    def prepare_suggestions(self):
        return partial(mrf.suggest_samples, self._result)

    def prepare_export(self, kind):
        label_map = mrf.Map.of(self._result, None, mrf.Raster(self.image_path).place)
        return partial(label_map.write, self._get_output_path(kind), kind)

    def prepare_save(self):
        return partial(self._model.save, self.project_path)

    def prepare_load(self):
        self._model.save(self.project_path)
        return partial(mrf.load_model, self.project_path)

    def prepare_synthesis(self, thorough):
        size = self.workload.size // 4
        return partial(mrf.synthesize, self._model, 1, (size, size), thorough=thorough)

    def prepare_similarity(self):
        regions = mrf.Raster(self.regions_path).first_band[:]
        return partial(mrf.texture_distances, self._image, regions)


class CommandLine(Interface):
    """An export is the whole command that segments with a saved model and also writes that file."""

    def prepare_training(self):
        return ["learn", self.image_path, "--samples", self.strokes_path, "-o", self.project_path]

    def prepare_segmentation(self, **settings):
        if not self.project_path.exists():
            self._measure_task(self.prepare_training())
        inputs = [self.image_path, "--model", self.project_path]
        options = [f"--{name}={value}" for name, value in settings.items()]
        return ["segment", *inputs, "-o", self._get_output_path("labels"), *options]

    def prepare_export(self, kind):
        if kind == "labels":  # every segmentation writes them
            return None
        return [*self.prepare_segmentation(), f"--{kind}", self._get_output_path(kind)]

    def prepare_similarity(self):
        output_path = self.directory / "similarity.csv"
        return ["similarity", self.image_path, self.regions_path, "-o", output_path]

    def _measure_task(self, task):
        return measure_process(*MRFSEG_COMMAND, *task, "--overwrite")


class Docks(Interface):
    """What the buttons call, in a real window with the docks open, until the result is drawn."""

    viewer = None  # shared by all workloads

    def __init__(self, workload, directory):
        super().__init__(workload, directory)
        if Docks.viewer is None:
            Docks.viewer = napari.Viewer()
            for title in ("Textures", "Segment"):
                self.viewer.window.add_plugin_dock_widget("napari-mrfseg", title)
        self.workspace = mrf.workspace(self.viewer)
        self._has_default_map = False
        self._suggestions = None
        self._similarity = None

    def close(self):
        if self._suggestions is not None:
            self._suggestions.set_enabled(False)
        if self._similarity is not None:
            self._similarity.close()
        self._has_default_map = False
        self._suggestions = None
        self._similarity = None
        # napari 0.10 frees a layer in whichever OpenGL context is current, and can crash later.
        self.viewer.window._qt_viewer.canvas.native.makeCurrent()
        self.viewer.layers.clear()
        self.workspace.new()

    def prepare_read(self):
        return self._make_blocking(
            partial(self.viewer.open, self.image_path, plugin="napari-mrfseg")
        )

    def prepare_training(self):
        self._ensure_annotations()
        return self._make_blocking(self.workspace.learn)

    def prepare_segmentation(self, **settings):
        self._ensure_model()
        self._has_default_map = not settings
        self.workspace.configure(**(settings or DEFAULT_SETTINGS))
        return self._make_blocking(self.workspace.run)

    def prepare_suggestions(self):
        self._ensure_default_map()
        self._suggestions = SuggestionController(self.viewer)
        return self._make_blocking(partial(self._suggestions.set_enabled, True), self._suggestions)

    def prepare_export(self, kind):
        self._ensure_default_map()
        path = self._get_output_path(kind)
        return self._make_blocking(partial(self.workspace.export, path, kind))

    def prepare_save(self):
        self._ensure_model()
        return self._make_blocking(partial(self.workspace.save, self.project_path))

    def prepare_load(self):
        self.prepare_save()()
        self.close()
        return self._make_blocking(partial(self.workspace.open, self.project_path))

    def prepare_synthesis(self, thorough):
        self._ensure_model()
        start_preview = partial(
            start_texture_preview,
            self.workspace.state,
            1,
            thorough=thorough,
            seed=0,
            on_preview=lambda _: None,
        )
        return self._make_blocking(start_preview)

    def prepare_similarity(self):
        self._ensure_annotations()
        square = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * REGION_SIZE
        shapes = [square + origin for origin in self.workload.get_region_origins()]
        self.viewer.add_shapes(shapes, affine=self.workspace.image.affine)

        def compare_regions():
            self._similarity = SimilarityController(self.viewer)
            self._make_blocking(partial(self._similarity.select_reference, 0), self._similarity)()

        return compare_regions

    def prepare_heat_map(self):
        if self._similarity is None:
            self.prepare_similarity()()
        return self._make_blocking(self._similarity.compute_heat_map, self._similarity)

    def _make_blocking(self, start_task, controller=None):
        """Wrap `start_task` so that it waits for `controller`, or the workspace, and redraws."""

        def run_task():
            start_task()
            (controller or self.workspace).wait()
            QApplication.processEvents()

        return run_task

    def _ensure_annotations(self):
        if not self.viewer.layers:
            self.prepare_read()()
        if not self.workspace.classes:
            self._make_blocking(partial(self.workspace.import_samples, self.strokes_path))()

    def _ensure_model(self):
        if self.workspace.model is None:
            self.prepare_training()()

    def _ensure_default_map(self):
        if not self._has_default_map:
            self.prepare_segmentation()()


INTERFACES = {"console": Console, "command line": CommandLine, "docks": Docks}
