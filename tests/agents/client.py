"""A synchronous MCP client that remembers all that it was sent."""

import time
from contextlib import contextmanager

import mcp
from anyio.from_thread import start_blocking_portal

from loop.agents.mcp.allowance import Allowance, Workspace
from loop.agents.mcp.server import open_server


class Agent:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client
        self.received = []

    def __call__(self, tool, **arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        self.received.append(result.model_dump_json())
        assert not result.is_error, result
        return result.structured_content

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def finish(self, started):
        deadline = time.monotonic() + 120
        while started["status"] in ("queued", "running") and time.monotonic() < deadline:
            time.sleep(0.02)
            started = self("get_run", run_id=started["run_id"])
        return started


@contextmanager
def connected(server):
    with start_blocking_portal() as portal:  # noqa: SIM117
        with portal.wrap_async_context_manager(mcp.Client(server)) as client:
            yield Agent(portal, client)


@contextmanager
def in_process(project, adapter="builtin", **allowed):
    with open_server(Workspace.open(project, "shop"), Allowance(**allowed), adapter) as server:  # noqa: SIM117
        with connected(server) as agent:
            yield agent
