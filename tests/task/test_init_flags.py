"""A floor, a pattern and a pairwise judge need no editing of the task file."""

import re
import tomllib

import pytest

import loop
from loop.runlog.reader import read_log
from tests.fake_api import Says
from tests.tickets import ticket_rows, write_csv

GRADES = ["A>>B", "A>B", "A=B", "B>A", "B>>A"]
SWAPS = ["left,right=A>B,B>A", "right,left=b>>a,a>>b"]


@pytest.fixture
def pairs(tmp_path):
    rows = [
        {
            "question": row["text"],
            "left": f"worth {4 - at % 5} by {row['id']}",
            "right": f"worth 2 from {row['id']}",
            "verdict": GRADES[at % 5],
        }
        for at, row in enumerate(ticket_rows(100))
    ]
    return write_csv(tmp_path / "pairs.csv", rows)


def judge(bias):
    def grade(call):
        first, second = map(int, re.findall(r"worth (\d)", call.user))
        return Says(f"I weigh them. [[{GRADES[min(4, max(0, 2 - first + second - bias))]}]]")

    return grade


@pytest.mark.parametrize(("bias", "position"), [(0, None), (1, "first"), (-1, "second")])
def test_a_graded_judge_is_asked_in_both_orders(api, cli, pairs, tmp_path, bias, position):
    flags = [word for swap in SWAPS for word in ("--swap", swap)]
    flags += ["--label", "verdict", "--reply-pattern", r"\[\[(.+?)\]\]"]
    assert cli("init", pairs.name, "--out", "judge", *flags).returncode == 0
    api.script, out = judge(bias), tmp_path / "run.jsonl"
    log = read_log(loop.run(tmp_path / "judge", model="openai:toy", max_iterations=0, out=out))
    assert log.metadata.text_columns == ["question", "left", "right"]
    assert (log.iterations[0].scores["C"].accuracy == 1) == (bias == 0)
    assert loop.report(out).to_dict()["preferred_position"] == position
    assert (f"prefers the {position} position" in cli("report", out).stdout) == bool(bias)
    exec(loop.export(out, format="python"), module := {})
    answers = [module["classify"](row.fields)["verdict"] for row in log.metadata.rows["C"]]
    assert answers == log.iterations[0].predictions["C"]["verdict"]


def test_labels_that_lack_a_mirror_get_a_notice(pairs, tmp_path):
    task = loop.init(pairs, tmp_path / "judge", label="verdict", swap=SWAPS[0])
    assert any("'A=B', 'A>>B', 'B>>A' are taken" in x for x in loop.check(task).notices)


def test_floors_reach_the_task_file_under_the_labels_own_spelling(pairs, tmp_path):
    floors = ["recall:a=b=0.9", "precision:A=B=.5", "recall:B>A=1"]
    task = loop.init(pairs, tmp_path / "t", text="question", label="verdict", floor=floors)
    assert tomllib.loads((task / "task.toml").read_text())["objective"]["floors"] == {
        "A=B": {"recall": 0.9, "precision": 0.5},
        "B>A": {"recall": 1},
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": "recall:A>B=90"}, "a number from 0 to 1"),
        ({"floor": "recall:tie=0.9"}, "The labels are 'A=B'"),
        ({"swap": "left=A>B,B>A"}, "needs two columns"),
        ({"swap": "left,other=A>B,B>A"}, "other"),
        ({"swap": "left,right=A>B,tie"}, "The labels are"),
        ({"swap": [SWAPS[0], "left,question=A>>B,B>>A"]}, "the same two columns"),
        ({"swap": [SWAPS[0], "left,right=A>B,B>>A"]}, "'A>B' is listed twice"),
        ({"reply_pattern": "[AB]"}, "needs a group"),
        ({"instructions": "system"}, "needs `request`"),
    ],
)
def test_a_slip_in_a_flag_is_named_and_writes_nothing(pairs, tmp_path, options, message):
    with pytest.raises(loop.LoopError, match=message):
        loop.init(pairs, tmp_path / "t", text="question", label="verdict", **options)
    assert not (tmp_path / "t").exists()
