"""Runs users' MCP servers, with a process for each conversation that may change one's state."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from offline_eval.config.servers import ToolServerSpec
from offline_eval.util.mcp_client import Server

MOST_CONVERSATIONS = 32  # that have processes at once, of about 70 MB each in Python


class ToolServers:
    def __init__(self) -> None:
        self.places = asyncio.Semaphore(MOST_CONVERSATIONS)
        self._starting = asyncio.Semaphore(os.cpu_count() or 1)  # or all would start too slowly
        self._shared: dict[str, Server] = {}
        self._running = AsyncExitStack()

    async def shared(self, spec: ToolServerSpec, *, offline: bool) -> Server:
        """Give the one process that serves all the calls that change nothing."""
        key = spec.model_dump_json()
        if key not in self._shared:
            self._shared[key] = server = Server(spec.to_start(offline=offline))
            await self._running.enter_async_context(server.available())
        return self._shared[key]

    @asynccontextmanager
    async def private(self, spec: ToolServerSpec, *, offline: bool) -> AsyncIterator[Server]:
        """Start a process for one conversation. The caller holds one of the `places`."""
        server = Server(spec.to_start(offline=offline))
        async with server.available():
            async with self._starting:
                await server.tools()
            yield server

    async def aclose(self) -> None:
        self._shared.clear()
        await self._running.aclose()
