"""The agents' command lines as users type them, against stand-ins that record their arguments."""

import json
import shlex
from pathlib import Path

import pytest

from loop.events import Callbacks
from loop.optimize.proposers.command import Command

CLAUDE = '--restricted --tools "" --strict-mcp-config'
CODEX = "--disable shell_tool --disable view_image -c 'web_search=\"disabled\"' --ephemeral"
EXEC = "codex exec --skip-git-repo-check --sandbox read-only"
PROPOSAL = {"revised_prompt": "new", "rationale": "why", "edit_summary": "what"}


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("claude -p", f"claude -p {CLAUDE}"),
        (f"claude -p {CLAUDE}", f"claude -p {CLAUDE}"),
        ("claude -p --tools=Read", "claude -p --tools=Read --restricted --strict-mcp-config"),
        ("npx -y @anthropic-ai/claude-code -p", f"npx -y @anthropic-ai/claude-code -p {CLAUDE}"),
        (f"{EXEC} -", f"{EXEC} {CODEX} -"),
        ("codex -m m exec", f"codex -m m exec --skip-git-repo-check {CODEX}"),
        ("gemini", "gemini --skip-trust"),
        ("ollama run m", "ollama run m --nowordwrap"),
        ("llm -m claude", "llm -m claude"),
    ],
)
def test_a_known_agent_is_started_without_its_ways_to_leak_or_break(
    project, monkeypatch, typed, run
):
    program, *arguments = shlex.split(run)
    stand_in = Path.home() / program
    record = shlex.quote(str(project / "arguments"))
    stand_in.write_text(
        f"#!/bin/sh\nprintf '%s\\n' \"$@\" > {record}\necho '{json.dumps(PROPOSAL)}'"
    )
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.home()))
    Path("run").touch()
    command = Command.parse(f"command:{typed}")
    assert Command.parse(command.spec) == command
    assert command.answer("a row that holds @/some/path", 30, Callbacks()).prompt == "new"
    assert Path("arguments").read_text().splitlines() == arguments
