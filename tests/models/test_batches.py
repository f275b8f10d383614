import pytest

import loop
from loop.runlog.reader import read_log
from tests.fake_api import Fails
from tests.tickets import decisions


@pytest.fixture
def run(tickets, tmp_path):
    def run(name="run", **options):
        options = {"model": "anthropic", "batch": True, "max_iterations": 1} | options
        return read_log(loop.run(tickets, out=tmp_path / f"{name}.jsonl", **options))

    return run


def test_a_batched_run_is_the_same_run_at_half_the_price(api, run, monkeypatch, tmp_path):
    api.polls_until_done = 2
    batched = run()
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "second"))
    live = run("live", batch=False)
    assert decisions(batched) == decisions(live)
    assert len(api.batches) == 2
    assert batched.iterations[0].cost == pytest.approx(live.iterations[0].cost / 2)


def test_a_resumed_run_picks_up_its_batch(api, run, monkeypatch, tmp_path):
    def interrupt(seconds):
        raise KeyboardInterrupt

    api.polls_until_done = 2
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("loop.models.batch.sleep", interrupt)
        run(max_iterations=0)
    log = read_log(loop.resume(tmp_path / "run.jsonl"))
    assert len(api.batches) == 1
    assert log.summary.total_tokens_spent == api.billed_tokens


@pytest.mark.parametrize("retries", [0, 1])
def test_a_batch_whose_receipt_was_lost_is_not_submitted_again(api, run, tmp_path, retries):
    api.on_batch = lambda: Fails(504) if len(api.batches) == 2 else None
    if retries:
        run(retries=retries)
    else:
        with pytest.raises(loop.LoopError, match="unavailable"):
            run(retries=retries)
    assert read_log(loop.resume(tmp_path / "run.jsonl")).summary.final_iteration == 1
    assert len(api.batches) == 2


def test_only_expired_and_failed_requests_are_sent_again(api, run):
    faults = [Fails(0, "expired"), Fails(500, "api_error")]
    api.script = lambda call: faults.pop() if faults else None
    log = run(max_iterations=0)
    assert [len(batch["results"]) for batch in api.batches.values()] == [48, 2]
    assert all(score.unanswered == 0 for score in log.iterations[0].scores.values())


@pytest.mark.parametrize(
    ("fault", "cause", "batches"),
    [(Fails(0, "expired"), "expired or failed", 3), (Fails(400, "billing_error"), "billing", 1)],
)
def test_batches_that_keep_failing_stop_the_run(api, run, fault, cause, batches):
    api.script = lambda call: fault
    with pytest.raises(loop.LoopError, match=cause):
        run()
    assert len(api.batches) == batches


def test_batches_need_claude(run):
    with pytest.raises(loop.LoopError, match="needs an anthropic model"):
        run(model="openai:toy")
