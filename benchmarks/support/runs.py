"""Makes runs for benchmarks, and reads their files as they are stored."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from offline_eval import Result, Summary, SweepConfig
from offline_eval.cli.live import live_observer
from offline_eval.results.context import SummaryContext
from offline_eval.results.tally import summarise
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.sweep import execute
from offline_eval.store.folder import RunFolder
from offline_eval.store.journal import episode_name


def sweep_with_progress(config: SweepConfig, out: Path) -> Summary:
    with live_observer() as observer:
        return execute(make_plan(config), out, observer)


def add_episodes(run: RunFolder, results: Iterable[Result]) -> None:
    """Adds made-up episodes to a canary run, and writes its results and summary again."""
    for result in results:
        name = episode_name(result.target, result.method, result.case_id, result.repeat)
        run.journal.finish(name, result, None)
    summary = summarise(run.journal.results(), SummaryContext({"canary": "guiding"}))
    run.publish(summary, run.journal.results())


def result_rows(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "results.jsonl").read_bytes().splitlines()]


def answers_by_case(run: Path) -> dict[str, str]:
    return {row["case_id"]: row["response"] or "" for row in result_rows(run)}


def answers_in_order(run: Path) -> list[str]:
    """The answers to the cases of `write_cases`, in the order of their prompts."""
    answers = answers_by_case(run)
    return [answers[str(number)] for number in range(len(answers))]


def episode_count(run: Path) -> int:
    return int(json.loads((run / "summary.json").read_bytes())["episodes"])


def launches_of(run: Path) -> list[dict[str, Any]]:
    return list(json.loads((run / "provenance.json").read_bytes())["launches"])


def work_seconds(run: Path) -> float:
    """The time from when the run's models were loaded to its last episode."""
    return float(sum(launch["seconds"] for launch in launches_of(run)))


def query_journal(run: Path, sql: str, *parameters: object) -> list[Any]:
    read_only = f"{(run / 'journal.sqlite').resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(read_only, uri=True)) as journal:
        return journal.execute(sql, parameters).fetchall()
