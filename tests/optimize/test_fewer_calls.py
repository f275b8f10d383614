import pytest

import loop
from loop.runlog.reader import read_log
from tests.runlog.logs import records_of, save


@pytest.fixture
def run(api, tickets, tmp_path, monkeypatch):
    def run(name, **options):
        api.calls.clear()
        api.billed_tokens = 0
        monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / name))
        options = {"model": "openai:toy", "max_iterations": 3, "target": 2} | options
        log = read_log(loop.run(tickets, out=tmp_path / f"{name}.jsonl", **options))
        assert loop.verify(log.path).mismatch is None
        assert log.summary.total_tokens_spent == api.billed_tokens
        return log

    return run


def test_scoring_c_at_the_end_gives_the_same_verdict_for_fewer_calls(run, api):
    each, calls = loop.report(run("each").path), len(api.calls)
    log = run("end", held_out="end")
    end = loop.report(log.path)
    assert (end.headline, end.interval, end.labels) == (each.headline, each.interval, each.labels)
    assert [step.iteration for step in log.iterations if "C" in step.scores] == [0, log.best]
    assert log.best and len(api.calls) == calls - 2 * 12


def test_the_winners_pass_over_c_is_verified(run):
    log = run("end", held_out="end")
    *earlier, summary = records_of(log.path)
    forged = summary["held_out"] | {"score": summary["held_out"]["score"] | {"accuracy": 0.01}}
    for held_out in (forged, None):
        save(log.path, [*earlier, summary | {"held_out": held_out}])
        assert loop.verify(log.path).mismatch.field.startswith("held_out")
    unfinished = loop.report(save(log.path, earlier))
    assert unfinished.verdict == "not_measurable" and "unfinished" in unfinished.headline


def test_a_budget_stop_leaves_room_for_c_and_can_be_continued(run, api):
    whole = run("whole", held_out="end", max_iterations=5, plateau=5)
    budget = whole.summary.total_tokens_spent - 500
    log = run("capped", held_out="end", max_iterations=5, plateau=5, token_budget=budget)
    assert log.summary.done_signal == "budget_tokens" and log.summary.held_out
    assert api.billed_tokens <= budget
    resumed = read_log(loop.resume(log.path, token_budget=10**6))
    assert loop.report(resumed.path).headline == loop.report(whole.path).headline
    assert resumed.summary.total_tokens_spent == api.billed_tokens and loop.verify(log.path)


def test_a_sample_scores_the_leading_rows_of_a_and_b_and_all_of_c(run):
    log = run("sampled", sample=9)
    assert [step.row_evaluations for step in log.iterations] == [9 + 9 + 12] * len(log.iterations)
    assert len(log.metadata.rows["A"]) == 25
    assert [paired.n for paired in loop.report(log.path).splits.values()] == [9, 9, 12]
