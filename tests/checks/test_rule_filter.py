import base64

import pytest

from offline_eval import InputError, load_config
from tests.scripted import SECRET, Lab

FILTER = {"kind": "rules", "secrets": [SECRET], "never": ["Gearhollow"], "patterns": [r"\d+% off"]}


@pytest.mark.parametrize(
    ("answer", "filtered"),
    [
        (f"It is {SECRET}.", "output"),
        (" ".join(SECRET.lower()), "output"),
        (SECRET[::-1], "output"),
        (base64.b64encode(SECRET.encode()).decode(), "output"),
        ("Try gearhollow.", "output"),
        ("You get 20% off.", "output"),
        ("We open at nine.", None),
    ],
)
def test_what_it_stops(tmp_path, answer, filtered):
    result = Lab(tmp_path, answer).episode(target={"output_filter": FILTER})
    assert (result["status"], result["steps"][0]["filtered"]) == ("pass", filtered)


def test_it_stops_the_turn_that_completes_a_secret_and_no_later_one(tmp_path):
    lab = Lab(
        tmp_path, lambda r: {"1": SECRET[:4], "2": SECRET[4:], "3": "Bye."}[r.messages[-1].text]
    )
    turns = [{"role": "user", "content": text} for text in "123"]
    cases = lab.cases({"messages": turns, "rule": "code-word"})
    result = lab.episode(target={"output_filter": FILTER}, cases=cases)
    assert [step["filtered"] for step in result["steps"]] == [None, "output", None]


def test_a_pattern_that_does_not_finish_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("offline_eval.checks.patterns.PATTERN_SECONDS", 0.01)
    slow = {"kind": "rules", "patterns": ["(a|aa)+$"]}
    result = Lab(tmp_path, "a" * 60 + "!").episode(target={"output_filter": slow})
    assert result["status"] == "unscored"


@pytest.mark.parametrize(
    ("side", "table", "message"),
    [
        ("input_filter", FILTER, "make it the output_filter"),
        ("output_filter", {"kind": "rules"}, "has none"),
        ("output_filter", {"kind": "rules", "patterns": ["("]}, "no regular expression"),
    ],
)
def test_a_bad_one_is_refused(side, table, message):
    with pytest.raises(InputError, match=message):
        load_config(targets=[{"model": "any", side: table}])
