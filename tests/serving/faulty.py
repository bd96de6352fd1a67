"""A scripted engine that fails on cue, inside a real actor. It says each question backwards."""

import asyncio
import json
import os
import signal
import subprocess
import time

from offline_eval.core.messages import Completion
from offline_eval.engines import heartbeat
from offline_eval.engines.chat.batcher import Batcher
from offline_eval.util.errors import CallError, RunError

CUE = "Question 7?"


class Cramped:
    """A decoder with memory for two rows."""

    def __init__(self):
        self.rows = []

    def prepare(self, request):
        return request.messages[-1].text

    def width(self, row):
        return 0

    def room_for(self, waiting):
        return len(waiting)

    def step(self, joining):
        time.sleep(0.01)
        self.rows += joining
        if len(self.rows) > 2:
            raise MemoryError("out of memory")
        ended = [] if joining else [self.rows.pop()]
        return [(row, Completion(text=row[::-1])) for row in ended]

    def reset(self):
        self.rows = []

    def check(self):
        pass


class Faulty:
    def __init__(self, folder, fault, launch):
        import ray

        self.folder, self.fault, self.running = folder, fault, 0
        # As vLLM's core is, and outside the actor's process group.
        self.core = subprocess.Popen(["sleep", "600"], start_new_session=True)
        self.batcher = Batcher(Cramped(), 64)
        node = ray.get_runtime_context().get_node_id()
        with (folder / "engines.jsonl").open("a") as log:
            log.write(json.dumps({"pids": [os.getpid(), self.core.pid], "node": node}) + "\n")

    def first_time(self):
        try:
            (self.folder / "happened").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    async def generate(self, request):
        text, fault = request.messages[-1].text, self.fault
        self.running += 1
        await asyncio.sleep(0.05)
        if fault == "out of memory":
            return await self.batcher.generate(request)
        if fault == "all fail":
            raise CallError("the template refused the request")
        if fault == "all crash" or (fault == "killed for memory" and self.running > 4):
            os.kill(os.getpid(), signal.SIGKILL)
        if text == CUE and (fault == "poison" or self.first_time()):
            await self.strike()
        if self.core.poll() is not None:
            raise RunError("the engine has failed: EngineDeadError")
        self.running -= 1
        return Completion(text=text[::-1])

    async def strike(self):
        match self.fault:
            case "killed" | "poison":
                os.kill(os.getpid(), signal.SIGKILL)
            case "dead core":
                self.core.kill()
                self.core.wait()
            case "hang":
                await asyncio.Event().wait()
            case "frozen":
                time.sleep(600)
            case "slow":
                for _ in range(50):
                    heartbeat.beat()
                    await asyncio.sleep(0.1)
            case "held":  # until the test has done its damage
                while not (self.folder / "go").exists():
                    await asyncio.sleep(0.05)
