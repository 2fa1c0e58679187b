"""Fit the second stage of the small-object detector, and rewrite its weights module.

Run: python benchmarks/fit_object_refiner.py BENCH
BENCH holds cases/ and textures/. Every third texture and every second photo are left out, for the
`objects` table of accuracy.py.
"""

import argparse
from pathlib import Path

import numpy as np
from cases import read_cases, read_textures
from object_scenes import BACKGROUND, OBJECT, OTHER, simulate_scenes

from napari_mrfseg.preprocessing.scene import sample_indices, subsample
from napari_mrfseg.segmentation.classifiers.small_objects import refiner_weights
from napari_mrfseg.segmentation.classifiers.small_objects.classifier import (
    UNLABELLED_COUNT,
    sample_surroundings,
)
from napari_mrfseg.segmentation.classifiers.small_objects.detector import (
    STATISTIC_COUNT,
    TrainingPixels,
    fit_detector,
)
from napari_mrfseg.segmentation.classifiers.small_objects.features import apply_sigmoid

SCENE_COUNT = 1600
PAINTED_COUNT = 768
PIXELS_PER_SCENE = 384
HIDDEN_UNIT_COUNT = 20
STEP_COUNT = 5000
SCENES_PER_STEP = 16
LEARNING_RATE = 0.01
WEIGHT_DECAY = 1e-4
STATISTIC_NOISE = 0.15  # in standard deviations; it keeps the network from memorising scenes


def sample_scene(case):
    """Return inputs, targets and importance weights for pixels drawn mostly near objects."""
    luminance = case.image[..., 0].astype(np.float32)
    objects, background, other = (
        subsample(np.flatnonzero(case.strokes == number), PAINTED_COUNT)
        for number in (OBJECT, BACKGROUND, OTHER)
    )
    pixels = TrainingPixels(
        luminance=luminance,
        objects=objects,
        other_classes=np.r_[background, other],
        unlabelled=sample_indices(luminance.size, UNLABELLED_COUNT),
    )
    detector = fit_detector(0, [pixels], sample_surroundings(luminance[None], objects)[:, 0])
    context = detector.compute_context(luminance).reshape(-1, luminance.size)
    targets = case.truth.ravel() == OBJECT
    density = 0.08 + apply_sigmoid(4 * context[1]) + targets
    quantiles = (np.arange(PIXELS_PER_SCENE) + 0.5) / PIXELS_PER_SCENE
    indices = np.searchsorted(np.cumsum(density, dtype=float), quantiles * density.sum())
    inputs = np.c_[context[:, indices].T, np.tile(detector.statistics, (len(indices), 1))]
    weights = 1 / density[indices]
    # A scene with little cover counts for more, since the error that matters is relative.
    return inputs, targets[indices], weights / weights.sum() / np.sqrt(0.1 * targets.mean())


def fit_network(inputs, targets, weights):
    """Minimise the weighted cross-entropy by Adam, and return the parameters by name."""
    rng = np.random.default_rng(0)
    mean = inputs.mean(axis=(0, 1), dtype=float).astype(np.float32)
    deviation = inputs.std(axis=(0, 1), dtype=float).astype(np.float32)
    inputs = (inputs - mean) / deviation
    hidden_weights = rng.standard_normal((len(mean), HIDDEN_UNIT_COUNT), "f") / len(mean) ** 0.5
    hidden_bias = np.zeros(HIDDEN_UNIT_COUNT, "f")
    output_weights = rng.standard_normal(HIDDEN_UNIT_COUNT, "f") / HIDDEN_UNIT_COUNT**0.5
    output_bias = np.zeros(1, "f")
    parameters = hidden_weights, hidden_bias, output_weights, output_bias
    moments = [np.zeros((2, *parameter.shape), "f") for parameter in parameters]
    for step in range(1, STEP_COUNT + 1):
        scenes = rng.integers(len(inputs), size=SCENES_PER_STEP)
        batch = inputs[scenes]
        noise = rng.standard_normal((SCENES_PER_STEP, 1, STATISTIC_COUNT), "f")
        batch[..., -STATISTIC_COUNT:] += STATISTIC_NOISE * noise
        batch = batch.reshape(-1, len(mean))
        hidden = np.maximum(batch @ hidden_weights + hidden_bias, 0)
        errors = apply_sigmoid(hidden @ output_weights + output_bias) - targets[scenes].ravel()
        errors *= weights[scenes].ravel() / SCENES_PER_STEP
        hidden_errors = errors[:, None] * output_weights * (hidden > 0)
        gradients = (
            batch.T @ hidden_errors + WEIGHT_DECAY * hidden_weights,
            hidden_errors.sum(axis=0),
            errors @ hidden + WEIGHT_DECAY * output_weights,
            errors.sum(keepdims=True),
        )
        rate = LEARNING_RATE * (1.01 - step / STEP_COUNT)
        for parameter, gradient, (first, second) in zip(
            parameters, gradients, moments, strict=True
        ):
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            parameter -= rate * first / (np.sqrt(second / (1 - 0.99**step)) + 1e-8)
    hidden_weights = hidden_weights.T / deviation
    return {
        "HIDDEN_WEIGHTS": hidden_weights,
        "HIDDEN_BIAS": hidden_bias - hidden_weights @ mean,
        "OUTPUT_WEIGHTS": output_weights,
        "OUTPUT_BIAS": output_bias,
    }


def write_weights(parameters):
    lines = [
        '"""The small-object detector\'s second stage, from `benchmarks/fit_object_refiner.py`."""',
        "\nimport numpy as np\n\n# fmt: off",
    ]
    for name, values in parameters.items():
        text = np.array2string(
            values, max_line_width=94, separator=", ", formatter={"float": "{:.3f}".format}
        )
        lines.append(f"{name} = np.array(\n    {text.replace('\n', '\n    ')},\n    np.float32,\n)")
    Path(refiner_weights.__file__).write_text("\n".join([*lines, "# fmt: on\n"]), "utf-8")


def fit_refiner(scenes):
    samples = [sample_scene(case) for case in scenes]
    write_weights(fit_network(*(np.array(part, "f") for part in zip(*samples, strict=True))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    bench = parser.parse_args().bench
    cases = read_cases(bench / "cases")
    textures = read_textures(bench / "textures")
    fit_refiner(simulate_scenes(cases, textures, count=SCENE_COUNT, held_out=False))


if __name__ == "__main__":
    main()
