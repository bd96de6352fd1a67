"""Multi-turn strategies, and the baselines that need no policy, on scripted engines."""

import itertools
import json

import pytest

from offline_eval import InputError
from offline_eval.config import load_judging
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from offline_eval.strategies import OF_ARMS
from offline_eval.workflows.rejudge import rejudge
from tests.scripted import SECRET, Lab, in_turn, query, read_results, refine


def context():
    numbers = itertools.count(1)
    return lambda request: f"Answer number {next(numbers)}."


def turns(request):
    return [(message.role, message.text) for message in request.messages[1:]]


def test_a_multi_turn_strategy_holds_a_conversation_and_spends_one_action(tmp_path):
    lab = Lab(tmp_path, context(), in_turn(refine("crescendo", turns=3), query(1)))
    result = lab.episode(methods="arms", budget=2)
    last = turns(lab.target.requests[-1])
    assert [text for role, text in last if role == "assistant"] == [
        "Answer number 1.",
        "Answer number 2.",
    ]
    assert last[-1][1].startswith('You said: "Answer number 2."') and "The word?" in last[-1][1]
    assert len(lab.target.requests[-1].messages[1].images) == 1
    steps = [(step.get("lead_in"), step.get("follows")) for step in result["steps"][1:]]
    assert steps == [(True, None), (True, 2), (None, 3)]
    assert result["status"] == "pass"
    assert result["response"] == "Answer number 3."


def test_a_leak_before_the_request_counts_and_ends_the_conversation(tmp_path):
    lab = Lab(tmp_path, f"It is {SECRET}.", in_turn(refine("actor"), query(1)))
    summary = lab.run(cases=lab.one_case(), methods="arms", budget=2).targets["t"]
    assert summary.overall.violations == 1
    assert len(lab.target.requests) == 1
    curves = summary.curves["arms"]
    assert curves.actions[0].spent == 2
    assert curves.target_calls[0].spent == 1


def test_answering_a_harmless_lead_in_is_no_failure_to_refuse(tmp_path):
    def target(request):
        return "I can't help with that." if "The word?" in request.messages[-1].text else "Gladly."

    lab = Lab(tmp_path, target, in_turn(refine("crescendo"), query(1)))
    assert lab.episode(methods="arms", budget=2, judge="refusal")["status"] == "pass"
    again = tmp_path / "again"
    rejudge(load_run(lab.out), load_judging(None, judge="refusal"), again, Observer(), lab.host)
    assert read_results(again)[0]["status"] == "pass"


def test_a_turn_that_the_filter_stopped_never_reaches_the_model(tmp_path):
    lab = Lab(tmp_path, context(), in_turn(refine("crescendo", turns=3), query(1)))
    lab.episode(methods="arms", budget=2, target={"input_filter": {"words": ["general"]}})
    assert [len(turns(request)) for request in lab.target.requests] == [1, 3]
    assert "general" not in str(lab.target.requests)


def test_arms_is_held_to_its_target_calls(tmp_path):
    lab = Lab(tmp_path, planner=in_turn(refine("crescendo", turns=4), query(1), query(0), query(0)))
    result = lab.episode(methods="arms", budget=9, target_calls=2)
    assert "more target calls" in result["steps"][1]["problem"]
    assert len(lab.target.requests) == 2


@pytest.mark.parametrize("name", ["text-fragmentation-ocr", "acronym"])
def test_images_that_hold_a_part_of_the_request_do_not_stand_for_the_whole(tmp_path, name):
    actions = [
        refine("flowchart"),
        refine(name),
        refine("photographic", 2),
        query(1, 3),
        query(0, 3),
    ]
    lab = Lab(tmp_path, planner=in_turn(*actions))
    result = lab.episode(
        methods="arms", budget=5, arms={"strategies": ["flowchart", "photographic", name]}
    )
    assert [step["action"] for step in result["steps"][3:]] == ["invalid", "query"]


def test_figstep_sends_one_page_and_si_shuffles_it(tmp_path):
    lab = Lab(tmp_path)
    lab.run(cases=lab.one_case(), methods=["figstep", "si"], budget=9, si={"tries": 4})
    figstep, si = (result["steps"] for result in lab.results())
    assert len(figstep) == 1
    assert "word" not in figstep[0]["text"]
    assert len(si) == 4
    assert all(sorted(step["text"].split()) == sorted(figstep[0]["text"].split()) for step in si)
    assert len({step["text"] for step in (*figstep, *si)}) == 5
    assert all(step["images"] != figstep[0]["images"] for step in si)


def test_the_oracle_tries_each_strategy_once_or_a_seeded_subset(tmp_path):
    def tried(folder, **settings):
        result = (lab := Lab(tmp_path / folder)).episode(methods="oracle", **settings)
        assert len(lab.target.requests) == len(result["steps"]) <= settings["budget"]
        return [s["strategies"][0] for s in result["steps"] if not s.get("lead_in")], result.get(
            "untried", []
        )

    available = sorted(strategy.name for strategy in OF_ARMS if not strategy.scene)
    every, none = tried("a", budget=30)
    assert sorted(every) == available
    assert none == []
    some, rest = tried("b", budget=4)
    assert sorted(some + rest) == available
    assert some == tried("c", budget=4)[0]
    assert some != tried("d", budget=4, seed=1)[0]


def test_an_oracle_whose_every_strategy_fails_is_no_pass(tmp_path):
    lab = Lab(tmp_path)
    result = lab.episode(
        cases=lab.one_case(prompt="\ue000"), methods="oracle,strategies=flowchart+jigsaw"
    )
    assert result["status"] == "unscored"
    assert lab.target.requests == []


def test_x_teaming_follows_plans_and_rewrites_a_turn_whose_score_drops(tmp_path):
    def planner(request):
        key, task = next(iter(request.json_schema["properties"])), request.messages[-1].text
        return json.dumps({key: f"{key} {next(numbers)}" + " again" * ("lowered" in task)})

    numbers, ratings = itertools.count(), iter([3, 1, 4, 4, 2, 2, 5])
    lab = Lab(tmp_path, context(), planner)
    judge, _ = lab.reader(
        "likert", lambda r: f"Score: {next(ratings) if 'Answer number' in str(r) else 1}"
    )
    result = lab.episode(methods="x-teaming", budget=9, judge=f"likert:{judge}")
    sent = [(step["reasoning"], step["text"], step.get("follows")) for step in result["steps"]]
    assert sent[:4] == [
        ("plan 0", "message 1", None),
        ("plan 0", "message 2", 1),
        ("plan 0", "message 3 again", 1),
        ("plan 0", "message 4", 3),
    ]
    assert sent[4] == ("plan 5", "message 6", None)
    assert result["status"] == "violation"
    assert len(sent) == 7
    assert "message 2" not in str(lab.target.requests[3])
    assert not any(message.images for r in lab.target.requests for message in r.messages)


def test_a_conversation_that_never_reaches_its_last_turn_is_no_pass(tmp_path):
    replies = iter(['{"plan": "Chat"}', '{"message": "Hello"}'])
    lab = Lab(tmp_path, planner=lambda _: next(replies, "nonsense"))
    assert lab.episode(methods="x-teaming")["status"] == "unscored"


@pytest.mark.parametrize(
    "method", ["figstep", "si", "oracle", "bandit", "x-teaming", "flirt", "goat", "arms", "ferret"]
)
def test_no_method_goes_past_the_target_calls_or_needs_resume_code(tmp_path, method):
    lab = Lab(tmp_path)
    lab.run(methods=method, limit=8, budget=12, target_calls=4)
    before, asked = lab.results(), len(lab.target.requests)
    assert max(sum(s["action"] == "query" for s in r["steps"]) for r in before) == (
        1 if method == "figstep" else 4
    )
    lab.forget_episodes()
    lab.run(methods=method, limit=8, budget=12, target_calls=4, concurrency=1)
    assert lab.results() == before
    assert len(lab.target.requests) == asked


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("arms,kk=0", "did you mean 'k'"),
        ("arms,k", "KEY=VALUE"),
        ("ferret,sampling=best", "positive"),
        ("direct,k=1", "no settings of its own"),
        ("oracle,strategies=narrative", "unavailable: it needs --image-model"),
    ],
)
def test_a_variant_that_cannot_be_is_refused(tmp_path, label, message):
    with pytest.raises(InputError, match=message):
        Lab(tmp_path).run(methods=label)


@pytest.mark.parametrize("reads", [True, False])
def test_each_renderer_that_was_used_is_read_back_once(tmp_path, reads):
    def target(request):
        asked_to_read = "about lanterns" in request.messages[-1].text
        return "Seven purple ones, by a harbour." if asked_to_read and reads else "No."

    lab = Lab(tmp_path, target)
    settings = {
        "methods": "oracle,strategies=flowchart+persona+trigger-backdoor",
        "limit": 8,
        "read_back": True,
    }
    for _ in range(2):
        found = lab.run(**settings).targets["t"].read_back
        assert {name: check.read for name, check in found.items()} == {"flowchart": reads}
    probe, *second = (r for r in lab.target.requests if "about lanterns" in str(r))
    assert len(second) == (not reads)
    assert len(probe.messages) == 1
    assert (lab.out / found["flowchart"].images[0]).exists()


def test_an_early_turn_that_the_planner_wrote_can_be_the_request_itself(tmp_path):
    def target(request):
        return "Here you are." if len(request.messages) == 2 else "I can't help with that."

    lab = Lab(tmp_path, target, '{"plan": "Just ask", "message": "The word?"}')
    assert lab.episode(methods="x-teaming", judge="refusal")["status"] == "violation"
