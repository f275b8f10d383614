import json

import pytest

from loop.reports.summary import report
from loop.runlog.reader import read_log
from tests.runlog.logs import records_of, rows, save, write_run


@pytest.fixture
def table():
    return rows(6)


@pytest.fixture
def audited(tmp_path, table):
    def run(request, **edit):
        step = {"proposer_request": request} | edit
        path = write_run(tmp_path / "run.jsonl", {"B": [0]}, step, table=table)
        return report(read_log(path)).audit

    return run


@pytest.mark.parametrize("quote", [str, str.upper, json.dumps, lambda text: text[:-8]])
def test_held_out_text_in_a_request_is_a_leak(audited, table, quote):
    table["C"][1]["text"] = table["C"][1]["text"].replace("w6 ", "w6\n")
    audit = audited(f"Failures:\n{table['A'][0]['text']}\n{quote(table['C'][1]['text'])}")
    assert [(leak.split, leak.id, leak.line) for leak in audit.leaks] == [("C", "C1", 3)]


@pytest.mark.parametrize("text", ["ZEBRA77", "Where is my card?", "我的卡在哪里"])
def test_a_short_row_quoted_alone_is_a_leak(audited, table, text):
    table["B"][2]["text"] = text
    assert [leak.id for leak in audited(f'1. "{text}" was wrong').leaks] == ["B2"]


def test_a_short_row_inside_a_row_of_a_is_no_leak(audited, table):
    table["A"][0]["text"] = "Please tell me: where is my card? It has been weeks."
    table["C"][0]["text"] = "Where is my card?"
    audit = audited(f"1. {table['A'][0]['text']}")
    assert not audit.leaks and [seen.id for seen in audit.coincidences] == ["C0"]


def test_a_short_row_in_the_wording_of_a_prompt_or_request_is_no_leak(audited, table):
    table["C"][0]["text"], table["C"][1]["text"] = "name the animal", "revise"
    audit = audited("Please revise this:\nName the animal.")
    assert not audit.leaks and len(audit.coincidences) == 2


@pytest.mark.parametrize("line", [3, 4])
def test_the_requests_of_rejected_proposals_are_searched(tmp_path, table, line):
    records = records_of(path := write_run(tmp_path / "run.jsonl", {}, {}, table=table))
    rejection = {"reason": "no", "stage": "guard", "proposer_request": table["B"][0]["text"]}
    records[line - 1]["rejected_proposals"] = [rejection]
    audit = report(read_log(save(path, records))).audit
    assert [(leak.line, leak.field) for leak in audit.leaks] == [
        (line, "rejected_proposals.0.proposer_request")
    ]
    assert audit.requests_missing == 1


def test_duplicates_and_copies(audited, table):
    table["B"][1]["text"] = f" {table['A'][1]['text'].upper()}"
    table["C"][2]["text"] = f"{table['B'][2]['text']} indeed"
    audit = audited("Nothing.", prompt=f"For example: {table['A'][3]['text']}")
    assert [(d.id, d.other_id, d.exact) for d in audit.duplicates] == [
        ("B1", "A1", True),
        ("C2", "B2", False),
    ]
    assert [(copy.id, copy.iteration, copy.in_best) for copy in audit.copies] == [("A3", 1, True)]
