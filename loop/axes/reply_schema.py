"""Reads the JSON Schema of a user's reply: which fields it has, and how an example would fill it.

A schema comes from the user's application, so nothing here assumes that it is valid.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from loop.axes.axis import Axis
from loop.metrics.counts import Value

Schema = dict[str, Any]
FieldPath = tuple[str, ...]

_DEEPEST = 8
_JSON_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    type(None): "null",
}
# An example has only labels, so this stands for any text that its schema requires beside them.
_LEFT_OUT = "(left out of this example)"


class _NoValue(Exception):
    """An example would have to make up a fact to fill a required field."""


def schema_fields(
    schema: Any, path: FieldPath = (), defined: Schema | None = None
) -> Iterator[tuple[str, list[Any]]]:
    """Yields the dotted path of each field that holds no object, with the values listed for it."""
    choices, defined = _choices(schema, defined)
    if properties := _properties(choices):
        for name, part in properties.items() if len(path) < _DEEPEST else ():
            yield from schema_fields(part, (*path, name), defined)
    elif path:
        items, _ = _choices({"anyOf": [choice.get("items") for choice in choices]}, defined)
        yield ".".join(path), _listed_values([*choices, *items])


def schema_of(shown: Any) -> Schema:
    """Infers a schema from one reply that a prompt shows. Every field in it is required."""
    if not isinstance(shown, dict):
        return {"type": _JSON_TYPES[type(shown)]}
    properties = {name: schema_of(value) for name, value in shown.items()}
    return {"type": "object", "properties": properties, "required": [*shown]}


def example_reply(schema: Schema, answers: Mapping[FieldPath, tuple[Axis, Value]]) -> Any:
    """Returns a reply that gives these answers and fits the schema, or `None` if there is none."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # A schema that is broken fails in any way at all. The empty registry fetches no remote `$ref`.
    with suppress(Exception):
        reply = _example(schema, None, answers)
        if Draft202012Validator(schema, registry=Registry()).is_valid(reply):
            return reply
    return None


def _example(
    schema: Any, defined: Schema | None, answers: Mapping[FieldPath, tuple[Axis, Value]]
) -> Any:
    """Fills one part of a schema. The paths in `answers` start from that part."""
    choices, defined = _choices(schema, defined)
    if () in answers:
        axis, value = answers[()]
        if isinstance(value, str):
            return _typed(value, axis, choices)
        items, _ = _choices({"anyOf": [choice.get("items") for choice in choices]}, defined)
        return [_typed(label, axis, items) for label in value]
    properties = _properties(choices)
    if not answers and (not properties or "null" in _types(choices)):
        return _filler(choices)
    required = [name for choice in choices for name in _of_type(list, choice, "required")]
    reply = {}
    for name in properties or dict.fromkeys(path[0] for path in answers):
        inner = {path[1:]: answer for path, answer in answers.items() if path[0] == name}
        if inner or name in required:
            reply[name] = _example(properties.get(name), defined, inner)
    return reply


def _typed(label: str, axis: Axis, choices: list[Schema]) -> Any:
    """Returns a label as its schema spells it, which may be as a number or a boolean."""
    types, spellings = _types(choices), _listed_values(choices)
    if not spellings and "string" not in types:
        spellings = [True, False] if "boolean" in types else []
        for number in (int, float) if types & {"integer", "number"} else ():
            with suppress(ValueError):
                spellings.append(number(label))
    return next((value for value in spellings if axis.find_label(value) == label), label)


def _filler(choices: list[Schema]) -> Any:
    """Returns a value that claims nothing about the row, for a required field that is no label."""
    types, listed = _types(choices), _listed_values(choices)
    if "null" in types:
        return None
    if len(listed) == 1:
        return listed[0]
    if "array" in types:
        return []
    if listed or types - {"string"}:
        raise _NoValue
    return _LEFT_OUT


def _choices(schema: Any, defined: Schema | None) -> tuple[list[Schema], Schema]:
    """Flattens a schema's `$ref`, `anyOf`, `oneOf` and `allOf` into a list of plain schemas.

    `defined` holds what a `$ref` may name. It is returned without the names that were followed,
    so that a schema which refers to itself comes to an end.
    """
    if defined is None:
        defined = _of_type(dict, schema, "definitions") | _of_type(dict, schema, "$defs")
    choices, waiting, unused = [], [schema], dict(defined)
    while waiting:
        if isinstance(choice := waiting.pop(0), dict):
            choices.append(choice)
            waiting.append(unused.pop(_of_type(str, choice, "$ref").rpartition("/")[2], None))
            for key in ("anyOf", "oneOf", "allOf"):
                waiting += _of_type(list, choice, key)
    return choices, unused


def _properties(choices: list[Schema]) -> Schema:
    """Returns the fields of all these schemas. A field of several of them may take any form."""
    forms: dict[str, list[Any]] = {}
    for choice in choices:
        for name, part in _of_type(dict, choice, "properties").items():
            forms.setdefault(name, []).append(part)
    return {name: {"anyOf": parts} for name, parts in forms.items()}


def _listed_values(choices: list[Schema]) -> list[Any]:
    listed = [value for choice in choices for value in _of_type(list, choice, "enum")]
    return listed + [choice["const"] for choice in choices if "const" in choice]


def _types(choices: list[Schema]) -> set[str]:
    named = (_of_type(list, choice, "type") or [choice.get("type")] for choice in choices)
    return {name for names in named for name in names if isinstance(name, str)}


def _of_type(kind: type, schema: Any, key: str) -> Any:
    """Returns a schema's value for this key if it is of this kind, or else an empty one."""
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()
