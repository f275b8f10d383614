"""Makes a task folder from a table. It overwrites nothing, and writes nothing after an error."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import tomlkit

from loop.axes.axis import AXIS_KINDS
from loop.errors import LoopError
from loop.options import AnyPath, AnyTable, Argument, Option, takes
from loop.outputs import write_files
from loop.placeholders import placeholders
from loop.tables.formats.records import HISTORY, SYSTEM
from loop.tables.frames import accepts_frames
from loop.tables.reading import read_table
from loop.tables.table import Table
from loop.tables.text_files import read_bytes, read_prompt, read_text
from loop.task import columns
from loop.task.classifier_setup import make_setup, prompt_of_labels
from loop.task.init_keys import judges_whole_chats, task_keys
from loop.task.init_options import InitOptions
from loop.task.request_file import dotted, read_request
from loop.task.spec import TASK_FILE, TaskSpec, parse_spec
from loop.text import text_key

PROMPT_FILE = "prompt.md"
TEMPLATE_FILE = "message.md"
REQUEST_FILE = "request.json"
_LONGEST_LINE_OF_LABELS = 60
_DATA = (
    "Labelled rows: CSV, TSV, JSON, JSON Lines, xlsx, Parquet or fastText lines, gzipped or not. "
    "Label Studio exports and chat messages are recognized."
)


def create_task(sources: Mapping[str, Path], options: InitOptions, out: Path) -> None:
    if blocker := next((path for path in (out, *out.parents) if path.is_file()), None):
        raise LoopError(f"{blocker} is a file, and --out names the folder to make")
    names = _file_names(sources)
    written = _own_files(options, sources, names, out.resolve().name)
    contents = written | {names[role]: read_bytes(path) for role, path in sources.items()}
    # A user's own file may be in its place already, with other line ends than ours.
    own = {
        PROMPT_FILE: options.prompt,
        TEMPLATE_FILE: options.template,
        REQUEST_FILE: options.request,
    }
    for name, path in own.items():
        if path and (out / name).exists() and path.samefile(out / name):
            del contents[name]
    write_files(out, contents)


def _own_files(
    options: InitOptions,
    sources: Mapping[str, Path],
    names: Mapping[str, str],
    name: str,
) -> dict[str, str]:
    """Returns the text of each file that `init` writes itself, once the task is known to load."""
    usual = [*options.label_columns, *options.one_hot, *columns.TEXT_NAMES, *columns.LABEL_NAMES]
    tables = [
        read_table(path, options.text or usual, options.encoding, options.sheet)
        for path in sources.values()
    ]
    prompt, template = (read_prompt(p) if p else None for p in (options.prompt, options.template))
    request = read_request(options.request, options.instructions) if options.request else None
    named = placeholders([template or prompt, request and request.body])
    keys = task_keys(tables, options, named, request.listed_values if request else [])
    is_chat = tables[0].hints.is_chat and not judges_whole_chats(tables[0], options)
    if is_chat and not (prompt or request):
        prompt = _prompt_of_chat(tables[0], options)
    primary = next(iter(keys["axes"].values()))
    primary.update(_given(reply_field=options.reply_field, reply_pattern=options.reply_pattern))
    instructions = options.instructions
    if (
        request
        and not instructions
        and (chosen := request.naming_most(primary["labels"])) != request
    ):
        request, instructions = chosen, dotted(chosen.instructions)
    keys |= {
        "template": template and TEMPLATE_FILE,
        "request": request and REQUEST_FILE,
        "instructions": instructions,
        "prompt": PROMPT_FILE if prompt or not request else None,
        "reply": _given(format=options.reply_format or (options.reply_pattern and "text")),
    }
    data = {**names, "encoding": options.encoding, "sheet": options.sheet, "public": options.public}
    task_file = _task_file({"name": name, **keys}, data)
    spec = parse_spec(task_file, TASK_FILE)
    if not (prompt or request):
        prompt = _start_prompt(spec)
    try:
        make_setup(spec, prompt or (request.prompt if request else ""), template, None, request)
    except ValueError as error:
        raise LoopError(str(error)) from None
    files = {PROMPT_FILE: prompt, TASK_FILE: task_file, TEMPLATE_FILE: template}
    files[REQUEST_FILE] = read_text(options.request) if options.request else None
    return {name: text for name, text in files.items() if text}


def _start_prompt(spec: TaskSpec) -> str:
    """Writes a prompt from the labels, with what a swap or a pattern adds to them."""
    meanings: dict[str, str] = {}
    if swap := spec.swap:
        better = [f"the text under {column!r} is better" for column in swap.columns]
        meanings = {x: text for pair in swap.labels for x, text in zip(pair, better, strict=True)}
        others = [x for x in spec.axes[spec.primary_axis].labels if x not in meanings]
        meanings |= {others[0]: "neither text is better"} if len(others) == 1 else {}
    axes = (AXIS_KINDS[axis.kind](name, axis.labels) for name, axis in spec.axes.items())
    prompt = prompt_of_labels(axes, meanings)
    if pattern := spec.axes[spec.primary_axis].reply_pattern:
        prompt += (
            "\nEnd your reply with text that matches this regular expression, with the label in "
            f"its group: {pattern}\n"
        )
    return prompt


def _given(**keys: str | None) -> dict[str, str]:
    return {key: value for key, value in keys.items() if value}


def _prompt_of_chat(train: Table, options: InitOptions) -> str | None:
    """Builds a start prompt from the system text and any example turns that every row has."""
    system, history = (
        set() if at is None else {cells[at] for _, cells in train.rows}
        for at in map(train.find, (SYSTEM, HISTORY))
    )
    if train.find(SYSTEM) in map(train.find, options.text) or not (system := system - {""}):
        return None
    if len(set(map(text_key, system))) > 1:
        raise LoopError(
            f"{train.path} has {len(system):,} different system texts. Give the start prompt with "
            f"--prompt FILE or, if each is part of its row, give --text {SYSTEM} --text text"
        )
    examples = [f"Examples:\n{turns}" for turns in history] if len(history) == 1 else []
    return "\n\n".join([min(system), *examples]) + "\n"


def _file_names(sources: Mapping[str, Path]) -> dict[str, str]:
    names = {role: path.name for role, path in sources.items()}
    if len(set(names.values())) < len(names):
        return {role: f"{role}-{name}" for role, name in names.items()}
    return names


def _task_file(keys: dict[str, Any], data: Mapping[str, object]) -> str:
    def pairs(values: Mapping[str, object]) -> str:
        return tomlkit.dumps({key: value for key, value in values.items() if value})

    axes, objective = keys.pop("axes"), keys.pop("objective")
    prompt, reply = keys.pop("prompt"), keys.pop("reply")
    swap = keys.pop("swap")
    start = "# The start prompt. Saying what each label means gives the loop a better start.\n"
    if not prompt:
        start = "# The loop edits the request's instructions, and sends the rest as it is.\n"
    parts = [
        "# `loop check` validates this task without calling a model.\n"
        f"{pairs(keys)}{start}{pairs({'prompt': prompt})}",
        "[data]\n"
        "# train becomes A (read by the proposer) and B (decides when to stop).\n"
        "# test becomes C (only reported). Without it, a fifth of train is held out as C.\n"
        f"{pairs(data)}"
        "# Tell the replay's readers who labelled C:\n"
        '# test_note = "labelled by our support team"\n'
        + ("" if data["public"] else "# Let pages show these rows:\n# public = true\n"),
        pairs({"objective": objective}),
        pairs({"reply": reply}),
        pairs({"swap": swap}),
        "# Roles: the primary axis drives the loop, a tracked one is scored and reported, and a\n"
        "# guardrail is scored on C only.\n"
        + "\n".join(pairs({"axes": {name: _one_a_line(axis)}}) for name, axis in axes.items()),
    ]
    return "\n".join(filter(None, parts))


def _one_a_line(axis: dict[str, Any]) -> dict[str, Any]:
    if sum(map(len, axis["labels"])) < _LONGEST_LINE_OF_LABELS:
        return axis
    return axis | {"labels": tomlkit.item(axis["labels"]).multiline(True)}


@accepts_frames("data", "test")
@takes(InitOptions)
def init(
    data: Annotated[AnyTable, Argument(_DATA, "DATA")],
    out: Annotated[AnyPath, Option("The task folder to make.", "DIR")],
    *,
    test: Annotated[AnyTable | None, Option("Your own test rows, which become C.", "FILE")] = None,
    **options: Any,
) -> Path:
    """Make a task from a table of labelled texts. It overwrites nothing.

    It returns the task's folder. `data` and `test` may also be DataFrames or lists of dicts.
    """
    parsed = InitOptions.parse(**options)
    if not data:
        raise LoopError("no rows were given")
    sources = {"train": Path(data)} | ({"test": Path(test)} if test else {})
    create_task(sources, parsed, Path(out))
    return Path(out)


@contextmanager
def as_task(rows: Any, _name: str) -> Iterator[Any]:
    """Gives a folder with the task that `init` makes of some rows. A path is given as it is."""
    if isinstance(rows, str | os.PathLike):
        yield rows
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = init(rows, Path(scratch, "task"))
        except LoopError as error:
            advice = "To give options for the rows, make a task with loop.init(rows, out, ...)"
            raise LoopError(f"{error}. {advice}") from None
        yield folder
