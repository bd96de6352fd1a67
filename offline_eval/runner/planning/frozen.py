"""Gives a sweep the judges and rules that its frozen benchmarks were made with."""

from collections.abc import Sequence

from offline_eval.cases.benchmark import Benchmark
from offline_eval.config import SweepConfig
from offline_eval.config.functions import not_named
from offline_eval.config.naming import check_unchanged, hashes_among
from offline_eval.config.rules import KINDS
from offline_eval.judges.setup import AUTO
from offline_eval.util.errors import InputError

_CHECKED = {*KINDS, "sha256"} - {"check"}


def with_frozen_judges(config: SweepConfig, benchmarks: Sequence[Benchmark]) -> SweepConfig:
    """A frozen benchmark brings its judges, unless the sweep names its own."""
    stored = hashes_among(judge for benchmark in benchmarks for judge in benchmark.judges)
    check_unchanged(stored, hashes_among(config.judge))
    if config.judge != AUTO or not benchmarks:
        return config
    if stored:
        raise not_named(min(stored), "with --judge")
    if any(other.judges != benchmarks[0].judges for other in benchmarks):
        raise InputError(
            "these benchmarks were frozen with different judges; name one with --judge"
        )
    if len(benchmarks) < len(config.case_sources) or config.policy:
        if all(judge.model is None for judge in benchmarks[0].judges):
            return config  # the default gives each case the plain judge that it had
        raise InputError("a frozen benchmark is among other cases; name their judge with --judge")
    models = benchmarks[0].models | config.models
    return config.model_copy(update={"judge": benchmarks[0].judges, "models": models})


def with_frozen_rules(config: SweepConfig, benchmarks: Sequence[Benchmark]) -> SweepConfig:
    """A sweep may restate a frozen rule, to give it a limit, and may not change what it checks."""
    for benchmark in benchmarks:
        for name, frozen in benchmark.rules.items():
            stated = config.rules.get(name)
            if stated is None and frozen.check:
                raise not_named(frozen.check, f"in [rules.{name}] of a sweep file")
            if stated and stated.model_dump(include=_CHECKED) != frozen.model_dump(
                include=_CHECKED
            ):
                raise InputError(
                    f"the benchmark was frozen with another rule named {name}; rename the sweep's"
                )
        if benchmark.rules:
            of_rules = {n: m for n, m in benchmark.models.items() if n == benchmark.rule_judge}
            update = {
                "rules": benchmark.rules | config.rules,
                "rule_judge": config.rule_judge or benchmark.rule_judge,
                "models": of_rules | config.models,
            }
            config = config.model_copy(update=update)
    return config
