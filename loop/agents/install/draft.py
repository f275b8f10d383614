"""A project's files as they are going to be. Nothing is written until every one is ready."""

import json
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import tomlkit

from loop.errors import LoopError
from loop.outputs import OutputError, move_file, scratch_folder

Action = Literal["create", "update", "remove"]


class ProjectDraft:
    def __init__(self, project: Path) -> None:
        self.project = project
        self._pending: dict[Path, bytes | None] = {}

    def read(self, name: str) -> bytes | None:
        path = self.path(name)
        return self._pending[path] if path in self._pending else _on_disk(path)

    def write(self, name: str, content: bytes | None) -> None:
        """`None` removes the file."""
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
        """A JSON or TOML file to edit. It keeps its layout, and its bytes if it is not changed."""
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
        """If a file cannot be written, those before it are put back."""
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
        """At once. Every draft is in the project's root, where the next command sweeps it up."""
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
