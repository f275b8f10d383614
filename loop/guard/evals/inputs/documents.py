"""Reads and writes the protocol's files. A value that was read remembers where it stood."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.guard.evals.inputs import syntax
from loop.guard.evals.inputs.digest import digest_rows, digest_value
from loop.guard.evals.inputs.problems import InvalidFile, Keys, Problem, refuse, shown_path

MAX_JSON_BYTES = 256 * 2**20
MAX_YAML_BYTES = 2 * 2**20
YAML_SUFFIXES = (".yaml", ".yml")
SUFFIXES = (".jsonl", ".json", *YAML_SUFFIXES)

Model = TypeVar("Model", bound=BaseModel)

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
    """Set for a line of a JSONL file."""
    keys: Keys = ()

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
        """A YAML scalar's own characters. JSON leaves no doubt, so there it is `None`."""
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
    return _decode(path, _read_bytes(path, limit))


def read_document(path: Path) -> Document:
    return parse_document(path, _read_bytes(path, _limit_for(path)))


def parse_document(path: Path, data: bytes) -> Document:
    """For content from elsewhere. The path gives its format, and its name in messages."""
    _check_length(path, len(data), _limit_for(path))
    text, parse = _decode(path, data), syntax.parse_yaml if _is_yaml(path) else syntax.parse_json
    try:
        return Document(path, parse(text), text)
    except syntax.BadSyntax as bad:
        raise Document(path, None, text, bad.line).error(bad.cause, *bad.keys) from None


def read_rows(path: Path) -> list[Document]:
    rows, problems = [], []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path, MAX_JSON_BYTES)), 1):
        try:
            if line.strip():
                rows.append(Document(path, syntax.parse_json(line), line=number))
        except syntax.BadSyntax as bad:
            problems.append(Problem(path, number, bad.keys, bad.cause))
    refuse(problems)
    return rows


def parse_all(documents: Iterable[Document], model: type[Model]) -> list[Model]:
    """Reports the problems of all the documents together."""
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
        return digest_rows(row.value for row in read_rows(path))
    return digest_value(read_document(path).value)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=2) + "\n"


def to_jsonl(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows)


def write_new(path: Path, text: str) -> None:
    """Fails if the file exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)


def write_all_new(files: dict[Path, str]) -> None:
    """Writes nothing if any of the files exists."""
    for path in files:
        if path.exists() or path.is_symlink():
            raise LoopError(f"{shown_path(path)} already exists, so nothing was written")
    for path, text in files.items():
        write_new(path, text)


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


def _decode(path: Path, data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidFile([Problem(path, line, (), "not UTF-8; save it as UTF-8")]) from None
