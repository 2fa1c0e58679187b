"""The check file: a validation sample as JSON. docs/assessment.md describes the format."""

import json
from pathlib import Path
from typing import TypedDict

import numpy as np

from napari_mrfseg._typing import PathLike
from napari_mrfseg.assessment.sampling import SKIPPED, ValidationSample
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.atomic import write_atomically

CHECK_FORMAT = "mrfseg check"
CHECK_VERSION = 1


class _CheckFile(TypedDict):
    format: str
    version: int
    shape: list[int]
    fingerprint: str
    area_unit: str
    area: dict[str, float]
    trained_area: dict[str, float]
    points: list[list[int]]  # row, column, stratum and answer


def save_check(path: PathLike, check: ValidationSample) -> None:
    """Save a validation sample with its answers, atomically.

    Parameters
    ----------
    path : path-like
    check : ValidationSample
        From `draw_check` or `load_check`.
    """
    content = _CheckFile(
        format=CHECK_FORMAT,
        version=CHECK_VERSION,
        shape=[int(size) for size in check.shape],
        fingerprint=check.fingerprint,
        area_unit=check.area_unit,
        area={str(class_id): area for class_id, area in check.area.items()},
        trained_area={str(class_id): area for class_id, area in check.trained_area.items()},
        points=np.column_stack([check.points, check.strata, check.answers]).tolist(),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content), encoding="utf-8")


def load_check(path: PathLike) -> ValidationSample:
    """Load a validation sample that `save_check` or the Accuracy dock saved.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from napari_mrfseg import draw_check
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "check.json")
    ...     save_check(path, draw_check(np.ones((5, 5), int), 3))
    ...     load_check(path).answers.tolist()
    [0, 0, 0]
    """
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] != CHECK_FORMAT:
            raise ValueError("The format is unknown.")
        if content["version"] <= CHECK_VERSION:
            return _parse_content(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is not a check, or is damaged. Give a file that the Accuracy dock saved."
        ) from error
    raise InputError(f"{path} is from a newer release. Upgrade napari-mrfseg.")


def _parse_content(content: _CheckFile) -> ValidationSample:
    table = np.array(content["points"], np.int64)
    height, width = map(int, content["shape"])
    sample = ValidationSample(
        points=table[:, :2],
        strata=table[:, 2],
        answers=table[:, 3],
        area=_parse_areas(content["area"]),
        trained_area=_parse_areas(content["trained_area"]),
        area_unit=content["area_unit"],
        shape=(height, width),
        fingerprint=content["fingerprint"],
    )
    is_valid = (
        ((sample.points >= 0) & (sample.points < sample.shape)).all()
        and set(sample.strata.tolist()) == set(sample.area)
        and sample.answers.min() >= SKIPPED
        and all(0 < area < np.inf for area in sample.area.values())
        and all(class_id > 0 for class_id in sample.trained_area)
        and all(0 <= area < np.inf for area in sample.trained_area.values())
        and sample.area_unit in ("m²", "pixels")
        and sample.fingerprint.isalnum()
    )
    if not is_valid:
        raise ValueError("A value is out of range.")
    return sample


def _parse_areas(areas: dict[str, float]) -> dict[int, float]:
    return {int(class_id): float(area) for class_id, area in areas.items()}
