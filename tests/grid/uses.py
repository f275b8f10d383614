"""The ways to use a measured classifier. To put a new command in the grid, add it to `USES`."""

import csv
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import loop
import site_builder
from loop.evals.gate import load_run
from loop.placeholders import fill_all
from loop.reports.calibration import confidences
from loop.runlog.reader import ComparisonLog, RunLog, SettlementLog, read_as, read_log
from tests.grid.features import HELP, MODEL, Recipe
from tests.tickets import write_csv


@dataclass
class Measured:
    recipe: Recipe
    task: Path
    log: RunLog
    sent: set
    """These are the bodies that the run sent."""
    warnings: list = field(default_factory=list)

    @property
    def rows(self):
        return self.log.metadata.rows["C"]

    def answers(self, iteration=None, split="C"):
        step = self.log.iterations[self.log.best if iteration is None else iteration]
        ids = (row.id for row in self.log.metadata.rows[split])
        return dict(zip(ids, step.predictions[split]["topic"], strict=True))

    def shipped(self):
        """Returns the winner's answers, less those on which it abstains."""
        winner = self.log.iterations[self.log.best]
        if not (least := winner.calibration and winner.calibration.min_confidence):
            return self.answers()
        sure = confidences(self.log.metadata, winner, "C")
        pairs = zip(self.answers().items(), sure, strict=True)
        return {name: answer if p >= least else None for (name, answer), (p, _) in pairs}

    def export(self, format, out=None):
        self.warnings.clear()

        def note(event):
            self.warnings.append(event.message)

        return loop.export(self.log.path, format=format, out=out, on_event=note)

    def pile(self):
        path = Path("pile.csv")
        rows = [{"id": row.id} | (row.fields or {"text": row.text}) for row in self.rows]
        return path if path.exists() else write_csv(path, rows)


def key(body):
    return json.dumps(body, sort_keys=True)


def _answers_of(result, side):
    log = read_as(ComparisonLog, result.log)
    assert loop.verify(result.log)
    ids = (row.id for row in log.metadata.rows)
    return dict(zip(ids, log.answers[side].predictions["topic"], strict=True))


def _coverage(run):
    if run.shipped() == run.answers():
        return None
    return sum(answer is not None for answer in run.shipped().values()) / len(run.rows)


def export_text(run):
    run.export("text", "shipped.md")
    if run.warnings:
        assert "leaves out" in run.warnings[0]
        return
    result = loop.recheck(run.log.path, prompt="shipped.md", out="text.jsonl")
    assert _answers_of(result, "b") == run.answers()
    assert result.a.digest == result.b.digest


def export_request(run):
    body = json.loads(run.export("request", "shipped.json"))
    if run.warnings:
        assert "leaves out" in run.warnings[0]
        return
    assert {key(fill_all(body, row.fields or {"text": row.text})) for row in run.rows} <= run.sent
    result = loop.versus(run.task, a=run.log.path, b="shipped.json", out="request.jsonl")
    assert _answers_of(result, "b") == run.answers()


def export_python(run):
    exec(run.export("python"), module := {})
    given = {row.id: module["classify"](row.fields or row.text)["topic"] for row in run.rows}
    assert given == run.shipped() and not run.warnings


def exported_eval(run):
    run.export("promptops", "app")
    assert loop.validate("app").problems == []
    os.chdir("app")
    try:
        loop.evaluate("grid", adapter="builtin", output_dir="out")
    finally:
        os.chdir("..")
    (accuracy,) = (x.mean for x in load_run(Path("app/out")).scorecard if x.metric == "accuracy")
    assert round(accuracy, 6) == round(run.log.iterations[run.log.best].scores["B"].accuracy, 6)


def label(run):
    loop.label(run.pile(), log=run.log.path, out="labelled.jsonl")
    rows = map(json.loads, Path("labelled.jsonl").read_text().splitlines())
    assert {row["id"]: row["topic"] for row in rows} == run.shipped()


def classify(run):
    row = run.rows[0]
    for number, wanted in ((run.log.best, run.shipped()), (0, run.answers(0))):
        given = loop.classify(row.fields or row.text, log=f"{run.log.path}:{number}")
        assert given["topic"] == wanted[row.id] or (not number and given["topic"] is None)


def versus(run):
    result = loop.versus(run.task, a=f"{run.log.path}:0", b=run.log.path, out="versus.jsonl")
    assert (_answers_of(result, "a"), _answers_of(result, "b")) == (run.answers(0), run.answers())
    assert result.b.coverage == _coverage(run)


def versus_the_task(run):
    result = loop.versus(run.task, b=run.log.path, out="task.jsonl")
    assert _answers_of(result, "b") == run.answers()


def recheck(run):
    result = loop.recheck(run.log.path)
    assert _answers_of(result, "b") == run.answers()
    assert result.a.coverage == result.b.coverage == _coverage(run)
    assert [each.differs_in for each in loop.report(run.log.path).follow_ups] == [[]]


def rerun(run):
    result = loop.rerun(run.log.path, rows=4)
    assert result.ok and result.agreed == 4


def settle(run):
    result = loop.settle(run.log.path, pile=run.pile(), rows=12, out="sheet.csv")
    log = read_as(SettlementLog, result.log)
    with Path("sheet.csv").open(encoding="utf-8-sig") as sheet:
        assert len([*csv.DictReader(sheet)]) == len(run.rows)
    ids = {row.text: row.id for row in run.rows}
    given = {ids[row.text]: log.metadata.patterns[row.pattern] for row in log.drawn.values()}
    assert {name: pattern.a for name, pattern in given.items()} == run.answers(0)
    assert {name: pattern.b for name, pattern in given.items()} == run.answers()


def calibrate(run):
    log = read_log(loop.calibrate(run.log.path, out="calibrated.jsonl").log)
    changed = log.classifier(0).differences(run.log.classifier(run.log.best))
    assert set(changed) <= {"calibration", "abstention rule"} and loop.verify(log.path)
    assert log.second_requests == run.log.second_requests


def next_round(run):
    options = {"max_iterations": 0, "proposer": "agent", "out": "next.jsonl"}
    log = read_log(loop.run(from_log=run.log.path, **options))
    assert log.classifier(0).digest == run.log.classifier(run.log.best).digest
    assert log.iterations[0].predictions["C"]["topic"] == [*run.answers().values()]
    assert loop.verify(log.path)


def trim(run):
    """The baseline is the run's winner, and what is left differs in nothing but its parts."""
    log = read_log(loop.trim(run.log.path, max_iterations=2, out="trimmed.jsonl").log)
    winner, left = run.log.classifier(run.log.best), log.classifier(log.best)
    assert log.classifier(0).digest == winner.digest and loop.verify(log.path)
    assert log.iterations[0].predictions["C"]["topic"] == [*run.answers().values()]
    assert HELP in left.prompt and left.parts.keys() >= winner.parts.keys() - {"examples"}
    assert log.best or "trimmed" in run.recipe.names


def resume(run):
    lines = run.log.path.read_text().splitlines(keepends=True)
    Path("cut.jsonl").write_text("".join(lines[:-2]))
    log = read_log(loop.resume("cut.jsonl", proposer=lambda _: None))
    assert log.classifier(log.best).digest == run.log.classifier(run.log.best).digest
    assert log.iterations[-1].predictions == run.log.iterations[-1].predictions


def page(run):
    """A private page claims the winner's recheck, and holds none of the rows."""
    html = site_builder.build([run.log.path], out="public").pages[0].read_text()
    assert "Rechecked on" in html and MODEL.partition(":")[2] in html
    assert not any(row.text in html for rows in run.log.metadata.rows.values() for row in rows)


USES = [
    *(export_text, export_request, export_python, exported_eval, label, classify, versus),
    *(versus_the_task, recheck, rerun, settle, calibrate, next_round, trim, resume, page),
]
_WITH_PROBABILITIES = {"probabilities", "calibration", "abstention"}
# Only these refusals are right: the use, its cause, and the features that it follows from.
REFUSALS = [
    (calibrate, "no probabilities", lambda names: not names & _WITH_PROBABILITIES),
    (exported_eval, "not scored on B", lambda names: "imported" in names),
    (resume, "only a log that `loop run` wrote", lambda names: "imported" in names),
    (
        resume,
        "only a log that `loop run` wrote",
        lambda x: x & {"calibration", "abstention"} and "trimmed" not in x,
    ),
]
