"""Sets a project up for Claude Code and Codex, and records it so that only ours is ever removed."""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.options import AnyPath, Argument, DryRun, Option
from loop.outputs import OutputError, move_file, remove_stale_drafts, scratch_folder
from loop.results import Result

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
    OPENAI_API_KEY OPENAI_BASE_URL OPENAI_CUSTOM_HEADERS OPENAI_ORG_ID OPENAI_PROJECT_ID
    SYSTEMONE_API_KEY SYSTEMONE_BASE_URL
    LOOP_CACHE_DIR LOOP_DATA_DIR LOOP_PRICES XDG_CACHE_HOME
    HF_ENDPOINT HF_HOME HF_HUB_CACHE HF_HUB_OFFLINE HF_TOKEN
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_DIR SSL_CERT_FILE
"""

Action = Literal["create", "update", "remove"]

_RECORD_FOLDER = ".agents"
RECORD_FILE = f"{_RECORD_FOLDER}/loop-replay.json"


class Setting(BaseModel):
    file: str
    keys: list[str]
    value: dict[str, Any]
    is_hook: bool = False
    """Whether the value joins the list at `keys`. Any other setting is the value there."""


def bundled_skills() -> dict[str, bytes]:
    return {
        f"{folder}/{skill.name}/SKILL.md": skill.joinpath("SKILL.md").read_bytes()
        for folder in _SKILL_FOLDERS
        for skill in sorted(files("loop.agents").joinpath("skills").iterdir(), key=str)
        if skill.is_dir()
    }


def mcp_settings(project: Path) -> list[Setting]:
    """Returns each agent's server entry, which allows only free models until the owner edits it."""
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
    """Spells a command with this interpreter, which an agent's PATH may lack.

    `-P` keeps the project's own modules from shadowing ours.
    """
    return [sys.executable, "-P", "-m", *module_and_arguments]


class ProjectDraft:
    """A project's files as they are going to be. Nothing is written until every one is ready."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self._pending: dict[Path, bytes | None] = {}

    def read(self, name: str) -> bytes | None:
        path = self.path(name)
        return self._pending[path] if path in self._pending else _on_disk(path)

    def write(self, name: str, content: bytes | None) -> None:
        """Sets a file's future content. `None` removes the file."""
        self._pending[self.path(name)] = content

    def forget(self, name: str) -> None:
        del self._pending[self.path(name)]

    def path(self, name: str) -> Path:
        path = (self.project / name).resolve()
        if not path.is_relative_to(self.project):
            raise LoopError(f"{name} leads outside {self.project}, so nothing was changed")
        return path

    @contextmanager
    def settings(self, name: str) -> Iterator[MutableMapping[str, Any]]:
        """Gives a JSON or TOML file to edit. It keeps its layout, and its bytes if unchanged."""
        is_toml = name.endswith(".toml")
        try:
            text = (self.read(name) or b"").decode("utf-8-sig")
            document = tomlkit.parse(text) if is_toml else json.loads(text.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise LoopError(f"{name} cannot be parsed, so nothing was changed: {error}") from None
        if not isinstance(document, MutableMapping):
            raise LoopError(f"{name} is not a JSON object, so nothing was changed")
        before = repr(document)
        yield document
        if repr(document) != before:
            self.write(name, (_toml if is_toml else _json)(document, text).encode())

    def changes(self) -> dict[str, Action]:
        actions: dict[str, Action] = {}
        for path, content in self._pending.items():
            if content != (present := _on_disk(path)):
                name = path.relative_to(self.project).as_posix()
                actions[name] = "create" if present is None else "update"
                if content is None:
                    actions[name] = "remove"
        return actions

    def commit(self) -> None:
        """Writes every change. If a file cannot be written, those before it are put back."""
        originals: dict[Path, bytes | None] = {}
        try:
            for path in map(self.path, self.changes()):
                original = _on_disk(path)
                self.put(path, self._pending[path])
                originals[path] = original
        except (OSError, OutputError):
            for path, original in originals.items():
                with suppress(OSError, OutputError):
                    self.put(path, original)
            raise

    def put(self, path: Path, content: bytes | None) -> None:
        """Writes a file at once, by a draft in the project's root, where later commands sweep."""
        if content is None:
            path.unlink(missing_ok=True)
            return
        with scratch_folder(self.project) as scratch:
            (scratch / path.name).write_bytes(content)
            move_file(scratch / path.name, path)


def _on_disk(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _toml(document: Any, original: str) -> str:
    return tomlkit.dumps(document).strip("\r\n") + _ending(original)


def _json(document: Any, original: str) -> str:
    indented = re.search(r'\n([ \t]+)"', original)
    indent = indented[1] if indented else None if '"' in original else "  "
    text = json.dumps(document, indent=indent, ensure_ascii=False)
    return text.replace("\n", "\r\n" if "\r\n" in original else "\n") + _ending(original)


def _ending(original: str) -> str:
    return original[len(original.rstrip()) :] if original else "\n"


class _Record(BaseModel):
    skills: dict[str, str] = {}
    """The SHA-256 of each skill's file."""
    former_skills: dict[str, str] = {}
    """The skills of the installation before, while a new one is under way."""
    settings: list[Setting] = []
    ignored: str = ""
    """The text that was added to .gitignore."""
    new_paths: list[str] = []
    new_keys: list[list[str]] = []
    """Each is a file's name, then the keys of a table or list that the file did not have."""

    def serialized(self) -> bytes:
        unused = None if self.former_skills else {"former_skills"}
        return self.model_dump_json(indent=2, exclude=unused).encode() + b"\n"


class Installation:
    """Merges our additions into a project's files, or takes them out again."""

    def __init__(self, project: Path) -> None:
        self.draft = ProjectDraft(project)
        self.kept: list[str] = []
        """The skills and settings that were left as the user has them."""
        try:
            self._record = _Record.model_validate_json(self.draft.read(RECORD_FILE) or "{}")
        except ValidationError:
            raise LoopError(f"{RECORD_FILE} cannot be parsed, so nothing was changed") from None
        self._before = self._record.model_copy(deep=True)
        self._record.skills = self._record.former_skills | self._record.skills
        self._record.former_skills = {}

    def install(self, hooks: bool) -> None:
        """Drafts the additions, and updates an older version's. Hooks that are there stay."""
        record, skills = self._record, bundled_skills()
        wanted = mcp_settings(self.draft.project)
        if hooks or any(setting.is_hook for setting in record.settings):
            wanted += hook_settings()
            self._ignore_receipts()
        for name in record.skills.keys() - skills.keys():
            self._remove_skill(name)
        for name, content in skills.items():
            self._add_skill(name, content)
        for setting in [setting for setting in record.settings if setting not in wanted]:
            self._remove_setting(setting)
        for setting in wanted:
            self._add_setting(setting)
        for name in (*self.draft.changes(), RECORD_FILE):
            self._note_new_paths(name)
        self.draft.write(RECORD_FILE, record.serialized())

    def uninstall(self) -> None:
        record = self._record
        for name in [*record.skills]:
            self._remove_skill(name)
        for setting in [*record.settings]:
            self._remove_setting(setting)
        for file, *keys in reversed(record.new_keys):
            with self.draft.settings(file) as document:
                parent = _find(document, keys[:-1])
                if keys[-1] in parent and not parent[keys[-1]]:
                    del parent[keys[-1]]
        self._stop_ignoring_receipts()
        for name in record.new_paths:
            is_file = self.draft.path(name).is_file()
            if is_file and (self.draft.read(name) or b"").strip() in (b"", b"{}"):
                self.draft.write(name, None)
        self.draft.write(RECORD_FILE, None)

    def commit(self) -> None:
        """Writes the draft. In case of a kill, the record lists a file while it exists."""
        remove_stale_drafts(self.draft.project)
        record_file = self.draft.path(RECORD_FILE)
        if self.draft.read(RECORD_FILE) is None:
            self.draft.forget(RECORD_FILE)
            self.draft.commit()
            self._remove_empty_folders()
            self.draft.put(record_file, None)
            self._remove_empty_folders()
        elif self.draft.changes():
            self.draft.put(record_file, self._record_under_way().serialized())
            self.draft.commit()

    def _record_under_way(self) -> _Record:
        """Returns a record of all that the last installation or this one may have written."""
        before, after = self._before, self._record
        dropped = [setting for setting in before.settings if setting not in after.settings]
        former = before.skills | before.former_skills
        return after.model_copy(
            update={"former_skills": former, "settings": [*dropped, *after.settings]}
        )

    def _remove_empty_folders(self) -> None:
        for name in sorted({*self._record.new_paths, _RECORD_FOLDER}, reverse=True):
            with suppress(OSError):
                self.draft.path(name).rmdir()

    def _add_skill(self, name: str, content: bytes) -> None:
        present = self.draft.read(name)
        if present in (None, content) or self._is_ours(name):
            self.draft.write(name, content)
            self._record.skills[name] = _sha256(content)
        else:
            self.kept.append(name)

    def _remove_skill(self, name: str) -> None:
        del self._record.skills[name]
        if self.draft.read(name) is None or self._is_ours(name):
            self.draft.write(name, None)
        else:
            self.kept.append(name)

    def _is_ours(self, name: str) -> bool:
        installed = (self._before.skills.get(name), self._before.former_skills.get(name))
        return _sha256(self.draft.read(name) or b"") in installed

    def _add_setting(self, setting: Setting) -> None:
        with self.draft.settings(setting.file) as document:
            if setting.is_hook:
                groups = self._make(document, setting.file, setting.keys, list)
                if HOOK_MODULE in str(groups):
                    return
                groups.append(setting.value)
            else:
                table = self._make(document, setting.file, setting.keys[:-1], dict)
                if setting.keys[-1] in table:
                    if table[setting.keys[-1]] != setting.value:
                        self._keep(setting)
                    return
                table[setting.keys[-1]] = setting.value
        if setting not in self._record.settings:
            self._record.settings.append(setting)

    def _remove_setting(self, setting: Setting) -> None:
        self._record.settings.remove(setting)
        with self.draft.settings(setting.file) as document:
            parent = _find(document, setting.keys[:-1])
            present = parent.get(setting.keys[-1])
            if setting.is_hook and isinstance(present, list):
                _remove_hook(present, setting.value["hooks"][0]["command"])
            elif present == setting.value:
                del parent[setting.keys[-1]]
            elif present not in (None, *(other.value for other in self._before.settings)):
                self._keep(setting)

    def _keep(self, setting: Setting) -> None:
        if (place := f"{'.'.join(setting.keys)} in {setting.file}") not in self.kept:
            self.kept.append(place)

    def _make(self, document: Any, file: str, keys: list[str], last_kind: type) -> Any:
        for depth, key in enumerate(keys, 1):
            kind = last_kind if depth == len(keys) else dict
            if key not in document:
                document[key] = kind()
                if [file, *keys[:depth]] not in self._record.new_keys:
                    self._record.new_keys.append([file, *keys[:depth]])
            document = document[key]
            if not isinstance(document, list if kind is list else MutableMapping):
                raise LoopError(f"{file} has an unexpected {key!r}, so nothing was changed")
        return document

    def _ignore_receipts(self) -> None:
        present = self.draft.read(".gitignore") or b""
        if IGNORED_LINE.encode() not in present.splitlines():
            line_is_open = present and not present.endswith(b"\n")
            self._record.ignored = f"\n{IGNORED_LINE}\n" if line_is_open else f"{IGNORED_LINE}\n"
            self.draft.write(".gitignore", present + self._record.ignored.encode())

    def _stop_ignoring_receipts(self) -> None:
        present, added = self.draft.read(".gitignore"), self._record.ignored.encode()
        if present and added:
            line = added if present.endswith(added) else added.lstrip()
            self.draft.write(".gitignore", b"".join(present.rsplit(line, 1)))

    def _note_new_paths(self, name: str) -> None:
        path = PurePosixPath(name)
        for each in map(str, (path, *path.parents)):
            if not self.draft.path(each).exists() and each not in self._record.new_paths:
                self._record.new_paths.append(each)


def _find(document: Any, keys: list[str]) -> MutableMapping[str, Any]:
    if not isinstance(document, MutableMapping):
        return {}
    return _find(document.get(keys[0]), keys[1:]) if keys else document


def _remove_hook(groups: list[Any], command: str) -> None:
    """Removes our hook, and keeps any that the user has put in the same group."""
    for group in [*groups]:
        hooks = _find(group, []).get("hooks") or []
        others = [hook for hook in hooks if _find(hook, []).get("command") != command]
        if others and others != hooks:
            group["hooks"] = others
        elif others != hooks:
            groups.remove(group)


def _sha256(content: bytes) -> str:
    """Hashes a skill whatever its line endings, since Git may give it those of Windows."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


@dataclass(frozen=True)
class AgentSetup(Result):
    changes: dict[str, Action]
    """What happens to each file, by its path in the project."""
    kept: list[str]
    """The skills and settings that are the user's own, or that the user has edited."""


def install(
    project: Annotated[AnyPath, Argument("The project's root.", "[DIR]")] = ".",
    *,
    hooks: Annotated[bool, Option("Add the hooks too.")] = False,
    dry_run: DryRun = False,
) -> AgentSetup:
    """Add the skills and the MCP entry, merging with the settings that are there."""
    installation = _open(project)
    installation.install(hooks)
    return _finish(installation, dry_run)


def uninstall(
    project: Annotated[AnyPath, Argument("The project's root.", "[DIR]")] = ".",
    *,
    dry_run: DryRun = False,
) -> AgentSetup:
    """Remove what `install` added, and nothing else."""
    installation = _open(project)
    installation.uninstall()
    return _finish(installation, dry_run)


def _open(project: str | os.PathLike[str]) -> Installation:
    if not Path(project).is_dir():
        raise LoopError(f"{project}: no such folder")
    return Installation(Path(project).resolve())


def _finish(installation: Installation, dry_run: bool) -> AgentSetup:
    changes = installation.draft.changes()
    if not dry_run:
        installation.commit()
    return AgentSetup(changes, installation.kept)
