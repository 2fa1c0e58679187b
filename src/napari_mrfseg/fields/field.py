"""The pairwise Markov random field, which models each texture and also the labels."""

from dataclasses import dataclass
from math import comb
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.errors import InputError
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import MAX_CLASSES, validate_integer

# Replaces an infinite potential. It leaves float32 enough precision to add small potentials.
INFINITE_POTENTIAL = 1e4
MAX_POTENTIAL = 1e9
MAX_OFFSET = 256
FOUR_NEIGHBOURS = ((0, 1), (1, 0))
EIGHT_NEIGHBOURS = (*FOUR_NEIGHBOURS, (1, 1), (1, -1))


@dataclass(frozen=True, eq=False, init=False)
class Field:
    """A pairwise Markov random field, as in Kovtun's equation 1.

    ``p(x) ∝ exp(Σ singles[x[t]] + Σ pairs[j, x[t], x[t + offsets[j]]])``

    The states are palette levels in a texture field, and textures in a label field. A higher
    potential makes a configuration more probable, and ``-inf`` forbids it.

    Parameters
    ----------
    offsets : integer array of shape (n, 2)
        The (row, column) offset of each pairwise clique, from 1 to 256 pixels long.
    pairs : array of shape (n, states, states)
        The pairwise potentials.
    singles : array of shape (states,), optional
        The unary potentials. By default, 0.

    Examples
    --------
    >>> Field([(0, 1)], [[[1, 0], [0, 1]]], singles=[0, 0.5])
    Field(states=2, offsets=[[0, 1]])
    """

    offsets: Annotated[Array, Key("offsets")]
    pairs: Annotated[Floats, Key("pairs")]
    singles: Annotated[Floats, Key("singles")]

    def __init__(self, offsets: ArrayLike, pairs: ArrayLike, singles: ArrayLike | None = None):
        offset_array = _validate_offsets(offsets)
        pairwise = _validate_potentials(pairs)
        is_square = pairwise.ndim == 3 and pairwise.shape[1] == pairwise.shape[2]
        if not is_square or len(pairwise) != len(offset_array):
            raise InputError(
                f"pairs has shape {pairwise.shape}. "
                f"Give one square table for each of the {len(offset_array)} offsets."
            )
        state_count = validate_integer("The number of states", pairwise.shape[2], 1, MAX_CLASSES)
        unary = _validate_potentials(np.zeros(state_count) if singles is None else singles)
        if unary.shape != (state_count,):
            raise InputError(
                f"singles has shape {unary.shape}. Give {state_count} values, one per state."
            )
        for name, array in (("offsets", offset_array), ("pairs", pairwise), ("singles", unary)):
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @classmethod
    def potts(cls, states: int, strength: ArrayLike, offsets: ArrayLike = FOUR_NEIGHBOURS) -> Field:
        """Create a Potts field.

        Parameters
        ----------
        states : int
            The number of states.
        strength : float or array of shape (n,)
            The potential of two equal neighbours: one value, or one per offset.
        offsets : integer array of shape (n, 2)
            By default, (0, 1) and (1, 0).

        Examples
        --------
        >>> Field.potts(2, [1.5, -0.5]).pairs[0].tolist()
        [[1.5, 0.0], [0.0, 1.5]]
        """
        return cls(offsets, _broadcast_strength(strength, offsets) * np.eye(states))

    @classmethod
    def auto_binomial(
        cls, states: int, bias: float, strength: ArrayLike, offsets: ArrayLike = FOUR_NEIGHBOURS
    ) -> Field:
        """Create Besag's auto-binomial field.

        Given its neighbours, a pixel is binomial on ``states - 1`` trials.

        Parameters
        ----------
        states : int
            The number of states.
        bias : float
            The log odds of a trial when all neighbours are 0.
        strength : float or array of shape (n,)
            What each unit of a neighbour's value adds to the log odds: one value, or one per
            offset.
        offsets : integer array of shape (n, 2)
            By default, (0, 1) and (1, 0).

        Examples
        --------
        >>> Field.auto_binomial(2, bias=-1, strength=0.5).singles.tolist()
        [0.0, -1.0]
        """
        values = np.arange(states)
        log_coefficients = np.log([float(comb(states - 1, value)) for value in range(states)])
        pairwise = _broadcast_strength(strength, offsets) * np.outer(values, values)
        return cls(offsets, pairwise, bias * values + log_coefficients)

    @property
    def state_count(self) -> int:
        """The number of states."""
        return len(self.singles)

    @property
    def strengths(self) -> Floats:
        """Per offset, the standard deviation of its table after removing the unary part."""
        tables = self.pairs - self.pairs.mean(axis=1, keepdims=True)
        return np.asarray(tables.std(axis=2).mean(axis=1))

    def get_neighbour_tables(self) -> tuple[Array, Floats]:
        """Return each offset in both directions, with its potentials.

        Returns
        -------
        offsets : ndarray of shape (2 * n, 2)
        tables : ndarray of shape (2 * n, states, states)
            Indexed by neighbour, the neighbour's state and the central pixel's state.
        """
        return (
            np.concatenate([self.offsets, -self.offsets]),
            np.concatenate([self.pairs.swapaxes(1, 2), self.pairs]),
        )

    def __repr__(self) -> str:
        return f"Field(states={self.state_count}, offsets={self.offsets.tolist()})"


def _validate_offsets(offsets: ArrayLike) -> Array:
    array = np.array(offsets) if np.size(offsets) else np.empty((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise InputError(
            f"offsets has shape {array.shape} and dtype {array.dtype}. "
            "Give (row, column) pairs of integers."
        )
    array = array.astype(np.int64)
    if not array.any(axis=1).all() or np.abs(array).max(initial=0) > MAX_OFFSET:
        raise InputError(f"An offset is (0, 0) or too long. Use 1 to {MAX_OFFSET} pixels.")
    return array


def _validate_potentials(values: ArrayLike) -> Floats:
    array = np.nan_to_num(
        np.array(values, np.float64),
        nan=np.nan,
        posinf=INFINITE_POTENTIAL,
        neginf=-INFINITE_POTENTIAL,
    )
    if not (np.abs(array) <= MAX_POTENTIAL).all():
        raise InputError("A potential is NaN or beyond ±1e9. Use -inf to forbid a configuration.")
    return array.astype(np.float32)


def _broadcast_strength(strength: ArrayLike, offsets: ArrayLike) -> Array:
    offset_count = len(_validate_offsets(offsets))
    if np.size(strength) not in (1, offset_count):
        raise InputError(
            f"strength has {np.size(strength)} values. "
            f"Give one strength, or one for each of the {offset_count} offsets."
        )
    return np.broadcast_to(np.ravel(strength), offset_count)[:, None, None]
