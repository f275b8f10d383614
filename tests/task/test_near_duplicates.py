import random
from collections import defaultdict

import pytest

import loop
from loop.task.loading import load_task
from tests.tables.test_same_row import prose
from tests.tickets import CUES, TASK, make_task

NO_TEST = TASK.replace('test = "test.csv"\n', "")
COPIES = ("{}", "Re: {}", "Fwd: [Ticket 4711] {}", "{}\n\nThanks,\nKim")


def twins(count=60, copies=COPIES):
    """Labels at random, so only a twin can give one away."""
    rng = random.Random(0)
    return [
        {"id": f"{n}/{at}", "text": copy.format(prose(n)), "topic": topic}
        for n, topic in enumerate(rng.choices(list(CUES), k=count))
        for at, copy in enumerate(copies)
    ]


def by_original(task):
    """The splits and groups of each original's copies."""
    found = defaultdict(set)
    for split, rows in task.rows.items():
        for row in rows:
            found[row.id.partition("/")[0]].add((split, row.group))
    return found


@pytest.mark.parametrize("key", ["", 'group_column = "who"'])
def test_copies_share_a_split_and_a_group(tmp_path, key):
    rows = [row | {"who": row["id"]} for row in twins()]
    task = load_task(make_task(tmp_path, rows, task=f"{key}\n{NO_TEST}"), 0)
    places = by_original(task).values()
    assert {len(found) for found in places} == {1} and len(set().union(*places)) == 60
    assert sum(map(len, task.rows.values())) == 240
    assert any("near-duplicate" in notice for notice in task.notices)


@pytest.mark.parametrize("key", ['split_column = "part"', 'time_column = "at"'])
def test_a_column_cannot_part_them(tmp_path, key):
    rng = random.Random(1)
    rows = [
        row | {"part": rng.choice("AAABC"), "at": rng.random()} for row in twins(60, COPIES[:2])
    ]
    task = load_task(make_task(tmp_path, rows, task=f"{key}\n{NO_TEST}"), 0)
    assert {len(found) for found in by_original(task).values()} == {1}


def test_nor_can_a_test_file(tmp_path):
    train = twins(60, COPIES[:1])
    task = load_task(make_task(tmp_path / "some", train, twins(20, COPIES[1:3])), 0)
    assert [len(task.rows["A"]) + len(task.rows["B"]), len(task.rows["C"])] == [40, 40]
    assert any("a near-duplicate is in the test file" in notice for notice in task.notices)
    with pytest.raises(loop.LoopError, match=r"too few .* near-duplicate is in the test file"):
        load_task(make_task(tmp_path / "all", train, twins(60, COPIES[1:2])), 0)


def test_random_labels_with_twins_give_no_gain(tmp_path):
    task = loop.init(twins(100), tmp_path / "task", label="topic")
    log = loop.run(task, model="local:words", max_iterations=3, out=tmp_path / "run.jsonl")
    report = loop.report(log)
    assert (report.verdict, report.audit.duplicates) == ("no_detectable_change", [])


def test_a_few_wordings_are_split_but_count_once_each(tmp_path):
    rows = [
        {"text": f"{1000 + n}: {prose(n % 10, 3)}", "label": f"kind {n % 10}"} for n in range(100)
    ]
    task = load_task(loop.init(rows, tmp_path / "task"), 0)
    assert len(task.rows["C"]) == 20 and len({row.group for row in task.rows["C"]}) == 10
    assert any("a few wordings" in notice for notice in task.notices)


JUDGE = """name = "judge"
text_columns = ["a", "b"]
data.train = "train.csv"
axes.better = { role = "primary", labels = ["first", "second", "tie"] }
"""
SWAP = '[swap]\ncolumns = ["a", "b"]\nlabels = ["first", "second"]'


def judge(folder, swap):
    rows = [
        {"id": f"{n}/{label}", "a": prose(n + step), "b": prose(n + 100 - step), "better": label}
        for n in range(30)
        for step, label in ((0, "first"), (100, "second"))
    ]
    return load_task(make_task(folder, rows, task=JUDGE + swap), 0)


@pytest.mark.parametrize("swap", ["", SWAP])
def test_mirrors_share_a_split(tmp_path, swap):
    task = judge(tmp_path, swap)
    assert {len(found) for found in by_original(task).values()} == {1}
    (notice,) = [notice for notice in task.notices if "mirror" in notice]
    assert ("[swap]" in notice) == (not swap)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"b"', '"c"', "swap.columns: 'c' is not among text_columns"),
        ('"b"', '"a"', "listed twice"),
        ('"second"', '"2nd"', "swap.labels: '2nd' is not among"),
        (', "second"', "", "swap.labels: give two labels"),
    ],
)
def test_a_slip_in_swap_is_named(tmp_path, old, new, cause):
    with pytest.raises(loop.LoopError, match=cause):
        judge(tmp_path, SWAP.replace(old, new))
