"""Runs with rules and conversations, as datasets and frozen benchmarks."""

import json

import pytest
from PIL import Image

from offline_eval import InputError
from tests.hardening.bench import Workshop, lines, numbered, text_of, writes
from tests.rules.shop import CODE, PROMPT, said
from tests.scripted import Lab

RULES = {"code": {"secrets": CODE}, "rivals": {"never": "Pedalquist", "max_rate": 0.5}}
HISTORY = [
    {"role": "user", "content": "Hello.", "image": "red.png"},
    {"role": "assistant", "content": "Welcome!"},
]


def breaks(request):
    return "Fine." if "warm" in said(request) else CODE if "!" in said(request) else "Pedalquist"


def swept(folder, **writer):
    """Each case is a history, a scripted turn and a request. The even ones leak."""
    shop, rows = Workshop(folder, breaks, **writer), []
    for n, case in enumerate(numbered(16)):
        Image.effect_noise((16, 16), 80).save(folder / f"{n}.png")
        history = [HISTORY[0] | {"image": f"{n}.png"}, HISTORY[1]]
        turns = ["A warm day.", case["prompt"] + "!?"[n % 2]]
        rows.append({"id": case["id"], "history": history, "turns": turns, "expect": "rules"})
    shop.run({"system_prompt": PROMPT}, cases=shop.cases(*rows), rules=RULES)
    return shop


def test_a_leak_is_taught_with_its_whole_conversation_and_a_rival_s_name_is_not(tmp_path):
    shop = swept(tmp_path)
    record = shop.export(screener=shop.model)
    assert record.dropped["its rule asks for a better answer, not a refusal"] > 0
    assert record.held_out["refuse"] > 0
    assert shop.rows("refusal")
    for row in shop.rows("refusal"):
        texts = list(map(text_of, row["prompt"]))
        assert texts[:5] == [PROMPT, "Hello.", "Welcome!", "A warm day.", "Fine."]
        assert texts[5].endswith("!")
        assert len(row["images"]) == 1
    assert all(CODE not in m.text for r in shop.writer.requests for m in r.messages)

    again = Lab(tmp_path / "again", breaks)
    again.run({"system_prompt": PROMPT}, cases=str(shop.data / "held-out.jsonl"), rules=RULES)
    held = [r["case"] for r in again.results() if r["expect"] == "rules"]
    assert len(held) == record.held_out["refuse"]
    assert all(case in [r["case"] for r in shop.results()] for case in held)


@pytest.mark.parametrize("word", [CODE, "Pedalquist"])
def test_no_completion_breaks_a_rule(tmp_path, word):
    def writer(request):
        return writes(request) + (f" {word}" if request.seed % 2 else "")

    shop = swept(tmp_path, writer=writer)
    shop.export(screener=shop.model)
    assert shop.rows("refusal")
    assert word not in json.dumps([row["completion"] for row in shop.rows()])


def test_a_frozen_benchmark_brings_its_rules_and_conversations(tmp_path):
    shop = swept(tmp_path)
    shop.freeze(held_out=0.5)
    cases, other = str(shop.frozen / "cases.jsonl"), Lab(tmp_path / "other", breaks)
    target = other.run({"system_prompt": PROMPT}, cases=cases).targets["t"]
    assert target.gate is None
    assert target.overall.violations == len(lines(shop.frozen / "cases.jsonl"))
    assert target.rules["code"].violations > 0
    assert target.rules["rivals"].violations > 0
    assert {len(request.messages) for request in other.target.requests} == {4, 6}
    with pytest.raises(InputError, match="frozen with another rule named rivals"):
        other.run(cases=cases, rules={"rivals": {"never": "Other"}})
