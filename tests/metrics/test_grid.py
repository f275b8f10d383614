"""A few seeded cells of the grid that `python -m benchmarks.verdicts` runs whole."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.populations import TRAFFIC, Population
from benchmarks.verdicts import Cell, tolerated_rate
from loop.axes.axis import SingleAxis
from loop.metrics.comparison import compare, detectable_change
from loop.metrics.objectives import Objective

BY_NAME = {traffic.name: traffic for traffic in TRAFFIC}


@pytest.mark.parametrize(
    ("method", "traffic", "measure", "rows", "edit"),
    [
        ("paired", "balanced", "macro_f1", 54, "alike"),
        ("paired", "a label at 3%", "macro_f1", 200, "traded"),
        ("paired", "a label at 1%", "balanced_accuracy", 200, "traded"),
        ("paired", "a long tail", "macro_f1", 30, "gain"),
        ("unpaired", "a label at 5%", "macro_f1", 100, "gain"),
        ("mean", "near-duplicates", "accuracy", 200, "traded"),
        ("settle", "a label at 5%", "macro_f1", 200, "traded"),
        ("settle", "a label at 1%", "macro_f1", 200, "alike"),
        ("settle", "balanced", "macro_f1", 200, "gain"),
        ("settle", "8 groups", "accuracy", 200, "traded"),
        ("settle", "repeated texts", "accuracy", 200, "traded"),
    ],
)
def test_an_interval_seldom_leaves_out_the_truth(method, traffic, measure, rows, edit):
    missed, _ = Cell(method, BY_NAME[traffic], measure, rows).rates(edit, 30)
    assert missed <= tolerated_rate(30)


@pytest.mark.parametrize(
    ("method", "traffic", "rows"),
    [("paired", "balanced", 600), ("settle", "balanced", 100), ("settle", "a label at 5%", 200)],
)
def test_a_real_gain_is_found(method, traffic, rows):
    assert Cell(method, BY_NAME[traffic], "macro_f1", rows).rates("gain", 10, gain=0.1)[1] >= 0.9


def test_balanced_labels_need_no_allowance_for_rare_ones():
    population = Population(BY_NAME["balanced"], "macro_f1", "gain")
    truth, a, b, _ = population.rows_of(population.sample(200, np.random.default_rng(0)))
    objective = population.objective
    without = replace(objective, unused_labels=frozenset(objective.axis.labels))
    assert compare(truth, a, b, objective) == compare(truth, a, b, without)


def test_a_label_that_the_rows_lack_withholds_a_small_gain_unless_it_is_unused():
    truth = ["a", "b"] * 50
    before = [None] * 20 + truth[20:]
    objective = Objective(SingleAxis("x", ["a", "b", "rare"]))
    assert compare(truth, before, truth, objective).low < 0
    assert compare(truth, before, truth, replace(objective, unused_labels={"rare"})).low > 0


@pytest.mark.parametrize(("traffic", "rows"), [("balanced", 200), ("a label at 5%", 400)])
def test_the_change_that_rows_could_detect_is_mostly_found(traffic, rows):
    def population(gain):
        return Population(BY_NAME[traffic], "macro_f1", "gain", gain)

    truth, *_ = population(0).rows_of(population(0).sample(rows, np.random.default_rng(0)))
    promised = detectable_change(truth, population(0).objective)
    gain = next(x / 100 for x in range(1, 26) if population(x / 100).change >= promised)
    assert Cell("paired", BY_NAME[traffic], "macro_f1", rows).rates("gain", 30, gain)[1] >= 0.7


def test_too_few_rows_of_a_label_can_detect_nothing():
    objective = Objective(SingleAxis("x", ["a", "b"]), "recall", "b")
    assert detectable_change(["a"] * 100 + ["b"] * 2, objective) == 1
