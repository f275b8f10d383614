"""Time for a hook to answer each event when nothing changed, start-up included."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median

import loop
from benchmarks.installed import as_installed

TARGET_MS = 150
_REPEATS = 11
_TOOL = {"tool_name": "Bash", "tool_input": {"command": "grep -n refund README.md | head"}}
_EVENTS: dict[str, Mapping[str, object]] = {
    "SessionStart": {"source": "startup"},
    "UserPromptSubmit": {"prompt": "Add an eval for refunds"},
    "PreToolUse": _TOOL,
    "PostToolUse": _TOOL,
    "Stop": {"stop_hook_active": False},
}


def answer_ms(event: str, project: Path, environment: dict[str, str]) -> float:
    fields = {"hook_event_name": event, "session_id": "benchmark", "cwd": str(project)}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-P", "-m", "loop.agents.hooks"],
        input=json.dumps({**fields, **_EVENTS[event]}).encode(),
        env=environment | {"CLAUDE_PROJECT_DIR": str(project)},
        capture_output=True,
    )
    assert not done.stderr, done.stderr
    return (time.perf_counter() - started) * 1000


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        project, environment = Path(scratch, "project"), as_installed(scratch)
        subprocess.run(["git", "init", "-q", project], check=True)
        loop.scaffold(project)
        medians = []
        for event in _EVENTS:
            _first, *times = (answer_ms(event, project, environment) for _ in range(_REPEATS + 1))
            medians.append(median(times))
            print(f"The {event} hook: {medians[-1]:.0f} ms (target: within {TARGET_MS} ms)")
    return 0 if max(medians) <= TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())
