import json
import os
import re
import sys
import threading
from pathlib import Path

import pytest
from mcp import StdioServerParameters

import loop
from loop.runlog.reader import read_log
from tests.agents.client import connected, in_process
from tests.tickets import CUES, PROMPT, PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv

BETTER = "Sort the ticket.\n\n" + "".join(f"- {k}: {', '.join(v)}\n" for k, v in CUES.items())
EDIT = {"revised_prompt": BETTER, "rationale": "More cues.", "edit_summary": "Name the cues"}


def over_stdio(project):
    options = ["--workspace", str(project), "--adapter", "builtin", "--model", "local:words"]
    return connected(
        StdioServerParameters(
            command=sys.executable,
            args=["-m", "loop", "mcp", *options],
            env=os.environ | {"PYTHONPATH": str(Path(loop.__file__).parent.parent)},
        )
    )


def test_from_a_spreadsheet_to_a_page_without_seeing_b_or_c(project):
    write_csv(project / "tickets.csv", ticket_rows(90))
    with in_process(project, models=["local:words"]) as agent:
        task = agent("make_task", data="tickets.csv", text="text", label="topic")["task"]
        assert agent("check_task", task=task)["rows"] == 90
        run = agent("start_run", task=task, max_iterations=2, target=2)
        run_id, log = run["run_id"], run["log"]
        while (state := agent("get_request", run_id=run_id))["status"] != "completed":
            assert state["status"] in ("running", "waiting"), state
            if state["status"] == "waiting":
                peeks = [
                    agent("get_report", log=log),
                    agent("build_page", log=log),
                    agent("make_task", data="tickets.csv", out="b", text="topic", label="text"),
                    agent("versus", task=task, a=log, b=f"{log}:0"),
                    agent("start_run", task=task, seed=7),
                ]
                assert {peek["reason"] for peek in peeks} == {"run_waiting"}
                edit = EDIT | {"revised_prompt": f"{BETTER}\nRound {state['iteration']}."}
                agent("propose", run_id=run_id, **edit)
        seen_while_blind = "".join(agent.received[:-1])
        report = agent("get_report", log=log)
        pages = agent("build_page", log=log, no_rows=False)["pages"]
        (project / "old.md").write_text((project / task / "prompt.md").read_text())
        compared = agent.finish(agent("versus", task=task, a="old.md", b=log))
        assert agent("get_report", log=compared["log"])["delta"] == compared["comparison"]["delta"]

    rows = read_log(project / log).metadata.rows
    markers = {split: {row.text.split()[-1] for row in rows[split]} for split in "ABC"}
    words = set(re.findall(r"[a-z]+", seen_while_blind))
    assert words & markers["A"] and not words & (markers["B"] | markers["C"])
    assert report["verdict"] == compared["comparison"]["verdict"] == "improved"
    assert report["prompt"].startswith(BETTER)
    page = (project / pages[0]).read_text()
    assert "billing" in page and "Name the cues" not in page


def test_the_command_serves_its_workspace_over_stdio(project):
    loop.scaffold()
    with over_stdio(project) as agent:
        assert [suite["id"] for suite in agent("list_suites")["suites"]] == ["triage"]
        assert agent("workspace_info")["models"][0] == "local:words"


def test_a_suite_runs_and_the_case_that_flipped_is_found(project, builtin_in_process):
    loop.scaffold()
    prompt = project / "promptops/prompts/triage.yaml"
    with in_process(project) as agent:
        started = agent("start_evaluation", suite_id="triage")
        assert (started["status"], started["total_trials"]) == ("queued", 6)
        before = agent.finish(started)
        swapped = (
            prompt.read_text().replace("- billing:", "- X:").replace("- account:", "- billing:")
        )
        prompt.write_text(swapped.replace("- X:", "- account:"))
        after = agent.finish(agent("run_evaluation", suite_id="triage", revision_ref="latest"))
        runs = {"candidate_run_id": after["run_id"], "baseline_run_id": before["run_id"]}
        diff = agent("compare_runs", **runs, limit=1)
        [flipped] = diff["changed_cases"]
        pointer = flipped["candidate_evidence"]
        case = agent(pointer["tool"], **pointer["arguments"])["case"]

    assert [each["outcome"] for each in (before, after, diff)] == ["success", *["regression"] * 2]
    assert (diff["total_changed_cases"], diff["next_offset"]) == (4, 1)
    assert (flipped["baseline_scores"], flipped["candidate_scores"]) == (
        {"accuracy": 1},
        {"accuracy": 0},
    )
    assert json.loads(case["output"]) != case["expected_outputs"]


def test_failures_are_results_with_a_reason(project):
    loop.scaffold()
    make_task(project.parent / "outside")
    (project / "link").symlink_to(project.parent / "outside")
    task = make_task(project / "task") / "task.toml"
    task.write_text(task.read_text().replace('"train.csv"', '"../../outside/train.csv"'))
    calls = [
        ("unsupported_revision", "start_evaluation", {"suite_id": "triage", "revision_ref": "v1"}),
        ("asset_not_found", "start_evaluation", {"suite_id": "other"}),
        ("unsafe_ref", "start_evaluation", {"suite_id": "../../triage"}),
        ("server_owned_paths", "run_evaluation", {"suite_id": "triage", "output_dir": "a"}),
        ("run_not_found", "get_run", {"run_id": "../a"}),
        ("unsafe_ref", "make_task", {"data": str(project.parent / "outside/train.csv")}),
        ("unsafe_ref", "make_task", {"data": "link/train.csv"}),
        ("unsafe_ref", "make_task", {"data": "task/train.csv", "out": "../new"}),
        ("unsafe_ref", "check_task", {"task": "task"}),
        ("invalid_input", "make_task", {"data": "task/train.csv", "out": "new", "label": "none"}),
    ]
    with in_process(project) as agent:
        assert [agent(tool, **given)["reason"] for _, tool, given in calls] == [c[0] for c in calls]
        with pytest.raises(loop.LoopError, match="workspace_busy"), in_process(project):
            pass
    with in_process(project, adapter=None) as agent:
        refused = agent("start_evaluation", suite_id="triage")
    assert refused == {"status": "failed", "outcome": "unsupported", "reason": "adapter_required"}


def test_no_call_raises_the_owners_models_or_caps(project, api):
    make_task(project / "task")
    loop.scaffold()
    suite = project / "promptops/suites/triage.yaml"
    suite.write_text(suite.read_text().replace('["local:words"]', "[anthropic]"))
    with in_process(project, models=["anthropic"], token_budget=12_000) as agent:
        for model in ("openai:other", "python:os:getcwd"):
            assert agent("start_run", task="task", model=model)["reason"] == "model_not_allowed"
        assert agent("start_evaluation", suite_id="triage")["reason"] == "budget_required"
        assert api.calls == []
        for number in range(3):
            (project / "task/prompt.md").write_text(f"Version {number}. {PROMPT}")
            agent.finish(agent("start_run", task="task", max_iterations=0, token_budget=10**9))
        left = agent("workspace_info")["budgets_left"]["token_budget"]
    assert 0 < len(api.calls) < 3 * 48 and left == 12_000 - api.billed_tokens >= 0


def test_long_work_starts_at_once_holds_the_workspace_and_can_be_cancelled(project, api):
    make_task(project / "task")
    called, released = threading.Event(), threading.Event()
    api.before_reply = lambda _: (called.set(), released.wait(60))
    with in_process(project, models=["anthropic"]) as agent:
        run = agent("start_run", task="task", proposer="server")
        assert called.wait(60)
        assert agent("start_run", task="task")["reason"] == "workspace_busy"
        threading.Timer(0.3, released.set).start()
        agent("cancel_run", run_id=run["run_id"])
        assert agent.finish(run)["status"] == "cancelled"
        assert agent("get_report", log=run["log"])["reason"] == "run_unfinished"
    assert len(api.calls) < 48


def test_a_waiting_run_outlives_its_server_and_a_running_one_is_marked(project):
    make_task(project / "task")
    with in_process(project, models=["local:words"]) as agent:
        run_id = agent.finish(agent("start_run", task="task", target=2))["run_id"]
    with in_process(project) as agent:
        assert "Sort the ticket" in agent("get_request", run_id=run_id)["request"]
    record = project / f"promptops/runs/mcp/{run_id}.json"
    record.write_text(record.read_text().replace('"status": "waiting"', '"status": "running"'))
    with in_process(project) as agent:
        assert agent("get_run", run_id=run_id)["reason"] == "server_interrupted"
        assert agent.finish(agent("resume_run", run_id=run_id))["status"] == "waiting"
        assert agent("cancel_run", run_id=run_id)["status"] == "cancelled"
        assert agent("propose", run_id=run_id, **EDIT)["reason"] == "not_waiting"
        assert agent("check_task", task="task", model="local:words")["rows"] == 48


def test_a_run_that_waits_on_the_command_line_is_withheld_too(project):
    loop.run(
        make_task(project / "task"), model="local:words", proposer="agent", target=2, out="a.jsonl"
    )
    with in_process(project) as agent:
        assert agent("get_report", log="a.jsonl")["reason"] == "run_waiting"


def test_an_error_in_a_blind_run_quotes_no_row(project):
    make_task(project / "task")
    (project / "quoting.py").write_text("def classify(prompt, text):\n    raise ValueError(text)")
    with in_process(project, models=["python:quoting:classify"]) as agent:
        assert agent.finish(agent("start_run", task="task"))["reason"] == "run_stopped"
        assert "reference" not in "".join(agent.received)


def test_an_agent_pages_through_a_tries_an_edit_and_calibrates(project):
    make_task(project / "task")
    with in_process(project, models=["local:words"]) as agent:
        run = agent.finish(agent("start_run", task="task", target=2, max_iterations=1, examples=2))
        run_id = run["run_id"]
        assert "trouble" in agent("get_request", run_id=run_id, page=1)["request"]
        edit = EDIT | {"revised_prompt": PROMPT_WITH_EVERY_CUE}
        agent("propose", run_id=run_id, trial=True, **edit)
        tried = agent("get_request", run_id=run_id)
        assert (tried["status"], tried["iteration"], bool(tried["trial"])) == ("waiting", 1, True)
        example = read_log(project / run["log"]).metadata.rows["A"][0].id
        done = agent.finish(agent("propose", run_id=run_id, examples=[example], **edit))
        assert done["status"] == "completed"
        calibrated = agent("calibrate", log=run["log"])
    assert read_log(project / run["log"]).iterations[1].examples == [example]
    assert calibrated["verdict"] and loop.verify(project / calibrated["log"])
