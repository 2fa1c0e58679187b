import pytest

from napari_mrfseg.jobs.fingerprint import hash_source_files


@pytest.mark.parametrize(
    ("module", "is_hashed"),
    [
        ("windows.py", True),
        ("io/project/schema.py", True),
        ("jobs/gui/names.py", True),
        ("gui/widgets/base.py", False),
        ("cli/segment.py", False),
        ("demos/yellowstone.py", False),
    ],
)
def test_source_digest_depends_on_core_modules_only(tmp_path, module, is_hashed):
    path = tmp_path / module
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("SIZE = 1")
    original_digest = hash_source_files(tmp_path)
    path.write_text("SIZE = 2")
    assert (hash_source_files(tmp_path) != original_digest) == is_hashed
