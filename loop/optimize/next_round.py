"""This module plans `run --from`: a log's classifier and rows, with corrected labels and new rows.

Every earlier row stays in its split, so a row that was tuned on can never reach C. A new label is
added wherever the classifier lists its labels: in its prompt, its message, its reply pattern and
the schemas of its request.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loop.axes.axis import labels_in
from loop.comparisons.sheets import cells_key, written_label
from loop.errors import LoopError
from loop.inference.logged import require_classifier, resolve_logged_name
from loop.inference.seen_rows import Exposure, drop_seen_rows, recall, seen_rows, with_exposure
from loop.inference.sources import LogSource, classifier_of, model_for
from loop.models.resolution import ModelSpec
from loop.optimize.plan import RunPlan, plan_run
from loop.optimize.proposers.sources import ProposerSpec, resolve_proposer
from loop.optimize.settings import Settings
from loop.reports.follow_ups import as_ancestor
from loop.reports.names import new_label_command
from loop.runlog.classifier import short_name
from loop.runlog.derived import truth_of
from loop.runlog.reader import RunLog
from loop.runlog.records import Ancestor, Row, RunMetadata, Split
from loop.tables.duplicates import group_names, same_as
from loop.tables.reading import read_table
from loop.tables.table import Table
from loop.tables.writing import unguard_formula
from loop.task.classifier_setup import row_text
from loop.task.loading import Task
from loop.task.rows import (
    LabelColumn,
    SourceRow,
    duplicate_key,
    labelled_rows,
    labels_of_a_log,
    row_numbers,
)
from loop.task.spec import TaskSpec, logged_spec
from loop.task.splits import divide, shuffled
from loop.text import count, text_key, words

Splits = dict[Split, list[Row]]
_Place = tuple[Split, int]
_QUOTES = "[\"'`*]*"
_BETWEEN = r"\s*(?:,\s*(?:or|and)\b|,|\||/|\bor\b|\band\b)\s*"


def with_added(
    rows: Splits, path: Path, metadata: RunMetadata, exposure: Exposure, notices: list[str]
) -> Splits:
    """Adds a table's rows. Each joins its twin or group, or its own split, or is split as usual."""
    old = [_as_source(row, split) for split, part in rows.items() for row in part]
    spec, new = _read(path, metadata, old, notices)
    seen = zip(new, exposure.has_seen(new), strict=True)
    new = [replace(row, split="A") if is_seen else row for row, is_seen in seen]
    seed = metadata.seed or 0
    try:
        places = _places(_beside_twins(new, old), old, spec, seed, notices)
    except LoopError as error:
        raise LoopError(f"{path}, {error}") from None
    added = {split: [row for row in places if row.split == split] for split in rows}
    sizes = ", ".join(f"{split} {len(part):,}" for split, part in added.items())
    notices.append(f"added rows: {sizes}. Every earlier row keeps its split")
    # Mixed in, so that any leading part of A and B is still a random sample.
    return rows | {
        split: shuffled(
            [*(row for row in old if row.split == split), *part],
            "" if split == "C" else str(seed),
            notes=split == "A",
        )
        for split, part in added.items()
        if part
    }


def _read(
    path: Path, metadata: RunMetadata, old: list[SourceRow], notices: list[str]
) -> tuple[TaskSpec, list[SourceRow]]:
    spec = logged_spec(metadata)
    table = read_table(path, spec.texts)
    notices += table.notices
    optional = {"id_column": spec.id_column, "time_column": spec.time_column}
    absent = {key: None for key, name in optional.items() if name and table.find(name) is None}
    spec = spec.model_copy(update=absent)
    if spec.group_column:
        table.require(spec.group_column)
    known = {row.key for row in old}
    new, repeats = [], []
    for row in labelled_rows(table, spec, metadata, notices, is_test=True):
        if row.key in known or duplicate_key(unguard_formula(row.text)) in known:
            repeats.append(row.number)
        else:
            new.append(row)
    if repeats:
        notices.append(
            f"{path.name}: left out {row_numbers(repeats)}, which the log has already; "
            "--corrections changes a label"
        )
    return spec, _with_own_ids(new, old)


def _beside_twins(new: list[SourceRow], old: list[SourceRow]) -> list[SourceRow]:
    """Puts new rows in the splits of their twins and groups, and then their own twins too."""
    placed: list[SourceRow] = []
    anchors = old
    while anchors and new:
        pairs = [*zip(new, same_as(new, anchors), strict=True)]
        new = [row for row, at in pairs if at is None]
        anchors = [_beside(row, anchors[at]) for row, at in pairs if at is not None]
        placed += anchors
    return placed + new


def _beside(row: SourceRow, twin: SourceRow) -> SourceRow:
    is_member = not row.group or row.group in group_names(twin.group)
    return replace(row, split=twin.split, group=twin.group if is_member else row.group)


def _places(
    new: list[SourceRow], old: list[SourceRow], spec: TaskSpec, seed: int, notices: list[str]
) -> list[SourceRow]:
    """Returns the new rows, each with the letter of its split."""
    unplaced = [row for row in new if not row.split]
    carved = divide(unplaced, [], spec.model_copy(update={"split_column": None}), seed, notices)
    named = _with_splits(unplaced, carved) + [row for row in new if row.split]
    # Every row now names its split, so this only reads the names and drops twins across them.
    by_name = spec.model_copy(update={"split_column": spec.split_column or "its split"})
    return _with_splits(named, divide([*old, *named], [], by_name, seed, []))


def _with_splits(rows: list[SourceRow], splits: Splits) -> list[SourceRow]:
    homes = {row.id: split for split, part in splits.items() for row in part}
    return [replace(row, split=homes[row.id]) for row in rows if row.id in homes]


def _as_source(row: Row, split: Split) -> SourceRow:
    key, notes, group = duplicate_key(row.text), row.notes or "", row.group or ""
    return SourceRow(0, row.id, row.text, row.fields, row.labels, key, notes, group, "", split)


def _with_own_ids(new: Sequence[SourceRow], old: Sequence[SourceRow]) -> list[SourceRow]:
    taken, renamed = {row.id for row in old}, []
    for row in new:
        name = row.id
        while name in taken:
            name += f"#{row.number}"
        taken.add(name)
        renamed.append(replace(row, id=name))
    return renamed


def corrected(metadata: RunMetadata, path: Path, notices: list[str]) -> dict[Split, list[Row]]:
    """Applies a table of corrected labels. An empty cell or a suggested label changes nothing."""
    table = read_table(path, ["id", "label", "text", *metadata.axes])
    notices += table.notices
    before = metadata.rows or {}
    rows, finder = {s: list(part) for s, part in before.items()}, _Finder(metadata, table)
    columns = _label_columns(metadata, table)
    for number, cells in table.rows:
        for name, column in columns.items():
            label = written_label(column, table, number, cells)
            for split, index in () if label is None else finder.places(number, cells):
                row = rows[split][index]
                if row.labels.get(name) not in (before[split][index].labels.get(name), label):
                    raise LoopError(f"{path}, row {number}: an earlier row gives it another label")
                rows[split][index] = row.model_copy(update={"labels": row.labels | {name: label}})
    changed = sum(x != y for s in rows for x, y in zip(before[s], rows[s], strict=True))
    notice = f"{path.name} corrected {count(changed, 'row')}"
    if not changed:
        heading = table.header[next(iter(columns.values())).places[0]]
        notice += f": write each right label in its column {heading!r}"
    notices += [f"{path.name}: {text}" for text in next(iter(columns.values())).notices()]
    notices.append(notice)
    return rows


def _label_columns(metadata: RunMetadata, table: Table) -> dict[str, LabelColumn]:
    """Finds each axis's column. The list of suspects calls the primary one `label`."""
    source, primary = metadata.columns, metadata.open_primary_axis()
    if table.find("suggested_label") is not None:
        return {primary.name: LabelColumn(table, primary, [table.require("label")], source)}
    axes = metadata.open_axes()
    found = {name: LabelColumn.find(table, axis, source, axes) for name, axis in axes.items()}
    columns = {name: column for name, column in found.items() if column}
    is_plain = table.find("label") is not None and "label" not in metadata.axes
    if primary.name not in columns and (is_plain or not columns):
        place = table.require(primary.name, "label")
        columns[primary.name] = LabelColumn(table, primary, [place], source, axes)
    return columns


class _Finder:
    """Finds a table's row in the log by id or by text, since a spreadsheet may spoil either."""

    def __init__(self, metadata: RunMetadata, table: Table) -> None:
        self._path = table.path
        self._id_at = table.find("id", *filter(None, [metadata.columns.id]))
        self._split_at = table.find("split")
        own = {name: table.find(name) for name in metadata.text_columns or metadata.columns.texts}
        if not own or None in own.values():
            own = {"text": table.find("text")}
        self._texts = {name: at for name, at in own.items() if at is not None}
        if self._id_at is None and not self._texts:
            table.require("id", "text")
        self._index: dict[Hashable, list[_Place]] = defaultdict(list)
        for split, part in (metadata.rows or {}).items():
            for at, row in enumerate(part):
                self._index[row.id].append((split, at))
                self._index[cells_key([row.text])].append((split, at))

    def places(self, number: int, cells: list[str]) -> list[_Place]:
        row_id = "" if self._id_at is None else cells[self._id_at]
        by_id = self._index.get(row_id) or self._index.get(row_id.removeprefix("'"), [])
        text = row_text({name: cells[at] for name, at in self._texts.items()})
        if by_text := self._index.get(cells_key([text])):
            return [place for place in by_text if place in by_id] or by_text
        split = "" if self._split_at is None else cells[self._split_at].upper()
        found = [place for place in by_id if place[0] == split] or by_id
        if len(found) != 1:
            cause = "several splits have that id; add a column `split`" if found else "no such row"
            raise LoopError(f"{self._path}, row {number}: in the log, {cause}")
        return found


@dataclass(frozen=True)
class NextRound:
    task: Task
    ancestors: list[Ancestor]
    exposure: Exposure
    """The classifier has seen this, besides the rows of A and B."""
    new_labels: list[str]


def next_round(
    source: LogSource, corrections: Path | None, add: Path | None, new_labels: Sequence[str] = ()
) -> NextRound:
    log = source.log
    require_classifier(log)
    metadata, notices = log.metadata, list[str]()
    if metadata.rows is None:
        raise LoopError(f"{log.path} holds no rows, so no round can follow it")
    before, exposure = metadata.rows, _earlier_exposure(log)
    metadata, prompt = with_new_labels(metadata, source.prompt, new_labels)
    spec, files = logged_spec(metadata), {"--corrections": corrections, "--add": add}
    with labels_of_a_log(
        metadata, lambda label: new_label_command(source.as_typed, files, [*new_labels, label])
    ):
        mended = corrected(metadata, corrections, notices) if corrections else before
        rows = with_added(mended, add, metadata, exposure, notices) if add else mended
    axis = metadata.open_primary_axis()
    used = {x for part in rows.values() for true in truth_of(part, axis) for x in labels_in(true)}
    names = list(axis.labels[len(axis.labels) - len(new_labels) :])
    if unused := [name for name in names if name not in used]:
        raise LoopError(f"no row has the new label {unused[0]!r}; give some with --add FILE")
    added = {split: len(rows[split]) - len(before[split]) for split in rows}
    changed = {s: sum(x != y for x, y in zip(before[s], mended[s], strict=True)) for s in rows}
    ancestor = as_ancestor(log, source.iteration).model_copy(
        update={"corrected": changed, "added": added}
    )
    if add and spec.data.test_note and (more := ancestor.added["C"]):
        note = f"{spec.data.test_note} Since then, {count(more, 'row')} came from {add.name}."
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"test_note": note})})
    if add:  # The task vouched for its own rows alone.
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"public": False})})
    # An older run may have split near-duplicates, and a new row may have twins in two splits.
    tuned = Exposure(seen_rows([*rows["A"], *rows["B"]]))
    rows = rows | {
        "C": drop_seen_rows(rows["C"], tuned, "the winner", "--add gives new rows", notices)
    }
    read = [log.path, *filter(None, files.values())]
    task = Task(spec, prompt, metadata.without_rows(), rows, notices, read)
    return NextRound(task, [*metadata.ancestors, ancestor], exposure, names)


def plan_next(
    source: LogSource,
    following: NextRound,
    model: ModelSpec | None,
    proposer: ProposerSpec | None,
    settings: Settings,
) -> tuple[Task, RunPlan]:
    """Plans a run whose baseline is the whole of an earlier classifier, on its model or another."""
    logged, task = source.log.metadata, following.task
    name = resolve_logged_name(logged.run_id, "model", logged.model) if model is None else model
    start = classifier_of(source, model_for(name, logged, settings.cache_name), None, task.notices)
    inherited: dict[str, Any] = {
        "ancestors": following.ancestors,
        "start_examples": source.step.examples,
        "new_labels": following.new_labels,
    }
    a_sample = None
    if short_name(start.model.name) == short_name(logged.model):
        is_calibrated = logged.calibrate or bool(start.calibration and start.calibration.bias)
        examples = logged.examples if settings.examples is None else settings.examples
        kept = {"examples": examples, "calibrate": settings.calibrate or is_calibrated}
        # The baseline's rule is fitted again, and comes out the same only on the same rows.
        if start.calibration and settings.sample is None:
            kept["sample"], a_sample = logged.sample, logged.a_sample
        settings = settings.model_copy(update=kept)
        inherited |= {
            "min_accuracy": logged.accuracy_to_keep,
            "promises_floors": logged.promises_floors,
        }
    if proposer is None and logged.proposer not in (None, logged.model, logged.optimizer):
        proposer = resolve_logged_name(logged.run_id, "proposer", logged.proposer or "")
    editor = resolve_proposer(proposer, start.model, examples=settings.examples)
    task = replace(task, setup=task.setup.with_logprobs(start.template.setup.reply.logprobs))
    plan = plan_run(task, start.model, editor, settings, a_sample)
    metadata = plan.metadata.model_copy(update=inherited)
    return task, replace(plan, metadata=with_exposure(metadata, following.exposure))


def _earlier_exposure(log: RunLog) -> Exposure:
    """Returns what the first round's start prompt, or an imported prompt, had seen."""
    metadata = log.metadata
    logged = Exposure.logged(metadata.tuned_on, metadata.public)
    if metadata.ancestors:
        return logged
    return logged | recall(metadata.start_prompt, [log.path.parent])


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
