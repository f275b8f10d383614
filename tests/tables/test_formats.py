import bz2
import gzip
import io
import json

import pytest

from loop import LoopError
from loop import installation as extras
from loop.tables import table as gzip_files
from loop.tables.formats import parquet
from loop.tables.labels import unwrapped_cells
from loop.tables.reading import read_table, stream_table
from tests.tables.test_reading import CLEAN, HEADER, ROWS, SAVED_AS, cells, json_lines


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


def columns(path, *names):
    """As a table and as a stream, which must agree."""
    table = read_table(path, names)
    places = [*map(table.require, names)]
    whole = [[row[at] for at in places] for _, row in table.rows]
    with stream_table(path, names) as stream:
        places = [*map(stream.require, names)]
        assert [[row[at] for at in places] for _, row in stream.rows] == whole
    return whole


def parquet_bytes(records, metadata=None):
    pyarrow = pytest.importorskip("pyarrow")
    from pyarrow.parquet import write_table

    table = pyarrow.Table.from_pylist(records).replace_schema_metadata(metadata)
    write_table(table, file := io.BytesIO(), row_group_size=2000)
    return file.getvalue()


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def studio_task(number, text, *answers, **annotation):
    """An answer maps each control to its choices."""
    annotations = [
        annotation
        | {
            "id": 7,
            "result": [
                {"from_name": name, "type": "choices", "value": {"choices": choices}}
                for name, choices in answer.items()
            ],
        }
        for answer in answers
    ]
    return {"id": number, "data": {"body": text}, "annotations": annotations, "drafts": []}


def chat(*turns):
    pairs = zip(turns[::2], turns[1::2], strict=True)
    return {"messages": [{"role": role, "content": content} for role, content in pairs]}


@pytest.mark.parametrize("name", ["utf-16.csv", "windows.csv", "array.json", "book.xlsx"])
def test_gzip_makes_no_difference(saved, name):
    content = SAVED_AS[name]
    packed = gzip.compress(content.encode() if isinstance(content, str) else content)
    assert cells(read_table(saved(f"{name}.GZ", packed), ["text"])) == ROWS


def test_a_name_need_not_tell_the_format(saved):
    assert columns(saved("rows.gz", gzip.compress(json_lines(ROWS).encode())), *HEADER) == ROWS


@pytest.mark.parametrize("read", [read_table, lambda *given: stream_table(*given).__enter__()])
def test_a_gzip_bomb_is_refused(saved, monkeypatch, read):
    monkeypatch.setattr(gzip_files, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(LoopError, match="unpacks to over the limit"):
        read(saved("r.csv.gz", gzip.compress(b"text,label\n" + b"a,b\n" * 2**20)), ["text"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.csv.gz", gzip.compress(CLEAN.encode())[:-20], "damaged or unfinished gzip"),
        ("r.csv.bz2", bz2.compress(CLEAN.encode()), "compressed with bzip2"),
        ("r.zip", SAVED_AS["book.xlsx"], "a zip archive"),
        ("r.db", b"SQLite format 3\0", "an SQLite database"),
    ],
    ids=range(4),
)
def test_a_file_that_is_not_read_is_refused_for_its_real_cause(saved, name, content, cause):
    with pytest.raises(LoopError, match=cause):
        read_table(saved(name, content), ["text"])


def test_parquet_gives_texts_numbers_lists_and_paths(saved):
    records = [
        {"text": "é", "n": 1, "tags": ["a", "b"], "data": {"kind": "x"}, "score": 0.5},
        {"text": "b", "n": None, "tags": [], "data": None, "score": float("nan")},
    ]
    path = saved("r.parquet", parquet_bytes(records))
    assert columns(path, "text", "n", "tags", "data.kind", "score") == [
        ["é", "1", '["a", "b"]', "x", "0.5"],
        ["b", "", "[]", "", ""],
    ]


def test_parquet_that_is_damaged_swollen_or_without_its_extra(saved, monkeypatch):
    content = parquet_bytes([{"text": "word " * 1000}] * 100)
    with pytest.raises(LoopError, match="not a readable Parquet file"):
        read_table(saved("cut.parquet", content[:-30]), ["text"])
    monkeypatch.setattr(parquet, "MAX_TABLE_CHARS", 50_000)
    with pytest.raises(LoopError, match="row 10: the table is over the limit"):
        read_table(saved("r.parquet", content), ["text"])
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(LoopError, match=r"loop-replay\[parquet\]"):
        read_table(saved("r.parquet", content), ["text"])


def test_a_dotted_path_goes_through_objects_and_lists(saved):
    records = [{"a": {"b": [{"c": 1.5}], "d.e": "x"}, "a.f": "own"}, {"a": {"b": []}, "a.f": "too"}]
    path = saved("r.jsonl", as_lines(records))
    assert columns(path, "a.b.0.c", "a.d.e", "a.f") == [["1.5", "x", "own"], ["", "", "too"]]
    with pytest.raises(LoopError, match=r"no column 'a\.typo'"):
        columns(path, "a.typo")
    printed = saved("r.csv", "text,meta\nhi,\"{'tag': 'x', 'seen': None}\"\n")
    assert columns(printed, "text", "meta.tag") == [["hi", "x"]]


def test_fasttext_lines(saved):
    lines = "__label__a one, two\n\n__label__a __label__b three\nfour __label__b\nfive\n"
    assert columns(saved("r.train", lines + "__label__2 , six"), "text", "label") == [
        ["one, two", "a"],
        ["three", '["a", "b"]'],
        ["four", "b"],
        ["five", ""],
        ["six", "2"],
    ]


def test_label_studio_gives_the_agreed_annotation(saved):
    a, b = {"topic": ["a"]}, {"topic": ["b"]}
    reviewed = studio_task(5, "reviewed", a, a, b)
    reviewed["annotations"][2]["ground_truth"] = True
    tasks = [
        studio_task(1, "most", a, b, b),
        studio_task(2, "tied", a, b),
        studio_task(3, "skipped", a, was_cancelled=True),
        studio_task(4, "both", {"topic": ["b", "a"]}),
        reviewed,
    ]
    path = saved("export.json", json.dumps(tasks))
    assert [row[1] for row in columns(path, "body", "topic")] == ["b", "", "", '["a", "b"]', "b"]
    assert read_table(path, []).notices == [
        "export.json: the annotations of row 2 are tied on topic"
    ]


def test_label_studios_other_forms(saved):
    unlabelled = saved("tasks.json", json.dumps([{"data": {"text": "one"}, "predictions": []}]))
    assert columns(unlabelled, "text") == [["one"]]
    flat = [{"text": "one", "annotation_id": 1, "topic": {"choices": ["a", "b"]}}]
    table = read_table(saved("min.json", json.dumps(flat)), ["text"])
    assert [*unwrapped_cells(table, table.require("topic")).values()] == ['["a", "b"]']


def test_a_chat_gives_its_last_question_and_answer(saved):
    called = chat("user", "two", "assistant", None)
    called["messages"][1]["tool_calls"] = [{"function": {"arguments": '{"topic": "y"}'}}]
    records = [
        chat("developer", "Sort.", "user", [{"type": "text", "text": "one"}], "assistant", "x"),
        called,
        chat("user", "hi", "assistant", "hello", "user", "three"),
    ]
    assert columns(saved("r.jsonl", as_lines(records)), "system", "history", "text", "label") == [
        ["Sort.", "", "one", "x"],
        ["", "", "two", '{"topic": "y"}'],
        ["", "user: hi\nassistant: hello", "three", ""],
    ]
