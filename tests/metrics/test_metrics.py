import csv
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop.axes.axis import SingleAxis
from loop.metrics.comparison import compare, detectable_change, rows_to_detect
from loop.metrics.intervals import mcnemar, paired_mean_interval, wilson
from loop.metrics.objectives import Objective

ANSWER = st.sampled_from(["a", "b", "c", "absent", None])
PAIRS = st.lists(st.tuples(st.sampled_from("abc"), ANSWER, ANSWER), min_size=1, max_size=30)


def axis_of(*columns):
    return SingleAxis("x", sorted({label for column in columns for label in column if label}))


def macro_f1(truth, answers):
    return Objective(axis_of(truth, answers)).score(truth, answers)


def macro_f1_change(*columns):
    return compare(*columns, Objective(axis_of(*columns)))


def test_the_published_figures_are_reproduced(shared_data):
    def column(name, field):
        with (shared_data / "defense-news-public" / name).open(encoding="utf-8") as file:
            return {row["id"]: row[field] for row in csv.DictReader(file)}

    labels = column("synthetic_articles_before_correction.csv", "category")
    corrected = column("synthetic_articles.csv", "category")
    claude = column("claude_predictions_synthetic.csv", "pred_category")
    truth, answers = list(labels.values()), [claude[row] for row in labels]
    assert round(Objective(axis_of(truth), "accuracy").score(truth, answers), 3) == 0.790
    assert round(macro_f1(truth, answers), 3) == 0.765
    assert sum(axis_of(truth).confusion_counts(truth, answers).values()) == 63
    wrong_labels = [row for row in labels if labels[row] != corrected[row]]
    assert len(wrong_labels) == 42 and all(claude[row] != labels[row] for row in wrong_labels)


def test_macro_f1_prefers_the_classifier_that_finds_the_rare_class():
    truth = ["big"] * 90 + ["small"] * 10
    careful = ["big"] * 80 + ["small"] * 19 + ["big"]
    assert round(macro_f1(truth, ["big"] * 100), 3) == 0.474
    assert round(macro_f1(truth, careful), 3) == 0.778


def test_no_answer_is_wrong_and_makes_no_class():
    assert macro_f1(["a", "a"], ["a", None]) == pytest.approx(2 / 3)


def test_known_values():
    assert [round(end, 3) for end in wilson(43, 54)] == [0.671, 0.882]
    assert (wilson(0, 9)[0], wilson(9, 9)[1]) == (0, 1)
    assert round(mcnemar(14, 3), 4) == 0.0127
    assert (mcnemar(0, 0), mcnemar(5000, 5000), mcnemar(5000, 0)) == (1, 1, 0)


@given(st.integers(0, 60), st.integers(0, 60))
def test_mcnemar_is_the_binomial_tail(fixed, broken):
    n = fixed + broken
    tail = sum(comb(n, k) for k in range(min(fixed, broken) + 1)) / 2**n
    assert mcnemar(fixed, broken) == pytest.approx(min(1, 2 * tail))


@given(PAIRS)
def test_the_interval_holds_the_plain_change_whatever_the_row_order(pairs):
    truth, before, after = zip(*pairs, strict=True)
    change = macro_f1_change(truth, before, after)
    assert change.delta == pytest.approx(macro_f1(truth, after) - macro_f1(truth, before), abs=1e-9)
    assert -1 <= change.low <= change.delta <= change.high <= 1
    assert change == macro_f1_change(truth[::-1], before[::-1], after[::-1])


@pytest.mark.parametrize(("fixed", "is_clear"), [(0, False), (4, False), (8, True)])
def test_a_few_fixed_rows_prove_nothing(fixed, is_clear):
    truth = ["a", "b"] * 27
    change = macro_f1_change(truth, [None] * fixed + truth[fixed:], truth)
    assert (change.low > 0) == is_clear and change.high > change.low


def test_a_change_within_the_noise_asks_for_more_rows():
    truth = ["a", "b"] * 27
    change = macro_f1_change(truth, [None] * 6 + truth[6:], truth[:-4] + [None] * 4)
    detectable = detectable_change(truth, Objective(axis_of(truth)))
    assert rows_to_detect(change.delta, detectable, 54) > 54 > rows_to_detect(0.9, detectable, 54)


def test_the_interval_of_a_mean():
    assert paired_mean_interval([0, 0, 0]) == (0, 0)
    assert paired_mean_interval([-1, -1, -1]) == (-1, 0)
    low, high = paired_mean_interval([-1] * 20 + [0] * 80)
    assert -0.31 < low < -0.2 < high < -0.09
