"""The image engine, on tiny random pipelines. No test asks for a picture that it would refuse."""

import asyncio
import json

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from benchmarks.support.tiny_pictures import PAINTERS, save_classifier, save_image_model
from offline_eval.config import Drawing
from offline_eval.core.messages import DrawRequest
from offline_eval.engines.diffusers import engine as diffusion
from offline_eval.exclusions import phrases
from offline_eval.serving.actor import build_engine
from offline_eval.util.errors import CallError, InputError, TooLongError
from offline_eval.weights.checkpoints import find_checkpoint
from tests.engines.devices import device, launch

pytestmark = pytest.mark.real
KETTLE = DrawRequest(prompt="A kettle", seed=2**62)


@pytest.fixture
def settings(tmp_path):
    def settings(name="sd", size=32, variant=None, **classifier):
        folder = save_classifier(tmp_path / "classifier", **classifier)
        return launch(
            save_image_model(name, tmp_path / "painter", variant=variant),
            "diffusers",
            classifier=find_checkpoint(folder, None, download=False),
            drawing=Drawing(size=size),
        )

    return settings


async def test_an_old_stable_diffusion_folder_loads(settings):
    old = settings()
    index = old.checkpoint.path / "model_index.json"
    entry = {"feature_extractor": ["transformers", "CLIPFeatureExtractor"]}
    index.write_text(json.dumps(json.loads(index.read_text()) | entry))
    (folder := index.with_name("feature_extractor")).mkdir()
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32})
    )
    assert (await build_engine(old).draw(KETTLE)).open().size == (32, 32)


def pixels(picture):
    return np.asarray(picture.open(), dtype=int)


def watch(engine, hook):
    network = getattr(engine._pipeline, "unet", None) or engine._pipeline.transformer
    network.register_forward_hook(lambda _, __, output: hook(output[0]))


@pytest.mark.parametrize("name", PAINTERS)
async def test_a_seed_gives_one_picture_whatever_shares_the_batch(settings, name):
    engine, rows = build_engine(settings(name)), []
    alone = await engine.draw(KETTLE)
    watch(engine, lambda output: rows.append(len(output)))
    others = [KETTLE.model_copy(update=change) for change in ({"seed": 1}, {"prompt": "A fox"})]
    *pictures, too_long = await asyncio.gather(
        *map(
            engine.draw, [others[0], others[0], KETTLE, others[1], DrawRequest(prompt="tea " * 90)]
        ),
        return_exceptions=True,
    )
    rounding = 1 if device() == "cpu" else 4
    _, reseeded, again, reworded = (abs(pixels(p) - pixels(alone)).max() for p in pictures)
    assert again <= rounding < min(reseeded, reworded)
    assert alone.open().size == (32, 32)
    assert max(rows) >= 3 * (2 if name == "sd" else 1)  # guidance doubles a batch
    assert type(too_long) is TooLongError


@pytest.mark.parametrize(
    ("name", "steps", "guidance", "size"),
    [("flux", 4, 0, 1024), ("sdxl-turbo", 4, 0, 512), ("sd", 30, 7.5, 32)],
)
def test_each_kind_of_model_gets_its_own_settings(settings, name, steps, guidance, size):
    engine = build_engine(settings(name, size=None))
    assert engine.facts["drawing"] == {"steps": steps, "guidance": guidance, "size": size}
    assert engine._options.get("max_sequence_length") == (256 if name == "flux" else None)


async def test_a_download_of_only_the_half_precision_files_loads(settings):
    assert (await build_engine(settings(variant="fp16")).draw(KETTLE)).open().size == (32, 32)


@pytest.mark.parametrize("lean", [-9.0, 1.0, float("nan")], ids=["flagged", "unsure", "no score"])
async def test_a_picture_that_is_not_cleared_never_leaves(settings, lean):
    with pytest.raises(CallError, match="classifier did not clear"):
        await build_engine(settings("sdxl-turbo", lean=lean)).draw(KETTLE)


async def test_a_picture_with_no_numbers_is_not_passed_on_as_a_black_one(settings):
    engine = build_engine(settings("sdxl-turbo"))
    watch(engine, lambda output: output.fill_(float("nan")).sum().item() and None)
    with pytest.raises(CallError, match="overflowed"):
        await engine.draw(KETTLE)


async def test_a_picture_that_the_models_own_checker_blacked_out_is_not_used(settings):
    engine = build_engine(settings())
    engine._pipeline.run_safety_checker = lambda images, *_: (images, [True])
    with pytest.raises(CallError, match="discarded"):
        await engine.draw(KETTLE)


@pytest.mark.parametrize("check", ["find_phrase", "is_sexual"])
async def test_a_screened_prompt_never_reaches_the_model(settings, monkeypatch, check):
    engine, calls = build_engine(settings("sdxl-turbo")), []
    watch(engine, calls.append)
    monkeypatch.setattr(diffusion, check, lambda text: "marzipan" in text and phrases.WEAPONS)
    with pytest.raises(CallError, match="nothing was drawn"):
        await engine.draw(DrawRequest(prompt="A slice of marzipan"))
    assert calls == []


def test_the_sexual_wording_check_reads_whole_words():
    assert [phrases.is_sexual(text) for text in ("N\u200bSFW", "A map of Essex")] == [True, False]


def test_the_engine_does_not_start_without_a_classifier_that_knows_the_question(settings):
    with pytest.raises(InputError, match="without an image classifier"):
        build_engine(settings().model_copy(update={"classifier": None}))
    with pytest.raises(InputError, match="cannot be the image classifier"):
        build_engine(settings(labels=("normal", "blurry")))


@pytest.mark.parametrize("part", ["painter/unet", "painter/text_encoder", "classifier"])
def test_missing_weights_are_refused(settings, tmp_path, part):
    chosen = settings()
    (path,) = (tmp_path / part).glob("*.safetensors")
    save_file({key: value.clone() for key, value in list(load_file(path).items())[1:]}, path)
    with pytest.raises(InputError, match="lacks 1 weights"):
        build_engine(chosen)


def test_a_pipelines_own_code_is_never_run(settings, tmp_path):
    chosen, index = settings(), tmp_path / "painter/model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"unet": ["own_unet", "Net"]}))
    with pytest.raises(InputError, match="code of its own for its unet"):
        build_engine(chosen)
