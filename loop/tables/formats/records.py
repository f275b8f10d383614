"""Reads JSON records, one a line or in an array, as rows whose header is every key that occurs.

Label Studio's tasks and OpenAI's chats are given plain columns for their text and their label.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import count
from typing import Any, Self, TextIO

from loop.tables.labels import path_label
from loop.tables.table import Line, Record, TableSource, column_key
from loop.tables.text_files import MAX_COLUMNS, MAX_ROW_CHARS

# These are all that a task has before it is imported, when it is a row of an unlabelled pool.
_IMPORTED_KEYS = frozenset({"id", "data", "meta", "predictions"})

SYSTEM, HISTORY = "system", "history"

Records = Iterator[tuple[int, Record]]

_BLOCK_CHARS = 2**16
_SPACE = re.compile(r"\s*")


def with_task_columns(source: TableSource, number: int, task: Record) -> Record:
    """Gives a Label Studio task a column for each field and control. Other records pass through."""
    data, annotations = task.get("data"), task.get("annotations", task.get("completions"))
    if isinstance(data, dict) and _IMPORTED_KEYS.issuperset(task):
        return task | {name: value for name, value in data.items() if name not in task}
    if not isinstance(data, dict) or not isinstance(annotations, list):
        return task
    labels = _agreed_labels(source, number, objects_in(annotations))
    texts = {name: value for name, value in data.items() if isinstance(value, str)}
    source.hints.labels.update(dict.fromkeys(labels))
    source.hints.texts.update({name: None for name in texts if name not in task})
    # A field that is named as a control holds an older label. `data.NAME` still gives it.
    own = {name: value for name, value in data.items() if name not in source.hints.labels}
    return task | {name: value for name, value in (own | labels).items() if name not in task}


def _agreed_labels(source: TableSource, number: int, annotations: list[Record]) -> Record:
    """Takes the annotation marked as ground truth, or else each control's commonest answer."""
    made = [each for each in annotations if not each.get("was_cancelled")]
    answers = [*map(_answers, [each for each in made if each.get("ground_truth")] or made)]
    if not answers:
        source.mark_unlabelled(number, "which nobody annotated")
    labels: Record = {}
    for control in dict.fromkeys(name for answer in answers for name in answer):
        votes = Counter(answer.get(control, ()) for answer in answers).most_common(2)
        chosen, most = votes[0]
        if len(votes) > 1 and votes[1][1] == most:
            source.notice(f"the annotations of row {number} are tied on {control}")
            source.mark_unlabelled(number, "where the annotations are tied", control)
            chosen = ()
        labels[control] = list(chosen) if len(chosen) > 1 else "".join(chosen)
    return labels


def _answers(annotation: Record) -> dict[str, tuple[str, ...]]:
    """Returns the answers by control.

    A span or a box labels only part of a text, and is left out.
    """
    answers = {}
    for result in objects_in(annotation.get("result")):
        kind, value = result.get("type", "choices"), result.get("value")
        if kind not in ("choices", "taxonomy", "rating", "number") or not isinstance(value, dict):
            continue
        if "start" not in value and (given := value.get(kind)) is not None:
            items = given if isinstance(given, list) else [given]
            answers[str(result.get("from_name", kind))] = tuple(sorted(map(path_label, items)))
    return answers


def objects_in(value: Any) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def with_chat_columns(source: TableSource, number: int, record: Record) -> Record:
    """Gives a chat columns for its last question, its answer, its system text and its history.

    A record that has a text or a label of its own is returned as it is.
    """
    messages = record.get("messages")
    if not isinstance(messages, list) or not {"text", "label"}.isdisjoint(map(column_key, record)):
        return record
    if not all(isinstance(message, dict) and "role" in message for message in messages):
        return record
    if messages and str(messages[-1].get("weight")) in ("0", "0.0"):
        source.mark_unlabelled(number, "where the answer has a weight of 0")
    turns = [(str(message["role"]), _content(message)) for message in messages]
    system = [text for role, text in turns if role in ("system", "developer")]
    turns = [(role, text) for role, text in turns if role not in ("system", "developer")]
    answer = turns.pop()[1] if turns and turns[-1][0] == "assistant" else ""
    if not answer:
        source.mark_unlabelled(number, "where the chat has no answer")
    text = turns.pop()[1] if turns and turns[-1][0] == "user" else ""
    history = "\n".join(f"{role}: {said}" for role, said in turns)
    found = {"label": answer, SYSTEM: "\n\n".join(system), HISTORY: history}
    columns = {"text": text} | {name: value for name, value in found.items() if value}
    source.hints.texts["text"] = source.hints.labels["label"] = None
    source.hints.is_chat = True
    taken = set(map(column_key, record))
    return record | {name: value for name, value in columns.items() if name not in taken}


def _content(message: Record) -> str:
    """Returns a message's text or, if it calls a tool, the call's arguments."""
    content = message.get("content")
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = "\n".join(part for part in parts if isinstance(part, str))
    match message:
        case {"tool_calls": [{"function": {"arguments": str(arguments)}}, *_]}:
            return arguments
        case _:
            return str(content) if isinstance(content, str) else ""


class JsonCell(str):
    """A streamed cell that was not a JSON string, whose `source` a writer of JSON can put back."""

    source: str

    @classmethod
    def of(cls, source: str) -> Self:
        cell = cls("" if source == "null" else source)
        cell.source = source
        return cell


def json_decoder(source: TableSource) -> json.JSONDecoder:
    """Makes a decoder that keeps numbers as typed, since 1.10 and 1.1 are different labels."""
    number = JsonCell.of if source.streamed else str
    return json.JSONDecoder(parse_int=number, parse_float=number, parse_constant=lambda _: None)


def record_lines(source: TableSource, read: Callable[[], Records]) -> Generator[Line]:
    """Yields the header and then the rows. The file is read twice, so that no row need be kept."""
    places, header = _find_columns(source, _flattened(source, read()))
    yield 0, header
    for number, record in _flattened(source, read()):
        cells = [""] * len(header)
        try:
            for name, value in record.items():
                cells[places[name]] = value if type(value) is str else _cell(value, source.streamed)
            "".join((*record, *cells)).encode()
        except UnicodeError:
            raise source.error(number, "half of a surrogate pair, which is not text") from None
        except RecursionError:
            raise source.error(number, "a value is nested too deeply") from None
        if len({places[name] for name in record}) < len(record):
            raise source.error(number, "two keys differ only in spelling")
        yield number, cells


def _find_columns(source: TableSource, records: Records) -> tuple[dict[str, int], list[str]]:
    places: dict[str, int] = {}
    by_key: dict[str, int] = {}
    header: list[str] = []
    for rows, (number, record) in enumerate(records, 1):
        source.check_row_count(rows, number)
        for name in (name for name in record if name not in places):
            places[name] = by_key.setdefault(column_key(name), len(header))
            if places[name] == len(header):
                header.append(name)
            if len(header) > MAX_COLUMNS:
                raise source.error(number, f"over the limit of {MAX_COLUMNS:,} columns")
    return places, header


def _flattened(source: TableSource, records: Records) -> Records:
    for number, record in records:
        if "messages" in record:
            record = with_chat_columns(source, number, record)
        elif "data" in record:
            record = with_task_columns(source, number, record)
        yield number, record


def _cell(value: Any, streamed: bool) -> str:
    if streamed:
        return JsonCell.of(_as_typed(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_typed, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_as_typed(key)}: {_as_typed(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    return value.source if isinstance(value, JsonCell) else json.dumps(value, ensure_ascii=False)


def json_lines(source: TableSource) -> Generator[Line]:
    return record_lines(source, partial(_records, source))


def _records(source: TableSource) -> Records:
    for number, value in _values(source, json_decoder(source)):
        if not isinstance(value, dict):
            raise source.error(number, "each row must be one JSON object")
        yield number, value


def _values(source: TableSource, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    with source.open() as file:
        is_array = file.read(_BLOCK_CHARS).lstrip().startswith("[")
    if is_array:
        with source.open() as file:
            yield from _ArrayReader(source, file, decoder).items()
        return
    for number, line in source.numbered_lines():
        try:
            yield number, decoder.decode(line)
        except (ValueError, RecursionError) as error:
            cause = f"not a line of JSON ({_reason(error)})"
            raise source.error(number, cause, line.rstrip()) from None


class _ArrayReader:
    """Decodes an array one item at a time, from a window that moves along the file."""

    def __init__(self, source: TableSource, file: TextIO, decoder: json.JSONDecoder) -> None:
        self._source = source
        self._file = file
        self._decoder = decoder
        self._window = ""
        self._at = 0

    def items(self) -> Iterator[tuple[int, Any]]:
        self._take("[")
        for number in count(1):
            if self._take("]"):
                break
            if number > 1 and not self._take(","):
                raise self._source.error(number, "the array lacks a comma or a ] here")
            yield number, self._item(number)
        if self._next_character():
            raise self._source.error(number, "more follows the array's closing ]")

    def _item(self, number: int) -> Any:
        self._next_character()
        while True:
            try:
                item, self._at = self._decoder.raw_decode(self._window, self._at)
            except (ValueError, RecursionError) as error:
                # The item may only be cut off by the window's end.
                cause = f"not JSON ({_reason(error)})"
                if len(self._window) - self._at >= MAX_ROW_CHARS:
                    cause += f", or over the limit of {MAX_ROW_CHARS:,} characters for a row"
                elif self._read_more():
                    continue
                raise self._source.error(number, cause) from None
            else:
                return item

    def _take(self, character: str) -> bool:
        found = self._next_character() == character
        self._at += found
        return found

    def _next_character(self) -> str:
        """Moves past white space, and returns what follows, or `""` at the end of the file."""
        while True:
            space = _SPACE.match(self._window, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def _read_more(self) -> bool:
        rest = self._window[self._at :]
        # The window grows fast, since a long item is decoded anew each time.
        more = self._file.read(max(_BLOCK_CHARS, min(15 * len(rest), MAX_ROW_CHARS - len(rest))))
        self._window, self._at = rest + more, 0
        return bool(more)


def _reason(error: Exception) -> str:
    return error.msg if isinstance(error, json.JSONDecodeError) else "nested too deeply"
