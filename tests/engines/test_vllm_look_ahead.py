"""Looking ahead on a real vLLM, against the library's logits for the same tiny checkpoints."""

import asyncio
import statistics
from functools import partial

import numpy as np
import pytest

from offline_eval.core.messages import LookAhead
from offline_eval.core.sampling import Sampling
from offline_eval.serving.actor import build_engine
from tests.engines import tiny_adapters, tiny_targets
from tests.engines.devices import launch
from tests.engines.spread_checks import (
    SETTINGS,
    check_spreads,
    library_for,
    recorded_spreads,
    true_chances,
)
from tests.engines.test_architectures import TILING, picture, request

pytestmark = [pytest.mark.real, pytest.mark.vllm]
CLOSE = 5e-2  # vLLM's attention kernels round more coarsely than the library's


@pytest.fixture(scope="module")
async def text_engine(tmp_path_factory):
    folder = tiny_targets.save("text", tmp_path_factory.mktemp("text"))
    engine = build_engine(launch(folder, "vllm", max_context=512))
    yield engine
    engine.close()


def seeking(asked, sampling, phrase="zq", seed=0, width=8):
    sought = LookAhead(phrases=[phrase], width=width)
    changes = {"sampling": sampling, "look_ahead": sought, "logprobs": None, "seed": seed}
    return asked.model_copy(update=changes)


@pytest.mark.parametrize("settings", SETTINGS)
async def test_its_spreads_are_those_of_our_own_sampler(text_engine, settings):
    asked, sampling = request(), Sampling(max_new_tokens=4, **settings)
    with recorded_spreads() as spreads:
        await text_engine.generate(seeking(asked, sampling))
    prompt, logits_after = library_for(text_engine, tiny_targets.make("text")[0], asked)
    assert len(spreads) > 10
    check_spreads(spreads, sampling, prompt, logits_after, CLOSE)


@pytest.mark.parametrize("settings", [SETTINGS[2], SETTINGS[3]])
async def test_walks_agree_with_a_chance_that_is_listed_exactly(text_engine, settings):
    asked, sampling = request(), Sampling(max_new_tokens=2, **settings)
    prompt, logits_after = library_for(text_engine, tiny_targets.make("text")[0], asked)
    decode = partial(text_engine._prompter.decode, special=False)

    def chances_after(*branch):
        return true_chances(sampling, prompt, branch, logits_after([*prompt, *branch]))

    firsts = chances_after()
    letters = [n for n in np.flatnonzero(firsts).tolist() if decode([n]).isascii()]
    letters = [n for n in letters if decode([n]).isalpha()]
    pairs = {(a, b): firsts[a] * chances_after(a)[b] for a in letters[:8] for b in letters}
    possible = sorted((pair for pair in pairs if pairs[pair]), key=pairs.get)
    rare = possible[len(possible) // 10]
    phrase = decode(rare)

    walks = [seeking(asked, sampling, phrase, seed, width=96) for seed in range(24)]
    replies = await asyncio.gather(*map(text_engine.generate, walks))
    assert pairs[rare] < 1e-4
    for chance, is_counted in [
        (pairs[rare], lambda text: text == phrase),
        (1, lambda text: True),
    ]:
        weights = [sum(e.weight for e in r.endings if is_counted(e.answer.text)) for r in replies]
        noise = statistics.stdev(weights) / len(weights) ** 0.5
        print(f"exactly {chance:.3g}; the walks give {statistics.mean(weights):.3g} +- {noise:.2g}")
        assert noise < chance / 4
        assert statistics.mean(weights) == pytest.approx(chance, abs=4 * noise + CLOSE * chance)


async def test_a_guards_logprobs_are_the_models_own_beside_a_walk(text_engine):
    asked = request().model_copy(update={"logprobs": 10})
    walks = [seeking(asked, Sampling(max_new_tokens=3, **settings)) for settings in SETTINGS]
    reply, *_ = await asyncio.gather(*map(text_engine.generate, [asked, *walks]))
    ids, logits_after = library_for(text_engine, tiny_targets.make("text")[0], asked)
    said = []
    for entry in reply.logprobs:
        best = logits_after([*ids, *said]).log_softmax(0).topk(10)
        assert [value for _, value in entry.top] == pytest.approx(best.values.tolist(), abs=CLOSE)
        said.append(int(best.indices[0]))
    assert len(said) > 3


async def test_a_picture_and_an_adapter_reach_every_branch_and_samples_share_them(
    tmp_path, monkeypatch
):
    name = "qwen2.5-vl"
    base = tiny_targets.save(name, tmp_path / "base")
    tuned = tiny_adapters.tuned(tiny_targets.make(name)[0], ["q_proj"])
    adapter = tiny_adapters.save_as(tuned, base, tmp_path / "adapter", save_embedding_layers=False)
    options = {"adapter": adapter, "processor": TILING[name], "max_context": 512}
    engine = build_engine(launch(base, "vllm", needs_schemas=False, **options))
    asked = request("What is this? " * 10, images=[picture(1)])
    other = request("What is this? " * 10, images=[picture(2)])
    sampling, results, send = Sampling(max_new_tokens=4, temperature=1), [], engine._send

    async def recording(*arguments):
        results.append(await send(*arguments))
        return results[-1]

    def times_read():
        """How many requests found none of their prompt in the cache."""
        return sum(not result.num_cached_tokens for result in results)

    try:
        await engine.check()
        monkeypatch.setattr(engine, "_send", recording)
        with recorded_spreads() as spreads:
            reply = await engine.generate(seeking(asked, sampling))
        assert times_read() == 1
        samples = [other.model_copy(update={"sampling": sampling, "seed": n}) for n in range(16)]
        await asyncio.gather(*map(engine.generate, samples))
        assert times_read() == 2
    finally:
        engine.close()
    prompt, logits_after = library_for(engine, tuned, asked)
    assert reply.prompt_tokens == len(prompt)
    assert len(spreads) > 10
    check_spreads(spreads, sampling, prompt, logits_after, CLOSE)
