import json
import random
from xml.etree import ElementTree

import pytest

import loop
from tests.fake_api import Fails, Says
from tests.tickets import CUES, PROMPT, TASK, make_task, ticket_rows, write_csv

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}


def right(prompt, text):
    return TOPICS[text.split()[0]]


def always_login(call):
    return Says('{"topic": "login", "tone": "calm"}')


def sampling(share, seed=0):
    chance = random.Random(seed)
    return lambda prompt, text: "login" if chance.random() < share else right(prompt, text)


def logged(task, model, tmp_path):
    return loop.run(task, model=model, max_iterations=0, out=tmp_path / "run.jsonl")


def test_it_asks_afresh_and_names_a_change_of_model(paid_log, api, cli, tmp_path):
    held = loop.recheck(paid_log)
    assert (held.held, held.delta, held.model_change, len(api.calls)) == (True, 0, None, 48)
    api.script, api.served_model = always_login, "newer-model"
    files = "--junit", "junit.xml", "--markdown", "summary.md"
    done = cli("recheck", paid_log, "--json", *files)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["n"]) == (2, "worse", 48)
    assert "is now newer-model" in result["model_change"] and "Forecast" in done.stderr
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("failures") == "1"
    assert (tmp_path / "summary.md").read_text().startswith("## FAIL")
    assert loop.verify(result["log"])
    assert (
        "has dropped" in loop.ask(paid_log).notes[0] and "has dropped" in loop.report(paid_log).text
    )
    assert cli("recheck", paid_log, "--misspelt").returncode == 1
    assert cli("recheck", "missing.jsonl", *files).returncode == 1
    assert (tmp_path / "summary.md").read_text().startswith("## ERROR")


def test_a_budget_refuses_it_and_a_cut_is_not_paid_for_twice(paid_log, api, tmp_path):
    with pytest.raises(loop.LoopError, match="token budget"):
        loop.recheck(paid_log, token_budget=100)
    with pytest.raises(loop.LoopError, match="already exists"):
        loop.recheck(paid_log, out=paid_log)
    assert not api.calls
    api.script = lambda call: Fails(500) if len(api.calls) > 40 else None
    with pytest.raises(loop.LoopError):
        loop.recheck(paid_log, retries=0)
    assert not list(tmp_path.glob("*recheck*"))
    api.script, api.calls = lambda call: None, []
    assert loop.recheck(paid_log).held and len(api.calls) <= 8 + 12


def test_an_edited_prompt_and_another_model(run_log, tmp_path):
    (old := tmp_path / "old.md").write_text(PROMPT)
    edited = loop.recheck(run_log, prompt=old)
    assert (edited.held, edited.delta) == (False, -loop.report(run_log).delta["C"])
    assert "the edited prompt has dropped" in edited.headline
    assert loop.recheck(run_log, prompt=old, margin=0.9).held
    replaced = loop.recheck(run_log, model=right)
    assert replaced.held and replaced.headline.startswith("On python:right, the prompt")
    assert loop.rerun(replaced.log, model=right).ok


def test_new_traffic_is_set_against_the_logged_score(run_log, tmp_path):
    new = ticket_rows(96, "n")
    same = loop.recheck(run_log, test=write_csv(tmp_path / "1.csv", new + ticket_rows(9)))
    assert (same.held, same.n, same.fixed, same.a.score) == (True, 96, None, same.b.score)
    assert same.interval[0] < 0 < same.interval[1] and loop.verify(same.log)
    unknown = [row | {"text": row["text"].partition(" ")[2]} for row in new]
    shifted = loop.recheck(run_log, test=write_csv(tmp_path / "2.csv", unknown))
    assert (shifted.verdict, shifted.held) == ("worse", False)
    assert loop.report(shifted.log).to_dict() == shifted.to_dict()


def test_a_missed_floor_fails_without_a_detectable_drop(tmp_path):
    task = make_task(tmp_path / "t", task=f"{TASK}[objective.floors]\nbilling = {{recall = 0.9}}\n")
    log = logged(task, right, tmp_path)
    assert loop.recheck(log, model=right).held
    result = loop.recheck(log, model=lambda p, t: "login" if "refund" in t else right(p, t))
    assert (result.verdict, result.held) == ("no_detectable_change", False)
    assert "misses the floor of 0.9 for recall on billing" in result.headline


def test_rerun_tells_a_model_that_samples_from_one_that_changed(task, tmp_path):
    log = logged(task, sampling(0.2), tmp_path)
    honest = loop.rerun(log, rows=84, model=sampling(0.2, seed=1))
    assert honest.ok and honest.disagreements and honest.wavered
    changed = loop.rerun(log, rows=84, model=lambda prompt, text: "billing")
    assert (changed.ok, changed.wavered) == (False, 0)


def test_rerun_exits_2_when_half_of_the_answers_differ(paid_log, api, cli):
    api.script = always_login
    done = cli("rerun", paid_log, "--rows", 12)
    assert done.returncode == 2 and "more disagreement than" in done.stdout
