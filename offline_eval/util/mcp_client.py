"""Calls an MCP server over stdio, and starts it again after it hangs or dies."""

import asyncio
import base64
import logging
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

from offline_eval.util.errors import CallError, describe, first_of

if TYPE_CHECKING:
    from mcp.types import CallToolResult, Tool

T = TypeVar("T")
START_SECONDS = 60
_SHORTEST_HIDDEN = 6  # characters of a variable, as "1" or "true" is no credential
_MOST_PAGES = 100
_LOG_TAIL = 2**18  # bytes
_EXCEPTION = re.compile(r"^\s*([\w.]*(?:Error|Exception)\b[^\n:]*: .*)", re.MULTILINE)
_UNWRAPPED = {"COLUMNS": "1000"}  # or a server's logger would break an error over several lines


class Command(NamedTuple):
    words: Sequence[str]
    folder: str | None
    env: Mapping[str, str]
    start_seconds: float = START_SECONDS


class Reply(NamedTuple):
    result: "CallToolResult"
    log: str  # what the server logged during a call that ended in an error

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.result.content if block.type == "text")

    @property
    def images(self) -> list[bytes]:
        blocks = (block for block in self.result.content if block.type == "image")
        try:
            return [base64.b64decode(block.data, validate=True) for block in blocks]
        except ValueError:
            raise CallError("the tool gave an image that is not Base64") from None


class NoAnswerError(CallError):
    """The server had started, and then did not answer in time."""


class _Job(NamedTuple):
    request: Callable[[Any, IO[bytes]], Awaitable[Any]]  # takes the client and the server's log
    seconds: float
    answer: asyncio.Future[Any]


class Server:
    """It gets one call at a time, so that a crash fails only that call.

    The first call starts the process, which one task owns, as the SDK requires.
    """

    def __init__(self, command: Command) -> None:
        self._command = command
        self.lock = asyncio.Lock()  # for callers that must know when their call begins
        self._jobs = asyncio.Queue[_Job]()

    @asynccontextmanager
    async def available(self) -> AsyncIterator[None]:
        """Its process ends with the context."""
        self._jobs = asyncio.Queue()
        owner = asyncio.create_task(self._serve())
        try:
            yield
        finally:
            owner.cancel()
            await asyncio.wait([owner])

    async def tools(self) -> list["Tool"]:
        async def every_page(client: Any, _: IO[bytes]) -> list["Tool"]:
            tools, cursor = [], None
            for _page in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
            return tools

        return await self._submit(every_page, self._command.start_seconds)

    async def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> Reply:
        async def request(client: Any, log: IO[bytes]) -> Reply:
            from mcp.shared.exceptions import ConnectionClosedError, MCPError
            from mcp.types import CallToolResult, TextContent

            before = _size(log)
            try:
                result = await client.call_tool(tool, arguments)
            except ConnectionClosedError:
                raise
            except MCPError as error:  # the server is alive, and gave it as its answer
                result = CallToolResult(content=[TextContent(text=str(error))], is_error=True)
            return Reply(result, self._read(log, since=before) if result.is_error else "")

        return await self._submit(request, seconds)

    async def _submit(self, request: Callable[[Any, IO[bytes]], Awaitable[T]], seconds: float) -> T:
        answer = asyncio.Future[T]()
        self._jobs.put_nowait(_Job(request, seconds, answer))
        return await answer

    async def _serve(self) -> None:
        from offline_eval.util.reaper import reaping  # a deployed filter does without psutil

        while True:
            job, has_started = await self._jobs.get(), False
            with tempfile.TemporaryFile() as log, reaping() as mark:
                try:
                    async with (
                        asyncio.timeout(self._command.start_seconds) as limit,
                        self._client(log, mark) as client,
                    ):
                        has_started = True
                        while True:
                            limit.reschedule(asyncio.get_running_loop().time() + job.seconds)
                            result = await job.request(client, log)
                            limit.reschedule(None)
                            with suppress(asyncio.InvalidStateError):  # the caller has gone
                                job.answer.set_result(result)
                            job = await self._jobs.get()
                except Exception as error:
                    with suppress(asyncio.InvalidStateError):
                        job.answer.set_exception(self._failure(first_of(error), log, has_started))
            if (task := asyncio.current_task()) and task.cancelling():
                return

    def _client(self, log: IO[bytes], mark: Mapping[str, str]) -> Any:
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client

        # The SDK would log a server's rubbish to the terminal, escape codes and all.
        logging.getLogger("mcp").setLevel(logging.CRITICAL)
        program, *arguments = self._command.words
        parameters = StdioServerParameters(
            command=sys.executable if program == "python" else program,
            args=arguments,
            env={**_UNWRAPPED, **self._command.env, **mark},
            cwd=self._command.folder,
            encoding_error_handler="replace",
        )
        return Client(stdio_client(parameters, log))  # type: ignore[arg-type]

    def _failure(self, error: BaseException, log: IO[bytes], has_started: bool) -> CallError:
        if isinstance(error, TimeoutError) and has_started:
            return NoAnswerError("the server did not answer in time")
        what = f"failed: {hidden(describe(error), self._command.env)[:200]}"
        if isinstance(error, TimeoutError):
            what = f"did not start within {self._command.start_seconds:g} s, or is not on stdio"
        logged = error_in(self._read(log))
        return CallError(f"the server {what}" + (f"; it said: {logged}" if logged else ""))

    def _read(self, log: IO[bytes], since: int = 0) -> str:
        start = max(since, _size(log) - _LOG_TAIL)
        text = os.pread(log.fileno(), _LOG_TAIL, start).decode(errors="replace")
        return hidden(text, self._command.env)


def _size(log: IO[bytes]) -> int:
    return os.fstat(log.fileno()).st_size


def hidden(text: str, env: Mapping[str, str]) -> str:
    """With a variable's name in place of its value, which may be a credential."""
    for name, value in sorted(env.items(), key=lambda item: -len(item[1])):
        text = text.replace(value, f"${name}") if len(value) >= _SHORTEST_HIDDEN else text
    return text


def error_in(log: str) -> str:
    """The first exception, which caused any others, or else the last line."""
    exception = _EXCEPTION.search(log)
    return (exception[1] if exception else log.strip().rpartition("\n")[2]).strip()[:200]
