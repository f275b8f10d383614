"""Reads and writes the protocol's files. A value that was read remembers where it stood."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.evals.inputs import syntax
from loop.evals.inputs.digest import digest_rows, digest_value
from loop.evals.inputs.syntax import InvalidFile, Keys, Problem, refuse, shown_path
from loop.outputs import write_files
from loop.tables.text_files import Decoded, decode, with_notice

MAX_JSON_BYTES = 256 * 2**20
# A run's files hold every reply, so they may be larger than what a user writes.
MAX_EVIDENCE_BYTES = 2**30
MAX_YAML_BYTES = 2 * 2**20
YAML_SUFFIXES = (".yaml", ".yml")
SUFFIXES = (".jsonl", ".json", *YAML_SUFFIXES)

Model = TypeVar("Model", bound=BaseModel)

_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_NOT_A_MAPPING = "must be a mapping of keys to values"
_WORDING = {
    "extra_forbidden": "unknown key",
    "missing": "missing",
    "model_type": _NOT_A_MAPPING,
    "dict_type": _NOT_A_MAPPING,
    "string_type": "must be text",
    "float_type": "must be a number",
    "int_type": "must be a whole number",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
}


@dataclass(frozen=True)
class Document:
    """A whole JSON or YAML file, one line of a JSONL file, or a part of either."""

    path: Path
    value: Any
    text: str = ""
    line: int | None = None
    """The line's number, if the document is a line of a JSONL file."""
    keys: Keys = ()
    encoding: str = "utf-8"

    def part(self, *keys: str | int) -> "Document":
        value = self.value
        for key in keys:
            value = value[key]
        return replace(self, value=value, keys=(*self.keys, *keys))

    def children(self) -> Iterator[tuple[str | int, "Document"]]:
        if isinstance(self.value, dict | list):
            keys = self.value if isinstance(self.value, dict) else range(len(self.value))
            yield from ((key, self.part(key)) for key in keys)

    def as_written(self) -> str | None:
        """Returns a YAML scalar's own characters, or `None` in JSON, which leaves no doubt."""
        return syntax.scalar_at(self._outline, self.keys) if _is_yaml(self.path) else None

    def problem(self, cause: str, *keys: str | int) -> Problem:
        place = (*self.keys, *keys)
        return Problem(self.path, self.line or syntax.line_of(self._outline, place), place, cause)

    def error(self, cause: str, *keys: str | int) -> InvalidFile:
        return InvalidFile([self.problem(cause, *keys)])

    def parse(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            raise InvalidFile(
                [
                    self.problem(
                        _WORDING.get(fault["type"], fault["msg"].removeprefix("Value error, ")),
                        *fault["loc"],
                    )
                    for fault in error.errors()
                ]
            ) from None

    @property
    def _outline(self) -> yaml.Node | None:
        return syntax.outline(self.text) if len(self.text) <= MAX_YAML_BYTES else None


def read_text(path: Path, limit: int) -> str:
    return with_notice(path, _decode(path, _read_bytes(path, limit))).text


def read_document(path: Path, limit: int | None = None) -> Document:
    return _parse(path, _decode(path, _read_bytes(path, limit or _limit_for(path))))


def parse_document(path: Path, data: bytes) -> Document:
    """Parses content from elsewhere. The path gives its format, and its name in messages."""
    _check_length(path, len(data), _limit_for(path))
    return _parse(path, with_notice(path, _decode(path, data)))


def _parse(path: Path, decoded: Decoded) -> Document:
    text, parse = decoded.text, syntax.parse_yaml if _is_yaml(path) else syntax.parse_json
    try:
        return Document(path, parse(text), text, encoding=decoded.encoding)
    except syntax.BadSyntax as bad:
        raise Document(path, None, text, bad.line).error(bad.cause, *bad.keys) from None


def read_rows(path: Path, limit: int = MAX_JSON_BYTES) -> list[Document]:
    rows, problems = [], []
    decoded = _decode(path, _read_bytes(path, limit))
    for number, line in enumerate(_LINE.finditer(decoded.text), 1):
        try:
            if line[1].strip():
                value = syntax.parse_json(line[1])
                rows.append(Document(path, value, line=number, encoding=decoded.encoding))
        except syntax.BadSyntax as bad:
            problems.append(Problem(path, number, bad.keys, bad.cause))
    if problems and decoded.text.lstrip().startswith("[") and problems[0].line == 1:
        raise InvalidFile([Problem(path, 1, (), "is a JSON array; write one object on each line")])
    refuse(problems)
    return rows


def parse_all(documents: Iterable[Document], model: type[Model]) -> list[Model]:
    """Parses the documents, and reports the problems of all of them together."""
    parsed: list[Model] = []
    problems: list[Problem] = []
    for document in documents:
        try:
            parsed.append(document.parse(model))
        except InvalidFile as error:
            problems += error.problems
    refuse(problems)
    return parsed


def digest_file(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise LoopError(f"{path}: a digest needs a {', '.join(SUFFIXES)} file")
    if path.suffix.lower() == ".jsonl":
        return digest_rows(row.value for row in read_rows(path, MAX_EVIDENCE_BYTES))
    return digest_value(read_document(path).value)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=2) + "\n"


def to_jsonl(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows)


def write_all_new(files: dict[Path, str]) -> None:
    """Writes files but replaces none. It completes a set that a killed command began."""
    if all(map(Path.exists, files)):
        raise LoopError(f"{shown_path(min(files))} already exists, so nothing was written")
    absolute = {Path(os.path.abspath(path)): text for path, text in files.items()}  # noqa: PTH100
    root = Path(os.path.commonpath([path.parent for path in absolute]))
    contents = {str(path.relative_to(root)): text for path, text in absolute.items()}
    write_files(Path(shown_path(root)), contents)


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in YAML_SUFFIXES


def _limit_for(path: Path) -> int:
    return MAX_YAML_BYTES if _is_yaml(path) else MAX_JSON_BYTES


def _check_length(path: Path, length: int, limit: int) -> None:
    if length > limit:
        raise InvalidFile([Problem(path, 1, (), f"over the limit of {limit // 2**20} MiB")])


def _read_bytes(path: Path, limit: int) -> bytes:
    if not path.is_file():
        raise LoopError(f"{shown_path(path)}: {'not a file' if path.exists() else 'no such file'}")
    _check_length(path, path.stat().st_size, limit)
    return path.read_bytes()


def _decode(path: Path, data: bytes) -> Decoded:
    decoded = decode(data)
    if decoded.is_lossy or "\0" in decoded.text[:2]:
        cause = "not text, or UTF-16 with no BOM; save it as UTF-8"
        raise InvalidFile([Problem(path, 1, (), cause)])
    return decoded
