"""The estimate that `settle` makes, against ppi-python and against counting."""

import numpy as np
import pytest

from benchmarks.populations import Texts, answered_pool
from loop.axes.axis import AXIS_KINDS
from loop.metrics.objectives import Objective
from loop.metrics.stratified import DIFFER, Drawn, alpha_of_look, powered_mean

ppi = pytest.importorskip("ppi_py")

AXIS = AXIS_KINDS["single"]("label", ["0", "1", "2"])
USUAL = [(label, 1) for label in AXIS.labels]


def population(rows, seed, differing):
    """The judge takes b's word for a third of the rows."""
    random = np.random.default_rng(seed)
    truth = random.integers(3, size=rows)
    a = np.where(random.random(rows) < 0.5, truth, random.integers(3, size=rows))
    b = np.where(random.random(rows) < differing, (a + random.integers(1, 3, rows)) % 3, a)
    judge = np.where(random.random(rows) < 1 / 3, b, truth)
    return Texts(truth, a, b, np.ones(rows, int), np.arange(rows)), judge


@pytest.mark.parametrize("noise", [0.1, 1, 5])
def test_the_powered_mean_is_that_of_ppi_python(noise):
    random = np.random.default_rng(0)
    truth = random.normal(size=200_000)
    predicted = truth + 0.5 + noise * random.normal(size=len(truth))
    sample = truth[:2000], predicted[:2000]

    ours = powered_mean(*sample, predicted.mean())

    same_weight = ppi.ppi_mean_pointestimate(*sample, predicted, lam=ours.weight)
    assert ours.mean == pytest.approx(same_weight.item())
    low, high = (end.item() for end in ppi.ppi_mean_ci(*sample, predicted, alpha=0.05))
    assert ours.mean == pytest.approx((low + high) / 2, abs=0.002)
    of_pool = np.var(ours.weight * predicted) / len(predicted)
    assert 1.96 * (ours.variance + of_pool) ** 0.5 == pytest.approx((high - low) / 2, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_biased_judge_is_corrected_as_ppi_python_corrects_it(seed):
    (rows, judge), objective = population(50_000, seed, differing=1), Objective(AXIS, "accuracy")
    pool, patterns = answered_pool(rows, AXIS.labels, objective, USUAL, judge)
    assert set(pool.strata) == {DIFFER}
    labelled = [Drawn(patterns[at], str(rows.truth[at])) for at in range(600)]

    ours = pool.estimate(labelled, alpha=0.05).change

    a, b, truth = rows.a, rows.b, rows.truth
    real, judged = (1.0 * (b == said) - (a == said) for said in (truth, judge))
    low, high = ppi.ppi_mean_ci(real[:600], judged[:600], judged[600:], alpha=0.05)
    assert (ours.low, ours.high) == pytest.approx((low.item(), high.item()), abs=0.008)
    assert judged.mean() > ours.high


@pytest.mark.parametrize("name", ["accuracy", "macro_f1", "kappa"])
def test_a_pool_that_is_all_labelled_gives_the_counted_change(name):
    (rows, judge), objective = population(400, 0, differing=0.3), Objective(AXIS, name)
    pool, patterns = answered_pool(rows, AXIS.labels, objective, USUAL, judge)
    truth, a, b = ([*map(str, column)] for column in (rows.truth, rows.a, rows.b))

    change = pool.estimate([*map(Drawn, patterns, truth)], alpha=0.05).change

    counted = objective.score(truth, b) - objective.score(truth, a)
    assert change.delta == pytest.approx(counted, abs=1e-4)
    assert change.low < change.delta < change.high


def test_any_number_of_looks_spends_no_more_than_five_percent():
    assert 0.0499 < sum(map(alpha_of_look, range(1, 10_000))) <= 0.05
