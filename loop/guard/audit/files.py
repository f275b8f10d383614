"""The files that an audit reads: source and text that git does not ignore."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from loop.tables.text_files import decode

CODE_SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".java", ".go", ".rb")
_SUFFIXES = (".py", *CODE_SUFFIXES, ".txt", ".md", ".json", ".yaml", ".yml")
# The last two hold the prompts that are under test.
_SKIPPED_FOLDERS = {"node_modules", "venv", "__pycache__", "promptops", "derived-index"}


class _Rules(NamedTuple):
    folder: str
    spec: GitIgnoreSpec


def source_files(root: Path) -> Iterator[Path]:
    yield from _walk(root, root.resolve(), _rules_above(root.resolve()))


def _walk(folder: Path, real: Path, inherited: list[_Rules]) -> Iterator[Path]:
    try:
        entries = {entry.name: entry for entry in os.scandir(folder)}
    except OSError:
        return
    if "pyvenv.cfg" in entries:
        return
    rules = inherited + _read_rules(real / ".gitignore", real)
    for name, entry in sorted(entries.items()):
        if entry.is_dir(follow_symlinks=False):
            skipped = name.startswith(".") or name in _SKIPPED_FOLDERS
            if not skipped and not _is_ignored(f"{real}/{name}/", rules):
                yield from _walk(folder / name, real / name, rules)
        elif entry.is_file(follow_symlinks=False) and name.lower().endswith(_SUFFIXES):
            belongs_to_task = name == "prompt.md" and "task.toml" in entries
            if not belongs_to_task and not _is_ignored(f"{real}/{name}", rules):
                yield folder / name


def _rules_above(root: Path) -> list[_Rules]:
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    rules = _read_rules(top / ".git/info/exclude", top)
    for folder in reversed(root.parents):
        if folder.is_relative_to(top):
            rules += _read_rules(folder / ".gitignore", folder)
    # A folder that was asked for by name is read, even if git ignores it.
    return [] if _is_ignored(f"{root}/", rules) else rules


def _read_rules(file: Path, folder: Path) -> list[_Rules]:
    if not file.is_file():
        return []
    lines = decode(file.read_bytes()).text.splitlines()
    return [_Rules(f"{folder}/", GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _is_ignored(path: str, rules: list[_Rules]) -> bool:
    """The nearest .gitignore that speaks of a path decides."""
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.removeprefix(folder)).include
        if verdict is not None:
            return verdict
    return False
