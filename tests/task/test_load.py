import hashlib
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

import loop
from loop.task.loading import load_task
from tests.tickets import TASK, make_task, ticket_rows

NO_TEST = TASK.replace('test = "test.csv"\n', "")


def test_the_default_task_is_split_70_to_30_by_label():
    rows = load_task("defense-news", 42).rows
    counts = {split: Counter(row.labels["category"] for row in rows[split]) for split in rows}
    assert (set(counts["A"].values()), set(counts["B"].values())) == ({42}, {18})
    assert len(rows["C"]) >= 150
    assert all(len(row.labels) == 3 for row in rows["C"])


@given(st.data(), st.integers(0, 99), st.booleans())
def test_splits_ignore_row_order_and_keep_copies_together(tmp_path_factory, data, seed, with_ids):
    rows = ticket_rows(30)
    rows += [
        row | {"text": row["text"].upper()} for row in data.draw(st.lists(st.sampled_from(rows)))
    ]
    rows = [{key: row[key] for key in row if with_ids or key != "id"} for row in rows]
    first, second = (
        load_task(make_task(tmp_path_factory.mktemp("t"), order, task=NO_TEST), seed).rows
        for order in (rows, data.draw(st.permutations(rows)))
    )
    assert first == second
    assert sum(len({row.id for row in part}) for part in first.values()) == len(rows)
    assert sum(len({row.text.lower() for row in part}) for part in first.values()) == 30


def test_every_row_left_out_or_in_conflict_is_reported(tmp_path):
    rows = ticket_rows(36)
    rows[0]["topic"], rows[1]["text"], rows[2]["topic"] = "", " ", " SHIPPING "
    rows += [ticket_rows(1, "h")[0], rows[3] | {"id": "again", "topic": "login"}]
    task = load_task(make_task(tmp_path, rows), 42)
    assert len(task.rows["A"]) + len(task.rows["B"]) == len(rows) - 3
    notices = "\n".join(task.notices)
    assert "left out row 2, where topic is blank" in notices
    assert "left out row 3, where text is blank" in notices
    assert "left train row 38 out: the text is also in the test file" in notices
    assert "rows 5, 39 have the same text but conflicting labels (billing, login)" in notices


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ('role = "primary"', 'rol = "primary"', r"axes\.topic\.rol: unknown key"),
        ("[data]", 'text_colum = "x"\n[data]', "text_colum: unknown key"),
        ("[data]", "format_version = 2\n[data]", "format_version"),
        ('"guardrail"', '"primary"', "exactly one axis"),
        ('"calm", "angry"', '"calm", "Calm"', "listed twice"),
        ('"login", "shipping"', '"login"', "train.csv, row 4: 'shipping' is not among"),
        ("Tone rules:", "Mood rules:", "no line of .* starts with 'Mood rules:'"),
        ('"train.csv"', '"gone.csv"', "cannot read .*gone.csv"),
        ('"train.csv"', '{ url = "http://127.0.0.1:9/a.csv" }', "both url and sha256"),
        ("[data]", "[data", r"task\.toml: .*line 3"),
    ],
)
def test_a_mistake_in_the_task_file_is_named(tmp_path, before, after, cause):
    with pytest.raises(loop.LoopError, match=cause):
        loop.check(make_task(tmp_path, task=TASK.replace(before, after)))


def test_a_key_of_thousands_of_parts_is_refused_unread(tmp_path):
    task = make_task(tmp_path, task=f"{TASK}\n[{'a.' * 5000}a]\n")
    with pytest.raises(loop.LoopError, match="nested too deeply"):
        load_task(task, 42)


def test_too_few_rows_are_refused(tmp_path):
    with pytest.raises(loop.LoopError, match="too few"):
        loop.check(make_task(tmp_path, ticket_rows(3)))


def test_a_frozen_version_1_task_keeps_its_splits(request):
    preview = loop.check(request.config.rootpath / "tests" / "fixtures" / "task-1")
    assert [split.hash[:12] for split in preview.splits.values()] == [
        "a68f1af5a710",
        "943f70983edb",
        "cb49918b74de",
    ]


@pytest.fixture
def published(tmp_path):
    """A task whose train file is on a loopback server."""
    folder = make_task(tmp_path / "served")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    digest = hashlib.sha256((folder / "train.csv").read_bytes()).hexdigest()
    pin = f'{{ url = "http://127.0.0.1:{server.server_port}/train.csv", sha256 = "{digest}" }}'
    yield make_task(tmp_path / "task", task=TASK.replace('"train.csv"', pin)), folder / "train.csv"
    server.shutdown()
    server.server_close()


def test_a_pinned_file_is_downloaded_once(published):
    task, served = published
    assert loop.check(task).rows == 48
    served.unlink()
    assert loop.check(task).rows == 48


def test_a_changed_or_missing_download_is_refused(published):
    task, served = published
    served.write_text("changed")
    with pytest.raises(loop.LoopError, match="does not have the sha256"):
        loop.check(task)
    served.unlink()
    with pytest.raises(loop.LoopError, match="LOOP_DATA_DIR"):
        loop.check(task)


def test_the_data_folder_is_used_first_and_checked(published, tmp_path, monkeypatch):
    task, served = published
    (tmp_path / "mirror" / "tickets").mkdir(parents=True)
    mirrored = served.rename(tmp_path / "mirror" / "tickets" / "train.csv")
    monkeypatch.setenv("LOOP_DATA_DIR", str(tmp_path / "mirror"))
    assert loop.check(task).rows == 48
    mirrored.write_text("changed")
    with pytest.raises(loop.LoopError, match="does not have the sha256"):
        loop.check(task)


@pytest.mark.parametrize(
    ("task", "held_out", "labels"), [("defense-news-public", 54, 5), ("banking77", 3080, 77)]
)
def test_the_public_tasks_load(shared_data, monkeypatch, task, held_out, labels):
    assert (shared_data / task).is_dir()
    monkeypatch.setenv("LOOP_DATA_DIR", str(shared_data))
    loaded = load_task(task, 42)
    assert (len(loaded.rows["C"]), len(loaded.spec.axes["category"].labels)) == (held_out, labels)
    assert loaded.spec.data.public
