import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop.tables.duplicates import PlainRow, cluster, same_as
from loop.tables.reading import read_table
from loop.tables.writing import write_table
from tests.tickets import ticket_rows

LONG = "My parcel was marked as delivered on Tuesday but nothing came to the door or the mail room"
SHORT = "cannot log in today"
FOOTER = (
    " This message is confidential and meant only for the person addressed. If it reached you by "
    "mistake, please tell the sender at once and delete every copy of it."
)


def prose(seed, length=14):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("ghklmnprstuvwxyz", k=5)) for _ in range(length))


def clusters(*texts):
    return cluster([PlainRow(text) for text in texts])


@pytest.mark.parametrize("text", [LONG, SHORT, "我的包裹还没有到", "посылка так и не пришла"])
@pytest.mark.parametrize(
    "copy",
    [
        "  {}!",
        "RE: Fwd: {}",
        "AW: {}",
        "URGENT: {}",
        "{} (second request)",
        "2026-03-04 09:30 {}",
        "Hi team, {}",
        "回复：{}",
        "[Ticket #48213] Re: {}",
        "{} (ORD-386615)",
        "INC0012345 {}",
        "'@{}",
        "{}_x000D_\n",
        "{}\n\n-- \nKim Lee\nAcme",
        "{}\n\nMit freundlichen Grüßen\nKim",
        "{}. Thanks, Kim",
        "{} Sent from my iPhone",
        "Any news?\n\nOn Monday, Kim wrote:\n> {}\n\nSam",
        "FYI\n---------- Forwarded message ---------\nFrom: Kim\nTo: Sam\n\n{}",
    ],
)
def test_a_copy_is_the_same_row(text, copy):
    assert clusters(text, prose(1), copy.format(text)) == [0, 1, 0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (LONG, LONG.replace("delivered", "delivred")),
        (LONG, f"Hello there, {LONG}, as I said"),
        (f"{LONG} Kim Lee of Acme Ltd", f"{LONG} Sam Park, head of sales"),
        ("Order 12 came broken and I want my money", "Order 57 came broken and I want my money"),
        (
            "我上周二订购的包裹显示已经送达但是门口和收发室都没有找到请帮忙查一下",
            "我上周三订购的包裹显示已经送达但是门口和收发室都没有找到请帮忙查一下",
        ),
    ],
)
def test_a_small_edit_of_a_long_text_is_the_same_row(one, other):
    assert clusters(one, other) == [0, 0]


@pytest.mark.parametrize(
    "texts",
    [
        ("How much does it cost to top up by card?", "How much does it cost to top up by cheque?"),
        (
            "I would recommend this to all friends",
            "I would not recommend this to all friends",
        ),
        ("2 stars from me", "5 stars from me"),
        ("service 👍", "service 👎"),
        ("ok :)", "ok :("),
        ("a question on C++", "a question on C#"),
        ("4711", "4712", "?", "!"),
        ("我想要取消我的信用卡", "我想要激活我的信用卡"),
        tuple(row["text"] for row in ticket_rows(120)),
        tuple(prose(n, 4) + FOOTER for n in range(60)),
        tuple(f"{prose(n, 5)} {prose(1000 + n % 20, 40)}" for n in range(400)),
        tuple(f"Rate this review\n---\n{prose(n, 3)}" for n in range(60)),
        tuple(f"Parcel {1000 + n} is {['late', 'lost'][n % 2]}" for n in range(60)),
    ],
    ids=lambda texts: texts[0][:20],
)
def test_texts_that_differ_in_what_matters_stay_apart(texts):
    assert clusters(*texts) == list(range(len(texts)))


@pytest.mark.parametrize(
    "copies",
    [
        (SHORT, "cannot log in todya"),
        (f"{SHORT}\n\nKim Lee\nAcme Ltd", f"{SHORT}\n\nSam Park\n+1 555 0100"),
        (f"Any news?\n> {SHORT}", f"Still waiting\n> {SHORT}"),
    ],
)
def test_two_copies_of_a_short_text_are_the_same_row(copies):
    assert clusters(*copies, "my parcel came today") == [0, 0, 2]


def test_many_copies_with_a_slip_each_are_one_row():
    sequence = prose(0, 30).split()
    copies = [" ".join([*sequence[:at], "slip", *sequence[at + 1 :]]) for at in range(15)]
    assert clusters(*copies, *map(prose, range(1, 400)))[:16] == [0] * 15 + [15]


def test_a_chain_of_small_edits_makes_no_huge_cluster():
    sequence = prose(0, 400).split()
    found = clusters(*(" ".join(sequence[at : at + 20]) for at in range(300)))
    assert max(map(found.count, found)) <= 30


def test_every_column_must_agree_in_any_order():
    def row(*texts):
        return PlainRow(" ".join(texts), dict(zip("qab", texts, strict=True)))

    passage = prose(0, 200)
    rows = [row(passage, "red", "blue"), row(passage, "red", "green"), row(passage, "Blue", "red")]
    assert cluster(rows) == [0, 1, 0]


def test_a_row_is_known_by_its_text_or_its_group():
    known = [PlainRow(prose(0), group="ann\nbo"), PlainRow(LONG)]
    rows = [PlainRow(f"Re: {LONG}"), PlainRow(prose(1), group="BO"), PlainRow(prose(2), group="cy")]
    assert same_as(rows, known) == [1, 0, None]
    assert same_as(rows, []) == [None] * 3


@given(st.randoms(use_true_random=False))
def test_clusters_ignore_the_order_of_the_rows(rng):
    sequence = prose(0, 60).split()
    texts = [" ".join(sequence[at : at + 16]) for at in range(40)]

    def partition(order):
        found = clusters(*order)
        return {frozenset(t for t, at in zip(order, found, strict=True) if at == x) for x in found}

    assert partition(rng.sample(texts, len(texts))) == partition(texts)


PIECES = st.sampled_from(["'", "=", "+", "-", "@", " ", "\t", "\n", "1", "a", "_x000D_", "\x01"])


@given(
    st.lists(st.lists(PIECES).map("".join).filter(str.strip), min_size=1, max_size=4),
    st.sampled_from([".csv", ".tsv", ".jsonl", ".json", ".xlsx"]),
)
def test_our_own_files_read_back_as_the_same_rows(tmp_path_factory, texts, suffix):
    path = tmp_path_factory.mktemp("own") / f"rows{suffix}"
    write_table(path, ["text", "label"], [[text, "+1"] for text in texts])
    rows = read_table(path, ["text"]).rows
    assert [cells for _, cells in rows] == [[text.strip(), "+1"] for text in texts]


@pytest.mark.parametrize(
    "copies",
    [
        ("cannot reset my password today", "cannto reset my pasword today"),
        ("cannot reset my password today", "cannot reset mypassword tody"),
        ("cannot rest my pasword today", "canot reset my password todya"),
        ("teh card was declnied at teh shop", "the card was declined at the shop"),
        ("посылка так и не пришла вчера", "посылак так и не пришла вчра"),
        ("我的包裹显示已经送达但是没有找到", "我的包果显示已经送达但是没有找道"),
    ],
)
def test_copies_of_a_short_text_with_several_slips_are_the_same_row(copies):
    assert clusters(*copies, "my parcel came today") == [0, 0, 2]


def test_a_prefix_or_a_serial_code_is_no_slip():
    texts = ["please lock my travel card", "please unlock my travel card"]
    texts += [f"question number {n % 4} about plan aa{chr(97 + n)}" for n in range(12)]
    assert clusters(*texts) == list(range(len(texts)))
