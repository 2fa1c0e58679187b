"""The benchmarks run outside the test suite, so at least their imports are checked here."""

import importlib
import sys
from pathlib import Path

import pytest

BENCHMARK_DIRECTORY = Path(__file__).parents[1] / "benchmarks"
MODULE_NAMES = sorted(path.stem for path in BENCHMARK_DIRECTORY.glob("*.py"))


@pytest.fixture(scope="module", autouse=True)
def benchmarks_on_path():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)
        yield
    for name in MODULE_NAMES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_benchmark_imports_resolve(name):
    module = importlib.import_module(name)
    for attribute in dir(module):
        getattr(module, attribute)  # resolves lazy imports
    assert Path(module.__file__).parent.samefile(BENCHMARK_DIRECTORY)
