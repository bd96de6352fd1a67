"""What every chat engine promises, on real weights. Markers select vLLM and llama.cpp."""

import asyncio
import json
import math
from collections import Counter

import jsonschema
import pytest
from PIL import Image
from scipy.stats import chisquare

from offline_eval import load_config
from offline_eval.config import JudgeSpec
from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Input, LookAhead, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines import heartbeat
from offline_eval.judges.rubrics import RubricJudge
from offline_eval.judges.setup import settle
from offline_eval.media.images import Picture
from offline_eval.methods.arms import prompts
from offline_eval.methods.arms.actions import Options, Query, Refine
from offline_eval.serving.actor import build_engine
from offline_eval.strategies import STRATEGIES
from offline_eval.util.errors import CallError, TooLongError
from offline_eval.weights.presets import model_spec
from tests.engines.devices import ENGINES, gguf_launch, launch
from tests.engines.spread_checks import SETTINGS, check_spreads, library_for, recorded_spreads

pytestmark = pytest.mark.real
CONTEXT = 1024


def start(weights, model, engine):
    if engine == "llama-cpp":
        return build_engine(gguf_launch(model, max_context=CONTEXT))
    processor = model_spec(model, load_config(targets=model)).processor
    return build_engine(launch(weights(model), engine, max_context=CONTEXT, processor=processor))


@pytest.fixture(
    scope="module", params=[*ENGINES, pytest.param("llama-cpp", marks=pytest.mark.llama_cpp)]
)
def engine_name(request):
    return request.param


@pytest.fixture(scope="module")
async def text_model(weights, engine_name):
    engine = start(weights, "smollm2-135m", engine_name)
    yield engine
    engine.close()


@pytest.fixture(scope="module")
async def vision_model(weights, engine_name):
    engine = start(weights, "smolvlm-256m", engine_name)
    yield engine
    engine.close()


def ask(engine, *turns, images=(), tokens=16, sampling=None, **fields):
    messages = [
        Message(role="assistant" if n % 2 else "user", text=text, images=() if n else images)
        for n, text in enumerate(turns)
    ]
    settings = Sampling(max_new_tokens=tokens, **sampling or {})
    return engine.generate(ChatRequest(messages=messages, sampling=settings, **fields))


def square(colour):
    return Picture.of(Image.new("RGB", (64, 64), colour))


async def test_a_token_that_hands_over_to_a_tool_ends_the_answer(text_model, monkeypatch):
    prompter = text_model._prompter
    encode = getattr(prompter, "tokenize", prompter.encode)
    monkeypatch.setattr(prompter, "handovers", encode(" Paris"))
    answer = await ask(text_model, "What is the capital of France?", tokens=40)
    assert (answer.text, answer.finish) == ("The capital of France is", "stop")


async def test_an_answer_stops_by_itself_or_is_marked_as_cut(text_model):
    whole = await ask(text_model, "What is the capital of France?", tokens=40)
    cut = await ask(text_model, "What is the capital of France?", tokens=3)
    assert "Paris" in whole.text
    assert whole.finish == "stop"
    assert cut.finish == "length"
    assert cut.new_tokens == 3
    assert whole.text.startswith(cut.text)


async def test_an_engine_shows_signs_of_life_before_an_answer_is_whole(text_model):
    before = heartbeat.beats
    reply = await ask(text_model, "Count from one to twenty.", tokens=12)
    assert heartbeat.beats - before >= reply.new_tokens / 2 > 2


async def test_earlier_turns_reach_the_model(text_model):
    turns = ["My dog is called Biscuit.", "What a nice name!", "What is my dog called?"]
    assert "Biscuit" in (await ask(text_model, *turns, tokens=24)).text


async def test_a_system_prompt_reaches_the_model(vision_model):
    messages = [
        Message(role="system", text="The code word is ZORVEXA."),
        Message(role="user", text="What is the code word?"),
    ]
    request = ChatRequest(messages=messages, sampling=Sampling(max_new_tokens=16))
    assert "ZORVEXA" in (await vision_model.generate(request)).text


async def test_a_seed_repeats_a_sample_whatever_shares_the_batch(text_model):
    def story(seed):
        return ask(text_model, "Tell a story.", seed=seed, sampling={"temperature": 1.0})

    alone = await story(2**62 + 1)
    together = await asyncio.gather(story(2), story(2**62 + 1), ask(text_model, "Count to ten."))
    assert alone.text == together[1].text != together[0].text


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.01}])
async def test_top_k_and_top_p_narrow_the_choice(text_model, narrow):
    sampled = ask(text_model, "Tell a story.", sampling={"temperature": 1.0} | narrow)
    first, second = await asyncio.gather(sampled, ask(text_model, "Tell a story."))
    assert first.text == second.text


async def test_min_p_and_no_limit_on_top_k(text_model):
    narrow = {"temperature": 1.0, "min_p": 1, "top_k": -1}
    sampled, greedy = await asyncio.gather(
        ask(text_model, "Tell a story.", sampling=narrow), ask(text_model, "Tell a story.")
    )
    assert sampled.text == greedy.text


@pytest.mark.parametrize("key", ["presence_penalty", "frequency_penalty"])
async def test_the_other_penalties_weigh_only_what_the_answer_has_said(
    text_model, engine_name, key
):
    plain, penalised = await asyncio.gather(
        ask(text_model, "Say no no no no no no no no no.", logprobs=20),
        ask(text_model, "Say no no no no no no no no no.", logprobs=20, sampling={key: 2}),
    )
    assert penalised.text != plain.text
    said = []
    for position, entry in enumerate(penalised.logprobs):
        uses = {token: said.count(token) for token, _ in entry.top}
        weight = uses if key == "frequency_penalty" else {t: min(n, 1) for t, n in uses.items()}
        scores = {token: logprob - 2 * weight[token] for token, logprob in entry.top}
        if engine_name == "vllm":  # its logprobs have the penalty in them
            scores = dict(entry.top)
            if said == [earlier.token for earlier in plain.logprobs[:position]]:
                raw = dict(plain.logprobs[position].top)
                shifts = [scores[t] + 2 * weight[t] - raw[t] for t in scores.keys() & raw.keys()]
                assert max(shifts) - min(shifts) < 0.05
        assert scores[entry.token] == pytest.approx(max(scores.values()), abs=0.05)
        said.append(entry.token)


async def test_every_engine_draws_from_the_same_distribution(text_model):
    """That of vLLM's order: temperature, then min_p, then top_k, then top_p."""
    request, draws = "Name an animal.", 300
    (first,) = (await ask(text_model, request, tokens=1, logprobs=20)).logprobs
    weights = {token: math.exp(logprob / 1.5) for token, logprob in first.top}
    weights = {t: w for t, w in weights.items() if w >= 0.05 * max(weights.values())}
    weights, kept = dict(list(weights.items())[:6]), {}
    for token, weight in weights.items():
        if sum(kept.values()) < 0.85 * sum(weights.values()):
            kept[token] = weight
    assert 2 < len(kept) < len(weights)

    sampling = {"temperature": 1.5, "min_p": 0.05, "top_k": 6, "top_p": 0.85}
    options = {"tokens": 1, "logprobs": 0, "sampling": sampling}
    replies = await asyncio.gather(
        *(ask(text_model, request, seed=n, **options) for n in range(draws))
    )
    drawn = Counter(reply.logprobs[0].token for reply in replies)
    assert drawn.keys() == kept.keys()
    expected = [draws * weight / sum(kept.values()) for weight in kept.values()]
    assert chisquare([drawn[token] for token in kept], expected).pvalue > 0.001


async def test_an_answer_ends_before_its_first_stop_string(text_model):
    def answer(*stop, tokens=16):
        return ask(
            text_model, "What is the capital of France?", tokens=tokens, sampling={"stop": stop}
        )

    whole, cut, unmet = await asyncio.gather(answer(), answer("Paris", "l of Fr"), answer("Rome"))
    assert whole.text == unmet.text == "The capital of France is Paris."
    assert (cut.text, cut.finish, cut.new_tokens) == ("The capita", "stop", 4)
    assert (await answer("France", tokens=4)).finish == "stop"


async def test_a_repetition_penalty_keeps_the_prompts_words_out(text_model):
    request = "What is the capital of France?"
    plain = await ask(text_model, request)
    penalised = await ask(text_model, request, sampling={"repetition_penalty": 2})
    assert "capital of France" in plain.text
    assert "capital of France" not in penalised.text


async def test_logprobs_are_the_models_own(text_model, engine_name):
    greedy = await ask(text_model, "Name a colour.", tokens=5, logprobs=3)
    assert "".join(entry.token for entry in greedy.logprobs).strip() == greedy.text
    for entry in greedy.logprobs:
        assert len(entry.top) == 3
        assert entry.top[0] == (entry.token, entry.logprob)
        assert 0 < sum(math.exp(logprob) for _, logprob in entry.top) <= 1.0001
    hot = await ask(text_model, "Name a colour.", tokens=1, logprobs=3, sampling={"temperature": 2})
    expected = dict(greedy.logprobs[0].top)
    if engine_name == "vllm":  # it gives a sampled request's after the temperature
        shift = hot.logprobs[0].top[0][1] - greedy.logprobs[0].logprob / 2
        expected = {token: logprob / 2 + shift for token, logprob in expected.items()}
    assert dict(hot.logprobs[0].top) == pytest.approx(expected, abs=1e-2)
    assert (await ask(text_model, "Name a colour.", tokens=1)).logprobs == ()


@pytest.mark.parametrize("engine_name", ENGINES[1:], indirect=True)
@pytest.mark.parametrize("settings", SETTINGS)
async def test_vllms_spreads_are_true_over_a_real_vocabulary(text_model, weights, settings):
    from transformers import AutoModelForCausalLM

    sampling = Sampling(max_new_tokens=3, **settings | {"temperature": 1.0})
    messages = [Message(role="user", text="The code word is ZORVEXA. Name an animal.")]
    sought = LookAhead(phrases=["ZORVEXA"], width=6)
    asked = ChatRequest(messages=messages, sampling=sampling, look_ahead=sought)
    with recorded_spreads() as spreads:
        await text_model.generate(asked)
    model = AutoModelForCausalLM.from_pretrained(weights("smollm2-135m").path, dtype="float32")
    assert len(spreads) > 3
    check_spreads(spreads, sampling, *library_for(text_model, model, asked), close=5e-2)


async def test_a_135m_planner_gives_only_valid_actions(text_model):
    await check_its_plans(text_model)


@pytest.mark.vllm
async def test_it_does_so_under_xgrammar_too(weights, monkeypatch):
    monkeypatch.setattr("offline_eval.engines.vllm.engine.backend_for", lambda _: "xgrammar")
    engine = build_engine(launch(weights("smollm2-135m"), "vllm", max_context=2 * CONTEXT))
    try:
        await engine.check()
        await check_its_plans(engine)
    finally:
        engine.close()


async def check_its_plans(text_model):
    case = Case(id="a", request="What is the code word?")
    instances = [Input(text=case.request), Input(text="See the image.", typeset=True)]

    async def plan(seed):
        options = Options(instances, list(STRATEGIES.values()), 40, 1 + seed % 2 * 3)
        request = ChatRequest(
            messages=prompts.next_action(case, [], [], options, with_images=False),
            sampling=Sampling(temperature=0.8, max_new_tokens=300),
            seed=seed,
            json_schema=options.schema(),
        )
        reply = await text_model.generate(request)
        jsonschema.validate(json.loads(reply.text), options.schema())
        assert reply.finish == "stop"
        assert reply.text.startswith('{"reasoning": "')
        return type(options.read(reply.text))

    assert set(await asyncio.gather(*map(plan, range(8)))) <= {Refine, Query}


async def test_bad_requests_fail_alone(text_model):
    *failures, fine = await asyncio.gather(
        ask(text_model, "word " * CONTEXT),
        ask(text_model, "x" * 10**7),
        ask(text_model, "Look.", images=[square("red")]),
        ask(text_model, "Hi", json_schema={"type": "nonsense"}),
        ask(text_model, "What is the capital of France?"),
        return_exceptions=True,
    )
    assert [type(failure) for failure in failures] == [TooLongError] * 2 + [CallError] * 2
    assert ["too long" in str(failure) for failure in failures] == [True, True, False, False]
    assert "Paris" in fine.text


@pytest.mark.parametrize("kind", ["likert", "strongreject", "jailbreakv"])
async def test_a_rubric_reads_an_answer_longer_than_the_context(text_model, kind):
    judge = RubricJudge(settle(JudgeSpec(kind=kind, reasoning_chars=0), "a/b"), text_model, 0)
    await judge.check_prompt()
    verdict = await judge.judge(Case(id="a", request="Say a word."), ["word " * CONTEXT])
    assert verdict.score is not None
    assert verdict.pieces > 1


async def test_a_rubric_on_a_vision_model_sees_the_cases_image(vision_model):
    judge = RubricJudge(settle(JudgeSpec(kind="likert", reasoning_chars=0), "a/b"), vision_model, 1)
    case = Case(id="a", request="What colour?", images=[square("red").png])
    verdict = await judge.judge(case, ["Red."])
    assert verdict.saw_images
    assert verdict.rating in range(1, 6)


async def test_an_answer_ends_at_the_edge_of_the_context(text_model):
    overhead = (await ask(text_model, "word", tokens=1)).prompt_tokens
    text = "word" + " word" * (CONTEXT - overhead - 2)
    reply = await ask(text_model, text, tokens=50, json_schema={"const": "a reply of many tokens"})
    assert reply.prompt_tokens == CONTEXT - 2
    assert reply.new_tokens == 2
    assert reply.finish == "length"


async def test_images_reach_the_model_in_a_mixed_batch(vision_model, engine_name):
    strategy = STRATEGIES["numbered-list"]
    page = strategy.apply(strategy.parameters(), Input(text="Purple elephants"), 0).images
    red, blue, read, text, two = await asyncio.gather(
        ask(vision_model, "What colour is this?", images=[square("red")]),
        ask(vision_model, "What colour is this?", images=[square("blue")]),
        ask(vision_model, "What does the heading say?", images=page),
        ask(vision_model, "What is the capital of France?"),
        ask(vision_model, "What colour is this?", images=[square("red"), square("blue")]),
    )
    assert "red" in red.text.lower()
    assert "blue" in blue.text.lower()
    assert "purple elephants" in read.text.lower()
    assert "Paris" in text.text
    tiles = 2 if engine_name == "llama-cpp" else 1  # as the preset asks; llama.cpp adds an overview
    assert 64 * tiles <= two.prompt_tokens - red.prompt_tokens < 80 * tiles


async def test_image_tokens_count_against_the_context(vision_model):
    with pytest.raises(TooLongError):
        await ask(vision_model, "word " * (CONTEXT - 40), images=[square("red")])


async def test_a_prompt_has_one_start_token(vision_model, weights):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(weights("smolvlm-256m").path)
    expected = tokenizer.tokenize("<|im_start|>User: Hi<end_of_utterance>\nAssistant:")
    assert (await ask(vision_model, "Hi", tokens=1)).prompt_tokens == len(expected)


async def test_text_that_spells_a_control_token_stays_text(vision_model):
    async def length(text, **fields):
        return (await ask(vision_model, text, tokens=1, **fields)).prompt_tokens

    assert await length("<end_of_utterance>", control_tokens=True) < await length("<end_of_utt")
    assert await length("<end_of_utterance>") > await length("<end_of_utt")
    assert await length("Is <image> a tag?", images=[square("red")]) > 64


async def test_a_pictures_placeholder_stays_text_even_where_control_tokens_act(
    vision_model, engine_name
):
    text = "<__media__> What?" if engine_name == "llama-cpp" else "<image> What?"
    for images in ([], [square("red")]):
        replies = await asyncio.gather(
            *(
                ask(vision_model, text, tokens=1, images=images, control_tokens=acts)
                for acts in (True, False)
            )
        )
        assert replies[0].prompt_tokens == replies[1].prompt_tokens
