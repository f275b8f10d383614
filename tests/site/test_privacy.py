import re
import shutil
from dataclasses import replace

import pytest

from loop.errors import LoopError
from loop.guard.evals.reports.page import load_run
from loop.present.report import report
from loop.runlog.reader import read_log
from site_builder.privacy.levels import Privacy
from site_builder.privacy.runs import ALLOWED, PrivateRun
from site_builder.privacy.scrubber import Scrubber
from tests.runlog.logs import EVAL_RUN, FROZEN_LOG, prompt_loop, records_of, rows, save, write_run
from tests.site.runs import branching_run, everything_in, text_of


@pytest.fixture
def private_log(tmp_path):
    """Every field that holds words quotes a row, names its customer or gives its id."""
    table = rows()
    table["A"][0] |= {"id": "ticket-a", "text": "Ingrid Oyelaran says that the parcel is late"}
    table["C"][1] |= {"id": "ticket-c", "text": table["B"][1]["text"]}
    a, b = table["A"][1]["text"], table["B"][0]["text"]
    edit = {"prompt": f"Such as {a}", "rationale": "See ticket-a, where oyelaran waits."}
    edit |= {"edit_summary": "Ingrid's case", "proposer_request": b, "failures_read": ["ticket-a"]}
    path = write_run(tmp_path / "private.jsonl", {"A": [0, 1], "B": [0]}, edit, table=table)
    records = records_of(path)
    records[0] |= {"notices": [f"Repeated: {b}"], "test_note": b}
    rejection = {"stage": "guard", "reason": f"copies {a}", "prompt": a, "proposer_request": a}
    records[2]["rejected_proposals"] = records[3]["rejected_proposals"] = [rejection]
    records[3]["stop_detail"] = a
    return save(path, records)


def test_no_rows_leaves_no_text_name_or_id_anywhere(tmp_path, private_log, build):
    sources = private_log, save(tmp_path / "old.jsonl", prompt_loop()), EVAL_RUN
    secrets = r"(?i)[ABC]\d+w\d|ingrid|oyelaran|ticket-[ac]|purrs all|slow.dashboard|very slow"
    assert build(*sources).published_rows == 120 + 1 + 6
    assert len(set(re.findall(secrets, everything_in(tmp_path / "public")))) > 120
    assert build(*sources, no_rows=True).published_rows == 0
    private = everything_in(tmp_path / "public")
    assert not re.findall(secrets, private) and "Such as [row text]" in private


def test_a_field_is_private_until_it_is_listed(private_log, monkeypatch):
    log = read_log(private_log)
    listed = ALLOWED[type(log.metadata)]
    assert PrivateRun(log, Privacy.NO_ROWS).log.metadata.timestamp
    monkeypatch.setitem(listed, "shown", listed["shown"].replace("timestamp", ""))
    assert PrivateRun(log, Privacy.NO_ROWS).log.metadata.timestamp is None


def test_the_private_copy_gives_the_same_numbers():
    log = read_log(FROZEN_LOG)
    whole, private = report(log), report(PrivateRun(log, Privacy.NO_PROMPTS).log)
    for name in ("headline", "delta", "interval", "splits", "guardrails", "tracked"):
        assert getattr(private, name) == getattr(whole, name)


def test_an_eval_page_hides_addresses_in_ids_and_in_the_prompt(tmp_path, build, monkeypatch):
    run = load_run(EVAL_RUN)
    case = replace(run.cases[0], case_id="ada@example.com", inputs={"from": {"at": "9 Elm Close"}})
    template = "Mail from ada@example.com or Elm Close is billing."
    changed = replace(run, cases=[case], regression=None, template=template)
    monkeypatch.setattr("site_builder.pages.eval.load_run", lambda _: changed)
    build(EVAL_RUN, no_rows=True)
    private = everything_in(tmp_path / "public")
    assert "Mail from [row text] or [row text] is billing." in private
    assert "example.com" not in private and "Elm" not in private


def test_a_private_site_stays_private_until_the_user_says_otherwise(runs, build):
    def privacy(**options):
        site = build(runs, **options)
        return site.no_rows, site.no_prompts

    assert privacy(no_prompts=True) == privacy() == privacy(no_rows=True) == (True, True)
    assert privacy(no_prompts=False) == (True, False)
    assert privacy() == (True, False)
    assert privacy(no_rows=False) == privacy() == (False, False)
    with pytest.raises(LoopError, match="--rows"):
        privacy(no_rows=False, no_prompts=True)


def test_the_build_lists_what_it_cannot_vouch_for_and_can_leave_prompts_out(tmp_path, build):
    log = branching_run(tmp_path / "pets.jsonl")
    records = records_of(log)
    records[2]["agent_rationale"] = "Ask a vet."
    doubts = build(save(log, records), no_rows=True).unvouched
    assert "--no-prompts" in doubts[1] and doubts[2].endswith("rows hold too: vet")
    assert len(build(log, no_prompts=True).unvouched) == 1
    assert not re.search("purrs|climb|Ask a vet|Dogs", everything_in(tmp_path / "public"))


def test_going_private_names_each_old_page_that_it_may_not_remove(tmp_path, runs, build):
    gone = write_run(runs / "gone.jsonl", {})
    *_, edited, page = build(runs).pages
    copy = shutil.copy(page, tmp_path / "public" / "backup.html")
    edited.write_text("My own words, and a row.")
    gone.unlink()
    build(runs)
    errors = build(runs, no_rows=True).errors
    assert [error.split()[0] for error in errors] == [str(copy), str(edited)]
    for path in (copy, edited):
        path.unlink()
    assert not build(runs).errors


def test_a_row_of_one_word_leaves_the_pages_own_wording_alone(tmp_path, build):
    table = rows()
    for row, word in zip(table["A"], ("model", "the", "edit", "Zanzibar"), strict=False):
        row["text"] = word
    note = "The classifier is an embedding model."
    steps = {"B": [0]}, {"prompt": "Name the animal. Like zanzibar."}
    log = write_run(tmp_path / "run.jsonl", *steps, table=table, model_note=note)
    page = build(log, no_rows=True).pages[0]
    assert note in text_of(page) and "[row text]" not in text_of(page, ".opening, #evidence")
    assert text_of(page, ".origins").endswith("Like [row text].")


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("See MY LANDLORD  Bob Smith never paid.", "See [row text]."),
        ("It said 'never paid' twice", "It said '[row text]' twice"),
        ("Smith's case, and bob", "[row text] case, and [row text]"),
        ("Mail bob@example.com on GB29-1234.", "Mail [row text] on [row text]."),
        ("As for priya nair, or Priya", "As for [row text], or [row text]"),
        ("Call 7946 or see acme.example/u", "Call [row text] or see [row text]"),
        ("Row t-17 and 3 others", "Row [row text] and 3 others"),
        ("Like: card lost!", "Like: [row text]!"),
        ("A refund never comes for my landlord", "A refund never comes for my landlord"),
    ],
)
def test_what_the_scrubber_hides(text, scrubbed):
    texts = [
        "My landlord Bob Smith never paid GB29-1234, says bob@example.com",
        "hi this is priya nair on 020 7946 0958 from acme.example/u",
        "Card lost",
        "Refund",
    ]
    assert Scrubber(texts, ids=["t-17", "3"], labels=["refund"]).prose(text) == scrubbed
