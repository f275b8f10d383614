"""A result belongs to the classifier that it was measured on, and every command takes
all of one.
"""

import json
import shutil

import pytest

import loop
import site_builder
from loop.inference.model_changes import PROBED_ROWS
from loop.runlog.reader import ComparisonLog, read_as, read_log
from loop.ship.label import classify_all
from tests.fake_api import Says
from tests.grid.features import (
    HELP,
    MODEL,
    TOPICS,
    Model,
    measure,
    recipe_for,
    write_task,
)
from tests.tickets import CUES, PROMPT, PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def measured(api, tmp_path, monkeypatch):
    """Gives the task, the log and the server's model for a classifier with some features."""
    monkeypatch.chdir(tmp_path)

    def make(*names):
        recipe = recipe_for(names)
        api.routes["/v1/chat/completions"] = model = Model(recipe)
        task = write_task(recipe, tmp_path / "task")
        return task, measure(recipe, task), model

    return make


def proposing(*prompts):
    rest = iter(prompts)
    return lambda _: (next(rest), "", "")


def test_a_prompt_file_is_checked_as_all_that_would_ship(measured, tmp_path):
    _, log, model = measured("examples")
    loop.export(log.path, out="shipped.md")
    example = log.classifier(log.best).examples[0].text
    (tmp_path / "bare.md").write_text(log.iterations[log.best].prompt)
    for name, times in (("shipped.md", 1), ("bare.md", 0)):
        model.bodies.clear()
        result = loop.recheck(log.path, prompt=name)
        assert {json.dumps(body).count(example) for body in model.bodies} == {times}
        assert "drops the examples" in result.text and result.a.digest != result.b.digest


def test_a_file_that_spells_out_the_examples_as_they_were_sent_is_the_winner(tmp_path):
    task = make_task(tmp_path / "task", ticket_rows(90))
    log = loop.run(
        task, model="local:words", examples=6, max_iterations=1, out=tmp_path / "r.jsonl"
    )
    loop.export(f"{log}:1", out=tmp_path / "shipped.md")
    result = loop.recheck(f"{log}:1", prompt=tmp_path / "shipped.md")
    assert result.a.digest == result.b.digest and result.delta == 0


def test_only_a_check_of_the_winner_is_claimed_by_its_run(paid_log, api, better, tmp_path):
    api.script = lambda call: (
        Says('{"topic": "login"}') if call.body["model"] == "claude-sonnet-4-6" else None
    )
    assert not loop.recheck(paid_log).held
    assert loop.recheck(paid_log, model="anthropic:claude-haiku-5-5", prompt=better).held
    report = loop.report(paid_log)
    assert [each.differs_in for each in report.follow_ups] == [[], ["model", "instructions"]]
    own, other = (note for note in report.notes if "recheck" in note)
    assert own.startswith("Rechecked on") and "has dropped" in own
    assert "another classifier" in other and "model and instructions" in other
    pages = site_builder.build([paid_log], out=tmp_path / "public").pages
    assert "did not hold" in pages[1].read_text()
    (tmp_path / report.follow_ups[0].log).unlink()
    pages = site_builder.build([paid_log], out=tmp_path / "public").pages
    assert "Rechecked on" not in pages[0].read_text() + pages[1].read_text()


def test_a_settlement_stays_with_the_winner_that_it_measured(tmp_path, read_csv):
    task = make_task(tmp_path / "task", ticket_rows(90))
    first = PROMPT.replace("parcel", "parcel; courier; tracking")
    options = {"model": "local:words", "target": 2, "out": tmp_path / "run.jsonl"}
    log = loop.run(task, proposer=proposing(first), max_iterations=1, **options)
    pile = ticket_rows(60, "p")
    loop.settle(log, pile=write_csv(tmp_path / "pile.csv", pile), out=tmp_path / "sheet.csv")
    truth = {row["text"]: row["topic"] for row in pile}
    filled = [row | {"topic": truth[row["text"]]} for row in read_csv(tmp_path / "sheet.csv")]
    loop.settle(log, labels=write_csv(tmp_path / "filled.csv", filled))
    loop.recheck(log)
    assert "in its settlement" in loop.report(log).text
    loop.resume(log, proposer=proposing(PROMPT_WITH_EVERY_CUE), max_iterations=2)
    report = loop.report(log)
    assert report.best_iteration == 2 and "in its settlement" not in report.text
    assert [each.differs_in for each in report.follow_ups] == [["instructions"]] * 2
    assert not any(note.startswith(("Settled", "Rechecked")) for note in report.notes)


def test_a_pair_judge_is_compared_from_the_cache_as_its_run_asked_it(measured):
    task, log, model = measured("swap", "probabilities")
    model.bodies.clear()
    assert loop.versus(task, b=log.path).delta == pytest.approx(loop.report(log.path).delta["C"])
    assert len(model.bodies) <= 2 * PROBED_ROWS


@pytest.mark.parametrize("stale", ["a", "b"])
def test_no_verdict_spans_two_cached_models_under_one_name(task, better, api, tmp_path, stale):
    truth = {row["text"]: row["topic"] for row in ticket_rows(48, "h")}
    prompts = {"a": task / "prompt.md", "b": better}
    api.script = lambda call: Says(json.dumps({"topic": truth[call.user]}))
    for side in sorted(prompts, key=lambda side: side != stale):
        classify_all(list(truth), prompts[side], task=task, model="anthropic")
        api.script = lambda call: Says('{"topic": "login"}')
    result = loop.versus(task, b=better, model="anthropic", out=tmp_path / "v.jsonl")
    assert (result.verdict, result.delta) == ("no_detectable_change", 0)


def test_any_iteration_can_be_shipped_and_checked(run_log, tmp_path):
    log, first = read_log(run_log), f"{run_log}:1"
    assert log.best == 2
    with pytest.warns(UserWarning, match="is not the winner"):
        assert loop.export(first) == log.iterations[1].prompt
    following = read_log(loop.run(from_log=first, max_iterations=0, out=tmp_path / "next.jsonl"))
    calibrated = read_log(loop.calibrate(first).log)
    assert following.classifier(0).digest == log.classifier(1).digest
    assert calibrated.metadata.calibrates.digest == log.classifier(1).digest
    assert loop.recheck(first).held and loop.rerun(first).ok
    pile = write_csv(tmp_path / "pile.csv", ticket_rows(30, "p"))
    assert loop.settle(first, pile=pile, out=tmp_path / "s.csv").variants[1] == "iteration 1"
    assert all(each.differs_in for each in loop.report(run_log).follow_ups)
    with pytest.raises(loop.LoopError, match="has no iteration 7; its last is 2"):
        loop.label(pile, log=f"{run_log}:7", out=tmp_path / "out.csv")
    with pytest.raises(loop.LoopError, match="is not a run's log"):
        loop.calibrate(shutil.copy(pile, tmp_path / "prompt.md"))


def test_a_request_file_is_a_variant_like_any_other(measured, tmp_path):
    task, log, model = measured("tool")
    body = json.loads(loop.export(log.path, format="request", out="tuned.json"))
    same = loop.recheck(log.path, prompt="tuned.json")
    assert same.a.digest == same.b.digest
    body["tools"][0]["function"]["description"] = "Routes a ticket."
    body["messages"][0]["content"] = body["messages"][0]["content"].replace(HELP, "")
    (tmp_path / "edited.json").write_text(json.dumps(body | {"model": "other"}))
    model.bodies.clear()
    result = loop.recheck(log.path, prompt="edited.json")
    assert result.delta < 0 and result.b.model == "openai:other"
    assert all(sent["tools"] == body["tools"] for sent in model.bodies)
    assert loop.versus(task, a="edited.json", b="tuned.json", model=MODEL).delta > 0
    assert loop.rerun(result.log, rows=3).ok
    (tmp_path / "empty.json").write_text(json.dumps(body).replace("{{text}}", "hello"))
    with pytest.raises(loop.LoopError, match="lacks the placeholder"):
        loop.versus(task, b="empty.json", model=MODEL)


def test_another_model_drops_the_calibration_and_says_so(measured):
    task, log, _ = measured("abstention")
    result = loop.versus(task, a=log.path, model_b="openai:other")
    assert "drops the calibration and abstention rule" in result.text
    assert result.a.coverage < 1 and result.b.coverage is None and "coverage" in result.text
    assert read_as(ComparisonLog, result.log).metadata.b.calibration is None


def test_another_programs_logs_give_a_comparison_or_one_line(shared_data, tickets, tmp_path):
    for number, log in enumerate(sorted((shared_data / "logs").glob("*.jsonl"))):
        try:
            result = loop.versus(tickets, b=log, model="local:words", out=tmp_path / f"{number}")
        except loop.LoopError as error:
            assert "tuned a configuration" in str(error)
        else:
            assert result.verdict and loop.verify(result.log)


def test_a_cached_round_is_forecast_at_the_calls_that_it_makes(task, api, tmp_path):
    api.script = lambda call: Says('{"topic": "login"}' + " " * 2000)
    log = loop.run(task, model="anthropic", max_iterations=0, out=tmp_path / "long.jsonl")
    paid, events = loop.report(log).price.cost, []
    api.calls.clear()
    options = {"max_iterations": 0, "cost_budget": paid / 2, "on_event": events.append}
    following = loop.run(from_log=log, out=tmp_path / "next.jsonl", **options)
    forecast = next(x.data["forecast"].baseline for x in events if x.kind == "planned")
    assert forecast.calls == len(api.calls) == PROBED_ROWS
    assert forecast.cost == pytest.approx(loop.report(following).price.cost, rel=0.2)


def test_a_later_log_never_hides_that_its_run_made_things_worse(tmp_path):
    task = make_task(tmp_path / "task", ticket_rows(90), ticket_rows(60, "h"))

    def classifier(prompt, text):
        """The edit helps on the training rows, and ruins the test rows."""
        truth = TOPICS[text.split()[0]]
        is_right = (HELP in prompt) != ("reference h" in text)
        answer = truth if is_right else "login"
        return loop.Prediction(probabilities={x: 0.8 if x == answer else 0.1 for x in CUES})

    options = {"model": classifier, "proposer": proposing(f"{PROMPT}{HELP}"), "max_iterations": 1}
    log = loop.run(task, out=tmp_path / "run.jsonl", **options)
    assert loop.report(log).verdict == "worse"
    calibrated = loop.calibrate(log)
    options |= {"from_log": calibrated.log, "max_iterations": 0}
    following = loop.run(out=tmp_path / "next.jsonl", **options)
    for headline in (calibrated.headline, loop.report(following).headline):
        assert "an earlier run made things worse" in headline
    with pytest.warns(UserWarning, match="an earlier run made things worse"):
        loop.export(following)


def test_an_unwritable_log_leaves_no_earlier_pass_for_ci(run_log, tmp_path, monkeypatch):
    junit = tmp_path / "recheck.xml"
    assert loop.recheck(run_log, junit=junit).held and 'errors="0"' in junit.read_text()

    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr("loop.comparisons.recheck.write_log", fail)
    with pytest.raises(loop.LoopError, match="disk is full"):
        loop.recheck(run_log, junit=junit)
    assert 'errors="1"' in junit.read_text()
