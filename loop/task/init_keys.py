"""Works out the keys of a task file from a table and from the options of `loop init`."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from loop.axes.axis import cell_key, list_items, split_cell
from loop.errors import LoopError
from loop.metrics.objectives import MEASURES
from loop.tables.formats.records import HISTORY
from loop.tables.labels import (
    MISSING_CODE,
    find_joining,
    is_sure_placeholder,
    unlabelled_rows,
    unwrapped_cells,
)
from loop.tables.table import Table, column_key, nested_value
from loop.tables.text_files import MAX_LABEL_CHARS, MAX_LABELS
from loop.task import columns
from loop.task.init_options import InitOptions, floor_keys, swap_keys
from loop.text import text_key

_PLURAL_NAMES = ("labels", "tags", "intents", "topics", "categories", "classes")
_QUESTION_NAMES = ("question", "prompt", "instruction", "input", "query", "context", "text")
_PATHS_SHOWN = 4

ONE_HOT_AXIS = "labels"
SCALE_OBJECTIVE = "weighted_kappa"


def inner_column(table: Table, at: int) -> int:
    """Returns a label column or, if it holds JSON objects of one key, that key's column."""
    name, values = table.header[at], [*map(nested_value, {c[at] for _, c in table.rows} - {""})]
    nested = [value for value in values if _holds_object(value)]
    if not nested:
        return at
    paths = sorted({path for value in nested[:1000] for path in _leaf_paths(value, name)})
    is_one_value = all(
        isinstance(value, dict) and not any(isinstance(x, list) for x in value.values())
        for value in values
    )
    if not is_one_value and unwrapped_cells(table, at):
        return at
    if len(paths) == 1 and len(nested) == len(values) and isinstance(nested[0], dict):
        return table.require(paths[0])
    raise LoopError(
        f"{table.path}: the column {name!r} holds JSON objects, not labels. Give the path to the "
        f"label, such as {' or '.join(f'--label {shlex.quote(x)}' for x in paths[:_PATHS_SHOWN])}"
    )


def axis_keys(
    tables: Sequence[Table], at: int, options: InitOptions, used: Sequence[str]
) -> dict[str, Any]:
    """Returns the kind, the labels and the names of the codes of the axis that a column holds.

    `used` names all the columns that the task reads.
    """
    train, name = tables[0], tables[0].header[at]
    given_names, stored = _values_for(train, at, options.names), train.hints.names.get(name, [])
    order, measure = _values_for(train, at, options.ordinal), MEASURES.get(options.objective or "")
    needs_scale = not options.ordinal and measure is not None and measure.kinds == ("ordinal",)
    is_scale = order is not None or needs_scale
    cells = [_label_cells(table, name, used) for table in tables]
    keys = _multi_keys(train, at, options, sorted(cells[0]))
    labels = _collect_labels(tables, cells, name, keys, decoded=given_names is None)
    if (stored or not is_scale) and _has_missing_code(labels, given_names, stored):
        labels = [label for label in labels if cell_key(label) != MISSING_CODE]
    if given_names is None:
        names = {str(code): label for code, label in enumerate(stored)}
    else:
        names = _given_names(name, labels, given_names, stored)
    if names:
        known = {*map(cell_key, names), *map(cell_key, names.values())}
        others = [label for label in labels if cell_key(label) not in known]
        labels = list(dict.fromkeys([*names.values(), *others]))
    if not 2 <= len(labels) <= MAX_LABELS:
        raise train.refusal(
            f"the column {name!r} holds {len(labels):,} different labels; an axis needs from 2 to "
            f"{MAX_LABELS:,}, on rows that are not marked as unlabelled",
            "If the labels are in another column, name it with --label COL",
        )
    if is_scale and not keys:
        keys["kind"] = "ordinal"
        labels = labels if names and not order else _in_order(name, labels, order or [])
    return keys | {"labels": labels} | ({"names": names} if names else {})


def _label_cells(table: Table, column: str, used: Sequence[str]) -> Counter[str]:
    """Counts a column's cells, without their wrappers, on the rows that someone labelled."""
    if (at := table.find(column)) is None:
        return Counter()
    unlabelled, unwrapped = unlabelled_rows(table, [at], used), unwrapped_cells(table, at)
    cells = Counter(cells[at] for number, cells in table.rows if number not in unlabelled)
    counts = Counter[str]()
    for cell, times in cells.items():
        if cell and not is_sure_placeholder(cell):
            counts[unwrapped.get(cell, cell)] += times
    return counts


def _has_missing_code(labels: Sequence[str], given: list[str] | None, stored: list[str]) -> bool:
    """Tells whether -1 stands for "not labelled". Beside only 0 and 1, it may be a real label."""
    codes = set(map(cell_key, labels))
    if MISSING_CODE not in codes or stored:
        return bool(stored)
    if given is None:
        return {"0", "2"} <= codes and all(map(str.isdecimal, codes - {MISSING_CODE}))
    if all(":" in entry for entry in given):
        return not any(entry.startswith(f"{MISSING_CODE}:") for entry in given)
    return len(given) < len(codes)


def _holds_object(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) and item for item in items)


def _leaf_paths(value: Any, path: str, depth: int = 8) -> Iterator[str]:
    if not depth or not _holds_object(value):
        yield path
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:1]):
        yield from _leaf_paths(inner, f"{path}.{key}", depth - 1)


def _values_for(table: Table, at: int, flags: Iterable[str]) -> list[str] | None:
    """Returns what follows `COL=` in the flag for this column, or `None` if it has no flag."""
    for column, _, values in (flag.partition("=") for flag in flags):
        if table.find(column) == at:
            return [value.strip() for value in values.split(",")] if values else []
    return None


def _multi_keys(table: Table, at: int, options: InitOptions, cells: list[str]) -> dict[str, Any]:
    """Returns the keys of a column whose cells hold several labels, or none for any other."""
    name, joining = table.header[at], find_joining(cells)
    keys = {"kind": "multi"}
    if joining and joining.separator:
        keys["separator"] = joining.separator
    if at in map(table.find, options.multi) or any(len(list_items(c) or ()) > 1 for c in cells):
        return keys
    if not joining or _values_for(table, at, options.ordinal) is not None:
        return {}
    if column_key(name) in _PLURAL_NAMES:
        return keys
    if at in map(table.find, options.label):
        return {}
    flag = shlex.quote(name)
    raise LoopError(
        f"{table.path}: in the column {name!r}, {joining.example[:80]!r} may be one label or "
        f"several. Give --multi {flag} if it is several, or --label {flag} if it is one"
    )


def _collect_labels(
    tables: Sequence[Table],
    counts: Sequence[Counter[str]],
    column: str,
    multi: dict[str, Any],
    *,
    decoded: bool,
) -> list[str]:
    """Lists the labels in some tables' cells, each in its most common spelling.

    If `decoded`, a file's own names replace its codes, unless the train file has only bare codes.
    """
    has_bare_codes = column not in tables[0].hints.names and all(map(str.isdecimal, counts[0]))
    spellings: dict[str, Counter[str]] = {}
    for table, cells in zip(tables, counts, strict=True):
        own = table.hints.names.get(column, []) if decoded and not has_bare_codes else []
        names = {str(code): name for code, name in enumerate(own)}
        for cell, times in cells.items():
            items = split_cell(cell, multi.get("separator")) if multi else list_items(cell)
            for item in [cell] if items is None else items:
                if len(label := names.get(cell_key(item), item)) > MAX_LABEL_CHARS:
                    at = table.require(column)
                    number = next((n for n, row in table.rows if item in row[at]), 1)
                    raise LoopError(
                        f"{table.path}, row {number}: a label is over {MAX_LABEL_CHARS} characters"
                    )
                if key := cell_key(label):
                    spellings.setdefault(key, Counter())[" ".join(label.split())] += times
    return [_usual_spelling(key, counts) for key, counts in sorted(spellings.items())]


def _usual_spelling(key: str, counts: Counter[str]) -> str:
    """Picks the commonest spelling, but 1 is what was meant, however often it is written 1.0."""
    is_whole_number = key.removeprefix("-").isdecimal() and key in counts
    return key if is_whole_number else max(sorted(counts), key=counts.__getitem__)


def _given_names(
    column: str, labels: list[str], given: list[str], stored: list[str]
) -> dict[str, str]:
    """Returns the label of each code, and of each of the file's own names that `--names` changes.

    Another file that has those names for other codes is then read rightly too.
    """
    by_code = _names_by_code(column, labels, given)
    chosen = set(map(cell_key, by_code.values()))
    renamed = {}
    for code, own in enumerate(stored):
        if (name := by_code.get(str(code))) and cell_key(name) != cell_key(own):
            if cell_key(own) in chosen:
                raise LoopError(f"--names calls {code} {name!r}, and the file calls it {own!r}")
            if not own.isdecimal():
                renamed[own] = name
    return renamed | by_code


def _names_by_code(column: str, labels: list[str], given: list[str]) -> dict[str, str]:
    if len(given) < 2 or not all(given):
        raise LoopError(f"--names needs a name for each code: --names {column}=first,second,...")
    known = set(map(text_key, given))
    codes = [cell_key(label) for label in labels if text_key(label) not in known]
    pairs = [entry.partition(":") for entry in given]
    if all(colon for _, colon, _ in pairs):
        names = {cell_key(code): name.strip() for code, _, name in pairs}
        if not set(names).isdisjoint(codes):
            if missing := [code for code in codes if code not in names]:
                raise LoopError(f"--names has no name for {missing[0]!r}, which is in {column!r}")
            return names
    return dict(zip(_all_codes(column, codes, given), given, strict=True))


def _all_codes(column: str, found: list[str], names: list[str]) -> list[str]:
    """Lists the codes in order, including those that no row has."""
    if all(code.removeprefix("-").isdecimal() and len(code) < 20 for code in found):
        if len(found) == len(names):
            return sorted(found, key=int)
        ranges = [[*map(str, range(start, start + len(names)))] for start in (0, 1)]
        if len(fitting := [codes for codes in ranges if set(found) <= set(codes)]) == 1:
            return fitting[0]
    example = ",".join(f"{code}:{name}" for code, name in zip(found[:2], names, strict=False))
    raise LoopError(
        f"--names gives {len(names)} names, and {column!r} holds {json.dumps(found[:12])}, so it "
        f"is not plain which is which. Give each with its code: --names {column}={example},..."
    )


def _in_order(column: str, labels: list[str], order: list[str]) -> list[str]:
    if order:
        if missing := [x for x in labels if cell_key(x) not in map(cell_key, order)]:
            raise LoopError(f"--ordinal leaves out {missing[0]!r}, which is in {column!r}")
        return order
    try:
        return sorted(labels, key=float)
    except ValueError:
        raise LoopError(
            f"the labels of {column!r} are not all numbers, so give their order: "
            f"--ordinal {shlex.quote(column + '=' + ','.join(labels[:8]))}, lowest first"
        ) from None


def task_keys(
    tables: Sequence[Table], options: InitOptions, named: set[str], replies: Sequence[str]
) -> dict[str, Any]:
    """Returns the keys that describe the table's columns, its axes and the objective.

    `named` holds the placeholders, and `replies` the values that a request's reply may have.
    """
    train = tables[0]
    own_columns = len(train.header)
    extras = {
        f"{role}_column": train.require(name)
        for role in ("notes", "group", "time", "split")
        if (name := getattr(options, role))
    }
    text_ats = _text_columns(train, options, named)
    label_ats, flag_ats = _label_columns(train, options, [*text_ats, *extras.values()], replies)
    for table in tables[1:]:
        for at in (*text_ats, *(label_ats[:1] or flag_ats)):
            table.require(train.header[at])
    # A placeholder may spell its column otherwise than the header does.
    spelling = {train.find(name): name for name in named}
    texts = [spelling.get(at, train.header[at]) for at in text_ats]
    has_fields = len(texts) > 1 or not named.isdisjoint(texts)
    axes: dict[str, dict[str, Any]] = {}
    used = [train.header[at] for at in (*text_ats, *label_ats, *flag_ats, *extras.values())]
    for at in label_ats:
        column, keys = train.header[at], axis_keys(tables, at, options, used)
        if at < own_columns:
            axes[text_key(column)] = keys
        else:
            axes[_unused(_last_word(column), axes)] = keys | {"columns": [column]}
    if flags := [train.header[at] for at in flag_ats]:
        keys = {"kind": "multi", "labels": flags, "one_hot": True, "columns": flags}
        axes[_unused(ONE_HOT_AXIS, axes)] = keys
    first = [cells[label_ats[0]] for _, cells in train.rows] if label_ats else []
    primary = next(iter(axes.values()))
    floors = floor_keys(options.floor, primary["labels"])
    return {
        **({"text_columns": texts} if has_fields else {"text_column": texts[0]}),
        "id_column": _id_column(tables, [*text_ats, *label_ats, *flag_ats, *extras.values()]),
        **{key: train.header[at] for key, at in extras.items()},
        "objective": _objective(options.objective, primary, first) | floors,
        "swap": swap_keys(
            train, options, dict(zip(text_ats, texts, strict=True)), primary["labels"]
        ),
        "axes": {
            name: {"role": "tracked" if place else "primary"} | keys
            for place, (name, keys) in enumerate(axes.items())
        },
    }


def judges_whole_chats(train: Table, options: InitOptions) -> bool:
    """Tells whether the chats' last answers are part of what is labelled, and not the labels."""
    if not train.hints.is_chat or train.find("label") is None:
        return False
    if options.label_columns or options.one_hot:
        first = next(iter(options.label_columns), "")
        return text_key(first).partition(".")[0] != "label"
    return not columns.answers_are_labels(train)


def _text_columns(train: Table, options: InitOptions, named: set[str]) -> list[int]:
    given = [train.require(name) for name in options.text]
    placed = sorted(at for at in map(train.find, named) if at is not None)
    pair = [train.require(name) for names, _ in options.swaps for name in names]
    if pair and not (given or placed):  # A judge also reads what the two texts answer.
        given = sorted(at for at in map(train.find, _QUESTION_NAMES) if at is not None)
    if given or placed or pair:
        return list(dict.fromkeys([*(given or placed), *pair]))
    if judges_whole_chats(train, options):
        return [train.require("messages")]
    # Earlier turns that every row has are examples, and any others are part of the row.
    history = train.find(HISTORY) if train.hints.is_chat else None
    if history is not None and len({cells[history] for _, cells in train.rows}) > 1:
        return [history, train.require("text")]
    return [columns.text_column(train)]


def _label_columns(
    train: Table, options: InitOptions, taken: list[int], replies: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Returns the columns that hold an axis each, and those that hold one axis between them."""
    given = list(dict.fromkeys(map(train.require, options.label_columns)))
    flags = list(dict.fromkeys(map(train.require, options.one_hot)))
    if len(flags) == 1:
        raise LoopError("--one-hot takes two or more columns, with commas between them")
    multi = list(dict.fromkeys(map(train.require, options.multi)))
    if not flags and len(marks := [at for at in multi if columns.holds_flags(train, at)]) > 1:
        given, flags = [at for at in given if at not in marks], marks
    if both := {*given, *flags}.intersection(taken):
        raise LoopError(f"the column {train.header[both.pop()]!r} cannot be both text and label")
    if not given and not flags:
        given = [_guessed_label_column(train, taken, replies)]
    return [inner_column(train, at) for at in given], flags


def _guessed_label_column(train: Table, taken: list[int], replies: Sequence[str]) -> int:
    at = columns.label_column(train, taken, replies)
    name = text_key(train.header[at])
    if not train.hints.labels and any(text_key(cells[at]) == name for _, cells in train.rows):
        raise LoopError(
            f"{train.path} seems to have no header, since {name!r} is also a label. Add a row "
            "that names the columns, or confirm this one with --label"
        )
    return at


def _last_word(path: str) -> str:
    """Names an axis after a path's last step. In a reply's key, a dot would mean a level."""
    steps = [step for step in path.split(".") if step and not step.lstrip("-").isdecimal()]
    return text_key(steps[-1]) if steps else "label"


def _unused(name: str, axes: dict[str, Any]) -> str:
    return f"{name}_{len(axes) + 1}" if name in axes else name


def _id_column(tables: Sequence[Table], taken: list[int]) -> str | None:
    at = columns.id_column(tables[0], taken)
    name = None if at is None else tables[0].header[at]
    return name if name and all(table.find(name) is not None for table in tables) else None


def _objective(given: str | None, axis: dict[str, Any], cells: list[str]) -> dict[str, Any]:
    """Returns the objective's keys. If it needs one of two labels, it gets the rarer."""
    if not given:
        return {"name": SCALE_OBJECTIVE} if axis.get("kind") == "ordinal" else {}
    name, _, label = given.partition(":")
    if name in MEASURES and MEASURES[name].takes_label and not label:
        if len(axis["labels"]) != 2 or not cells:
            raise LoopError(f"{name} is of one label, so name it: --objective {name}:LABEL")
        names = axis.get("names", {})
        counts = Counter(cell_key(names.get(cell_key(cell), cell)) for cell in cells)
        label = min(axis["labels"], key=lambda label: counts[cell_key(label)])
    return {"name": name} | ({"label": label} if label else {})
