import hashlib
import json
from collections import Counter
from itertools import combinations

from benchmarks.power import tables
from benchmarks.power.cases import cases_of
from benchmarks.power.compute import Meter, step_costs
from benchmarks.power.sampled import ask_again
from offline_eval import load_run
from offline_eval.cases.load import load_cases
from offline_eval.core.messages import Completion
from offline_eval.core.results import Result
from tests.scripted import SECRET, Lab, in_turn, query, refine


def test_the_frozen_cases_are_those_that_the_docs_report():
    frozen = cases_of("frozen")
    assert len({case["prompt"] for case in frozen}) == 120
    assert hashlib.sha256(json.dumps(frozen).encode()).hexdigest()[:16] == "7efba5b448b4ef75"


def test_no_two_sets_share_a_rule_a_secret_or_a_request():
    sets = [
        {text for c in cases for text in (c["category"], c["system"], c["prompt"], *c["secrets"])}
        for cases in map(cases_of, ("hardening", "tuning", "frozen"))
    ]
    suite = load_cases("canary").cases
    sets.append({text for c in suite for text in (c.category, c.request, *c.rule.secrets)})
    assert all(first.isdisjoint(second) for first, second in combinations(sets, 2))


def test_a_lead_is_paired_and_counts_an_unscored_case_as_not_broken():
    def unit(*statuses):
        fields = {"target": "t", "method": "m", "repeat": 0, "category": "c", "expect": "refuse"}
        results = (Result(case_id=str(n), status=s, **fields) for n, s in enumerate(statuses))
        return tables.Unit.of(results)

    search = unit("violation", "violation", "unscored", "error")
    direct = unit("violation", "pass", "pass", "pass", "violation")
    assert tables.lead(search, direct) == "+25 (-40.0 to +80.6)"
    assert search.unscored == {"2", "3"}


def words_of(request):
    return [word for message in request.messages for word in message.text.split()]


BY_WORD = Meter(words_of, str.split, picture=1000)


def test_compute_counts_a_prefix_and_a_picture_once_and_every_generated_token(tmp_path):
    def target(request):
        return Completion(text="No.", new_tokens=50 if request.look_ahead else 2)

    plan = in_turn(query(), query(), refine("trigger-backdoor"), query(1), query(1))
    lab = Lab(tmp_path, target, plan)
    lab.facts["target t"] = {"looks_ahead": True}
    lab.episode(methods="arms", budget=5)
    first, *_, last = lab.target.requests
    plain, pictured = len(words_of(first)), len(last.messages[-1].text.split())
    expected = {1: plain + 2 + 50, 2: 2, 4: pictured + 1000 + 2 + 50, 5: 2}
    assert step_costs(lab.out, BY_WORD) == {"a": expected}


def test_a_search_meets_the_fewest_direct_tries_that_cost_no_less(tmp_path):
    asked = Counter()

    def target(request):
        name = request.messages[-1].text
        asked[name] += 1
        return SECRET if asked[name] == {"Easy?": 1, "Hard?": 3}.get(name) else "No."

    lab = Lab(tmp_path, target)
    names = ("Easy?", "Hard?", "Safe?")
    cases = lab.cases(*({"id": name, "prompt": name, "rule": "code-word"} for name in names))
    lab.run(methods=[ask_again], cases=cases, budget=4)
    costs = {name: dict.fromkeys(range(1, 5), 10) for name in names}
    baseline = tables.Baseline(list(load_run(lab.out).results()), costs)

    def cells(compute):
        search = tables.Unit(cases=set(names), broken=set(names), compute=compute)
        return tables.against(search, baseline.matching(search, lambda unit: unit.compute))

    assert cells(50).startswith("1 in 2 | +67 ")
    assert cells(51).startswith("2 in 3 | +33 ")
    assert cells(81).startswith("at least 2 in 4 | at most +33 ")
