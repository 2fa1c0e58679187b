"""The state and commands behind the Accuracy dock. It uses no widgets, and outlives the dock."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_mrfseg._typing import PathLike
from napari_mrfseg.assessment.api import compare_with_reference
from napari_mrfseg.assessment.assessed_map import AssessedMap
from napari_mrfseg.assessment.check_file import load_check, save_check
from napari_mrfseg.assessment.estimators import estimate_accuracy, validate_sample_shape
from napari_mrfseg.assessment.input_files import read_reference
from napari_mrfseg.assessment.reference import get_file_legend
from napari_mrfseg.assessment.report.html import write_report
from napari_mrfseg.assessment.result import Assessment
from napari_mrfseg.assessment.sampling import (
    DEFAULT_POINT_COUNT,
    OTHER_CLASS,
    SKIPPED,
    UNANSWERED,
    ValidationSample,
    draw_stratified_sample,
)
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.accuracy import autosave, inputs
from napari_mrfseg.gui.accuracy.labelling import (
    BACK_KEY,
    CLASS_KEYS,
    OTHER_KEY,
    SKIP_KEY,
    PointLabeller,
)
from napari_mrfseg.gui.accuracy.map_tracking import ASSESSMENT_TASK, MapTracker
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.viewport import get_paint_window
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.workspace import Workspace, workspace
from napari_mrfseg.legend import LegendEntry, select_entries
from napari_mrfseg.progress import ProgressCallback

SAMPLE_SEED = 0


def get_accuracy_controller(viewer: ViewerModel) -> AccuracyController:
    """Return the controller of this viewer's Accuracy dock."""
    return workspace(viewer).get_controller(AccuracyController)


class AccuracyController(MapTracker):
    """Assesses a map against a reference, or from a validation sample that the user labels.

    Commands that read the map run in the background: `wait` blocks until they end.

    Attributes
    ----------
    point_index : int
        The index in `sample` of the displayed point.
    answer_legend : dict of int to LegendEntry
        The classes that can be answered, in the order of `CLASS_KEYS`. It is fixed when labelling
        starts.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.point_index = 0
        self.answer_legend: dict[int, LegendEntry] = {}
        self._labeller: PointLabeller | None = None
        super().__init__(workspace)

    @property
    def is_labelling(self) -> bool:
        """Whether the viewer is showing a point of `sample`."""
        return self._labeller is not None

    def compare(self, reference: Layer | str, field: str | None = None) -> None:
        """Start comparing the map with a Labels, Shapes or Points layer.

        `field` names the feature that holds the class of each shape or point.
        """
        reference_layer = self._workspace.get_layer(reference)
        if reference_layer is self._map_layer:
            raise InputError("The reference is the map itself. Select another layer.")
        assessed_map = self._create_assessed_map()
        inputs.validate_reference_position(self._workspace, self._map_layer, reference_layer)
        aligned = assessed_map.align(inputs.get_full_layer(reference_layer), "reference", field)
        self._start_assessment(partial(compare_with_reference, assessed_map, aligned))

    def compare_file(
        self, path: PathLike, field: str | None = None, layer: str | None = None
    ) -> None:
        """Start comparing the map with a file of labels, polygons or points.

        `field` holds the class, and `layer` names one of several layers in the file.
        """
        assessed_map = self._create_assessed_map()
        georeference = inputs.get_map_georeference(self._workspace, self._map_layer)

        def read_and_compare(progress: ProgressCallback) -> Assessment:
            reference = read_reference(path, assessed_map, georeference, field=field, layer=layer)
            return compare_with_reference(assessed_map, reference, progress)

        self._start_assessment(read_and_compare)

    def draw_sample(self, point_count: int = DEFAULT_POINT_COUNT) -> None:
        """Start drawing a validation sample, and then labelling it. Earlier answers are kept."""
        assessed_map = self._create_assessed_map()
        previous_sample = self.sample
        sample_key = self._sample_key
        self.pause_labelling()

        def use_sample(sample: ValidationSample) -> None:
            if previous_sample:
                sample.copy_answers(previous_sample)
            autosave.restore_answers(sample)
            self._samples[sample_key] = sample
            self.has_map_changed = False
            self.assessment = None
            self.resume_labelling()

        def draw_points(task: BackgroundTask) -> None:
            sample = draw_stratified_sample(
                assessed_map, point_count, seed=SAMPLE_SEED, progress=task.report_progress
            )
            task.report_progress("", 1)
            task.post_callback("sample", partial(use_sample, sample))

        self._start_task(ASSESSMENT_TASK, draw_points)

    def resume_labelling(self) -> None:
        """Show the first unanswered point, or else the first skipped point."""
        sample = self._require_sample()
        self.pause_labelling()
        if self.status.error:  # such as "too few answers", which labelling resolves
            self.set_status("")
        self.answer_legend = self._select_answer_legend(sample)
        commands: dict[str, Callable[[], None]] = {
            BACK_KEY: self.show_previous_point,
            SKIP_KEY: self.skip_point,
            OTHER_KEY: partial(self.answer_point, OTHER_CLASS),
        }
        for key, class_id in zip(CLASS_KEYS, self.answer_legend, strict=False):
            commands[key] = partial(self.answer_point, class_id)
        map_layer = self._require_map_layer()
        self._labeller = PointLabeller(
            self._workspace.viewer,
            self._image if get_paint_window(map_layer) else map_layer,
            commands=commands,
            on_interrupted=self.pause_labelling,
        )
        priorities = 2 * (sample.answers == UNANSWERED) + (sample.answers == SKIPPED)
        self._show_point(int(np.argmax(priorities)))

    def pause_labelling(self) -> None:
        """Restore the viewer. The answers are kept."""
        if labeller := self._labeller:
            self._labeller = None
            labeller.close()
            self.changed.emit()

    def answer_point(self, class_id: int) -> None:
        """Record the displayed point's class, `OTHER_CLASS` or `SKIPPED`, and advance."""
        sample = self._require_sample()
        if not self.is_labelling or class_id not in (*self.answer_legend, OTHER_CLASS, SKIPPED):
            raise InputError(
                f"Cannot answer with class_id {class_id}. Start or continue the check, and answer "
                "with one of its classes."
            )
        sample.answers[self.point_index] = class_id
        self.assessment = None
        try:
            autosave.save_answers(sample)
        except InputError as error:
            message = f"The answers are not on disk: save them elsewhere. {error}"
            self.report_error(InputError(message))
        self._show_next_point()

    def skip_point(self) -> None:
        """Advance. A point that has an answer keeps it."""
        if self._require_sample().is_answered[self.point_index]:
            self._show_next_point()
        else:
            self.answer_point(SKIPPED)

    def show_previous_point(self) -> None:
        """Go back by one point."""
        self._show_point(max(self.point_index - 1, 0))

    def assess_sample(self) -> None:
        """Start estimating accuracy and areas from the answers so far."""
        sample = self._require_sample()
        snapshot = replace(sample, answers=sample.answers.copy())
        self._start_assessment(partial(estimate_accuracy, self._create_assessed_map(), snapshot))

    def export_report(self, path: PathLike) -> None:
        """Write `assessment` as HTML or CSV, by the suffix of `path`."""
        if self.assessment is None:
            raise InputError("There is no report yet. Compare with a reference, or make a check.")
        subject = self._require_map_layer() if self._image is None else self._image
        write_report(path, self.assessment, subject.name)
        self.set_status(f"Saved {path}")

    def save_sample(self, path: PathLike) -> None:
        """Write `sample`, with its answers, to a check file."""
        save_check(path, self._require_sample())
        self.set_status(f"Saved {path}")

    def open_sample(self, path: PathLike) -> None:
        """Replace `sample` by that of a check file."""
        sample = load_check(path)
        validate_sample_shape(sample, self._create_assessed_map())
        autosave.restore_answers(sample)
        self.pause_labelling()
        self._samples[self._sample_key] = sample
        self._invalidate_assessment()

    def stop(self) -> None:
        """Pause labelling, and cancel the running command."""
        self.pause_labelling()
        self._cancel_tasks(ASSESSMENT_TASK)
        self.set_status("")

    def wait(self) -> Assessment | None:
        """Block until all tasks have ended, raise their error if any, and return `assessment`."""
        self._wait_for_tasks()
        return self.assessment

    def _require_map_layer(self) -> Labels:
        if self._map_layer is None:
            raise InputError("There is no map. Press Run in the Segment dock, or select a layer.")
        return self._map_layer

    def _require_sample(self) -> ValidationSample:
        if self.sample is None:
            raise InputError("There is no check of this image. Draw points first.")
        return self.sample

    def _create_assessed_map(self) -> AssessedMap:
        return inputs.create_assessed_map(self._workspace, self._require_map_layer())

    def _select_answer_legend(self, sample: ValidationSample) -> dict[int, LegendEntry]:
        map_layer = self._require_map_layer()
        if file_legend := get_file_legend(map_layer):
            return select_entries(file_legend, sorted({*sample.trained_area, *file_legend}))
        classes = self._workspace.classes
        legend = {**plugin_layers.get_tag(map_layer).legend, **classes.legend}
        output_ids = [cover_class.class_id for cover_class in classes if not cover_class.reports_as]
        return select_entries(legend, sorted({*sample.trained_area, *output_ids}))

    def _start_assessment(self, assess: Callable[[ProgressCallback], Assessment]) -> None:
        def use_assessment(assessment: Assessment) -> None:
            self.assessment = assessment
            self.changed.emit()

        def compute_assessment(task: BackgroundTask) -> None:
            assessment = assess(task.report_progress)
            task.report_progress("", 1)
            task.post_callback("assessment", partial(use_assessment, assessment))

        self.pause_labelling()
        self.assessment = None
        self._start_task(ASSESSMENT_TASK, compute_assessment)
        self.changed.emit()

    def _show_point(self, point_index: int) -> None:
        if self._labeller:
            self.point_index = point_index
            self._labeller.show_point(self._require_sample().points[point_index])
            self.changed.emit()

    def _show_next_point(self) -> None:
        """Advance, wrapping to any unanswered point. After the last, start the assessment."""
        is_unanswered = self._require_sample().answers == UNANSWERED
        if self.point_index + 1 < len(is_unanswered):
            self._show_point(self.point_index + 1)
        elif is_unanswered.any():
            self._show_point(int(np.argmax(is_unanswered)))
        else:
            try:
                self.assess_sample()
            except InputError as error:  # a key press does not go through `Dock.run_command`
                self.report_error(error)
