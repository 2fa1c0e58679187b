"""Measure accuracy and confidence, and print the tables of docs/accuracy.md.

Run: python benchmarks/accuracy.py BENCH [TABLE ...]
BENCH holds cases/, textures/, score.py, and peers/ with forest.py and scores.csv.
Needs scikit-learn, tifffile and imagecodecs.
"""

import argparse
import csv
import runpy
import sys
from functools import cached_property
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cases import (
    STROKE_STYLES,
    create_mosaic,
    create_shrub_scene,
    read_cases,
    read_textures,
    simulate_strokes,
)
from object_scenes import OBJECT, measure_visibility, simulate_scenes

import napari_mrfseg as mrf

MEASURES = {
    "accuracy": ("Accuracy", ".1%"),
    "miou": ("Mean IoU", ".1%"),
    "boundary_f1": ("Boundary F1", ".3f"),
    "ece": ("Calibration error", ".3f"),
    "auroc": ("AUROC", ".3f"),
    "sure_share": ("Confident", ".1%"),
    "sure_accuracy": ("Correct among those", ".1%"),
}
MEASURE_TITLES = [title for title, _ in MEASURES.values()]
GROUPS = ("aerial", "landcover", "panchromatic", "scribble", "mosaic")
MAIN_GROUPS = ("aerial", "mosaic")


class Benchmark:
    def __init__(self, directory):
        sys.path.append(str(directory / "peers"))
        self.directory = directory
        self.cases = list(read_cases(directory / "cases"))
        self.textures = read_textures(directory / "textures")
        self.scoring = runpy.run_path(directory / "score.py")
        # The first word of a source names its data set.
        rows = self.read_table("cases/cases.csv")
        self.sources = {row["name"]: row["source"].split("_")[0] for row in rows}

    @cached_property
    def forest(self):
        return runpy.run_path(self.directory / "peers/forest.py")

    def get_cases(self, group):
        return [case for case in self.cases if case.group == group]

    def get_fold(self, case, fold_count):
        """Return the fold of `case`. All cases of one source are in the same fold."""
        sources = list(dict.fromkeys(self.sources.values()))
        return sources.index(self.sources[case.name]) % fold_count

    def read_table(self, name):
        with (self.directory / name).open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def score_result(self, case, result):
        score_case = self.scoring["score_case"]
        return score_case(case.truth, case.strokes, result.labels, result.confidence)

    def format_mean_scores(self, cases, segment):
        scores = [self.score_result(case, segment(case)) for case in cases]
        means = self.scoring["mean_scores"](scores)
        return [format(means[name], specifier) for name, (_, specifier) in MEASURES.items()]


def segment_default(case):
    return mrf.segment(case.image, samples=case.strokes)


def segment_paper(case):
    return mrf.segment(case.image, samples=case.strokes, method="paper")


def segment_without_sampling(case):
    """Return the last result of the stream that has had no sweep."""
    results = mrf.iter_segment(case.image, samples=case.strokes)
    next(results)
    return next(results)


def segment_without_couplings(case):
    """Sample with the per-pixel terms and the texture fields, but no pairwise label potentials."""
    with patch("napari_mrfseg.inference.posterior.create_couplings", return_value=None):
        return segment_default(case)


def tabulate_defaults(benchmark):
    yield "Cases", *MEASURE_TITLES
    for group in GROUPS:
        yield group, *benchmark.format_mean_scores(benchmark.get_cases(group), segment_default)


def tabulate_ablation(benchmark):
    yield "Cases", "Method", *MEASURE_TITLES
    for group in MAIN_GROUPS:
        for segment in (segment_without_sampling, segment_without_couplings):
            scores = benchmark.format_mean_scores(benchmark.get_cases(group), segment)
            yield group, segment.__name__, *scores


def tabulate_paper_method(benchmark):
    yield "Cases", *MEASURE_TITLES
    for group in MAIN_GROUPS:
        yield group, *benchmark.format_mean_scores(benchmark.get_cases(group), segment_paper)


def tabulate_new_strokes(benchmark):
    """Score strokes and mosaics that nothing was chosen or fitted on."""
    yield "Cases", *MEASURE_TITLES
    for group in GROUPS:
        if group != "scribble":  # its truth depends on its strokes
            cases = [
                case._replace(strokes=simulate_strokes(case.truth, seed=101))
                for case in benchmark.get_cases(group)
            ]
            yield f"{group}, new strokes", *benchmark.format_mean_scores(cases, segment_default)
    mosaics = [create_mosaic(benchmark.textures, seed) for seed in range(100, 115)]
    yield "composed mosaics", *benchmark.format_mean_scores(mosaics, segment_default)


def tabulate_cases(benchmark):
    yield "Case", "Accuracy", "Best rival", "Its accuracy", "Difference"
    rows = benchmark.read_table("peers/scores.csv")
    for case in benchmark.cases:
        rivals = [(float(row["accuracy"]), row["peer"]) for row in rows if row["case"] == case.name]
        if rivals:
            rival_accuracy, rival = max(rivals)
            accuracy = benchmark.score_result(case, segment_default(case))["accuracy"]
            difference = f"{100 * (accuracy - rival_accuracy):+.1f}"
            yield case.name, f"{accuracy:.1%}", rival, f"{rival_accuracy:.1%}", difference


def tabulate_stroke_styles(benchmark):
    yield "Strokes", *(f"{tool}, {group}" for group in MAIN_GROUPS for tool in ("Ours", "Forest"))
    for style in STROKE_STYLES[1:]:
        means = []
        for group in MAIN_GROUPS:
            scores = []
            for case in benchmark.get_cases(group):
                strokes = simulate_strokes(case.truth, style, seed=102)
                results = [segment_default(case._replace(strokes=strokes))]
                results += benchmark.forest["segment"](case.image, strokes)
                is_scored = (case.truth > 0) & (strokes == 0)
                scores.append([(r.labels == case.truth)[is_scored].mean() for r in results])
            means += np.mean(scores, axis=0).tolist()
        yield style, *(f"{mean:.1%}" for mean in means)


def tabulate_transfer(benchmark):
    """Match classes by name. Those that the model lacks are not scored."""
    yield "Trained on", "Applied to", "Ours", "Forest"
    class_names = {
        row["name"]: ["", *row["class_names"].split(";")]
        for row in benchmark.read_table("cases/cases.csv")
        if row["source"] == "dronedeploy"
    }
    scores = []
    for source, target in permutations([c for c in benchmark.cases if c.name in class_names], 2):
        known = class_names[source.name]
        ids = np.array([known.index(n) if n in known else 0 for n in class_names[target.name]])
        truth = ids[target.truth]
        labels = mrf.segment(target.image, mrf.learn(source.image, source.strokes)).labels
        forest_labels = _transfer_forest(benchmark.forest, source, target)
        scores.append([(each == truth)[truth > 0].mean() for each in (labels, forest_labels)])
        yield source.name, target.name, *(f"{score:.1%}" for score in scores[-1])
    yield "mean", "", *(f"{score:.1%}" for score in np.mean(scores, axis=0))


def _transfer_forest(forest, source, target):
    """Concatenate the two images, because the forest's script maps the image that it trains on."""
    gap = 128
    height = max(len(source.image), len(target.image))

    def pad(array, mode):
        widths = [(0, height - len(array)), (0, gap)] + [(0, 0)] * (array.ndim - 2)
        return np.pad(array, widths, mode)

    padded_target = pad(target.image[:, ::-1], "reflect")[:, ::-1]
    image = np.hstack([pad(source.image, "reflect"), padded_target])
    strokes = np.hstack([pad(source.strokes, "constant"), pad(0 * target.truth, "constant")])
    (result,) = forest["segment"](image, strokes)
    return result.labels[: len(target.truth), -target.truth.shape[1] :]


def tabulate_cover(benchmark):
    """Divide the mapped area of scattered objects by the true one: mean (range) of 5 scenes."""
    covers = (0.05, 0.15, 0.3)
    yield "Objects", *(f"{cover:.0%} cover" for cover in covers)
    for grey in (False, True):
        for widths in ((5, 8), (5, 20), (14, 20)):
            cells = []
            for cover in covers:
                ratios = []
                for seed in range(200, 205):
                    case = create_shrub_scene(benchmark.textures, seed, cover, widths, grey)
                    mapped_area = (segment_default(case).labels == 2).sum()
                    ratios.append(mapped_area / (case.truth == 2).sum())
                cells.append(f"{np.mean(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})")
            yield f"{widths[0]}–{widths[1]} px, {'grey' if grey else 'colour'}", *cells


def tabulate_grey_objects(benchmark):
    """Area ratios by visibility, on textures and photos that the detector was not fitted on."""
    yield "d'", "Scenes", "Ratio in 0.8-1.25", "5%, 50%, 95%", "IoU", "Accuracy", "Confidence"
    scores = []
    scenes = simulate_scenes(
        benchmark.cases, benchmark.textures, count=120, held_out=True, first_seed=20000
    )
    for case in scenes:
        result = segment_default(case)
        mapped = result.labels == OBJECT
        expected = case.truth == OBJECT
        unpainted = case.strokes == 0
        scores.append((
            measure_visibility(case),
            mapped.sum() / expected.sum(),
            (mapped & expected).sum() / (mapped | expected).sum(),
            (result.labels == case.truth)[unpainted].mean(),
            result.confidence[unpainted].mean(),
        ))  # fmt: skip
    scores = np.array(scores)
    for low, high in ((3, np.inf), (2, 3), (0, 2)):
        _, ratios, *others = scores[(scores[:, 0] >= low) & (scores[:, 0] < high)].T
        within = ((ratios >= 0.8) & (ratios <= 1.25)).mean()
        quantiles = ", ".join(f"{ratio:.2f}" for ratio in np.quantile(ratios, [0.05, 0.5, 0.95]))
        means = (f"{values.mean():.2f}" for values in others)
        yield f"{low}-{high}", len(ratios), f"{within:.0%}", quantiles, *means


def tabulate_withheld_classes(benchmark):
    """Leave each class of each case unannotated in turn."""
    yield "Cases", "Classes", "Confident, mean", "Pooled", "Classes over 10%"
    for group in MAIN_GROUPS:
        fractions = []
        areas = []
        for case in benchmark.get_cases(group):
            class_ids = np.unique(case.strokes)[1:]
            for class_id in class_ids if len(class_ids) > 2 else ():
                strokes = case.strokes * (case.strokes != class_id)
                confidence = segment_default(case._replace(strokes=strokes)).confidence
                fractions.append((confidence[case.truth == class_id] >= 0.95).mean())
                areas.append((case.truth == class_id).sum())
        means = (f"{np.average(fractions, weights=weights):.1%}" for weights in (None, areas))
        yield group, len(fractions), *means, sum(fraction > 0.1 for fraction in fractions)


TABLES = {
    "defaults": tabulate_defaults,
    "ablation": tabulate_ablation,
    "paper": tabulate_paper_method,
    "new-strokes": tabulate_new_strokes,
    "cases": tabulate_cases,
    "stroke-styles": tabulate_stroke_styles,
    "transfer": tabulate_transfer,
    "cover": tabulate_cover,
    "objects": tabulate_grey_objects,
    "withheld": tabulate_withheld_classes,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    options = parser.parse_args()
    benchmark = Benchmark(options.bench)
    for name in options.tables or TABLES:
        for index, row in enumerate(TABLES[name](benchmark)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if index == 0:
                print("|---" * len(row) + "|")
        print()


if __name__ == "__main__":
    main()
