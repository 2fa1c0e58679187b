import numpy as np
from PIL import Image

from napari_mrfseg.cli import main
from napari_mrfseg.demos import yellowstone


def test_demo_saves_picture_and_prints_its_path(tmp_path, capsys):
    path = tmp_path / "demo.png"
    assert main(["demo", "--picture", str(path)]) == 0
    assert str(path) in capsys.readouterr().out
    with Image.open(path) as picture:
        is_conifer = (np.array(picture) == yellowstone.LEGEND[3].rgb).all(axis=2)
    assert is_conifer.sum() > 100_000
