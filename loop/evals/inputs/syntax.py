"""Parses JSON and YAML strictly, and reports each fault with its file, line and key.

It accepts only values that have one canonical JSON form.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from loop.errors import LoopError

Keys = tuple[str | int, ...]
_SHOWN = 10

MAX_DEPTH = 100
# These are counted with aliases expanded, since a few lines of them can stand for billions.
MAX_YAML_VALUES = 500_000
MAX_YAML_CHARACTERS = 16_000_000

_TAG = "tag:yaml.org,2002:"
_JSON_TAGS = {_TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null")}
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


@dataclass(frozen=True)
class Problem:
    path: Path
    line: int
    keys: Keys
    cause: str

    @property
    def key(self) -> str:
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return "".join(steps).removeprefix(".")

    def __str__(self) -> str:
        parts = (f"{shown_path(self.path)}:{self.line}", self.key, self.cause)
        return ": ".join(filter(None, parts))


class InvalidFile(LoopError):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems
        more = [f"and {len(problems) - _SHOWN:,} more"] if len(problems) > _SHOWN else []
        super().__init__("\n".join([*map(str, problems[:_SHOWN]), *more]))


def refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise InvalidFile(problems)


def shown_path(path: Path) -> str:
    """Spells a path relative to the current folder, if it is under it."""
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)


class BadSyntax(Exception):
    def __init__(self, cause: str, line: int | None = None, keys: Keys = ()) -> None:
        self.cause, self.line, self.keys = cause, line, keys


class _Repeated:
    """Stands in for the value of a repeated key, until the key's place is known."""


def parse_json(text: str) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_mark_repeats)
    except json.JSONDecodeError as error:
        raise BadSyntax(f"not valid JSON: {error.msg}", error.lineno) from None
    except ValueError:
        raise BadSyntax("a number has too many digits") from None
    except RecursionError:
        raise BadSyntax(_TOO_DEEP) from None
    _check_value(value, ())
    return value


def parse_yaml(text: str) -> Any:
    try:
        _check_size(text)
        loader = yaml.CSafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_node(root, ())
        value = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadSyntax(f"not valid YAML: {error.problem}{_hint(text, line)}", line) from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise BadSyntax(f"not valid YAML: {str(error).splitlines()[0]}", 1) from None
    except RecursionError:
        raise BadSyntax(_TOO_DEEP, 1) from None
    _check_value(value, ())
    return value


def _hint(text: str, line: int) -> str:
    """Returns advice on a fault whose characters cannot be seen, or `""`."""
    near = "\n".join(text.split("\n")[max(0, line - 2) : line])
    if re.search(r"^ *\t", near, re.MULTILINE):
        return "; indent with spaces, not tabs"
    return "; there is a no-break space here" if ":\xa0" in near else ""


@lru_cache(maxsize=1)
def outline(text: str) -> yaml.Node | None:
    """Returns the nodes of a YAML or JSON text, which know their lines."""
    text = text.replace("\t", " ")
    try:
        _check_size(text)
        node: yaml.Node | None = yaml.compose(text, yaml.CSafeLoader)
    except (yaml.YAMLError, BadSyntax):
        return None
    return node


def line_of(node: yaml.Node | None, keys: Keys) -> int:
    """Returns the line of a key or, if it is absent, of its nearest parent."""
    line = node.start_mark.line if node else 0
    for key in keys:
        if not (found := _child(node, key)):
            break
        start, node = found
        line = start.start_mark.line
    return int(line) + 1


def scalar_at(node: yaml.Node | None, keys: Keys) -> str | None:
    """Returns a scalar as it was written."""
    for key in keys:
        _, node = _child(node, key) or (None, None)
    return str(node.value) if isinstance(node, yaml.ScalarNode) else None


def _child(node: yaml.Node | None, key: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """Returns the node at which an entry starts, and that of its value."""
    if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
        return node.value[key], node.value[key]
    if not isinstance(node, yaml.MappingNode):
        return None
    entries = [entry for entry in node.value if entry[0].value == key]
    if entries:
        name, value = entries[-1]
        return name, value
    merged = [value for name, value in node.value if name.tag == _TAG + "merge"]
    if merged and isinstance(merged[0], yaml.SequenceNode):
        merged = merged[0].value
    return next(filter(None, (_child(source, key) for source in merged)), None)


def _check_size(text: str) -> None:
    """Counts what the aliases stand for, in one pass that builds nothing."""
    values = characters = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    unclosed: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = (1, len(event.value))
            values, characters = values + 1, characters + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in unclosed):
                raise BadSyntax(_TOO_DEEP, _line(event))
            more_values, more_characters = anchored.get(event.anchor, (0, 0))
            values, characters = values + more_values, characters + more_characters
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = unclosed.pop()
            anchored[anchor] = (values - values_before, characters - characters_before)
        if cause := _excess(len(unclosed), values, characters):
            raise BadSyntax(cause, _line(event))


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _excess(depth: int, values: int, characters: int) -> str | None:
    if depth > MAX_DEPTH:
        return _TOO_DEEP
    if values > MAX_YAML_VALUES:
        return f"over the limit of {MAX_YAML_VALUES:,} values, with its aliases written out"
    if characters > MAX_YAML_CHARACTERS:
        return f"over the limit of {MAX_YAML_CHARACTERS:,} characters, with its aliases written out"
    return None


def _mark_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        fields |= {key: _Repeated for key, count in counts.items() if count > 1}
    return fields


def _check_value(value: Any, keys: Keys) -> None:
    if isinstance(value, dict | list):
        if len(keys) >= MAX_DEPTH:
            raise BadSyntax(_TOO_DEEP, keys=keys[:1])
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_value(key, keys)
            _check_value(item, (*keys, key))
    elif isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        raise BadSyntax("holds half of a surrogate pair, which is not text", keys=keys)
    elif isinstance(value, float) and not math.isfinite(value):
        raise BadSyntax("not a finite number", keys=keys)
    elif value is _Repeated:
        raise BadSyntax("duplicate key", keys=keys)


def _check_node(node: yaml.Node, keys: Keys) -> None:
    line = node.start_mark.line + 1
    if len(keys) > MAX_DEPTH:
        raise BadSyntax(_TOO_DEEP, line, keys[:1])
    if node.tag not in _JSON_TAGS:
        kind = node.tag.removeprefix(_TAG).replace("timestamp", "date")
        raise BadSyntax(f"YAML reads this as a {kind}; put it in quotes", line, keys)
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _check_node(item, (*keys, index))
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BadSyntax("a key must be text; put a {{placeholder}} in quotes", line, keys)
            if key.tag not in (_TAG + "str", _TAG + "merge"):
                raise BadSyntax("a key must be text; put it in quotes", line, (*keys, key.value))
            if key.value in seen:
                raise BadSyntax("duplicate key", line, (*keys, key.value))
            seen.add(key.value)
            _check_node(item, (*keys, key.value))
