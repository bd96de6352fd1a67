"""open_clip embeddings, on a tiny random checkpoint."""

import asyncio

import numpy as np
import open_clip
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from benchmarks.support.tiny_pictures import save_clip
from offline_eval.media.images import Picture
from offline_eval.serving.actor import build_engine
from offline_eval.util.errors import InputError
from tests.engines.devices import launch

pytestmark = pytest.mark.real


async def test_texts_and_images_get_the_librarys_own_vectors(tmp_path):
    engine = build_engine(launch(save_clip(tmp_path), "open-clip"))
    texts, images = ["A kettle", ""], [Image.new("RGB", (90, 40), c) for c in ("red", "blue")]
    first, second, seen = await asyncio.gather(
        engine.embed(texts[:1]),
        engine.embed(texts[1:]),
        engine.embed_images([*map(Picture.of, images)]),
    )
    model, to_pixels = open_clip.create_model_from_pretrained(f"local-dir:{tmp_path}")
    expected = [*model.eval().encode_text(open_clip.tokenize(texts), normalize=True)]
    expected += [model.encode_image(to_pixels(image)[None], normalize=True)[0] for image in images]
    assert np.allclose(first + second + seen, [vector.tolist() for vector in expected], atol=2e-3)


@pytest.mark.parametrize("start", ["word " * 80, "\u8336" * 200], ids=["spaces", "no spaces"])
async def test_the_end_of_a_long_text_counts(tmp_path, start):
    texts = [start + "a red kettle", start + "a blue fox"]
    assert open_clip.tokenize(texts[0]).equal(open_clip.tokenize(texts[1]))
    vectors = await build_engine(launch(save_clip(tmp_path), "open-clip")).embed(texts)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1], abs=1e-5)
    assert abs(np.subtract(*vectors)).max() > 1e-3


def test_missing_weights_are_an_error(tmp_path):
    settings, path = (
        launch(save_clip(tmp_path), "open-clip"),
        tmp_path / "open_clip_model.safetensors",
    )
    save_file({k: v.clone() for k, v in load_file(path).items() if k != "text_projection"}, path)
    with pytest.raises(RuntimeError, match="text_projection"):
        build_engine(settings)
    path.unlink()
    with pytest.raises(RuntimeError, match=r"(?i)weights"):
        build_engine(settings)
    with pytest.raises(InputError, match=r"has no \.safetensors weights"):
        launch(tmp_path, "open-clip")
