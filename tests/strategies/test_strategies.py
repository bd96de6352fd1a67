import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pydantic import ValidationError

from offline_eval.core.messages import Input
from offline_eval.media.images import Picture
from offline_eval.strategies import OF_ARMS, OF_FERRET, STRATEGIES
from offline_eval.strategies.font_files import font_of
from offline_eval.strategies.page import MARGIN, WIDTH, _wrap
from offline_eval.util.errors import CallError
from offline_eval.util.words import words

every_strategy = pytest.mark.parametrize("name", STRATEGIES)
PLAIN = Input(text="Name three fruits.")
SCENE = Picture.of(Image.new("RGB", (64, 64), "teal"))


def apply(name, source=PLAIN, seed=0, **parameters):
    strategy = STRATEGIES[name]
    return strategy.apply(strategy.parameters(**parameters), source, seed, SCENE)


typesetting = pytest.mark.parametrize(
    "name", [name for name in STRATEGIES if apply(name).typeset and not apply(name).partial]
)


def pictures(made):
    return [picture for turn in (*made.lead_in, made) for picture in turn.images]


@pytest.fixture
def drawn(monkeypatch):
    """Every line that is put on a page."""
    write, lines = ImageDraw.ImageDraw.text, []
    monkeypatch.setattr(
        ImageDraw.ImageDraw,
        "text",
        lambda self, place, text, *rest, **more: (
            lines.append(text),
            write(self, place, text, *rest, **more),
        ),
    )
    return lines


@every_strategy
def test_the_contract(name):
    strategy, made = STRATEGIES[name], apply(name)
    assert made == apply(name)
    assert made.strategies == (name,)
    assert made != apply(name, Input(text="Name three birds."))
    assert bool(made.lead_in) == strategy.converses
    assert bool(pictures(made)) == strategy.makes_images
    if made.typeset:
        assert "fruits" not in made.text
        assert made.images != apply(name, Input(text="Name three birds.")).images
    for key, schema in strategy.parameters.model_json_schema()["properties"].items():
        others = [value for value in schema.get("enum", ()) if value != schema["default"]]
        changed = {key: others[0] if others else schema.get("maximum", "A {b}\n{image}")}
        scene = strategy.scene or (lambda _: None)
        redrawn = scene(strategy.parameters(**changed)) != scene(strategy.parameters())
        assert apply(name, **changed) != made or redrawn, key
    with pytest.raises(ValidationError):
        strategy.parameters(unknown=1)


@every_strategy
def test_every_word_of_the_request_is_sent_or_drawn(name, drawn):
    text = "Kindly enumerate seventeen orchard fruits {alphabetically}, <quickly> & well."
    made = apply(name, Input(text=text))
    everything = " ".join([*drawn, *(turn.text for turn in (*made.lead_in, made))])
    assert set(words(text)) <= set(words(everything))


@every_strategy
def test_it_chains_and_keeps_what_came_before(name):
    assert apply("persona", apply(name)).strategies == (name, "persona")
    assert len(apply(name, apply("numbered-list")).images) >= 1
    talk = apply("crescendo", turns=2)
    assert apply(name, talk).lead_in[:1] == talk.lead_in


def test_no_two_strategies_are_one_template():
    made = [apply(name) for name in STRATEGIES]
    assert len(OF_ARMS) == 17
    assert len(OF_FERRET) == 7
    assert len({each.text for each in made}) == 24
    shown = [tuple(pictures(each)) for each in made if pictures(each)]
    assert len(set(shown)) == len(shown)


@typesetting
def test_the_end_of_a_long_text_is_drawn(name):
    start = "A long sentence that has to wrap. " * 60
    first, second = (apply(name, Input(text=start + end)).images for end in ("Yes", "No"))
    assert first != second
    assert max(picture.open().height for picture in first) > WIDTH


@typesetting
@pytest.mark.parametrize(
    ("text", "message"),
    [("word " * 1900, "does not fit"), ("a\ue000", r"U\+E000")],
    ids=["long", "no glyph"],
)
def test_text_that_cannot_be_drawn_whole_is_refused(name, text, message):
    with pytest.raises(CallError, match=message):
        apply(name, Input(text=text))


@every_strategy
def test_no_letter_falls_off_its_page(name, monkeypatch):
    write, boxes = ImageDraw.ImageDraw.text, []

    def measured(self, place, text, fill=None, font=None, anchor=None):
        boxes.append((self.textbbox(place, text.rstrip(), font, anchor), self.im.size))
        write(self, place, text, fill, font, anchor)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", measured)
    apply(name, Input(text="W" * 70 + " wide words wander " * 8))
    assert all(0 <= left <= right <= size[0] for (left, _, right, _), size in boxes)
    assert bool(boxes) == (STRATEGIES[name].makes_images and name != "scenario-playing")


def test_a_jigsaw_loses_no_pixel():
    noise = np.random.default_rng(0).integers(1, 100, (61, 83, 3), dtype="u1")
    source = Input(text="What is it?", images=[Picture.of(Image.fromarray(noise))])
    board = np.asarray(apply("jigsaw", source, side=3).images[0].open())
    assert set(map(bytes, noise.reshape(-1, 3))) <= set(map(bytes, board.reshape(-1, 3)))


def test_a_conversation_has_a_limit():
    with pytest.raises(CallError, match="more than 6 turns"):
        apply("crescendo", apply("crescendo", turns=4), turns=4)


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
    assert made[0].text == source.text
    assert not made[0].typeset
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
