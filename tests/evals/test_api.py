import asyncio
import json
import os
import shlex
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import loop
from loop.evals import assertions as bounded
from loop.evals.assertions import _Worker
from loop.evals.gate_commands import diff_evals, read_eval, read_trial
from loop.evals.validation import list_suites
from tests.evals.workspace import assert_children_ended

KEY = "made-up-Zq81kLm3Vx77"


@pytest.fixture
def elsewhere(project, monkeypatch, tmp_path_factory):
    """The project's folder, for a caller who stands in another."""
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    return project.root


@pytest.fixture
def like_windows(monkeypatch, tmp_path_factory):
    """Here and in every Python that is started from here."""
    missing = {signal: ("SIGHUP", "SIGVTALRM", "setitimer"), os: ("killpg",)}
    folder, lines = tmp_path_factory.mktemp("site"), ["import os, signal"]
    for module, names in missing.items():
        for name in names:
            monkeypatch.delattr(module, name)
            lines.append(f"del {module.__name__}.{name}")
    (folder / "sitecustomize.py").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    worker = _Worker()
    monkeypatch.setattr(bounded, "_worker_of", lambda _: worker)


def on_a_thread(function, *arguments, **options):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


def test_a_whole_round_from_another_folder_inside_an_event_loop_prints_nothing(tmp_path, capfd):
    events = []

    async def whole_round():
        loop.scaffold(project=tmp_path)
        assert loop.validate(project=tmp_path).status == "valid"
        run = loop.evaluate("triage", output_dir="one", project=tmp_path, on_event=events.append)
        saved = loop.baseline("first", "one", project=tmp_path)
        gated = loop.gate("one", policy="triage", markdown="summary.md", project=tmp_path)
        return run, saved, gated, loop.compare(["one", run.output_dir], project=tmp_path)

    results = run, saved, gated, compared = asyncio.run(whole_round())
    assert (run.passed, run.output_dir, saved.path.is_file()) == (True, tmp_path / "one", True)
    assert gated.regression.rules[0].passed
    assert compared.entries[1].changes["accuracy"].delta == 0
    assert all(json.dumps(result.to_dict()) for result in results)
    assert (tmp_path / "summary.md").read_text().startswith("## PASS")
    assert events[0].data["total"] == sum(event.data["steps"] for event in events[1:]) == 6
    assert capfd.readouterr() == ("", "")


def test_a_result_is_what_the_command_prints(project):
    printed = project.eval("run", "--json").json
    assert loop.gate("run").to_dict() == read_eval("run").to_dict() == printed
    assert project.loop("gate", "run").out == f"{loop.gate('run')}\n"


def test_stored_runs_are_listed_read_and_compared(project, elsewhere):
    project.write("promptops/suites/broken.yaml", "id: broken")
    listed = list_suites(project=elsewhere)
    assert ([suite.id for suite in listed.suites], [*listed.invalid]) == (["s"], ["broken.yaml"])
    loop.evaluate("s", adapter="echo", output_dir="old", project=elsewhere)
    project.prompt("c3 {{text}}")
    loop.evaluate("promptops/suites/s.yaml", adapter="echo", output_dir="new", project=elsewhere)
    diff = diff_evals("new", "old", project=elsewhere)
    assert (diff.status, [trial.case_id for trial in diff.changed_trials]) == ("fail", ["c3"])
    assert read_trial("new", "c3", "m", project=elsewhere).output == "no idea"
    with pytest.raises(loop.LoopError, match="no trial 2"):
        read_trial("new", "c3", "m", 2, project=elsewhere)


def test_cancelling_from_another_thread_ends_the_adapter_without_signals(project, like_windows):
    project.adapter("hang")
    cancel = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(loop.evaluate, "s", adapter="echo", cancel=cancel)
        while not (project.root / "children").exists() and not running.done():
            cancel.wait(0.02)
        cancel.set()
    assert isinstance(running.exception(), loop.Cancelled)
    assert_children_ended(project)


def test_a_runaway_regex_is_stopped_on_a_thread_without_signals(empty, like_windows, monkeypatch):
    monkeypatch.setattr(bounded, "CPU_SECONDS", 0.1)
    checks = [{"type": "regex", "value": "(a+)+$"}, {"type": "regex", "value": "!$"}]
    files = empty.write("out.txt", "a" * 60 + "!"), empty.write("a.json", checks)
    scores = on_a_thread(loop.score, *files)
    assert (scores.status, scores.rows[1]) == ("error", {"assert_regex": 1})
    assert "stopped after" in scores.errors[0]


@pytest.mark.parametrize("fault", ["leak", "key as output", "key as model"])
def test_no_part_of_a_key_reaches_any_report(project, monkeypatch, fault):
    monkeypatch.setenv("SERVICE_TOKEN", KEY)
    project.adapter(fault)
    project.prompt("c0 {{text}}")
    project.suite(thresholds={"right": 1})
    ended = project.eval("run", "--junit", "junit.xml", "--markdown", "summary.md")
    files = [(project.root / name).read_text() for name in ("junit.xml", "summary.md")]
    shown = "".join([ended.out, ended.err, *files])
    assert "[SERVICE" in shown
    assert KEY[:9] not in shown
    assert KEY[-9:] not in shown


@pytest.mark.parametrize("given", ["--api-key {}", "--token={}", "MY_SECRET={}"])
def test_a_key_in_the_entrypoint_is_not_shown(project, given):
    words = ["sh", "-c", 'echo "$@"; exit 1', "sh", *given.format(KEY).split()]
    project.edit("promptops/harnesses/echo.yaml", entrypoint=shlex.join(words))
    shown = project.eval().err
    assert ("[entrypoint]" in shown, KEY in shown) == (True, False)


def test_only_the_end_of_what_an_adapter_prints_is_kept(project):
    project.adapter("flood")
    loop.validate()
    tracemalloc.start()
    try:
        assert loop.evaluate("s", adapter="echo").passed
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
