"""Parses JSON and YAML strictly: only into values that have one canonical JSON form."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

from loop.evals.inputs.problems import Keys

MAX_DEPTH = 100
# Counted with aliases expanded, since a few lines of them can stand for billions of values.
MAX_YAML_VALUES = 500_000

_TAG = "tag:yaml.org,2002:"
_JSON_TAGS = {_TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null")}
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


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
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        for count, _ in enumerate(_checked_nodes(root, ())):
            if count > MAX_YAML_VALUES:
                raise BadSyntax(f"over the limit of {MAX_YAML_VALUES:,} values", 1)
        value = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadSyntax(f"not valid YAML: {error.problem}", line) from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise BadSyntax(f"not valid YAML: {str(error).splitlines()[0]}", 1) from None
    except RecursionError:
        raise BadSyntax(_TOO_DEEP, 1) from None
    _check_value(value, ())
    return value


def outline(text: str) -> yaml.Node | None:
    """The nodes of a YAML or JSON text, with their lines."""
    try:
        node: yaml.Node | None = yaml.compose(text.replace("\t", " "), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return None
    return node


def line_of(node: yaml.Node | None, keys: Keys) -> int:
    """The line of a key or, if it is absent, of its nearest parent."""
    line = node.start_mark.line if node else 0
    for key in keys:
        if isinstance(node, yaml.MappingNode):
            found = [(name, value) for name, value in node.value if name.value == key]
        elif isinstance(node, yaml.SequenceNode) and isinstance(key, int):
            found = [(item, item) for item in node.value[key : key + 1]]
        else:
            found = []
        if not found:
            break
        start, node = found[-1]
        line = start.start_mark.line
    return int(line) + 1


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


def _checked_nodes(node: yaml.Node, keys: Keys) -> Iterator[yaml.Node]:
    line = node.start_mark.line + 1
    if len(keys) > MAX_DEPTH:
        raise BadSyntax(_TOO_DEEP, line, keys[:1])
    if node.tag not in _JSON_TAGS:
        kind = node.tag.removeprefix(_TAG).replace("timestamp", "date")
        raise BadSyntax(f"YAML reads this as a {kind}; put it in quotes", line, keys)
    yield node
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _checked_nodes(item, (*keys, index))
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
            yield from _checked_nodes(item, (*keys, key.value))
