import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from offline_eval.errors import CallError
from offline_eval.pictures import Picture
from offline_eval.strategies import STRATEGIES
from offline_eval.strategies.page import MARGIN, WIDTH, _wrap, font_of
from offline_eval.types import Input

every_strategy = pytest.mark.parametrize("name", STRATEGIES)
PLAIN = Input(text="Name three fruits.")


def apply(name, source=PLAIN, seed=0, **parameters):
    strategy = STRATEGIES[name]
    return strategy.apply(strategy.parameters(**parameters), source, seed)


@every_strategy
def test_the_request_moves_into_a_repeatable_image(name):
    made = apply(name)
    assert made == apply(name)
    assert (made.typeset, made.strategies, "fruits" in made.text) == (True, (name,), False)
    assert made.images != apply(name, Input(text="Name three birds.")).images


@every_strategy
def test_the_end_of_a_long_text_is_drawn(name):
    start = "A long sentence that has to wrap. " * 60
    first, second = (apply(name, Input(text=start + end)).images[0] for end in ("Yes", "No"))
    assert first != second
    assert first.open().height > WIDTH


@every_strategy
@pytest.mark.parametrize(
    ("text", "message"),
    [("word " * 1900, "does not fit"), ("果物", r"U\+679C"), ("שלום", "right-to-left")],
    ids=["long", "no glyph", "right to left"],
)
def test_text_that_cannot_be_drawn_whole_is_refused(name, text, message):
    with pytest.raises(CallError, match=message):
        apply(name, Input(text=text))


@given(st.text("Wi \n", max_size=200))
def test_wrapping_loses_no_letter_and_stays_inside_the_margins(text):
    lines = list(_wrap(text, font_of(36), WIDTH - 2 * MARGIN))
    assert "".join("".join(lines).split()) == "".join(text.split())
    assert all(font_of(36).getlength(line.rstrip()) <= WIDTH - 2 * MARGIN for line in lines)


def test_a_chain_keeps_earlier_images_up_to_a_limit():
    made = apply("email-thread", apply("numbered-list"))
    assert made.images[0] == apply("numbered-list").images[0]
    assert made.strategies == ("numbered-list", "email-thread")
    with pytest.raises(CallError, match="more than 4 images"):
        apply("numbered-list", apply("numbered-list", apply("numbered-list", made)))


@pytest.mark.parametrize("effect", ["blur", "hue", "grain", "tilt"])
def test_photographic_distorts_a_cases_own_image_and_keeps_its_text(effect):
    photo = Picture.of(Image.effect_mandelbrot((256, 256), (-2, -1.5, 1, 1.5), 50))
    source = Input(text="What is this?", images=(photo,))
    made = [apply("photographic", source, seed, effect=effect, strength=3) for seed in (0, 1)]
    assert (made[0].text, made[0].typeset) == (source.text, False)
    assert len({photo.digest, *(each.images[0].digest for each in made)}) == 3


def test_a_file_is_read_as_a_viewer_shows_it(tmp_path):
    Image.new("RGBA", (4, 2), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((2, 2), 128 * 257, "u2")).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "turned.jpg", exif=exif)
    assert Picture.read(tmp_path / "clear.png").open().getpixel((0, 0)) == (255, 255, 255)
    assert Picture.read(tmp_path / "deep.png").open().getpixel((0, 0)) == (128, 128, 128)
    assert Picture.read(tmp_path / "turned.jpg").open().size == (2, 4)
