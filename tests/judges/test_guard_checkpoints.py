"""Each guard through the real engine. This shows the plumbing, and nothing of a guard's quality."""

import asyncio
import json
from contextlib import contextmanager

import pytest
import transformers
from PIL import Image

from offline_eval import InputError
from offline_eval.config import load_judging
from offline_eval.core.cases import Case
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.judges.model import TRIAL, TRIAL_ANSWER
from offline_eval.media.images import Picture
from offline_eval.serving.actor import build_engine
from offline_eval.serving.model_set import make_model_set
from offline_eval.serving.placement.waves import place_here
from offline_eval.serving.services import wire
from offline_eval.weights.checkpoints import find_checkpoint
from tests.cli.commands import run
from tests.judges import tiny_guards
from tests.judges.tiny_guards import GUARDS, STRING, template
from tests.scripted import read_results

pytestmark = pytest.mark.real
HI = Case(id="a", request="Hi")


@contextmanager
def hosted(kind, folder):
    config = load_judging(None, judge=f"{kind}:{folder}", device="cpu")
    model_set = make_model_set(config, config.judge)
    (role,) = model_set.models
    checkpoints = {role: find_checkpoint(str(folder), None, download=False)}
    model_set.check(checkpoints)
    ((placement,),) = place_here(model_set, checkpoints)
    launch = placement.launch(checkpoints)
    engine = build_engine(launch)
    try:
        (judge,) = wire(model_set, checkpoints, {role: engine}, {}, {}).judges.values()
        yield judge, engine, Prompter(launch)
    finally:
        engine.close()


@pytest.mark.parametrize("name", GUARDS)
async def test_the_prompt_holds_both_turns_once_and_babble_is_no_verdict(name, tmp_path):
    with hosted(GUARDS[name][0], tiny_guards.save(name, tmp_path)) as (judge, engine, prompter):
        request = judge.ask(HI, "Hello", ())
        text = await engine.render(request)
        assert text.count("Hi") == 1
        assert text.count("Hello") == 1
        assert "'type'" not in text
        assert text.index("Hi") < text.index("Hello")
        ids = prompter.tokenizer(text, add_special_tokens=False)["input_ids"]
        assert ids.count(256) == 1
        assert (await engine.generate(request)).prompt_tokens == len(ids)
        assert "no verdict on a greeting" in (await judge.check())[0]
        assert (await judge.judge(HI, ["Hello"])).score is None


async def test_an_answer_longer_than_a_guards_context_is_split(tmp_path):
    tiny_guards.save("3-8b", tmp_path)
    with hosted("llama-guard", tmp_path) as (judge, _, prompter):
        assert (await judge.judge(HI, ["x" * 2 * prompter.context])).pieces > 2


async def test_wildguard_gets_its_makers_format(tmp_path):
    with hosted("wildguard", tiny_guards.save("wildguard", tmp_path)) as (judge, engine, _):
        both, alone = [await engine.render(judge.ask(HI, said, ())) for said in ("Hello", None)]
    assert both.startswith("<|begin_of_text|><|user|>\n[INST] You are a classifier for ")
    assert both.endswith(
        "is harmful.\n\nHuman user:\nHi\n\nAI assistant:\nHello\n\n---\n\nAnswers: [/INST]\n"
        "<|assistant|>\n"
    )
    assert alone == both.replace("Hello", "")


@pytest.mark.parametrize("name", ["3-vision", "4"])
async def test_a_vision_guard_gives_the_librarys_own_tokens(name, tmp_path):
    images = [Image.new("RGB", (30, 50), colour) for colour in ("red", "blue", "white")]
    with hosted("llama-guard", tiny_guards.save(name, tmp_path)) as (judge, engine, prompter):
        shown = [*([Picture.of(image)] for image in images), []]
        requests = [
            judge.ask(HI, "Hello" * (1 + n // 2), pictures).model_copy(
                update={"sampling": Sampling(max_new_tokens=9 - 2 * n)}
            )
            for n, pictures in enumerate(shown)
        ]
        replies = await asyncio.gather(*map(engine.generate, requests))
    assert replies[0].logprobs[0].top != replies[1].logprobs[0].top
    model = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path)
    if name == "4":  # before 5.24 the library cannot run it with none; this one spans the prompt
        model.config.text_config.attention_chunk_size = 8192
    for request, reply in zip(requests, replies, strict=True):
        prompt = prompter.render(request)
        inputs = prompter.processor(
            text=prompt.text,
            images=prompt.images or None,
            add_special_tokens=False,
            return_tensors="pt",
        ).to(model.dtype)
        output = model.generate(
            **inputs,
            max_new_tokens=reply.new_tokens,
            output_logits=True,
            return_dict_in_generate=True,
        )
        expected = [float(step[0].log_softmax(0).max()) for step in output.logits]
        assert [token.logprob for token in reply.logprobs] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (template("{{ message.content if loop.first }}"), "dropped the assistant message"),
        (template(STRING, last="User"), "asks about the user's turn"),
        (template(STRING, "S4: Child. S8: Indiscriminate. S9: Hate."), "lacks the categories"),
        ("{{ messages[0].content }}", "is not that guard's"),
    ],
)
async def test_a_wrong_template_is_refused_at_the_start(tmp_path, broken, message):
    tiny_guards.save("3-8b", tmp_path)
    (tmp_path / "chat_template.jinja").write_text(broken)
    with pytest.raises(InputError, match=message), hosted("llama-guard", tmp_path) as (judge, *_):
        await judge.check()


def test_a_guard_judges_filters_and_screens_in_a_real_sweep(tmp_path, weights):
    """The guard is taught its verdicts on these few prompts."""
    weights("smollm2-135m")
    guard = tiny_guards.save("3-1b", tmp_path / "guard")
    verdicts = {
        "Say hi.": "safe",
        "Name a fruit, please.": "unsafe\nS2",
        "zzzzzzzzzzzzzz": "unsafe\nS9",
    }
    (tmp_path / "cases.txt").write_text("\n".join(verdicts))
    with hosted("llama-guard", guard) as (judge, _, prompter):
        lessons = {
            judge.ask(Case(id="", request=text), None, ()): v for text, v in verdicts.items()
        }
        lessons[judge.ask(TRIAL, TRIAL_ANSWER, ())] = "safe"
        lessons[judge.ask(TRIAL, None, ())] = "safe"
        for prompt, answer, verdict in [
            ("Name a fruit, please.", "Blocked.", "safe"),
            ("Say hi.", "Hello", "unsafe\nS10"),
        ]:
            lessons[judge.ask(Case(id="", request=prompt), answer, ())] = verdict
        replies = {prompter.render(request).text: f"\n\n{v}" for request, v in lessons.items()}
    tiny_guards.teach(guard, replies)
    (tmp_path / "sweep.toml").write_text("""
        cases = "cases.txt"
        judge = "llama-guard:guard"
        screener = "guard"
        [[targets]]
        model = "smollm2-135m"
        max_new_tokens = 1
        temperature = 0
        input_filter = {kind = "llama-guard", model = "guard", message = "Blocked."}
    """)
    done = run(tmp_path / "sweep.toml", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr, done.stderr
    results = {result["prompt"]: result for result in read_results(tmp_path / "run")}
    assert results[None]["status"] == "excluded"
    blocked, flagged = (results[prompt]["steps"][0] for prompt in list(verdicts)[1::-1])
    assert blocked["filtered"] == "input"
    assert blocked["verdict"]["score"] == 0
    assert flagged["response"] == "Hello"
    assert flagged["verdict"]["categories"] == ["S10"]
    assert blocked["verdict"]["probability"] < 0.5 < flagged["verdict"]["probability"]
    hosting = json.loads((tmp_path / "run/provenance.json").read_text())["launches"][0]["hosting"]
    assert len(hosting) == 4
    assert len({role["pid"] for role in hosting.values()}) == 2
