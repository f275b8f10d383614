import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import loop
from loop.runlog.journal import Journal
from loop.runlog.reader import read_log
from tests.fake_api import Fails
from tests.tickets import decisions, make_task, ticket_rows

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def small(tmp_path):
    return make_task(tmp_path / "small", ticket_rows(12), ticket_rows(3, "h"))


@pytest.fixture
def afresh(api, monkeypatch, tmp_path):
    """Forgets the calls and the cache, and names a new log."""

    def afresh(name):
        api.calls.clear()
        api.script = lambda call: None
        monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / f"cache-{name}"))
        return tmp_path / f"{name}.jsonl"

    return afresh


def outcome(path):
    log = read_log(path)
    assert loop.verify(path).mismatch is None
    return decisions(log), [s.scores for s in log.iterations], log.summary.total_tokens_spent


@pytest.mark.parametrize("limits", [{"max_iterations": 2}, {"token_budget": 15_000}])
def test_broken_off_at_any_call_a_run_ends_as_an_unbroken_one(api, small, afresh, limits):
    options = {"model": "openai:toy", "concurrency": 1, "retries": 0, "target": 2} | limits
    expected = outcome(loop.run(small, out=afresh("whole"), **options))
    total = len(api.calls)
    assert expected[0][1].startswith("budget_") and total > 30
    for k in [1, 2, *range(7, total, 5), total]:
        out = afresh(k)
        api.script = lambda call, k=k: Fails(503) if len(api.calls) == k else None
        with pytest.raises(loop.LoopError, match="unavailable"):
            loop.run(small, out=out, **options)
        assert outcome(loop.resume(out)) == expected
        assert len(api.calls) == total + 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_process_repeats_only_the_calls_in_flight(api, tickets, afresh, how):
    options = ["--model", "openai:toy", "--max-iterations", "3", "--concurrency", "4"]
    expected = outcome(loop.run(tickets, model="openai:toy", max_iterations=3, out=afresh("whole")))
    total, out = len(api.calls), afresh("killed")
    points = [1, 120] if how == signal.SIGKILL else [49]
    for k in points:
        command = ["resume", out] if out.exists() else ["run", tickets, "--out", out, *options]
        process = subprocess.Popen(
            [sys.executable, "-m", "loop", *command],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        api.script = lambda _, k=k, p=process: p.send_signal(how) if len(api.calls) == k else None
        errors = process.communicate(timeout=120)[1]
        if how == signal.SIGINT:
            assert (process.returncode, f"loop resume {out}" in errors) == (130, True), errors
        else:
            assert process.returncode == -how
    assert outcome(loop.resume(out)) == expected
    assert len(api.calls) <= total + 4 * len(points) * (how == signal.SIGKILL)


def test_a_full_disk_costs_no_call(api, tickets, afresh, monkeypatch):
    expected = outcome(loop.run(tickets, model="anthropic", max_iterations=2, out=afresh("whole")))
    total, out = len(api.calls), afresh("full")

    def fsync(descriptor):
        if len(api.calls) > 60:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(loop.LoopError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        loop.run(tickets, model="anthropic", max_iterations=2, out=out)
    assert outcome(loop.resume(out)) == expected
    assert len(api.calls) == total


def test_a_log_cut_anywhere_in_its_last_records_is_repaired(tickets, tmp_path):
    out = loop.run(tickets, model="local:words", out=tmp_path / "run.jsonl", max_iterations=1)
    whole, expected = out.read_bytes(), outcome(out)
    summary_at = whole.rindex(b"\n", 0, -1) + 1
    for end in [summary_at - 500, *range(summary_at - 2, summary_at + 3), -100, -2, -1]:
        out.write_bytes(whole[:end])
        assert outcome(loop.resume(out)) == expected
        repaired = out.read_bytes()
        assert loop.resume(out).read_bytes() == repaired


def test_a_damaged_or_edited_log_is_refused_untouched(small, tmp_path):
    out = loop.run(small, model="local:words", out=tmp_path / "run.jsonl", max_iterations=1)
    first, second, *rest = out.read_bytes().splitlines(keepends=True)
    relabelled = first.replace(b'"topic":"login"', b'"topic":"billing"', 1)
    for lines, cause in (
        ([first, b"{\n", *rest], "line 2"),
        ([relabelled, second], "split_hashes"),
    ):
        out.write_bytes(b"".join(lines))
        with pytest.raises(loop.LoopError, match=cause):
            loop.resume(out)
        assert out.read_bytes() == b"".join(lines)


def test_resume_needs_no_task_files_and_a_finished_run_no_calls(api, tickets, afresh):
    expected = outcome(loop.run(tickets, model="anthropic", max_iterations=3, out=afresh("whole")))
    out = loop.run(tickets, model="anthropic", max_iterations=1, out=afresh("short"))
    shutil.rmtree(tickets)
    calls, before = len(api.calls), out.read_bytes()
    assert (loop.resume(out).read_bytes(), len(api.calls)) == (before, calls)
    # Only the scores: the first request said that its round was the last.
    assert outcome(loop.resume(out, max_iterations=3))[1] == expected[1]
    assert out.read_bytes().startswith(before)
    with pytest.raises(loop.LoopError, match="cannot change its seed"):
        loop.resume(out, seed=1)
    with pytest.raises(loop.LoopError, match="already used"):
        loop.resume(out, token_budget=10)


def test_a_second_writer_is_refused(small, tmp_path, cli):
    out = loop.run(small, model="local:words", out=tmp_path / "run.jsonl", max_iterations=0)
    with Journal(out):
        result = cli("resume", out, "--max-iterations", 2)
    assert result.returncode == 1
    assert "another process is writing" in result.stderr


def test_a_frozen_format_1_log_still_resumes(tmp_path):
    out = shutil.copy(FIXTURES / "resumable-1.jsonl", tmp_path)
    log = read_log(loop.resume(out, max_iterations=3))
    assert log.summary.final_iteration > 1
    assert loop.verify(out).mismatch is None
