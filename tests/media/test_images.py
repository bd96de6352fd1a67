import io
import random

import pytest
from PIL import Image

from offline_eval.media.images import Picture


def noise(mode, size):
    data = random.Random(0).randbytes(len(mode) * size[0] * size[1])
    return Image.frombytes(mode, size, data)


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (7, 1), (33, 21), (512, 700), (23_000, 3)])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_a_drawn_picture_is_a_sound_png_of_the_same_pixels(mode, size):
    image = noise(mode, size)
    picture = Picture.drawn(image)
    Image.open(io.BytesIO(picture.png)).verify()
    assert picture.open().tobytes() == image.convert("RGB").tobytes()


def test_a_drawn_picture_has_the_hash_that_stored_runs_hold():
    released = "8532167bd4c98d5960708d17a930446987f40d60a2381eedfd6ef642d985aefa"
    assert Picture.drawn(noise("RGB", (41, 31))).digest == released


@pytest.mark.parametrize("encode", [Picture.of, Picture.drawn])
def test_a_stored_picture_is_read_back_with_its_hash(encode, tmp_path):
    picture = encode(noise("RGB", (40, 30)))
    (path := tmp_path / "stored.png").write_bytes(picture.png)
    assert Picture.read(path).digest == Picture.read(picture.png).digest == picture.digest


def test_what_a_file_holds_beside_its_pixels_is_dropped():
    image = noise("RGB", (40, 30))
    assert Picture.read(Picture.drawn(image).png + b"a note") == Picture.of(image)
