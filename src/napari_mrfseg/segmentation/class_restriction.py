"""Removal of the settings and priors of classes that a model does not have."""

from collections.abc import Iterable
from dataclasses import replace

from napari_mrfseg.segmentation.priors import PriorProbabilities
from napari_mrfseg.segmentation.settings import Settings


def restrict_to_classes(
    class_ids: Iterable[int], settings: Settings, prior: PriorProbabilities | None = None
) -> tuple[Settings, PriorProbabilities]:
    """Return `settings` and `prior` without their entries for classes outside `class_ids`.

    The docks, and the files that they save, also hold entries for classes with no samples.
    """
    kept_ids = set(class_ids)
    settings = replace(
        settings,
        weights={key: value for key, value in settings.weights.items() if key in kept_ids},
        borders={pair: value for pair, value in settings.borders.items() if set(pair) <= kept_ids},
        costs={pair: value for pair, value in settings.costs.items() if set(pair) <= kept_ids},
    )
    return settings, {key: value for key, value in (prior or {}).items() if key in kept_ids}
