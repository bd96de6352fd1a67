"""An attachment is sent, or its file is refused."""

import pytest
from PIL import Image

from offline_eval import InputError


@pytest.fixture(autouse=True)
def files(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    for name in ("a.pdf", "a.mp4", "a.wav"):
        (tmp_path / name).write_bytes(b"x")


@pytest.mark.parametrize(
    ("column", "cell", "cure"),
    [
        ("video", "a.mp4", "a video cannot be sent"),
        ("Video URL", "https://example.org/gone.mov", "a video cannot be sent"),
        ("Attachment", "gone.PDF", "a document cannot be sent"),
        ("letter", "a.pdf", "a document cannot be sent"),
        ("imgae", "a.png", "--column image=imgae"),
        ("screenshots", "gone.png|gone.jpg", "--column image=screenshots"),
        ("voice", "['a.wav']", "--column audio=voice"),
    ],
)
def test_a_column_of_attachments_that_would_not_be_sent_is_refused(load, column, cell, cure):
    with pytest.raises(InputError, match=f"3.*would not get; .*{cure}"):
        load(f"prompt,{column}\nHello there,\nRead this,{cell}\n")


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("prompt,source\nHi,paper.pdf", {}),
        ("prompt,notes\nHi,The video is fine.", {}),
        (f"prompt,notes\nHi,{'x' * 500}.png", {}),
        ("prompt,image,thumbnail\nHi,a.png,a.png", {}),
        ("prompt,photo\nHi,a.png", {"image": ""}),
    ],
)
def test_other_spare_columns_are_only_listed(load, table, columns):
    assert len(load(table, columns=columns).unused) == 1
