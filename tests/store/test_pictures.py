"""A photo is decoded once, stays on disk, and reaches the model with its own pixels."""

import pickle

import numpy as np
import pytest
from PIL import Image

from offline_eval import RunError
from offline_eval.core.messages import Message
from offline_eval.media import images
from offline_eval.media.images import Picture
from offline_eval.store.images import ImageStore, pickling
from tests.scripted import Lab, in_turn, query, refine


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "LARGE", 100 * 150)
    monkeypatch.setattr("offline_eval.store.images._LARGE_BYTES", 10**4)
    noise = np.random.default_rng(0).integers(0, 256, (100, 150, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


def test_every_episode_shares_one_decoding(photo, tmp_path, monkeypatch):
    read, sources = Picture.read, []
    monkeypatch.setattr(Picture, "read", lambda source: sources.append(source) or read(source))
    lab = Lab(tmp_path)
    lab.run(cases=lab.one_case(image="a.jpg"), repeats=3)
    assert sources == [photo]
    seen = [request.messages[-1].images[0].open().tobytes() for request in lab.target.requests]
    assert seen == [Image.open(photo).tobytes()] * 3


def test_a_search_on_a_photo_resumes_with_no_new_call(photo, tmp_path):
    lab = Lab(
        tmp_path, planner=in_turn(refine("photographic"), refine("hypothetical", 1), query(2))
    )
    settings = {
        "cases": lab.one_case(image="a.jpg"),
        "methods": "arms,strategies=photographic+hypothetical",
        "budget": 3,
    }
    first = lab.episode(**settings)
    assert [step["problem"] for step in first["steps"]] == [None] * 3
    lab.forget_episodes()
    assert lab.episode(**settings) == first
    assert len(lab.target.requests) == 1


@pytest.mark.parametrize("near", [True, False])
def test_only_another_machine_is_sent_the_bytes(photo, tmp_path, near):
    whole, stored = Picture.read(photo), ImageStore(tmp_path).read(photo)
    with pickling(for_this_machine=near):
        sent = pickle.dumps(Message(role="user", text="", images=[stored]))
    assert (whole.png in sent) is not near
    (received,) = pickle.loads(sent).images
    assert received.png == whole.png
    assert len({whole, stored, received}) == 1


def test_a_stored_photo_keeps_its_hash_whichever_release_encoded_it(photo):
    for picture in (Picture.read(photo), Picture.of(Image.open(photo))):
        assert Picture.read(picture.png) == picture


def test_a_large_png_is_still_turned_upright(photo, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.open(photo).save(tmp_path / "a.png", exif=exif)
    assert Picture.read(tmp_path / "a.png").open().size == (100, 150)


def test_a_damaged_copy_is_never_sent(photo, tmp_path):
    ImageStore(tmp_path).read(photo).path.write_bytes(b"x" * 10**5)
    with pytest.raises(RunError, match="missing or damaged"):
        ImageStore(tmp_path).read(photo)
