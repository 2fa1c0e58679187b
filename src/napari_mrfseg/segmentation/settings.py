"""The settings of an inference run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import numpy as np

from napari_mrfseg.errors import InputError
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import validate_integer, validate_real, validate_seed

METHODS = ("evidence", "paper")
MAX_SMOOTHNESS = 4
MAX_SWEEP_COUNT = 100_000
MAX_MARGIN = 1_000_000
MAX_PRIOR_WEIGHT = 100
MAX_WEIGHT = 1e9  # of a class weight or a misclassification cost


class SettingsKeywords(TypedDict, total=False):
    """The fields of `Settings`, to annotate ``**settings`` with `Unpack`."""

    method: str
    smoothness: float
    sweeps: int | None
    seed: int
    threads: int | None
    border: bool
    margin: int
    weights: Mapping[int, float]
    borders: Mapping[tuple[int, int], float]
    costs: Mapping[tuple[int, int], float]
    prior_weight: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """The keyword arguments of `segment`, `iter_segment` and `segment_large`.

    Attributes
    ----------
    method : {"evidence", "paper"}
        "evidence" gives the label field unary potentials from multi-scale clique statistics.
        "paper" samples Kovtun's equation 7 alone.
    smoothness : float
        From 0 to 4. A higher value gives larger regions with straighter boundaries.
    sweeps : int or None
        The exact number of Gibbs sweeps. By default the sampler stops at convergence.
    seed : int
        One seed gives one map, with any number of threads.
    threads : int or None
        By default, one per core.
    border : bool
        Whether to detect and exclude the border of a scan.
    margin : int
        The number of pixels to exclude at each image edge.
    weights : mapping
        ``{class_id: factor}`` on the odds of a class at every pixel. 0 excludes the class.
    borders : mapping
        ``{(class_id, class_id): cost}`` of each pair of adjacent pixels with these classes.
        `math.inf` forbids the pair.
    costs : mapping
        ``{(true class_id, predicted class_id): cost}`` of a misclassification; the default is 1.
        If any is given, each label minimises the expected cost and need not be the most probable.
    prior_weight : float
        The exponent of the `prior` probabilities.

    Examples
    --------
    >>> Settings(smoothness=2, weights={3: 0.5}).method
    'evidence'
    """

    method: Annotated[str, Key("method")] = "evidence"
    smoothness: Annotated[float, Key("smoothness")] = 1.0
    sweeps: Annotated[int | None, Key("sweeps")] = None
    seed: Annotated[int, Key("seed")] = 0
    threads: Annotated[int | None, Key("threads")] = None
    border: Annotated[bool, Key("border")] = True
    margin: Annotated[int, Key("margin")] = 0
    weights: Annotated[Mapping[int, float], Key("weights")] = field(default_factory=dict)
    borders: Annotated[Mapping[tuple[int, int], float], Key("borders")] = field(
        default_factory=dict
    )
    costs: Annotated[Mapping[tuple[int, int], float], Key("costs")] = field(default_factory=dict)
    prior_weight: Annotated[float, Key("prior_weight")] = 1.0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"method is {self.method!r}. Use 'evidence' or 'paper'.")
        validate_real("smoothness", self.smoothness, 0, MAX_SMOOTHNESS)
        validate_seed(self.seed)
        validate_boolean("border", self.border)
        validate_integer("margin", self.margin, 0, MAX_MARGIN)
        if self.sweeps is not None:
            validate_integer("sweeps", self.sweeps, 1, MAX_SWEEP_COUNT)
        validate_real("prior_weight", self.prior_weight, 0, MAX_PRIOR_WEIGHT)
        _validate_mapping("weights", self.weights, key_shape=(), maximum=MAX_WEIGHT)
        _validate_mapping("borders", self.borders, key_shape=(2,), maximum=math.inf)
        _validate_mapping("costs", self.costs, key_shape=(2,), maximum=MAX_WEIGHT)


def validate_boolean(name: str, value: object) -> None:
    """Raise `InputError` unless `value`, the parameter `name`, is a bool."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r}. Give True or False.")


def _validate_mapping(
    name: str, mapping: object, *, key_shape: tuple[int, ...], maximum: float
) -> None:
    if not isinstance(mapping, Mapping) or any(np.shape(key) != key_shape for key in mapping):
        expected = "{(class, class): number}" if key_shape else "{class: number}"
        raise InputError(f"{name} is {mapping!r}. Give it as {expected}.")
    for key, value in mapping.items():
        validate_real(f"{name}[{key}]", value, 0, maximum)
