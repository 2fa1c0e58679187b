"""Measure each feature's time and peak memory in each interface, and their scaling. Linux only.

Run: python benchmarks/features.py [--quick] [--only PATTERN] [--cpu]
The docks need a display, such as xvfb-run's. The output is Markdown.
"""

import argparse
import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from interfaces import FEATURES, INTERFACES, THOROUGH_SYNTHESIS
from measure import enable_bytecode_cache, print_table
from workloads import Workload

WARM_UP = Workload(128)
SMALL = Workload(256)
MEDIUM = Workload(1280)
LARGE = Workload(4096)
VARIANTS = (
    Workload(1280, band_count=1, class_count=2, annotation_style="dabs"),
    Workload(1280, band_count=8),
    Workload(1280, class_count=32),
    Workload(1280, annotation_style="full"),
)
MIN_MEGABYTES_FOR_RATIO = 2


def select_features(pattern, interface_name, workload):
    """Return the features whose description matches the regular expression `pattern`."""
    return [
        feature
        for feature in FEATURES
        if (feature != THOROUGH_SYNTHESIS or workload == MEDIUM)  # it is slow at any size
        and re.search(pattern, f"{interface_name}: {feature}: {workload}")
    ]


def iter_measurements(interface, features):
    """Yield (feature, measurement) for the `features` that `interface` offers, then close it."""
    for feature in features:
        if measurement := interface.measure(feature):
            yield feature, measurement
    interface.close()


def measure_interface(interface_name, pattern, directories):
    """Return {(feature, workload): measurement}, after loading the modules and the kernels."""
    selection = {
        workload: features
        for workload in directories
        if workload != WARM_UP and (features := select_features(pattern, interface_name, workload))
    }
    if not selection:
        return {}
    interface_type = INTERFACES[interface_name]
    selected = set().union(*selection.values()) - {THOROUGH_SYNTHESIS}
    warm_up_features = [feature for feature in FEATURES if feature in selected]
    list(iter_measurements(interface_type(WARM_UP, directories[WARM_UP]), warm_up_features))

    measurements = {}
    for workload, features in selection.items():
        interface = interface_type(workload, directories[workload])
        for feature, measurement in iter_measurements(interface, features):
            measurements[feature, workload] = measurement
            figures = "{:.2f} s, {:.2f} s of CPU, {:.0f} MB".format(*measurement)
            print(f"{interface_name}: {feature}: {workload}: {figures}", file=sys.stderr)
    return measurements


def format_measurement(measurement, time_field):
    if measurement is None:
        return ""
    return f"{getattr(measurement, time_field):.2f} s, {measurement.peak_megabytes:.0f} MB"


def format_growth(medium, large, time_field):
    if medium is None or large is None:
        return ""
    time_ratio = getattr(large, time_field) / getattr(medium, time_field)
    if medium.peak_megabytes < MIN_MEGABYTES_FOR_RATIO:
        return f"{time_ratio:.1f}, –"
    return f"{time_ratio:.1f}, {large.peak_megabytes / medium.peak_megabytes:.1f}"


def print_report(interface_name, measurements, time_field):
    workloads = list(dict.fromkeys(workload for _, workload in measurements))
    rows = []
    for feature in FEATURES:
        by_workload = {workload: measurements.get((feature, workload)) for workload in workloads}
        if any(by_workload.values()):
            cells = [format_measurement(value, time_field) for value in by_workload.values()]
            growth = format_growth(by_workload.get(MEDIUM), by_workload.get(LARGE), time_field)
            rows.append([feature, *cells, growth])
    growth_title = f"Growth from {MEDIUM.size}² to {LARGE.size}²: time, memory"
    print_table([interface_name.capitalize(), *workloads, growth_title], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use only the smallest image")
    parser.add_argument(
        "--only",
        default="",
        metavar="PATTERN",
        help='a regular expression, searched for in "docks: learn: 256² RGB, ..."',
    )
    parser.add_argument(
        "--cpu", action="store_true", help="report CPU time, which depends less on system load"
    )
    arguments = parser.parse_args()
    workloads = [
        workload
        for workload in ([SMALL] if arguments.quick else [SMALL, MEDIUM, LARGE, *VARIANTS])
        if any(select_features(arguments.only, name, workload) for name in INTERFACES)
    ]
    if not workloads:
        parser.error(f"--only {arguments.only!r} matches no feature")
    time_field = "cpu_seconds" if arguments.cpu else "wall_seconds"
    with TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        enable_bytecode_cache(work_directory)
        os.environ["MRFSEG_TILES"] = str(work_directory / "tiles")
        os.environ["MRFSEG_RECOVERY"] = str(work_directory / "recovery")
        directories = {
            workload: workload.write(work_directory / str(index))
            for index, workload in enumerate([WARM_UP, *workloads])
        }
        for name in INTERFACES:
            if measurements := measure_interface(name, arguments.only, directories):
                print_report(name, measurements, time_field)


if __name__ == "__main__":
    main()
