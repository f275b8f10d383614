import asyncio
import json
import threading

import numpy as np
import pandas as pd
import pytest

import loop
from loop.inference.model_changes import PROBED_ROWS
from loop.runlog.reader import read_log
from tests.tickets import ticket_rows

TRUTH = {row["text"]: row["topic"] for row in ticket_rows(36) + ticket_rows(12, "h")}


@pytest.fixture
def baseline(tickets, tmp_path):
    def baseline(function, name="run", task=tickets, **options):
        options = {"proposer": "local:words", "max_iterations": 0} | options
        return read_log(loop.run(task, model=function, out=tmp_path / f"{name}.jsonl", **options))

    return baseline


async def later(prompt, text):
    await asyncio.sleep(0)
    return TRUTH[text]


@pytest.mark.parametrize(
    "function",
    [
        later,
        lambda prompt, text: later(prompt, text),
        lambda prompt, text: np.str_(TRUTH[text]),
        lambda prompt, text: json.dumps({"topic": TRUTH[text]}),
        lambda prompt, text: {"topic": TRUTH[text].upper()},
    ],
)
def test_what_a_function_returns_is_read_and_an_axis_it_omits_is_not_measured(baseline, function):
    (step,) = baseline(function).iterations
    assert (step.scores["C"].objective, step.guardrails) == (1, {})


@pytest.mark.parametrize(
    ("given", "cause"), [(object(), "object"), ({"label": "x"}, "none is an axis")]
)
def test_anything_else_is_an_error_that_names_it(baseline, given, cause):
    with pytest.raises(loop.LoopError, match=cause):
        baseline(lambda prompt, text: given)


def test_a_data_frame_with_numbers_for_labels(baseline, tmp_path):
    codes = {text: sorted(set(TRUTH.values())).index(label) for text, label in TRUTH.items()}
    frame = pd.DataFrame({"text": [*codes, "no label"], "label": [*codes.values(), None]})
    for name, task in (("folder", loop.init(frame, tmp_path / "task")), ("rows", frame)):
        log = baseline(lambda prompt, text: np.int64(codes[text]), name, task)
        assert log.metadata.axes["label"].labels == ["0", "1", "2"]
        assert log.iterations[0].scores["C"].objective == 1


def test_a_plain_function_stays_on_the_callers_thread_unless_asked(baseline):
    threads, meeting = set(), threading.Barrier(4, timeout=30)
    baseline(lambda prompt, text: threads.add(threading.get_ident()))
    assert threads == {threading.get_ident()}
    together = baseline(lambda _, text: (meeting.wait(), TRUTH[text])[1], "four", concurrency=4)
    assert together.iterations[0].scores["A"].objective == 1


def test_it_works_inside_an_event_loop_and_can_be_cancelled_from_a_thread(baseline, tmp_path):
    async def notebook():
        return baseline(later, "notebook")

    assert asyncio.run(notebook()).summary
    cancel, events = threading.Event(), []

    def listen(event):
        events.append(json.loads(json.dumps(event.to_dict())))
        if event.kind == "progress":
            cancel.set()

    with pytest.raises(loop.Cancelled):
        asyncio.run(
            asyncio.to_thread(baseline, lambda p, t: TRUTH[t], on_event=listen, cancel=cancel)
        )
    assert [event["kind"] for event in events] == ["planned", "writing", "working", "progress"]
    assert [path.name for path in tmp_path.glob(".*")] == []


def test_answers_are_cached_under_the_users_name(baseline):
    calls = []

    def counted(prompt, text):
        return calls.append(text) or TRUTH[text]

    for name, cache_name in (("first", "v1"), ("again", "v1"), ("changed", "v2")):
        assert (
            baseline(counted, name, cache_name=cache_name).iterations[0].scores["B"].objective == 1
        )
    assert len(calls) == 2 * len(TRUTH) + PROBED_ROWS


def test_the_command_line_reaches_a_function(cli, tickets, tmp_path):
    (tmp_path / "mine.py").write_text("async def label(prompt, text):\n    return 'login'\n")
    options = ["--proposer", "local:words", "--max-iterations", 0, "--json"]
    started = cli("run", tickets, "--model", "python:mine:label", *options)
    log = json.loads(started.stdout)["log"]
    assert json.loads(cli("resume", log, "--max-iterations", 1, "--json").stdout)["verdict"]
    with pytest.raises(loop.LoopError, match="No module named 'gone'"):
        loop.check(tickets, model="python:gone:label")


def always(label):
    return lambda prompt, text: label


@pytest.mark.parametrize("other", [lambda prompt, text: TRUTH[text], always("login")])
def test_a_run_is_resumed_with_another_lambda_only_on_the_users_word(baseline, other):
    log = baseline(always("billing")).path
    before = log.read_bytes()
    with pytest.raises(loop.LoopError, match="same_classifier"):
        loop.resume(log, model=other, max_iterations=1)
    assert log.read_bytes() == before
    assert (
        len(read_log(loop.resume(log, model=always("billing"), max_iterations=1)).iterations) == 2
    )
    assert loop.verify(loop.resume(log, model=other, max_iterations=2, same_classifier=True))
