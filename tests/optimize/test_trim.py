"""`trim` keeps what B needs, cuts the rest, and writes a log that says so honestly."""

import json
import re
import shlex
from pathlib import Path

import pytest

import loop
import site_builder
from loop.runlog.reader import read_log
from tests.tickets import CUES, make_task, ticket_rows

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}
NEEDED = ["An invoice means money.", "A parcel means post."]
FILLER = [f"Remark {number} is idle." for number in range(14)]
FIXED = "Choose billing, login or shipping.\n\nTone rules:\n- calm: please\n- angry: outrageous\n"
PROMPT = " ".join([*FILLER[:5], NEEDED[0], *FILLER[5:], NEEDED[1]]) + f"\n\n{FIXED}"
TRIMMED = f"{' '.join(NEEDED)}\n\n{FIXED}"


def classify(prompt, text):
    cue = text.split()[0]
    is_lost = cue in ("invoice", "parcel") and f" {cue} means" not in prompt
    return "login" if is_lost else TOPICS[cue]


def finished(folder, model=classify, prompt=PROMPT, **options):
    task = make_task(folder / "task", ticket_rows(120), ticket_rows(36, "h"), prompt)
    options = {"max_iterations": 0, "proposer": lambda _: None} | options
    return loop.run(task, model=model, out=folder / "run.jsonl", **options)


@pytest.fixture
def trimmed(tmp_path):
    return loop.trim(finished(tmp_path), model=classify)


@pytest.fixture
def server(api):
    """A hosted model that bills by the length of its request, and notes each one."""
    asked = []

    def answer(body):
        asked.append(json.dumps(body))
        prompt, *_, row = (message["content"] for message in body["messages"])
        reply = json.dumps({"topic": classify(prompt, row), "tone": "calm"})
        choice = {"message": {"content": reply}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(prompt + row) // 4, "completion_tokens": 9}
        return {"choices": [choice], "usage": usage, "model": "gpt-4o-mini"}

    api.routes["/v1/chat/completions"] = answer
    return asked


def test_it_keeps_the_parts_that_matter_and_cuts_the_others(trimmed):
    assert loop.export(trimmed.log) == TRIMMED and loop.verify(trimmed.log)
    found = trimmed.to_dict()
    assert (found["chars_before"], found["chars_after"]) == (len(PROMPT), len(TRIMMED))
    assert (found["verdict"], found["delta"]) == (loop.report(trimmed.log).verdict, 0)
    parts = {part["text"]: part for part in found["parts"]}
    assert all(
        parts[x]["kept"] and parts[x]["effect"] < 0 == parts[x]["group_size"] - 1 for x in NEEDED
    )
    assert not any(parts[text]["kept"] or parts[text]["effect"] for text in FILLER)
    assert parts["Choose billing, login or shipping."]["effect"] is None
    assert trimmed.trials < len(FILLER + NEEDED)
    scored_on_c = [
        step.iteration for step in read_log(trimmed.log).iterations if "C" in step.scores
    ]
    assert scored_on_c == [0, trimmed.trials + 1]


def test_small_losses_do_not_add_up_past_the_margin(tmp_path):
    lost = [row.text for row in read_log(finished(tmp_path / "first")).metadata.rows["B"]]

    def each_counts(prompt, text):
        is_lost = text in lost[:14] and FILLER[lost.index(text)] not in prompt
        return None if is_lost else classify(prompt, text)

    result = loop.trim(finished(tmp_path, each_counts), model=each_counts, margin=0.05)
    assert -0.05 <= loop.report(result.log).delta["B"] < 0
    assert 0 < sum(not part.kept for part in result.parts) < 5


def test_a_part_stays_for_another_axis(tmp_path):
    def model(prompt, text):
        tone = "calm" if "please" in text or FILLER[0] not in prompt else "angry"
        return {"topic": classify(prompt, text), "tone": tone}

    trimmed = loop.trim(finished(tmp_path, model), model=model)
    assert [part.lost_on for part in trimmed.parts[:2]] == ["the axis tone", None]
    assert re.search(r"although the objective held: \d+ for the axis tone\.", trimmed.text)


def test_examples_are_parts_and_the_instructions_are_never_emptied(tmp_path):
    def model(prompt, text):
        return TOPICS[text.split()[0]] if '"invoice trouble' in prompt else "login"

    rows = ticket_rows(120)
    task = make_task(tmp_path / "task", rows, prompt="Be fair. Be kind.\n")
    (task / "task.toml").write_text((task / "task.toml").read_text().partition("[axes.tone]")[0])
    first = read_log(
        loop.run(task, model=model, max_iterations=0, proposer="agent", out=tmp_path / "0.jsonl")
    )
    ids = list({row.text.split()[0]: row.id for row in first.metadata.rows["A"]}.values())
    proposal = {
        "revised_prompt": "Be fair. Be kind.\n",
        "rationale": "",
        "edit_summary": "",
        "examples": ids,
    }
    log = loop.run(
        task, model=model, max_iterations=1, proposer=lambda _: proposal, out=tmp_path / "1.jsonl"
    )
    result = loop.trim(log, model=model)
    kept = [part.text.split()[0] for part in result.parts if part.kept]
    assert kept == ["Be", "invoice"] and loop.verify(result.log)


def test_a_prompt_that_needs_all_of_its_parts_stays_the_winner(tmp_path):
    result = loop.trim(finished(tmp_path, prompt=TRIMMED), model=classify)
    assert result.headline.startswith("Nothing was cut") and result.chars_after == len(TRIMMED)
    assert loop.export(result.log) == TRIMMED and loop.verify(result.log)
    assert (
        "Nothing was cut"
        in site_builder.build([result.log], out=tmp_path / "site").pages[0].read_text()
    )


def test_a_loss_on_c_alone_changes_no_cut_and_is_reported(tmp_path):
    def model(prompt, text):
        return None if " h" in text and FILLER[0] not in prompt else classify(prompt, text)

    result = loop.trim(run := finished(tmp_path, model), model=model)
    assert result.verdict == "worse" and f"{result.log}:0" in result.text
    assert site_builder.build([run, result.log], out=tmp_path / "site").featured == run.stem
    with pytest.warns(match="keep the untrimmed prompt"):
        assert loop.export(result.log) == TRIMMED
    assert loop.export(f"{result.log}:0", on_event=lambda _: None) == PROMPT


def test_it_does_not_hide_that_the_run_made_things_worse(tmp_path):
    def model(prompt, text):
        return None if " h" in text and NEEDED[0] in prompt else classify(prompt, text)

    start = PROMPT.replace(NEEDED[0], "")
    log = finished(tmp_path, model, start, max_iterations=1, proposer=lambda _: (PROMPT, "", ""))
    result = loop.trim(log, model=model)
    again = loop.trim(result.log, model=model)
    for headline in (result.headline, loop.report(result.log).headline, again.headline):
        assert "an earlier run made things worse" in headline
    assert "worse" not in loop.trim(f"{log}:0", model=model).headline


def test_the_trimmed_prompt_has_seen_a_and_b(trimmed, tmp_path):
    loop.export(trimmed.log, out=tmp_path / "short.md")
    for source in (trimmed.log, tmp_path / "short.md"):
        with pytest.raises(loop.LoopError, match="tuned on every one"):
            task = tmp_path / "task"
            loop.versus(
                task, b=source, model=classify, test=task / "train.csv", out=tmp_path / "v.jsonl"
            )


@pytest.mark.parametrize("same_command", [False, True])
def test_an_interrupted_trim_goes_on_to_the_same_end(tmp_path, same_command):
    calls, limit = [], [10**9]

    def model(prompt, text):
        calls.append((prompt, text))
        if len(calls) == limit[0]:
            raise KeyboardInterrupt
        return classify(prompt, text)

    log = finished(tmp_path, model)
    calls.clear()
    limit[0] = 280
    with pytest.raises(KeyboardInterrupt):
        loop.trim(log, model=model)
    path = tmp_path / "run.trimmed.jsonl"
    assert loop.verify(path) and not loop.report(path).finished
    assert "unfinished" in site_builder.build([path], out=tmp_path / "site").pages[0].read_text()
    with pytest.raises(loop.LoopError, match="unfinished"):
        loop.trim(path, model=model)
    assert path == (
        loop.trim(log, model=model).log if same_command else loop.resume(path, model=model)
    )
    assert loop.export(path) == TRIMMED and loop.verify(path)
    assert len(calls) - len(set(calls)) < 40


def test_a_budget_stop_has_a_verdict_and_its_advice_goes_on(tmp_path, server, cli):
    log, events = finished(tmp_path, "openai:gpt-4o-mini"), []
    server.clear()
    with pytest.raises(loop.LoopError, match="token budget"):
        loop.trim(log, token_budget=500)
    assert not server and not list(tmp_path.glob("*trimmed*"))
    result = loop.trim(log, token_budget=48_000, on_event=events.append)
    assert result.done_signal == "budget_tokens" and result.trials and loop.verify(result.log)
    assert loop.report(result.log).price.tokens <= 48_000
    assert len(server) <= next(x.data["estimate"].calls for x in events if x.kind == "planned")
    assert loop.trim(log, token_budget=48_000).to_dict() == result.to_dict()
    advice = re.search(r"To go on: loop (.*) N", result.text)[1]
    found = json.loads(cli(*shlex.split(advice), "900000", "--json").stdout)
    assert loop.export(result.log) == TRIMMED and loop.verify(result.log)
    assert found["tokens_saved_per_1000"] == pytest.approx(250 * (len(PROMPT) - len(TRIMMED)), 0.02)
    assert found["dollars_saved_per_1000"] > 0 and not found["tokens_are_estimated"]


def test_a_limit_on_the_trials_can_be_raised(tmp_path):
    result = loop.trim(log := finished(tmp_path), model=classify, max_iterations=4)
    assert (result.done_signal, result.trials) == ("budget_iterations", 4)
    assert any(part.kept and (part.group_size or 0) > 1 for part in result.parts)
    assert loop.trim(log, model=classify, max_iterations=40).log == result.log
    assert loop.export(result.log) == TRIMMED and loop.verify(result.log)


def _accept(records):
    next(x for x in records[2:] if not x["cut"]["accepted"])["cut"]["accepted"] = True


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (_accept, "cut.accepted"),
        (lambda x: x[0]["trims"].update(margin=0.9), "cut.accepted"),
        (lambda x: x[2]["cut"]["parts"].pop(), "cut.parts"),
        (lambda x: x[0]["trims"]["parts"][5].update(end=3, start=0), "prompt"),
        (lambda x: x[-2]["cut"].update(chars=1), "cut.chars"),
        (lambda x: x[-1].update(best_iteration=0), "best_iteration"),
        (lambda x: x[-1].update(done_signal="budget_tokens"), "done_signal"),
    ],
)
def test_verify_repeats_the_decisions(trimmed, change, field):
    records = [*map(json.loads, trimmed.log.read_text().splitlines())]
    change(records)
    trimmed.log.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert loop.verify(trimmed.log).mismatch.field == field
    assert loop.report(trimmed.log).verdict == "not_measurable"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"margin": 2}, "margin"),
        ({"max_iterations": 0}, "at least 1"),
        ({"out": "run.jsonl"}, "exists"),
    ],
)
def test_bad_options_are_refused(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(loop.LoopError, match=cause):
        loop.trim(finished(Path()), model=classify, **options)


def test_the_page_marks_each_part_at_every_level_of_privacy(tmp_path):
    secret = ticket_rows(120)[7]["text"].split()[-1]
    prompt = f"Mind <b>{secret}</b> here; be fair. {PROMPT}"
    log = loop.trim(finished(tmp_path, prompt=prompt), model=classify).log

    def section(**options):
        page = site_builder.build([log], out=tmp_path / "site", **options).pages[0].read_text()
        assert (secret in page) == (options.get("no_rows") is False)
        return page[page.index('<section id="parts">') : page.index('<section id="edits"')]

    private, masked, public = section(), section(no_rows=True), section(no_rows=False)
    assert f"<mark>{NEEDED[0]}</mark>" in public and f"<del>{FILLER[0]}</del>" in public
    assert f"<del>Mind &lt;b&gt;{secret}&lt;/b&gt; here</del>" in public
    assert "<del>be fair</del>" in masked and "fair" not in private
    assert all(
        "cut in a group of" in each and "tried alone" in each for each in (private, masked, public)
    )
