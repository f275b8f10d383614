"""This module adds a label to a classifier, wherever that lists its labels.

That is in its prompt, its message, its reply pattern and the schemas of its request.
"""

import re
from collections.abc import Sequence
from typing import Any

from loop.errors import LoopError
from loop.runlog.records import RunMetadata
from loop.text import text_key, words

_QUOTES = "[\"'`*]*"
_BETWEEN = r"\s*(?:,\s*(?:or|and)\b|,|\||/|\bor\b|\band\b)\s*"


def with_new_labels(
    metadata: RunMetadata, prompt: str, names: Sequence[str]
) -> tuple[RunMetadata, str]:
    """Returns a run's settings and a prompt of it, with these labels on the primary axis."""
    for name in map(str.strip, names):
        axis = metadata.open_primary_axis()
        if axis.kind == "ordinal":
            raise LoopError(
                f"{axis.name} is a scale, and --new-label cannot say where {name!r} goes"
            )
        if not name or text_key(name) in map(text_key, axis.labels):
            raise LoopError(f"--new-label {name!r} is no new label of {axis.name}")
        revised = _with_definition(_in_lists(prompt, axis.labels, name), axis.labels, name)
        if revised == prompt:
            line = f"{axis.name} may also be this label:\n- {name}: {_described(name)}\n"
            # A prompt that is the message itself ends with the row.
            parts = [line, prompt] if metadata.prompt_is_message else [prompt.rstrip("\n"), line]
            revised = "\n\n".join(parts)
        metadata, prompt = _in_settings(metadata, name), revised
    return metadata, prompt


def _in_settings(metadata: RunMetadata, name: str) -> RunMetadata:
    axis = metadata.primary_axis or ""
    own, reply, request = metadata.axes[axis], metadata.reply, metadata.request

    def extended(value: Any) -> Any:
        return _in_value(value, own.labels, name)

    pattern = own.reply_pattern and _in_lists(own.reply_pattern, own.labels, re.escape(name))
    settings = own.model_copy(update={"labels": [*own.labels, name], "reply_pattern": pattern})
    columns = dict(metadata.columns.labels)
    if axis in metadata.columns.one_hot:
        columns[axis] = [*columns[axis], name]
    return metadata.model_copy(
        update={
            "axes": metadata.axes | {axis: settings},
            "template": extended(metadata.template),
            "reply": reply.model_copy(update={"own_schema": extended(reply.own_schema)}),
            "request": request and request.model_copy(update={"body": extended(request.body)}),
            "columns": metadata.columns.model_copy(update={"labels": columns}),
        }
    )


def _in_value(value: Any, labels: Sequence[str], name: str) -> Any:
    """Adds the label to each text of a JSON value that lists the labels, and to each
    such choice.
    """
    if isinstance(value, str):
        return _with_definition(_in_lists(value, labels, name), labels, name)
    if isinstance(value, dict):
        return {key: _in_value(part, labels, name) for key, part in value.items()}
    if not isinstance(value, list):
        return value
    choices = [each.get("const") if isinstance(each, dict) else each for each in value]
    known = {text_key(str(choice)) for choice in choices}
    if not known >= set(map(text_key, labels)):
        return [_in_value(part, labels, name) for part in value]
    if text_key(name) in known:
        return value
    added = int(name) if isinstance(choices[0], int) and name.isdecimal() else name
    return [*value, {"const": added} if isinstance(value[0], dict) else added]


def _any_of(labels: Sequence[str]) -> str:
    longest_first = sorted(labels, key=len, reverse=True)
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)"


def _in_lists(text: str, labels: Sequence[str], name: str) -> str:
    """Adds the label to each list of them all within a sentence, such as `a, b or c`."""
    label = _any_of(labels)
    item = f"{_QUOTES}{label}{_QUOTES}"

    def extended(found: re.Match[str]) -> str:
        listed = re.findall(label, found[0], re.IGNORECASE)
        if set(map(text_key, listed)) != set(map(text_key, labels)):
            return found[0]
        first, between = found[1], found[2]
        added = re.sub(label, lambda _: name, first, flags=re.IGNORECASE)
        # It goes second to last, which leaves a closing "or" where it was.
        head, last = found[0][: found.start(4) - found.start()], found[4]
        return f"{head}{', ' if re.search('[a-z]', between) else between}{added}{last}"

    pattern = rf"({item})(?=({_BETWEEN}))((?:{_BETWEEN}{item})*)({_BETWEEN}{item})"
    return re.sub(pattern, extended, text, flags=re.IGNORECASE)


def _with_definition(text: str, labels: Sequence[str], name: str) -> str:
    """Adds a line after the labels' definitions, in the form of the last one."""
    line = rf"^([ \t]*(?:[-*•]|\d+[.)])?[ \t]*{_QUOTES})({_any_of(labels)})({_QUOTES})"
    rest = r"([ \t]*[:=–—-][*]*[^\n]*|[ \t]*$)"
    found = list(re.finditer(line + rest, text, re.IGNORECASE | re.MULTILINE))
    defined: set[str] = set()
    for last in found:
        defined.add(text_key(last[2]))
        if len(defined) == len(labels):
            break
    else:
        return text
    lead = re.sub(r"\d+", lambda number: str(int(number[0]) + 1), last[1])
    mark = re.match(r"[ \t]*[:=–—-][*]*", last[4])
    added = f"{lead}{name}{last[3]}" + (f"{mark[0]} {_described(name)}" if mark else "")
    # A definition goes on in the lines that are indented under it.
    indent = len(last[1]) - len(last[1].lstrip())
    block = re.compile(rf"(?:\n[ \t]{{{indent + 1},}}\S[^\n]*)*").match(text, last.end())
    end = block.end() if block else last.end()
    return f"{text[:end]}\n{added}{text[end:]}"


def _described(name: str) -> str:
    return " ".join(words(name)) or name
