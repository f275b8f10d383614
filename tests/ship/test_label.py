import json

import pytest

import loop
from loop.inference.model_changes import PROBED_ROWS
from loop.tables.reading import read_table
from tests.fake_api import Fails
from tests.tickets import ticket_rows, write_csv


def pile_of(path, size):
    return write_csv(path, [{"id": r["id"], "text": r["text"]} for r in ticket_rows(size, "p")])


def test_columns_and_order_are_kept_and_no_formula_is_written(run_log, tmp_path, read_csv):
    rows = [
        {"amount": "-5.5", "text": " parcel\r\nlate ", "topic": "mine", "note": "=1+1"},
        {"amount": "007", "text": "", "topic": "", "note": "@x"},
        {"amount": "-2+3", "text": "=password()", "topic": "", "note": "é"},
    ]
    result = loop.label(write_csv(tmp_path / "pile.csv", rows), run_log, tmp_path / "out.csv")
    assert [list(row.values())[:5] for row in read_csv(result.out)] == [
        ["-5.5", " parcel\r\nlate ", "mine", "'=1+1", "shipping"],
        ["007", "", "", "'@x", ""],
        ["'-2+3", "'=password()", "", "é", "login"],
    ]
    assert result.columns == {"topic": "topic_predicted", "tone": "tone"}
    assert (result.rows, result.blank) == (3, 1)


@pytest.mark.parametrize("suffix", [".tsv", ".jsonl", ".json", ".xlsx"])
def test_each_format_reads_back(run_log, tmp_path, suffix):
    pile = tmp_path / "pile.jsonl"
    pile.write_text('{"n": 1.50, "text": "an invoice"}\n{"n": [1], "text": "my password"}\n')
    out = loop.label(pile, run_log, tmp_path / f"out{suffix}").out
    table = read_table(out, ["text"])
    assert table.header[:5] == ["n", "text", "topic", "tone", "topic_confidence"]
    assert [cells[2] for _, cells in table.rows] == ["billing", "login"]
    if suffix == ".json":
        assert [row["n"] for row in json.loads(out.read_text())] == [1.5, [1]]


def test_a_cut_leaves_no_file_and_nothing_is_paid_twice(paid_log, api, tmp_path, read_csv):
    pile, out = pile_of(tmp_path / "pile.csv", 40), tmp_path / "out.csv"
    with pytest.raises(loop.LoopError, match="cost budget"):
        loop.label(pile, paid_log, out, cost_budget=0.0001)
    assert not api.calls
    api.script = lambda call: Fails(500) if len(api.calls) > 25 else None
    with pytest.raises(loop.LoopError):
        loop.label(pile, paid_log, out, retries=0)
    assert not list(tmp_path.glob("*out*"))
    api.script, api.calls, events = lambda call: None, [], []
    loop.label(pile, paid_log, out, on_event=events.append)
    planned = next(event for event in events if event.kind == "planned")
    assert len(api.calls) == 15 + PROBED_ROWS == planned.data["estimate"].calls
    assert {call.system for call in api.calls} == {loop.export(paid_log)}
    assert sum(event.data.get("steps", 0) for event in events) == len(read_csv(out)) == 40


def test_batches(paid_log, api, tmp_path):
    result = loop.label(pile_of(tmp_path / "p.csv", 30), paid_log, tmp_path / "o.csv", batch=True)
    assert (len(api.batches), sum(result.counts.values())) == (1, 30)


def test_a_function_that_broke_off_is_not_asked_again(run_log, tmp_path):
    asked = []

    def own(prompt, text):
        asked.append(text)
        if len(asked) == 600:
            raise KeyboardInterrupt
        return "login"

    given = pile_of(tmp_path / "p.csv", 700), run_log, tmp_path / "o.csv"
    with pytest.raises(KeyboardInterrupt):
        loop.label(*given, model=own, on_event=lambda _: None)
    assert loop.label(*given, model=own, on_event=lambda _: None).counts == {"login": 700}
    assert len(asked) == 701 + PROBED_ROWS


def test_a_fault_late_in_the_pile_costs_nothing(paid_log, api, tmp_path):
    pile = pile_of(tmp_path / "pile.csv", 900)
    with pile.open("a") as file:
        file.write("one,cell,too many\n")
    with pytest.raises(loop.LoopError, match="row 902"):
        loop.label(pile, paid_log, tmp_path / "out.csv")
    with pytest.raises(loop.LoopError, match="already exists"):
        loop.label(pile, paid_log, pile)
    assert not api.calls
