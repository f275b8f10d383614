import pytest

import loop
from loop.runlog.reader import read_log
from tests.runlog.logs import rows as table_of
from tests.runlog.logs import write_run
from tests.tickets import TASK, make_task, ticket_rows, write_csv


def homes(log):
    return {row.text: split for split, rows in read_log(log).metadata.rows.items() for row in rows}


def follow(log, name, **more):
    return loop.run(from_log=log, out=log.with_name(name), max_iterations=0, **more)


def test_rows_keep_their_split_and_the_log_names_its_ancestors(run_log, tmp_path):
    more = [row | {"id": f"t{at}"} for at, row in enumerate(ticket_rows(30, "n"))]
    add = write_csv(tmp_path / "more.csv", ticket_rows(3) + more)
    second = follow(run_log, "second.jsonl", add=add)
    assert homes(run_log).items() < homes(second).items()
    assert len(homes(second)) == len(homes(run_log)) + 30
    metadata = read_log(second).metadata
    assert (metadata.start_prompt, metadata.model) == (loop.export(run_log), "local:words")
    assert all(metadata.ancestors[0].added.values())
    third = follow(second, "third.jsonl")
    assert read_log(third).metadata.split_hashes == metadata.split_hashes
    report = loop.report(third)
    assert (report.ancestors, report.held_out_reads.runs) == (["run.jsonl", "second.jsonl"], 3)
    assert "read 3 times" in report.text
    assert loop.verify(third)


def test_a_new_row_joins_its_group(tmp_path):
    def grouped(rows):
        return [row | {"who": f"c{at % 15}"} for at, row in enumerate(rows)]

    spec = TASK.replace('test = "test.csv"', "").replace("[data]", 'group_column = "who"\n[data]')
    task = make_task(tmp_path / "task", grouped(ticket_rows(60)), task=spec)
    log = loop.run(task, model="local:words", max_iterations=0, out=tmp_path / "a.jsonl")
    add = write_csv(tmp_path / "more.csv", grouped(ticket_rows(15, "n")))
    rows = read_log(follow(log, "b.jsonl", add=add)).metadata.rows
    assert sum(map(len, rows.values())) == 75
    assert sum(len({row.group for row in part}) for part in rows.values()) == 15


def test_the_edited_list_of_suspects_corrects_labels(tmp_path, read_csv):
    rows = ticket_rows(36)
    rows[0]["topic"], rows[1]["topic"] = "login", "shipping"
    task = make_task(tmp_path / "task", rows)
    log = loop.run(task, model="local:words", max_iterations=1, out=tmp_path / "a.jsonl")
    loop.report(log, suspects=tmp_path / "suspects.csv")
    suspects = read_csv(tmp_path / "suspects.csv")
    next(row for row in suspects if row["id"] == "t0").update(label="Billing", id="0")
    second = follow(log, "b.jsonl", corrections=write_csv(tmp_path / "edited.csv", suspects))
    metadata = read_log(second).metadata
    labels = {row.id: row.labels["topic"] for part in metadata.rows.values() for row in part}
    assert (labels["t0"], labels["t1"]) == ("billing", "shipping")
    assert sum(metadata.ancestors[0].corrected.values()) == 1
    unknown = write_csv(tmp_path / "unknown.csv", [{"id": "nobody", "topic": "login"}])
    with pytest.raises(loop.LoopError, match="row 2: in the log, no such row"):
        follow(log, "c.jsonl", corrections=unknown)


def test_corrections_may_use_the_tasks_codes(tmp_path):
    codes = {"billing": "0", "login": "1", "shipping": "2"}
    names = 'names = { "0" = "billing", "1" = "login", "2" = "shipping" }'
    spec = TASK.replace('role = "primary"', f'role = "primary"\n{names}')
    train, test = ([r | {"topic": codes[r["topic"]]} for r in ticket_rows(24, p)] for p in "th")
    task = make_task(tmp_path / "task", train, test, task=spec)
    log = loop.run(task, model="local:words", max_iterations=0, out=tmp_path / "a.jsonl")
    fixes = write_csv(tmp_path / "fixes.csv", [{"id": "h0", "topic": "2"}])
    rows = read_log(follow(log, "b.jsonl", corrections=fixes)).metadata.rows["C"]
    assert next(row for row in rows if row.id == "h0").labels["topic"] == "shipping"


def test_twins_that_an_older_run_split_leave_c(tmp_path):
    table = table_of()
    table["C"][0]["text"] = f"Re: {table['A'][0]['text']}"
    log = write_run(tmp_path / "old.jsonl", {"B": [0]}, {}, table=table, model="local:words")
    assert len(read_log(follow(log, "next.jsonl")).metadata.rows["C"]) == 39


def test_a_round_keeps_the_winners_examples_and_its_calibration(task, tmp_path):
    given = {"model": "local:words", "examples": 6, "calibrate": True, "max_iterations": 1}
    first = read_log(loop.run(task, out=tmp_path / "a.jsonl", **given))
    second = read_log(follow(first.path, "b.jsonl"))
    assert second.iterations[0].examples == first.iterations[first.best].examples != []
    assert (second.metadata.examples, second.metadata.calibrate) == (6, True)
    assert loop.verify(second.path) and loop.recheck(first.path).delta == 0
