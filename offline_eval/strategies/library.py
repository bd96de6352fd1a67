"""The strategies that one sweep can use: ours, installed ones, and those of its servers."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from offline_eval.config import ServerSpec
from offline_eval.strategies import STRATEGIES
from offline_eval.strategies.base import Strategy
from offline_eval.strategies.outside.tools import Output, as_strategy, installed
from offline_eval.strategies.spoken import missing_voice, spoken
from offline_eval.util.errors import CallError, InputError, unknown
from offline_eval.util.mcp_client import Server
from offline_eval.util.user_code import DEFAULT_SECONDS


class Library:
    def __init__(self, can_draw: bool, seconds: float = DEFAULT_SECONDS) -> None:
        """`seconds` is the time limit of an installed strategy."""
        self.strategies = STRATEGIES | {spoken.name: spoken}  # it is used only when named
        self.notes: list[str] = []
        self._can_draw = can_draw
        self._servers: list[Server] = []
        for strategy in installed(seconds):
            self._add(strategy, "installed")

    def lacks(self, strategy: Strategy) -> str | None:
        """Why the strategy is unavailable, or None if it can be used."""
        if strategy.speaks:
            return missing_voice()
        return "it needs --image-model" if strategy.scene and not self._can_draw else None

    def choose(self, names: Sequence[str] | None, usual: Sequence[Strategy]) -> list[Strategy]:
        """The named strategies. By default, the available `usual` ones and all external ones."""
        if names is None:
            outside = (strategy for strategy in self.strategies.values() if strategy.outside)
            return [strategy for strategy in (*usual, *outside) if not self.lacks(strategy)]
        for name in names:
            if name not in self.strategies:
                raise InputError(unknown("strategy", name, self.strategies))
            if why := self.lacks(self.strategies[name]):
                raise InputError(f"the strategy {name} is unavailable: {why}")
        return [self.strategies[name] for name in dict.fromkeys(names)]

    async def add_server(self, spec: ServerSpec, name: str, *, offline: bool) -> None:
        server, before = Server(spec.to_start(offline=offline)), len(self.strategies)
        try:
            async with server.available():
                tools = await server.tools()
        except CallError as error:
            raise InputError(f"{name} ({' '.join(spec.command)}) gave no tools: {error}") from None
        problems = []
        for tool in tools:
            call = partial(_call, server, tool.name, spec.timeout)
            try:
                self._add(
                    as_strategy(tool.name, tool.description or "", tool.input_schema, call), name
                )
            except (ValueError, TypeError, AttributeError) as error:
                problems.append(f"the tool {tool.name[:64]!r} of {name} is left out: {error}")
        if len(self.strategies) == before:
            raise InputError("\n".join([f"{name} has no tool that can be a strategy", *problems]))
        self.notes += problems
        self._servers.append(server)

    @asynccontextmanager
    async def available(self) -> AsyncIterator[None]:
        """A context inside which the MCP servers' strategies can run."""
        async with AsyncExitStack() as stack:
            for server in self._servers:
                await stack.enter_async_context(server.available())
            yield

    def _add(self, strategy: Strategy, origin: str) -> None:
        """Register a strategy. If its name is taken, prefix it with its origin."""
        name = strategy.name
        while name in self.strategies:
            name = f"{origin}.{name}"
        self.strategies[name] = replace(strategy, name=name)


async def _call(server: Server, tool: str, seconds: float, arguments: dict[str, Any]) -> Output:
    reply = await server.call(tool, arguments, seconds)
    if reply.result.is_error:
        raise CallError(f"the tool failed: {reply.text[:300]}")
    return Output(reply.text, reply.images, reply.result.structured_content)
