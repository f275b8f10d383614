import random

from hypothesis import given
from hypothesis import strategies as st

from benchmarks.made_up_runs import MadeUpRun
from loop.runlog.records import Axis, Iteration, RunMetadata
from site_builder.diffs.layout import origins, prompt_diff
from site_builder.diffs.words import word_diff

METADATA = RunMetadata(
    model="m", start_prompt="", axes={"x": Axis(role="guardrail", labels=[], frozen_block="Rules:")}
)
TEXT = st.lists(
    st.sampled_from([*"ab \n.", "\r\n", "Rules:", "word", "中", "😉"]) | st.text(max_size=2)
).map("".join)


def sides(pieces):
    return tuple("".join(t for kind, t in pieces if kind != other) for other in ("ins", "del"))


def changes(pieces):
    return [piece for piece in pieces if piece[0] != "same"]


@given(TEXT, TEXT)
def test_the_blocks_rebuild_both_prompts(before, after):
    blocks = prompt_diff(before, after, METADATA).blocks
    assert sides([piece for block in blocks for piece in block.pieces]) == (before, after)


def test_whole_words_and_whole_characters_change():
    assert changes(word_diff("a wink 😉 and then the cart", "a wink 😀 and then the card")) == [
        ("del", "😉"),
        ("ins", "😀"),
        ("del", "cart"),
        ("ins", "card"),
    ]
    assert changes(word_diff("ok 👍🏻", "ok 👍🏿")) == [("del", "👍🏻"), ("ins", "👍🏿")]


def test_long_additions_do_not_swallow_the_lines_between_them():
    before = "- cat: purrs\n- dog: barks\n- cow: moos\n"
    after = before.replace("\n", "\n  also: a great many more words than the line above\n")
    assert {kind for kind, _ in changes(word_diff(before, after))} == {"ins"}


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


def test_unchanged_text_folds_and_the_frozen_block_is_marked():
    before = "one\n" + "filler\n" * 9 + "Rules:\n- keep\n\nend"
    diff = prompt_diff(before, before.replace("one", "two"), METADATA)
    assert [block.kind for block in diff.blocks] == [
        "changed",
        "context",
        "folded",
        "frozen",
        "context",
    ]
    assert diff.blocks[3].pieces == [("same", "Rules:\n- keep\n")]
    assert not diff.within(90).blocks[2].pieces and not diff.within(90).cut_short
    assert diff.within(10).cut_short


def test_each_line_is_traced_to_its_iteration():
    prompts = {0: "a\nb", 2: "a\nb\nc", 5: "a\nB\nc"}
    steps = [Iteration(iteration=n, prompt=prompt, scores={}) for n, prompt in prompts.items()]
    assert [(p.iteration, p.text) for p in origins(steps)] == [(0, "a\n"), (5, "B\n"), (2, "c")]
