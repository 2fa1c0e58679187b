"""The perceptron that decides, per cell, between a stroke's texture and the cell's rival.

Its weights are the same for all images; `benchmarks/fit_refinement_gate.py` fits them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.inference.refinement import gate_weights
from napari_mrfseg.inference.refinement.gate_inputs import GateInputs


class Gate(NamedTuple):
    """A multilayer perceptron with ReLU activations and one output.

    Attributes
    ----------
    input_ranges : ndarray of float32, shape (2, inputs)
        The range of each input in training. Inputs are clipped to it.
    layers : sequence of ndarray of float32
        Each has shape (outputs, inputs + 1), with the bias in the last column.
    """

    input_ranges: Floats
    layers: Sequence[Floats]

    def predict_log_odds(self, inputs: Floats) -> Floats:
        """Map `inputs` of shape (inputs, ...) to the log odds of the target against the rival."""
        values = np.clip(inputs.reshape(len(inputs), -1), *self.input_ranges[:, :, None])
        for index, layer in enumerate(self.layers):
            if index:
                np.maximum(values, 0, out=values)
            values = layer[:, :-1] @ values
            values += layer[:, -1:]
        return np.asarray(values.reshape(inputs.shape[1:]))


DEFAULT_GATE = Gate(gate_weights.INPUT_RANGES, gate_weights.LAYERS)


def stack_inputs(inputs: GateInputs) -> Floats:
    """Return `inputs`, in their order, as one array of shape (inputs, rows, cols)."""
    return np.stack(np.broadcast_arrays(*inputs.values()), dtype=np.float32)
