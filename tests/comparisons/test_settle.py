import csv
import json

import pytest

import loop
from tests.tickets import ticket_rows, write_csv

ROWS = ticket_rows(600, "p")
TRUTH = {row["text"]: row["topic"] for row in ROWS}


@pytest.fixture
def pile(tmp_path):
    return write_csv(tmp_path / "pile.csv", [{"text": row["text"]} for row in ROWS])


@pytest.fixture
def log(task, better, tmp_path):
    return loop.versus(task, b=better, model="local:words", out=tmp_path / "v.jsonl").log


@pytest.fixture
def fill(read_csv):
    def filled(sheet, most=None):
        rows = read_csv(sheet)
        for row in rows[:most]:
            row["topic"] = TRUTH[row["text"]]
        return write_csv(sheet.with_stem("filled"), rows)

    return filled


def test_a_blind_sheet_of_mostly_disagreements_settles_it(log, pile, fill, read_csv, tmp_path):
    before, sheet = log.read_bytes(), tmp_path / "sheet.csv"
    drawn = loop.settle(log, pile=pile, rows=60, out=sheet, objective="accuracy")
    rows = read_csv(sheet)
    assert (drawn.verdict, len(rows), [*rows[0]]) == (None, 60, ["sheet_row", "text", "topic"])
    assert not any(row["topic"] for row in rows)
    assert drawn.differ.rows < 0.55 * drawn.pile_rows
    assert drawn.differ.drawn > 50
    result = loop.settle(log, labels=fill(sheet))
    assert (result.verdict, result.n, result.delta) == (
        "improved",
        60,
        pytest.approx(0.5, abs=0.02),
    )
    assert result.interval[0] < 0.5 < result.interval[1]
    assert loop.verify(result.log)
    assert loop.report(result.log).to_dict() == result.to_dict()
    assert log.read_bytes() == before
    assert loop.rerun(result.log, rows=20).agreed == 20
    result.log.write_text(result.log.read_text().replace('"alpha":0.035', '"alpha":0.05'))
    assert loop.verify(result.log).mismatch.field == "alpha"


def test_a_sheet_survives_a_spreadsheet(log, pile, fill, read_csv, tmp_path):
    loop.settle(log, pile=pile, rows=40, out=tmp_path / "sheet.csv")
    clean = fill(tmp_path / "sheet.csv", 25)
    first = loop.settle(log, labels=clean)
    rows = sorted(read_csv(clean), key=lambda row: row["text"])
    with (saved := tmp_path / "saved.csv").open("w", encoding="utf-16", newline="") as file:
        cells = ([f" {row['topic'].upper()}", "seen", row["text"]] for row in rows)
        csv.writer(file, delimiter=";").writerows([["Topic", "comment", "Text"], *cells])
    assert (first.n, first.looks) == (25, 1)
    assert loop.settle(log, labels=saved).to_dict() == first.to_dict()
    with pytest.raises(loop.LoopError, match="row 2: 'bills' is not a label"):
        loop.settle(log, labels=write_csv(saved, [rows[0] | {"topic": "bills"}]))


def test_every_further_look_is_stricter(log, pile, fill, tmp_path):
    results = []
    for number, objective in enumerate([None, None, "recall:login"]):
        sheet = tmp_path / f"{number}.csv"
        loop.settle(log, pile=pile, rows=30, out=sheet, objective=objective)
        results.append(loop.settle(log, labels=fill(sheet)))
    assert [(r.n, r.looks) for r in results[:2]] == [(30, 1), (60, 2)]
    assert (results[2].n > 30, results[2].looks) == (True, 3)
    assert [r.confidence for r in results] == pytest.approx([0.965, 0.9925, 0.9975])
    assert results[2].log.name == "v.settle-2.jsonl"


def test_a_judge_alone_gives_no_verdict_and_its_bias_is_corrected(
    log, pile, fill, read_csv, tmp_path
):
    sheet = tmp_path / "sheet.csv"
    drawn = loop.settle(log, pile=pile, rows=60, out=sheet, judge=lambda prompt, text: "billing")
    assert drawn.verdict is None
    with pytest.raises(loop.LoopError, match="a judge's labels alone"):
        loop.settle(log, labels=sheet)
    result = loop.settle(log, labels=fill(sheet))
    truly_billing = sum(row["topic"] == "billing" for row in read_csv(sheet.with_stem("filled")))
    assert (result.verdict, result.judge.agreed) == ("improved", truly_billing)
    assert "model-labelled" in result.text


def test_a_run_is_settled_within_its_budget_on_rows_it_never_saw(paid_log, api, cli, tmp_path):
    pile = write_csv(tmp_path / "pile.csv", ticket_rows(5) + ROWS[:40] + ROWS[:2])
    draw = "settle", paid_log, "--pile", pile, "--rows", 10, "--out", "sheet.xlsx", "--json"
    with pytest.raises(loop.LoopError, match="token budget"):
        loop.settle(paid_log, pile=pile, out=tmp_path / "sheet.csv", token_budget=500)
    assert not api.calls
    done = cli(*draw)
    assert (json.loads(done.stdout)["pile_rows"], len(api.calls)) == (42, 80)
    assert "Forecast" in done.stderr
    assert "left out 5 rows that a prompt was tuned on" in done.stderr


def test_a_run_without_a_verdict_names_the_next_command(tickets, tmp_path):
    log = loop.run(tickets, model="local:words", max_iterations=0, out=tmp_path / "r.jsonl")
    assert "Next: loop run --from" in loop.report(log).text
    with pytest.raises(loop.LoopError, match="nothing is left to settle"):
        loop.settle(log, pile=tickets / "test.csv", out=tmp_path / "sheet.csv")


def test_an_open_verdict_names_settle_and_then_shows_it(tickets, api, fill, tmp_path):
    log = loop.run(tickets, model="anthropic", max_iterations=2, out=tmp_path / "r.jsonl")
    assert loop.ask(log).verdict == "no_detectable_change"
    assert f"Next: {loop.ask(log).next_command}" in loop.report(log).text
    assert loop.ask(log).next_command.startswith(f"loop settle {log} --pile")
    pile = write_csv(tmp_path / "pile.csv", ROWS[:96])
    loop.settle(log, pile=pile, rows=60, out=tmp_path / "sheet.csv")
    assert "--labels" in loop.ask(log).next_command
    settled = loop.settle(log, labels=fill(tmp_path / "sheet.csv"))
    assert "the winner is better than the baseline" in settled.headline
    for shown in (loop.ask(log), loop.report(log)):
        assert (shown.next_command, shown.follow_ups[0].verdict) == (None, "improved")
        assert settled.headline in shown.notes[0]
    settled.log.write_text(settled.log.read_text().replace('"alpha":0.035', '"alpha":0.05'))
    assert loop.report(log).follow_ups == []
