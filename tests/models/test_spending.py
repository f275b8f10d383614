"""What is counted equals what the server charged, through batches, a broken cache and a stop."""

import os
import sqlite3
import threading
from pathlib import Path

import pytest

from loop import LoopError
from loop.events import Callbacks, Cancelled
from loop.models.budget import Amount, Meter
from loop.models.cache import ReplyCache
from loop.models.live import Outage
from loop.runlog.setup import Usage
from tests.fake_api import Fails, Says
from tests.models.asking import ANSWER, ask, noting, open_client, rows


def meter_of(payer, **budgets):
    meter = Meter(**budgets)
    meter.begin(payer, Amount(), Usage(), 0)
    return meter


def stored_tokens(payer=""):
    return ReplyCache().paid_by(payer)[0].tokens


@pytest.mark.parametrize("retries", [0, 1])
def test_a_batch_that_is_not_found_is_not_paid_for_twice(api, retries):
    faults = [Fails(404, "not_found_error")]
    api.on_poll = lambda: faults.pop() if faults else None
    if not retries:
        with pytest.raises(Outage, match="404 for the batch"):
            ask("anthropic", rows(3), batched=True, retries=0)
    assert len(ask("anthropic", rows(3), batched=True, retries=retries)) == 3
    assert (len(api.batches), stored_tokens()) == (1, api.billed_tokens)


def test_a_batch_is_charged_to_the_run_that_submitted_it(api):
    cancel = threading.Event()
    api.on_batch, api.polls_until_done = cancel.set, 2
    options = {"batched": True, "meter": meter_of("a"), "callbacks": noting([], cancel)}
    with open_client("anthropic", **options) as client, pytest.raises(Cancelled):
        client.complete(rows(40))
    first, api.polls_until_done = api.billed_tokens, 1
    second = meter_of("b", token_budget=1000)
    ask("anthropic", rows(41)[38:], batched=True, meter=second)
    assert stored_tokens("a") == first > 1000
    assert stored_tokens("b") == second.usage.tokens == api.billed_tokens - first > 0


def test_a_failure_in_a_batch_is_charged_and_sent_again(api):
    api.script = lambda call: Says("", "schema_enforcement_failed") if len(api.calls) == 1 else None
    meter = Meter()
    replies = ask("anthropic", rows(3), batched=True, meter=meter)
    assert [reply.text for reply in replies] == [ANSWER.text] * 3
    assert meter.usage.tokens == stored_tokens() == api.billed_tokens


def test_the_cache_totals_what_anyone_paid_since_a_mark(api):
    assert ReplyCache().last_call() == 0
    ask("anthropic", rows(2), meter=meter_of("a"))
    mark, before = ReplyCache().last_call(), api.billed_tokens
    ask("anthropic", rows(5), meter=meter_of("b"))
    assert ReplyCache().paid_since(mark)[0].tokens == api.billed_tokens - before > 0


@pytest.fixture
def other_process(monkeypatch):
    monkeypatch.setattr("loop.models.cache._LOCK_WAIT_SECONDS", 0.05)
    path = Path(os.environ["LOOP_CACHE_DIR"], "replies.sqlite3")
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    yield db
    db.close()


@pytest.mark.parametrize("recovers", [False, True])
def test_a_locked_cache_loses_no_reply_unsaid(api, other_process, recovers):
    meter, notices = Meter(), []
    with open_client("anthropic", meter=meter, callbacks=noting(notices)) as client:
        other_process.execute("BEGIN IMMEDIATE")
        assert len(client.complete(rows(12))) == 12
        if recovers:
            other_process.execute("COMMIT")
    other_process.rollback()
    assert meter.usage.tokens == api.billed_tokens
    assert "locked" in notices[0]
    if recovers:
        assert (len(notices), stored_tokens()) == (1, api.billed_tokens)
    else:
        assert f"never stored: 12 ({api.billed_tokens:,} tokens)" in notices[1]


def test_a_cache_that_is_locked_from_the_start_stops_before_any_call(api, other_process):
    ReplyCache().close()
    other_process.execute("BEGIN IMMEDIATE")
    with pytest.raises(LoopError, match="locked"):
        ask("anthropic", rows(1))
    assert api.calls == []


@pytest.mark.parametrize("stop", [Cancelled, KeyboardInterrupt])
def test_a_stop_waits_for_the_calls_in_flight_and_says_so(api, stop):
    cancel, notices, meter = threading.Event(), [], Meter()
    all_sent, told = threading.Barrier(4), threading.Event()

    def hold_all_but_the_first(call):
        all_sent.wait(30)
        if call.user != "row 0":
            told.wait(30)

    def stop_now(rows_done):
        cancel.set()
        if stop is KeyboardInterrupt:
            raise stop

    api.before_reply = hold_all_but_the_first
    callbacks = Callbacks(lambda event: notices.append(event.message) or told.set(), cancel)
    options = {"meter": meter, "concurrency": 4, "callbacks": callbacks}
    with open_client("anthropic", **options) as client, pytest.raises(stop):
        client.complete(rows(100, system=""), stop_now)
    assert len(api.calls) == 4
    assert "waiting for the calls in flight (3)" in notices[0]
    assert meter.usage.tokens == stored_tokens() == api.billed_tokens


def test_a_second_interrupt_gives_up_the_calls_in_flight_and_says_so(api):
    notices = []

    def interrupt(*_):
        raise KeyboardInterrupt

    def interrupt_again(event):
        notices.append(event.message)
        if "waiting for the calls in flight (1)" in event.message:
            interrupt()

    released = threading.Event()
    api.before_reply = lambda call: call.user == "row 1" and released.wait(30)
    with open_client("anthropic", callbacks=Callbacks(interrupt_again)) as client:
        with pytest.raises(KeyboardInterrupt):
            client.complete(rows(2, system=""), interrupt)
        released.set()
    assert "gave up the calls in flight (1)" in notices[1]


def test_cancelling_ends_a_wait_between_retries(api):
    cancel = threading.Event()
    api.script = lambda call: cancel.set() or Fails(429, headers={"retry-after": 100})
    with open_client("anthropic", callbacks=noting([], cancel)) as client, pytest.raises(Cancelled):
        client.complete(rows(1))
    assert len(api.calls) == 1
