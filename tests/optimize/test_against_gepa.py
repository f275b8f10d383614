import sys
from collections import Counter

import pytest

from benchmarks.search.contest import Contest, Entry, Outcome, Search
from benchmarks.search.small_tasks import contest_labels
from benchmarks.search.standings import POOLED, figures_of
from benchmarks.search.trial import SearchTrial
from loop.optimize.proposers.command import Command
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task, ticket_rows

PROPOSER = """
import json, sys
request, prompt = sys.stdin.read(), {prompt!r}
with open({calls!r}, "a") as calls:
    calls.write("ours\\n" if "revised_prompt" in request else "gepa\\n")
fields = {{"revised_prompt": prompt, "rationale": "Cues.", "edit_summary": "Add cues"}}
print(json.dumps(fields) if "revised_prompt" in request else f"```\\n{{prompt}}\\n```")
"""


def test_each_method_is_sent_its_own_request_and_a_second_start_asks_for_nothing(tmp_path):
    task = make_task(tmp_path / "task", ticket_rows(60), ticket_rows(24, "h"))
    script, calls = tmp_path / "propose.py", tmp_path / "calls.txt"
    script.write_text(PROPOSER.format(prompt=PROMPT_WITH_EVERY_CUE, calls=str(calls)))
    trial = SearchTrial(task, 0, "local:words", False, 10**6)
    command = Command([sys.executable, "-S", str(script)])
    contest = Contest(trial, command, tmp_path / "work", early=60, budget=240)
    outcome, asked = contest.outcome(), calls.read_text()
    assert Counter(asked.split()) == {"ours": outcome.ours.requests, "gepa": outcome.gepa.requests}
    assert outcome.ours.final.answers == outcome.gepa.final.answers != outcome.start.answers
    assert outcome.ours.early == outcome.gepa.early == outcome.start
    assert [spent for spent, _ in outcome.ours.curve][:2] == [60, 120]
    reflection = next((tmp_path / "work" / "gepa").glob("*.request")).read_text()
    assert "% probability" in reflection and reflection.count("## Feedback") == 35
    assert contest.outcome() == outcome and calls.read_text() == asked


def made_up_outcome(labels, wrong):
    """Only the start prompt and GEPA's prompts get the first rows wrong."""
    truth = labels * 20

    def entry(wrong):
        answers = [labels[1]] * wrong + truth[wrong:]
        return Entry(on_b=1 - wrong / 40, chars=10, examples=0, answers=answers)

    def search(found):
        spent = {"evaluations": 9, "requests": 1, "proposer_tokens": 5}
        curve = [(2, entry(wrong).on_b), (wrong, found.on_b)]
        return Search(**spent, curve=curve, early=found, final=found)

    return Outcome(
        labels=labels,
        rows={"C": 40},
        truth=truth,
        units=[*range(40)],
        start=entry(wrong),
        ours=search(entry(0)),
        gepa=search(entry(wrong)),
        gepa_with_examples=entry(0),
    )


def test_the_pooled_lead_is_the_mean_of_the_tasks_and_is_surer_than_each():
    outcomes = {"x": made_up_outcome(["a", "b"], 8), "y": made_up_outcome(["c", "d"], 10)}
    figures = figures_of(outcomes)
    x, y, pooled = (own["leads"]["ours.final - gepa.final"] for own in figures.values())
    assert pooled["delta"] == pytest.approx((x["delta"] + y["delta"]) / 2, abs=1e-5)
    assert x["low"] <= 0 and y["low"] <= 0 < pooled["low"]
    assert figures[POOLED]["searches"]["ours"]["on_b"] == [(2, 0.775), (8, 0.875), (10, 1)]
    assert "answers" not in str(figures) and "truth" not in str(figures)


def test_no_two_tasks_of_the_contests_share_a_label():
    names = [f"{word} {number}" for word in ("card", "transfer", "other") for number in range(25)]
    tasks = contest_labels([{"category": name} for name in names])
    assert len({label for labels in tasks.values() for label in labels}) == 50
