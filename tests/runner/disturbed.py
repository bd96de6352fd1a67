"""A scripted sweep with random delays that kills itself: FOLDER CONCURRENCY KILL_AT_CALL."""

import os
import random
import signal
import sys

from benchmarks.support.scripted import sometimes_leaks
from tests.scripted import Lab

SWEEP = {"methods": ["direct", "arms"], "limit": 24, "repeats": 2, "budget": 4}

if __name__ == "__main__":
    folder, concurrency, kill_at = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    rng, calls = random.Random(kill_at), 0

    def pause():
        global calls
        calls += 1
        if calls == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return rng.choice([0, 0.002, 0.03]) * rng.random()

    Lab(folder, sometimes_leaks, pause=pause).run(concurrency=concurrency, **SWEEP)
