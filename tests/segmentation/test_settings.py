from typing import get_type_hints

from napari_mrfseg.segmentation.settings import Settings, SettingsKeywords


def test_keyword_types_match_settings():
    assert get_type_hints(SettingsKeywords) == get_type_hints(Settings)
