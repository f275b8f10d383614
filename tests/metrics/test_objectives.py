"""Each objective against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from loop.axes.axis import AXIS_KINDS
from loop.metrics.comparison import compare
from loop.metrics.counts import Counts
from loop.metrics.objectives import MEASURES, Floor, Objective

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

LABELS = ["a", "b", "c", "d"]
LABEL = st.sampled_from(LABELS)
SETS = st.sets(LABEL).map(sorted)
ONLY_B = {"labels": ["b"], "average": "macro", "zero_division": 0}
ORACLES = {
    "macro_f1": lambda t, a: metrics.f1_score(t, a, labels=sorted(set(t)), average="macro"),
    "micro_f1": lambda t, a: metrics.f1_score(t, a, labels=LABELS, average="micro"),
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "kappa": metrics.cohen_kappa_score,
    "weighted_kappa": lambda t, a: metrics.cohen_kappa_score(
        t, a, labels=LABELS, weights="quadratic"
    ),
    "mcc": metrics.matthews_corrcoef,
    "precision": lambda t, a: metrics.precision_score(t, a, **ONLY_B),
    "recall": lambda t, a: metrics.recall_score(t, a, **ONLY_B),
    "f_beta": lambda t, a: metrics.fbeta_score(t, a, beta=2, **ONLY_B),
}


def objective(name, kind="ordinal", **more):
    return Objective(
        AXIS_KINDS[kind]("x", LABELS), name, "b" if MEASURES[name].takes_label else None, 2, **more
    )


@pytest.mark.parametrize("name", MEASURES)
@given(st.lists(st.tuples(LABEL, LABEL | st.none()), min_size=1, max_size=25))
def test_one_label_a_row(name, pairs):
    truth, answers = map(list, zip(*pairs, strict=True))
    # On a scale, no answer is the far end. Elsewhere it is a class that is never true.
    blank = (
        (lambda true: "d" if true in "ab" else "a") if name == "weighted_kappa" else (lambda _: "?")
    )
    expected = ORACLES[name](truth, [answer or blank(true) for true, answer in pairs])
    assert objective(name).score(truth, answers) == pytest.approx(np.nan_to_num(expected), abs=1e-9)


@given(st.lists(st.tuples(SETS, SETS), min_size=1, max_size=25))
def test_several_labels_a_row(pairs):
    truth, answers = map(list, zip(*pairs, strict=True))
    true, given = (
        np.array([[x in row for x in LABELS] for row in side]) for side in (truth, answers)
    )
    present = np.flatnonzero(true.any(axis=0))
    expected = {
        "micro_f1": metrics.f1_score(true, given, average="micro", zero_division=0),
        "macro_f1": metrics.f1_score(true, given, labels=present, average="macro")
        if len(present)
        else 0,
        "accuracy": metrics.accuracy_score(true, given),
        "f_beta": metrics.fbeta_score(true[:, 1], given[:, 1], beta=2, zero_division=0),
    }
    scores = {name: objective(name, "multi").score(truth, answers) for name in expected}
    assert scores == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", MEASURES)
def test_the_interval_holds_the_plain_change(name):
    truth, before, after = (
        list(side) for side in ("aabbbccdd" * 5, "abbacacdd" * 5, "aabbdccda" * 5)
    )
    change, score = compare(truth, before, after, objective(name)), objective(name).score
    assert change.delta == pytest.approx(score(truth, after) - score(truth, before))
    assert change.low < change.delta < change.high


def test_a_change_in_a_few_groups_is_less_sure_than_one_in_as_many_rows():
    truth, before = ["a"] * 100, ["b"] * 20 + ["a"] * 80
    groups = [at // 10 for at in range(100)]
    assert compare(truth, before, truth, objective("accuracy")).low > 0
    assert compare(truth, before, truth, objective("accuracy"), groups).low <= 0


def test_meeting_the_floors_comes_before_the_objective():
    floored, truth = objective("precision", floors=(Floor("b", "recall", 0.75),)), list("bbbbaaaa")
    timid, nearer, bold = (
        floored.rank_key(Counts.of(floored.axis, truth, list(answers)))
        for answers in ("baaaaaaa", "bbaaaaaa", "bbbabbaa")
    )
    assert timid < nearer < bold and bold.value < timid.value
