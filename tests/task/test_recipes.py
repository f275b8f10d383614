"""Runs the recipes of docs/tasks.md as they are printed there."""

import json
import re
import shlex
from pathlib import Path

import pytest

import loop
import site_builder
from loop.runlog.reader import read_log
from tests.fake_api import Says
from tests.tickets import CUES

PAGE = (Path(__file__).parents[2] / "docs" / "tasks.md").read_text(encoding="utf-8")


@pytest.fixture
def run(tmp_path):
    def run(heading, rows, **options):
        section = PAGE.split(f"## {heading}\n")[1]
        for name, language in (("task.toml", "toml"), ("prompt.md", "markdown")):
            (tmp_path / name).write_text(re.search(rf"```{language}\n(.*?)```", section, re.S)[1])
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        log = loop.run(tmp_path, out=tmp_path / "run.jsonl", **options)
        assert loop.verify(log).mismatch is None
        return read_log(log)

    return run


def page_of(log):
    (plotly := log.path.with_name("idle.js")).write_text("window.Plotly = {}")
    site_builder.build([log.path], out=log.path.with_name("public"), plotly_js=plotly)
    return (log.path.parent / "public/projects/loop-replay.html").read_text(encoding="utf-8")


def test_the_judge_gives_chatgpts_published_score(run, api, shared_data):
    recorded = json.loads((shared_data / "llmbar" / "chatgpt_replies.json").read_bytes())
    rows = [
        {
            "question": r["input"],
            "answer_a": r["output_1"],
            "answer_b": r["output_2"],
            "better": "ab"[r["label"] - 1],
        }
        for r in recorded
    ]

    def chatgpt(call):
        asked = (
            r
            for r in recorded
            if all(r[key].strip() in call.user for key in ("input", "output_1", "output_2"))
        )
        return Says(next(asked)["results"][0]["swap = False"]["completion"][0])

    api.script = chatgpt
    log = run("A judge", rows, model="openai:recorded", max_iterations=0)
    assert (
        sum(split.baseline_accuracy.right for split in loop.report(log.path).splits.values()) == 70
    )
    assert [row.cause for row in log.iterations[0].unanswered] == ["outside_labels"]
    assert {(c.system, c.schema, c.body["max_tokens"]) for c in api.calls} == {("", None, 500)}


def test_the_judge_keeps_its_placeholders(run):
    rows = [
        {"question": f"q{n}", "answer_a": "x", "answer_b": "y", "better": "ab"[n % 2]}
        for n in range(20)
    ]
    edit = {
        "revised_prompt": "Which is better, and why? " * 3 + "{{question}}",
        "rationale": "",
        "edit_summary": "",
    }
    log = run("A judge", rows, model=lambda *_: "So Output (b) is better.", proposer=lambda _: edit)
    assert set(log.iterations[0].predictions["C"]["better"]) == {"b"}
    assert "drops the placeholder {{answer_a}}" in log.summary.stop_detail


def test_the_filters_floor_beats_better_precision(run):
    rows = [
        {"text": f"message {n}", "customer": n // 2, "label": "fine" if n % 5 else "violation"}
        for n in range(400)
    ]
    flags = {"timid": lambda n: n % 25 == 0, "bold": lambda n: n % 5 == 0 or n % 7 == 0}

    def classifier(prompt, text):
        flag = flags.get(prompt.split()[-1], lambda n: n % 5 < 3)
        return "violation" if flag(int(text.split()[1])) else "fine"

    def propose(request):
        word = "bold" if "<earlier_edits>" in request else "timid"
        return {
            "revised_prompt": f"Does the message break the rules? Be {word}",
            "rationale": "",
            "edit_summary": word,
        }

    log = run("A filter", rows, model=classifier, proposer=propose, max_iterations=2)
    start, timid, bold = (step.scores["B"].objective for step in log.iterations)
    assert start < bold < timid == 1
    assert (log.summary.best_iteration, log.summary.done_signal) == (2, "budget_iterations")
    assert "precision on violation" in page_of(log)


def test_the_tagger_learns_and_a_row_may_have_no_tag(run):
    def row(n):
        tags = [tag for at, tag in enumerate(CUES) if n >> at & 1]
        words = [CUES[tag][n // 8 % 4] for tag in tags]
        return {
            "text": f"ticket {n} about {' and '.join(words) or 'nothing'}",
            "tags": "|".join(tags),
        }

    log = run("A tagger", [*map(row, range(160))], model="local:words")
    assert [] in [row.labels["tags"] for row in log.metadata.rows["C"]]
    assert loop.report(log.path).verdict == "improved"
    assert "micro-F1" in page_of(log)


def test_a_keyless_run_improves_micro_f1_on_public_tags(shared_data, tmp_path):
    data = shared_data / "nlupp-banking"
    task = loop.init(
        data / "train.jsonl", tmp_path / "task", test=data / "test.jsonl", objective="micro_f1"
    )
    log = read_log(
        loop.run(
            task, model="local:words", max_iterations=1, candidates=1, out=tmp_path / "run.jsonl"
        )
    )
    report = loop.report(log.path)
    assert (report.objective, report.verdict, report.verification.ok) == (
        "micro_f1",
        "improved",
        True,
    )


@pytest.mark.parametrize("name", ["judge", "filter"])
def test_the_init_commands_work_as_printed(cli, tmp_path, name):
    commands = re.findall(r"^loop (init .*)", PAGE.replace("\\\n", ""), re.MULTILINE)
    rows = [
        {"question": f"q{n}", "answer_a": f"x{n}", "answer_b": f"y{n}", "better": "ab"[n % 2]}
        | {"text": f"note {n}", "customer": f"c{n}", "label": ["fine", "violation"][n % 2]}
        for n in range(30)
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "prompt.md").write_text(re.search(r"```markdown\n(.*?)```", PAGE, re.S)[1])
    done = cli(*shlex.split(next(each for each in commands if f"--out {name}" in each)))
    assert done.returncode == 0, done.stderr
    assert {"judge": "[swap]", "filter": "floors"}[name] in (
        tmp_path / name / "task.toml"
    ).read_text()
