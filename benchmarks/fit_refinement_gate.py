"""Fit the gate of the refinement steps on simulated correction sessions, by DAgger.

    python benchmarks/fit_refinement_gate.py CASES

Each round simulates sessions on random crops of the cases, and refits on all rounds' cells. The
cases are split into folds by source. A session always uses a gate that was fitted without its fold,
so the printed figures are for unseen sources. The gate that is written is fitted on all folds.
"""

import argparse
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import read_cases
from correction_sessions import sample_cells, simulate_samples, simulate_stroke
from scipy.special import expit

from napari_mrfseg import segment
from napari_mrfseg.arrays.cells import compute_cell_means, find_maximum, upsample_nearest
from napari_mrfseg.inference.refinement import gate_weights
from napari_mrfseg.inference.refinement.gate import Gate, stack_inputs
from napari_mrfseg.inference.refinement.gate_inputs import compute_gate_inputs
from napari_mrfseg.inference.refinement.refiner import Refiner
from napari_mrfseg.inference.refinement.strokes import Stroke
from napari_mrfseg.threads import single_blas_thread

FOLD_COUNT = 3
ROUND_COUNT = 6
STROKES_PER_SESSION = (12, 12, 20, 40)  # drawn uniformly, as are the next two
SAMPLES_PER_CLASS = (2, 3, 4, 4, 6)
USER_KINDS = ("deepest", "mixed")
CROP_SIZE = 640
MIN_CLASS_PIXELS = 600
DOWNSAMPLING_PROBABILITY = 0.3
GREYSCALE_PROBABILITY = 0.15
MOSAIC_PROBABILITY = 0.25  # per round; mosaics are easy, and much alike
MAX_ACCURACY = 0.985  # a session ends here
ROWS_PER_UNIT_WEIGHT = 6000  # times a cell's weight, divided by the number of cells
MAX_ROWS_PER_STROKE = 500
HIDDEN_UNIT_COUNTS = (32, 16)
TRAINING_STEP_COUNT = 4000
BATCH_SIZE = 512
LEARNING_RATE = 0.008
WEIGHT_DECAY = 1e-3
STROKE_INPUT_NOISE = 0.6  # for inputs that are constant per stroke, which overfit most
RANGE_QUANTILES = (0.001, 0.999)


class Session(NamedTuple):
    """The training rows of one session, and its accuracy before and after each stroke."""

    rows: np.ndarray  # (cells, inputs + 1); the last column is the target probability
    is_stroke_input: np.ndarray  # (inputs,)
    accuracies: np.ndarray


def assign_folds(cases):
    """Return a fold index per case name. Cases whose names share a prefix have one source."""
    sources = {case.name: case.name.split("_")[0] for case in cases}
    order = list(dict.fromkeys(sources.values()))
    return {name: order.index(source) % FOLD_COUNT for name, source in sources.items()}


def augment_case(case, rng):
    """Return the image and truth of a random crop, possibly downsampled or in greyscale."""
    image = case.image
    truth = case.truth
    if min(truth.shape) > CROP_SIZE and rng.random() < DOWNSAMPLING_PROBABILITY:
        image = image[::2, ::2]
        truth = truth[::2, ::2]
    top, left = (rng.integers(max(size - CROP_SIZE, 0) + 1) for size in truth.shape)
    window = np.s_[top : top + CROP_SIZE, left : left + CROP_SIZE]
    image = image[window]
    truth = truth[window]
    if rng.random() < GREYSCALE_PROBABILITY:
        image = image.mean(axis=2).astype(image.dtype)
    return image, truth * (np.bincount(truth.ravel()) >= MIN_CLASS_PIXELS)[truth]


def predict_initial_log_odds(inputs):
    """Combine the current margin, the retrained one and proximity, for the first round."""
    proximity = 6 - 1.5 * inputs["similarity_geodesic"]
    return (inputs["margin"] + inputs["fine_global_log_odds"]) / 2 + proximity


def select_rows(context, stacked_inputs, log_odds, fractions, rng):
    """Sample cells whose truth is the target or the rival, mostly where a change is plausible."""
    target_fractions = fractions[context.target_index]
    totals = target_fractions + context.select_rival(fractions)
    weights = 0.01 + 2 / (1 + context.distance / 24) ** 2 + expit(log_odds)
    weights *= np.where(context.margin < 0.5, 1, 0.04) * ~context.stroke * totals
    weights *= min(ROWS_PER_UNIT_WEIGHT / weights.size, MAX_ROWS_PER_STROKE / (weights.sum() + 1))
    selected = rng.random(weights.shape) < weights
    targets = target_fractions[selected] / totals[selected]
    return np.column_stack([stacked_inputs[:, selected].T, targets])


def run_session(base, truth, gate, *, kind, stroke_count, rng):
    """Correct the map of `base` with `gate`, or with the initial policy if that is None."""
    texture_ids = np.array(base.model.texture_ids)
    fractions = compute_cell_means(truth == texture_ids[:, None, None])
    cell_truth = np.where(fractions.sum(axis=0) > 0.5, texture_ids[fractions.argmax(axis=0)], 0)
    refiner = Refiner(base)
    annotations = sample_cells(base.scene.annotations).copy()
    rows = []
    accuracies = []
    while True:
        labels = texture_ids[find_maximum(refiner.get_potentials().compute_cell_logits())[0]]
        labels = np.where(annotations, annotations, labels)
        accuracies.append(fractions[labels == texture_ids[:, None, None]].sum() / fractions.sum())
        errors = (labels != cell_truth) & (annotations == 0)
        simulated = simulate_stroke(cell_truth, errors, kind, rng)
        if simulated is None or len(rows) == stroke_count or accuracies[-1] > MAX_ACCURACY:
            break
        annotations[simulated.cells] = simulated.class_id
        coordinates = np.argwhere(upsample_nearest(simulated.cells, truth.shape))
        stroke = Stroke.from_coordinates(simulated.class_id, coordinates)
        context = refiner.create_context(stroke)
        inputs = compute_gate_inputs(context)
        stacked = stack_inputs(inputs)
        log_odds = gate.predict_log_odds(stacked) if gate else predict_initial_log_odds(inputs)
        refiner.add_step(refiner.create_step(stroke, context, log_odds))
        window = refiner.get_context_window(stroke)
        rows.append(select_rows(context, stacked, log_odds, fractions[:, *window].copy(), rng))
    if not rows:
        return None
    is_stroke_input = np.array([np.isscalar(value) for value in inputs.values()])
    return Session(np.concatenate(rows), is_stroke_input, np.array(accuracies))


def run_random_session(case, gate, rng):
    """Run a session on a random crop of `case`; return None if that has nothing to correct."""
    image, truth = augment_case(case, rng)
    samples = simulate_samples(truth, rng.choice(SAMPLES_PER_CLASS), rng)
    if len(np.unique(samples[samples > 0])) < 2:
        return None
    base = segment(image, samples=samples, sweeps=1, border=False, threads=1).posterior
    kind = rng.choice(USER_KINDS)
    stroke_count = rng.choice(STROKES_PER_SESSION)
    return run_session(base, truth, gate, kind=kind, stroke_count=stroke_count, rng=rng)


def compute_gradients(layers, inputs, targets):
    """Return the gradient of the mean cross-entropy for each of `layers`."""
    activations = [inputs]
    for layer in layers:
        outputs = activations[-1] @ layer[:, :-1].T + layer[:, -1]
        activations.append(np.maximum(outputs, 0))
    errors = (expit(outputs) - targets) / len(inputs)
    gradients = []
    for layer, activation in zip(layers[::-1], activations[-2::-1], strict=True):
        weight_gradient = errors.T @ activation + WEIGHT_DECAY * layer[:, :-1]
        gradients.append(np.column_stack([weight_gradient, errors.sum(axis=0)]))
        errors = errors @ layer[:, :-1] * (activation > 0)
    return gradients[::-1]


def fit_gate(sessions):
    """Fit a gate to the rows of `sessions` with Adam."""
    rng = np.random.default_rng(0)
    rows = np.ascontiguousarray(np.concatenate([session.rows for session in sessions]))
    subset = rows[:: len(rows) // 50_000 + 1, :-1]
    ranges = np.quantile(subset, RANGE_QUANTILES, axis=0).astype("f")
    mean = subset.mean(axis=0)
    deviation = subset.std(axis=0)
    noise = rng.standard_normal((16 * BATCH_SIZE, len(mean)), "f")
    noise *= STROKE_INPUT_NOISE * sessions[0].is_stroke_input
    layers = [
        rng.standard_normal((output_count, input_count + 1), "f") / input_count**0.5
        for input_count, output_count in pairwise([len(mean), *HIDDEN_UNIT_COUNTS, 1])
    ]
    moments = [np.zeros((2, *layer.shape), "f") for layer in layers]
    for step in range(1, TRAINING_STEP_COUNT + 1):
        batch = rows.take(rng.integers(len(rows), size=BATCH_SIZE), axis=0)
        inputs = (batch[:, :-1].clip(*ranges) - mean) / deviation
        inputs += noise[rng.integers(len(noise) - BATCH_SIZE) :][:BATCH_SIZE]
        gradients = compute_gradients(layers, inputs, batch[:, -1:])
        rate = LEARNING_RATE * (1.01 - step / TRAINING_STEP_COUNT)
        for layer, gradient, (first, second) in zip(layers, gradients, moments, strict=True):
            gradient += 1e-12  # keeps the moments of inactive units out of the slow subnormal range
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            layer -= rate * first / (np.sqrt(second / (1 - 0.99**step)) + 1e-8)
    layers[0][:, :-1] /= deviation
    layers[0][:, -1] -= layers[0][:, :-1] @ mean
    return Gate(ranges, [layer.round(4) for layer in layers])


def fit_held_out_gates(sessions_by_fold):
    """Return, for each fold, a gate that is fitted to the sessions of the other folds."""
    return [
        fit_gate([s for other in sessions_by_fold if other is not fold for s in other])
        for fold in sessions_by_fold
    ]


def format_array(array):
    """Return the source code of a float32 array."""
    text = np.array2string(
        array,
        max_line_width=92,
        separator=", ",
        threshold=array.size,
        formatter={"float": lambda value: f"{value:.4f}"},
    )
    return f"np.array(\n    {text.replace('\n', '\n    ')},\n    np.float32,\n)"


def write_gate(gate):
    """Overwrite the package's weights with those of `gate`."""
    layers = "".join(f"{format_array(layer)},\n" for layer in gate.layers)
    lines = [
        '"""The weights of the refinement gate, from `benchmarks/fit_refinement_gate.py`."""',
        "\nimport numpy as np\n\n# fmt: off",
        f"INPUT_RANGES = {format_array(gate.input_ranges)}",
        f"LAYERS = (\n{layers})",
        "# fmt: on\n",
    ]
    Path(gate_weights.__file__).write_text("\n".join(lines), "utf-8")


def run_round(cases, gates, rng):
    """Run one session per case, with its fold's gate, and return the sessions of each fold."""
    folds = assign_folds(cases)
    sessions_by_fold = [[] for _ in range(FOLD_COUNT)]
    for case in cases:
        if case.group == "mosaic" and rng.random() > MOSAIC_PROBABILITY:
            continue
        if session := run_random_session(case, gates[folds[case.name]], rng):
            sessions_by_fold[folds[case.name]].append(session)
    curves = [session.accuracies for sessions in sessions_by_fold for session in sessions]
    first, last = np.mean([curve[[0, -1]] for curve in curves], axis=0)
    harmful_rate = np.mean(np.concatenate([np.diff(curve) for curve in curves]) < -0.001)
    print(f"accuracy {first:.1%} to {last:.1%}, harmful strokes {harmful_rate:.1%}", flush=True)
    return sessions_by_fold


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases_directory", type=Path)
    cases = list(read_cases(parser.parse_args().cases_directory))
    gates = [None] * FOLD_COUNT
    sessions_by_fold = [[] for _ in range(FOLD_COUNT)]
    for round_index in range(ROUND_COUNT):
        new_sessions = run_round(cases, gates, np.random.default_rng(round_index))
        for sessions, new in zip(sessions_by_fold, new_sessions, strict=True):
            sessions.extend(new)
        gates = fit_held_out_gates(sessions_by_fold)
    write_gate(fit_gate([session for sessions in sessions_by_fold for session in sessions]))


if __name__ == "__main__":
    with single_blas_thread:
        main()
