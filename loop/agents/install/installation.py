"""Merges the additions into a project, and records them so that only they are ever removed."""

import hashlib
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ValidationError

from loop.agents.install import additions
from loop.agents.install.additions import HOOK_MODULE, IGNORED_LINE, Setting
from loop.agents.install.draft import ProjectDraft
from loop.errors import LoopError
from loop.outputs import remove_stale_drafts

_RECORD_FOLDER = ".agents"
RECORD_FILE = f"{_RECORD_FOLDER}/loop-replay.json"


class _Record(BaseModel):
    skills: dict[str, str] = {}
    """Each file's SHA-256."""
    former_skills: dict[str, str] = {}
    """While an installation is under way, those of the one before."""
    settings: list[Setting] = []
    ignored: str = ""
    """The text that was added to .gitignore."""
    new_paths: list[str] = []
    new_keys: list[list[str]] = []
    """A file's name, then the keys of a table or list that it did not have."""

    def serialized(self) -> bytes:
        unused = None if self.former_skills else {"former_skills"}
        return self.model_dump_json(indent=2, exclude=unused).encode() + b"\n"


class Installation:
    def __init__(self, project: Path) -> None:
        self.draft = ProjectDraft(project)
        self.kept: list[str] = []
        """What was left as the user has it."""
        try:
            self._record = _Record.model_validate_json(self.draft.read(RECORD_FILE) or "{}")
        except ValidationError:
            raise LoopError(f"{RECORD_FILE} cannot be parsed, so nothing was changed") from None
        self._before = self._record.model_copy(deep=True)
        self._record.skills = self._record.former_skills | self._record.skills
        self._record.former_skills = {}

    def install(self, hooks: bool) -> None:
        """Hooks that are there stay. What an older version added is brought up to date."""
        record, skills = self._record, additions.skills()
        wanted = additions.mcp_settings(self.draft.project)
        if hooks or any(setting.is_hook for setting in record.settings):
            wanted += additions.hook_settings()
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
        """The record lists a file before it is written and until it is gone, in case of a kill."""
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
        """Of all that the last installation or this one may have written."""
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
    """The user may have put a hook of their own in the same group."""
    for group in [*groups]:
        hooks = _find(group, []).get("hooks") or []
        others = [hook for hook in hooks if _find(hook, []).get("command") != command]
        if others and others != hooks:
            group["hooks"] = others
        elif others != hooks:
            groups.remove(group)


def _sha256(content: bytes) -> str:
    """Git may check a skill out with Windows line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
