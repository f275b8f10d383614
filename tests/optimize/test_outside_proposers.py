import json
import shlex
import sys

import pytest

import loop
from loop.runlog.reader import read_log
from loop.waiting import waiting_runs
from tests.fake_api import Fails
from tests.tickets import CUES, PROMPT, decisions

BETTER = PROMPT.replace("- login: password", f"- login: {'; '.join(CUES['login'])}")


def fields(prompt, summary="an edit"):
    return {"revised_prompt": prompt, "rationale": "a reason", "edit_summary": summary}


@pytest.fixture
def start(tickets, tmp_path):
    def start(proposer, name="run", **options):
        options = {"model": "local:words", "target": 2} | options
        return loop.run(tickets, proposer=proposer, out=tmp_path / f"{name}.jsonl", **options)

    return start


def program(tmp_path, source):
    (path := tmp_path / "propose.py").write_text(source)
    return f"command:{shlex.join([sys.executable, '-S', str(path)])}"


def test_an_agent_sees_nothing_of_b_or_c_until_the_run_finishes(cli, tickets, tmp_path):
    (tmp_path / "edit.json").write_text(json.dumps(fields(BETTER)), encoding="utf-16")
    options = ["--model", "local:words", "--proposer", "agent", "--proposer-note", "A model."]
    said = [
        cli("run", tickets, "--out", "run.jsonl", "--target", 2, *options),
        cli("ask", "run.jsonl", "--json"),
        cli("tell", "run.jsonl", "edit.json"),
    ]
    assert [result.returncode for result in said] == [0, 0, 0]
    assert "waiting" in said[0].stdout and json.loads(said[1].stdout)["status"] == "waiting"
    log, heard = read_log(tmp_path / "run.jsonl"), "".join(r.stdout + r.stderr for r in said)
    assert said[2].stdout == log.waiting_request.request + "\n"
    on_a = {f"{step.scores['A'].objective:.3f}" for step in log.iterations}
    for split in "BC":
        assert not [row for row in log.metadata.rows[split] if row.text.split()[-1] in heard]
        scores = {f"{step.scores[split].objective:.3f}" for step in log.iterations} - on_a
        assert scores and not [score for score in scores if score in heard]
    assert "declared, not enforced" in loop.report(log.path).text
    assert "A model." in loop.report(log.path).text


def test_a_malformed_proposal_uses_no_attempt_and_a_guarded_one_does(start, tickets):
    log = start("agent")
    assert [run.data_files[0].name for run in waiting_runs()] == ["train.csv"]
    before = log.read_bytes()
    for malformed in ("{not json", {"revised_prompt": BETTER}, fields(None)):
        with pytest.raises(loop.LoopError, match="No attempt was used"):
            loop.tell(log, malformed)
    assert loop.resume(log).read_bytes() == before
    answers = [loop.tell(log, fields(PROMPT.replace("calm: please", "calm: no"))) for _ in range(3)]
    assert [answer.status for answer in answers] == ["waiting", "waiting", "finished"]
    assert "frozen block" in answers[0].rejected and "frozen block" in answers[0].request
    assert answers[2].done_signal == "proposer_failed"
    assert loop.verify(log) and waiting_runs() == []
    with pytest.raises(loop.LoopError, match="has finished"):
        loop.tell(log, fields(BETTER))


def test_the_three_routes_make_the_same_run(start, tmp_path):
    told = start("agent", max_iterations=1)
    assert loop.tell(told, f"Here:\n```json\n{json.dumps(fields(BETTER))}\n```").verdict
    script = (
        "import os, sys\n"
        "assert os.listdir() == [] and '<failures>' in sys.stdin.read()\n"
        f"print('Thinking {{aloud}}.', {json.dumps(fields(BETTER))!r}, 'Done.')"
    )
    logs = [
        read_log(path)
        for path in (
            told,
            start(program(tmp_path, script), "command", max_iterations=1),
            start(lambda request: fields(BETTER), "function", max_iterations=1),
        )
    ]
    assert decisions(logs[0]) == decisions(logs[1]) == decisions(logs[2])
    assert [log.metadata.proposer_route for log in logs] == ["agent", "command", "function"]
    assert str(tmp_path) not in logs[1].path.read_text()
    for report in map(loop.report, (log.path for log in logs)):
        assert report.verification.ok and report.best_iteration == 1
        assert (report.audit.requests_checked, report.audit.leaks) == (1, [])


def test_an_agent_answers_each_candidate_in_turn(start):
    log = start("agent", candidates=2, max_iterations=1)
    assert loop.tell(log, fields(f"Take care.\n{PROMPT}")).status == "waiting"
    assert loop.tell(log, fields(BETTER)).status == "finished"
    assert loop.export(log) == BETTER and loop.verify(log)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import time; time.sleep(60)", "timed out"), ("raise SystemExit('log in first')", "log in")],
)
def test_a_command_that_fails_stops_the_run_and_can_be_resumed(start, tmp_path, source, cause):
    with pytest.raises(loop.LoopError, match=cause):
        start(
            program(tmp_path, source),
            proposer_timeout=1 if "sleep" in source else 60,
            max_iterations=1,
        )
    program(tmp_path, f"print({json.dumps(fields(BETTER))!r})")
    log = read_log(loop.resume(tmp_path / "run.jsonl"))
    assert (log.summary.final_iteration, log.summary.proposals_tried) == (1, 1)


def test_someone_elses_log_starts_no_program(start, tmp_path, monkeypatch):
    command = program(tmp_path, f"print({json.dumps(fields(BETTER))!r})")
    log = start(command, max_iterations=0)
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "another-user"))
    with pytest.raises(loop.LoopError, match="name it again with --proposer"):
        loop.resume(log, max_iterations=1)
    assert loop.export(loop.resume(log, max_iterations=1, proposer=command)) == BETTER


def test_a_proposal_that_was_paid_for_is_not_asked_for_again(start, api, tmp_path):
    asked = []

    def propose(request):
        asked.append(request)
        api.script = lambda call: Fails(401)
        return fields(BETTER)

    with pytest.raises(loop.LoopError, match="key was rejected"):
        start(propose, model="openai:toy", max_iterations=1)
    api.script = lambda call: None
    log = read_log(loop.resume(tmp_path / "run.jsonl", proposer=propose))
    assert (len(asked), log.iterations[1].prompt) == (1, BETTER)
    assert log.summary.total_tokens_spent == api.billed_tokens


def test_the_request_tells_of_labels_earlier_edits_and_noise(start):
    log = start("agent")
    loop.tell(log, fields(BETTER, "More on login"))
    request = loop.tell(log, fields(f"Take care.\n{BETTER}", "Take care")).request
    assert "not a language model" in request and "may be only noise" in request
    assert "login: 9 rows, answered 17 times, precision 0.53, recall 1.00" in request
    assert "<right_and_must_stay_so>" in request
    assert '"More on login" is in the current prompt' in request
    assert '"Take care" is not in the current prompt. On the training rows it fixed 0' in request
