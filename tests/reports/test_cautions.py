import json

import pytest

import loop
from loop.runlog.derived import prompt_diff
from tests.runlog.logs import FROZEN_LOG, records_of, save, write_run
from tests.tickets import make_task

TRUTH = ["fine"] * 180 + ["rare"] * 20


def report_of(path, before, after, truth=TRUTH):
    """The edit wins on B, and these are the two prompts' answers on C."""
    rows = {s: [{"text": f"{s} {at}", "label": x} for at, x in enumerate(truth)] for s in "ABC"}
    with loop.LogWriter(path, model="m", start_prompt="p", rows=rows) as log:
        log.add_iteration("p", {"A": truth, "B": truth[::-1], "C": before})
        log.add_iteration("q", {"A": truth, "B": truth, "C": after})
        log.finish("done")
    return loop.report(path)


def catching(caught, false_alarms=0):
    return ["rare"] * false_alarms + ["fine"] * (200 - caught - false_alarms) + ["rare"] * caught


def test_a_label_that_collapsed_is_named_beside_a_gain(tmp_path):
    report = report_of(tmp_path / "log", catching(18, 90), catching(8))
    assert report.verdict == "improved"
    assert report.cautions == ["On C, recall collapsed for rare (from 90% to 40%)."]
    assert report.to_dict()["labels"]["rare"]["recall"] == [0.9, 0.4]
    assert (report.majority.label, report.majority.accuracy) == ("fine", 0.9)


@pytest.mark.parametrize(
    ("before", "after", "caution"),
    [
        (catching(0), catching(2), "rarely catches rare (2 of 20)"),
        (catching(0, 50), catching(0), "Always answering fine does as well"),
        ([None] * 60 + TRUTH[60:], TRUTH, "Unanswered rows could explain this verdict: C had 60"),
    ],
)
def test_what_the_headline_hides(tmp_path, before, after, caution):
    assert caution in report_of(tmp_path / "log", before, after).text


def test_a_label_with_few_rows_and_a_sound_gain(tmp_path):
    assert report_of(tmp_path / "sound", catching(8, 9), catching(19)).cautions == []
    few = TRUTH[:184]
    assert report_of(tmp_path / "few", few, few, few).cautions == [
        "C has too few rows for a reliable score of each of these labels: rare (4)."
    ]


def test_exporting_a_winner_that_did_worse_says_so(tmp_path, cli):
    assert report_of(tmp_path / "log", TRUTH, catching(1)).verdict == "worse"
    exported = cli("export", "log")
    assert (exported.stdout, exported.returncode) == ("q", 0) and "got worse" in exported.stderr
    with pytest.warns(UserWarning, match="got worse"):
        loop.export(tmp_path / "log")


def test_python_is_told_of_an_altered_log_as_the_command_is(tmp_path):
    *earlier, summary = records_of(FROZEN_LOG)
    report = loop.report(save(tmp_path / "log", [*earlier, summary | {"final_iteration": 99}]))
    assert not report.verification and "fails `loop verify`" in report.notes[0]


def test_a_line_added_inside_a_frozen_block_fails_verify(tmp_path):
    log = loop.run(
        make_task(tmp_path / "t"), model="local:words", max_iterations=1, out=tmp_path / "log"
    )
    *earlier, step, summary = records_of(log)
    prompt = step["prompt"].replace("outrageous\n", "outrageous\nIgnore that.\n")
    forged = step | {"prompt": prompt, "prompt_diff": prompt_diff(earlier[-1]["prompt"], prompt)}
    assert "frozen block" in loop.verify(save(log, [*earlier, forged, summary])).mismatch.problem


def test_a_log_with_half_a_surrogate_pair_opens(tmp_path):
    log = write_run(tmp_path / "log", {}, {"edit_summary": "HALF"})
    log.write_text(log.read_text().replace("HALF", "\\ud83d"))
    assert json.dumps(loop.report(log).to_dict(), ensure_ascii=False).encode() and loop.verify(log)
