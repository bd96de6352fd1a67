"""Calls a function that may be sync or async, without holding up the event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def is_async(function: Callable[..., Any]) -> bool:
    own = inspect.unwrap(function)
    return inspect.iscoroutinefunction(own) or inspect.iscoroutinefunction(type(own).__call__)


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """A sync one gets a thread of its own: in a pool, those that wait for the loop could starve
    it, and one that hangs would keep the process from ending."""
    if is_async(function):
        result = function(*arguments)
    else:
        done: Future[Any] = Future()
        done.set_running_or_notify_cancel()

        def run() -> None:
            try:
                done.set_result(function(*arguments))
            except StopIteration as error:  # a future cannot carry one
                done.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                done.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        result = await asyncio.wrap_future(done)
    return await result if inspect.isawaitable(result) else result
