"""A multilayer perceptron with one hidden layer, from a cell's features to texture probabilities.

It is trained from scratch on the user's samples. Importing scikit-learn would take longer than
training this implementation.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.cells import softmax
from napari_mrfseg.jit import kernel, loose_kernel
from napari_mrfseg.stored import Key
from napari_mrfseg.threads import ThreadPool

HIDDEN_UNIT_COUNT = 64
BATCH_SIZE = 128
MIN_BATCH_SIZE_PER_TEXTURE = 12
LEARNING_RATE = 0.02  # at the first step; it falls linearly
WEIGHT_DECAY = 1e-3
FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.99
# Uniform noise regularises the standardised features, as a stroke's cells are few and similar.
NOISE_DEVIATION = 0.33
NOISE_OFFSET_COUNT = 256  # each batch reads one table of noise at a random row offset
CELLS_PER_TASK = 4096


@dataclass(frozen=True, eq=False)
class MLPClassifier:
    """A ReLU network on inputs ``(features - mean) * scale``.

    The last row of each weight matrix is its bias.
    """

    mean: Annotated[Floats, Key("mean", ("features",))]
    scale: Annotated[Floats, Key("scale", ("features",))]
    hidden_weights: Annotated[Floats, Key("first", ("features+1", "width"))]
    output_weights: Annotated[Floats, Key("second", ("width+1", "textures"))]

    @classmethod
    def initialise(
        cls, background: Floats, feature_weights: Floats, texture_count: int
    ) -> MLPClassifier:
        """Create a network with small random weights.

        Its inputs are standardised by `background`, of shape (cells, features), and multiplied by
        `feature_weights`.
        """
        rng = np.random.default_rng(0)
        feature_count = len(feature_weights)
        hidden_weights = rng.standard_normal((feature_count + 1, HIDDEN_UNIT_COUNT), np.float32)
        output_weights = rng.standard_normal((HIDDEN_UNIT_COUNT + 1, texture_count), np.float32)
        hidden_weights[-1] = 0
        output_weights[-1] = 0
        return cls(
            mean=background.mean(axis=0),
            scale=feature_weights / (background.std(axis=0) + 1e-3),
            hidden_weights=hidden_weights / feature_count**0.5,
            output_weights=output_weights / HIDDEN_UNIT_COUNT**0.5,
        )

    def train(self, examples: Floats, example_indices: Array, step_count: int) -> MLPClassifier:
        """Return a copy that is trained further with Adam, on class-balanced batches.

        Parameters
        ----------
        examples : ndarray of float32, shape (examples, features)
        example_indices : integer array of shape (textures, examples per texture)
            The rows of `examples` that belong to each texture.
        step_count : int
        """
        rng = np.random.default_rng(0)
        texture_count, examples_per_texture = example_indices.shape
        feature_count = len(self.mean)
        count_per_texture = max(BATCH_SIZE // texture_count, MIN_BATCH_SIZE_PER_TEXTURE)
        batch_size = count_per_texture * texture_count
        noise = rng.random((NOISE_OFFSET_COUNT + batch_size, feature_count), np.float32)
        noise = (noise - 0.5) * (NOISE_DEVIATION * 12**0.5)
        targets = np.arange(texture_count).repeat(count_per_texture)
        draws = rng.integers(examples_per_texture, size=(step_count, batch_size))
        batch_rows = example_indices[targets, draws]
        noise_offsets = rng.integers(NOISE_OFFSET_COUNT, size=step_count).tolist()
        examples = np.ascontiguousarray(examples)
        mean = np.ascontiguousarray(self.mean)
        scale = np.ascontiguousarray(self.scale)

        # Both layers are views of one vector, so that one kernel call updates all parameters.
        parameters = np.concatenate([self.hidden_weights.ravel(), self.output_weights.T.ravel()])
        gradient, first_moment, second_moment = np.zeros((3, len(parameters)), np.float32)
        hidden_weights, output_weights = self._split_layers(parameters)
        hidden_gradient, output_gradient = self._split_layers(gradient)
        inputs = np.ones((batch_size, feature_count + 1), np.float32)
        hidden = np.empty((batch_size, HIDDEN_UNIT_COUNT), np.float32)
        for step, noise_offset in enumerate(noise_offsets, 1):
            _fill_batch(examples, batch_rows[step - 1], mean, scale, noise[noise_offset:], inputs)
            np.dot(inputs, hidden_weights, out=hidden)
            _backpropagate(hidden, output_weights, targets, output_gradient)
            np.dot(inputs.T, hidden, out=hidden_gradient)
            rate = LEARNING_RATE * (1.01 - step / step_count)
            rate = rate * (1 - SECOND_MOMENT_DECAY**step) ** 0.5 / (1 - FIRST_MOMENT_DECAY**step)
            _apply_adam_step(parameters, gradient, first_moment, second_moment, rate)
        return replace(self, hidden_weights=hidden_weights, output_weights=output_weights.T.copy())

    def predict_probabilities(self, channels: Floats, threads: ThreadPool) -> Floats:
        """Convert `channels` of shape (features, ...) to probabilities of shape (textures, ...)."""
        inputs = channels.reshape(len(channels), -1)
        cell_count = inputs.shape[1]
        probabilities = np.empty((self.output_weights.shape[1], cell_count), np.float32)
        # The standardisation is folded into the hidden layer.
        weights = self.hidden_weights[:-1].T * self.scale
        bias = (self.hidden_weights[-1] - weights @ self.mean)[:, None]

        def predict_range(start: int, stop: int) -> None:
            hidden = weights @ inputs[:, start:stop]
            hidden += bias
            np.maximum(hidden, 0, out=hidden)
            logits = self.output_weights[:-1].T @ hidden + self.output_weights[-1:].T
            probabilities[:, start:stop] = softmax(logits)

        threads.map_ranges(predict_range, cell_count, CELLS_PER_TASK)
        return probabilities.reshape(-1, *channels.shape[1:])

    def _split_layers(self, vector: Floats) -> tuple[Floats, Floats]:
        """View `vector` as the hidden weights and the transposed output weights."""
        hidden, output = np.split(vector, [self.hidden_weights.size])
        output_shape = self.output_weights.T.shape
        return hidden.reshape(self.hidden_weights.shape), output.reshape(output_shape)


@kernel
def _fill_batch(
    examples: Floats, rows: Array, mean: Floats, scale: Floats, noise: Floats, inputs: Floats
) -> None:
    """Write the standardised `rows` of `examples`, plus `noise`, to `inputs`."""
    for index in range(len(rows)):
        example = examples[rows[index]]
        example_noise = noise[index]
        target = inputs[index]
        for i in range(len(mean)):
            target[i] = (example[i] - mean[i]) * scale[i] + example_noise[i]


@loose_kernel
def _backpropagate(
    hidden: Floats, output_weights: Floats, targets: Array, output_gradient: Floats
) -> None:
    """Replace the pre-activations `hidden` by their gradients, and fill `output_gradient`.

    `output_weights` has shape (textures, HIDDEN_UNIT_COUNT + 1). The loss is the batch's mean
    cross-entropy.
    """
    texture_count = len(output_weights)
    zero = np.float32(0)
    scores = np.empty(texture_count, np.float32)
    unit_gradients = np.empty(HIDDEN_UNIT_COUNT, np.float32)
    output_gradient[:] = 0
    for example in range(len(hidden)):
        units = hidden[example]
        max_logit = np.float32(-1e30)
        total = zero
        for i in range(HIDDEN_UNIT_COUNT):
            units[i] = max(units[i], zero)
            unit_gradients[i] = zero
        for texture in range(texture_count):
            logit = output_weights[texture, HIDDEN_UNIT_COUNT]
            for i in range(HIDDEN_UNIT_COUNT):
                logit += units[i] * output_weights[texture, i]
            scores[texture] = logit
            max_logit = max(max_logit, logit)
        for texture in range(texture_count):
            scores[texture] = np.exp(max(scores[texture] - max_logit, np.float32(-30)))
            total += scores[texture]
        for texture in range(texture_count):
            residual = scores[texture] / total - np.float32(texture == targets[example])
            logit_gradient = residual / np.float32(len(hidden))
            weights = output_weights[texture]
            weight_gradients = output_gradient[texture]
            for i in range(HIDDEN_UNIT_COUNT):
                unit_gradients[i] += logit_gradient * weights[i]
            for i in range(HIDDEN_UNIT_COUNT):
                weight_gradients[i] += logit_gradient * units[i]
            weight_gradients[HIDDEN_UNIT_COUNT] += logit_gradient
        for i in range(HIDDEN_UNIT_COUNT):
            units[i] = unit_gradients[i] if units[i] > 0 else zero


@loose_kernel
def _apply_adam_step(
    parameters: Floats, gradient: Floats, first_moment: Floats, second_moment: Floats, rate: float
) -> None:
    """Update `parameters` and both moments in place. `rate` includes the bias correction."""
    first_rate = np.float32(1 - FIRST_MOMENT_DECAY)
    second_rate = np.float32(1 - SECOND_MOMENT_DECAY)
    for i in range(len(parameters)):
        regularised = gradient[i] + np.float32(WEIGHT_DECAY) * parameters[i]
        first_moment[i] += first_rate * (regularised - first_moment[i])
        second_moment[i] += second_rate * (regularised * regularised - second_moment[i])
        denominator = np.sqrt(second_moment[i]) + np.float32(1e-8)
        parameters[i] -= np.float32(rate) * first_moment[i] / denominator
