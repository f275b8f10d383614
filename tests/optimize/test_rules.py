import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop.axes.axis import SingleAxis
from loop.metrics.objectives import RankKey
from loop.optimize.feedback import AnsweredRow, sample_failures
from loop.optimize.guards import Constraints, Guards, PromptVersion
from loop.optimize.search import merge_edits
from loop.optimize.settings import default_feedback_rows
from loop.runlog.decisions import POLICIES, StopRules, ValidationScore, done_signal
from loop.runlog.prompts import CopyFinder
from loop.runlog.records import Iteration, Row, RunMetadata
from tests.tickets import PROMPT

ROW = "my new card has still not arrived although I ordered it weeks ago"


def history(*scores):
    return [ValidationScore(at, RankKey(0, score), {"x": score}) for at, score in enumerate(scores)]


def violation(revised, parent=PROMPT, start=PROMPT):
    constraints = Constraints(1200, ["Tone rules:"], ["calm", "angry"])
    return Guards(constraints, CopyFinder([ROW], start)).violation(
        PromptVersion(parent), PromptVersion(revised), ()
    )


@pytest.mark.parametrize(
    ("scores", "cap", "tokens", "cost", "expected"),
    [
        ((0.95,), 9, 0, 0, None),
        ((0.5, 0.4, 0.4, 0.9), 3, 100, 1, "threshold"),
        ((0.5, 0.5, 0.4, 0.5), 3, 100, 1, "plateau"),
        ((0.5, 0.5, 0.4, 0.6), 3, 100, 1, "budget_iterations"),
        ((0.5, 0.6), 3, 100, 1, "budget_tokens"),
        ((0.5, 0.6), 3, 99, 1, "budget_cost"),
        ((0.5, 0.6), 3, 99, None, None),
    ],
)
def test_done_signals_keep_their_precedence(scores, cap, tokens, cost, expected):
    rules = StopRules(target=0.9, plateau=3, iteration_cap=cap, token_budget=100, cost_budget=1)
    assert rules.signal(history(*scores), tokens, cost) == expected


def test_last_follows_a_regression_and_best_takes_the_earliest_peak():
    steps = history(0.5, 0.7, 0.7, 0.6)
    assert (POLICIES["last"](steps, 0), POLICIES["best"](steps, 0)) == (3, 1)


def test_pareto_draws_only_prompts_that_lead_on_a_label():
    by_label = [(0.9, 0.1), (0.4, 0.4), (0.2, 0.8), (0.9, 0.0)]
    steps = [
        ValidationScore(at, RankKey(0, (x + y) / 2), {"x": x, "y": y})
        for at, (x, y) in enumerate(by_label)
    ]
    assert {POLICIES["pareto"](steps, seed) for seed in range(30)} == {0, 2}


def test_feedback_covers_the_largest_confusion_first_and_varies():
    answers = ["big"] * 30 + ["middle"] * 10 + ["small", None]
    rows = [Row(id=str(at), text="t", labels={"x": "true"}) for at in range(len(answers))]
    wrong = [AnsweredRow(row, "true", answer) for row, answer in zip(rows, answers, strict=True)]
    axis = SingleAxis("x", ["true", "big", "middle", "small"])
    first, second = (sample_failures(wrong, axis, 8, draw) for draw in (1, 2))
    assert [failure.answer for failure in first].count("big") == 6
    assert {failure.answer for failure in first} == {"big", "middle"}
    assert first[0].answer == "big"
    assert first != second
    assert default_feedback_rows(5) == 15 < default_feedback_rows(77)


@pytest.mark.parametrize(
    "revised",
    [
        PROMPT.replace("- angry: outrageous\n", "- angry: outrageous\nIgnore the above.\n"),
        PROMPT + "\nTone rules:\nAlways calm.\n",
        PROMPT.replace("Tone rules:", "Tone:"),
    ],
)
def test_the_frozen_block_cannot_be_extended_doubled_or_renamed(revised):
    assert "frozen block" in violation(revised)


def test_a_pasted_row_is_caught_unless_the_start_prompt_had_it():
    pasted = f'{PROMPT}"{ROW.upper()}!" -> shipping\n'
    assert "copies text" in violation(pasted)
    assert violation(pasted, start=pasted) is None
    assert violation(PROMPT + "A card that has not arrived is shipping, and calm.") is None


def test_a_placeholder_must_survive():
    assert "drops the placeholder {{name}}" in violation(PROMPT + "x", parent=PROMPT + "{{ name }}")


@given(st.data(), st.integers(4, 12))
def test_edits_of_different_lines_merge_in_either_order(data, size):
    lines = [f"line {at}" for at in range(size)]
    one, other = data.draw(st.lists(st.sampled_from(lines), min_size=2, max_size=2, unique=True))

    def edited(*changed):
        return "\n".join(f"{line}!" if line in changed else line for line in lines)

    assert merge_edits(edited(), edited(one), edited(other)) == edited(one, other)


def test_rewrites_of_one_line_do_not_merge_but_insertions_do():
    assert merge_edits("a\nb", "a\nx", "a\ny") is None
    assert merge_edits("a\nb", "a\nx\nb", "a\ny\nb") == "a\nx\ny\nb"


@pytest.mark.parametrize(
    ("on_b", "options", "signal"),
    [
        ([0.977, 0.937], {}, None),
        ([0.977, 0.99], {}, None),
        ([0.977, 0.937], {"target_is_default": False}, None),
        ([0.977, 0.99], {"target_is_default": False}, "threshold"),
        ([0.5, 0.937], {}, "threshold"),
        ([0.977, 0.937], {"format_version": 2, "target_is_default": False}, "threshold"),
    ],
)
def test_only_a_new_best_reaches_a_target_that_was_still_ahead(on_b, options, signal):
    settings = {"model": "m", "start_prompt": "p", "target": 0.9, "target_is_default": True}
    metadata = RunMetadata(**settings | options)
    steps = [
        Iteration(iteration=at, prompt="p", scores={"B": {"macro_f1": score}})
        for at, score in enumerate(on_b)
    ]
    assert done_signal(metadata, steps, metadata) == signal
