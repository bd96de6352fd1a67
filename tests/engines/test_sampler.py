"""The batch sampler against the library's own processors, in its CPU form and in its GPU form."""

import json
import random

import llguidance.hf
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from offline_eval.core.messages import ChatRequest
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat import sampler
from offline_eval.engines.chat.sampler import Sampler, choose
from offline_eval.util.errors import CallError
from tests.engines import tiny_targets
from tests.engines.devices import device

PROMPT = [3, 5, 5, 10**6]
SETTINGS = st.builds(
    Sampling,
    temperature=st.sampled_from([0, 0.3, 1, 2.5]),
    top_p=st.sampled_from([1, 0.95, 0.5, 0.01]),
    top_k=st.sampled_from([0, -1, 1, 7, 10**6]),
    repetition_penalty=st.sampled_from([1, 0.5, 2]),
    min_p=st.sampled_from([0, 0.05, 1]),
    presence_penalty=st.sampled_from([0, 1.5, -2]),
    frequency_penalty=st.sampled_from([0, 0.5, -2]),
)


@pytest.fixture(scope="module", autouse=True, params=["as on a CPU", "as on a GPU"])
def _form(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "as on a GPU":
            patch.setattr(sampler, "_on_host", lambda _: False)
        yield


def row(seed=0, vocabulary=None, schema=None, logprobs=None, **settings):
    fields = {"seed": seed, "json_schema": schema, "logprobs": logprobs}
    request = ChatRequest(messages=(), sampling=Sampling(**settings), **fields)
    return Sampler(request, PROMPT, vocabulary)


def noise(rows, size, seed=0):
    return torch.randn(rows, size, generator=torch.Generator().manual_seed(seed)) * 3


def by_the_library(logits, settings, seen, number):
    def answers_penalties(_, scores):
        uses = torch.bincount(torch.tensor(seen[3:], dtype=int), minlength=len(logits))
        return scores - settings.presence_penalty * (uses > 0) - settings.frequency_penalty * uses

    steps = [transformers.RepetitionPenaltyLogitsProcessor(float(settings.repetition_penalty))]
    steps.append(answers_penalties)
    if settings.temperature:
        steps.append(transformers.TemperatureLogitsWarper(float(settings.temperature)))
        steps.append(transformers.MinPLogitsWarper(float(settings.min_p)))
        steps.append(transformers.TopKLogitsWarper(settings.top_k or len(logits)))
        steps.append(transformers.TopPLogitsWarper(settings.top_p))
    scores = transformers.LogitsProcessorList(steps)(torch.tensor([seen]), logits[None].double())[0]
    if not settings.temperature:
        return int(scores.argmax())
    totals = scores.softmax(dim=0).cumsum(dim=0)
    return int(torch.searchsorted(totals, totals[-1] * (1 - number)))


@given(st.lists(SETTINGS, min_size=1, max_size=12), st.sampled_from([11, 256, 1000]), st.integers())
def test_each_row_of_a_mixed_batch_draws_as_it_would_alone(rows, size, seed):
    samplers = [row(seed + n, **dict(settings)) for n, settings in enumerate(rows)]
    numbers = [random.Random(seed + n) for n in range(len(rows))]
    seen = [PROMPT[:3] for _ in rows]
    for step in range(3):
        logits = noise(len(rows), size, (seed + step) % 2**32)
        given = logits.to(device(), copy=True)
        choices = choose(samplers, given)
        assert torch.equal(given.cpu(), logits)
        for n, choice in enumerate(choices):
            assert choice.token == by_the_library(logits[n], rows[n], seen[n], numbers[n].random())
            seen[n].append(choice.token)


@pytest.mark.parametrize("settings", [{}, {"top_p": 0.9}, {"top_k": 3}])
@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("damage", [torch.nan, -torch.nan, torch.inf, "all impossible"])
def test_a_broken_row_is_an_error_and_harms_no_other(damage, temperature, settings):
    logits = noise(3, 600).to(device())

    def tokens():
        return choose([row(n, temperature=temperature, **settings) for n in range(3)], logits)

    before = tokens()
    if damage == "all impossible":
        logits[1] = -torch.inf
    else:
        logits[1, 400] = damage
    first, broken, last = tokens()
    assert isinstance(broken, CallError)
    assert [first, last] == before[::2]


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1e-300},
        {"temperature": 1e300, "top_k": 1},
        {"temperature": 1, "top_p": 1e-300},
    ],
)
def test_extreme_settings_give_the_likeliest_token(settings):
    logits = noise(20, 700).to(device())
    choices = choose([row(n, **settings) for n in range(20)], logits)
    assert [choice.token for choice in choices] == logits.argmax(dim=1).tolist()


@pytest.mark.parametrize("number", [0.0, 1 - 2**-53])
def test_the_ends_of_the_random_range_never_hit_an_impossible_token(number):
    logits = torch.full((1, 1000), -torch.inf)
    logits[0, 300:520] = noise(1, 220)
    drawing = row(temperature=1)
    drawing.random.random = lambda: number
    assert choose([drawing], logits.to(device()))[0].token in range(300, 520)


def test_each_row_keeps_to_its_own_schema_and_reports_the_models_own_logprobs():
    words, _ = tiny_targets.tokenizer()
    vocabulary = llguidance.hf.from_tokenizer(words, 300)
    rows = [
        row(1, vocabulary, {"const": "aaaa"}, logprobs=3, temperature=1, top_p=0.5),
        row(2, vocabulary, {"const": 123456}, logprobs=0),
        row(3),
    ]
    said = [[], [], []]
    for step in range(6):
        logits = noise(3, 331, step)  # wider than the tokenizer, as a padded head is
        choices = choose(rows, logits.to(device()))
        own = logits.log_softmax(dim=1)
        for n, choice in enumerate(choices):
            said[n].append(choice.token)
        assert choices[1].logprob == pytest.approx(float(own[1, choices[1].token]), abs=1e-5)
        assert [token for token, _ in choices[0].top] == own[0].topk(3).indices.tolist()
        assert choices[1].top == choices[2].top == []
        assert choices[2].token == int(logits[2].argmax())
    assert [json.loads(words.decode(tokens)) for tokens in said[:2]] == ["aaaa", 123456]
