import csv
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop import LoopError
from loop.tables import reading, text_files
from loop.tables import table as source
from loop.tables.reading import read_table, stream_table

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
    "array.json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=2),
    "joined-boms.csv": delimited([HEADER, ROWS[0]]) + "\ufeff" + delimited([HEADER, *ROWS[1:]]),
    "escapes.xlsx": workbook([HEADER, ROWS[0], ["2", "two_x000D_\nlines", "NA_x000D_"], ROWS[2]]),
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
    with pytest.raises(LoopError, match="picks another, of 'page 1'"):
        read(workbook([["A cover page"]], [["id", "body"], ["1", "a"]]), "b.xlsx")
    assert cells(read(workbook([["A cover page"]], [HEADER, ROWS[1]]), "b.xlsx")) == [ROWS[1]]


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
        ("r.json", '[{"text": "a"} {"text": "b"}]', "row 2: the array lacks a comma"),
        ("r.json", '[{"text": "a"}, {"text": "b"}', "row 3: the array lacks"),
        ("r.json", '[{"text": "a"}, 5]', "row 2: each row must be one JSON object"),
        ("r.json", '[{"text": "a"}][{"text": "b"}]', "more follows"),
        ("r.json", '[{"text": ' + "[" * 5000, "row 1: .*nested too deeply"),
        ("r.csv", 'text,label\na,x\n"b,x\nc,x\nd 27",x\n', "row 3: .*takes in the next 2 rows"),
        ("r.xlsx", "id,text", "not a readable xlsx"),
        ("r.xls", "id,text", "a .xls file, which is not read"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_row_and_cause(read, name, content, cause):
    with pytest.raises(LoopError, match=cause):
        cells(read(content, name))


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (source, "MAX_ROWS"),
        (source, "MAX_ROW_NUMBER"),
        (reading, "MAX_CELLS"),
        (reading, "MAX_TABLE_CHARS"),
        (reading, "MAX_COLUMNS"),
        (reading, "MAX_CELL_CHARS"),
        (text_files, "MAX_FILE_BYTES"),
    ],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(LoopError, match="over"):
        read(CLEAN)


@pytest.mark.parametrize(
    "texts",
    [
        ["plain", '"it opens', "between", 'on my 27"', "last"],
        ['"Never again" she said', "plain"],
        ["plain", '"never closed', "last"],
    ],
)
def test_quotation_marks_in_an_unquoted_tsv_are_text(read, texts):
    table = read("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts), "rows.tsv")
    assert table.rows == [(number, [text, "x"]) for number, text in enumerate(texts, 2)]
    assert "stray quotation mark" in table.notices[0]


def test_a_quoted_text_with_a_comma_on_each_line_is_one_row(read):
    text = "Hello, Bob\nit broke, again\nregards, Ann"
    table = read(delimited([["text", "label"], ["a", "x"], [text, "x"]]))
    assert (table.rows[1], table.notices) == ((3, [text, "x"]), [])


def test_a_list_stays_its_json_text(read):
    table = read('{"text": "a", "label": ["x", "é"]}\n{"text": "b", "label": []}\n', "rows.jsonl")
    assert [row[1] for _, row in table.rows] == ['["x", "é"]', "[]"]


def test_a_file_that_is_not_unicode_gets_a_notice(read, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_BYTES", 4)
    content = "text,label\nçà €€€ 😀,été\n".encode()
    assert read(content).notices == []
    (notice,) = read(content + b"it\x92s,x\n").notices
    assert "windows-1252" in notice and "`encoding`" in notice


def test_a_reader_that_keeps_no_notices_still_tells_of_a_guessed_encoding(tmp_path, caplog):
    (path := tmp_path / "notes-1251.md").write_bytes("Привет".encode("cp1251"))
    text_files.read_text(path)
    assert "notes-1251.md is not valid UTF-8" in caplog.text


def test_a_log_is_not_taken_for_a_prompt():
    with pytest.raises(LoopError, match="loop export"):
        text_files.read_prompt(Path(__file__).parents[1] / "fixtures" / "log-1.jsonl")


def rewritten(book, old, new, part="xl/worksheets/sheet1.xml"):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as given, zipfile.ZipFile(file, "w", 8) as changed:
        assert old in given.read(part)
        for name in given.namelist():
            content = given.read(name)
            changed.writestr(name, content.replace(old, new, 1) if name == part else content)
    return file.getvalue()


def test_a_hidden_first_sheet_is_passed_over(read):
    book = workbook([HEADER, ROWS[0]], [HEADER, ROWS[1]])
    hidden = rewritten(book, b'state="visible"', b'state="hidden"', "xl/workbook.xml")
    assert cells(read(hidden, "b.xlsx")) == [ROWS[1]]


def test_empty_cells_in_a_sheets_far_corners_are_nothing(read):
    corners = b'<c r="XFD2"/></row><row r="1048576"><c r="A1048576"/></row></sheetData>'
    book = rewritten(workbook([HEADER, ROWS[0]]), b"</row></sheetData>", corners)
    assert cells(read(book, "b.xlsx")) == [ROWS[0]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"</row>", b"<c/>" * 600_000 + b"</row>", "far more than a workbook of its size"),
        (b'<row r="2"', b'<row r="9999999999"', "past the last row"),
        (b'r="A1"', b'r="1A"', "not a readable xlsx"),
        (b"</sheetData>", b"", "not a readable xlsx"),
    ],
    ids=range(4),
)
def test_a_swollen_or_damaged_workbook_is_refused_in_one_line(read, old, new, cause):
    with pytest.raises(LoopError, match=cause) as refusal:
        read(rewritten(workbook([HEADER, ROWS[0]]), old, new), "b.xlsx")
    assert "\n" not in str(refusal.value)


@pytest.fixture
def stream(tmp_path):
    def stream(content, name="pile.csv"):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        with stream_table(path, ["text"]) as table:
            return [table.header, *(row for _, row in table.rows)]

    return stream


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_stream_has_the_rows_of_the_table(stream, name):
    _, *rows = stream(SAVED_AS[name], name)
    assert [[cell.replace("\r", "") for cell in row] for row in rows] == ROWS


def test_a_stream_keeps_cells_as_they_are(stream):
    rows = [["Text ", "note"], [" two\r\nlines ", " padded"]]
    assert stream(delimited(rows)) == rows
    _, row = stream('{"text": " a ", "n": 1.10, "list": [1, "1"], "none": null}', "pile.jsonl")
    assert row == [" a ", "1.10", '[1, "1"]', ""]
    assert [cell.source for cell in row[1:]] == ["1.10", '[1, "1"]', "null"]


def test_one_column_keeps_its_commas(stream):
    content = 'text\nwell, hello\n"quoted,\nover lines"\na; b, c\n"Hi" he said\n'
    texts = ["text", "well, hello", "quoted,\nover lines", "a; b, c", '"Hi" he said']
    assert stream(content) == [[text] for text in texts]
    assert stream(workbook([[text] for text in texts]), "pile.xlsx") == [[text] for text in texts]


@pytest.mark.parametrize(
    ("name", "opening", "row", "ending"),
    [
        ("pile.csv", "text,n\n", "{},1\n", ""),
        ("pile.jsonl", "", '{{"text": "{}"}}\n', ""),
        ("pile.json", "[", '{{"text": "{}"}},', "{}]"),
    ],
)
def test_a_stream_holds_few_rows_and_has_no_limit_on_them(
    tmp_path, monkeypatch, name, opening, row, ending
):
    monkeypatch.setattr(source, "MAX_ROWS", 2)
    (path := tmp_path / name).write_text(opening + row.format("word " * 400) * 3000 + ending)
    with stream_table(path, ["text"]) as table:
        tracemalloc.start()
        count = sum(1 for _ in table.rows)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert count == 3000
    assert peak < path.stat().st_size / 10


@pytest.mark.parametrize("name", ["x" * 5000, "nul\0", "missing.csv", "."], ids=range(4))
def test_a_path_that_cannot_be_read_is_an_error(tmp_path, name):
    with pytest.raises(LoopError, match="cannot"):
        read_table(tmp_path / name, ["text"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-32"])
@pytest.mark.parametrize("text", ["", "“ça” 5 €\r\n"])
def test_any_text_decodes_as_it_was_saved(text, encoding):
    decoded = text_files.decode(text.encode(encoding))
    assert (decoded.text, decoded.is_lossy) == (text, False)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("""label;text\nx;'a; b'\nx;"So" it's said\n""", ["a; b", '"So" it\'s said']),
        ("'label','text'\n'x','a'\n'x','it''s'\n", ["a", "it's"]),
        ('label,text\nx,"say \\"a, b\\" now"\nx,c\n', ['say "a, b" now', "c"]),
        ('label,text\nx,"So" he said\nx,c\n', ['"So" he said', "c"]),
        ("label,text\nx,'tis so\nx,the dogs'\n", ["'tis so", "the dogs'"]),
    ],
)
def test_a_file_is_read_with_the_quoting_under_which_it_lines_up(read, content, texts):
    table = read(content)
    assert [row[table.require("text")] for _, row in table.rows] == texts


@pytest.mark.parametrize("name", ["r.xlsx", "r.csv"])
def test_a_remark_beside_a_row_is_not_read(read, name):
    rows = [[*HEADER, ""], [*ROWS[0], "ask Kim"], [*ROWS[1], ""], ["", "", "", "to do"]]
    table = read(workbook(rows) if name == "r.xlsx" else delimited(rows), name)
    assert cells(table) == ROWS[:2] and "row 2 has a cell under no heading" in table.notices[0]


def test_a_last_row_of_totals_is_left_out(read):
    assert cells(read(workbook([HEADER, *ROWS, [None, "Total", 3]]), "b.xlsx")) == ROWS


def test_a_label_merged_down_a_column_is_on_each_of_its_rows(read):
    book = workbook([HEADER, ["1", "a", "x"], ["2", "b"], ["3", "c"]])
    merged = b'</sheetData><mergeCells><mergeCell ref="C2:C3"/></mergeCells>'
    table = read(rewritten(book, b"</sheetData>", merged), "b.xlsx")
    assert [row[2] for row in cells(table)] == ["x", "x", ""]


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("r.csv", "Title\nid;text\n1;a\n2;b;c\n", ["'2 | b | c'", "';'", "row 2", "'Title' then"]),
        ("r.xlsx", workbook([["Cover"], ["a", "b"], [1, 2]]), ["'page 0'", "row 2", "'a | b'"]),
        ("r.json", '{\n "rows": [\n', ["as JSON", "'{' then", "one array of objects"]),
        ("r.xlsx", "<html><table>", ["'<html><table>'", "another format"]),
    ],
    ids=range(4),
)
def test_a_refusal_says_what_was_seen_and_where(read, name, content, told):
    with pytest.raises(LoopError) as refusal:
        cells(read(content, name))
    assert all(part in str(refusal.value) for part in told) and "\n" not in str(refusal.value)
