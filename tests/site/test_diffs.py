import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.made_up_runs import MadeUpRun
from site_builder.diffs.history import Revert, credited_lines, reverts
from site_builder.diffs.layout import prompt_diff
from site_builder.diffs.lines import is_in, line_diff, lines_of, sides, word_diff

TEXT = st.lists(
    st.sampled_from([*"ab \n.", "\r\n", "Rules:", "word", "中", "😉"]) | st.text(max_size=2)
).map("".join)


def changes(pieces):
    return [piece for piece in pieces if piece[0] != "same"]


@given(TEXT, TEXT)
def test_the_lines_rebuild_both_prompts(before, after):
    lines = line_diff(before, after)
    assert [sides(line)[0] for line in lines if is_in(line, "before")] == lines_of(before)
    assert [sides(line)[1] for line in lines if is_in(line, "after")] == lines_of(after)


@given(TEXT, TEXT)
def test_folding_loses_no_text(before, after):
    blocks = [
        x.parts for x in prompt_diff(before, after, ["Rules:"]).blocks if x.kind != "moved_away"
    ]
    shown = [sides(parts)[1] for parts in blocks if is_in(parts, "after")]
    assert "\n".join(shown).split() == "\n".join(lines_of(after)).split()


DEFINITIONS = ["- cat: purrs all day", "- dog: barks all day", "- hen: clucks", "- cow: moos"]


@given(st.permutations(DEFINITIONS))
def test_reordering_adds_and_removes_no_word_and_earns_no_credit(order):
    before, after = "\n".join(DEFINITIONS), "\n".join(order)
    diff = prompt_diff(before, after)
    assert (diff.words_added, diff.words_removed) == (0, 0)
    assert diff.is_empty == (diff.lines_moved == 0) == (before == after)
    assert {p.iteration for line in credited_lines({0: before, 1: after}) for p in line} == {0}


def test_two_lines_that_change_places_in_a_rewritten_list_are_the_only_ones_that_move():
    before = [
        "- cat: purrs all day long",
        "- dog: barks",
        "- hen: clucks",
        "- ox: low",
        "- cow: moos",
    ]
    after = [f"{line} at dawn and at dusk" for line in (before[-1], *before[1:-1])]
    assert prompt_diff("\n".join(before), "\n".join([*after, f"{before[0]} too"])).lines_moved == 2


def test_a_line_that_moved_and_was_reworded_shows_only_its_rewording():
    after = [*DEFINITIONS[1:], "- cat: purrs all night"]
    away, *_, moved = prompt_diff("\n".join(DEFINITIONS), "\n".join(after)).blocks
    assert (away.kind, away.moved, moved.moved) == ("moved_away", "down", "down")
    assert changes(moved.parts) == [("del", "day"), ("ins", "night")]


@pytest.mark.parametrize(
    ("prompt", "label"),
    [
        ("- cat: purrs\n- big_dog: barks\n  also: OLD", "big_dog"),
        ("## Big dog\n\nBarks.\nOLD\n## cat", "big_dog"),
        ("1. **cat**:\n- purrs\n- OLD", "cat"),
        (f'"OLD; {"and on " * 20}" -> cat, indoors', "cat"),
        ("- cat: purrs OLD", None),
        ("- cat: purrs\nAnswer OLD", None),
    ],
)
def test_a_changed_line_shows_the_label_that_it_belongs_to(prompt, label):
    diff = prompt_diff(prompt, prompt.replace("OLD", "OLD NEW"), labels=["cat", "big_dog"])
    assert [block.label for block in diff.blocks if block.kind == "changed"] == [label]


@given(st.lists(TEXT, min_size=1, max_size=4))
def test_the_credited_clauses_make_up_the_last_prompt(prompts):
    lines = credited_lines(dict(enumerate(prompts)))
    assert ["".join(passage.text for passage in line) for line in lines] == lines_of(prompts[-1])


def test_whole_words_and_whole_characters_change():
    assert changes(word_diff("a wink 😉 and then the cart", "a wink 😀 and then the card")) == [
        ("del", "😉"),
        ("ins", "😀"),
        ("del", "cart"),
        ("ins", "card"),
    ]
    assert changes(word_diff("ok 👍🏻", "ok 👍🏿")) == [("del", "👍🏻"), ("ins", "👍🏿")]


def test_a_change_never_runs_from_one_line_into_the_next():
    before = "- cat: purrs\n- dog: barks at the cat\n- cow: moos"
    after = "- cat: purrs at the cat\n- hen: clucks\n- dog: barks\n- cow: moos\n"
    assert line_diff(before, after) == [
        [("same", "- cat: purrs"), ("ins", " at the cat")],
        [("ins", "- hen: clucks")],
        [("same", "- dog: barks"), ("del", " at the cat")],
        [("same", "- cow: moos")],
    ]


def test_scattered_edits_to_one_long_line_stay_small():
    words = MadeUpRun().prose(3000).split()
    edited = ["EDIT" if at % 100 == 0 else word for at, word in enumerate(words)]
    pieces = word_diff(" ".join(words), " ".join(edited))
    assert [text for kind, text in pieces if kind == "ins"] == ["EDIT"] * 30


def test_a_total_rewrite_is_the_same_every_time():
    draw = random.Random(0)
    before, after = (" ".join(draw.choices("abcd", k=10_000)) for _ in range(2))
    pieces = word_diff(before, after)
    assert sides(pieces) == (before, after) and pieces == word_diff(before, after)


def test_unchanged_lines_fold_and_the_frozen_block_is_marked():
    before = "- one: cat\n" + "filler\n" * 90 + "Rules:\n- keep\n\nend"
    diff = prompt_diff(before, before.replace("cat", "dog") + "\nmore", ["Rules:"])
    kinds = ["changed", "unchanged", "frozen", "unchanged", "context", "changed"]
    assert [block.kind for block in diff.blocks] == kinds
    assert diff.blocks[2].parts == [("folded", "Rules:\n- keep")]
    assert not diff.within(400).has_unchanged_text and not diff.within(400).cut_short
    assert diff.within(10).cut_short


def test_unchanged_clauses_fold_between_a_lines_name_and_its_change():
    middle = "sleeps for most of the day; hunts small birds at night; "
    before = f"- cat: {middle}purrs when fed"
    (block,) = prompt_diff(before, before.replace("fed", "stroked")).blocks
    assert block.parts[:3] == [("same", "- cat: "), ("folded", middle), ("same", "purrs when ")]


def test_each_clause_is_credited_to_the_edit_that_last_changed_its_words():
    lineage = {
        0: "- cat: purrs\n- dog: barks",
        2: "- cat: purrs; climbs tall trees\n- dog: barks",
        5: "- cat: purrs; climbs tall trees; naps\n- dog: barks loudly",
    }
    assert [[(p.iteration, p.text) for p in line] for line in credited_lines(lineage)] == [
        [(0, "- cat: purrs; "), (2, "climbs tall trees; "), (5, "naps")],
        [(0, "- dog: "), (5, "barks loudly")],
    ]


@pytest.mark.parametrize(
    ("last", "found"),
    [
        ("- cat: purrs\n- dog: barks; digs", [Revert(1, is_whole=True)]),
        ("- cat: purrs; naps\n- dog: barks; digs", [Revert(1, is_whole=False)]),
        ("- cat: purrs; climbs tall trees; naps\n- dog: barks", [Revert(2, is_whole=True)]),
        ("- cat: purrs; climbs tall fences; naps\n- dog: barks; digs", []),
    ],
)
def test_a_revert_names_the_edit_that_it_undoes(last, found):
    first = "- cat: purrs; climbs tall trees; naps\n- dog: barks"
    assert (
        reverts({0: "- cat: purrs\n- dog: barks", 1: first, 2: f"{first}; digs", 3: last}) == found
    )
