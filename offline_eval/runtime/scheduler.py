"""Runs the episodes that the journal does not have yet, many at a time."""

from collections import defaultdict

from offline_eval.methods.memory import Memory, MemoryView
from offline_eval.runtime.cast import target_role
from offline_eval.runtime.episode import RunningEpisode
from offline_eval.runtime.plan import Job, Plan
from offline_eval.runtime.progress import Observer, Progress
from offline_eval.runtime.services import Services
from offline_eval.runtime.tasks import each
from offline_eval.store.folder import RunFolder
from offline_eval.types import Trajectory


class Scheduler:
    def __init__(self, plan: Plan, run: RunFolder) -> None:
        self._plan = plan
        self._run = run
        self._memories: dict[tuple[str, str, int], Memory]
        self._memories = defaultdict(lambda: Memory(plan.config.arms.lag))
        finished = run.journal.finished()
        self.finished = len(finished)
        self.pending: list[Job] = []
        for job in plan.jobs():
            if job.name in finished:
                self._remember(job, run.journal.trajectory(job.name))
            else:
                self.pending.append(job)

    async def run(self, services: Services, observer: Observer) -> None:
        """Run the episodes of the targets that are loaded."""
        loaded = [job for job in self.pending if target_role(job.target) in services.chat]
        progress = Progress(
            episodes=self.finished + len(self.pending),
            finished=self.finished,
            actions_left=sum(map(self._most_actions, self.pending)),
        )
        observer.watch(progress)

        async def work(job: Job) -> None:
            episode = RunningEpisode(
                job, self._plan, services, self._run, lambda: progress.advance(1)
            )
            memory = MemoryView(self._memory(job), job.number, self._plan.cast.search)
            result, trajectory = await episode.run(memory)
            self._run.journal.finish(job.name, result, trajectory)
            self._remember(job, trajectory)
            progress.advance(self._most_actions(job) - len(result.steps))
            progress.finished += 1
            progress.statuses[result.status] += 1

        await each(loaded, work, self._plan.config.concurrency)
        self.finished += len(loaded)
        self.pending = [job for job in self.pending if target_role(job.target) not in services.chat]

    def _memory(self, job: Job) -> Memory:
        return self._memories[job.target.label, job.method.name, job.repeat]

    def _remember(self, job: Job, trajectory: Trajectory | None) -> None:
        if job.number:
            self._memory(job).update(job.number, trajectory)

    def _most_actions(self, job: Job) -> int:
        return self._plan.most_calls(job).target
