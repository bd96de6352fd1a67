"""Strategies as MCP tools: serving ours, and taking in those of servers and entry points."""
