import pytest

from loop.runlog.fingerprints import fingerprints, recognized, without_texts
from loop.runlog.setup import SeenRow, TunedOn
from loop.tables.duplicates import PlainRow
from tests.tables.test_same_row import FOOTER, LONG, SHORT, prose
from tests.tickets import ticket_rows

OTHERS = [PlainRow(prose(n, 3 + n % 12)) for n in range(60)]


@pytest.mark.parametrize(
    "text", [LONG, SHORT, "我的包裹还没有到请帮忙查一下", "посылка так и не пришла"]
)
@pytest.mark.parametrize(
    "copy",
    [
        "RE: Fwd: {}!",
        "{} (second request)",
        "[Ticket #48213] {}",
        "{}\n\nMit freundlichen Grüßen\nKim",
        "Any news?\n\nOn Monday, Kim wrote:\n> {}\n\nSam",
    ],
)
def test_a_fingerprint_finds_a_copy_either_way_round(text, copy):
    for known, new in ((text, copy.format(text)), (copy.format(text), text)):
        stored = fingerprints([PlainRow(known), *OTHERS])
        assert recognized([PlainRow(new), PlainRow(prose(99))], stored) == [True, False]


@pytest.mark.parametrize(
    ("known", "new"),
    [
        (LONG, LONG.replace("Tuesday", "Friday")),
        (LONG, f"Hello there, {LONG}, as I said"),
        ("please cancel my yearly subscription", "plese cancel my yearly subscirption"),
    ],
)
def test_a_fingerprint_finds_an_edited_copy(known, new):
    assert recognized([PlainRow(new)], fingerprints([PlainRow(known), *OTHERS])) == [True]


@pytest.mark.parametrize(
    "texts",
    [
        [row["text"] for row in ticket_rows(120)],
        [prose(n, 4) + FOOTER for n in range(60)],
        [f"Parcel {1000 + n} is {['late', 'lost'][n % 2]}" for n in range(60)],
    ],
    ids=["serial codes", "a footer", "a form"],
)
def test_shared_wording_is_no_copy(texts):
    rows = [*map(PlainRow, texts)]
    assert not any(recognized(rows[::2], fingerprints(rows[1::2])))


def test_every_column_must_agree_unless_the_group_does():
    def row(*texts, group=None):
        return PlainRow(" ".join(texts), dict(zip("qa", texts, strict=True)), group)

    stored = fingerprints([row(LONG, "red", group="ann@example.com")])
    rows = [row("Red", LONG), row(LONG, "green"), row("new", "row", group="Ann@example.com")]
    assert recognized(rows, stored) == [True, False, True]
    assert "ann" not in stored[0].model_dump_json()


def test_a_row_that_was_held_out_is_never_taken_for_a_copy():
    seen = TunedOn(rows=[SeenRow(text="how do I turn on the alerts")])
    near = [PlainRow("how do I turn off the alerts")]
    assert recognized(near, without_texts(seen).fingerprints) == [True]
    assert recognized(near, without_texts(seen, near).fingerprints) == [False]
