"""The options of a texture distance. This module does not load numba, so `--help` can use it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TypedDict

from napari_mrfseg.errors import InputError
from napari_mrfseg.validation import validate_integer, validate_real

MEASURES = ("multiscale", "paper")
DISTANCES = ("euclidean", "mahalanobis", "yule", "jaccard")
MAX_MOMENT = 50  # above it, the power of a long chain's length overflows


class SimilarityKeywords(TypedDict, total=False):
    """The fields of `SimilarityOptions`, as keyword arguments."""

    measure: str
    epsilon: float | None
    order: int
    moment: float
    distance: str
    ignore_orientation: bool


@dataclass(frozen=True, kw_only=True)
class SimilarityOptions:
    """The definition of a texture distance.

    Attributes
    ----------
    measure : {"multiscale", "paper"}
    epsilon : float or None
        The difference below which neighbours form a clique, in the image's units. None estimates
        it from the image's contrast.
    order : int
        The number of directions in a chain, from 1 to 8. Only for the paper's measure.
    moment : float
        The power to which chain lengths are raised. Only for the paper's measure.
    distance : {"euclidean", "mahalanobis", "yule", "jaccard"}
    ignore_orientation : bool
        Whether a rotated texture counts as the same texture.
    """

    measure: str = "multiscale"
    epsilon: float | None = None
    order: int = 2
    moment: float = 2
    distance: str = "euclidean"
    ignore_orientation: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("measure", MEASURES), ("distance", DISTANCES)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} is {value!r}. Give one of {', '.join(choices)}.")
        epsilon: object = self.epsilon
        is_positive = isinstance(epsilon, Real) and 0 < float(epsilon) < math.inf
        if epsilon is not None and not is_positive:
            raise InputError(f"epsilon is {epsilon!r}. Give a number above 0, or omit it.")
        validate_integer("order", self.order, 1, 8)
        validate_real("moment", self.moment, 0, MAX_MOMENT)
        if self.measure != "paper" and (self.order, self.moment) != (2, 2):
            raise InputError(
                f"order and moment apply only to the paper's measure, and measure is "
                f"{self.measure!r}. Set measure to 'paper', or omit them."
            )
