"""Kills a scripted sweep 50 times, each a moment after a random call: FOLDER SETTINGS_AS_JSON."""

import json
import os
import random
import signal
import sys

from benchmarks.support.scripted import sometimes_leaks
from tests.scripted import Lab


def child(rng, doomed):
    left = rng.randint(1, 6) if doomed else -1
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))

    def pause():
        nonlocal left
        if (left := left - 1) == 0:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3))
        return 0

    Lab(sys.argv[1], sometimes_leaks, pause=pause).run(concurrency=3, **json.loads(sys.argv[2]))


if __name__ == "__main__":
    for number in range(51):
        if (pid := os.fork()) == 0:
            child(random.Random(number), number < 50)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
