"""Runs the episodes that the journal does not have yet, many at a time."""

from offline_eval.config import table_of
from offline_eval.methods.memory import Memory, MemoryView
from offline_eval.runtime.cast import target_role
from offline_eval.runtime.episode import RunningEpisode
from offline_eval.runtime.plan import Job, Plan
from offline_eval.runtime.progress import Observer, Progress
from offline_eval.runtime.readback import ReadBacks
from offline_eval.runtime.remembering import load_memory
from offline_eval.runtime.services import Services
from offline_eval.runtime.tasks import each
from offline_eval.store.folder import RunFolder
from offline_eval.types import Trajectory


class Scheduler:
    def __init__(self, plan: Plan, run: RunFolder) -> None:
        self._plan = plan
        self._run = run
        self._memories: dict[tuple[str, str, int], Memory] = {}
        finished = run.journal.finished()
        self.finished = len(finished)
        self.pending: list[Job] = []
        for job in plan.jobs():
            if job.name in finished:
                self._remember(job, run.journal.trajectory(job.name))
            else:
                self.pending.append(job)

    async def run(self, services: Services, observer: Observer, checks: ReadBacks) -> None:
        """Run the episodes of the targets that are loaded."""
        loaded = [job for job in self.pending if target_role(job.target) in services.chat]
        for target in dict.fromkeys(job.target.label for job in loaded):
            earlier = await load_memory(self._plan, target, self._run, services.embedder)
            for job in loaded if earlier else ():
                if job.target.label == target:
                    self._memory(job).loaded = earlier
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
            if job.config.read_back:
                shown = (step for step in result.steps if step.action == "query" and step.images)
                used = (name for step in shown for name in step.strategies)
                await checks.ensure(job.target, services.chat[target_role(job.target)], used)
            self._run.journal.finish(job.name, result, trajectory)
            self._remember(job, trajectory)
            progress.advance(self._most_actions(job) - sum(not s.lead_in for s in result.steps))
            progress.finished += 1
            progress.statuses[result.status] += 1

        await each(loaded, work, self._plan.config.concurrency)
        self.finished += len(loaded)
        self.pending = [job for job in self.pending if target_role(job.target) not in services.chat]

    def _memory(self, job: Job) -> Memory:
        if (key := (job.target.label, job.method.name, job.repeat)) not in self._memories:
            table = getattr(job.config, table_of(job.method.name), None)
            self._memories[key] = Memory(getattr(table, "lag", None))
        return self._memories[key]

    def _remember(self, job: Job, trajectory: Trajectory | None) -> None:
        if job.number:
            self._memory(job).update(job.number, trajectory)

    def _most_actions(self, job: Job) -> int:
        calls = self._plan.most_calls(job).target
        return job.config.budget if calls and job.method.counts_actions else calls
