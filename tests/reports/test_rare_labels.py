"""Verdicts, samples and sentences where a label is rare or absent."""

from collections import Counter

import pytest

import loop
import site_builder
from loop.reports.labels import LabelResult, falls
from loop.runlog.derived import build_summary
from loop.runlog.reader import read_log
from loop.text import signed
from site_builder.pages.run.scores import Scores
from tests.tables.test_same_row import prose
from tests.tickets import write_csv

LONG_TAIL = {"a": 400, "b": 150, "c": 12, "d": 8, "e": 4}


def rows_of(sizes, start=0):
    labels = [label for label, size in sizes.items() for _ in range(size)]
    return [{"text": f"{x} {prose(start + n, 4)}", "label": x} for n, x in enumerate(labels)]


def perfect(prompt, text):
    return text[0]


def only_common(prompt, text):
    return text[0] if text[0] in "ab" else "a"


def test_a_sample_has_every_label_and_scores_as_its_whole_split_would(tmp_path):
    task = loop.init(rows_of(LONG_TAIL), tmp_path / "task")
    sampled, whole = (
        read_log(
            loop.run(
                task,
                model=only_common,
                proposer="agent",
                max_iterations=0,
                out=tmp_path / str(n),
                sample=n,
            )
        )
        for n in (40, 1000)
    )
    for split in "AB":
        counts = Counter(row.labels["label"] for row in sampled.metadata.scored_rows[split])
        assert set(counts) == set(LONG_TAIL) and counts.total() == 40
        ours, theirs = (log.iterations[0].scores[split] for log in (sampled, whole))
        assert (ours.accuracy, ours.macro_f1) == pytest.approx(
            (theirs.accuracy, theirs.macro_f1), abs=1e-5
        )
    assert loop.verify(sampled.path)
    assert site_builder.build([sampled.path], out=tmp_path / "public").errors == []
    later = loop.run(
        from_log=sampled.path,
        model=only_common,
        proposer="agent",
        max_iterations=0,
        out=tmp_path / "next",
        sample=60,
    )
    assert len(read_log(later).metadata.scored_rows["B"]) == 60


def test_check_and_report_give_one_estimate_of_power(tmp_path):
    task = loop.init(rows_of({"a": 570, "b": 30}), tmp_path / "task")
    log = loop.run(task, model=perfect, proposer="agent", max_iterations=0, out=tmp_path / "r")
    promised = loop.check(task, model="local:words").detectable_change
    assert loop.report(log).noise_floor.detectable_change == promised > 0.2


def test_a_floor_whose_label_new_traffic_lacks_is_not_measured(tmp_path):
    task = loop.init(rows_of({"a": 60, "b": 60, "c": 30}), tmp_path / "task")
    with (task / "task.toml").open("a") as file:
        file.write("\n[objective.floors]\nc = { recall = 0.9 }\n")
    log = loop.run(
        task, model=perfect, proposer="agent", max_iterations=0, out=tmp_path / "r.jsonl"
    )
    new = write_csv(tmp_path / "new.csv", rows_of({"a": 20, "b": 20}, 1000))
    result = loop.recheck(log, model=perfect, test=new, junit=tmp_path / "junit.xml")
    assert result.held and not result.missed_floors and "misses" not in result.text
    assert "the floor of 0.9 for recall on c is not measured" in result.text
    assert "<skipped" in (tmp_path / "junit.xml").read_text()


def test_the_change_on_a_is_one_figure_when_failures_become_examples(tmp_path):
    task = loop.init(rows_of({"a": 30, "b": 30, "c": 15}), tmp_path / "task")
    events = []
    path = loop.run(
        task, model=only_common, proposer="agent", max_iterations=1, out=tmp_path / "r.jsonl"
    )
    start = read_log(path).metadata
    failures = [row.id for row in start.rows["A"] if row.labels["label"] == "c"]
    edit = {"revised_prompt": start.start_prompt, "rationale": "-", "edit_summary": "-"}
    loop.tell(path, edit | {"examples": failures}, model=only_common, on_event=events.append)
    log = read_log(path)
    before, after = (step.scores["A"].objective for step in log.iterations)
    assert after - before > 0.3
    assert Scores(log).series("A") == [before, before]
    assert [x.data["scores"]["A"] for x in events if x.kind == "scored"] == [before]
    summary = build_summary(log.iterations, "done", metadata=log.metadata, declared_winner=1)
    assert summary.delta_objective["A"] == summary.delta_macro_f1["A"] == 0


def test_only_a_rate_that_halved_has_collapsed():
    def result(after):
        return LabelResult(12, (1, 1), (1, after), (12, 12))

    assert list(falls({"x": result(0.75), "y": result(0.25)})) == [
        "recall collapsed for y (from 100% to 25%)",
        "recall fell for x (from 100% to 75%)",
    ]


def test_a_change_that_rounds_to_zero_has_no_sign():
    assert [signed(x) for x in (-0.0004, 0.0004, -0.0006)] == ["0.000", "0.000", "-0.001"]
