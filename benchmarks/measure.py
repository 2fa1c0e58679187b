"""Measure the time and peak memory of a call or a process on Linux, and print Markdown tables."""

import ctypes
import gc
import os
import re
import subprocess
import sys
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

MRFSEG_COMMAND = (
    sys.executable,
    "-c",
    "import sys, napari_mrfseg.cli as cli; sys.exit(cli.main())",
)
# A child inherits its parent's peak RSS, so a small intermediate process starts and measures it.
LAUNCHER_SOURCE = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)
sys.exit(exit_status)
"""


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_call(function):
    """Measure `function()`. The memory is the peak RSS minus the RSS before the call."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # memory that malloc retains would hide the call's allocations
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak RSS
    initial_megabytes = _read_peak_megabytes()
    wall_start = perf_counter()
    cpu_start = process_time()
    function()
    return Measurement(
        wall_seconds=perf_counter() - wall_start,
        cpu_seconds=process_time() - cpu_start,
        peak_megabytes=_read_peak_megabytes() - initial_megabytes,
    )


def measure_process(*command, **environment):
    """Measure `command`. The memory is the whole process's, including Python and its imports."""
    launcher = [sys.executable, "-S", "-c", LAUNCHER_SOURCE, *map(str, command)]
    output = subprocess.check_output(launcher, env=os.environ | environment)
    return Measurement(*map(float, output.split()))


def enable_bytecode_cache(directory):
    """Let subprocesses cache bytecode under `directory` if PYTHONDONTWRITEBYTECODE is set.

    pip compiles what it installs, so users' processes always start from cached bytecode.
    """
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(directory / "bytecode"))


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)


def _read_peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1e3
