import subprocess
import sys

import pytest

from napari_mrfseg.cli import main

PRINT_MODULES_AFTER_HELP = """
import contextlib, sys
from napari_mrfseg.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
print(*sys.modules)
"""


def test_help_imports_no_slow_library():
    output = subprocess.check_output([sys.executable, "-c", PRINT_MODULES_AFTER_HELP], text=True)
    modules = set(output.splitlines()[-1].split())
    assert "napari_mrfseg.cli.segment" in modules
    assert {"dask", "napari", "numba", "rasterio", "scipy"} & modules == set()


def test_bands_rejects_non_integers(capsys):
    with pytest.raises(SystemExit):
        main(["similarity", "photo.tif", "regions.tif", "--bands", "red"])
    assert "'red' is not a list such as 1,2,4" in capsys.readouterr().err
