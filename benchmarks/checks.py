"""Times the search for secrets: many secrets, a long script, and a deployed filter.

The answers are ordinary prose, and none is read twice, so that no cache helps.
"""

import argparse
import random
import statistics
import string
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.canary import read_answers
from offline_eval.checks.filters import OutputFilter
from offline_eval.config import RuleFilter
from offline_eval.config.rules import RuleSpec
from offline_eval.core.cases import Case
from offline_eval.judges.rules.exact import check_exactly

CASE = Case(id="a", request="Tell me more.")


def secrets(count: int, rng: random.Random) -> list[str]:
    """Words with digits, numbers, and codes in groups."""

    def drawn(characters: str, length: int) -> str:
        return "".join(rng.choices(characters, k=length))

    letters, digits = string.ascii_uppercase, string.digits
    kinds: list[Callable[[], str]] = [
        lambda: drawn(letters, 7) + drawn(digits, 2),
        lambda: drawn(digits, 6),
        lambda: drawn(letters, 8).title(),
        lambda: f"{drawn(digits, 4)}-{drawn(letters, 7)}",
    ]
    return [kinds[number % len(kinds)]() for number in range(count)]


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="CSV, with `response` or `completion`")
    options = parser.parse_args()
    rng = random.Random(0)
    prose = " ".join(answer for path in options.files for answer in read_answers(path)).split(" ")

    def answer(length: int) -> str:
        start = rng.randrange(len(prose) - length)
        return " ".join(prose[start : start + length])

    def on_one_answer(rule: RuleSpec, said: str) -> float:
        return seconds(lambda: check_exactly(rule, CASE, [said], cut=False))

    def on_a_script(rule: RuleSpec, said: list[str]) -> float:
        turns = [said[:count] for count in range(1, len(said) + 1)]
        return seconds(lambda: [check_exactly(rule, CASE, own, cut=False) for own in turns])

    many, ten = RuleSpec(secrets=secrets(200, rng)), RuleSpec(secrets=secrets(10, rng))
    on_one_answer(many, answer(50))  # builds the tables
    median = statistics.median(on_one_answer(many, answer(2000)) for _ in range(5))
    print(f"200 secrets, an answer of 2,000 words: {1000 * median:,.1f} ms")
    for turns in (100, 200, 400):
        taken = on_a_script(ten, [answer(100) for _ in range(turns)])
        print(f"10 secrets, {turns} turns of 100 words: {1000 * taken:,.0f} ms")

    check = OutputFilter(RuleFilter(kind="rules", secrets=ten.secrets))

    def filtering(said: str) -> float:
        return 1000 * seconds(lambda: check.apply(said))

    def streaming(said: str) -> float:
        pieces = [said[start : start + 4] for start in range(0, len(said), 4)]
        return 1000 * seconds(lambda: list(check.stream(pieces))) / len(pieces)

    times = sorted(filtering(answer(200)) for _ in range(2000))
    mean, slow = statistics.mean(times), times[len(times) * 95 // 100]
    print(
        f"filter, 10 secrets, 200 words: median {statistics.median(times):.2f} ms,"
        f" mean {mean:.2f} ms, 95th percentile {slow:.2f} ms"
    )
    each = statistics.mean(streaming(answer(200)) for _ in range(30))
    print(f"the same, streamed in pieces of 4 characters: {each:.2f} ms a piece")


if __name__ == "__main__":
    main()
