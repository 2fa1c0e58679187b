"""Compare time and memory with other tools, in one run. Linux only. The output is Markdown.

Run: python benchmarks/rivals.py BENCH [--only PART,...] [--convpaint PYTHON] [--plain PLAIN.py]
BENCH holds cases/ (see cases.py), product.py, and peers/{forest,smap,convpaint-dino}.py. Each
script takes a directory of cases and writes SET/NAME/{labels.png,seconds.txt}. The forest needs
scikit-learn, and SMAP needs GRASS. PLAIN.py is as in sweep.py.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import numpy as np
from measure import (
    MRFSEG_COMMAND,
    Measurement,
    enable_bytecode_cache,
    measure_process,
    print_table,
)
from PIL import Image
from workloads import Workload

from napari_mrfseg.demos import yellowstone

REPEAT_COUNT = 5
PROCESS_WORKLOAD = Workload(1024)
MEMORY_WORKLOAD = Workload(4096)
CPU_ENVIRONMENTS = {
    "Host CPU": {},
    "AVX2": {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": ""},
    "Generic (SSE2)": {"NUMBA_CPU_NAME": "generic"},
}


class CaseScore(NamedTuple):
    seconds: float
    accuracy: float  # over the unannotated pixels


class Comparison:
    def __init__(self, arguments, work_directory):
        self.arguments = arguments
        self.work_directory = work_directory
        self.cases_directory = arguments.bench / "cases"
        self.peers_directory = arguments.bench / "peers"
        self.product_script = arguments.bench / "product.py"
        self.process_rows = []

    def compare_segmentation(self):
        """Time training and inference, without imports. A slow tool may run on fewer cases."""
        product_scores = self._score_script(self.product_script)
        scores_by_tool = {
            "napari-mrfseg": product_scores,
            "Forest": self._score_script(self.peers_directory / "forest.py"),
            "SMAP": self._score_script(self.peers_directory / "smap.py"),
        }
        if self.arguments.convpaint:
            scores_by_tool["Convpaint with DINOv2"] = self._score_script(
                self.peers_directory / "convpaint-dino.py",
                python=self.arguments.convpaint,
                pattern=self.arguments.convpaint_cases,
            )
        rows = []
        for group in sorted({case.parent for case in product_scores}):
            for tool, scores in scores_by_tool.items():
                if cases := [case for case in scores if case.parent == group]:
                    seconds, accuracy = np.mean([scores[case] for case in cases], axis=0)
                    ratio = seconds / np.mean([product_scores[case].seconds for case in cases])
                    cells = [f"{seconds:.3f}", f"{ratio:.1f}", f"{accuracy:.1%}"]
                    rows.append([group, tool, len(cases), *cells])
        print_table(["Set", "Tool", "Cases", "Seconds", "Ratio", "Accuracy"], rows)

    def compare_processes(self):
        """Time whole processes. The first run compiles bytecode and kernels, and is discarded."""
        case = PROCESS_WORKLOAD.write(self.work_directory / "process/set/case")
        runs = [
            (self._run_product(case), self._run_forest(case)[0]) for _ in range(REPEAT_COUNT + 1)
        ]
        product, forest = (Measurement(*values) for values in np.median(runs[1:], axis=0))
        title = f"Whole process, {PROCESS_WORKLOAD.size}² RGB"
        self._add_row(title, product.wall_seconds, forest.wall_seconds)
        self._add_row("The same, CPU time", product.cpu_seconds, forest.cpu_seconds)

    def compare_first_run(self):
        """Time a whole process with an empty kernel cache, and the forest without its imports."""
        case = self.work_directory / "demo/set/case"
        case.mkdir(parents=True)
        image, strokes = yellowstone.load()
        Image.fromarray(image).save(case / "image.tif")
        Image.fromarray(strokes).save(case / "strokes.png")
        self._run_product(case)  # caches the bytecode
        product = self._run_product(case, NUMBA_CACHE_DIR=str(self._create_directory()))
        _, forest_seconds = self._run_forest(case)
        self._add_row("First run, the demo photo", product.wall_seconds, forest_seconds)

    def compare_memory(self):
        case = MEMORY_WORKLOAD.write(self.work_directory / "memory/set/case")
        product = self._run_product(case)
        forest, _ = self._run_forest(case)
        image_name = f"{MEMORY_WORKLOAD.size}² RGB"
        self._add_row(
            f"Peak memory, {image_name}",
            product.peak_megabytes,
            forest.peak_megabytes,
            template="{:.0f} MB",
        )
        self._add_row(f"Whole process, {image_name}", product.wall_seconds, forest.wall_seconds)

    def compare_instruction_sets(self):
        """Time the kernels as compiled for older CPUs, running on the host CPU."""
        header = ["Compiled for", "Seconds per case", "Accuracy"]
        if self.arguments.plain:
            header += [f"Sweep on {name}: ns per pixel and class" for name in ("one thread", "two")]
        rows = []
        for name, environment in CPU_ENVIRONMENTS.items():
            if environment:
                environment = environment | {"NUMBA_CACHE_DIR": str(self._create_directory())}
            scores = self._score_script(self.product_script, **environment)
            seconds, accuracy = np.mean(list(scores.values()), axis=0)
            sweep_cells = self._time_sweeps(environment) if self.arguments.plain else []
            rows.append([name, f"{seconds:.3f}", f"{accuracy:.1%}", *sweep_cells])
        print_table(header, rows)

    def _time_sweeps(self, environment):
        command = [sys.executable, Path(__file__).with_name("sweep.py"), self.arguments.plain]
        output = subprocess.check_output(command, env=os.environ | environment, text=True)
        one_thread, two_threads = re.findall(r"threads? +([\d.]+) ns .*, ([\d.]+)x", output)
        return ["{} ({} times the plain loops)".format(*row) for row in (one_thread, two_threads)]

    def _score_script(self, script, *, python=sys.executable, pattern="*", **environment):
        """Run `script` on the cases that match `pattern`, and return {SET/NAME: CaseScore}."""
        output_directory = self._create_directory()
        command = [python, script, self.cases_directory, output_directory, "--only", pattern]
        measure_process(*command, **environment)
        scores = {}
        for seconds_path in output_directory.glob("*/*/seconds.txt"):
            case = seconds_path.parent.relative_to(output_directory)
            truth = read_labels(self.cases_directory / case / "truth.png")
            strokes = read_labels(self.cases_directory / case / "strokes.png")
            labels = read_labels(seconds_path.with_name("labels.png"))
            accuracy = (labels == truth)[(truth > 0) & (strokes == 0)].mean()
            scores[case] = CaseScore(float(seconds_path.read_text()), accuracy)
        return scores

    def _run_product(self, case, **environment):
        """Measure `mrfseg segment`. It writes the confidence too, as the forest's script does."""
        directory = self._create_directory()
        inputs = [case / "image.tif", "--samples", case / "strokes.png"]
        outputs = ["-o", directory / "labels.tif", "--confidence", directory / "confidence.tif"]
        return measure_process(*MRFSEG_COMMAND, "segment", *inputs, *outputs, **environment)

    def _run_forest(self, case):
        """Return the process's `Measurement`, and the seconds of training and inference."""
        directory = self._create_directory()
        command = [sys.executable, self.peers_directory / "forest.py", case.parents[1], directory]
        measurement = measure_process(*command)
        return measurement, float((directory / "set/case/seconds.txt").read_text())

    def _create_directory(self):
        return Path(mkdtemp(dir=self.work_directory))

    def _add_row(self, title, product_value, forest_value, template="{:.2f} s"):
        cells = [template.format(value) for value in (product_value, forest_value)]
        self.process_rows.append([title, *cells, f"{product_value / forest_value:.2f}"])


PARTS = {
    "maps": Comparison.compare_segmentation,
    "process": Comparison.compare_processes,
    "first": Comparison.compare_first_run,
    "memory": Comparison.compare_memory,
    "processors": Comparison.compare_instruction_sets,
}


def read_labels(path):
    return np.array(Image.open(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    parser.add_argument("--only", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument(
        "--convpaint", metavar="PYTHON", help="an interpreter that has Convpaint installed"
    )
    parser.add_argument(
        "--convpaint-cases", default="*", metavar="GLOB", help="each case takes about 30 s"
    )
    parser.add_argument("--plain", type=Path, help="also time a sweep for each instruction set")
    arguments = parser.parse_args()
    part_names = arguments.only.split(",")
    if unknown_names := [name for name in part_names if name not in PARTS]:
        parser.error(f"--only has unknown parts {unknown_names}; choose from {', '.join(PARTS)}")
    with TemporaryDirectory() as work_directory:
        enable_bytecode_cache(Path(work_directory))
        comparison = Comparison(arguments, Path(work_directory))
        for name in part_names:
            PARTS[name](comparison)
    if comparison.process_rows:
        print_table(["", "napari-mrfseg", "Forest", "Ratio"], comparison.process_rows)


if __name__ == "__main__":
    main()
