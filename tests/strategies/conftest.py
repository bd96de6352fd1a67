import os

import pytest

from offline_eval.strategies import font_files, shaping


@pytest.fixture
def noto():
    names = {path.name.split("-")[0].split(".")[0] for path in font_files.noto_fonts()}
    if not names >= {"NotoSansCJK", "NotoSansDevanagari", "NotoColorEmoji"}:
        stop = pytest.fail if os.environ.get("OFFLINE_EVAL_REQUIRE_FONTS") else pytest.skip
        stop("install fonts-noto-core, fonts-noto-cjk and fonts-noto-color-emoji")


@pytest.fixture
def no_fonts(tmp_path, monkeypatch):
    """A machine with only the fonts that the test puts in the folder it is given."""
    for name in ("XDG_DATA_DIRS", "XDG_DATA_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "fonts").mkdir()
    font_files.noto_fonts.cache_clear()
    shaping._font_for.cache_clear()
    yield tmp_path / "fonts"
    font_files.noto_fonts.cache_clear()
    shaping._font_for.cache_clear()
