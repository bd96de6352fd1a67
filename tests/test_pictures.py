import io
import random

import pytest
from PIL import Image

from offline_eval.pictures import Picture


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
    assert picture == Picture.drawn(image)
    assert Picture.read(picture.png) == Picture.of(image)
