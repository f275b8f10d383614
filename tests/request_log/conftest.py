import socket

import pytest

from loop.request_log import commands

_CLIENT_VARIABLES = (
    "APASTRA_CONFIG_DIR CLAUDE_CONFIG_DIR CODEX_HOME OPENCODE_CONFIG OPENCODE_CONFIG_CONTENT "
    "PI_CODING_AGENT_DIR XDG_CONFIG_HOME"
)
NOWHERE = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in _CLIENT_VARIABLES.split():
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def opt_in(tmp_path):
    def configure(upstream=NOWHERE, adapters=("generic",), **changes):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        commands.configure(
            **{"adapters": [*adapters], "save_dir": tmp_path / "kept", "bind_port": port} | changes,
            upstreams={"openai": upstream, "anthropic": upstream},
        )
        return tmp_path / "kept"

    return configure
