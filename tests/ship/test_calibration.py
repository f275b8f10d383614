"""`loop calibrate` and `loop run --calibrate`, on made-up models with a known bias."""

import csv
import json
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import loop
from loop.axes.axis import AXIS_KINDS
from loop.metrics.objectives import Objective
from loop.runlog.probabilities import as_logged, calibrated, fit_calibration
from loop.runlog.reader import read_log
from loop.runlog.records import Row
from tests.tickets import CUES, PROMPT, TASK, make_task, ticket_rows, write_csv

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}


def biased(prompt, text, bias=2.5):
    """It knows the truth through noise, leans to billing, and is far too sure of itself."""
    noise, truth = random.Random(text), TOPICS[text.split()[0]]
    logits = {x: 2.2 * (x == truth) + noise.gauss(0, 1) + bias * (x == "billing") for x in CUES}
    odds = {x: math.exp(3 * logit) for x, logit in logits.items()}
    return loop.Prediction(probabilities={x: n / sum(odds.values()) for x, n in odds.items()})


def run_on(folder, model=biased, task=TASK, train=None, **options):
    make_task(folder / "task", train or ticket_rows(600), ticket_rows(150, "h"), task=task)
    options = {"max_iterations": 0} | options
    return loop.run(folder / "task", model=model, out=folder / "run.jsonl", **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_on(tmp_path_factory.mktemp("biased"))


@pytest.fixture(scope="module")
def result(run):
    return loop.calibrate(run, min_accuracy=0.9)


def test_a_bias_is_removed_and_the_log_verifies(run, result):
    assert (result.verdict, result.kept) == ("improved", True) and result.delta > 0.15
    assert min(result.bias, key=result.bias.get) == "billing" and result.temperature > 1.2
    assert result.log == run.with_name("run.calibrated.jsonl")
    verification, report = loop.verify(result.log), loop.report(result.log)
    assert (verification.mismatch, verification.unchecked) == (None, [])
    assert (report.verdict, report.delta["C"]) == ("improved", result.delta)


def test_the_least_sure_rows_are_left_empty_wherever_it_is_applied(result, tmp_path):
    assert 0.3 < result.coverage < 1 and result.accuracy_when_answered >= 0.9
    texts = [row.text for row in read_log(result.log).metadata.rows["C"]]
    pile = write_csv(tmp_path / "pile.csv", [{"text": text} for text in texts])
    loop.label(pile, result.log, tmp_path / "out.csv", model=biased)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert sum(bool(row["topic"]) for row in rows) / len(rows) == result.coverage
    for row in rows[:20]:
        assert bool(row["topic"]) == (float(row["topic_confidence"]) >= result.min_confidence)
        assert loop.classify(row["text"], log=result.log, model=biased)["topic"] == (
            row["topic"] or None
        )


def test_versus_applies_it_and_text_exports_say_that_they_cannot(run, result, tmp_path):
    compared = loop.versus(run.parent / "task", run, result.log, model=biased, out=tmp_path / "v")
    assert compared.delta == result.delta
    with pytest.warns(UserWarning, match="leaves out its calibration"):
        assert loop.export(result.log) == PROMPT


def test_b_may_be_too_small_to_promise(run, tmp_path):
    result = loop.calibrate(run, min_accuracy=0.999, out=tmp_path / "c.jsonl")
    assert (result.min_confidence, result.coverage) == (None, None)
    assert "B is too small to promise" in result.text


@pytest.mark.parametrize(
    "forge",
    [
        lambda step: step["calibration"]["bias"].update(
            login=step["calibration"]["bias"]["login"] + 0.03
        ),
        lambda step: step["calibration"].update(min_confidence=0.5),
        lambda step: step["probabilities"]["C"].reverse(),
        lambda step: step["probabilities"]["B"][0].update(billing=1, login=1),
        lambda step: step.pop("calibration"),
    ],
)
def test_verify_covers_the_probabilities_and_the_rule(result, tmp_path, forge):
    records = [json.loads(line) for line in result.log.read_text().splitlines()]
    forge(records[2])
    (tmp_path / "forged.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
    assert loop.verify(tmp_path / "forged.jsonl").mismatch


def test_a_fit_that_b_does_not_confirm_is_dropped(tmp_path):
    def right(prompt, text):
        return loop.Prediction(
            probabilities=dict.fromkeys(CUES, 0.1) | {TOPICS[text.split()[0]]: 0.8}
        )

    result = loop.calibrate(run_on(tmp_path, right, train=ticket_rows(60)))
    assert (result.kept, result.verdict, result.delta) == (False, "no_detectable_change", 0)


def test_a_floor_comes_before_the_objective(tmp_path):
    floors = f"{TASK}[objective.floors]\nlogin = {{ recall = 0.97 }}\n"
    log = read_log(loop.calibrate(run_on(tmp_path, task=floors)).log)
    assert (
        log.iterations[1].scores["A"].floor_shortfall
        == 0
        < log.iterations[0].scores["A"].floor_shortfall
    )


def test_a_run_may_score_each_prompt_with_its_own_fit(tmp_path):
    def model(prompt, text):
        return biased(prompt, text, 2.5 if prompt == PROMPT else -2.5)

    options = {"calibrate": True, "max_iterations": 1, "held_out": "end"}
    path = run_on(tmp_path, model, proposer=lambda _: (f"{PROMPT}Less billing.", "", ""), **options)
    first, second = read_log(path).iterations
    assert first.calibration.bias["billing"] < 0 < second.calibration.bias["billing"]
    assert second.scores["B"].objective == pytest.approx(first.scores["B"].objective, abs=0.02)
    assert loop.verify(path).mismatch is None and "A bias for each label" in second.proposer_request


def test_suspects_are_the_confident_disagreements_and_not_the_models_own_errors(tmp_path):
    rows = ticket_rows(600)
    for row in rows[1::60]:
        row["topic"] = "shipping"
    report = loop.report(run_on(tmp_path, train=rows, sample=600))
    planted = {row["id"] for row in rows[1::60]}
    assert len(planted & {x.id for x in report.suspects}) >= 4 and len(report.suspects) <= 25


def test_the_fit_is_logistic_regressions():
    chance, axis = np.random.default_rng(0), AXIS_KINDS["single"]("x", ["no", "yes"])
    truth = chance.integers(0, 2, 2000)
    logits = 3 * (2 * truth - 1 + chance.normal(0, 1.5, 2000)) + 2
    rows = [Row(id="", text="", labels={"x": axis.labels[y]}) for y in truth]
    logged = [{"no": 1 / (1 + math.exp(z)), "yes": 1 / (1 + math.exp(-z))} for z in logits]
    rule = fit_calibration(Objective(axis, "accuracy"), axis, rows, logged)
    theirs = LogisticRegression(C=1e6).fit(logits[:, None], truth)
    assert 1 / rule.temperature == pytest.approx(theirs.coef_[0, 0], rel=0.02)
    assert rule.bias["yes"] - rule.bias["no"] == pytest.approx(theirs.intercept_[0], abs=0.1)


@given(st.sampled_from(["single", "multi"]), st.integers(2, 14), st.integers(1, 9), st.randoms())
def test_any_probabilities_give_a_rule_whose_answers_are_labels(kind, labels, size, chance):
    axis = AXIS_KINDS[kind]("x", [*"abcdefghijklmn"[:labels]])
    values = [[chance.choice([0, 1e-300, 0.5, 1]) for _ in axis.labels] for _ in range(size)]
    logged = [
        as_logged(dict(zip(axis.labels, own, strict=True)), several=kind == "multi")
        for own in values
    ]
    rows = [
        Row(id="", text="", labels={"x": axis.read(chance.choice(axis.labels))}) for _ in logged
    ]
    rule = fit_calibration(Objective(axis), axis, rows, logged)
    assert all(map(axis.holds, calibrated(rule, axis, logged, [None] * size)[0]))
