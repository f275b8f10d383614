"""No test of a prompt holds a row that the prompt was tuned on, however the prompt is given."""

import shutil

import pytest

import loop
from loop.runlog.fingerprints import exact_hash
from loop.runlog.reader import read_any_log
from tests.tickets import TASK, make_task, ticket_rows, write_csv

ONE_TABLE = TASK.replace('test = "test.csv"', "public = true")
ROWS = ticket_rows(120)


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
