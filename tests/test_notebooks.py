"""Frames in place of files, rows in place of reports, and a real notebook."""

import json
import re
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pyarrow
import pytest
from nbclient import NotebookClient

import loop
from loop.runlog.reader import read_log
from loop.tables.frames import records_of
from loop.task.loading import load_task
from tests.tickets import CUES, ticket_rows

MARKUP = "<img src=x onerror=alert(1)> $x$ & </pre>"


def tickets(count, tag):
    return [{"text": row["text"], "topic": row["topic"]} for row in ticket_rows(count, tag)]


class Dataset:
    """Has what the conversion uses of a Hugging Face data set."""

    column_names = ("text", "topic")

    def __init__(self, rows):
        names = list(CUES)[::-1]
        code = {name: at for at, name in enumerate(names)}
        self._rows = [row | {"topic": code.get(row["topic"], -1)} for row in rows]
        self.features, self.to_dict = self, lambda: {"topic": {"names": names}, "text": {}}

    def with_format(self, _):
        return iter(self._rows)


@pytest.mark.parametrize("make", [list, iter, pd.DataFrame, pyarrow.Table.from_pylist, Dataset])
def test_any_kind_of_frame_gives_the_same_task(make, tmp_path):
    rows = [*tickets(30, "t"), {"text": "nobody labelled this one", "topic": None}]
    task = load_task(loop.init(make(rows), tmp_path / "t", test=make(tickets(9, "h"))), 0)
    read = [{"text": x.text, **x.labels} for part in task.rows.values() for x in part]
    assert sorted(read, key=str) == sorted(rows[:30] + tickets(9, "h"), key=str)


def test_a_named_index_is_a_column():
    frame = pd.DataFrame({"id": ["k"], "text": ["a"]}).set_index("id")
    assert records_of(frame) == [{"id": "k", "text": "a"}]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"train": [], "test": []}, "one split"),
        (5, "not a int"),
        ([("a", "b")], "row 1 is a tuple"),
        ([], "^`data` has no rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        ([{"a": "x", "b": "y"}], r"which column.*loop\.init"),
    ],
)
def test_rows_that_are_no_table_are_refused(rows, cause):
    with pytest.raises(loop.LoopError, match=cause):
        loop.check(rows)


def test_every_function_that_takes_a_table_takes_a_frame(run_log, task, better, tmp_path):
    new = pd.DataFrame(tickets(30, "new"))
    fixes = pd.DataFrame(loop.report(run_log).rows[:1])[["id"]].assign(topic="login")
    log = loop.run(
        from_log=run_log, add=new, corrections=fixes, out=tmp_path / "2.jsonl", max_iterations=0
    )
    assert set(new.text) < {row["text"] for row in loop.report(log).rows}
    compared = loop.versus(task, b=better, model="local:words", test=new, out=tmp_path / "v.jsonl")
    assert "30" in compared.text and "30" in loop.recheck(run_log, test=new).text

    loop.settle(run_log, pile=new[["text"]], rows=20, out=tmp_path / "sheet.csv")
    sheet = pd.read_csv(tmp_path / "sheet.csv", encoding="utf-8-sig")
    sheet["topic"] = sheet.text.map(dict(zip(new.text, new.topic, strict=True)))
    assert "20" in loop.settle(run_log, labels=sheet).text


def test_a_frame_is_the_same_task_in_a_run_and_in_a_comparison(better, tmp_path):
    frame = pd.DataFrame(tickets(60, "t"))
    log = loop.run(frame, model="local:words", max_iterations=0, out=tmp_path / "run.jsonl")
    compared = loop.versus(frame, a=log, b=better, out=tmp_path / "versus.jsonl")
    assert compared.n == len(read_log(log).metadata.rows["C"])
    assert "<table" in loop.verify(log)._repr_html_()


def test_rows_of_c_in_a_frame_count_as_seen(task, better, tmp_path):
    program = tmp_path / "program.json"
    signature = {"instructions": better.read_text(), "fields": []}
    program.write_text(json.dumps({"demos": [], "signature": signature}))
    seen = [pd.DataFrame(tickets(12, "h")), pd.DataFrame(tickets(6, "t"))]
    log = loop.import_run(program, task, model="local:words", seen=seen, out=tmp_path / "i.jsonl")
    assert len(read_log(log).metadata.rows["C"]) == 48 - 12


def test_labelled_rows_line_up_with_the_frame(run_log):
    texts = [ticket_rows(2)[1]["text"], None, "text", MARKUP]
    rows = loop.label(pd.DataFrame({"text": texts}), log=run_log)
    assert [bool(row["topic"]) for row in rows] == [True, False, True, True]
    assert rows[0]["topic"] == loop.classify(texts[0], log=run_log)["topic"]
    assert [row["topic"] for row in loop.label(texts, run_log)] == [row["topic"] for row in rows]
    when = pd.Timestamp("2026-05-01")
    assert loop.label([{"text": "late", "at": when}], run_log)[0]["at"] == when
    assert "<img" not in rows._repr_html_() and "&lt;img" in rows._repr_html_()


def test_a_reports_rows_give_its_scores(run_log):
    report = loop.report(run_log)
    frame, log = pd.DataFrame(report.rows), read_log(run_log)
    assert list(frame)[:6] == ["id", "split", "text", "label", "baseline", "winner"]
    for column, step in (("baseline", log.iterations[0]), ("winner", log.iterations[log.best])):
        accuracy = (frame[column] == frame.label).groupby(frame.split).mean()
        assert accuracy["C"] == pytest.approx(step.scores["C"].accuracy)
    assert "rows" not in report.to_dict()


def test_a_real_notebook_shows_progress_and_results(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(loop.__file__).parents[1]))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    rows = [
        row | {"text": f"{row['text']} {MARKUP * (n < 9)}"}
        for n, row in enumerate(tickets(60, "t"))
    ]
    cells = [
        f"import loop, pandas\nframe = pandas.DataFrame({rows!r})\n"
        "log = loop.run(frame, model='local:words', max_iterations=1)",
        "loop.report(log)",
        "loop.label(frame[['text']], log=log)",
        "loop.check(frame)",
        "_ = [loop.classify(text, log=log) for text in frame.text[:3]]",
        "_ = loop.label(frame, log=log, on_event=lambda event: None)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    run, report, labelled, preview, *quiet = (
        [output["data"]["text/html"] for output in cell.outputs if "data" in output]
        for cell in notebook.cells
    )
    assert len(run) == 1 and re.search(r"  0  A \d\.\d{3}.*<progress", run[0], re.S)
    assert "Verdict" in report[0] and "billing" in preview[0] and quiet == [[], []]
    assert 'value="60" max="60"' in labelled[0] and "&lt;img" in labelled[1]
    assert "<img" not in "".join(run + report + labelled + preview)
