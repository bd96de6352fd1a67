"""Calls an MCP server over stdio, and starts it again after it hangs or dies."""

import asyncio
import base64
import logging
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

from offline_eval.config import ServerSpec
from offline_eval.strategies.outside.tools import Output
from offline_eval.util.errors import CallError, describe
from offline_eval.util.reaper import reaping

_STARTING_SECONDS = 60
_MOST_PAGES = 100

_Job = tuple[Callable[[Any], Awaitable[Any]], asyncio.Future[Any]]


class Server:
    """An MCP server. It gets one call at a time, so that a crash fails only that call."""

    def __init__(self, spec: ServerSpec, env: Mapping[str, str]) -> None:
        self._spec, self._env = spec, env
        self._jobs: asyncio.Queue[_Job] | None = None

    @asynccontextmanager
    async def available(self) -> AsyncIterator[None]:
        """Accept calls. The first starts the process, which one task owns, as the SDK requires."""
        self._jobs = asyncio.Queue()
        owner = asyncio.create_task(self._serve(self._jobs))
        try:
            yield
        finally:
            owner.cancel()
            await asyncio.wait([owner])

    async def tools(self) -> list[Any]:
        async def every_page(client: Any) -> list[Any]:
            found, cursor = [], None
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                found += page.tools
                if not (cursor := page.next_cursor):
                    break
            return found

        tools: list[Any] = await self._submit(every_page)
        return tools

    async def call(self, tool: str, arguments: dict[str, Any]) -> Output:
        result = await self._submit(lambda client: client.call_tool(tool, arguments))
        text = "\n".join(block.text for block in result.content if block.type == "text")
        if result.is_error:
            raise CallError(f"the tool failed: {text[:300]}")
        try:
            blocks = (block for block in result.content if block.type == "image")
            images = [base64.b64decode(block.data, validate=True) for block in blocks]
        except ValueError:
            raise CallError("the tool gave an image that is not Base64") from None
        return Output(text, images, result.structured_content)

    async def _submit(self, request: Callable[[Any], Awaitable[Any]]) -> Any:
        assert self._jobs is not None
        self._jobs.put_nowait((request, answer := asyncio.get_running_loop().create_future()))
        return await answer

    async def _serve(self, jobs: asyncio.Queue[_Job]) -> None:
        while True:
            request, answer = await jobs.get()
            with tempfile.TemporaryFile("w+", errors="replace") as log, reaping() as mark:
                try:
                    async with (
                        asyncio.timeout(_STARTING_SECONDS) as limit,
                        self._client(log, mark) as client,
                    ):
                        while True:
                            limit.reschedule(asyncio.get_running_loop().time() + self._spec.timeout)
                            result = await request(client)
                            limit.reschedule(None)
                            with suppress(asyncio.InvalidStateError):  # the caller has gone
                                answer.set_result(result)
                            request, answer = await jobs.get()
                except Exception as error:
                    with suppress(asyncio.InvalidStateError):
                        answer.set_exception(CallError(self._failure(error, log)))
            if (task := asyncio.current_task()) and task.cancelling():
                return

    def _client(self, log: IO[str], mark: Mapping[str, str]) -> Any:
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client

        # The SDK would log a server's rubbish to the terminal, escape codes and all.
        logging.getLogger("mcp").setLevel(logging.CRITICAL)
        program, *arguments = self._spec.command
        parameters = StdioServerParameters(
            command=sys.executable if program == "python" else program,
            args=arguments,
            env={**self._env, **self._spec.env, **mark},
            cwd=self._spec.folder,
            encoding_error_handler="replace",
        )
        return Client(stdio_client(parameters, log))  # type: ignore[arg-type]

    def _failure(self, error: BaseException, log: IO[str]) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return "the server did not answer in time"
        log.seek(0)
        lines = log.read().strip().splitlines()
        said = f"; it said: {lines[-1][:200]}" if lines else ""
        return f"the server failed: {describe(error)[:200]}{said}"
