import stat

from napari_mrfseg.io.atomic import write_atomically


def test_staging_directory_has_default_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    expected_mode = stat.S_IMODE((tmp_path / "plain").stat().st_mode)
    with write_atomically(tmp_path / "table.csv") as temporary_path:
        temporary_path.touch()
        assert stat.S_IMODE(temporary_path.parent.stat().st_mode) == expected_mode
