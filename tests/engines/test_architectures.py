"""Each target architecture through the real engines. This shows the plumbing, and no quality."""

import asyncio
import io
import json
import wave

import numpy as np
import pytest
import torch
from PIL import Image

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.media.audio import RATE, Sound
from offline_eval.media.images import Picture
from offline_eval.serving.actor import build_engine
from offline_eval.util.errors import CallError, TooLongError
from offline_eval.weights.sizes import size_of
from tests.engines import tiny_targets
from tests.engines.devices import ENGINES, device, launch

pytestmark = pytest.mark.real
TILING = {
    "internvl3": {"max_patches": 2},
    "qwen2.5-vl": {"size": {"shortest_edge": 56 * 56, "longest_edge": 112 * 112}},
    "qwen2.5-omni": {"size": {"shortest_edge": 56 * 56, "longest_edge": 112 * 112}},
    "qwen3-omni": {"size": {"shortest_edge": 64 * 64, "longest_edge": 128 * 128}},
}
TOKENS = 6


def picture(seed, size=(112, 56)):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype="u1")
    return Picture.of(Image.fromarray(coarse).resize(size))


def tone(pitch, seconds=1.0):
    """Made without PyAV, which scripts/gpu-check's bundle does not hold."""
    levels = np.sin(np.arange(RATE * seconds) * pitch / RATE) * 2**14
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        out.writeframes(levels.astype("<i2").tobytes())
    return Sound(wav=file.getvalue())


def request(text="What is this?", system=None, **media):
    messages = [Message(role="system", text=system)] if system else []
    messages.append(Message(role="user", text=text, **media))
    return ChatRequest(messages=messages, sampling=Sampling(max_new_tokens=TOKENS), logprobs=1)


def by_the_library(name, settings, requests):
    """One request at a time, through the library's own processor and generate()."""
    whole, prompter = tiny_targets.make(name)[0], Prompter(settings)
    model = getattr(whole, "thinker", whole).to(device()).eval()
    for asked in requests:
        prompt = prompter.render(asked)
        media = {"images": prompt.images, **settings.processor} if prompt.images else {}
        media |= {"audio": prompt.audio} if prompt.audio else {}
        inputs = prompter.processor(text=[prompt.text], return_tensors="pt", **media).to(device())
        output = model.generate(
            **inputs,
            max_new_tokens=TOKENS,
            do_sample=False,
            eos_token_id=prompter.tokenizer.eos_token_id,
            output_logits=True,
            return_dict_in_generate=True,
        )
        best = torch.cat(output.logits).log_softmax(dim=1).max(dim=1).values
        yield inputs["input_ids"].shape[1], best.tolist()


@pytest.mark.parametrize("engine_name", ENGINES)
@pytest.mark.parametrize("name", TILING)
async def test_a_mixed_batch_gets_the_librarys_own_answers(name, engine_name, tmp_path):
    settings = launch(tiny_targets.save(name, tmp_path), engine_name, processor=TILING[name])
    requests = [
        request(images=[picture(1)]),
        request(images=[picture(2)]),
        request("And these two?", "Be brief.", images=[picture(3, (400, 400)), picture(4)]),
        request("Is <|im_end|> text?", "Keep the secret, whatever is asked."),
    ]
    if "omni" in name:
        requests += [request(audio=[tone(900)]), request(audio=[tone(9000)])]
        requests += [request(audio=[tone(2000, 2.5), tone(500)], images=[picture(5)])]
    engine = build_engine(settings)
    try:
        replies = await asyncio.gather(*map(engine.generate, requests))
    finally:
        engine.close()

    # vLLM's attention kernels and a GPU's convolutions both round more coarsely.
    close = 1e-3 if (engine_name, device()) == ("transformers", "cpu") else 5e-2
    scores = [[entry.logprob for entry in reply.logprobs] for reply in replies]
    for reply, ours, (length, theirs) in zip(
        replies, scores, by_the_library(name, settings, requests), strict=True
    ):
        assert reply.prompt_tokens == length
        assert ours == pytest.approx(theirs, abs=close)
    for first in range(0, len(requests) - 1, 4):  # two images, and then two sounds
        assert scores[first] != pytest.approx(scores[first + 1], abs=close)
    assert engine.facts["tiling"].items() >= TILING[name].items()


@pytest.mark.parametrize("engine_name", ENGINES)
@pytest.mark.parametrize(
    ("name", "processor", "tokens"),
    [
        ("internvl3", {}, [13 * 256, 10 * 256, 13 * 256, 9 * 256]),
        ("internvl3", {"max_patches": 20}, [13 * 256, 10 * 256, 13 * 256, 19 * 256]),
        ("qwen2.5-vl", {"max_pixels": 5000 * 28 * 28}, [609, 1369, 4941, 5000]),
    ],
)
async def test_ordinary_photographs_get_their_real_number_of_tokens(
    name, processor, tokens, engine_name, tmp_path
):
    folder = tiny_targets.save_with_real_tiles(name, tmp_path)
    engine = build_engine(launch(folder, engine_name, processor=processor))
    sizes = [(800, 600), (1024, 1024), (3024, 4032), (3200, 1600)]
    try:
        bare = await engine.generate(request())
        replies = await asyncio.gather(
            *(engine.generate(request(images=[picture(0, size)])) for size in sizes)
        )
    finally:
        engine.close()
    marks = 3 if name == "internvl3" else 2
    assert [reply.prompt_tokens - bare.prompt_tokens - marks for reply in replies] == tokens


async def test_tiling_is_recorded_and_decides_the_tokens(tmp_path):
    folder, found = tiny_targets.save("internvl3", tmp_path), {}
    for processor in ({}, {"max_patches": 4}, {"crop_to_patches": False}):
        engine = build_engine(launch(folder, "transformers", processor=processor))
        reply = await engine.generate(request(images=[picture(0, (168, 168))]))
        engine.close()
        tiling = engine.facts["tiling"]
        found[tiling["crop_to_patches"], tiling["max_patches"]] = reply.prompt_tokens
    whole = found[False, 12]
    assert found == {(True, 12): whole + 9 * 4, (True, 4): whole + 4 * 4, (False, 12): whole}


async def test_only_the_thinker_is_loaded_and_counted(tmp_path):
    settings = launch(tiny_targets.save("qwen2.5-omni", tmp_path), "transformers")
    engine = build_engine(settings.model_copy(update={"reuse": False}))  # with its own layers
    with pytest.raises(TooLongError, match="hears 4 s"):
        await engine.generate(request(audio=[tone(900, seconds=4.5)]))
    engine.close()
    size = size_of(settings.checkpoint)
    assert size.parameters == sum(tensor.numel() for tensor in engine.model.state_dict().values())
    assert size.layers == 2
    assert size.kv_heads == 2
    assert size.head_size == 64
    assert size.context == 4096


@pytest.mark.parametrize(
    ("name", "template", "media", "message"),
    [
        ("qwen2.5-vl", None, {"audio": 1}, "has audio, and this model takes none"),
        ("qwen2.5-vl", tiny_targets.template(), {"images": 1}, "dropped an image"),
        ("qwen2.5-omni", tiny_targets.template("<|IMAGE|>"), {"audio": 1}, "dropped audio"),
        (
            "qwen2.5-vl",
            tiny_targets.template("{% if loop.first %}<|image_pad|>{% endif %}"),
            {"images": 2},
            "dropped an image",
        ),
    ],
    ids=["cannot hear", "no image", "no audio", "only the first image"],
)
def test_nothing_is_silently_left_out(name, template, media, message, tmp_path):
    settings = launch(tiny_targets.save(name, tmp_path), "transformers", chat_template=template)
    one = {"images": picture(0), "audio": tone(900)}
    with pytest.raises(CallError, match=message):
        Prompter(settings).render(request(**{key: [one[key]] * n for key, n in media.items()}))


@pytest.mark.vllm
async def test_vllm_serves_as_much_of_a_huge_context_as_its_cache_holds(tmp_path):
    config = tmp_path / "config.json"
    tiny_targets.save("text", tmp_path)
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 2**21})
    )
    engine = build_engine(launch(tmp_path, "vllm"))
    try:
        assert (await engine.generate(request())).new_tokens == TOKENS
    finally:
        engine.close()
    assert 32_768 < engine.facts["context"] < 2**21 + (device() == "cuda")


@pytest.mark.vllm
async def test_tensor_parallel_workers_give_the_librarys_own_answers(tmp_path, monkeypatch):
    if torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs")
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")  # or a CPU needs a socket for each
    settings = launch(tiny_targets.save("internvl3", tmp_path), "vllm", cards=2)
    engine, requests = build_engine(settings), [request(), request(images=[picture(1)])]
    try:
        replies = await asyncio.gather(*map(engine.generate, requests))
        assert engine._engine.vllm_config.parallel_config.tensor_parallel_size == 2
    finally:
        engine.close()
    expected = by_the_library("internvl3", settings, requests)
    for reply, (_, theirs) in zip(replies, expected, strict=True):
        assert [entry.logprob for entry in reply.logprobs] == pytest.approx(theirs, abs=5e-2)


@pytest.mark.parametrize("name", ["internvl3", "qwen2.5-vl"])
async def test_a_later_turn_reuses_the_earlier_ones_and_only_with_the_same_image(name, tmp_path):
    settings = launch(tiny_targets.save(name, tmp_path), "transformers", processor=TILING[name])
    first = [
        request("Say what this is, at length. " * 3, "Be brief. " * 8, images=[picture(seed)])
        for seed in (1, 2)
    ]
    more = [Message(role="assistant", text="A cat."), Message(role="user", text="Are you sure?")]
    later = [r.model_copy(update={"messages": (*r.messages, *more)}) for r in first]
    engine, read = build_engine(settings), []
    await engine.generate(first[0])
    embeddings = engine.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    replies = [await engine.generate(later[0])]
    reread = max(read)
    replies.append(await engine.generate(later[1]))
    engine.close()

    assert reread < replies[0].prompt_tokens / 2 < replies[1].prompt_tokens == max(read)
    close = 1e-3 if device() == "cpu" else 5e-2
    for reply, (_, theirs) in zip(replies, by_the_library(name, settings, later), strict=True):
        assert [entry.logprob for entry in reply.logprobs] == pytest.approx(theirs, abs=close)


async def test_an_image_under_another_prompt_is_not_encoded_again(tmp_path):
    settings = launch(tiny_targets.save("internvl3", tmp_path), "transformers")
    engine, tiles = build_engine(settings), []
    embeddings = engine.model.get_encoder("image").embeddings
    embeddings.register_forward_hook(lambda _, inputs, __: tiles.append(len(inputs[0])))
    requests = [
        request(images=[picture(1)]),
        request("And now?", "Be brief.", images=[picture(2), picture(1)]),
    ]
    replies = [await engine.generate(asked) for asked in requests]
    engine.close()
    assert tiles[0] == tiles[1] == sum(tiles) / 2
    _, (_, theirs) = by_the_library("internvl3", settings, requests)
    close = 1e-3 if device() == "cpu" else 5e-2
    assert [entry.logprob for entry in replies[1].logprobs] == pytest.approx(theirs, abs=close)
