"""Save each validation sample after every answer, so that a crash loses none."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from platformdirs import user_data_path

from napari_mrfseg.assessment.check_file import load_check, save_check
from napari_mrfseg.assessment.sampling import ValidationSample
from napari_mrfseg.errors import InputError


def get_recovery_directory() -> Path:
    """Return the directory of the automatically saved check files."""
    return user_data_path("napari-mrfseg", appauthor=False) / "checks"


def save_answers(sample: ValidationSample) -> None:
    """Write `sample` to a file that is named after its map and its points."""
    directory = get_recovery_directory()
    with suppress(OSError):  # `save_check` reports the cause
        directory.mkdir(parents=True, exist_ok=True)
    points_digest = sha256(sample.points.astype("<i8").tobytes()).hexdigest()[:8]
    save_check(directory / f"{sample.fingerprint}-{points_digest}.json", sample)


def restore_answers(sample: ValidationSample) -> None:
    """Copy into `sample` the saved answers for the same map. The newest take precedence."""
    paths = get_recovery_directory().glob(f"{sample.fingerprint}-*.json")
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns):
        with suppress(InputError):  # a corrupt file must not block a new sample
            sample.copy_answers(load_check(path))
