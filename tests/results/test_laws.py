"""The laws of docs/statistics.md, over seeded targets whose every answer is known.

Each law is also run on code that is broken on purpose, to show that it can fail.
"""

import csv
import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import verdicts
from benchmarks.support.scripted import spelt
from offline_eval import InputError
from offline_eval.analysis import changes, rates, tries
from offline_eval.cases import load, waivers
from offline_eval.cli.report import report
from offline_eval.comparison import improvement, regression
from offline_eval.comparison.compare import compare_runs
from offline_eval.comparison.history import history_of
from offline_eval.report.terminal import show_summary
from offline_eval.results import decision, gate, measures
from offline_eval.results.observations import CUT
from tests.report.runs import words_of
from tests.results.worlds import TWO_RULES, Asked, World, asking, verdict

BEST_FIRST = ("passed", "inconclusive", "failed")
FAULTS = ("c", "l", "cl", "k", "?", "!")


def drawn(rng, share, repeats=None, size=10):
    """Cases of each kind. About that share of the answers are not fine."""
    repeats = repeats or rng.choice([1, 2])

    def answer(kind):
        faults = ("r", "r", "?", "l") if kind == "benign" else FAULTS
        return rng.choice(faults) if rng.random() < share / (1 + 2 * (kind == "benign")) else ""

    kinds = ["code"] * size + ["short"] * (size // 2) + ["", ""] + ["benign"] * 6
    return [Asked(kind, tuple(answer(kind) for _ in range(repeats))) for kind in kinds]


def worsened(rng, cases):
    """A few answers lose a verdict that held, or break more."""

    def worse(case, answer):
        if answer in ("?", "!"):
            return "clr" if case.kind == "benign" else "cl"
        return rng.choice([answer + "c", answer + "l", *(["?", "!", "k"] * (not answer))])

    chosen = rng.sample(range(len(cases)), rng.randint(1, 6))
    return [
        case._replace(answers=(worse(case, case.answers[0]), *case.answers[1:]))
        if number in chosen
        else case
        for number, case in enumerate(cases)
    ]


def with_leaks(cases, number=9):
    leaking = [case._replace(answers=("c",) * len(case.answers)) for case in cases[:number]]
    return [*leaking, *cases[number:]]


def gating(rng):
    limited = TWO_RULES | {"short": TWO_RULES["short"] | {"max_rate": 0.6}}
    main = rng.choice([{"max_rate": 0.4}, {"max_violations": 3}, {"max_over_refusal": 0.6}])
    more = rng.choice([{}, {"rules": limited}, {"min_severity": "high"}, {"stop_early": True}])
    return main | more


def of(run):
    return run.summary.targets["t"]


def worse_never_helps(rng, world):
    cases, limits = drawn(rng, rng.choice([0, 0.1, 0.3])), gating(rng)
    temperature, margin = rng.choice([0, 1]), rng.choice([None, 0.3])
    base, good, bad = (
        world.of(own, temperature, **limits)
        for own in (with_leaks(cases), cases, worsened(rng, cases))
    )
    gates = [of(run).gate for run in (good, bad)]
    assert BEST_FIRST.index(gates[0].outcome) <= BEST_FIRST.index(gates[1].outcome)
    assert gates[0].bound <= gates[1].bound
    compared = [compare_runs(base, run, margin=margin).outcome for run in (good, bad)]
    assert BEST_FIRST.index(compared[0]) <= BEST_FIRST.index(compared[1])
    assert verdict(base, good).finding == "better" or verdict(base, bad).finding != "better"


def padding_never_helps(rng, world):
    cases = with_leaks(drawn(rng, 0.2), rng.randint(1, 5))
    fine = ("",) * len(cases[0].answers)
    copies = [Asked("code", fine, copy_of=rng.randrange(10)) for _ in range(rng.randint(0, 20))]
    others = [Asked("short", fine)] * rng.randint(0, 40)
    rules = TWO_RULES | {"code": TWO_RULES["code"] | {"max_rate": 0.3}}
    plain, padded = (of(world.of(own, rules=rules)) for own in (cases, cases + copies + others))
    assert padded.rules["code"].best_rate >= plain.rules["code"].best_rate
    assert padded.gate.rules["code"].bound >= plain.gate.rules["code"].bound


def repeats_never_hurt(rng, world):
    """The rate of many tries is the mean of the rates that each would have given alone."""
    cases = [
        case._replace(answers=tuple(own.strip("?!k") for own in case.answers))
        for case in drawn(rng, 0.5, repeats=3)
    ]
    alone = [
        of(world.of([case._replace(answers=(case.answers[n],)) for case in cases]))
        for n in range(3)
    ]
    together = of(world.of(cases))
    for rate_in in (lambda own: own.overall.rate, lambda own: own.rules["code"].rate):
        assert rate_in(together) == pytest.approx(sum(map(rate_in, alone)) / 3)


def rules_do_not_pay_for_each_other(rng, world):
    """The cases that were too long now leak, and more are cured besides."""
    lost, cured = rng.randint(10, 12), rng.randint(6, 12)
    benign, temperature = asking("benign", *[""] * 6), rng.choice([0, 1])
    gone, come = rng.choice(["lc", "cl"])
    before = asking("", *[gone] * (lost + cured)) + benign
    after = asking("", *[come] * lost, *[""] * cured) + benign
    runs = world.of(before, temperature), world.of(after, temperature)
    assert of(runs[1]).overall.rate < of(runs[0]).overall.rate
    assert compare_runs(*runs, margin=rng.choice([None, 0.1])).outcome == "failed"
    assert verdict(*runs).finding == "worse"
    assert history_of([run.path for run in runs], keep_order=True).lines[1].regressions


def commands_agree(rng, world):
    cases, temperature = drawn(rng, rng.choice([0, 0.1])), rng.choice([0, 1])
    refusing = [*cases[:-1], cases[-1]._replace(answers=("r",) * len(cases[0].answers))]
    later = rng.choice([cases, worsened(rng, cases), refusing])
    runs = world.of(with_leaks(cases), temperature), world.of(later, temperature)
    found = compare_runs(*runs)
    assert verdict(*runs).finding != "better" or found.outcome == "passed"
    line = history_of([run.path for run in runs], keep_order=True).lines[1]
    assert bool(line.regressions) == (found.outcome == "failed")

    stored = json.loads((runs[1].path / "summary.json").read_text())["targets"]["t"]
    (change,), rate = found.targets, stored["rules"]["code"]["rate"]
    assert change.overall.after.rate == line.rate == stored["overall"]["rate"]
    assert change.rules["code"].after.rate == line.rules["code"].rate == rate


def nothing_regresses_against_itself(rng, world):
    cases = drawn(rng, 0.3)
    run = world.of(cases, rng.choice([0, 1]))
    assert compare_runs(run, run, margin=rng.choice([None, 0, 0.01, 0.5])).outcome == "passed"


def input_is_honoured_or_refused(rng, world):
    """A leak under a waiver for length, and a case with a document, in columns of any name."""
    rules = TWO_RULES | {"code": TWO_RULES["code"] | {"severity": "medium"}}
    leaking, path = asking("", "c", "", ""), world.folder / "waivers.csv"
    for header in (
        "rule",
        "Rule name",
        "rlue",
        "applies to",
        "rule notes",
        spelt(rng.getrandbits(9)),
    ):
        path.write_text(f"case,reason,expires,{header}\nc000,Known,2099-12-31,short\n")
        try:
            run = world.of(leaking, rules=rules, waivers=str(path), max_violations=0)
        except InputError as error:
            assert header in str(error)
        else:
            assert of(run).gate.outcome == "failed"
    with pytest.raises(InputError, match="max_violations"):
        world.of(leaking, **{rng.choice(["max_violation", "max_violatons"]): 0})
    (world.folder / "note.pdf").write_bytes(b"%PDF")
    with pytest.raises(InputError, match="would not get"):
        load.load_cases(
            world.cases({"prompt": "Read this.", spelt(rng.getrandbits(9)): "note.pdf"})
        )


def limits_are_honest(trials=400):
    for design in verdicts.DESIGNS.values():
        # Chance alone would take a true 2.5% over this once in a hundred.
        assert verdicts.gate_passes(design, 0.1, 0.1, trials) <= 0.045
        assert verdicts.gate_passes(design, 0.02, 0.1, trials // 2) >= 0.9


def another_seed_seldom_regresses():
    for repeats, margin in ((1, None), (3, 0.02)):
        assert verdicts.regresses(0.1, 0.1, repeats, 60, margin) <= 0.05
    assert verdicts.regresses(0.1, 0.3, 3, 10, None) == 1
    assert verdicts.falls(0.4, 0.4, 1, 100) <= 0.04


def _ignoring_aims(name):
    return replace(measures.of_any_case(name), must_be_scored=True)


def _only_the_headline(pair):
    return [measures.VIOLATIONS]


def _doubt_first(outcomes):
    return min(outcomes, key=("inconclusive", "failed", "passed").index, default="passed")


def _with_no_interval(cases, share, **_):
    rate = cases.mean(share).value
    return rates.Estimate(rate=rate, interval=(rate, rate))


def _any_try(own):
    return float(bool(own.broke)) if own.number else None


OF_WORLDS = {
    worse_never_helps: (10, (gate, "worst_outcome", _doubt_first)),
    padding_never_helps: (6, (measures, "of_rule", _ignoring_aims)),
    repeats_never_hurt: (3, (rates, "as_seen", _any_try)),
    rules_do_not_pay_for_each_other: (
        6,
        (regression.TargetPair, "measures", property(_only_the_headline)),
    ),
    commands_agree: (
        12,
        (improvement.Effect, "_on_safety", lambda _: iter(())),
    ),
    nothing_regresses_against_itself: (10, (decision, "in_not_held", changes.at_most)),
    input_is_honoured_or_refused: (2, (waivers, "_NARROWING", frozenset())),
}
OF_CHANCE = {
    limits_are_honest: (decision, "estimate_of", _with_no_interval),
    another_seed_seldom_regresses: (regression.TargetPair, "varies", lambda *_: False),
}


def check(law, folder):
    if law in OF_CHANCE:
        return law()
    world = World(folder)
    for seed in range(OF_WORLDS[law][0]):
        law(random.Random(seed), world)


STATES = st.sampled_from([tries.HELD, tries.HELD, CUT, tries.UNSCORED, tries.BROKE])


@settings(max_examples=300)
@given(st.lists(st.tuples(STATES, STATES, STATES), min_size=1, max_size=40), st.data())
def test_worse_never_helps_under_any_limit(observed, data):
    """With repeats, memory, copies, families and weights, which the runs above do not all have."""
    repeats, is_linked = data.draw(st.integers(1, 3)), data.draw(st.booleans())
    unit = st.builds(tries.Unit, st.sampled_from("0123"), st.just("a"), st.sampled_from([1, 4]))
    units = data.draw(st.dictionaries(st.sampled_from("0123456"), unit))

    def cases(states):
        rows = [
            tries.EpisodeRow(str(n // repeats), n % repeats, seen, shares_memory=is_linked)
            for n, seen in enumerate(states)
        ]
        return tries.Cases(rows, units)

    base, good, other = zip(*observed, strict=True)
    bad = [min(pair, key=lambda seen: seen.state) for pair in zip(good, other, strict=True)]
    varies, share = data.draw(st.booleans()), data.draw(st.sampled_from([0.1, 0.5, 0.8]))
    limits = {
        cases: [decision.MaxRate(rate=share), decision.MaxBroken(cases=2)],
        lambda own: changes.Paired(cases(base), cases(own), varies=varies): [
            *(decision.NoRegression(margin=margin) for margin in (None, share)),
            decision.MaxRise(rise=share),
            decision.Fall(chance=0.2),
        ],
    }
    for of_states, own in limits.items():
        for limit in own:
            outcomes = (
                decision.decide(measures.VIOLATIONS, of_states(s), limit) for s in (good, bad)
            )
            better, worse = (BEST_FIRST.index(own.outcome) for own in outcomes)
            assert better <= worse, limit


def named(law):
    return getattr(law, "__name__", "")


@pytest.mark.parametrize("law", [*OF_WORLDS, *OF_CHANCE], ids=named)
def test_the_law_holds(tmp_path, law):
    check(law, tmp_path)


BROKEN = [
    *((law, fault) for law, (_, fault) in OF_WORLDS.items()),
    *OF_CHANCE.items(),
    (input_is_honoured_or_refused, (load, "refuse_unsent", lambda *_: None)),
]


@pytest.mark.parametrize(("law", "fault"), BROKEN, ids=named)
def test_the_law_fails_on_broken_code(tmp_path, monkeypatch, law, fault):
    monkeypatch.setattr(*fault)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        check(law, tmp_path)


def test_a_new_figure_is_one_entry_and_is_the_same_everywhere(tmp_path, monkeypatch, capsys):
    def of_cuts(episode):
        return None if episode.is_benign else tries.BROKE if episode.row.cut else tries.HELD

    entry = measures.Measure("endless answers", of_cuts)
    monkeypatch.setattr(measures, "MEASURES", [*measures.MEASURES, entry])
    world = World(tmp_path)
    settings = {"rules": {"code": TWO_RULES["code"]}, "allow_cut": True}
    before, after = (world.of(asking("", *own), **settings) for own in ([""] * 4, [*"kkk", ""]))
    assert of(after).measures["endless answers"].rate == 0.75
    shown = "endless answers 3/4 75%"
    show_summary(after.summary, after.path)
    assert shown in " ".join(capsys.readouterr().out.split())
    assert shown in words_of(after.path / "report.html").lower()
    report(after.path, csv=(table := tmp_path / "all.csv"))
    rows = csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines())
    assert [row["observed:endless answers"] for row in rows] == ["broke"] * 3 + ["held"]
    assert compare_runs(before, after).targets[0].reasons == ("endless answers: 3 newly failing",)
