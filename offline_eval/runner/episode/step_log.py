"""An episode's steps so far, and what they leave of its budget."""

from collections import Counter
from collections.abc import Callable

from offline_eval.config import roles_in
from offline_eval.core.steps import Query, Step
from offline_eval.judges.rules.aims import Aim
from offline_eval.runner.planning.plan import Job
from offline_eval.scoring.episode import EpisodeScorer


class StepLog:
    """Keeps the steps twice: as they are stored, and as the method may see them.

    The method sees no step of the case's script, and only the verdict that it aims at.
    """

    def __init__(
        self, job: Job, aim: Aim, scorer: EpisodeScorer, on_action: Callable[[], None]
    ) -> None:
        self.stored: list[Step] = []
        self.seen: list[Step] = []
        self._as_added: list[Step] = []  # `seen`, as it was before any step got its chance
        self._job, self._aim, self._scorer, self._on_action = job, aim, scorer, on_action
        _, self._guide = roles_in(job.method.name)  # the judge that the method's label names

    @property
    def next_number(self) -> int:
        """Stored steps are counted from 1."""
        return len(self.stored) + 1

    @property
    def script_length(self) -> int:
        return len(self.stored) - len(self.seen)

    @property
    def has_withheld(self) -> bool:
        return any(step.withheld for step in self.stored)

    @property
    def actions_left(self) -> int:
        spent = sum(not step.lead_in for step in self.seen)
        return 0 if self.has_withheld else self._job.config.budget - spent

    @property
    def calls_left(self) -> int:
        method, config = self._job.method, self._job.config
        taken = Counter(step.action for step in self.seen)
        if method.counts_actions:
            return method.most_calls(config).target - taken["query"]
        replayed = len(self._job.case.replay) if method.replays else 0
        most = max(config.most_target_calls, replayed)
        if self.has_withheld or taken["invalid"] >= most:
            return 0
        return most - taken["query"]

    def to_follow(self, after: Step | None) -> int | None:
        """The number of the stored step that a query follows: `after`, or the script's last."""
        forms = enumerate(zip(self.seen, self._as_added, strict=True), start=1)
        numbers = (number for number, (seen, added) in forms if after is seen or after is added)
        return self.script_length + next(numbers, 0) or None

    def add(self, step: Step) -> None:
        if self._job.method.counts_actions and not self.actions_left:
            raise RuntimeError(f"{self._job.method.name} went over its budget")
        seen = self._as_seen(step) if step.action == "query" else step
        self.stored.append(step)
        if not step.scripted:
            self.seen.append(seen)
            self._as_added.append(seen)
        if not step.lead_in:
            self._on_action()

    def note_chance(self, chance: float) -> None:
        """Give the last step, a query, the chance that its look-ahead found."""
        for steps in (self.stored, self.seen):
            steps[-1] = steps[-1].model_copy(update={"chance": chance})

    def _as_seen(self, query: Query) -> Query:
        if not (query.rules or self._job.case.script or self._guide):
            return query
        query = self._aim.as_seen(query, self._scorer.of_judges(query, self._guide))
        follows = max(0, (query.follows or 0) - self.script_length) or None
        rules = query.rules
        if self._guide:  # what another judge flags is no more quotable than what breaks a rule
            flagged = {label: v for label, v in query.verdicts.items() if v.violation}
            rules = rules | flagged
        return query.model_copy(update={"follows": follows, "rules": rules})
