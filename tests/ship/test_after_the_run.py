"""Meeting a floor, routing the hard rows, adding a label, and noticing that traffic has changed."""

import json
import random
import shlex
from math import exp

import numpy as np
import pytest

import loop
from loop.metrics.calibration import Validation
from loop.metrics.objectives import Floor
from loop.optimize.next_round import with_new_labels
from loop.runlog.reader import read_log
from loop.runlog.records import RunMetadata
from loop.runlog.setup import AxisSettings
from loop.ship.drift import AnswerShares, shifts
from tests.grid.features import Model, measure, recipe_for, rows_for, write_task
from tests.tickets import CUES, ticket_rows, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def spam_filter(prompt, text):
    odds = exp(float(text.split()[0]))
    return loop.Prediction(probabilities={"spam": odds / (1 + odds), "ham": 1 / (1 + odds)})


def spam_run(folder, rows):
    chance, means = random.Random(3), {"spam": 1.4, "ham": -1.4}
    labels = ["spam" if number % 3 == 0 else "ham" for number in range(rows)]
    table = [
        {
            "text": f"{chance.gauss(means[x], 1):.4f} {chance.getrandbits(64):x}",
            "label": x,
        }
        for x in labels
    ]
    task = loop.init(table, folder / "task", floor="recall:spam=0.93")
    options = {"model": spam_filter, "proposer": "agent", "max_iterations": 0, "held_out": "each"}
    return loop.run(task, out=folder / "run.jsonl", **options)


def test_calibration_finds_the_threshold_that_promises_a_floor(tmp_path):
    result = loop.calibrate(spam_run(tmp_path, 2400))
    (floor,) = result.floors
    assert result.kept and floor.promised and floor.recall >= 0.93 and floor.precision > 0.55
    assert "B promises the floor of 0.93 for recall on spam" in result.text
    assert loop.verify(result.log) and "keep the start prompt" not in loop.report(result.log).text
    options = {"model": spam_filter, "proposer": "agent", "max_iterations": 0}
    following = read_log(loop.run(from_log=result.log, out=tmp_path / "next.jsonl", **options))
    assert following.classifier(0).digest == read_log(result.log).classifier(1).digest
    assert loop.verify(following.path)


def test_a_small_b_says_how_many_rows_would_promise_the_floor(tmp_path):
    result = loop.calibrate(spam_run(tmp_path, 150))
    (floor,) = result.floors
    assert not floor.promised and floor.rows_needed > floor.rows_on_b
    assert f"at least {floor.rows_needed} rows of spam" in result.text and loop.verify(result.log)


@pytest.mark.parametrize(("least", "rows"), [(0.93, 60), (0.8, 25), (0.9, 200)])
def test_a_promised_recall_holds_on_new_rows(least, rows):
    floor, on_b = Floor("spam", "recall", least), Validation(["spam"], np.ones((rows, 1), bool), 1)
    allowed = max(wrong for wrong in range(rows) if on_b.clears(floor, rows, wrong))
    chance = np.random.default_rng(0)
    thresholds = np.sort(chance.random((2000, rows)))[:, [allowed]]
    recalls = (chance.random((2000, rows)) >= thresholds).mean(axis=1)
    assert 0.9 <= (recalls >= least).mean() <= 0.985
    assert (1 - thresholds >= least).mean() >= 0.9


@pytest.fixture
def cheap_and_dear(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prices = (
        f'["openai:{x}"]\ninput = {n}\noutput = {n}\n' for x, n in (("grid", 1), ("dear", 20))
    )
    (tmp_path / "prices.toml").write_text("".join(prices))
    monkeypatch.setenv("LOOP_PRICES", str(tmp_path / "prices.toml"))
    recipe = recipe_for(["abstention"])
    model, truth = Model(recipe), {cue: topic for topic in CUES for cue in CUES[topic]}

    def serve(body):
        reply = model(body)
        if body["model"] == "dear":
            topic = truth[body["messages"][-1]["content"].split()[0]]
            reply["choices"][0]["message"]["content"] = json.dumps({"topic": topic})
        return reply | {"model": body["model"]}

    api.routes["/v1/chat/completions"] = serve
    task = write_task(recipe, tmp_path / "task")
    dear = loop.run(task, model="openai:dear", max_iterations=0, out="dear.jsonl")
    return task, measure(recipe, task).path, dear


def test_the_routed_system_is_judged_and_then_run(cheap_and_dear, read_csv, tmp_path):
    task, cheap, dear = cheap_and_dear
    result = loop.versus(task, a=dear, b=cheap)
    routed, costs = result.routed, (result.a.cost_per_thousand, result.b.cost_per_thousand)
    assert routed.share == pytest.approx(1 - result.b.coverage) and 0 < routed.share < 1
    assert result.b.score < routed.score <= result.a.score
    assert routed.delta == pytest.approx(routed.score - result.a.score)
    assert routed.cost_per_1000 == pytest.approx(costs[1] + routed.share * costs[0])
    assert [routed.curve[0].score, routed.curve[-1].score] == [result.b.score, result.a.score]
    assert loop.versus(task, a=cheap, b=dear).routed.score == routed.score
    rows = read_log(cheap).metadata.rows["C"]
    pile = write_csv(tmp_path / "pile.csv", [{"text": row.text} for row in rows])
    labelled = loop.label(pile, log=cheap, fallback=dear, out="out.csv")
    assert labelled.answered_by["openai:dear"] == round(routed.share * len(rows))
    written = read_csv(tmp_path / "out.csv")
    assert {row["answered_by"] for row in written} == {"openai:grid", "openai:dear"}
    objective = read_log(cheap).metadata.open_objective()
    truth, answers = [row.labels["topic"] for row in rows], [row["topic"] for row in written]
    assert objective.score(truth, answers) == routed.score


def new_class(count):
    chance = random.Random(count)
    return [
        {"text": f"cancel my plan, {chance.getrandbits(60):x} {chance.getrandbits(60):x}"}
        | {"topic": "churn", "tone": "calm"}
        for _ in range(count)
    ]


def test_the_command_in_the_error_adds_the_label(run_log, cli, tmp_path):
    added = write_csv(tmp_path / "new rows.csv", new_class(30))
    errors = [
        cli("recheck", run_log, "--test", added).stderr,
        cli("run", "--from", run_log, "--add", added).stderr,
    ]
    (command,) = {error.partition("new class: ")[2] for error in errors}
    assert "task.toml" not in errors[0]
    ended = cli(*shlex.split(command)[1:], "--out", "next.jsonl", "--max-iterations", "2")
    assert ended.returncode == 0, ended.stderr
    earlier, log = read_log(run_log), read_log(tmp_path / "next.jsonl")
    assert "\n- churn: churn\n" in log.metadata.start_prompt and loop.verify(log.path)
    for split, rows in earlier.metadata.rows.items():
        assert {row.id for row in rows} <= {row.id for row in log.metadata.rows[split]}
    report = loop.report(log.path)
    assert report.new_labels.recall["churn"] == report.labels["churn"].recall[1] > 0
    assert report.new_labels.old_labels.n == len(earlier.metadata.rows["C"])
    assert "rows of the old labels" in report.text
    with pytest.raises(loop.LoopError, match="no row has the new label 'other'"):
        loop.run(from_log=run_log, add=added, new_label=["churn", "other"])


@pytest.mark.parametrize("names", [("tool", "examples"), ("abstention",)])
def test_a_new_label_reaches_the_request_and_keeps_the_rest(names, api, tmp_path):
    recipe = recipe_for(names)
    api.routes["/v1/chat/completions"] = model = Model(recipe)
    earlier = measure(recipe, write_task(recipe, tmp_path / "task"))
    added = [row | {"topic": "churn"} for row in rows_for(recipe, 9, "n")]
    model.bodies.clear()
    options = {"max_iterations": 0, "proposer": "agent", "out": tmp_path / "next.jsonl"}
    log = read_log(loop.run(from_log=earlier.path, add=added, new_label="churn", **options))
    assert all('"shipping", "churn"]' in json.dumps(body) for body in model.bodies)
    changed = log.classifier(0).differences(earlier.classifier(earlier.best))
    assert "examples" not in changed and loop.verify(log.path)
    assert log.metadata.min_accuracy == earlier.metadata.accuracy_to_keep


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('Say "yes" or "no".', 'Say "yes", "maybe" or "no".'),
        ("Reply (yes|no)", "Reply (yes|maybe|no)"),
        (
            "1. **Yes**: ok\n2. **No**: not\n   ever\nEnd",
            "1. **Yes**: ok\n2. **No**: not\n   ever\n3. **maybe**: maybe\nEnd",
        ),
        ("- yes\n- no\n", "- yes\n- no\n- maybe\n"),
        ("Is it spam?\n", "Is it spam?\n\nspam may also be this label:\n- maybe: maybe\n"),
    ],
)
def test_a_label_joins_the_prompt_in_the_form_of_the_others(before, after):
    axis = AxisSettings(role="primary", labels=["yes", "no"], reply_pattern="(yes|no)")
    metadata = RunMetadata(model="m", start_prompt="", axes={"spam": axis})
    changed, prompt = with_new_labels(metadata, before, ["maybe"])
    assert prompt == after and changed.axes["spam"].reply_pattern == "(yes|maybe|no)"


def test_changed_traffic_gets_a_notice_whose_command_works(run_log, cli, tmp_path):
    rows = ticket_rows(300, "p")
    alike = loop.label(write_csv(tmp_path / "a.csv", rows), run_log, tmp_path / "a.out.csv")
    assert alike.drift == [] and "may have changed" not in alike.text
    parcels = [row for row in rows if row["text"].startswith("parcel")]
    pile = write_csv(tmp_path / "SAMPLE.csv", parcels)
    changed = loop.label(pile, run_log, tmp_path / "b.out.csv")
    assert changed.drift[0].label == "shipping" and changed.drift[0].in_pile == 1
    assert cli(*shlex.split(changed.text.rpartition("check it: ")[2])[1:]).returncode in (0, 2)
    with pytest.warns(UserWarning, match="traffic may have changed"):
        loop.label(parcels, run_log)


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.9, 0.07, 0.03], [1 / 12] * 12])
def test_traffic_like_c_seldom_gets_a_notice(monkeypatch, shares):
    chance, labels = random.Random(0), [*map(str, range(len(shares)))]

    def sample(rows):
        return AnswerShares(enumerate(chance.choices(labels, shares, k=rows)))

    monkeypatch.setattr("loop.ship.drift.shares_on_c", lambda _: sample(100))
    notices = sum(bool(shifts(None, sample(1000))) for _ in range(150))
    assert notices <= 0.05 * 150
