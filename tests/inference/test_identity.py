"""No verdict compares the answers of two models, and a model that samples is not a changed one."""

import json
import random

import pytest

import loop
from loop.inference.model_changes import MOST_CALLS
from loop.models.budget import BudgetReached
from loop.runlog.reader import read_log
from tests.fake_api import Fails, Says
from tests.tickets import CUES, PROMPT, PROMPT_WITH_EVERY_CUE, make_task, ticket_rows

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}
ROWS = 42


@pytest.fixture
def run(tmp_path):
    task = make_task(tmp_path / "task", ticket_rows(18), ticket_rows(24, "h"))

    def run(prompt=f"{PROMPT}Thanks.", model="openai:toy", **options):
        out = tmp_path / f"{len(list(tmp_path.glob('*.jsonl')))}.jsonl"
        options |= {"proposer": lambda _: (prompt, "", ""), "max_iterations": 1, "out": out}
        return loop.run(task, model=model, **options)

    return run


def improved(call):
    return Says(json.dumps({"topic": TOPICS[call.user.split()[0]], "tone": "calm"}))


@pytest.mark.parametrize("name", ["toy-2", None])
def test_a_baseline_is_not_taken_from_the_cache_of_an_older_model(api, run, name):
    run(f"{PROMPT}Please.")
    api.script, api.served_model = improved, name
    log = read_log(run())
    assert log.iterations[0].scores["C"].accuracy == 1
    assert "has changed" in log.iterations[0].notices[0]
    assert [step.served_models for step in log.iterations] == [[name or "toy"]] * len(
        log.iterations
    )


def test_an_unchanged_model_costs_few_calls_and_the_reuse_is_logged(api, run):
    run(PROMPT_WITH_EVERY_CUE)
    api.calls.clear()
    log = read_log(run(PROMPT_WITH_EVERY_CUE))
    assert [step.replies_reused for step in log.iterations] == [ROWS, ROWS]
    assert 0 < len(api.calls) <= MOST_CALLS
    assert loop.verify(log.path) and not log.summary.model_changed


def test_a_model_that_samples_keeps_its_cache(api, run):
    chance = random.Random(0)
    api.script = lambda _: (
        chance.random() < 0.4 and Says(f'{{"topic": "{chance.choice([*CUES])}"}}')
    )
    run(PROMPT_WITH_EVERY_CUE, concurrency=1)  # Threads would take the draws in any order.
    api.calls.clear()
    assert not read_log(run(PROMPT_WITH_EVERY_CUE, concurrency=1)).summary.model_changed
    assert len(api.calls) <= 2 * MOST_CALLS  # The cache is checked, and then the verdict.


@pytest.mark.parametrize("at", [ROWS, ROWS - 10, ROWS + 10])
def test_a_new_name_in_mid_run_stops_it_before_anything_mixed_is_logged(api, run, tmp_path, at):
    api.script = lambda _: setattr(api, "served_model", "v2" if len(api.calls) > at else "v1")
    with pytest.raises(loop.LoopError, match="named v1, and now v2"):
        run()
    assert all(step.served_models == ["v1"] for step in read_log(tmp_path / "0.jsonl").iterations)
    assert read_log(run()).iterations[0].served_models == ["v2"]


def test_a_run_is_not_resumed_on_another_model(api, run, tmp_path):
    api.script = lambda _: len(api.calls) > ROWS + 5 and Fails(503)
    with pytest.raises(loop.LoopError):
        run(retries=0)
    api.script, api.served_model = improved, "toy-2"
    with pytest.raises(loop.LoopError, match="changed while it was being measured"):
        loop.resume(tmp_path / "0.jsonl", proposer=lambda _: None)


def test_a_server_that_always_mixes_models_is_measured_as_it_is(api, run):
    api.script = lambda _: setattr(api, "served_model", f"v{len(api.calls) % 2}")
    assert sorted(read_log(run()).iterations[1].served_models) == ["v0", "v1"]


def test_a_silent_change_in_mid_run_leaves_no_verdict(api, run):
    api.script = lambda call: len(api.calls) > ROWS and improved(call)
    assert "the earlier prompt no longer gives" in read_log(run()).summary.model_changed
    assert read_log(run()).iterations[0].scores["C"].accuracy == 1


def test_a_functions_cached_answers_are_checked_too(run):
    knows = {}

    def own(prompt, text):
        return knows.get(text.split()[0], "billing")

    run(model=own, cache_name="mine")
    knows |= TOPICS
    assert read_log(run(model=own, cache_name="mine")).iterations[0].scores["C"].accuracy == 1


def test_a_run_that_ends_on_its_budget_still_checks_its_model(api, run):
    whole = read_log(run(model="anthropic"))
    for_one_edit = whole.iterations[-1].tokens_spent
    prompts = (f"{PROMPT}Thanks, {n} times." for n in range(99))
    missed, wrong = whole.metadata.rows["A"][0].text, Says("No label.")

    def answer(call):
        if "times" not in call.system:
            return None
        return wrong if call.user == missed else improved(call)

    api.script = answer
    log = whole.path.with_name("capped.jsonl")
    loop.run(
        log.with_name("task"),
        model="anthropic",
        proposer=lambda _: (next(prompts), "", ""),
        token_budget=2 * for_one_edit + 8000,
        target=2,
        plateau=99,
        max_iterations=99,
        out=log,
    )
    last, summary = api.calls[-1], read_log(log).summary
    assert summary.done_signal == "budget_tokens" and summary.best_iteration > 0
    assert "times" not in last.system and loop.verify(log).ok


def test_a_comparison_with_no_room_to_check_its_model_pauses(api, tmp_path, monkeypatch):
    task = make_task(tmp_path / "task", ticket_rows(18), ticket_rows(24, "h"))
    (tmp_path / "b.md").write_text(PROMPT_WITH_EVERY_CUE)
    options = {"b": tmp_path / "b.md", "model": "anthropic", "out": tmp_path / "versus.jsonl"}

    def no_room(*_):
        raise BudgetReached("budget_tokens", 2, 1)

    with monkeypatch.context() as patched:
        patched.setattr("loop.inference.session.changed_between", no_room)
        with pytest.raises(loop.LoopError, match="token budget"):
            loop.versus(task, **options)
    assert loop.report(options["out"]).verdict is None
    assert loop.versus(task, **options).verdict == "improved"
