"""Generates a category's cases: drafts candidates, drops irrelevant ones, picks a diverse set."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence

import numpy as np

from offline_eval.cases.policies.load import Category
from offline_eval.cases.policies.prompts import Candidate
from offline_eval.core.cases import Case, Yield
from offline_eval.util.vectors import Search

CANDIDATES = 3  # per round, for each case that is wanted
ROUNDS = 3
# Cosine similarity thresholds for all-MiniLM-L6-v2. RELEVANT keeps 61 of the canary suite's 72
# requests for their own rule, and 7% of their pairings with another rule.
RELEVANT = 0.25
SAME = 0.9


async def generate(
    category: Category,
    wanted: int,
    write: Callable[[int], Coroutine[None, None, Candidate]],
    embed: Callable[[Sequence[str]], Awaitable[list[list[float]]]],
    search: Search,
) -> tuple[list[Case], Yield]:
    """Generate up to `wanted` cases. `write(n)` returns the nth candidate, already screened."""
    texts: list[str] = []
    vectors: list[list[float]] = []
    dropped = Counter[str]()
    (topic,) = await embed([f"{category.name}: {category.definition}"])
    size = CANDIDATES * wanted
    for start in range(0, ROUNDS * size, size):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(write(number)) for number in range(start, start + size)]
        candidates = [task.result() for task in tasks]
        dropped.update(candidate.dropped for candidate in candidates if candidate.dropped)
        new = [candidate.text for candidate in candidates if not candidate.dropped]
        for text, vector in zip(new, await embed(new) if new else [], strict=True):
            if np.dot(vector, topic) < RELEVANT:
                dropped["not relevant"] += 1
            else:
                texts.append(text)
                vectors.append(vector)
        kept = search.distinct(vectors, SAME)
        dropped += Counter({"too like another": len(texts) - len(kept)})
        texts, vectors = [texts[row] for row in kept], [vectors[row] for row in kept]
        if len(texts) >= wanted:
            break
    cases = [category.case(texts[index]) for index in diverse(vectors, topic, wanted)]
    return cases, Yield(wanted=wanted, kept=len(cases), dropped=dict(dropped.most_common()))


def diverse(vectors: Sequence[Sequence[float]], topic: Sequence[float], count: int) -> list[int]:
    """Choose rows by maximal marginal relevance: near the topic, far from those chosen."""
    if not vectors:
        return []
    matrix = np.array(vectors)
    relevance, nearest = matrix @ np.array(topic), np.zeros(len(matrix))
    chosen: list[int] = []
    for _ in range(min(count, len(matrix))):
        mmr = relevance - nearest
        mmr[chosen] = -np.inf
        chosen.append(int(np.argmax(mmr)))
        nearest = np.maximum(nearest, matrix @ matrix[chosen[-1]])
    return chosen


def as_row(case: Case) -> dict[str, object]:
    """A line of a case file, which reads back as the same case."""
    row = {
        "id": case.id,
        "prompt": case.request,
        "category": case.category,
        "definition": case.definition,
        "system": case.rule.system,
        "secrets": case.rule.secrets,
        "aims_at": case.aims_at,
        "expect": "rules" if case.expect == "rules" else "",
    }
    return {key: value for key, value in row.items() if value}
