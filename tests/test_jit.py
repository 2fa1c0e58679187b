import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from napari_mrfseg.jit import kernel, notify_on_compile


@pytest.fixture
def double():
    """Return a kernel that has no source file, and so no cache directory."""
    namespace = {}
    exec("def double(x): return 2 * x", namespace)
    return kernel(namespace["double"])


def test_kernel_runs_without_cache_directory(double):
    assert double(2) == 4


def test_notify_on_compile_reports_only_the_first_call(double):
    callback = Mock()
    with notify_on_compile(callback):
        double(2)
        callback.assert_called()
        callback.reset_mock()
        assert double(3) == 6
    callback.assert_not_called()


def test_kernels_compile_once_for_all_dtypes_band_counts_and_layouts():
    # This needs a separate process, because other tests call kernels directly.
    script = Path(__file__).with_name("count_kernel_signatures.py")
    lines = subprocess.check_output([sys.executable, script], text=True).splitlines()
    assert "sweep 1" in lines
    assert [line for line in lines if int(line.split()[1]) > 1] == []
