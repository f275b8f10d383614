"""Intervals where rows come in groups, are repeated, or are not the same rows."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.populations import Texts, settle
from loop.axes.axis import SingleAxis
from loop.metrics.comparison import AnsweredRows, AskedAgain, chance_of_sampling, compare_unpaired
from loop.metrics.objectives import Objective
from loop.metrics.stratified import draw_order, reach_over_groups

LABELS = ["0", "1", "2"]
ACCURACY = Objective(SingleAxis("label", LABELS), "accuracy")


def test_one_large_group_cannot_give_a_verdict_alone():
    random = np.random.default_rng(0)
    units = np.r_[np.zeros(600, int), np.arange(400) % 40 + 1]
    outcome = np.where(units == 0, random.random(1000) < 0.4, random.choice([-1, 0, 0, 1], 1000))
    truth, ones = random.integers(3, size=1000), np.ones(1000, int)
    texts = Texts(truth, (truth + (outcome == 1)) % 3, (truth + (outcome == -1)) % 3, ones, units)
    usual = [(label, 1) for label in LABELS]
    (grouped,) = settle(texts, LABELS, ACCURACY, usual, [200], random, has_groups=True)
    (loose,) = settle(replace(texts, units=np.arange(1000)), LABELS, ACCURACY, usual, [200], random)
    assert grouped.low < 0 < loose.low


def test_too_few_groups_bound_nothing_and_enough_that_agree_do():
    assert reach_over_groups(np.ones(5), np.ones(5), 0.035) == (inf, inf)
    assert reach_over_groups(np.ones(8), np.ones(8), 0.035) == (0, 0)


def test_a_text_is_drawn_in_proportion_to_its_count():
    random, repeats = np.random.default_rng(0), np.r_[5, np.ones(200, int)]
    drawn = [0 in draw_order(random.random(201), repeats)[:10] for _ in range(2000)]
    assert np.mean(drawn) == pytest.approx(10 * 5 / 205, abs=0.03)


def rows_with(right, size):
    return AnsweredRows(["0"] * size, ["0"] * right + ["1"] * (size - right))


def test_an_unpaired_interval_is_that_of_two_proportions():
    change = compare_unpaired(rows_with(160, 200), rows_with(280, 400), ACCURACY)
    reach = 1.96 * (0.8 * 0.2 / 200 + 0.7 * 0.3 / 400) ** 0.5
    assert (change.low, change.high) == pytest.approx((-0.1 - reach, -0.1 + reach), abs=0.01)


@given(st.integers(1, 100).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n))))
def test_disagreeing_with_the_log_as_often_as_with_itself_is_no_alarm(sizes):
    rows, differed = sizes
    assert chance_of_sampling([AskedAgain(1, rows, differed)], differed) > 0.4


def test_flukes_among_the_rows_that_were_drawn_most_are_no_alarm():
    parts = [AskedAgain(0.02, 25, 12), AskedAgain(0.98, 25, 0)]
    assert chance_of_sampling(parts, 0) > 0.05 > chance_of_sampling(parts[:1], 0)
