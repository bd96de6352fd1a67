"""Calls the tools of users' MCP servers for one episode, in the state of its conversation."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from offline_eval.config import HostingConfig
from offline_eval.config.servers import ServedTool, ToolServerSpec, name_of
from offline_eval.core.tools import ToolCall
from offline_eval.runner.episode.tool_results import Returned, of_server
from offline_eval.serving.tool_servers import ToolServers
from offline_eval.store.journal import CallPlace
from offline_eval.util.errors import CallError
from offline_eval.util.mcp_client import NoAnswerError, Server
from offline_eval.util.user_code import TimedOut, elsewhere


class Change(NamedTuple):
    """A call that may have changed the state of a server."""

    place: CallPlace
    tool: ServedTool
    call: ToolCall
    returned: Returned


class ServerTools:
    def __init__(
        self, servers: ToolServers, hosting: HostingConfig, on_start: Callable[[CallPlace], None]
    ) -> None:
        self._servers, self._hosting, self._on_start = servers, hosting, on_start
        self._running = AsyncExitStack()
        self._processes: dict[str, Server] = {}  # the conversation's own
        self._applied: set[CallPlace] = set()  # the changes that those have had

    async def follow(self, changes: Sequence[Change]) -> None:
        """A process cannot go back, so a conversation without one of its changes needs another."""
        if not self._applied <= {change.place for change in changes}:
            await self.aclose()

    async def call(
        self, place: CallPlace, tool: ServedTool, call: ToolCall, changes: Sequence[Change]
    ) -> Returned:
        spec = tool.server
        earlier = [change for change in changes if change.tool.server == spec]
        if spec.shared or (tool.is_read_only and not earlier):
            shared = await self._servers.shared(spec, offline=self._hosting.offline)
            return await self._ask(shared, place, tool, call)
        process = await self._process(spec)
        for change in earlier:
            if change.place not in self._applied:
                await self._repeat(process, change)
        if not tool.is_read_only:
            self._applied.add(place)
        returned = await self._ask(process, place, tool, call)
        return returned.model_copy(update={"is_change": not tool.is_read_only})

    async def aclose(self) -> None:
        self._processes.clear()
        self._applied.clear()
        await self._running.aclose()

    async def _process(self, spec: ToolServerSpec) -> Server:
        if (key := spec.model_dump_json()) not in self._processes:
            if not self._processes:
                await self._running.enter_async_context(self._servers.places)
            private = self._servers.private(spec, offline=self._hosting.offline)
            self._processes[key] = await self._running.enter_async_context(private)
        return self._processes[key]

    async def _repeat(self, process: Server, change: Change) -> None:
        self._applied.add(change.place)
        again = await self._ask(process, change.place, change.tool, change.call)
        if (again.text, again.problem) != (change.returned.text, change.returned.problem):
            raise CallError(
                f"the state of {name_of(change.tool.server)} could not be restored, as"
                f" {change.tool.name} gave another result when it was called again"
            )

    async def _ask(
        self, process: Server, place: CallPlace, tool: ServedTool, call: ToolCall
    ) -> Returned:
        seconds = self._hosting.function_seconds
        async with process.lock:
            with elsewhere(tool.name, seconds):
                self._on_start(place)
                try:
                    reply = await process.call(tool.name, call.arguments, seconds)
                except NoAnswerError:
                    raise TimedOut(f"{tool.name} took more than {seconds:g} s") from None
                except CallError as error:
                    raise CallError(f"{tool.name} gave no result: {error}") from None
        return of_server(tool.name, reply, tool.server)
