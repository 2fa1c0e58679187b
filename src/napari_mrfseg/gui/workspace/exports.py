"""Background tasks that export the map and the strokes."""

from pathlib import Path

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.open_files import require_not_open
from napari_mrfseg.gui.layers.raster_layers import get_georeference
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import join_notes
from napari_mrfseg.gui.workspace.inference.controller import InferenceController
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.gui.workspace.training_inputs import TrainingInputs
from napari_mrfseg.io import maps


def export_map(
    state: WorkspaceState,
    results: InferenceController,
    path: Path,
    *,
    kind: str | None,
    min_area: float,
    threshold: float | None,
) -> None:
    """Start writing the current image's map. See `Workspace.export`."""
    kind = maps.resolve_output_kind(path, kind)
    require_not_open(path, state.get_protected_layers())
    snapshot = results.get_snapshot()
    if kind == "probabilities" and not snapshot.uncorrected.probabilities:
        raise InputError(
            "No probabilities were kept. Tick Keep probabilities under Working resolution, and "
            "press Whole image again."
        )

    def write(task: BackgroundTask) -> None:
        maps.export(
            snapshot.uncorrected,
            {kind: path},
            threshold=threshold,
            min_area=min_area,
            corrections=snapshot.corrections.encoded_labels if snapshot.corrections else None,
            correction_legend=snapshot.correction_legend,
            progress=task.report_progress,
        )
        warning = "" if snapshot.uncorrected.place.is_known else "The image has no georeferencing."
        task.report_progress(join_notes(f"Exported {path.name}.", warning, snapshot.note), 1)

    state.tasks.start(TaskKind.EXPORT, write, dock_title="Segment", output_path=path)


def export_strokes(state: WorkspaceState, path: Path) -> None:
    """Start writing the current image's samples. See `Workspace.export_strokes`."""
    kind = maps.resolve_output_kind(path)
    image = state.require_image()
    require_not_open(path, state.get_protected_layers())
    inputs = TrainingInputs(state, image).target
    legend = state.classes.legend
    georeference = get_georeference(image)

    def write(task: BackgroundTask) -> None:
        annotations = inputs.read_annotations()
        if not annotations.blocks:
            raise InputError("There are no strokes on the image. Paint some first.")
        maps.Map(annotations, legend, georeference).write_annotations(path, kind)
        task.report_progress(f"Exported {path.name}.", 1)

    state.tasks.start(TaskKind.EXPORT, write, dock_title="Textures", output_path=path)
