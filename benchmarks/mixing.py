"""Measure how well the chain of the paper's method mixes, and print the table of docs/sampler.md.

Each trial trains on three textures, draws from their fields and composes an image. Chains start
from different labellings, and their maps are compared with that of a chain started from the truth.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import napari_mrfseg as mrf
from napari_mrfseg.fields.region_moves import RegionSampler
from napari_mrfseg.threads import ThreadPool

SHAPE = (256, 256)
TEXTURE_COUNT = 3
REGION_SCALE = 24  # the standard deviation, in pixels, of the blur that shapes the true regions
SHUFFLE_COUNT = 2


def create_trial(paths, seed):
    """Return the result for a composed image, and its true texture indices."""
    samples = [np.array(Image.open(path))[: SHAPE[0], : SHAPE[1]] for path in paths]
    model = mrf.learn(samples, [np.full(SHAPE, index + 1) for index in range(TEXTURE_COUNT)])
    textures = [
        mrf.synthesize(model, texture_id, SHAPE, seed=texture_id, thorough=False)
        for texture_id in model.fields
    ]
    noise = np.random.default_rng(seed).normal(size=(TEXTURE_COUNT, *SHAPE))
    truth = gaussian_filter(noise, (0, REGION_SCALE, REGION_SCALE)).argmax(axis=0)
    return mrf.segment(mrf.compose(textures, truth), model, method="paper"), truth


def run_chain(result, start, *, seed, sweep_count, has_region_moves=True):
    """Return the argmax of the marginals, and the last labels, of a chain from `start`."""
    threads = ThreadPool(1)
    chain = result.posterior.create_chain(result.scene.valid, seed, threads)
    sampler = RegionSampler(chain, chain.labels, seed=seed) if has_region_moves else chain
    chain.labels[:] = start
    for _ in range(sweep_count):
        sampler.sweep(threads)
    labels = np.empty(SHAPE, int)
    rows = np.repeat(np.arange(SHAPE[0]), np.diff(chain.row_starts))
    labels[rows, chain.columns] = chain.marginal_sums.argmax(axis=1)
    return labels, chain.labels


def measure_trial(result, truth, sweep_count):
    """Return the fractions of pixels on which pairs of labellings agree, by description."""
    reference, reference_draw = run_chain(result, truth, seed=1, sweep_count=sweep_count)
    starts = {
        "random labels": np.random.default_rng(0).integers(TEXTURE_COUNT, size=SHAPE),
        "every label wrong": (truth + 1) % TEXTURE_COUNT,
    }
    agreements = {"default run": result.labels - 1 == reference}
    for name, start in starts.items():
        for has_region_moves in (True, False):
            labels, _ = run_chain(
                result, start, seed=2, sweep_count=sweep_count, has_region_moves=has_region_moves
            )
            agreements[name if has_region_moves else f"{name}, sweeps only"] = labels == reference
    first_draw, second_draw = (mrf.draw_posterior(result, seed=seed).labels for seed in (3, 4))
    agreements["two posterior draws"] = first_draw == second_draw
    agreements["a posterior draw and the reference's"] = first_draw - 1 == reference_draw
    return {name: is_equal.mean() for name, is_equal in agreements.items()}


def main():
    """Run every trial, and print the mean and the minimum of each agreement."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("textures", type=Path, help="a directory of greyscale PNG files")
    parser.add_argument("--sweeps", type=int, default=200, help="per chain")
    arguments = parser.parse_args()
    paths = sorted(arguments.textures.glob("*.png"))
    if len(paths) < TEXTURE_COUNT:
        parser.error(f"textures has {len(paths)} PNG files, but {TEXTURE_COUNT} are required")

    rng = np.random.default_rng(0)
    trials = []
    for _ in range(SHUFFLE_COUNT):
        indices = rng.permutation(len(paths))[: len(paths) // TEXTURE_COUNT * TEXTURE_COUNT]
        for triple in indices.reshape(-1, TEXTURE_COUNT):
            result, truth = create_trial([paths[index] for index in triple], seed=len(trials))
            trials.append(measure_trial(result, truth, arguments.sweeps))
    for name in trials[0]:
        agreements = [trial[name] for trial in trials]
        print(f"{name:40} mean {np.mean(agreements):.1%}, minimum {min(agreements):.1%}")


if __name__ == "__main__":
    main()
