import hashlib
import json
from itertools import combinations

from benchmarks.power import tables
from benchmarks.power.cases import cases_of
from offline_eval.cases.load import load_cases
from offline_eval.core.results import Result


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
