"""A person's labels are never lost, never asked for again, and never guessed at."""

import shutil

import pytest

import loop
from loop.runlog.reader import read_any_log
from tests.runlog.logs import FROZEN_LOG
from tests.tickets import TASK, make_task, ticket_rows, write_csv

ROWS = ticket_rows(300, "p")
TRUTH = {row["text"]: row["topic"] for row in ticket_rows(320, "p")}


def pool_of(folder, rows):
    return write_csv(folder / "pool.csv", [{"text": row["text"]} for row in rows])


@pytest.fixture
def log(task, better, tmp_path):
    return loop.versus(task, b=better, model="local:words", out=tmp_path / "v.jsonl").log


@pytest.fixture
def draw(log, tmp_path, read_csv):
    def drawn(name, rows=ROWS, **more):
        loop.settle(log, pile=pool_of(tmp_path, rows), out=tmp_path / name, **{"rows": 40} | more)
        return read_csv(tmp_path / name)

    return drawn


@pytest.fixture
def give(log, tmp_path):
    def given(sheet, part=slice(None), to=log, **more):
        rows = [row | {"topic": TRUTH[row["text"]]} if row in sheet[part] else row for row in sheet]
        return loop.settle(to, labels=write_csv(tmp_path / "filled.csv", rows), **more)

    return given


def texts(sheet):
    return {row["text"] for row in sheet}


def test_a_sheet_that_is_gone_is_written_again_and_one_that_is_out_is_not(draw, give, tmp_path):
    first = draw("1.csv")
    (tmp_path / "1.csv").unlink()
    assert draw("2.csv") == first
    assert not texts(draw("3.csv")) & texts(first)
    assert give(first).n == 40


def test_two_people_each_fill_half_of_a_copy(draw, give):
    sheet = draw("1.csv")
    assert [give(sheet, slice(start, None, 2)).n for start in (0, 1)] == [20, 40]


@pytest.mark.parametrize("is_back", [True, False])
def test_a_pool_that_grows_asks_about_no_row_again(draw, give, is_back):
    first = draw("1.csv")
    if is_back:
        give(first)
    second = draw("2.csv", ticket_rows(320, "p"))
    assert len(second) == 40 and not texts(first) & texts(second)
    give(first)
    assert give(second).n == 80


def test_labels_go_to_the_log_and_not_to_its_copy(draw, give, log, tmp_path):
    sheet, own = draw("1.csv"), tmp_path / "v.settle.jsonl"
    for name in ("v.settle copy.jsonl", "a.settle.jsonl", "z.settle.jsonl"):
        shutil.copy(own, tmp_path / name)
    assert give(sheet, slice(20)).log == own
    named = give(sheet, slice(20, None), to=tmp_path / "z.settle.jsonl")
    assert (named.log.name, named.n, named.looks) == ("z.settle.jsonl", 40, 2)


def test_the_options_of_the_draw_may_be_given_again(draw, give):
    options = {"objective": "recall:billing", "margin": 0.05}
    sheet = draw("1.csv", **options)
    assert give(sheet, **options).n == 40
    with pytest.raises(loop.LoopError, match="drawn with another objective"):
        give(sheet, objective="recall:login")


def test_a_repeated_text_is_labelled_once_and_weighted_by_its_count(
    task, better, tmp_path, read_csv
):
    common = {"text": "where is it", "topic": "shipping"}
    truth = TRUTH | {common["text"]: "shipping"}

    def model(prompt, text):
        is_new = prompt == better.read_text()
        is_right = not is_new if text == common["text"] else is_new or "invoice" not in text
        return truth.get(text, "billing") if is_right else "login"

    log = loop.versus(task, b=better, model=model, out=tmp_path / "v.jsonl").log
    pool, sheet = pool_of(tmp_path, ROWS + [common] * 200), tmp_path / "sheet.csv"
    loop.settle(log, pile=pool, rows=20, out=sheet, model=model, objective="accuracy")
    rows = [row | {"topic": truth[row["text"]]} for row in read_csv(sheet)]
    assert [row["text"] for row in rows].count(common["text"]) == 1
    others = [row for row in rows if row["text"] != common["text"]]
    unsure = loop.settle(log, labels=write_csv(tmp_path / "some.csv", others))
    assert unsure.verdict == "no_detectable_change"
    result = loop.settle(log, labels=write_csv(sheet, rows))
    assert (result.verdict, result.delta) == ("worse", pytest.approx((25 - 200) / 500, abs=0.01))
    assert loop.verify(result.log)


@pytest.mark.parametrize(
    ("cells", "labelled"),
    [
        (["billing", ""] * 10, None),
        (["billing", "", "?", ""] * 5, None),
        (["billing", "none"] * 10, 20),
        (["billing", "none", "", "?"] * 5, 10),
        (["billing"] * 12 + [""] * 8, 12),
    ],
)
def test_an_empty_cell_is_refused_where_it_may_mean_no_label(
    better, tmp_path, read_csv, cells, labelled
):
    spec = TASK.replace('role = "primary"', 'role = "primary"\nkind = "multi"')
    task, sheet = make_task(tmp_path / "tags", task=spec), tmp_path / "sheet.csv"
    log = loop.versus(task, b=better, model="local:words", out=tmp_path / "v.jsonl").log
    loop.settle(log, pile=pool_of(tmp_path, ROWS[:60]), rows=20, out=sheet)
    rows = read_csv(sheet)
    assert "none if none applies" in rows[0]["what_to_write"]
    write_csv(sheet, [row | {"topic": cell} for row, cell in zip(rows, cells, strict=True)])
    if labelled:
        assert loop.settle(log, labels=sheet).n == labelled
    else:
        with pytest.raises(loop.LoopError, match="no label applies or that the row was skipped"):
            loop.settle(log, labels=sheet)


def test_the_labels_of_a_format_2_settlement_are_reused(tmp_path):
    stored = shutil.copytree(FROZEN_LOG.parent / "format-2", tmp_path / "stored")
    old = read_any_log(loop.settle(stored / "run.jsonl", labels=stored / "sheet.csv").log)
    pool = [row.fields or {"text": row.text} for row in old.drawn.values()]
    given = {"pile": write_csv(tmp_path / "pool.csv", pool), "out": tmp_path / "new.csv"}
    result = loop.settle(stored / "run.jsonl", **given)
    assert (result.n, result.sheet, result.looks) == (24, None, len(old.interim_analyses) + 1)
