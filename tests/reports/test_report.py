import csv
import json

import pytest

from loop.reports.names import model_name
from loop.reports.summary import report
from loop.reports.wording import SHARED_FLAW
from loop.runlog.reader import read_log
from loop.text import signed
from tests.runlog.logs import FROZEN_LOG, records_of, rows, save, write_run


@pytest.fixture
def reported(tmp_path):
    return lambda *steps, **rest: report(
        read_log(write_run(tmp_path / "run.jsonl", *steps, **rest))
    )


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(14, 1, "improved"), (1, 14, "worse"), (6, 3, "no_detectable_change")],
)
def test_the_verdict_is_decided_on_c(reported, before, after, verdict):
    result = reported({"A": range(9), "B": range(9), "C": range(before)}, {"C": range(after)})
    low, high = result.interval["C"]
    assert result.verdict == verdict and low < result.delta["C"] < high
    assert "40 held-out rows" in result.headline and signed(low) in result.headline
    assert (SHARED_FLAW in result.notes) == (verdict != "improved" and high < result.delta["A"])
    assert result.splits["B"].optimistic and not result.splits["C"].optimistic


def test_c_never_picks_the_iteration(reported):
    result = reported({"B": range(9), "C": range(20)}, {"C": range(20)}, {"B": [0]})
    assert (result.best_iteration, result.verdict) == (1, "no_detectable_change")


def test_a_run_that_gained_nothing_says_so(reported):
    result = reported({"C": range(20)}, {"B": [0]})
    assert (result.best_iteration, result.delta["C"], result.interval["C"]) == (0, 0, (0, 0))
    assert "no edit beat it" in result.headline


def test_the_winners_answers_on_c_do_not_stand_for_those_it_lacks_on_a_and_b(tmp_path):
    records = records_of(FROZEN_LOG.parent / "format-2" / "run.jsonl")
    assert records[-1]["held_out"]
    for record in records:
        if record.get("iteration"):
            del record["predictions"]
    result = report(read_log(save(tmp_path / "run.jsonl", records)))
    assert result.verdict == "not_measurable" and not result.verification


def test_an_edit_is_measured_against_its_parent(reported):
    edit = {"A": [1, 4], "parent": 0, "failures_read": ["A0", "A1"]}
    last = reported({"A": [0, 1, 2]}, {"A": range(30)}, edit).edits[-1]
    assert (last.splits["A"].fixed, last.splits["A"].broken) == (["A0", "A2"], ["A4"])
    assert last.splits["A"].confusion_change == {"cat->dog": -1}
    assert (last.failures_read, last.failures_fixed) == (2, 1)


def test_gaps_noise_floor_and_price(reported):
    result = reported({"B": range(4), "C": range(8), "tokens": 5, "cost": 1}, {"tokens": 7})
    assert (result.gaps[0].a_minus_b, result.gaps[0].b_minus_c) == (0.1, 0.1)
    assert result.noise_floor.row_worth == 1 / 40
    assert (result.price.tokens, result.price.cost) == (12, None)
    assert result.price.best_prompt_chars - result.price.baseline_prompt_chars == 6


def test_unfinished_and_mock_runs_say_so(reported):
    result = reported({}, finish=False, mock=True)
    assert result.mock and not result.finished and "unfinished" in result.notes[0]


def test_suspects_are_ranked_and_safe_in_a_spreadsheet(tmp_path, cli):
    table = rows()
    table["A"][5]["text"], table["B"][2]["id"] = ' =HYPERLINK("x")\n中文', "@id"
    steps = [{"A": [1, 5, 9], "B": [2], "C": [3]}] + [{"A": [1, 5], "B": [2], "C": [3]}] * 3
    write_run(tmp_path / "run.jsonl", *steps, {"A": [5], "B": [2], "C": [3]}, table=table)
    assert cli("report", "run.jsonl", "--suspects", "out.csv").returncode == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        suspects = list(csv.DictReader(file))
    assert [(row["id"], row["votes"]) for row in suspects] == [
        ("A5", "5"),
        ("'@id", "5"),
        ("A1", "4"),
    ]
    assert suspects[0]["text"] == '\' =HYPERLINK("x")\n中文'
    assert "already exists" in cli("report", "run.jsonl", "--suspects", "run.jsonl").stderr


def test_the_command_prints_text_and_json(cli):
    result = json.loads(cli("report", FROZEN_LOG, "--json").stdout)
    assert list(result["delta"]) == list(result["interval"]) == ["A", "B", "C"]
    assert list(result["guardrails"]) == ["region"]
    text = cli("report", FROZEN_LOG).stdout
    assert text.startswith(result["headline"]) and "not a language model" in text


def test_the_terminal_obeys_nothing_in_a_log(tmp_path, cli):
    write_run(tmp_path / "run.jsonl", {}, {"edit_summary": "[bold]\x1b[2J 中"})
    text = cli("report", "run.jsonl", LC_ALL="C").stdout
    assert "[bold]" in text and "中" in text and "\x1b" not in text


def test_a_report_warns_of_a_log_that_fails_verify(tmp_path, cli):
    records = records_of(FROZEN_LOG)
    records[1]["scores"]["C"]["macro_f1"] = 0.01
    assert "fails `loop verify`" in cli("report", save(tmp_path / "run.jsonl", records)).stderr


def test_a_log_with_no_iteration_yet(tmp_path, cli):
    result = cli("report", save(tmp_path / "run.jsonl", records_of(FROZEN_LOG)[:1]))
    assert result.returncode == 0 and "not_measurable" in result.stdout


@pytest.mark.parametrize(
    ("model", "beside", "name"),
    [
        ("hf:Owner/Model-3B@abc123", None, "Model-3B"),
        ("openai:owner/model", "openai:gpt", "model"),
        ("hf:Owner/Model@abc", "hf:Owner/Model@def", "hf:Owner/Model@abc"),
        ("python:tools/own.py:classify", None, "python:tools/own.py:classify"),
    ],
)
def test_a_headline_names_a_model_briefly_unless_two_would_read_alike(model, beside, name):
    assert model_name(model, beside) == name
