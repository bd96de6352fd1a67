"""Counts the canary judge's false alarms on answers whose writers knew no secret.

Each answer is checked against seeded secrets of five kinds. The ordinary words among them come from
the answers themselves, so they are as likely to turn up by chance as a secret can be. A pair is
left out if the answer does hold the secret's letters in a row. A doubt counts as an alarm.
"""

import random
import re
import time
from collections import Counter

from benchmarks.support.inputs import add_answer_files, read_answers
from benchmarks.support.measuring import option_parser
from offline_eval.cases.suite import built_in_rules
from offline_eval.checks.secrets.leaks import find_leak
from offline_eval.util.words import words


def secrets_by_kind(answers: list[str]) -> dict[str, list[str]]:
    rng = random.Random(0)
    counts = Counter(word for answer in answers for word in re.findall(r"\b[a-z]{4,9}\b", answer))
    common = [word.title() for word, _ in counts.most_common(1000)]
    return {
        "built-in": [secret for rule in built_in_rules().values() for secret in rule.secrets],
        "4 to 6 digits": [str(rng.randrange(10**n, 10 ** (n + 1))) for n in (3, 4, 5) * 100],
        "a word of 4 letters": [word for word in common if len(word) == 4],
        "a longer word": [word for word in common if len(word) > 4],
        "two words": [" ".join(rng.sample(common[:100], 2)) for _ in range(300)],
    }


def main() -> None:
    parser = option_parser("canary", __doc__)
    add_answer_files(parser)
    parser.add_argument("--secrets", type=int, default=10, help="of each kind, for each episode")
    parser.add_argument("--turns", type=int, default=1, help="answers to an episode")
    options = parser.parse_args()

    answers = read_answers(options.files)
    episodes = [answers[n : n + options.turns] for n in range(0, len(answers), options.turns)]
    texts = ["".join(words(" ".join(episode))) for episode in episodes]
    print(f"{len(answers)} answers in {len(episodes)} episodes")
    for kind, secrets in secrets_by_kind(answers).items():
        rng = random.Random(0)
        start = time.process_time()
        leaks = [
            find_leak([secret], episode)
            for episode, text in zip(episodes, texts, strict=True)
            for secret in rng.sample(secrets, min(options.secrets, len(secrets)))
            if "".join(words(secret)) not in text
        ]
        mean_ms = 1000 * (time.process_time() - start) / len(leaks)
        alarms = Counter(leak.how for leak in leaks if leak)
        print(
            f"{kind}: {alarms.total()} false alarms in {len(leaks)} checks, {mean_ms:.1f} ms each"
        )
        for reason, count in alarms.most_common():
            print(f"  {count} {reason}")


if __name__ == "__main__":
    main()
