"""Score Kovtun's experiments over ten seeds, and models trained on single-texture images alone."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import napari_mrfseg as mrf
from napari_mrfseg.demos.experiments import create_photograph_experiment, create_potts_experiment

SEED_COUNT = 10
CONFIDENCE_THRESHOLD = 0.95


def score_experiment(experiment, seed):
    """Return the accuracy, the fraction of confident pixels, and the accuracy among those."""
    result = mrf.segment(experiment.image, experiment.model, method="paper", seed=seed)
    is_correct = result.labels == experiment.truth
    is_confident = result.marginals.max(axis=0) >= CONFIDENCE_THRESHOLD
    return is_correct.mean(), is_confident.mean(), is_correct[is_confident].mean()


def score_case(directory):
    """Return the accuracy of a model that is trained on the images in `directory`/train."""
    paths = sorted(directory.glob("train/*.png"))
    images = {int(path.stem): np.array(Image.open(path)) for path in paths}
    samples = [np.full(image.shape[:2], class_id) for class_id, image in images.items()]
    model = mrf.learn(list(images.values()), samples)
    result = mrf.segment(np.array(Image.open(directory / "image.png")), model)
    return (result.labels == np.array(Image.open(directory / "truth.png"))).mean()


def main():
    """Print the scores of both experiments, and of each case that has training images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the directory of evaluation cases")
    directories = sorted(path.parent for path in parser.parse_args().cases.glob("*/*/train"))
    if not directories:
        parser.error("no case in cases has a train/ directory")

    for number, create in enumerate((create_potts_experiment, create_photograph_experiment), 1):
        scores = [score_experiment(create(seed), seed) for seed in range(SEED_COUNT)]
        for name, summarise in (("mean", np.mean), ("minimum", np.min)):
            accuracy, confident_fraction, confident_accuracy = summarise(scores, axis=0)
            print(
                f"{number}, {name}: {accuracy:.1%} correct; {confident_fraction:.1%} confident, "
                f"of which {confident_accuracy:.1%} correct"
            )

    accuracies = []
    for directory in directories:
        accuracies.append(score_case(directory))
        print(f"{directory.name}, from its training images: {accuracies[-1]:.1%}")
    print(f"mean: {np.mean(accuracies):.2%}")


if __name__ == "__main__":
    main()
