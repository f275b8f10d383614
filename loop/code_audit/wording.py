"""Lists the files that an audit reads, and finds the text in them that reads like a prompt."""

import ast
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pathspec import GitIgnoreSpec

from loop.code_audit.modules import Lines, Module, dotted_name, literal_text
from loop.tables.text_files import decode

Evidence = Literal["sdk_call", "wording"]
_SNIPPET_CHARS = 100
_CLASSIFIES = re.compile(r"classif|categori|\blabel|\btriage|\bsentiment|\bone of\b", re.IGNORECASE)
_INIT = "loop init DATA --text COLUMN --label COLUMN --prompt"

CODE_SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".java", ".go", ".rb")
_SUFFIXES = (".py", *CODE_SUFFIXES, ".txt", ".md", ".json", ".yaml", ".yml")
# The last two hold the prompts that are under test.
_SKIPPED_FOLDERS = {"node_modules", "venv", "__pycache__", "promptops", "derived-index"}

# This is searched for in lower-cased text, which is many times faster than ignoring case.
_OPENING = re.compile(
    r"you are (?:an?|the)\b|act as an?\b|translate th(?:is|e following)|your (?:task|job) is to"
    r"|summari[sz]e the following|classify th(?:is|e following)"
)
# Plain substrings are found faster still, and each opening has one of these.
_OPENING_HINTS = (
    "you are ", "act as a", "translate th", " is to", "e the following", "classify th",
)  # fmt: skip
_ROLE_HINTS = ('"system"', "'system'")
_NAME_HINTS = ("prompt", "instruction", "system_m", "systemm")
# "If you are a developer" and "it can act as a proxy" are prose.
_MID_SENTENCE = re.compile(r"(?<!\\n)(?<!please)(?<!you to)(?<!you will)(?<=[a-z]) $")
_SPEAKS_TO_A_MODEL = re.compile(
    r"assistant|\bai\b|bot\b|agent|model|expert|classif|translat|summar|review|judge|analyst"
    r"|helpful|tutor|editor|writer|instruct|respond|reply|answer|output|json|your (?:task|job)"
    r"|act as|\{"
)
_PROMPT_NAME = re.compile("|".join(_NAME_HINTS))
_ASSIGNED_PROMPT = re.compile(
    f"(?:{_PROMPT_NAME.pattern})" + r"\w*(?:: *[\w\[\]]+)? *= *[\w.]*[\"'({\[]"
)
_NAMED_LITERAL = re.compile(
    r"""(?:system(?:_?prompt)?["']?\s*[:=]|role["']?:\s*["']system["'],\s*["']?content["']?:)"""
    r"""\s*["'`](?=(?:[^\s"'`]+\s+){3})"""
)
_COMMENT = re.compile(r"\s*(?://|/\*|\*|#)")
_FOR_PEOPLE = re.compile(
    r"(?:^|\.)(?:print|input|echo|debug|info|warn|warning|error|exception|critical|confirm|prompt"
    r"|add_argument|option|Option|Argument|_|gettext|\w*Error|\w*Exception)$"
)
_NAMED_PROMPT_WORDS = 6
_CONTEXT_CHARS = 400


class PromptSighting(NamedTuple):
    path: Path
    line: int
    text: str
    evidence: Evidence


@dataclass(frozen=True)
class Finding:
    """A prompt that was found, and the command that brings it under test."""

    file: str
    line: int
    snippet: str
    evidence: Evidence
    """It is `sdk_call` if the text reaches an SDK, and `wording` if it only reads like a prompt."""
    command: str
    advice: str
    versioned: bool = False


def describe(sighting: PromptSighting, root: Path) -> Finding:
    if not _CLASSIFIES.search(sighting.text):
        command = "loop scaffold"
        advice = "Move the prompt into the promptops/prompts/ that this writes, and add cases."
    elif sighting.path.suffix in (".txt", ".md"):
        command = f"{_INIT} {shlex.quote(str(sighting.path))}"
        advice = "DATA is a table of labelled examples."
    else:
        command = f"{_INIT} prompt.md"
        advice = "Save the prompt as prompt.md. DATA is a table of labelled examples."
    return Finding(
        file=sighting.path.relative_to(root).as_posix(),
        line=sighting.line,
        snippet=" ".join(sighting.text.split())[:_SNIPPET_CHARS].encode(errors="replace").decode(),
        evidence=sighting.evidence,
        command=command,
        advice=advice,
    )


class _Rules(NamedTuple):
    folder: str
    spec: GitIgnoreSpec


def source_files(root: Path) -> Iterator[Path]:
    """Yields the source and text files that Git does not ignore."""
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
    """Tells whether a line of a .gitignore is valid. Git passes over any other."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _is_ignored(path: str, rules: list[_Rules]) -> bool:
    """Applies the nearest .gitignore that speaks of the path."""
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.removeprefix(folder)).include
        if verdict is not None:
            return verdict
    return False


def may_hold_prompt(python_source: str) -> bool:
    lowered = python_source.lower()
    has_name = any(hint in lowered for hint in _NAME_HINTS) and _ASSIGNED_PROMPT.search(lowered)
    has_system_turn = "role" in lowered and any(hint in lowered for hint in _ROLE_HINTS)
    return bool(has_name or has_system_turn or _openings(lowered))


def in_text(path: Path, text: str) -> Iterator[PromptSighting]:
    """Finds prompts by their wording. A text file is one prompt, however many lines match."""
    is_code = path.suffix in CODE_SUFFIXES
    has_comments = is_code or path.suffix in (".yaml", ".yml", ".py")
    # Lower-casing this one letter would lengthen the text, and shift each position after it.
    lowered = text.replace("İ", "I").lower()
    starts = _openings(lowered)
    if is_code and "system" in lowered:
        starts += [found.end() for found in _NAMED_LITERAL.finditer(lowered)]
    line, counted_to, last_line = 1, 0, 0
    for start in sorted(starts):
        line, counted_to = line + text.count("\n", counted_to, start), start
        if line == last_line:
            continue
        last_line = line
        if has_comments and _COMMENT.match(text, text.rfind("\n", 0, start) + 1):
            continue
        passage = text[start : start + _CONTEXT_CHARS]
        if path.suffix in (".txt", ".md"):
            yield PromptSighting(path, line, passage, "wording")
            return
        yield PromptSighting(path, line, passage.partition("\n")[0].rstrip("\"'`;, \r"), "wording")


def in_python(module: Module) -> Iterator[PromptSighting]:
    lines = Lines(module.source.lower(), (*_OPENING_HINTS, *_NAME_HINTS, *_ROLE_HINTS))
    pending: list[tuple[ast.AST, str]] = [(module.tree, "")]
    while pending:
        node, name = pending.pop()
        text = literal_text(node)
        if text is not None:
            if isinstance(node, ast.expr) and _reads_like_prompt(text.lower(), name.lower()):
                yield PromptSighting(module.path, node.lineno, text, "wording")
        elif not _is_for_people(node):
            name = _name_given(node, name)
            is_named = bool(_PROMPT_NAME.search(name.lower()))
            parts = ast.iter_child_nodes(node)
            pending += [(part, name) for part in parts if is_named or lines.touch(part)]


def has_opening(text: str) -> bool:
    return bool(_openings(text.lower()))


def _openings(lowered: str) -> list[int]:
    if not any(hint in lowered for hint in _OPENING_HINTS):
        return []
    starts = (found.start() for found in _OPENING.finditer(lowered))
    return [at for at in starts if not _MID_SENTENCE.search(lowered[max(0, at - 12) : at])]


def _reads_like_prompt(text: str, name: str) -> bool:
    is_named = bool(_PROMPT_NAME.search(name))
    if _openings(text):
        return is_named or "system" in name or bool(_SPEAKS_TO_A_MODEL.search(text))
    asks_a_person = text.rstrip().endswith((":", "?", ">", "]")) and "\n" not in text
    return is_named and len(text.split()) >= _NAMED_PROMPT_WORDS and not asks_a_person


def _is_for_people(node: ast.AST) -> bool:
    """Tells whether a node is a docstring, an error, or a message that is printed or logged."""
    match node:
        case ast.Expr(value=ast.Constant() | ast.JoinedStr()) | ast.Raise() | ast.Assert():
            return True
        case ast.Call(func=function):
            return bool(_FOR_PEOPLE.search(dotted_name(function)))
    return False


def _name_given(node: ast.AST, outer_name: str) -> str:
    match node:
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return dotted_name(target)
        case ast.keyword(arg=name):
            return name or ""
        case ast.Dict(values=values) if "system" in map(literal_text, values):
            return "system_message"
    return outer_name
