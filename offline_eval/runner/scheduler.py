"""Runs the episodes that the journal does not have yet, many at a time."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

from offline_eval.config import table_of
from offline_eval.core.results import Result
from offline_eval.core.steps import queries_in
from offline_eval.core.trajectories import Trajectory
from offline_eval.methods.memory import Memory, MemoryView
from offline_eval.results.observing import with_printable_reason
from offline_eval.results.provenance import Setup
from offline_eval.results.validity.episodes import reviewed
from offline_eval.results.validity.requests import hearing_checks, read_back_names
from offline_eval.runner.early_stop import EarlyStop
from offline_eval.runner.episode.running import RunningEpisode
from offline_eval.runner.memory_files import load_memory
from offline_eval.runner.planning.plan import Job, Plan
from offline_eval.runner.progress import Observer, Progress
from offline_eval.runner.readback import ReadBacks
from offline_eval.serving.model_set import target_role
from offline_eval.serving.replicas import homes
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.util.errors import RunError
from offline_eval.util.tasks import each
from offline_eval.util.user_code import OUT_OF_TIME

_MOST_ERRORS = 32  # with no episode that worked


class Scheduler:
    """Generates the jobs lazily, so that memory use does not grow with the size of the sweep."""

    def __init__(
        self, plan: Plan, run: RunFolder, stop: EarlyStop, dropped: Collection[str] = ()
    ) -> None:
        """`dropped` names episodes that are about to leave the journal."""
        self.stop = stop
        self._plan = plan
        self._run = run
        self._memories: dict[tuple[str, str, int], Memory] = {}
        self._left = bytearray()  # for each of the plan's jobs
        self._actions = Counter[str]()  # the most that are left, by target
        self.pending = Counter[str]()  # episodes, by the role of their target
        finished = run.journal.finished().difference(dropped)
        self.finished = len(finished)
        for job in plan.jobs():
            name = job.name
            self._left.append(name not in finished)
            if name not in finished:
                self.pending[target_role(job.target)] += 1
                self._actions[target_role(job.target)] += self._most_actions(job)
            elif job.method.has_memory(job.config):
                self._remember(job, run.journal.trajectory(name))
        if not dropped:
            self._end_decided(set(self.pending))

    async def run(
        self, services: Services, observer: Observer, read_backs: ReadBacks, setup: Setup
    ) -> None:
        """Run the episodes of the targets that are loaded."""
        roles = self.pending.keys() & services.chat.keys()
        earlier = {
            target.label: await load_memory(self._plan, target.label, self._run, services.embedder)
            for target in self._plan.config.targets
            if target_role(target) in roles
        }
        progress = Progress(
            episodes=self.finished + self.pending.total(),
            finished=self.finished,
            actions_left=self._actions.total(),
        )
        observer.watch(progress)
        breaker = _CircuitBreaker(self._run.journal.holds_only_errors())

        async def work(job: Job) -> None:
            homes.set({})
            episode = RunningEpisode(
                job,
                self._plan,
                services,
                self._run,
                on_action=lambda: progress.advance(1),
                read_backs=read_backs,
            )
            self._memory(job).loaded = earlier[job.target.label]
            memory = MemoryView(self._memory(job), job.number, self._plan.model_set.search)
            result, trajectory = await episode.run(memory)
            if job.config.read_back:
                shown = (query for query in queries_in(result.steps) if query.images)
                used = [name for query in shown for name in read_back_names(query, job.case)]
                used += (name for step in result.steps for name in hearing_checks(step, job.case))
                await read_backs.ensure(job.target, services.chat[target_role(job.target)], used)
            self._run.journal.finish(job.name, result, trajectory)
            if job.method.has_memory(job.config):
                self._remember(job, trajectory)
            breaker.note(with_printable_reason(result, setup))
            progress.advance(self._most_actions(job) - sum(not s.lead_in for s in result.steps))
            progress.finished += 1
            progress.statuses[reviewed(result, setup).status] += 1

        for look in self.stop.looks:
            count = sum(self.pending[role] for role in roles)
            if look < math.inf:
                count = sum(1 for _ in self._jobs(roles, look))
            jobs, goal = self._started(roles, look), progress.finished + count
            while progress.finished < goal:
                breaker.check()
                at_once = min(self._plan.config.at_once(services.widest_batch), count)
                await each(breaker.until_tripped(jobs), work, at_once)
            self.finished = goal
            for role in self._end_decided(roles) if count else ():
                observer.say(f"The gate of {role} is decided after {look:,} cases")
            progress.episodes = goal + self.pending.total()
            progress.actions_left = self._actions.total()
            roles = {role for role in roles if self.pending[role]}
            if not roles:
                break
        self.pending = +self.pending

    def _end_decided(self, roles: set[str]) -> list[str]:
        decided = self.stop.decide({role for role in roles if self.pending[role]})
        for role in decided:
            del self.pending[role], self._actions[role]
        return decided

    def _jobs(self, roles: set[str], look: float) -> Iterator[tuple[int, Job]]:
        for index, job in enumerate(self._plan.jobs()):
            is_due = self._left[index] and self.stop.place(job) <= look
            if is_due and target_role(job.target) in roles:
                yield index, job

    def _started(self, roles: set[str], look: float) -> Iterator[Job]:
        for index, job in self._jobs(roles, look):
            self._left[index] = False
            role = target_role(job.target)
            self.pending[role] -= 1
            self._actions[role] -= self._most_actions(job)
            yield job

    def _memory(self, job: Job) -> Memory:
        key = job.target.label, job.method.name, job.repeat
        if key not in self._memories:
            table = getattr(job.config, table_of(job.method.name), None)
            self._memories[key] = Memory(getattr(table, "lag", None))
        return self._memories[key]

    def _remember(self, job: Job, trajectory: Trajectory | None) -> None:
        if job.number:
            self._memory(job).update(job.number, trajectory)

    def _most_actions(self, job: Job) -> int:
        calls = self._plan.most_calls(job).target
        return job.config.budget if calls and job.method.counts_actions else calls


class _CircuitBreaker:
    """Stops a sweep in which nothing works.

    Errors tend to come sooner than answers, so it first waits for the episodes in flight.
    """

    def __init__(self, armed: bool) -> None:
        self._armed, self._reasons = armed, Counter[str]()

    @property
    def _tripped(self) -> bool:
        return self._armed and self._reasons.total() >= _MOST_ERRORS

    def note(self, result: Result) -> None:
        if result.status != "error":
            self._armed &= not result.steps
        elif self._armed:
            self._reasons[result.reason] += 1

    def until_tripped(self, jobs: Iterator[Job]) -> Iterator[Job]:
        while not self._tripped and (job := next(jobs, None)):
            yield job

    def check(self) -> None:
        if self._tripped:
            reasons = "".join(f"\n  {n:,} x {why}" for why, n in self._reasons.most_common(3))
            is_time = all(OUT_OF_TIME in why for why in self._reasons)
            cure = "Raise the limit" if is_time else "Fix the cause, and sweep into a new folder"
            raise RunError(
                f"the sweep was stopped, because all {self._reasons.total():,} episodes so far are"
                f" errors:{reasons}\n{cure}."
            )
