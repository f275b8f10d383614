"""What an installation adds to a project, for Claude Code and for Codex."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel

HOOK_MODULE = "loop.agents.hooks"
IGNORED_LINE = "promptops/runs/hook-validations/"
_SKILL_FOLDERS = (".claude/skills", ".agents/skills")
# Each event's timeout in seconds, and its matcher for Claude Code and for Codex.
_HOOKS = {
    "SessionStart": (10, "startup|resume|clear|compact", "startup|resume|clear"),
    "UserPromptSubmit": (10, None, None),
    "PreToolUse": (10, "Bash|Read|Grep|Edit|MultiEdit", "Bash"),
    "PostToolUse": (60, "Bash|Edit|MultiEdit|Write", "Bash|apply_patch"),
    "Stop": (60, None, None),
}
_HOOK_FILES = (".claude/settings.json", ".codex/hooks.json")
# Codex passes a server only the variables that its entry lists.
_SERVER_VARIABLES = """
    ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL ANTHROPIC_CUSTOM_HEADERS
    OPENAI_API_KEY OPENAI_BASE_URL OPENAI_ORG_ID OPENAI_PROJECT_ID
    SYSTEMONE_API_KEY SYSTEMONE_BASE_URL
    LOOP_CACHE_DIR LOOP_DATA_DIR LOOP_PRICES XDG_CACHE_HOME
    HF_ENDPOINT HF_HOME HF_HUB_CACHE HF_HUB_OFFLINE HF_TOKEN
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_DIR SSL_CERT_FILE
"""


class Setting(BaseModel):
    file: str
    keys: list[str]
    value: dict[str, Any]
    is_hook: bool = False
    """A hook joins the list at `keys`. Any other setting is the value there."""


def skills() -> dict[str, bytes]:
    return {
        f"{folder}/{skill.name}/SKILL.md": skill.joinpath("SKILL.md").read_bytes()
        for folder in _SKILL_FOLDERS
        for skill in sorted(files("loop.agents").joinpath("skills").iterdir(), key=str)
        if skill.is_dir()
    }


def mcp_settings(project: Path) -> list[Setting]:
    """Only free models, until the owner names others."""
    options = ["--workspace", str(project), "--adapter", "builtin", "--model", "local"]
    program, *arguments = _python("loop", "mcp", *options)
    server = {"command": program, "args": arguments}
    in_codex = server | {"env_vars": _SERVER_VARIABLES.split()}
    return [
        Setting(file=".mcp.json", keys=["mcpServers", "loop"], value=server),
        Setting(file=".codex/config.toml", keys=["mcp_servers", "loop"], value=in_codex),
    ]


def hook_settings() -> list[Setting]:
    settings = []
    for event, (timeout, *matchers) in _HOOKS.items():
        hook = {"type": "command", "command": shlex.join(_python(HOOK_MODULE)), "timeout": timeout}
        for file, matcher in zip(_HOOK_FILES, matchers, strict=True):
            group = {"matcher": matcher, "hooks": [hook]} if matcher else {"hooks": [hook]}
            settings.append(Setting(file=file, keys=["hooks", event], value=group, is_hook=True))
    return settings


def _python(*module_and_arguments: str) -> list[str]:
    """An agent's PATH may lack this environment. -P keeps the project's own modules out."""
    return [sys.executable, "-P", "-m", *module_and_arguments]
