"""Drawing from a field, by running the posterior sampler with no observations."""

import numpy as np

from napari_mrfseg._typing import Bytes
from napari_mrfseg.errors import InputError
from napari_mrfseg.fields.chain import GibbsChain
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL, LANE_COUNT
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import validate_integer, validate_memory, validate_seed

DEFAULT_DRAW_SWEEPS = 200
MAX_DRAW_SWEEPS = 100_000


def draw(
    field: Field,
    shape: tuple[int, int],
    *,
    seed: int = 0,
    sweeps: int | None = None,
    threads: int | None = None,
) -> Bytes:
    """Draw an image from a field by Gibbs sampling (Kovtun's equation 2), starting from noise.

    Parameters
    ----------
    field : Field
        A texture field or a label field.
    shape : tuple of int
        (rows, cols).
    seed : int
    sweeps : int, optional
        By default, 200. With more sweeps, a strong field forms larger patches.
    threads : int, optional
        By default, one per core. It does not affect the result.

    Returns
    -------
    states : uint8 array of shape (rows, cols)
        Values from 0 to ``field.state_count - 1``.

    Examples
    --------
    >>> states = draw(Field.potts(2, 1.2), (32, 48), sweeps=20)
    >>> states.shape
    (32, 48)
    >>> bool((states[1:] == states[:-1]).mean() > 0.8)
    True
    """
    if np.shape(shape) != (2,):
        raise InputError(f"shape is {shape!r}. Give (rows, cols).")
    rows, cols = (validate_integer("A side of shape", size, 1, 2**30) for size in shape)
    if sweeps is None:
        sweeps = DEFAULT_DRAW_SWEEPS
    sweep_count = validate_integer("sweeps", sweeps, 1, MAX_DRAW_SWEEPS)
    # Pixels near the edge have fewer neighbours, so draw a larger image and crop it.
    padding = int(np.abs(field.offsets).max(initial=0))
    padded_shape = rows + 2 * padding, cols + 2 * padding
    bytes_per_pixel = 24 if field.state_count <= LANE_COUNT else 16 + 9 * field.state_count
    validate_memory(padded_shape, bytes_per_pixel)
    rng = np.random.default_rng(validate_seed(seed))
    noise = rng.integers(field.state_count, size=padded_shape, dtype=np.uint8)
    states = run_sweeps(field, noise, sweeps=sweep_count, seed=seed, threads=ThreadPool(threads))
    return states[padding : padding + rows, padding : padding + cols].copy()


def run_sweeps(
    field: Field, initial_states: Bytes, sweeps: int, seed: int, threads: ThreadPool
) -> Bytes:
    """Return the states of `field` after `sweeps` Gibbs sweeps from `initial_states`."""
    trivial_field = Field.potts(1, 0.0, ())
    # A field with more states than a texture has levels is sampled as the label field.
    is_texture = field.state_count <= LANE_COUNT
    chain = GibbsChain(
        textures=[field] if is_texture else [trivial_field] * field.state_count,
        label_field=trivial_field if is_texture else field,
        observed=np.full_like(initial_states, ABSENT_LEVEL),
        labels=np.zeros_like(initial_states) if is_texture else initial_states,
        sites=np.ones(initial_states.shape, bool),
        seed=seed,
    )
    states: Bytes = chain.hidden[0] if is_texture else chain.labels
    states[:] = initial_states
    for _ in range(sweeps):
        chain.sweep(threads)
    return states
