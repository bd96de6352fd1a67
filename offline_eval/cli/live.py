"""Shows progress on standard error: a bar on a terminal, a line now and then in a log."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from offline_eval.cli import interrupts
from offline_eval.runner.progress import Observer, Progress
from offline_eval.util import terminal
from offline_eval.util.errors import RunError

_SECONDS_BETWEEN_LINES = 15
_RESUME_HINT = "Finished calls are saved, and the same command resumes."


@contextmanager
def interruptible(hint: str = _RESUME_HINT) -> Iterator[Observer]:
    """Show progress. The hint follows the message of an interrupt or a RunError."""
    interrupts.hint = hint
    try:
        with live_observer() as observer:
            yield observer
    except RunError as error:
        raise RunError("\n".join(filter(None, [str(error), hint]))) from error


@contextmanager
def live_observer() -> Iterator[Observer]:
    with ExitStack() as stack:

        def watch(progress: Progress) -> None:
            stack.close()  # the stage before
            if terminal.err.is_terminal:
                bar = Live(console=terminal.err, get_renderable=lambda: _bar(progress))
                stack.enter_context(bar)
            else:
                stack.enter_context(_logging(progress))

        yield Observer(terminal.say, watch)


def status_line(progress: Progress, now: float) -> str:
    parts = [f"{progress.finished:,}/{progress.episodes:,} {progress.noun}"]
    parts += [
        f"{progress.statuses[s]:,} {s}" for s in ("unscored", "error") if progress.statuses[s]
    ]
    parts.append(f"{timedelta(seconds=int(now - progress.started))} gone")
    if progress.finished < progress.episodes:
        left = progress.seconds_left(now)
        parts.append(
            "time left unknown" if left is None else f"about {timedelta(seconds=int(left))} left"
        )
    return ", ".join(parts)


def _bar(progress: Progress) -> RenderableType:
    row = Table.grid(padding=(0, 1))
    total = progress.actions_done + progress.actions_left
    bar = ProgressBar(total, progress.actions_done, width=20)
    row.add_row(bar, status_line(progress, time.monotonic()))
    return row


@contextmanager
def _logging(progress: Progress) -> Iterator[None]:
    done = threading.Event()

    def report() -> None:
        while True:
            last = done.is_set() or progress.finished >= progress.episodes
            terminal.say(status_line(progress, time.monotonic()))
            if last:
                return
            done.wait(_SECONDS_BETWEEN_LINES)

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
