"""No test of a prompt holds a row that the prompt was tuned on, however the prompt is given."""

import base64
import csv
import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

import loop
import site_builder
from loop.inference.seen_rows import recall
from loop.installation import cache_folder
from loop.runlog.fingerprints import exact_hash
from loop.runlog.reader import read_any_log
from loop.task.loading import load_task
from tests.tickets import PROMPT, TASK, make_task, ticket_rows, write_csv

ONE_TABLE = TASK.replace('test = "test.csv"', "public = true")
ROWS = ticket_rows(120)
FORMAT_3 = Path(__file__).parents[1] / "fixtures" / "format-3"


def run(task, out, **more):
    return loop.run(task, model="local:words", out=out, **{"max_iterations": 2} | more)


def metadata(log):
    return read_any_log(log).metadata


def tuned_on(log):
    return {row.text for split in "AB" for row in metadata(log).rows[split]}


def rows_of(result):
    return {row.text for row in metadata(result.log).rows}


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "task", ROWS, task=ONE_TABLE)


@pytest.fixture
def log(task, tmp_path):
    return run(task, tmp_path / "kept" / "run.jsonl", seed=7)


@pytest.fixture
def exported(log, tmp_path):
    (path := tmp_path / "elsewhere" / "winner.md").parent.mkdir()
    path.write_bytes(loop.export(log).replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def compare(task, tmp_path, **given):
    return loop.versus(task, model="local:words", out=tmp_path / "versus.jsonl", **given)


@pytest.mark.parametrize("change", ["", "\nAnswer with care.\n"])
def test_an_exported_winner_is_known_without_its_log(task, log, exported, tmp_path, change):
    seen = tuned_on(log)
    shutil.rmtree(log.parent)
    exported.write_bytes(exported.read_bytes() + change.encode())
    result = compare(task, tmp_path, b=exported)
    assert result.n and not rows_of(result) & seen
    assert "--seed 7" in metadata(result.log).notices[-1]


def test_a_log_beside_the_prompt_does_without_the_cache(task, log, exported, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "another machine"))
    shutil.copy(log, exported.parent)
    assert not rows_of(compare(task, tmp_path, b=exported)) & tuned_on(log)


def test_a_prompt_that_no_run_made_loses_no_row(task, log, better, tmp_path):
    better.write_text((task / "prompt.md").read_text() + "Thanks.")
    assert compare(task, tmp_path, b=better).n == len(metadata(log).rows["C"])


def test_a_run_from_an_exported_winner_and_its_next_round(task, log, exported, tmp_path):
    shutil.copy(exported, task / "prompt.md")
    second = run(task, tmp_path / "second.jsonl", max_iterations=0)
    assert not {row.text for row in metadata(second).rows["C"]} & tuned_on(log)
    assert loop.verify(second)
    third = loop.run(from_log=second, out=tmp_path / "third.jsonl", max_iterations=0)
    assert {x.exact for x in metadata(third).tuned_on.fingerprints} == {
        *map(exact_hash, tuned_on(log))
    }


def test_a_later_round_whose_baseline_won_has_seen_its_ancestors_rows(task, log, tmp_path):
    later = loop.run(from_log=log, out=tmp_path / "later.jsonl", max_iterations=0)
    result = compare(task, tmp_path, b=later, test=task / "train.csv")
    assert rows_of(result) == {row["text"] for row in ROWS} - tuned_on(log)


def test_settling_a_comparison_leaves_out_copies_of_tuned_rows(task, log, tmp_path, monkeypatch):
    versus = compare(task, tmp_path, b=log).log
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "another machine"))
    texts = [f"Re: {text}" for text in tuned_on(log)] + [x["text"] for x in ticket_rows(30, "n")]
    pool = write_csv(tmp_path / "pool.csv", [{"text": text} for text in texts])
    assert loop.settle(versus, pile=pool, rows=9, out=tmp_path / "sheet.csv").pile_rows == 30


def test_an_added_copy_joins_its_twin(log, tmp_path):
    copies = [row | {"id": f"f{row['id']}", "text": f"Fwd: {row['text']}"} for row in ROWS]
    add = write_csv(tmp_path / "add.csv", copies)
    rows = metadata(loop.run(from_log=log, add=add, out=tmp_path / "2", max_iterations=0)).rows
    for split, before in metadata(log).rows.items():
        texts = sorted(row.text.removeprefix("Fwd: ") for row in rows[split])
        assert texts == sorted(row.text for row in before * 2)


def test_a_log_is_public_only_if_all_that_it_holds_is(task, log, tmp_path):
    def is_public(name, **given):
        return metadata(loop.versus(task, out=tmp_path / name, **given).log).public

    private = make_task(tmp_path / "private", ticket_rows(36, "s"), ticket_rows(12, "u"))
    secret = run(private, tmp_path / "secret.jsonl", max_iterations=1)
    new = write_csv(tmp_path / "new.csv", ticket_rows(30, "n"))
    assert is_public("1", b=log)
    assert not is_public("2", b=secret)
    assert not is_public("3", b=log, test=new)
    assert not metadata(
        loop.run(from_log=log, add=new, out=tmp_path / "4", max_iterations=0)
    ).public
    loop.export(secret, out=tmp_path / "secret.md")
    shutil.copy(tmp_path / "secret.md", task / "prompt.md")
    assert not metadata(run(task, tmp_path / "5", max_iterations=0)).public


def test_a_task_of_a_few_wordings_keeps_its_own_held_out_rows(tmp_path):
    rows = [
        row | {"text": f"{row['text'].split()[0]} for my order number {1000 + at}, thank you"}
        for at, row in enumerate(ticket_rows(120))
        if at % 12 in (3, 4, 5)
    ]
    task = make_task(tmp_path / "forms", rows, task=ONE_TABLE)
    log = run(task, tmp_path / "forms.jsonl")
    assert compare(task, tmp_path, b=f"{log}:1").n == len(metadata(log).rows["C"])


def files_with(texts, *places):
    files = [path for place in places for path in [place, *place.rglob("*")] if path.is_file()]
    return [path for path in files if any(text.encode() in path.read_bytes() for text in texts)]


def test_no_log_and_no_record_holds_another_tasks_rows(task, tmp_path):
    private = make_task(tmp_path / "private", ticket_rows(36, "s"), ticket_rows(12, "u"))
    secret = run(private, tmp_path / "hidden" / "secret.jsonl", max_iterations=1)
    loop.export(secret, out=tmp_path / "secret.md")
    logs = [compare(task, tmp_path, b=secret).log]
    shutil.copy(tmp_path / "secret.md", task / "prompt.md")
    logs.append(run(task, tmp_path / "public.jsonl", max_iterations=1))
    logs.append(loop.run(from_log=logs[-1], out=tmp_path / "next.jsonl", max_iterations=0))
    assert not files_with(tuned_on(secret), *logs, cache_folder() / "tuned-prompts")
    assert all(len(metadata(log).tuned_on.fingerprints) == 36 for log in logs)


def test_a_stored_record_loses_its_texts():
    shutil.copytree(FORMAT_3 / "tuned-prompts", folder := cache_folder() / "tuned-prompts")
    texts = [row["text"] for row in ticket_rows(12)]
    assert files_with(texts, folder)
    recall("Any prompt.", [])
    assert not files_with(texts, folder)


def test_a_page_publishes_none_of_the_rows_that_a_stored_log_was_tuned_on(tmp_path):
    stored = (FORMAT_3 / "versus.jsonl").read_text()
    (log := tmp_path / "versus.jsonl").write_text(stored.replace('"public":true', '"public":false'))
    seen = metadata(log).tuned_on.rows
    assert site_builder.build([log], out=tmp_path / "public", no_rows=False).errors == []
    pages = "".join(page.read_text() for page in (tmp_path / "public").rglob("*.html"))
    blobs = [gzip.decompress(base64.b64decode(x)) for x in re.findall(r"H4sI[\w+/=]+", pages)]
    assert seen and not any(row.text.encode() in blob for row in seen for blob in blobs)
    (published,) = {blob for blob in blobs if b"comparison_metadata" in blob}
    (tmp_path / "copy.jsonl").write_bytes(published)
    assert loop.verify(tmp_path / "copy.jsonl")


@pytest.mark.parametrize("as_file", [False, True])
def test_a_log_knows_what_its_prompt_quotes_of_rows_that_it_lacks(task, tmp_path, as_file):
    quote, rows = "my little dog ate the blue card", ticket_rows(36, "s")
    rows[0]["text"] += f" {quote} last night"
    log = run(
        make_task(tmp_path / "private", rows), tmp_path / "hidden" / "r.jsonl", proposer="agent"
    )
    (path := tmp_path / "edited.md").write_text(f"{PROMPT}\nAs in: {quote}.\n")
    loop.tell(log, {"revised_prompt": path.read_text(), "rationale": "-", "edit_summary": "-"})
    result = compare(task, tmp_path, b=path if as_file else f"{log}:1")
    assert metadata(result.log).tuned_on.known_texts == [quote]


@pytest.mark.parametrize("state", ["waiting", "killed", "tried"])
def test_the_best_prompt_of_an_unfinished_run_has_seen_its_rows(task, tmp_path, state):
    log = run(task, tmp_path / "kept" / "r.jsonl", proposer="agent", max_iterations=3, target=2)
    better = PROMPT.replace("invoice", "invoice; refund; receipt")
    edit = {"revised_prompt": better, "rationale": "More.", "edit_summary": "More"}
    assert loop.tell(log, edit, trial=state == "tried").status == "waiting"
    seen, path = tuned_on(log), tmp_path / "elsewhere" / "best.md"
    assert state == "tried" or read_any_log(log).best == 1
    if state == "killed":
        log.write_bytes(log.read_bytes()[:-20])
        shutil.rmtree(cache_folder() / "tuned-prompts")
    path.parent.mkdir()
    path.write_text(better if state == "tried" else loop.export(log))
    shutil.rmtree(log.parent)
    result = compare(task, tmp_path, b=path, test=task / "train.csv")
    assert rows_of(result) == {row["text"] for row in ROWS} - seen


@pytest.mark.parametrize("wrap", ["{}", "Ticket: {}\nSort it."])
def test_the_example_turns_of_a_request_are_seen_however_short(tmp_path, wrap):
    held_out = [
        *ticket_rows(12, "h"),
        *({"id": x, "text": x, "topic": "login", "tone": "calm"} for x in ("hi", "👍", "it")),
    ]
    task = make_task(tmp_path / "task", ROWS, held_out)
    on_b = load_task(task, 42).rows["B"][0].text
    shown = [on_b, held_out[0]["text"], "hi", "👍"]
    turns = [
        x
        for text in shown
        for x in (
            {"role": "user", "content": wrap.format(text)},
            {"role": "assistant", "content": "login"},
        )
    ]
    messages = [
        {"role": "system", "content": PROMPT},
        *turns,
        {"role": "user", "content": "{{text}}"},
    ]
    (task / "request.json").write_text(json.dumps({"model": "toy", "messages": messages}))
    result = compare(task, tmp_path, b=task / "request.json")
    assert rows_of(result) == {row["text"] for row in held_out} - set(shown)
    (task / "task.toml").write_text(f'request = "request.json"\n{TASK}')
    (task / "prompt.md").unlink()
    splits = metadata(run(task, tmp_path / "run.jsonl", max_iterations=0)).rows
    assert not {row.text for split in "BC" for row in splits[split]} & set(shown)


@pytest.fixture
def sheet(task, better, tmp_path):
    """The rows of a settlement's sheet, with their labels, and those of its whole pile."""
    pile = ticket_rows(240, "p")
    pool = write_csv(tmp_path / "pile.csv", [{"text": row["text"]} for row in pile])
    loop.settle(compare(task, tmp_path, b=better).log, pile=pool, rows=30, out=tmp_path / "s.csv")
    truth = {row["text"]: row["topic"] for row in pile}
    with (tmp_path / "s.csv").open(encoding="utf-8-sig") as file:
        return [row | {"topic": truth[row["text"]]} for row in csv.DictReader(file)], pile


def test_a_filled_sheet_tests_nothing_even_without_its_ids(task, better, sheet, tmp_path):
    def tested(name, rows):
        test = write_csv(
            tmp_path / f"{name}.csv", [{"text": x["text"], "topic": x["topic"]} for x in rows]
        )
        return loop.versus(task, b=better, model="local:words", test=test, out=tmp_path / name).n

    rows, pile = sheet
    with pytest.raises(loop.LoopError, match="is a sheet of `loop settle`"):
        tested("alone", rows)
    assert tested("mixed", rows + ticket_rows(24, "n")) == 24
    assert tested("whole", pile) == len(pile)


def test_a_filled_sheet_only_joins_a(log, sheet, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "another machine"))
    add = write_csv(tmp_path / "filled.csv", sheet[0])
    later = loop.run(from_log=log, add=add, out=tmp_path / "next.jsonl", max_iterations=0)
    assert metadata(later).ancestors[-1].added == {"A": 30, "B": 0, "C": 0}
