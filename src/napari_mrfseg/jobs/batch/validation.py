"""Checks of a batch's inputs and outputs, which run before any frame is segmented."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from napari_mrfseg._typing import PathLike
from napari_mrfseg.analysis.zonal_statistics import align_plots, get_plot_names, validate_cover_path
from napari_mrfseg.arrays.windows import get_full_window
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.maps import resolve_output_kind
from napari_mrfseg.io.vectors.reading import VectorDataset
from napari_mrfseg.progress import ProgressCallback, ignore_progress


def resolve_output_paths(
    directory: Path, outputs: Mapping[str, PathLike], names: Sequence[str]
) -> list[dict[str, Path]]:
    """Return the path of each kind of output for each frame, with "{name}" replaced."""
    for kind, path in outputs.items():
        resolve_output_kind(path, kind)
        if len(names) > 1 and "{name}" not in str(path):
            raise InputError(
                f"Each image needs its own {kind}. Put {{name}} in {path}, or give a directory."
            )
    return [
        {kind: directory / str(path).replace("{name}", name) for kind, path in outputs.items()}
        for name in names
    ]


def validate_cover_tables(
    tables: Iterable[Path], plots: VectorDataset | None, plot_field: str | None
) -> None:
    """Raise `InputError` if a table's format is unsupported, or `plots` lacks `plot_field`."""
    for path in tables:
        validate_cover_path(path, bool(plots))
    if plots:
        get_plot_names(plots, plot_field)


def validate_frames(
    images: Mapping[str, Path],
    area_of_interest: AreaOfInterest,
    plots: VectorDataset | None,
    progress: ProgressCallback = ignore_progress,
) -> list[Path]:
    """Raise `InputError` if the plots or the boundary cannot be aligned, or overlap no frame.

    Parameters
    ----------
    images : mapping
        The path of each frame, by name.

    Returns
    -------
    list of Path
        All files that the readable frames consist of, including sidecars.
    """
    files: list[Path] = []
    datasets = [dataset for dataset in (plots, area_of_interest.boundary) if dataset]
    non_overlapping = set(datasets)
    for name, path in images.items():
        progress(f"Checking {name}", 0)
        try:
            raster = area_of_interest.open_raster(path)
        except InputError:  # the frame is reported as a failure when it is segmented
            continue
        raster.close()
        files += raster.files
        for dataset in datasets:
            if dataset not in non_overlapping and raster.place.is_known:
                continue
            frame_name, frame_count = (name, len(images)) if dataset is plots else ("", 1)
            geometries = align_plots(dataset, raster.place, frame_name, frame_count)
            if len(geometries.find_intersecting(get_full_window(raster.shape))):
                non_overlapping.discard(dataset)
    if non_overlapping and files:
        raise non_overlapping.pop().create_no_overlap_error("any frame")
    return files
