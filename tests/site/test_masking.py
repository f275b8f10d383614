import pytest

from site_builder.privacy.scrubber import Scrubber, SourceText

TEXTS = [
    "My landlord Bob Smith never paid GB29-1234, says bob@example.com",
    "hi this is priya nair on 020 7946 0958 from acme.example/u",
    "Card lost",
    "Refund",
    "Where is ORD386615? José Núñez, Kenya",
    "I spoke to Will Power about a charge on my card",
    *(f"mark baker of 12 high street again, ticket {n}" for n in range(9)),
]
START = "Sort them.\n- refund: a charge on my card; money back from Kenya or Japan"


def masked(text, texts=TEXTS, **source):
    known = {"proposed": [text], "has_tuned_rows": True} | source
    return Scrubber([SourceText(texts, ["t-17", "3"], ["refund"], START, **known)]).prose(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See MY LANDLORD  Bob Smith never paid.", "See [row text]."),
        ("It said 'never paid' twice", "It said '[row text]' twice"),
        ("Smith's case, and bob", "[row text] case, and [row text]"),
        ("Mail bob@example.com on GB29-1234.", "Mail [row text] on [row text]."),
        ("As for priya nair, or Priya", "As for [row text], or [row text]"),
        ("Call 79460958 or see acme.example/u", "Call [row text] or see [row text]"),
        ("Row t-17 and 3 others", "Row [row text] and 3 others"),
        ("Like: card lost!", "Like: [row text]!"),
        (
            "order 386615 of jose, or the nunezes",
            "order [row text] of [row text], or the [row text]",
        ),
        ("as baker did, at 12 high street", "as [row text] did, at [row text]"),
        ("Ask Power or PriyaNair", "Ask [row text] or [row text]"),
        ("A refund never comes for my landlord", None),
        ("Zeugma is in no row, nor is 4711", None),
        (START, "Sort them.\n- refund: [row text]; money back from [row text] or [row text]"),
    ],
)
def test_what_is_masked(text, expected):
    assert masked(text) == (expected or text)


@pytest.mark.parametrize(
    ("row", "mention"),
    [
        ("김민수는 환불을 원합니다", "김민수가"),
        ("أنا محمد الخطيب", "ومحمد"),
        ("שמי דנה לוי", "לדנה"),
        ("我是王小明", "王小明"),
        ("김민수는 환불을 원합니다", "minsu"),
    ],
)
def test_a_name_without_capitals_is_masked_in_any_form(row, mention):
    assert masked(f"Such as {mention} asks", [row]) == "Such as [row text] asks"


def test_without_the_rows_that_were_read_only_ordinary_words_stay():
    text = "Charges like zofia's, or Long ones over 4711, are refund cases"
    expected = "Charges like [row text], or [row text] ones over [row text], are refund cases"
    assert masked(text, has_tuned_rows=False) == expected


def test_every_row_word_that_stays_is_listed():
    words = ["able", "broken", "charge", "deposit", "early", "fraud"]
    words += [f"{word}s" for word in words] + [f"{word}ly" for word in words]
    words += [f"{word}ed" for word in words[:6]] + [f"{word}ing" for word in words[:6]] + ["zone"]
    scrubber = Scrubber([SourceText([f"the {word}" for word in words])])
    assert scrubber.row_words_in([scrubber.prose(", ".join(words))]) == sorted(words)


@pytest.mark.parametrize(
    ("quoted", "secrets"),
    [
        ("hi this is priya nair on", "priya nair"),
        ('"mark baker of 12 high street"', "baker 12 high street"),
        ("as when priya nair wrote in", "priya nair"),
        ("Card lost", "lost"),
        ("call 7946 0958", "7946 0958"),
        ("as when Ingrid Oyelaran of 4410 Kestrel Way wrote", "Ingrid Oyelaran 4410 Kestrel"),
    ],
)
def test_a_start_prompt_is_masked_by_the_same_rule_on_every_line(quoted, secrets):
    shown = set()
    for opening in ("- refund: ", "1. Refund (", "Note: ", ""):
        start, edit = f"{opening}{quoted}", f"{opening}{quoted}; and more"
        source = SourceText(TEXTS, [], ["refund"], start, proposed=[edit], has_tuned_rows=True)
        before, after = map(Scrubber([source]).prose, (start, edit))
        assert not any(secret in before + after for secret in secrets.split())
        shown.add(before.removeprefix(opening))
    assert len(shown) == 1


def test_the_start_prompts_own_terms_stay_unless_they_point_to_a_few_rows():
    texts = [*(f"chargeback {n}" for n in "abcde"), "my overdraft with zelko", "money back please"]
    start = "- refund: a chargeback, money back, or zelko"
    scrubber = Scrubber([SourceText(texts, [], ["refund"], start, has_tuned_rows=True)])
    assert scrubber.prose(start) == "- refund: a chargeback, money back, or [row text]"
