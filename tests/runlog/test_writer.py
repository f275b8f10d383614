import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop import LogWriter
from loop.errors import LoopError
from loop.reports.summary import report
from loop.reports.verification import verify
from loop.runlog.reader import read_log
from tests.runlog.logs import answers, rows, write_run


@given(st.lists(st.text(), min_size=1, max_size=4), st.text())
def test_any_text_survives_and_verifies(tmp_path_factory, prompts, text):
    table = rows(2)
    table["C"][0]["text"] = text
    steps = [{"prompt": prompt} for prompt in prompts]
    path = tmp_path_factory.mktemp("log") / "run.jsonl"
    log = read_log(write_run(path, *steps, table=table, start_prompt=prompts[0]))
    assert [step.prompt for step in log.iterations] == prompts
    assert log.metadata.rows["C"][0].text == text
    assert verify(log).ok and report(log).best_iteration == 0


def test_the_documented_example_runs(tmp_path, monkeypatch, cli):
    page = (Path(__file__).parents[2] / "docs" / "import.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {})
    assert cli("verify", "runs/mine.jsonl").returncode == 0
    assert len(read_log(tmp_path / "runs/mine.jsonl").iterations) == 2


def test_bad_calls_are_refused_and_lose_nothing(tmp_path):
    table, path = rows(4), tmp_path / "run.jsonl"
    good = answers(table)
    with LogWriter(path, model="m", start_prompt="p", rows=table) as writer:
        with pytest.raises(LoopError, match="baseline"):
            writer.add_iteration("another", good)
        writer.add_iteration("p", good | {"C": ["bird", None, "cat", "dog"]}, tokens=5)
        for arguments, message in [
            ({"predictions": good | {"B": ["cat"]}}, "1 answers for 4 rows"),
            ({"predictions": good, "parent": 3}, "parent"),
            ({"predictions": good, "failures_read": ["A0"]}, "A0 is not a row"),
            ({"predictions": good, "cost": float("nan")}, "cost"),
        ]:
            with pytest.raises(LoopError, match=message):
                writer.add_iteration("q", **arguments)
    (baseline,) = read_log(path).iterations
    assert (baseline.scores["C"].unanswered, baseline.scores["C"].accuracy) == (2, 0.5)
    with pytest.raises(LoopError, match="closed"):
        writer.finish("done")
    with pytest.raises(LoopError, match="already exists"):
        LogWriter(path, model="m", start_prompt="p", rows=table)


def test_bad_rows_write_no_file(tmp_path):
    with pytest.raises(LoopError, match=r"rows\.C: no rows"):
        LogWriter(tmp_path / "run.jsonl", model="m", start_prompt="p", rows=rows() | {"C": []})
    assert not list(tmp_path.iterdir())


def test_an_objective_tags_a_merge_and_splits_that_were_not_scored(tmp_path):
    tags = [["b", "a"], [], ["a"]] * 10
    table = {s: [{"text": f"{s}{at}", "label": x} for at, x in enumerate(tags)] for s in "ABC"}
    parts, path = {"rules": "Tag it.", "format": "A list."}, tmp_path / "run.jsonl"
    with LogWriter(path, model="m", start_prompt=parts, rows=table, objective="micro_f1") as log:
        log.add_iteration(parts, dict.fromkeys("BC", [["b"]] * 30))
        log.add_iteration(parts | {"rules": "Tag well."}, {})
        log.add_iteration(parts | {"format": "JSON."}, {"A": [["c"]] * 30}, parent=0)
        log.add_iteration(
            {"rules": "Tag well.", "format": "JSON."}, dict.fromkeys("BC", tags), parents=[1, 2]
        )
        log.finish("done")
    opened = read_log(path)
    result, merge = report(opened), opened.iterations[3]
    assert (merge.parent, merge.other_parents, merge.parts["format"]) == (1, [2], "JSON.")
    assert (result.verdict, result.objective, result.delta["A"]) == ("improved", "micro_f1", None)
    assert result.verification and opened.iterations[2].scores["A"].unanswered == 30
