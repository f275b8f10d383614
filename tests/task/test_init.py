import json

import pytest

import loop
from loop.task.spec import read_spec
from tests.tickets import ticket_rows, write_csv


def export(count=36, **columns):
    """Tickets under a help desk's column names."""
    return [
        {"Ticket ID": row["id"], "Opened": f"2026-05-01 10:{n:02}", "Body": row["text"]}
        | {"Queue": row["topic"]}
        | {name: row[source] for name, source in columns.items()}
        for n, row in enumerate(ticket_rows(count))
    ]


def test_columns_and_labels_are_found_with_no_configuration(tmp_path):
    rows = export()
    rows[0]["Queue"] = " Billing "
    out = loop.init(write_csv(tmp_path / "desk.csv", rows), tmp_path / "task")
    spec = read_spec(out)
    assert (spec.text_column, spec.id_column, spec.primary_axis) == ("Body", "Ticket ID", "queue")
    assert loop.check(out).labels == {"billing": 12, "login": 12, "shipping": 12}
    assert "- shipping:" in (out / "prompt.md").read_text()


def test_an_ambiguous_column_lists_the_candidates_and_the_flag(tmp_path):
    data = write_csv(tmp_path / "desk.csv", export(Mood="tone", Copy="text"))
    with pytest.raises(loop.LoopError, match="'Body', 'Copy'; choose with --text"):
        loop.init(data, tmp_path / "task")
    with pytest.raises(loop.LoopError, match="'Queue', 'Mood'; choose with --label"):
        loop.init(data, tmp_path / "task", text="body")
    assert not (tmp_path / "task").exists()
    spec = read_spec(loop.init(data, tmp_path / "task", text="body", label=["mood", "queue"]))
    assert {name: axis.role for name, axis in spec.axes.items()} == {
        "mood": "primary",
        "queue": "tracked",
    }


def test_a_test_file_and_a_prompt_of_the_same_names_are_kept(tmp_path):
    for folder, prefix in (("old", "t"), ("new", "h")):
        (tmp_path / folder).mkdir()
        write_csv(tmp_path / folder / "rows.csv", ticket_rows(15, prefix))
    (prompt := tmp_path / "mine.txt").write_text("My own prompt.")
    files = {"test": tmp_path / "new" / "rows.csv", "prompt": prompt}
    out = loop.init(tmp_path / "old" / "rows.csv", tmp_path / "task", label="topic", **files)
    assert loop.check(out).splits["C"].rows == 15
    assert (out / "prompt.md").read_text() == "My own prompt."


def test_a_first_row_of_data_is_not_taken_for_a_header(tmp_path):
    data = tmp_path / "rows.csv"
    data.write_text("".join(f'"{row["text"]}",{row["topic"]}\n' for row in ticket_rows(36)))
    with pytest.raises(loop.LoopError, match="seems to have no header"):
        loop.init(data, tmp_path / "task")


def test_nothing_is_overwritten(tmp_path):
    data = write_csv(tmp_path / "desk.csv", export())
    (tmp_path / "prompt.md").write_text("mine")
    with pytest.raises(loop.LoopError, match=r"prompt\.md already exists"):
        loop.init(data, tmp_path)
    assert not (tmp_path / "task.toml").exists()
    loop.init(data, tmp_path, prompt=tmp_path / "prompt.md")
    assert (tmp_path / "prompt.md").read_text() == "mine"


def test_labels_are_kept_as_typed(tmp_path):
    names = dict(zip(["billing", "login", "shipping"], ["007", 'a "b"\\c', "=1+1"], strict=True))
    rows = [{"text": row["text"], "label": names[row["topic"]]} for row in ticket_rows(36)]
    out = loop.init(write_csv(tmp_path / "rows.csv", rows), tmp_path / "task")
    assert set(loop.check(out).labels) == set(names.values())


def test_the_label_column_is_the_one_whose_values_the_request_allows(tmp_path):
    rows = [
        {
            "text": f"My {thing} number {n} is broken",
            "shift": "day" if n % 2 else "night",
            "team": thing,
        }
        for n in range(12)
        for thing in ("Desk", "Lamp")
    ]
    schema = {"type": "object", "properties": {"route": {"enum": ["desk", "lamp", "other"]}}}
    body = {
        "system": "Route it.",
        "max_tokens": 50,
        "messages": [{"role": "user", "content": "{{text}}"}],
        "tools": [{"name": "route", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "route"},
    }
    (request := tmp_path / "request.json").write_text(json.dumps(body))
    with pytest.raises(loop.LoopError, match="cannot tell which column holds the label"):
        loop.init(rows, tmp_path / "plain")
    assert loop.check(loop.init(rows, tmp_path / "task", request=request)).axis == "team"
