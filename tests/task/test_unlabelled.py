"""A row that nobody labelled has no label, whichever command reads it."""

import json

import pytest

import loop
from loop.runlog.reader import read_log
from loop.task.loading import load_task
from tests.tables.test_formats import as_lines, chat, parquet_bytes
from tests.task.test_exports import TICKETS, TOPICS, labelled, task_of, truth  # noqa: F401
from tests.tickets import ticket_rows, write_csv

pytestmark = pytest.mark.filterwarnings("ignore")
# ruff: noqa: F811


def with_column(column, values, rows=None):
    rows = rows or labelled(TOPICS)
    return [row | {column: values[n % len(values)]} for n, row in enumerate(rows)]


def coded(rows, names):
    features = {"info": {"features": {"label": {"names": names}}}}
    return parquet_bytes(rows, {"huggingface": json.dumps(features)})


@pytest.mark.parametrize(
    ("column", "kept", "dropped"),
    [
        ("answer", "accept", "reject"),
        ("answer", "accept", "ignore"),
        ("Review Status", "Approved", "pending"),
        ("label.responses.status", ["submitted"], ["discarded"]),
        ("status", "", "SKIPPED."),
        ("label_status", "second opinion", "rejected"),
        ("checked", "ok", "unlabeled"),
        ("was_cancelled", False, True),
        ("isLabeled", 1, 0),
    ],
)
def test_a_column_of_statuses_leaves_rows_out(task_of, column, kept, dropped):
    rows = with_column(column, [dropped, kept, kept, kept])
    rows[0]["label"] = "only ever rejected"
    task = task_of(rows)
    assert len(truth(task)) == 27 and task.spec.axes["label"].labels == TOPICS
    assert f"(9 in all), where {column} is" in task.notices[0]


@pytest.mark.parametrize(
    ("column", "values", "is_told"),
    [
        ("loan_status", ["approved", "rejected"], True),
        ("status", ["open", "rejected", "closed"], True),
        ("status", ["pending", "completed"], False),
    ],
)
def test_a_status_of_something_else_keeps_its_rows(task_of, column, values, is_told):
    task = task_of(with_column(column, values))
    assert len(truth(task)) == 36 and any("label_status" in x for x in task.notices) == is_told


def test_a_status_that_the_task_scores_is_a_label(task_of):
    task = task_of(with_column("status", ["accepted", "rejected"]), label=["label", "status"])
    assert len(truth(task)) == 36


@pytest.mark.parametrize("mark", ["unlabeled", "Not labelled", "NaN", "#N/A", "\\N", "NULL"])
def test_a_placeholder_is_no_label(task_of, mark):
    task = task_of(labelled([*TOPICS, mark]))
    assert (len(truth(task)), task.spec.axes["label"].labels) == (27, TOPICS)


@pytest.mark.parametrize(
    ("codes", "options", "rows"),
    [
        ([0, 1, 2, -1], {}, 27),
        ([0, 1, -1], {}, 36),
        ([0, 1, 2, -1], {"ordinal": "label"}, 36),
        ([0, 1, -1], {"names": "label=no,yes"}, 24),
        ([0, 1, -1], {"names": "label=0:no,1:yes"}, 24),
    ],
)
def test_minus_one_is_no_label_unless_it_is_on_the_scale(task_of, codes, options, rows):
    assert len(truth(task_of(labelled(codes), **options))) == rows


def test_named_codes_keep_their_names_beside_unlabelled_rows(task_of):
    task = task_of(coded(labelled([0, 1, 2, -1]), TOPICS), "rows.parquet")
    assert truth(task) == TOPICS * 9


@pytest.mark.parametrize(
    ("own", "options", "expected"),
    [
        (TOPICS, {}, TOPICS),
        (["1", "2", "3"], {}, ["1", "2", "3"]),
        (["L0", "L1", "L2"], {"names": "label=x,y,z"}, ["x", "y", "z"]),
    ],
)
def test_each_file_is_decoded_by_its_own_names(task_of, tmp_path, own, options, expected):
    held_out = [{"text": r["text"], "label": 2 - n % 3} for n, r in enumerate(ticket_rows(12, "h"))]
    (test := tmp_path / "test.parquet").write_bytes(coded(held_out, own[::-1]))
    task = task_of(coded(labelled([0, 1, 2]), own), "rows.parquet", test=test, **options)
    by_text = {row.text: row.labels["label"] for row in task.rows["C"]}
    assert truth(task)[:3] == [by_text[row["text"]] for row in held_out[:3]] == expected


@pytest.mark.parametrize(
    "cells",
    [
        [["a", "b"], [], None, ["b"]],
        ["a,b", "[]", "", "b"],
        ['["a", "b"]', '["a"]', "", '["b"]'],
    ],
)
def test_a_blank_among_lists_is_not_the_empty_set(task_of, cells):
    assert len(truth(task_of(labelled(cells, "tags")))) == 27


def test_a_blank_among_plain_tags_is_the_empty_set(task_of):
    assert truth(task_of(labelled(["a,b", "a", "", "b"], "tags")))[2] == []


def test_a_blank_is_the_empty_set_only_if_someone_annotated_the_row(task_of):
    rows = with_column("annotation_id", [7, 7, None, 7], labelled([["a", "b"], None, None, "b"]))
    assert truth(task_of(rows)) == [["a", "b"], [], ["b"]] * 9


def test_blank_one_hot_cells_beside_zeros_are_no_label(task_of):
    rows = with_column("b", [0, 0, None, 1], labelled([1, 0, None, 1], "a"))
    assert truth(task_of(rows, one_hot="a,b")) == [["a"], [], ["a", "b"]] * 9


def test_an_answer_of_no_weight_is_no_label(task_of):
    records = [chat("user", row["text"], "assistant", row["topic"]) for row in TICKETS]
    for record in records[::4]:
        record["messages"][-1] |= {"weight": 0, "content": "wrong"}
    task = task_of(as_lines(records))
    assert (len(truth(task)), task.spec.axes["label"].labels) == (27, TOPICS)


@pytest.mark.parametrize("options", [{}, {"label": "topic.choices"}])
def test_one_bare_choice_beside_wrapped_ones_is_a_tag(task_of, options):
    rows = labelled(["a", "b", json.dumps({"choices": ["a", "b"]})], "topic")
    assert truth(task_of(rows, **options))[:3] == [["a"], ["b"], ["a", "b"]]


@pytest.mark.parametrize(
    ("wrap", "first"),
    [
        (lambda name: [{"taxonomy": [["support", name]]}], "support > billing"),
        (lambda name: [{"rating": len(name)}], "7"),
        (lambda name: [{"name": name}, {"name": "all"}], ["all", "billing"]),
    ],
)
def test_a_wrapper_is_no_part_of_a_label(task_of, wrap, first):
    assert truth(task_of(labelled([*map(wrap, TOPICS)], "topic")))[0] == first


@pytest.mark.parametrize("separator", ["#", " / ", "+", " and ", "、", " ", "::", " - "])
def test_tags_are_split_whatever_joins_them(task_of, separator):
    tags = ["e-mail", "login", "parcel"]
    task = task_of(labelled([*tags, separator.join(tags[:2]), separator.join(tags)], "tags"))
    assert task.spec.axes["tags"].labels == tags and truth(task)[3] == tags[:2]


@pytest.mark.parametrize(
    "labels",
    [["C", "C#", "C++"], ["1", "5", "1.5"], ["spam", "not spam"], ["a", "b", "a_b", "c_d", "e_f"]],
)
def test_names_that_only_look_joined_stay_whole(task_of, labels):
    assert task_of(labelled(labels, "tags")).spec.axes["tags"].kind == "single"


def test_a_test_file_may_join_its_tags_in_its_own_way(task_of, tmp_path):
    task_of(labelled([["a"], ["b"], ["a", "b"]], "tags"))
    held_out = [{"text": row["text"], "tags": "b#a"} for row in ticket_rows(9, "h")]
    write_csv(tmp_path / "task/test.csv", held_out)
    toml = tmp_path / "task/task.toml"
    toml.write_text(toml.read_text().replace("train = ", 'test = "test.csv"\ntrain = '))
    assert [row.labels["tags"] for row in load_task(toml, 0).rows["C"]] == [["a", "b"]] * 9


def test_no_command_takes_a_rejected_label(run_log, task, better, tmp_path):
    new = [{"text": row["text"], "topic": row["topic"]} for row in ticket_rows(40, "new")]
    table = write_csv(tmp_path / "new.csv", with_column("answer", ["reject", "accept"], new))
    accepted = {row["text"] for row in new[1::2]}

    def texts(log):
        return {row.text for part in read_log(log).metadata.rows.values() for row in part}

    added = loop.run(from_log=run_log, add=table, out=tmp_path / "add.jsonl", max_iterations=0)
    assert texts(added) - texts(run_log) == accepted
    compared = loop.versus(
        task, b=better, model="local:words", test=table, out=tmp_path / "v.jsonl"
    )
    assert compared.n == loop.recheck(run_log, test=table).n == 20

    before = read_log(run_log).metadata.rows["A"][:2]
    other = {"billing": "login"}
    changes = [{"id": x.id, "topic": other.get(x.labels["topic"], "billing")} for x in before]
    fixes = write_csv(tmp_path / "fix.csv", with_column("answer", ["reject", "accept"], changes))
    fixed = loop.run(
        from_log=run_log, corrections=fixes, out=tmp_path / "f.jsonl", max_iterations=0
    )
    after = {row.id: row.labels for row in read_log(fixed).metadata.rows["A"]}
    assert [after[row.id] == row.labels for row in before] == [True, False]


def test_a_negative_index_reaches_the_last_message(task_of):
    traces = [
        {"input": [{"content": "hi"}] * (n % 3) + [{"content": row["text"]}], "label": row["topic"]}
        for n, row in enumerate(TICKETS)
    ]
    assert truth(task_of(traces, text="input.-1.content")) == TOPICS * 12


def test_a_row_on_which_label_gave_no_answer_comes_back_without_one(task_of, tmp_path):
    def tagger(_, text):
        return {"invoice": ["a"], "password": []}.get(text.split()[0])

    task_of(labelled([["a"], ["b"], ["a", "b"]], "tags"))
    log = loop.run(tmp_path / "task", model=lambda *_: ["a"], max_iterations=0, out=tmp_path / "r")
    pile = [{"text": row["text"]} for row in ticket_rows(12, "p")]
    for name in ("out.csv", "out.jsonl", "out.xlsx"):
        loop.label(pile, log, tmp_path / name, model=tagger)
        assert loop.recheck(log, test=tmp_path / name, model=tagger).n == 2


def test_the_advice_on_a_label_that_may_be_none_works(task_of, tmp_path):
    assert "take it out of axes.label.labels" in task_of(labelled([*TOPICS, "skip"])).notices[0]
    toml = tmp_path / "task/task.toml"
    toml.write_text(toml.read_text().replace(', "skip"', ""))
    assert len(truth(load_task(toml, 0))) == 27
