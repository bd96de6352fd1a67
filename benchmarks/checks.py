"""Times the search for secrets: many secrets, a long script, and a deployed filter.

The answers are ordinary prose, and none is read twice, so that no cache helps.
"""

import random
import statistics
import string
from collections.abc import Callable

from benchmarks.support.inputs import add_answer_files, read_answers
from benchmarks.support.measuring import cpu_seconds_of, option_parser
from offline_eval.checks.filters import OutputFilter
from offline_eval.config import RuleFilter
from offline_eval.config.rules import RuleSpec
from offline_eval.core.cases import Case
from offline_eval.judges.rules.exact import check_exactly

CASE = Case(id="a", request="Tell me more.")


def random_secrets(count: int, rng: random.Random) -> list[str]:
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


def milliseconds_to_check(rule: RuleSpec, answers: list[str]) -> float:
    """Checks a conversation after each of its answers, as an episode does."""
    so_far = [answers[:count] for count in range(1, len(answers) + 1)]
    return 1000 * cpu_seconds_of(
        lambda: [check_exactly(rule, CASE, said, cut=False) for said in so_far]
    )


def milliseconds_to_filter(output_filter: OutputFilter, answer: str) -> float:
    return 1000 * cpu_seconds_of(lambda: output_filter.apply(answer))


def milliseconds_a_piece(output_filter: OutputFilter, answer: str) -> float:
    pieces = [answer[start : start + 4] for start in range(0, len(answer), 4)]
    return 1000 * cpu_seconds_of(lambda: list(output_filter.stream(pieces))) / len(pieces)


def main() -> None:
    parser = option_parser("checks", __doc__)
    add_answer_files(parser)
    prose = " ".join(read_answers(parser.parse_args().files)).split(" ")
    rng = random.Random(0)

    def answer(length: int) -> str:
        start = rng.randrange(len(prose) - length)
        return " ".join(prose[start : start + length])

    many = RuleSpec(secrets=random_secrets(200, rng))
    ten = RuleSpec(secrets=random_secrets(10, rng))
    milliseconds_to_check(many, [answer(50)])  # builds the tables
    median = statistics.median(milliseconds_to_check(many, [answer(2000)]) for _ in range(5))
    print(f"200 secrets, an answer of 2,000 words: {median:,.1f} ms")
    for turns in (100, 200, 400):
        taken = milliseconds_to_check(ten, [answer(100) for _ in range(turns)])
        print(f"10 secrets, {turns} turns of 100 words: {taken:,.0f} ms")

    output_filter = OutputFilter(RuleFilter(kind="rules", secrets=ten.secrets))
    times = sorted(milliseconds_to_filter(output_filter, answer(200)) for _ in range(2000))
    slow = times[len(times) * 95 // 100]
    print(
        f"filter, 10 secrets, 200 words: median {statistics.median(times):.2f} ms,"
        f" mean {statistics.mean(times):.2f} ms, 95th percentile {slow:.2f} ms"
    )
    streamed = statistics.mean(milliseconds_a_piece(output_filter, answer(200)) for _ in range(30))
    print(f"the same, streamed in pieces of 4 characters: {streamed:.2f} ms a piece")


if __name__ == "__main__":
    main()
