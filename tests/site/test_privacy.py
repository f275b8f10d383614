import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from loop.errors import LoopError
from loop.evals.gate import load_run
from loop.outputs import move_file
from loop.runlog.reader import read_log
from site_builder.privacy.runs import ALLOWED, is_public
from tests.runlog.logs import EVAL_RUN, FROZEN_LOG, prompt_loop, records_of, rows, save, write_run
from tests.site.runs import branching_run, everything_in, files_in, text_of

OLD_LOG = Path(__file__).parents[1] / "fixtures" / "embedding-run-2.jsonl"


def made_public(path):
    records = records_of(path)
    records[0]["public"] = True
    return save(path, records)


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


def test_only_rows_leaves_a_text_name_or_id_anywhere(tmp_path, private_log, build):
    sources = private_log, save(tmp_path / "old.jsonl", prompt_loop()), EVAL_RUN
    secrets = r"(?i)[ABC]\d+w\d|ingrid|oyelaran|ticket-[ac]|purrs all|slow.dashboard|very slow"
    options = {"base_url": "https://example.com"}
    assert build(*sources, **options).published_rows == 120 + 1 + 6
    assert len(set(re.findall(secrets, everything_in(tmp_path / "public")))) > 120
    for no_rows in (None, True):
        assert build(*sources, no_rows=no_rows, **options).published_rows == 0
        private = everything_in(tmp_path / "public")
        assert not re.findall(secrets, private)
        assert ("Such as [row text]" in private) == ("Cats purr" in private) == bool(no_rows)


def test_the_default_page_of_a_private_task_has_its_numbers_and_says_how_to_show_more(
    tmp_path, build
):
    site = build(branching_run(tmp_path / "pets.jsonl"), no_rows=None)
    assert (site.privacy, site.private_tasks) == ({"pets": "no-prompts"}, ["pets"])
    assert not re.search("purrs|climb|Because|Dogs", everything_in(tmp_path / "public"))
    page = site.pages[0]
    assert re.search("private.*--no-rows.*--rows", text_of(page, ".opening .private"))
    assert "6 fixed" in text_of(page, "#iteration-1") and "cat" in text_of(page, "#picture")


def test_an_old_log_is_public_only_if_its_rows_are_a_bundled_tasks():
    metadata = read_log(OLD_LOG).metadata
    bundled = [row for split in metadata.rows.values() for row in split]
    assert is_public(metadata, bundled[::-1]) and is_public(metadata, metadata.rows["C"])
    for change in ({"text": "My own"}, {"notes": "My own"}):
        assert not is_public(metadata, [bundled[0].model_copy(update=change), *bundled[1:]])
    assert not is_public(metadata.model_copy(update={"format_version": 3}), bundled)


def test_a_field_is_private_until_it_is_listed(private_log, build, monkeypatch):
    listed = ALLOWED[type(read_log(private_log).metadata)]
    assert "timestamp" in text_of(build(private_log, no_rows=True).pages[0], "#check")
    monkeypatch.setitem(listed, "shown", listed["shown"].replace("timestamp", ""))
    assert "timestamp" not in text_of(build(private_log, no_rows=True).pages[0], "#check")


@pytest.mark.parametrize("has_its_run", [True, False])
def test_what_a_proposer_wrote_is_masked_on_every_page(tmp_path, build, monkeypatch, has_its_run):
    table = rows()
    table["A"][0]["text"] = "hi, ingrid oyelaran here about policy PX-99812"
    start = "- cat: purrs in Ankara\n- dog: barks"
    winner = f"{start}\n  like ingrid oyelaran with 99812"
    steps = {"B": [0]}, {"prompt": winner}
    first = write_run(tmp_path / "first.jsonl", *steps, table=table, start_prompt=start)
    records = records_of(write_run(tmp_path / "next.jsonl", {}, table=table, start_prompt=winner))
    records[0]["ancestors"] = [{"log": "gone.jsonl", "best_iteration": 1, "prompts_scored_on_c": 2}]
    exported = replace(load_run(EVAL_RUN), regression=None, template=winner)
    monkeypatch.setattr("site_builder.pages.eval.load_run", lambda _: exported)
    sources = [EVAL_RUN, save(tmp_path / "next.jsonl", records), *([first] if has_its_run else [])]
    site = build(*sources, no_rows=True)
    assert not re.search("ingrid|oyelaran|99812", everything_in(tmp_path / "public"))
    for page in site.pages[2:]:
        shown = text_of(page, "#prompt, #winner")
        assert "- dog: barks" in shown and "like [row text] with [row text]" in shown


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


def test_a_site_remembers_only_a_choice_that_shows_less(tmp_path, build):
    sources = (
        made_public(write_run(tmp_path / "open.jsonl", {})),
        write_run(tmp_path / "own.jsonl", {}),
    )

    def levels(no_rows=None, **options):
        return tuple(build(*sources, no_rows=no_rows, **options).privacy.values())

    assert levels(no_rows=False) == ("public", "public")
    assert levels() == ("public", "no-prompts")
    assert levels(no_rows=True) == ("no-rows", "no-rows")
    assert levels() == ("no-rows", "no-prompts")
    assert levels(no_prompts=True) == levels(no_rows=True) == ("no-prompts", "no-prompts")
    assert levels(no_prompts=False) == ("no-rows", "no-rows")
    with pytest.raises(LoopError, match="--rows"):
        levels(no_rows=False, no_prompts=True)


def test_no_draft_is_ever_inside_the_published_folder(tmp_path, build, monkeypatch):
    out, seen = tmp_path / "public", set()
    (left := out / ".loop-site-k1lled00").mkdir(parents=True)
    (left / "page.html").write_text("A row, from a build of the last release.")

    def watching(draft, path):
        seen.update(files_in(out))
        move_file(draft, path)

    monkeypatch.setattr("site_builder.publishing.move_file", watching)
    build(FROZEN_LOG)
    assert seen == files_in(out).keys() and not left.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["public"]


def test_the_build_lists_what_it_cannot_vouch_for_and_can_leave_prompts_out(tmp_path, build):
    log = branching_run(tmp_path / "pets.jsonl")
    records = records_of(log)
    records[2]["agent_rationale"] = "It can come."
    doubts = build(save(log, records), no_rows=True).unvouched
    assert "--no-prompts" in doubts[1] and doubts[2].endswith("rows hold too: come")
    assert len(build(log, no_prompts=True).unvouched) == 1


def test_going_private_names_each_old_page_that_it_may_not_remove(tmp_path, runs, build):
    gone = write_run(runs / "gone.jsonl", {})
    *_, edited, page = build(runs).pages
    copy = shutil.copy(page, tmp_path / "public" / "backup.html")
    edited.write_text("My own words, and a row.")
    gone.unlink()
    build(runs)
    errors = build(runs, no_rows=None).errors
    assert [error.split()[0] for error in errors] == [str(copy), str(edited)]
    for path in (copy, edited):
        path.unlink()
    assert not build(runs, no_rows=None).errors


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
    ("name", "text"),
    [
        ("runs/pets.jsonl", "oops\noops\n"),
        ("runs/pets.jsonl", ""),
        ("runs/pets.writeup.md", "{{ nothing }}"),
        ("site.toml", "out = 'site'\ncss = 'gone.css'"),
        ("site.toml", "titel = 'x'\nout = 'site'"),
        ("site.toml", "title = \nout = 'site'"),
    ],
)
def test_a_private_build_that_fails_still_removes_the_rows(
    tmp_path, build, monkeypatch, name, text
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("site_builder.pages.page._LOG_SHARE", 1000)
    branching_run(tmp_path / "runs" / "pets.jsonl")
    Path("site.toml").write_text("out = 'site'")
    build(out=None)
    assert "A0w1" in everything_in(tmp_path / "site")
    Path(name).write_text(text)
    with pytest.raises(LoopError, match="Removed 4 files from site"):
        build(out=None, no_rows=None)
    assert not re.search("A0w1|purrs|Cats climb", everything_in(tmp_path / "site"))


def test_a_crash_removes_the_rows_too_and_an_error_leads_with_a_page_that_stays(
    tmp_path, build, monkeypatch
):
    own = branching_run(tmp_path / "pets.jsonl")
    _, _, public, private = build(made_public(write_run(tmp_path / "open.jsonl", {})), own).pages
    copy = shutil.copy(private, tmp_path / "public" / "copy.html")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("site_builder.building.read_page", lambda *_: 1 / 0)
        build(own, no_rows=None)
    assert public.exists() and not private.exists()
    with pytest.raises(LoopError, match=f"^{re.escape(str(copy))} is from an earlier build"):
        build(tmp_path / "gone.jsonl", no_rows=None)
