"""The user's prior knowledge, as potentials of the label field and as misclassification costs."""

import numpy as np

from napari_mrfseg._typing import Floats, Mask
from napari_mrfseg.arrays.cells import compute_cell_means, find_maximum, upsample_nearest
from napari_mrfseg.errors import InputError
from napari_mrfseg.fields.field import INFINITE_POTENTIAL
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.validation import MIN_CLASS_PIXELS

# By class ID, the probability at each pixel; NaN where it is unknown.
type PriorProbabilities = dict[int, Floats]

PROBABILITY_FLOOR = 0.02  # added to each, so that the image can override another tool's 0


class Priors:
    """The class weights, boundary costs, misclassification costs and prior probabilities of a run.

    Attributes
    ----------
    log_weights : ndarray of float32, shape (textures, 1, 1)
    cell_potentials : ndarray of float32, shape (textures, cell rows, cell cols) or (textures, 1, 1)
        The cell means of `get_pixel_potentials`.
    boundary_costs : ndarray of float32, shape (textures, textures)
    forbidden_pairs : ndarray of bool, shape (classes, classes)
        The classes that must not be adjacent.
    costs : ndarray of float32, shape (classes, classes), or None
        Misclassification costs, indexed by the true and by the predicted class.
    """

    def __init__(
        self, model: Model, settings: Settings, probabilities: PriorProbabilities | None = None
    ) -> None:
        self._class_ids = model.classes
        class_indices = model.class_indices
        self.log_weights: Floats = self._compute_log_weights(settings)[class_indices, None, None]
        class_boundary_costs = self._compute_boundary_costs(settings)
        self.boundary_costs: Floats = class_boundary_costs[np.ix_(class_indices, class_indices)]
        self.forbidden_pairs: Mask = class_boundary_costs == INFINITE_POTENTIAL
        self.costs = self._compute_misclassification_costs(settings) if settings.costs else None
        self.cell_potentials = self.log_weights
        self._pixel_potentials: Floats | None = None
        if probabilities:
            log_probabilities = self._compute_log_probabilities(probabilities)[class_indices]
            self._pixel_potentials = np.float32(settings.prior_weight) * log_probabilities
            self.cell_potentials = self.log_weights + compute_cell_means(self._pixel_potentials)

    def get_pixel_potentials(self, top: int, bottom: int) -> Floats:
        """Return potentials that broadcast to the shape (textures, bottom - top, cols)."""
        if self._pixel_potentials is None:
            return self.log_weights
        return self.log_weights + self._pixel_potentials[:, top:bottom]

    def _get_class_index(self, class_id: int) -> int:
        if class_id not in self._class_ids:
            raise InputError(
                f"The prior knowledge names class {class_id!r}, which the map does not have. "
                f"Use {list(self._class_ids)}."
            )
        return self._class_ids.index(class_id)

    def _compute_log_weights(self, settings: Settings) -> Floats:
        log_weights = np.zeros(len(self._class_ids), np.float32)
        for class_id, weight in settings.weights.items():
            log_weight = np.log(weight) if weight else -INFINITE_POTENTIAL
            log_weights[self._get_class_index(class_id)] = log_weight
        if (log_weights == -INFINITE_POTENTIAL).all():
            raise InputError("Every class has weight 0. Give at least one a higher weight.")
        return log_weights

    def _compute_boundary_costs(self, settings: Settings) -> Floats:
        class_count = len(self._class_ids)
        costs = np.zeros((class_count, class_count), np.float32)
        for (first_id, second_id), cost in settings.borders.items():
            if first_id == second_id:
                raise InputError(f"Class {first_id} has no border with itself. Name two classes.")
            first = self._get_class_index(first_id)
            second = self._get_class_index(second_id)
            costs[first, second] = max(costs[first, second], min(cost, INFINITE_POTENTIAL))
            costs[second, first] = costs[first, second]
        return costs

    def _compute_misclassification_costs(self, settings: Settings) -> Floats:
        costs: Floats = 1 - np.eye(len(self._class_ids), dtype=np.float32)
        for (true_id, predicted_id), cost in settings.costs.items():
            costs[self._get_class_index(true_id), self._get_class_index(predicted_id)] = cost
        return costs

    def _compute_log_probabilities(self, prior: PriorProbabilities) -> Floats:
        """Return (classes, rows, cols). Classes that are unknown at a pixel share the remainder."""
        shape = next(iter(prior.values())).shape
        probabilities = np.full((len(self._class_ids), *shape), np.nan, np.float32)
        for class_id, class_probabilities in prior.items():
            probabilities[self._get_class_index(class_id)] = class_probabilities
        is_unknown = np.isnan(probabilities)
        remainder = np.maximum(1 - np.nansum(probabilities, axis=0), 0)
        unknown_counts = np.maximum(is_unknown.sum(axis=0), 1)
        np.copyto(probabilities, remainder / unknown_counts, where=is_unknown, casting="same_kind")
        probabilities += PROBABILITY_FLOOR
        return np.log(probabilities, out=probabilities)


def annotate_confident_pixels(scene: Scene, prior: PriorProbabilities) -> Scene:
    """Annotate `scene` with the more confident half of the cells that `prior` gives each class."""
    class_ids = sorted(prior)
    probabilities = np.nan_to_num(np.stack([prior[class_id] for class_id in class_ids]))
    class_indices, max_probabilities = find_maximum(compute_cell_means(probabilities))
    annotations = np.zeros(scene.shape, np.min_scalar_type(class_ids[-1]))
    for index, class_id in enumerate(class_ids):
        class_cells = (class_indices == index) & (max_probabilities > 0)
        threshold = np.median(max_probabilities[class_cells]) if class_cells.any() else np.inf
        confident_cells = class_cells & (max_probabilities >= threshold)
        is_confident = upsample_nearest(confident_cells, scene.shape) & scene.valid
        if np.count_nonzero(is_confident) < MIN_CLASS_PIXELS:
            raise InputError(
                f"prior favours class {class_id} almost nowhere, so its texture cannot be "
                "trained. Remove the class from prior, or give samples for every class."
            )
        annotations[is_confident] = class_id
    return Scene(scene.pixels, scene.valid, annotations)
