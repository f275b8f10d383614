"""Makes a task folder from a table. It overwrites nothing."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomli_w

from loop.errors import LoopError
from loop.runlog.prompt_text import text_key, words
from loop.task import columns
from loop.task.spec import TASK_FILE
from loop.task.tables import Table, read_table
from loop.task.text_files import read_prompt

PROMPT_FILE = "prompt.md"


def create_task(
    data: Path,
    out: Path,
    *,
    labels: Sequence[str],
    text: str | None,
    test: Path | None,
    prompt: Path | None,
    encoding: str | None,
    sheet: str | None,
) -> None:
    expected = [text] if text else [*labels, *columns.TEXT_NAMES, *columns.LABEL_NAMES]
    sources = {"train": data} | ({"test": test} if test else {})
    tables = [read_table(path, expected, encoding, sheet) for path in sources.values()]
    settings, axes = _choose_columns(tables, text, labels)
    names = _file_names(sources)
    data_settings = names | {"encoding": encoding, "sheet": sheet}
    written = {
        PROMPT_FILE: read_prompt(prompt) if prompt else start_prompt(axes),
        TASK_FILE: _task_file({"name": out.resolve().name} | settings, data_settings, axes),
    }
    copied = {names[role]: path for role, path in sources.items()}
    # A file that is already in its place needs no writing.
    for name, path in [*copied.items(), (PROMPT_FILE, prompt)]:
        if path and (out / name).exists() and path.samefile(out / name):
            (written if name in written else copied).pop(name)
    if taken := [name for name in (*written, *copied) if (out / name).exists()]:
        raise LoopError(f"{out} already has {', '.join(taken)}; nothing was written")
    out.mkdir(parents=True, exist_ok=True)
    for name, path in copied.items():
        shutil.copyfile(path, out / name)
    for name, content in written.items():
        (out / name).write_text(content, encoding="utf-8", newline="\n")


def start_prompt(axes: Mapping[str, Sequence[str]]) -> str:
    lines = [f"Classify the text. Choose exactly one label for {' and one for '.join(axes)}."]
    for axis, labels in axes.items():
        lines += ["", f"Labels for {axis}:"]
        lines += [f"- {label}: {' '.join(words(label)) or label}" for label in labels]
    return "\n".join(lines) + "\n"


def _choose_columns(
    tables: list[Table], text: str | None, labels: Sequence[str]
) -> tuple[dict[str, str | None], dict[str, list[str]]]:
    train = tables[0]
    text_at = train.require(text) if text else columns.text_column(train)
    label_ats = [train.require(name) for name in labels] or [columns.label_column(train, text_at)]
    if text_at in label_ats:
        raise LoopError(f"the column {train.header[text_at]!r} cannot be both text and label")
    name = text_key(train.header[label_ats[0]])
    if not labels and any(text_key(cells[label_ats[0]]) == name for _, cells in train.rows):
        raise LoopError(
            f"{train.path} seems to have no header, since {name!r} is also a label. Add a row "
            "that names the columns, or confirm this one with --label"
        )
    for table in tables[1:]:
        table.require(train.header[text_at])
        table.require(train.header[label_ats[0]])
    id_at = columns.id_column(train, [text_at, *label_ats])
    id_name = None if id_at is None else train.header[id_at]
    if id_name and any(table.find(id_name) is None for table in tables):
        id_name = None
    names = [text_key(train.header[at]) for at in label_ats]
    axes = {name: columns.collect_labels(tables, name) for name in names}
    return {"text_column": train.header[text_at], "id_column": id_name}, axes


def _file_names(sources: Mapping[str, Path]) -> dict[str, str]:
    names = {role: path.name for role, path in sources.items()}
    if len(set(names.values())) < len(names):
        return {role: f"{role}-{name}" for role, name in names.items()}
    return names


def _task_file(
    settings: Mapping[str, str | None],
    data: Mapping[str, str | None],
    axes: Mapping[str, list[str]],
) -> str:
    def pairs(values: Mapping[str, object]) -> str:
        return tomli_w.dumps({key: value for key, value in values.items() if value is not None})

    text = (
        "# `loop check` validates this task without calling a model.\n"
        f"{pairs(settings)}"
        "# The start prompt. Saying what each label means gives the loop a better start.\n"
        f"{pairs({'prompt': PROMPT_FILE})}\n"
        "[data]\n"
        "# train becomes A (read by the proposer) and B (decides when to stop).\n"
        "# test becomes C (only reported). Without it, a fifth of train is held out as C.\n"
        f"{pairs(data)}"
        "# Tell the replay's readers who labelled C:\n"
        '# test_note = "labelled by our support team"\n\n'
        "# Roles: the primary axis drives the loop, a tracked one is scored and reported, and a\n"
        "# guardrail is scored on C only.\n"
    )
    return text + "\n".join(
        pairs({"axes": {axis: {"role": "tracked" if at else "primary", "labels": labels}}})
        for at, (axis, labels) in enumerate(axes.items())
    )
