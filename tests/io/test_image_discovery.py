from pathlib import Path

import pytest

from napari_mrfseg.io.image_search import create_unique_names, find_images


def test_equal_stems_get_unique_names():
    paths = ["a/1.tif", "b/1.tif", "a/2.tif", "a/2.jpg", "a/X.tif", "c/x.tif", "a/3.tif"]
    names = create_unique_names(list(map(Path, paths)))
    assert names == ["a-1", "b-1", "2-tif", "2-jpg", "a-X", "c-x", "3"]


@pytest.mark.parametrize("pattern", [None, "*", "*.hdr"])
def test_envi_images_are_found_once(tmp_path, pattern):
    for name in ("a.dat", "a.hdr", "b.bsq", "b.bsq.hdr"):
        (tmp_path / name).touch()
    if pattern is None:
        (tmp_path / "no-header.dat").touch()
    paths = find_images(sorted(tmp_path.glob(pattern)) if pattern else tmp_path)
    assert [path.name for path in paths] == ["a.dat", "b.bsq"]
