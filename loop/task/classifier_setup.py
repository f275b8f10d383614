"""Reads a task's start prompt, message and reply settings, and checks them before any call."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import regex

from loop.axes.axis import Axis
from loop.axes.reply_schema import schema_fields
from loop.errors import LoopError
from loop.placeholders import placeholders
from loop.runlog.prompts import frozen_span
from loop.runlog.setup import AxisSettings, ClassifierSetup, ReplySettings
from loop.tables.text_files import read_prompt, read_text
from loop.task.request_file import RequestFile, read_request
from loop.task.spec import TASK_FILE, TaskSpec
from loop.text import words


def task_request(folder: Path, spec: TaskSpec) -> RequestFile | None:
    return read_request(folder / spec.request, spec.instructions) if spec.request else None


def read_start_prompt(folder: Path, spec: TaskSpec, notices: list[str]) -> str:
    path = folder / spec.prompt_file
    request = task_request(folder, spec)
    notices += request.notices if request else []
    is_request = spec.prompt_file == spec.request
    prompt = request.prompt if request and is_request else read_prompt(path, notices)
    for name, axis in spec.axes.items():
        if axis.frozen_block and not frozen_span(prompt, axis.frozen_block):
            raise LoopError(
                f"no line of {path} starts with {axis.frozen_block!r}, "
                f"which axes.{name}.frozen_block names"
            )
    return prompt


def prompt_of_labels(axes: Iterable[Axis], meanings: Mapping[str, str] | None = None) -> str:
    """Writes a start prompt from the names of the labels, and from any meanings that are known."""
    choices, lines, axes = [], [], list(axes)
    for axis in axes:
        subject = "" if len(axes) == 1 and axis.name in ("label", "labels") else f" for {axis.name}"
        choices.append(axis.how_to_answer + subject if subject else axis.how_to_answer.rstrip(","))
        lines += ["", f"Labels{subject}:"]
        for label in axis.labels:
            meaning = (meanings or {}).get(label) or " ".join(words(label))
            lines.append(f"- {label}: {meaning or label}")
    return "\n".join([f"Classify the text. Choose {' and '.join(choices)}.", *lines]) + "\n"


def row_text(fields: Mapping[str, str]) -> str:
    """Joins a row's texts. One column stays as it is, and several each go under their name."""
    if len(fields) == 1:
        return next(iter(fields.values()))
    return "\n\n".join(f"{name}:\n{text}" for name, text in fields.items())


def read_setup(folder: Path, spec: TaskSpec, prompt: str) -> ClassifierSetup:
    template = read_prompt(folder / spec.template) if spec.template else None
    schema = _read_schema(folder / spec.reply.schema_file) if spec.reply.schema_file else None
    request = task_request(folder, spec)
    try:
        return make_setup(spec, prompt, template, schema, request)
    except ValueError as error:
        raise LoopError(f"{folder / TASK_FILE}: {error}") from None


def make_setup(
    spec: TaskSpec,
    prompt: str,
    template: str | None,
    schema: dict[str, Any] | None,
    request: RequestFile | None = None,
) -> ClassifierSetup:
    """Builds a task's classifier settings. Raises `ValueError`, naming the key that is wrong."""
    # A task that uses neither key sends its prompt as it is, as such tasks always have.
    has_fields = bool(spec.text_columns or template or request)
    in_prompt = placeholders(prompt) if has_fields else set()
    if template and in_prompt:
        raise ValueError(
            f"{spec.prompt} has the placeholder {{{{{min(in_prompt)}}}}}, and there is a template "
            "too; keep the placeholders in one of them"
        )
    if request:
        _check_placeholders(request.name, in_prompt | placeholders(request.record.body), spec)
    elif template or in_prompt:
        _check_placeholders(spec.template or spec.prompt, placeholders(template or prompt), spec)
    setup = ClassifierSetup(
        axes={
            name: AxisSettings(**dict(axis) | {"values": axis.scale})
            for name, axis in spec.axes.items()
        },
        text_columns=spec.texts if has_fields else [],
        template=template,
        prompt_is_message=bool(in_prompt),
        reply=ReplySettings(**dict(spec.reply) | {"own_schema": schema}),
        swap=spec.swap and spec.swap.record,
    )
    if request:
        stated = spec.reply.format if "format" in spec.reply.model_fields_set else None
        setup = _with_request(setup, request, stated)
    if schema is not None and setup.reply.format == "text":
        raise ValueError('reply.schema is for a reply in JSON, and reply.format is "text"')
    for name, axis in setup.axes.items():
        if problem := _reading_problem(name, axis, setup):
            raise ValueError(f"axes.{name}.{problem}")
    spec.objective.on(setup.open_primary_axis())
    return setup


def _with_request(
    setup: ClassifierSetup, request: RequestFile, form: str | None
) -> ClassifierSetup:
    """Takes from the request whatever the task does not say about the reply."""
    has_pattern = any(axis.reply_pattern for axis in setup.axes.values())
    if form is None:
        form = "text" if has_pattern else request.reply_format()
    axes = dict(setup.axes)
    for name, axis in setup.open_axes().items():
        if form != "text" and not axes[name].reply_field:
            field = request.label_field(axis, is_primary=name == setup.primary_axis)
            axes[name] = axes[name].model_copy(update={"reply_field": field})
    schema = None if form == "text" else request.schema
    reply = setup.reply.model_copy(update={"format": form, "own_schema": schema})
    return setup.model_copy(update={"axes": axes, "reply": reply, "request": request.record})


def with_request_file(
    setup: ClassifierSetup, request: RequestFile, table_columns: Sequence[str]
) -> ClassifierSetup:
    """Returns a classifier's setup with another request, which reads the same rows and labels."""
    named = placeholders(request.body)
    columns = setup.text_columns
    if not columns:  # The rows have one text, which the request may call anything.
        usual = [name for name in (*table_columns, "text") if name in named]
        columns = usual[:1] or (sorted(named) if len(named) == 1 else ["text"])
    if not named & set(columns):
        wanted = ", ".join(f"{{{{{name}}}}}" for name in columns)
        raise LoopError(f"{request.name} lacks the placeholder {wanted}, so no row would be sent")
    if setup.text_columns and (unknown := sorted(named - set(columns))):
        raise LoopError(f"{{{{{unknown[0]}}}}} in {request.name} is not a text column")
    changes = {
        "text_columns": columns,
        "template": None,
        "prompt_is_message": bool(placeholders(request.prompt) & set(columns)),
        "reply": ReplySettings(logprobs=setup.reply.logprobs),
    }
    bare = setup.without_rows().model_copy(update=changes)
    # A request without a schema does not show how its reply is read, so that stays as it was.
    is_free = setup.reply.format in ("json", "text") and request.schema is None
    stated = setup.reply.format if is_free else None
    without_fields = {x: y.model_copy(update={"reply_field": None}) for x, y in bare.axes.items()}
    problem = ""
    for axes in (bare.axes, without_fields):  # Its schema may hold the label somewhere else.
        try:
            derived = _with_request(bare.model_copy(update={"axes": axes}), request, stated)
        except ValueError as error:
            problem = problem or str(error)
            continue
        problems = [_reading_problem(name, axis, derived) for name, axis in derived.axes.items()]
        if not any(problems):
            return derived
        problem = problem or next(filter(None, problems))
    raise LoopError(f"{request.name}: {problem}")


def unfilled_notices(spec: TaskSpec, prompt: str, setup: ClassifierSetup) -> list[str]:
    """Warns of each column that is never sent, and of a placeholder that is never filled."""
    named = placeholders([setup.template or prompt, setup.request and setup.request.body])
    if setup.template or setup.request or setup.prompt_is_message:
        unused = [name for name in spec.texts if name not in named]
        return [f"no placeholder names the column {name!r}, so it is not sent" for name in unused]
    if spec.text_column in named:
        return [
            f"{{{{{spec.text_column}}}}} in {spec.prompt} is sent unfilled. To fill it in, write "
            f'text_columns = ["{spec.text_column}"] in place of text_column'
        ]
    return []


def swap_notices(setup: ClassifierSetup) -> list[str]:
    """Warns if several labels have no mirror, since a graded judge would then seem to flip."""
    if setup.swap is None:
        return []
    alone = [repr(x) for x in setup.open_primary_axis().labels if x not in setup.swap.mirror]
    if len(alone) < 2:
        return []
    return [
        f"{', '.join(alone[:6])} are taken to mean the same in both orders. If two of them mirror "
        "each other, give another --swap, or add them as a pair to `labels` under [swap]"
    ]


def _check_placeholders(file: str, named: set[str], spec: TaskSpec) -> None:
    columns = ", ".join(f"{{{{{name}}}}}" for name in spec.texts)
    if not named:
        raise ValueError(
            f"{file} has no placeholder, so no row would be sent. Where a row's text belongs, "
            f"write its column's name in double braces, as in {columns}. Do that for every "
            "column that the model should read"
        )
    if unknown := sorted(named - set(spec.texts)):
        raise ValueError(f"{{{{{unknown[0]}}}}} in {file} is not a text column; use {columns}")


def _reading_problem(name: str, axis: AxisSettings, setup: ClassifierSetup) -> str | None:
    if setup.reply.format == "text":
        if axis.reply_field:
            return 'reply_field is for a reply in JSON, and reply.format is "text"'
        return _pattern_problem(name, axis.reply_pattern, setup) if axis.reply_pattern else None
    if axis.reply_pattern:
        return 'reply_pattern reads free text, so set format = "text" under [reply]'
    path = axis.reply_field or name
    others = [other.reply_field or key for key, other in setup.axes.items() if key != name]
    if axis.reply_field and any(f"{other}.".startswith(f"{path}.") for other in others):
        return f"reply_field: another axis is read from {path!r} too"
    is_asked = axis.role == "primary" or not setup.request  # A request may ask for one axis alone.
    return _schema_problem(name, path, setup) if setup.reply.own_schema and is_asked else None


def _pattern_problem(name: str, pattern: str, setup: ClassifierSetup) -> str | None:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        return f"reply_pattern is not a regular expression: {error}"
    if regex.compile(pattern).groups == 0:
        return "reply_pattern needs a group, in brackets, round the label"
    # Where the only group is a plain list of choices, they can be checked against the labels.
    choices = regex.findall(r"(?<!\\)\(([\w -]+(?:\|[\w -]+)+)\)", pattern)
    if len(choices) == regex.compile(pattern).groups == 1:
        axis = setup.open_axes()[name]
        if unknown := [word for word in choices[0].split("|") if axis.read(word) is None]:
            return f"reply_pattern can give {unknown[0]!r}, which is not among its labels"
    return None


def _schema_problem(name: str, path: str, setup: ClassifierSetup) -> str | None:
    """Checks that the reply's schema allows each label, as far as it spells its fields out."""
    fields = dict(schema_fields(setup.reply.own_schema))
    if fields and not any(f"{path}.".startswith(f"{field}.") for field in fields):
        return f"reply_field: the reply's schema has no {path!r}; set it to where the label is"
    if choices := fields.get(path):
        axis = setup.open_axes()[name]
        allowed = set(map(axis.find_label, choices))
        if missing := [label for label in axis.labels if label not in allowed]:
            return f"labels: the reply's schema does not allow {missing[0]!r} in {path}"
    return None


def _read_schema(path: Path) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        schema = json.loads(read_text(path))
        Draft202012Validator.check_schema(schema)
        json.dumps(schema, ensure_ascii=False, allow_nan=False).encode()
    except SchemaError as error:
        raise LoopError(f"{path} is not a JSON Schema: {error.message[:200]}") from None
    except (ValueError, RecursionError) as error:
        raise LoopError(f"{path} is not JSON: {error}") from None
    if not isinstance(schema, dict) or not schema:
        raise LoopError(f"{path} must hold the schema of a JSON object")
    return schema
