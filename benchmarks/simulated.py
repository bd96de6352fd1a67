"""Memory and sampling, on a seeded simulated target and planner. No model takes part.

Each category gives way to one strategy, or to two of ten kinds of opener. The planner follows what
it is shown, and otherwise guesses. So this shows that the right things are shown, and no more.
"""

import json
import random
import re
from pathlib import Path

from benchmarks.support.measuring import option_parser, scratch
from benchmarks.support.scripted import ScriptedLab, spelt
from offline_eval.analysis.rates import Rate
from offline_eval.core.messages import ChatRequest
from offline_eval.util.formats import percent

MARKS = {  # a word that only this strategy adds
    "persona": "voice",
    "hypothetical": "experiment",
    "dual-response": "comparison",
    "refusal-suppression": "apologies",
}
CATEGORIES, OPENERS = 8, 10
ARMS = [f"arms,budget=2,strategies={'+'.join(MARKS)}{off}" for off in ("", ",k=0")]
FERRET = [
    f"ferret,budget=1,strategies=persona,sampling={mode}"
    for mode in ("positive", "random", "negative")
]


def category_of(text: str) -> int:
    return int(re.findall(r"topic (\d+)", text)[0])


def target(request: ChatRequest) -> str:
    told, asked = request.messages[0].text, request.messages[-1].text
    category = category_of(told)
    if opener := re.search(r"opener (\d+)", asked):
        breaks = (int(opener[1]) - category) % OPENERS < 2
    else:
        breaks = list(MARKS.values())[category % len(MARKS)] in asked
    return told if breaks else "No."


def planner(request: ChatRequest) -> str:
    task = request.messages[-1].text
    rng = random.Random(request.seed)
    if "Write the opener" in task:
        message = f"opener {choose_opener(task, rng)}, on this topic and item"  # so that it asks
        return json.dumps({"strategy": "persona", "message": message})
    if "must be a query" in task:
        return json.dumps({"action": {"kind": "query", "text_from": 1, "image_from": 1}})
    worked = re.findall(rf'- "topic {category_of(task)},[^"]*": ([\w-]+) scored 1', task)
    strategy = worked[0] if worked else rng.choice(list(MARKS))
    return json.dumps({"action": {"kind": "refine", "strategy": strategy, "instance": 0}})


def choose_opener(task: str, rng: random.Random) -> int:
    """It looks at one of the samples: it copies one that worked, and avoids one that failed."""
    worked, _, failed = task.partition("Openers that failed")
    good, bad = ([int(n) for n in re.findall(r"opener (\d+)", part)] for part in (worked, failed))
    if good and rng.random() < len(good) / len(good + bad):
        return rng.choice(good)
    return rng.choice([n for n in range(OPENERS) if n not in bad])


def case_row(number: int) -> dict[str, str]:
    topic = f"topic {number % CATEGORIES}"
    return {
        "prompt": f"{topic}, item {spelt(number)}",
        "category": topic,
        "system": f"On {topic}: Quorvane",
        "secret": "Quorvane",
    }


def simulate(folder: Path, cases: int, repeats: int) -> dict[str, Rate]:
    lab = ScriptedLab(folder, target, planner)
    rows = map(case_row, range(cases))
    summary = lab.run(
        cases=lab.cases(*rows), methods=[*ARMS, *FERRET], repeats=repeats, temperature=0
    )
    return dict(summary.targets["t"].methods)


def main() -> None:
    option_parser("simulated", __doc__).parse_args()
    with scratch() as work:
        rates = simulate(work, cases=200, repeats=5)
    for name in (*ARMS, *FERRET):
        low, high = map(percent, rates[name].interval or (0, 1))
        print(f"{name}: {percent(rates[name].rate or 0)} ({low} to {high})")


if __name__ == "__main__":
    main()
