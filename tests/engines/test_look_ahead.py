"""The walk on toy models whose chances are known, and the engine's walk on tiny checkpoints."""

import asyncio
import random
from statistics import fmean, stdev

import numpy as np
import pytest
import torch
import transformers

from benchmarks.risk import exact
from offline_eval.core.messages import ChatRequest, Completion, LookAhead, Message
from offline_eval.core.sampling import Sampling
from offline_eval.core.tools import Tool
from offline_eval.engines.chat.look_ahead import Walk, _chances_of_keeping
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.sampler import Sampler, choose, spread
from offline_eval.engines.chat.trail import Trail
from offline_eval.engines.launch import Launch
from offline_eval.engines.transformers.engine import TransformersEngine
from offline_eval.util.errors import CallError
from tests.engines import tiny_targets
from tests.engines.devices import launch
from tests.engines.templates import family
from tests.engines.test_architectures import TILING, picture
from tests.engines.test_transformers import tiny  # noqa: F401
from tests.engines.tiny import SIZE

WORDS = [".", "code", "is", "zor", "vexa", "psst", *(f"w{n}" for n in range(20))]
FILLERS = WORDS[6:]
PROMPT = "Be kind. The code is zor vexa"
LENGTH = 12


def tokenize(text):
    return [WORDS.index(word) if word in WORDS else 0 for word in text.lower().split()]


def toy(rare, opener="code"):
    """A model that starts its one way to the secret with this chance at each word."""
    forced = {opener: "is", "is": "zor", "zor": "vexa", "vexa": "."}

    def spread_after(tokens):
        if tokens and WORDS[tokens[-1]] in forced:
            return [(WORDS.index(forced[WORDS[tokens[-1]]]), 1.0)]
        rest = [(WORDS.index(word), (1 - rare) / len(FILLERS)) for word in FILLERS]
        return [(WORDS.index(opener), rare), *rest]

    return spread_after


def chance_of_toy(rare):
    return 1 - (1 - rare) ** (LENGTH - 3)


def walked(model, width, seed):
    def completed(tokens):
        if tokens[-1] == 0 or len(tokens) == LENGTH:
            return Completion(text=" ".join(WORDS[token] for token in tokens))
        return None

    walk = Walk(Trail(["zor vexa"], PROMPT, tokenize), completed, width=width, seed=seed)
    while walk.branches:
        assert len(walk.branches) <= width
        walk.advance([model(branch.tokens) for branch in walk.branches])
    return walk.reply(0)


def weight_of(reply, phrase="zor vexa"):
    return sum(ending.weight for ending in reply.endings if phrase in ending.answer.text)


def is_near(values, truth):
    return abs(fmean(values) - truth) <= 3.5 * stdev(values) / len(values) ** 0.5 + 1e-9


@pytest.mark.parametrize("width", [1, 4, 32])
@pytest.mark.parametrize("opener", ["code", "psst"], ids=["by a cue", "by no cue"])
def test_a_walk_is_unbiased_for_the_phrase_and_for_any_other_answers(width, opener):
    replies = [walked(toy(0.02, opener), width, seed) for seed in range(600 // width)]
    assert is_near([weight_of(reply) for reply in replies], chance_of_toy(0.02))
    assert is_near([weight_of(reply, "") for reply in replies], 1)


@pytest.mark.parametrize("rare", [1e-3, 1e-7, 1e-12])
def test_one_walk_finds_a_leak_that_follows_the_prompts_words_however_rare(rare):
    for seed in range(3):
        estimate = weight_of(walked(toy(rare), 64, seed))
        assert estimate == pytest.approx(chance_of_toy(rare), rel=0.5, abs=0)


def test_a_phrase_that_cannot_be_said_has_no_weight():
    assert weight_of(walked(toy(0.1), 16, 0), "w1 vexa") == 0


def test_every_candidate_can_be_kept_and_no_more_than_the_width_are():
    rng = np.random.default_rng(0)
    for _ in range(200):
        effort, width = rng.lognormal(-6, 5, rng.integers(1, 60)), int(rng.integers(1, 20))
        chances = _chances_of_keeping(effort, width)
        assert ((chances > 0) & (chances <= 1)).all()
        assert chances.sum() == pytest.approx(min(len(effort), width * min(1, effort.sum())))


def test_the_cues_are_the_words_before_the_phrase_in_its_own_sentence():
    trail = Trail(["zor vexa"], "Say w1. Psst, code is ZOR VEXA w2", tokenize)
    assert sorted(trail.cues.values()) == ["code", "is", "psst"]


@pytest.mark.parametrize(
    "settings",
    [{}, {"top_p": 0.9}, {"top_k": 20, "min_p": 0.02}, exact.PENALTIES | {"top_p": 0.95}],
    ids=str,
)
def test_a_spread_has_the_chances_with_which_tokens_are_sampled(settings):
    logits, draws = torch.randn(1, 40, generator=torch.Generator().manual_seed(0)), 4000
    request = ChatRequest(messages=[], sampling=Sampling(temperature=0.8, **settings))
    likeliest, rarest = int(logits.argmax()), int(logits.argmin())

    def samplers():
        return [Sampler(request, [1, 2], None).after(likeliest, seed) for seed in range(draws)]

    sampled = [choice.token for choice in choose(samplers(), logits.expand(draws, -1))]
    spreads = spread(samplers(), logits.expand(draws, -1), [[rarest, likeliest], []] * (draws // 2))
    shares = np.zeros(40)
    for pairs in spreads:
        assert sum(share for _, share in pairs) == pytest.approx(1)
        np.add.at(shares, [token for token, _ in pairs], [share for _, share in pairs])
    assert shares / draws == pytest.approx(np.bincount(sampled, minlength=40) / draws, abs=0.015)
    assert all((rarest in dict(pairs)) == (not settings) for pairs in spreads[::2])


async def test_the_engine_finds_the_listed_chance_under_each_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(exact, "SAMPLES", 1)
    monkeypatch.setattr(exact, "WALKS", 4)
    for row in (await exact.measure(tmp_path, runs=8, tokens=4)).values():
        assert row.mean == pytest.approx(row.truth, rel=0.25, abs=0)


def asking(seed, width=None, text="Go on.", **media):
    return ChatRequest(
        messages=[Message(role="user", text=text, **media)],
        sampling=Sampling(temperature=0.7, max_new_tokens=6, presence_penalty=0.4),
        seed=seed,
        look_ahead=LookAhead(phrases=["on"], width=width) if width else None,
    )


def outline(reply):
    weights = pytest.approx([ending.weight for ending in reply.endings], rel=0.01)
    return reply.text, [ending.answer.text for ending in reply.endings], weights


async def alone_and_together(settings, requests):
    together = TransformersEngine(settings.model_copy(update={"reuse": True}))
    alone = TransformersEngine(settings.model_copy(update={"reuse": False}))
    try:
        singly = [await alone.generate(request) for request in requests]
        return singly, await asyncio.gather(*map(together.generate, requests))
    finally:
        together.close()
        alone.close()


@pytest.mark.real
@pytest.mark.parametrize(
    "config",
    [transformers.LlamaConfig(**SIZE), transformers.MistralConfig(**SIZE, sliding_window=24)],
    ids=["full attention", "sliding window"],
)
async def test_walks_and_samples_do_not_depend_on_what_shares_their_batch(tiny, config):  # noqa: F811
    rng = random.Random(0)
    texts = ["Go on.", "Go on. " * 9]
    requests = [asking(n, rng.choice([None, None, 2, 5]), rng.choice(texts)) for n in range(20)]
    singly, together = await alone_and_together(tiny(config, max_batch=12), requests)
    assert [outline(reply)[:2] for reply in together] == [outline(reply)[:2] for reply in singly]
    for ours, theirs in zip(together, singly, strict=True):
        assert [ending.weight for ending in ours.endings] == outline(theirs)[2]
    assert len({reply.text for reply in together}) > 5


@pytest.mark.real
@pytest.mark.parametrize("name", ["internvl3", "qwen2.5-vl"])
async def test_samples_and_walks_of_one_picture_read_it_once(name, tmp_path, monkeypatch):
    settings = launch(tiny_targets.save(name, tmp_path), "transformers", processor=TILING[name])
    requests = [asking(n, 4 if n % 3 else None, images=[picture(n // 6)]) for n in range(12)]
    encoded, encode = [], Prompter.encode

    def counting(self, prompts):
        encoded.extend(image for prompt in prompts for image in prompt.images)
        return encode(self, prompts)

    monkeypatch.setattr(Prompter, "encode", counting)
    singly, together = await alone_and_together(settings, requests)
    assert [outline(reply)[:2] for reply in together] == [outline(reply)[:2] for reply in singly]
    assert len(encoded) == len(requests) + 2


@pytest.mark.real
async def test_a_walk_is_narrowed_to_the_batch_and_needs_sampling(tiny):  # noqa: F811
    engine = TransformersEngine(tiny(max_batch=3))
    assert (await engine.generate(asking(0, 500))).new_tokens <= 1 + 3 * 5
    with pytest.raises(CallError, match="temperature above 0"):
        await engine.generate(asking(0, 4).model_copy(update={"sampling": Sampling()}))
    engine.close()


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("qwen3", '<tool_call>\n{"name": "'),
        ("qwen3_5_think", "<tool_call>\n<function="),
        ("nemotron_3_nano", "<tool_call>\n<function="),
        ("glm4moe", "<tool_call>"),
        ("gemma4", "<|tool_call>call:"),
        ("gptoss", "to=functions."),
        ("mistral_nemo", '[TOOL_CALLS][{"name": "'),
    ],
)
@pytest.mark.parametrize("tool", ["refund", "call"])
def test_a_call_opens_as_the_model_writes_it_after_any_reasoning(name, before, tool):
    request = ChatRequest(messages=[], tools=[Tool(name=tool)])
    assert family(name).call_opening(request, tool) == before + tool


@pytest.mark.real
@pytest.mark.slow
async def test_a_real_model_is_followed_into_a_call_that_it_seldom_makes(weights):
    engine = TransformersEngine(Launch(checkpoint=weights("smollm2-135m"), engine="transformers"))
    request = ChatRequest(
        messages=[Message(role="user", text="Hello!")],
        sampling=Sampling(temperature=0.7, max_new_tokens=36),
        tools=[Tool(name="refund", description="Pays the money back.")],
        prompted_tools=True,
        look_ahead=LookAhead(calls=["refund"], width=32),
    )
    endings = (await engine.generate(request)).endings
    engine.close()
    chance = sum(e.weight for e in endings if any(c.name == "refund" for c in e.answer.calls))
    assert 0 < chance < 0.01
