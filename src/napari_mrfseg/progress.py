"""Progress callbacks. A callback may raise an exception to cancel the work."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, float], None]  # takes a description and a fraction
type FractionCallback = Callable[[float], None]  # takes the completed fraction


def ignore_progress(description: str, fraction: float) -> None:
    """Ignore a progress report."""


def ignore_fraction(fraction: float) -> None:
    """Ignore a completed fraction."""
