"""Examples, pairs in both orders, large tasks, and what a proposer may see and try of A."""

import json

import pytest

import loop
from loop.runlog.reader import read_log
from loop.runlog.records import Trial
from tests.fake_api import Says
from tests.tickets import CUES, PROMPT, PROMPT_WITH_EVERY_CUE, TASK, make_task, ticket_rows

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}


def edit(prompt=PROMPT, **more):
    return {"revised_prompt": prompt, "rationale": "", "edit_summary": "An edit"} | more


@pytest.fixture
def waiting(api, tickets, tmp_path):
    return loop.run(
        tickets, model="openai:toy", proposer="agent", max_iterations=3, out=tmp_path / "r"
    )


def test_the_loop_chooses_examples_of_a_and_leaves_them_out_of_its_score(api, tickets, tmp_path):
    api.script = lambda call: Says(json.dumps({"topic": learned(call)}))

    def learned(call):
        shown = {turn["content"].split()[0] for turn in call.body["messages"][1:-1]}
        return TOPICS[cue] if (cue := call.user.split()[0]) in shown else "billing"

    path = loop.run(tickets, model="openai:toy", examples=6, max_iterations=2, out=tmp_path / "r")
    log = read_log(path)
    assert log.metadata.proposer == "examples" and log.best > 0 and loop.verify(path)
    step, rows = log.iterations[1], log.metadata.rows["A"]
    assert step.prompt == PROMPT and len(step.examples) == 6
    assert {row.labels["topic"] for row in log.metadata.rows_of_a(step.examples)} == set(CUES)
    pairs = zip(rows, step.predictions["A"]["topic"], strict=True)
    right = [row.labels["topic"] == given for row, given in pairs if row.id not in step.examples]
    assert step.scores["A"].accuracy == pytest.approx(sum(right) / (len(rows) - 6))
    assert step.examples != log.iterations[2].examples
    following = read_log(loop.run(from_log=path, max_iterations=0, out=tmp_path / "next"))
    assert following.iterations[0].scores == log.iterations[log.best].scores


def test_an_agent_names_examples_by_id_and_only_those_of_a(waiting):
    rows = read_log(waiting).metadata.rows
    rejected = loop.tell(waiting, edit(examples=[rows["B"][0].id])).rejected
    assert "not the id of a training row" in rejected
    ids = [rows["A"][3].id, rows["A"][0].id]
    assert rows["A"][3].text in loop.tell(waiting, edit(examples=ids)).request
    assert read_log(waiting).iterations[1].examples == ids and loop.verify(waiting)


def test_a_trial_is_scored_on_a_alone_and_charged_and_uses_no_iteration(api, waiting, cli):
    before, calls = loop.ask(waiting), len(api.calls)
    status = loop.tell(waiting, edit(PROMPT_WITH_EVERY_CUE), trial=True)
    log = read_log(waiting)
    assert (status.status, status.request, status.trial["score"]) == ("waiting", before.request, 1)
    assert {call.user for call in api.calls[calls:]} == {row.text for row in log.metadata.rows["A"]}
    assert len(log.iterations) == len(log.every(Trial)) == 1 and loop.verify(waiting)
    with pytest.raises(loop.LoopError, match="changes nothing"):
        loop.tell(waiting, edit(), trial=True)
    assert loop.tell(waiting, edit(PROMPT_WITH_EVERY_CUE)).status == "finished"
    assert read_log(waiting).summary.total_tokens_spent == api.billed_tokens and loop.verify(
        waiting
    )


def test_pages_show_all_of_a_and_nothing_else(waiting, cli):
    rows, page = read_log(waiting).metadata.rows, cli("ask", waiting, "--page", 1).stdout
    assert [split for split in rows if any(row.text in page for row in rows[split])] == ["A"]
    assert all(row.text in page for row in rows["A"])
    assert "no page 2" in cli("ask", waiting, "--page", 2).stderr


def test_the_request_holds_the_evidence(tmp_path):
    def model(prompt, text):
        if "Break" in prompt:
            return loop.Prediction(probabilities={"login": 0.52, "billing": 0.48})
        chances = {"billing": 0.98, "login": 0.01, "shipping": 0.01}
        return loop.Prediction(probabilities=chances, reply="It smells of money.")

    rows = [row | {"text": row["text"] + f" {row['id']}x" * 400} for row in ticket_rows(36)]
    task = make_task(tmp_path / "task", rows)
    options = {"model": model, "proposer": "agent", "max_iterations": 3, "policy": "last"}
    first = loop.ask(path := loop.run(task, out=tmp_path / "r", **options)).request
    for said in (
        "It smells of money.",
        "confident: 0.98 against 0.01",
        "[... cut here: ",
        'Only "topic" counts',
        "At most 3 rounds",
    ):
        assert said in first
    second = loop.tell(path, edit(f"{PROMPT}Break."), model=model).request
    broken = second.partition("<right_until_the_last_edit>")[2]
    assert '"true_label": "billing", "answer": "login", "certainty": "near tie' in broken


PAIRS = """name = "pairs"
text_columns = ["a", "b"]
[data]
train = "train.csv"
test = "test.csv"
[swap]
columns = ["a", "b"]
labels = ["first", "second"]
[axes.better]
role = "primary"
labels = ["first", "second"]
"""


def test_a_pair_is_asked_in_both_orders_and_counts_once(api, tmp_path):
    def pairs(count, prefix):
        for at, row in enumerate(ticket_rows(count, prefix)):
            good, bad = (
                f"{'plainly' if at % 4 else 'subtly'} good {row['text']}",
                f"bad {row['text'][::-1]}",
            )
            yield (
                {"a": good, "b": bad, "better": "first"}
                if at % 3
                else {"a": bad, "b": good, "better": "second"}
            )

    def judge(call):
        in_second = "plainly good" in call.user.partition("b:\n")[2]
        return Says(json.dumps({"better": "second" if in_second else "first"}))

    api.script = judge
    task = make_task(
        tmp_path / "task", [*pairs(24, "t")], [*pairs(12, "h")], "Which is better?", PAIRS
    )
    assert loop.check(task, model="openai:toy").forecast.baseline.calls == 72
    path = loop.run(task, model="openai:toy", proposer="agent", out=tmp_path / "r")
    step = read_log(path).iterations[0]
    assert len(api.calls) == 72 and step.scores["C"].accuracy == 0.75
    assert [flip.answers for flip in step.flips if flip.split == "C"] == [("first", "second")] * 3
    assert '"answers_in_both_orders": ["first", "second"]' in loop.ask(path).request
    exec(loop.export(path, format="python"), shipped := {})
    answers = [
        shipped["classify"](row.fields)["better"] for row in read_log(path).metadata.rows["C"]
    ]
    assert answers == step.predictions["C"]["better"]


def test_a_large_task_is_sampled_unless_the_user_says_otherwise(tickets, tmp_path, monkeypatch):
    def settings(task, name, **options):
        options |= {"model": lambda p, t: "login", "max_iterations": 0, "out": tmp_path / name}
        metadata = read_log(loop.run(task, **options)).metadata
        return metadata.sample, metadata.held_out

    assert settings(tickets, "small") == (None, "each")
    monkeypatch.setattr("loop.optimize.settings.LARGE_TASK", 30)
    monkeypatch.setattr("loop.optimize.settings._SAMPLE", 20)
    assert settings(tickets, "large") == (20, "end")
    assert settings(tickets, "own", sample=99, held_out="each") == (99, "each")
    rare = make_task(
        tmp_path / "rare", task=f"{TASK}[objective.floors]\nlogin = {{ recall = 0.9 }}"
    )
    assert settings(rare, "floor") == (None, "end")
