import json
import re
import threading

import pytest

import loop
from loop.runlog.reader import ComparisonLog, read_as
from tests.fake_api import Fails
from tests.tickets import ticket_rows, write_csv


def test_a_better_prompt_wins_and_the_log_verifies(task, better, tmp_path):
    out = tmp_path / "versus.jsonl"
    result = loop.versus(task, task / "prompt.md", better, model="local:words", out=out)
    assert (result.verdict, result.n, result.broken) == ("improved", 48, 0)
    assert 0 < result.interval[0] < result.delta == pytest.approx(result.b.score - result.a.score)
    assert loop.verify(out)
    assert loop.report(out).to_dict() == result.to_dict()
    backwards = loop.versus(task, better, task / "prompt.md", model="local:words", out=f"{out}2")
    assert (backwards.verdict, backwards.delta) == ("worse", -result.delta)


@pytest.mark.parametrize(
    ("line", "old", "new"),
    [(0, "trouble", "bother"), (1, '"billing"', '"login"'), (3, "improved", "worse")],
)
def test_an_altered_log_fails_verify(task, better, tmp_path, line, old, new):
    log = loop.versus(task, b=better, model="local:words", out=tmp_path / "v.jsonl").log
    lines = log.read_text().splitlines(keepends=True)
    lines[line] = lines[line].replace(old, new, 1)
    log.write_text("".join(lines))
    assert loop.verify(log).mismatch.line == line + 1
    report = loop.report(log)
    assert report.notes[0].startswith("Do not trust") and report.verdict is None


def test_a_cheaper_model_is_no_worse_and_the_cache_knows_its_cost(task, api, tmp_path, monkeypatch):
    (tmp_path / "prices.toml").write_text('["anthropic:small"]\ninput = 1\noutput = 5\n')
    monkeypatch.setenv("LOOP_PRICES", str(tmp_path / "prices.toml"))

    def compare(name, **more):
        models = {"model_a": "anthropic", "model_b": "anthropic:small"}
        return loop.versus(task, out=tmp_path / name, **models, **more)

    first, calls = compare("1.jsonl", margin=0.1), len(api.calls)
    assert first.verdict == "not_worse"
    assert first.a.cost_per_thousand == pytest.approx(3 * first.b.cost_per_thousand)
    assert first.cost == pytest.approx(0.048 * 4 * first.b.cost_per_thousand)
    again = compare("2.jsonl", margin=0.01)
    assert len(api.calls) - calls <= 2 * 12  # To check that each model is unchanged.
    assert (again.b.cost_per_thousand, again.replies_reused) == (first.b.cost_per_thousand, 96)
    assert again.verdict == "no_detectable_change"
    assert "loop settle" in again.text


def test_a_log_gives_its_winner_its_model_and_its_verdict(task, run_log, tmp_path):
    result = loop.versus(task, f"{run_log}:0", run_log, out=tmp_path / "v.jsonl")
    report = loop.report(run_log)
    assert (result.delta, result.interval) == (report.delta["C"], report.interval["C"])
    assert result.a.model == result.b.model == "local:words"
    with pytest.raises(loop.LoopError, match="no iteration 9"):
        loop.versus(task, b=f"{run_log}:9")


def test_rows_that_a_side_was_tuned_on_are_left_out(task, run_log, tmp_path):
    test = write_csv(tmp_path / "mixed.csv", ticket_rows(10) + ticket_rows(7, "n"))
    result = loop.versus(task, b=run_log, test=test, out=tmp_path / "v.jsonl")
    assert result.n == 7
    assert "left out 10 rows" in read_as(ComparisonLog, result.log).metadata.notices[-1]


def test_a_budget_and_an_outage_pause_it_and_resume_pays_once(task, better, api, tmp_path):
    out = tmp_path / "v.jsonl"
    with pytest.raises(loop.LoopError, match="token budget"):
        loop.versus(task, b=better, model="anthropic", out=out, token_budget=1000)
    assert not api.calls
    api.script = lambda call: Fails(500) if len(api.calls) > 60 else None
    with pytest.raises(loop.LoopError):
        loop.resume(out, token_budget=10**6, retries=0)
    assert loop.report(out).verdict is None
    api.script = lambda call: None
    with out.open("a") as file:
        file.write('{"type": "side_ans')
    result = loop.report(loop.resume(out))
    assert (result.verdict, result.tokens) == ("improved", api.billed_tokens)
    assert sum(given.usage.calls for given in read_as(ComparisonLog, out).answers.values()) == 96
    assert loop.verify(out)


def test_the_same_call_takes_up_a_cancelled_comparison(task, better, tmp_path):
    cancel = threading.Event()
    given = {"b": better, "model": "local:words", "out": tmp_path / "v.jsonl"}

    def stop_at_b(event):
        if event.message == "Scoring the new prompt":
            cancel.set()

    with pytest.raises(loop.Cancelled):
        loop.versus(task, **given, on_event=stop_at_b, cancel=cancel)
    assert loop.versus(task, **given).verdict == "improved"
    with pytest.raises(loop.LoopError, match="already exists"):
        loop.versus(task, **given)


def test_the_command_takes_functions_and_a_log_alone_starts_none(task, cli, tmp_path):
    (tmp_path / "own.py").write_text("def one(p, t): return 'login'\ndef none(p, t): pass\n")
    models = "--model-a", "python:own:one", "--model-b", "python:own:none"
    done = cli("versus", task, *models, "--out", "v.jsonl", "--json")
    printed = json.loads(done.stdout)
    assert (printed["verdict"], printed["n"], printed["b"]["unanswered"]) == ("worse", 48, 48)
    log = tmp_path / "v.jsonl"
    first = json.loads(log.read_text().splitlines()[0])
    log.write_text(json.dumps(first | {"run_id": "from elsewhere"}) + "\n")
    with pytest.raises(loop.LoopError, match="a log never runs code"):
        loop.resume(log)


def test_a_model_that_changes_between_the_prompts_gives_no_verdict(task, tmp_path):
    (thanks := tmp_path / "thanks.md").write_text((task / "prompt.md").read_text() + "Thanks.")
    truth, calls = {row["text"]: row["topic"] for row in ticket_rows(48, "h")}, []

    def improves(prompt, text):
        calls.append(text)
        return truth[text] if len(calls) > 48 else "login"

    given = {"b": thanks, "model": improves, "out": tmp_path / "v.jsonl"}
    with pytest.raises(loop.LoopError, match="changed between the two prompts"):
        loop.versus(task, **given)
    assert loop.report(given["out"]).verdict is None
    assert loop.versus(task, **given).delta == 0
    assert loop.verify(given["out"])


def test_a_headline_names_what_is_compared(task, better, tmp_path):
    prompts = loop.versus(task, b=better, model="local:words", out=tmp_path / "1.jsonl")
    assert prompts.headline.startswith(
        "On the embedding model local:words, the new prompt is better than the current prompt: "
    )
    models = loop.versus(task, model_a="local:words", model_b=lambda *_: None, out=tmp_path / "2")
    assert models.headline.startswith("The new model (python:<lambda>) is worse than the current")
    assert not re.search(r"\b[AB]\b(?! thousand)", prompts.text + models.text)
