import asyncio
import contextvars
import itertools
import sys
import threading
import time
from contextlib import suppress

import pytest

from offline_eval.util import user_code
from offline_eval.util.user_code import Crashed, TimedOut, limits

LIMIT = 0.2
AMPLE = 30


@pytest.fixture
def call(request):
    """Under a name of this test's own, because the tests share a loop."""
    return lambda function, seconds=AMPLE, name="f": user_code.call(
        f"{request.node.name} {name}", function, seconds
    )


@pytest.fixture
def gate():
    """Waiting for it is native code, which nothing can interrupt."""
    yield (event := threading.Event())
    event.set()


def together(*calls):
    return asyncio.gather(*calls, return_exceptions=True)


async def until(condition):
    async with asyncio.timeout(AMPLE):
        while not condition():
            await asyncio.sleep(0.01)


async def answer():
    await asyncio.sleep(0)
    return 42


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (KeyError("a"), "KeyError: 'a'"),
        (SystemExit(3), "SystemExit: 3"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (asyncio.CancelledError(), "CancelledError"),
        (GeneratorExit(), "GeneratorExit"),
        (TimeoutError(), "TimeoutError"),
        (BaseExceptionGroup("many", [ExceptionGroup("more", [OSError("x")])]), "OSError: x"),
        (UnprintableError(), "UnprintableError"),
        (ValueError("\ud83d" + "x" * 10**6), "ValueError: ?xxx"),
    ],
)
async def test_whatever_a_function_raises_is_a_crash(call, error, shown, is_async):
    def fail():
        raise error

    async def fail_later():
        await asyncio.sleep(0)
        fail()

    with pytest.raises(Crashed) as caught:
        await call(fail_later if is_async else fail)

    assert caught.value.error is error
    assert f" f raised {shown}" in str(caught.value)
    assert len(str(caught.value).encode()) < 600
    assert await call(answer) == 42


async def test_a_crash_gives_the_users_line_and_not_a_librarys(call):
    def fail():
        return next(iter(asyncio.Queue().get_nowait()))

    with pytest.raises(
        Crashed, match=rf"test_user_code.py, line {fail.__code__.co_firstlineno + 1}"
    ):
        await call(fail)
    with pytest.raises(Crashed, match="StopIteration"):
        await call(lambda: next(iter(())))


async def test_a_task_that_exits_does_not_end_the_loop(call):
    async def leave():
        sys.exit(1)

    async def start_one():
        await asyncio.create_task(leave())

    with pytest.raises(Crashed, match="SystemExit"):
        await call(start_one)
    assert await call(answer) == 42


async def test_async_functions_share_one_loop_and_see_the_callers_context(call):
    async def where():
        return asyncio.get_running_loop(), variable.get()

    (variable := contextvars.ContextVar("variable")).set(7)

    assert await call(where, name="a") == await call(where, name="b")
    assert await call(variable.get) == 7


@pytest.mark.parametrize("kind", ["spins", "polls", "awaits", "spins_async", "spins_in_a_task"])
async def test_a_function_that_hangs_is_named_and_stopped(call, kind, caplog):
    ended = threading.Event()

    def spins(pause=lambda: None):
        try:
            while True:
                with suppress(Exception):
                    pause()
        finally:
            ended.set()

    async def awaits():
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async def spins_async():
        spins()

    async def spins_in_a_task():
        await asyncio.create_task(spins_async())

    function = {**locals(), "polls": lambda: spins(lambda: time.sleep(0.01))}[kind]
    wanted = r" f took more than 0.2 s \(test_user_code.py, line \d+\): .* --function-seconds"
    with pytest.raises(TimedOut, match=wanted) as caught:
        await call(function, LIMIT)

    assert str(caught.value) in caplog.text
    await until(ended.is_set)
    assert await call(answer) == 42


async def test_one_that_swallows_its_cancellation_is_left_behind(call, gate):
    async def stubborn():
        while not gate.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)

    with pytest.raises(TimedOut):
        await call(stubborn, LIMIT)


async def test_calls_that_queue_behind_a_blocked_loop_are_not_blamed(call, gate):
    blocked = threading.Event()

    async def blocks():
        blocked.set()
        gate.wait()

    first = asyncio.ensure_future(call(blocks, 1.5, "blocker"))
    await until(blocked.is_set)
    hung, *others = await together(first, call(answer, 0.5), call(answer, 0.5, "blocker"))

    assert isinstance(hung, TimedOut)
    assert others == [42, 42]


async def test_a_call_that_a_blocked_loop_strands_names_the_blocker(call, gate):
    started = threading.Event()

    async def innocent():
        started.set()
        await asyncio.sleep(AMPLE)

    async def blocks():
        gate.wait()

    first = asyncio.ensure_future(call(innocent, 1))
    await until(started.is_set)
    stranded, _ = await together(first, call(blocks, LIMIT, "blocker"))

    assert "blocker blocked the event loop" in str(stranded)


async def test_the_wait_for_a_lock_that_earlier_calls_hold_does_not_count(call):
    lock = threading.Lock()

    def in_turn():
        with lock:
            time.sleep(0.03)
        return 42

    assert await together(*(call(in_turn, 0.6) for _ in range(40))) == [42] * 40


async def test_one_that_always_hangs_is_soon_skipped_and_can_recover(call, gate, caplog):
    made = itertools.count()

    def hangs():
        next(made)
        return gate.wait()

    failures = [(await together(call(hangs, 0.02)))[0] for _ in range(1000)]

    assert all(isinstance(failure, TimedOut) for failure in failures)
    assert next(made) == 5 + len([8, 16, 32, 64, 128, 256, 512])
    assert caplog.text.count("are now skipped") == 1
    gate.set()
    assert [(await together(call(hangs)))[0] for _ in range(30)][-7:] == [True] * 7


@pytest.mark.parametrize("is_async", [False, True])
async def test_many_calls_that_spin_leave_none_spinning(call, is_async, caplog):
    spinning = set()

    def spins():
        try:
            spinning.add(mark := object())
            while True:
                time.time()
        finally:
            spinning.discard(mark)

    async def spins_async():
        spins()

    failures = await together(*(call(spins_async if is_async else spins, 0.1) for _ in range(200)))

    assert all(isinstance(failure, TimedOut) for failure in failures)
    await until(lambda: not spinning)
    assert "Traceback" not in caplog.text


async def test_one_that_hangs_now_and_then_is_never_skipped(call, gate):
    for _ in range(2):
        found = await together(*(call(f, 0.5) for f in [gate.wait, answer] * 8))

        assert found[1::2] == [42] * 8


async def test_a_slow_call_is_named_before_its_limit(call, gate, caplog, monkeypatch):
    monkeypatch.setattr(limits, "NOTICE_SECONDS", 0.1)
    waiting = asyncio.ensure_future(call(gate.wait, 10))

    await until(lambda: " f has run for 0.1 s" in caplog.text)
    gate.set()
    assert await waiting is True


async def test_a_real_cancellation_passes_at_once_and_a_spinner_still_ends(call):
    started, ended = threading.Event(), threading.Event()

    def spins():
        try:
            while True:
                started.set()
        finally:
            ended.set()

    waiting = asyncio.ensure_future(call(spins, 1))
    await until(started.is_set)
    waiting.cancel()

    with pytest.raises(asyncio.CancelledError):
        await waiting
    assert not ended.is_set()
    await until(ended.is_set)
