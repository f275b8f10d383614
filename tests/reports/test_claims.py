"""A sentence claims what the log shows, and no more."""

import pytest

import loop
from loop.reports.names import classifier_name
from loop.reports.wording import SHARED_FLAW, done_condition, feedback_sentence, why_it_stopped
from loop.runlog.reader import read_log
from tests.runlog.logs import records_of, rows, save, settings_loop, write_run
from tests.tickets import TASK, make_task

GAIN = {"A": range(9), "B": range(9), "C": range(14)}, {}
CATS, DOGS = range(0, 40, 2), range(1, 40, 2)


@pytest.mark.parametrize(
    ("model", "name"), [("local", "the local embedding model"), ("openai:x", "openai:x")]
)
def test_a_headline_names_the_classifier(tmp_path, model, name):
    for number, steps in enumerate([GAIN, [{}], [{"B": [0]}, {}]]):
        log = write_run(tmp_path / f"{number}.jsonl", *steps, model=model)
        assert f"n {name}" in loop.report(log).headline


def test_a_proposer_of_settings_is_not_called_the_classifier(tmp_path):
    log = read_log(save(tmp_path / "settings.jsonl", settings_loop()))
    assert (classifier_name(log), log.metadata.proposer) == (None, "m")
    assert log.metadata.model != "m"


def test_an_altered_log_supports_no_verdict(tmp_path):
    records = records_of(write_run(tmp_path / "run.jsonl", *GAIN))
    records[1]["scores"]["A"]["accuracy"] = 0.1
    result = loop.report(save(tmp_path / "run.jsonl", records))
    assert result.verdict == "not_measurable" and "better" not in result.headline


def test_a_fall_that_buys_a_floor_is_not_called_worse(tmp_path):
    objective = {"name": "precision", "label": "cat", "floors": {"cat": {"recall": 0.9}}}
    steps = [dict.fromkeys("ABC", wrong) for wrong in (CATS[:10], DOGS[:18])]
    log = write_run(tmp_path / "run.jsonl", *steps, objective=objective)
    headline = loop.report(log).headline
    assert "meets the floor of 0.9 for recall on cat, which the baseline missed" in headline
    assert "fell by" in headline and "worse" not in headline


def test_the_stop_rules_name_a_floor_and_the_proposer_what_it_read(tmp_path):
    task = make_task(tmp_path / "t", task=f"{TASK}[objective.floors]\nlogin = {{recall = 0.9}}\n")
    given = {"model": lambda *_: "billing", "proposer": "local:words", "max_iterations": 1}
    log = read_log(loop.run(task, out=tmp_path / "run.jsonl", target=0.1, **given))
    for sentence in (done_condition(log), why_it_stopped(log), loop.report(log.path).headline):
        assert "the floor of 0.9 for recall on login" in sentence
    assert "mines terms from all of split A" in feedback_sentence(log)


@pytest.mark.parametrize(("size", "alarm"), [(6, False), (40, True)])
def test_wrong_labels_are_suspected_only_where_c_excludes_the_gain(tmp_path, size, alarm):
    table = rows() | {"C": rows(size)["C"]}
    log = write_run(tmp_path / "run.jsonl", {"A": range(12), "B": range(12)}, {}, table=table)
    assert (SHARED_FLAW in loop.report(log).notes) == alarm


def test_a_scale_has_its_mean_error(tmp_path):
    table, scale = rows(labels=("1", "3")), {"kind": "ordinal", "labels": ["1", "2", "3"]}
    result = loop.report(write_run(tmp_path / "run.jsonl", *GAIN, table=table, **scale))
    assert result.mean_error == (0.7, 0) and "mean error on C went from 0.70" in result.text
