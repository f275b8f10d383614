import sys
from collections import Counter

from benchmarks.search.contest import Contest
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
