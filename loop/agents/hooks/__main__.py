"""Reads a hook event from stdin, and answers in the JSON that both agents read."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from loop.waiting import project_root, waiting_runs

Reply = dict[str, Any] | None

_SECRETS = {
    "an API key": r"\bsk-(?=[\w-]*[A-Z0-9]|[a-z]{20})[\w-]{20,}",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,})",
    "a Slack token": r"\bxox[abeoprs]-[A-Za-z0-9-]{10,}",
    "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY",
}
_EVAL_WORDS = r"(?i)\b(?:evals?|evaluat(?:or|ion)s?|promptops|baselines?|scorecards?|prompt spec)\b"
_REMINDER = (
    "This project tests its prompts with loop-replay; the loop-* skills say how. After changing "
    "a file in promptops/, run `loop validate`. Report only verdicts that a command printed."
)


class HookEvent(NamedTuple):
    name: str
    fields: dict[str, Any]
    cwd: Path
    root: Path


def answer(fields: dict[str, Any]) -> Reply:
    handlers: dict[str, Callable[[HookEvent], Reply]] = {
        "SessionStart": _session_start,
        "UserPromptSubmit": _user_prompt,
        "PreToolUse": _before_tool,
        "PostToolUse": _after_tool,
        "Stop": _stop,
    }
    name, cwd = fields["hook_event_name"], Path(fields.get("cwd") or "").absolute()
    return handlers[name](HookEvent(name, fields, cwd, _root(cwd))) if name in handlers else None


def _root(cwd: Path) -> Path:
    return Path(os.environ.get("CLAUDE_PROJECT_DIR") or project_root(cwd))


def _session_start(event: HookEvent) -> Reply:
    from loop.agents.hooks.changes import ChangeTracker

    ChangeTracker(event.root, event.fields.get("session_id")).save()
    return _context(event, _REMINDER)


def _user_prompt(event: HookEvent) -> Reply:
    prompt = event.fields["prompt"]
    for kind, pattern in _SECRETS.items():
        if re.search(pattern, prompt):
            return _block(f"This message seems to hold {kind}. Take it out and send it again.")
    return _context(event, _REMINDER) if re.search(_EVAL_WORDS, prompt) else None


def _before_tool(event: HookEvent) -> Reply:
    from loop.agents.hooks import guards

    tool, given = event.fields.get("tool_name"), event.fields["tool_input"]
    runs = waiting_runs(event.cwd, event.root)
    if tool == "Bash":
        commands = guards.parse(given["command"], event.cwd)
        reason = guards.danger_in_commands(commands, event.root)
        reason = reason or guards.withheld_by_commands(commands, runs)
    else:
        reason = guards.withheld_by_file_tool(tool, given, event.cwd, runs)
        if tool == "Read":
            reason = reason or guards.danger_in_path(given["file_path"])
    if reason is None:
        return None
    return _specific(event, permissionDecision="deny", permissionDecisionReason=reason)


def _after_tool(event: HookEvent) -> Reply:
    from loop.agents.hooks.changes import ChangeTracker

    tracker = ChangeTracker(event.root, event.fields.get("session_id"))
    faults = tracker.check(tracker.changed(), event.name)
    if faults.errors:
        return _block(_listing("These promptops files are invalid. Fix them:", faults.errors))
    return (
        _context(event, _listing("These may need fixing too:", faults.warnings))
        if faults.warnings
        else None
    )


def _stop(event: HookEvent) -> Reply:
    from loop.agents.hooks.changes import ChangeTracker

    if event.fields.get("stop_hook_active"):
        return None
    tracker = ChangeTracker(event.root, event.fields.get("session_id"))
    errors = tracker.check(tracker.uncommitted(), event.name).errors
    return _block(_listing("Fix these promptops files first:", errors)) if errors else None


def _listing(heading: str, faults: list[str]) -> str:
    return "\n".join([heading, *faults[:10]])


def _block(reason: str) -> Reply:
    return {"decision": "block", "reason": reason}


def _context(event: HookEvent, text: str) -> Reply:
    return _specific(event, additionalContext=text)


def _specific(event: HookEvent, **fields: str) -> Reply:
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}


def main() -> None:
    """Answers one event. A failure of the hook itself never blocks the user."""
    try:
        if reply := answer(json.loads(sys.stdin.buffer.read())):
            print(json.dumps(reply))
    except Exception as error:
        # The message could quote the event, which may hold a secret.
        print(f"loop's hook was skipped ({type(error).__name__})", file=sys.stderr)


if __name__ == "__main__":
    main()
