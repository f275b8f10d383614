import sys

from benchmarks.search.on_language_model import Contest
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
    contest = Contest(trial, Command([sys.executable, "-S", str(script)]), 4, tmp_path / "work")
    outcomes, asked = dict(contest.outcomes()), calls.read_text()
    assert set(asked.split()) == {"ours", "gepa"} and contest.budget == 240
    ours, theirs = outcomes["loop-replay"], outcomes["GEPA"]
    assert ours.on_c == theirs.on_c > 0 == ours.on_c_at_quarter
    assert dict(contest.outcomes()) == outcomes and calls.read_text() == asked
