"""The state and the commands behind the Survey dock. It uses no widgets, and outlives the dock."""

import re
import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

from napari.components import ViewerModel
from napari.layers import Shapes

from napari_mrfseg._typing import PathLike
from napari_mrfseg.analysis.zonal_statistics import ZonalStatistics, measure_cover
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.plugin import PLUGIN_NAME
from napari_mrfseg.gui.survey.frames import SURVEY_TASK, FrameController, SurveyFrame
from napari_mrfseg.gui.survey.layers import load_batch_map
from napari_mrfseg.gui.survey.plots import (
    PlotReader,
    create_shapes_reader,
    decode_plots,
    encode_plots,
)
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.workspace import Workspace, workspace
from napari_mrfseg.images.layers import is_layer
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.output_paths import validate_output_paths
from napari_mrfseg.io.project import Project, load_project
from napari_mrfseg.io.vectors.reading import VectorDataset
from napari_mrfseg.jobs.batch.api import BatchResult, FrameResult, OutputExistsError, segment_folder

type PolygonSource = PathLike | VectorDataset | Shapes

MAX_IMAGES_OPENED_TOGETHER = 4  # a project with more images opens as a survey
# A comma that no space or semicolon follows is a decimal comma.
NODATA_SEPARATOR = re.compile(r",?[\s;]+")


class AreaOptions(TypedDict, total=False):
    """The keywords of `SurveyController.configure` that change the area of interest."""

    nodata: float | Iterable[float] | None
    boundary: PolygonSource | None
    pixel_size: float | None


def survey(viewer: ViewerModel) -> SurveyController:
    """Return the controller of this viewer's Survey dock. The dock follows whatever is done to it.

    Parameters
    ----------
    viewer : napari.Viewer

    Returns
    -------
    SurveyController
        The same object on every call with `viewer`.

    Examples
    --------
    >>> from napari.components import ViewerModel
    >>> viewer = ViewerModel()
    >>> survey(viewer).configure(pixel_size=0.5)
    >>> survey(viewer).area_of_interest.pixel_size
    0.5
    """
    return workspace(viewer).get_controller(SurveyController)


class SurveyController(FrameController):
    """Trains one model on many frames, maps them in a batch, and tabulates their cover.

    Get it with `survey(viewer)`. Commands run in the background: `wait` blocks until they end.

    Attributes
    ----------
    result : BatchResult or None
        The result of the last batch.
    cover : ZonalStatistics or None
        The table of the last `run` or `measure`.
    output_directory : Path or None
        That of the last batch.
    plots : path-like, VectorDataset, Shapes or None
    plot_field : str or None
        As given to `set_plots`.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.result: BatchResult | None = None
        self.cover: ZonalStatistics | None = None
        self.output_directory: Path | None = None
        self.plots: PolygonSource | None = None
        self.plot_field: str | None = None
        self._read_plots: PlotReader = lambda: None
        self._batch_task: weakref.ref[BackgroundTask] | None = None
        super().__init__(workspace)

    @property
    def is_batch_running(self) -> bool:
        """Whether `run` is in progress. Any other command cancels it."""
        if self._batch_task is None or not self.is_task_active(SURVEY_TASK):
            return False
        return self._tasks[SURVEY_TASK] is self._batch_task()

    def configure(self, *, light: bool | None = None, **changes: Unpack[AreaOptions]) -> None:
        """Change the options that apply to all frames. Those not given are kept.

        Parameters
        ----------
        light : bool, optional
            Whether to correct each frame's illumination to that of the model.
        nodata : float, iterable of float or None, optional
            The stored values that mark missing pixels.
        boundary : path-like, Shapes or None, optional
            Polygons outside which nothing is mapped. A Shapes layer is drawn on the open image.
        pixel_size : float or None, optional
            In metres, for frames with no CRS.
        """
        if is_layer(boundary := changes.get("boundary")):
            changes["boundary"] = _read_polygons(self._create_shapes_reader(boundary))
        previous = self.area_of_interest
        previous_options = AreaOptions(
            nodata=previous.nodata, boundary=previous.boundary, pixel_size=previous.pixel_size
        )
        try:
            self.area_of_interest = AreaOfInterest.from_options(**(previous_options | changes))
            if changes.keys() - {"pixel_size"}:
                self._apply_area_masks()
        except InputError:
            self.area_of_interest = previous
            self._apply_area_masks()
            raise
        finally:
            self.workspace.state.area_of_interest = self.area_of_interest.record
            self.workspace.changed.emit()
            if light is not None:
                self.workspace.light = light
            self.changed.emit()

    def set_nodata_text(self, text: str) -> None:
        """Set the nodata values from typed numbers that spaces or semicolons separate."""
        text = text.strip()
        words = filter(None, NODATA_SEPARATOR.split(text))
        try:
            values = tuple(float(word.replace(",", ".")) for word in words)
        except ValueError:
            raise InputError(f"No data is {text!r}. Give a number, or nothing.") from None
        if values != self.area_of_interest.nodata_values:
            self.configure(nodata=values or None)

    def set_plots(self, plots: PolygonSource | None, field: str | None = None) -> None:
        """Set the polygons that each get a row in the cover table.

        Parameters
        ----------
        plots : path-like, Shapes or None
            A file of polygons, or a Shapes layer that is drawn on the open image.
        field : str, optional
            The field that holds the plots' names.
        """
        if is_layer(plots):
            plots = self.workspace.get_layer(plots)
            self._read_plots = self._create_shapes_reader(plots)
        else:
            dataset = None if plots is None else VectorDataset.from_polygons(plots)
            self._read_plots = lambda: dataset
        self.plots = plots
        self.plot_field = field
        self.workspace.state.get_plots = partial(encode_plots, self._read_plots, field)
        self.workspace.state.modified.emit()
        self.changed.emit()

    def run(self, folder: PathLike, *, overwrite: bool = False, **options: Any) -> None:
        """Start training on all annotated frames, and then mapping every frame.

        Parameters
        ----------
        folder : path-like
            The output directory. Frames that are finished in it from the same inputs are skipped.
        overwrite : bool
            Whether to replace other existing outputs.
        **options
            Passed to `segment_folder`.
        """
        self._require_frames()
        trainer = self._create_trainer()
        area_of_interest = self.area_of_interest
        open_frame = self.current_frame
        frames_by_path = {frame.path: frame for frame in self.frames}
        plots = _read_polygons(self._read_plots)
        options["plots"] = plots
        options["plot_field"] = self.plot_field
        options["protected_paths"] = _get_dataset_paths(plots, area_of_interest.boundary)
        self.output_directory = Path(folder)

        def run_batch(task: BackgroundTask) -> None:
            def on_frame(frame_result: FrameResult) -> None:
                frame = frames_by_path[frame_result.image]
                frame.batch_result = frame_result
                task.post_callback("frame", self.changed.emit)
                if frame is open_frame:
                    batch_map = load_batch_map(frame_result)
                    task.post_callback("map", partial(self._show_batch_map, frame, batch_map))

            open_path = open_frame.path if open_frame else None
            training_result = trainer.train(task.report_progress, open_path)
            task.post_callback("model", partial(self._apply_training_result, training_result))
            try:
                result = segment_folder(
                    list(frames_by_path),
                    training_result.project,
                    folder,
                    boundary=area_of_interest.boundary,
                    nodata=area_of_interest.nodata,
                    pixel_size=area_of_interest.pixel_size,
                    overwrite=overwrite,
                    progress=task.report_progress,
                    on_frame=on_frame,
                    **options,
                )
            except OutputExistsError as error:
                hint = "Press Replace the earlier maps, or select another directory."
                raise OutputExistsError(error.path, hint) from None
            task.post_callback("result", partial(self._set_results, result.cover, result))
            failures = [f"{frame.name} failed: {frame.error}" for frame in result.failures]
            task.report_progress(" ".join([str(result), *failures[:1]]), 1)

        self._start_task(SURVEY_TASK, run_batch)
        self._batch_task = weakref.ref(self._tasks[SURVEY_TASK])
        self.status_changed.emit()

    def measure(self) -> None:
        """Start tabulating the cover of the open image's map, with its manual corrections."""
        snapshot = self.workspace.results.get_snapshot()
        corrected_map = snapshot.get_corrected_map()
        note = snapshot.note
        name = self._get_image_name()
        plots = _read_polygons(self._read_plots)
        plot_field = self.plot_field
        pixel_size = self.area_of_interest.pixel_size

        def compute_cover(task: BackgroundTask) -> None:
            cover = measure_cover(
                {name: corrected_map},
                plots,
                field=plot_field,
                pixel_size=pixel_size,
                progress=partial(task.report_progress, "Adding up the areas"),
            )
            cover.total = replace(cover.total, name=name, note=note)
            cover.frames = []
            task.post_callback("result", partial(self._set_results, cover, self.result))
            task.report_progress(f"Measured {name}. {note}", 1)

        self._start_task(SURVEY_TASK, compute_cover)

    def export(self, path: PathLike) -> None:
        """Write `cover` as CSV, or its plots as GeoPackage, by the suffix of `path`."""
        if self.cover is None:
            raise InputError("There is no table yet. Press Map all frames, or Measure this map.")
        input_paths = _get_dataset_paths(self.cover.plot_dataset, self.area_of_interest.boundary)
        validate_output_paths([Path(path)], input_paths, overwrite=True)
        self.cover.write(path)
        self.set_status(f"Exported {Path(path).name}.")

    def open(self, path: PathLike) -> None:
        """Resume a `.mrfseg` project, with only one of its images in memory."""
        project = load_project(path).resolve_links(path)
        if project.images and all(image.link for image in project.images):
            self.resume(project, path)
        else:
            self.workspace.open(path)

    def stop(self) -> None:
        """Cancel the running command. A batch keeps its finished frames."""
        if self.running:
            self._cancel_tasks(SURVEY_TASK)
            self.set_status("Stopped. Map all frames goes on from those that are done.")

    def wait(self) -> BatchResult | None:
        """Block until all tasks have ended, raise its error if any, and return `result`."""
        self._wait_for_tasks()
        return self.result

    def rank_frames(self) -> list[SurveyFrame]:
        """Return the frames, with the highest expected error rate in the last batch first."""
        frame_results = self.result.frames if self.result else ()
        ranks = {frame_result.image: rank for rank, frame_result in enumerate(frame_results)}
        return sorted(self.frames, key=lambda frame: ranks.get(frame.path, len(ranks)))

    def find_failed_frames(self) -> list[SurveyFrame]:
        """Return the frames that failed in the last batch."""
        return [frame for frame in self.frames if frame.batch_result and frame.batch_result.error]

    def is_annotated(self, frame: SurveyFrame) -> bool:
        """Return whether `frame` provides training samples."""
        if frame.image is None:
            return len(frame.saved.strokes.runs) > 0
        sources = self.workspace.classes.get_sources()
        return any(source.image is frame.image for _, source in sources)

    def _set_results(self, cover: ZonalStatistics, result: BatchResult | None) -> None:
        self.cover = cover
        self.result = result
        self.changed.emit()

    def _reset(self) -> None:
        super()._reset()
        self.result = None
        self.cover = None
        self.output_directory = None
        self.plots = None
        self.plot_field = None
        self.area_of_interest = AreaOfInterest()
        self._read_plots = lambda: None

    def _synchronise(self) -> None:
        super()._synchronise()
        if self.plots is None and (saved := self.workspace.state.get_plots()):  # of a project
            self.set_plots(decode_plots(saved), saved.name_field)

    def _get_image_name(self) -> str:
        frame = self.current_frame
        return str(frame.name if frame else self.workspace.require_image().name)

    def _create_shapes_reader(self, layer: Shapes) -> PlotReader:
        return create_shapes_reader(layer, self.workspace.require_image(), self._get_image_name())


def resume_survey(workspace: Workspace, project: Project, path: PathLike) -> bool:
    """Open a project in the Survey dock if it has many frames or that dock's settings.

    Returns
    -------
    bool
        Whether the project was opened.
    """
    images = project.images
    max_image_count = 0 if project.ground or project.plots else MAX_IMAGES_OPENED_TOGETHER
    if len(images) <= max_image_count or not all(image.link for image in images):
        return False
    workspace.get_controller(SurveyController).resume(project, path)
    if hasattr(workspace.viewer, "window"):  # a `ViewerModel` has none
        workspace.viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Survey")
    return True


def _read_polygons(read_dataset: PlotReader) -> VectorDataset | None:
    """Call `read_dataset`, and validate that the result holds polygons."""
    dataset = read_dataset()
    return None if dataset is None else VectorDataset.from_polygons(dataset)


def _get_dataset_paths(*datasets: VectorDataset | None) -> list[Path]:
    return [Path(dataset.name) for dataset in datasets if dataset]
