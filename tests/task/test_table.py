import csv
import io
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop import LoopError
from loop.task import table as table_module
from loop.task import text_files
from loop.task.table import read_table

HEADER = ["id", "text", "label"]
ROWS = [
    ["1", 'Café “ouvert”, said "Zoë"; 5 €', "007"],
    ["2", "two\nlines", "NA"],
    ["3", "x" * 30_000, "1.10"],
]


def delimited(rows, delimiter=",", newline="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().replace("\n", newline)


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        page = book.create_sheet(f"page {number}")
        for row in rows:
            page.append(row)
    book.save(file)
    return file.getvalue()


def json_lines(rows):
    return "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="rows.csv", **options):
        (path := folder / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_table(path, ["text"], **options)

    return read


def cells(table):
    places = [table.require(name) for name in HEADER]
    return [[row[at] for at in places] for _, row in table.rows]


CLEAN = delimited([HEADER, *ROWS])
SAVED_AS = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf-16.csv": CLEAN.encode("utf-16"),
    "windows.csv": CLEAN.encode("cp1252"),
    "crlf.csv": delimited([HEADER, *ROWS], newline="\r\n"),
    "semicolons.csv": delimited([HEADER, *ROWS], ";"),
    "excel-hint.csv": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "tabs.tsv": delimited([HEADER, *ROWS], "\t"),
    "title.csv": delimited([["Tickets", "", ""], ["Exported", "May", "2026"], [], HEADER, *ROWS]),
    "gaps.csv": delimited([HEADER, ROWS[0], [], ["", "", ""], *ROWS[1:], []]),
    "joined.csv": delimited([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "headers.csv": delimited([[" ID", "Text ", "LABEL", ""], *([*row, ""] for row in ROWS)]),
    "lines.jsonl": json_lines(ROWS).replace('"1.10"', "1.10").replace('"3"', "3"),
    "book.xlsx": workbook([["Tickets"], [], HEADER, [1, *ROWS[0][1:]], [], *ROWS[1:]]),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, name):
    assert cells(read(SAVED_AS[name], name)) == ROWS


CELL = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1).map(str.strip)


@given(
    st.lists(st.lists(CELL.filter(bool), min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_cells_survive_any_dialect(read, rows, delimiter, encoding, newline):
    assert cells(read(delimited([HEADER, *rows], delimiter, newline).encode(encoding))) == rows
    assert cells(read(json_lines(rows).encode(encoding), "rows.jsonl")) == rows


@given(st.binary(max_size=200), st.sampled_from(["rows.csv", "rows.jsonl", "rows.xlsx"]))
def test_any_bytes_give_a_table_or_an_error_that_names_the_file(read, content, name):
    try:
        assert read(content, name).rows
    except LoopError as error:
        assert name in str(error)


def test_a_200_kb_cell_is_intact(read):
    rows = [["1", "long, " * 35_000 + "end", "a"]]
    assert cells(read(delimited([HEADER, *rows]))) == rows


def test_the_encoding_setting_overrides(read):
    rows = [["1", "привет", "да"]]
    assert cells(read(delimited([HEADER, *rows]).encode("cp1251"), encoding="cp1251")) == rows
    with pytest.raises(LoopError, match="as klingon"):
        read(CLEAN, encoding="klingon")


def test_a_workbook_says_which_sheet_was_read(read):
    book = workbook([HEADER, ROWS[0]], [HEADER, ROWS[1]])
    assert "page 0" in read(book, "b.xlsx").notices[0]
    assert cells(read(book, "b.xlsx", sheet="page 1")) == [ROWS[1]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.csv", "id,text,label\n1,a,x\n2,b, c,x\n", "r.csv, row 3: 4 cells"),
        ("r.csv", "id,text,label\n1,a,x\n2,b\n", "r.csv, row 3: 2 cells"),
        ("r.csv", 'id,text,label\n1,"a,x\n2,b,x\n', "r.csv, row 2: a quotation mark"),
        ("r.csv", "id,text,label\n", "no rows"),
        ("r.csv", "", "no rows"),
        ("r.csv", "id,text,Text\n1,a,b\n", "2 columns named 'text'"),
        ("r.csv", "id,text,answer\n1,a,b\n", "no column 'label'; its columns are 'id', 'text'"),
        ("r.jsonl", '{"text": "a"}\n{oops\n', "r.jsonl, row 2: not a line of JSON"),
        ("r.jsonl", '{"text": "\\ud83d"}\n', "r.jsonl, row 1"),
        ("r.xlsx", "id,text", "not a readable xlsx"),
        ("r.xls", "id,text", "save it as"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_row_and_cause(read, name, content, cause):
    with pytest.raises(LoopError, match=cause):
        cells(read(content, name))


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (table_module, "MAX_ROWS"),
        (table_module, "MAX_COLUMNS"),
        (table_module, "MAX_CELL_CHARS"),
        (text_files, "MAX_FILE_BYTES"),
    ],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(LoopError, match="over"):
        read(CLEAN)
