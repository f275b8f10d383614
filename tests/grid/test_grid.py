"""Every use of a classifier sends the requests that its run sent, and reaches the same answers."""

import ast
import random
from itertools import combinations

import pytest

import loop
from tests.conftest import ROOT
from tests.evals.workspace import run_builtin_here
from tests.grid.features import FEATURES, Model, go_together, measure, recipe_for, write_task
from tests.grid.uses import REFUSALS, USES, Measured, key, next_round, trim

PAIRS = [pair for pair in combinations(FEATURES, 2) if go_together(*pair)]


def covering_pairs(seed=0):
    """Draws pairs until every feature is in one."""
    chosen, covered = [], set()
    for pair in random.Random(seed).sample(PAIRS, len(PAIRS)):
        if covered.isdisjoint(pair):
            chosen.append(pair)
            covered.update(pair)
    for name in FEATURES.keys() - covered:
        chosen.append(next(pair for pair in PAIRS if name in pair))
    return sorted(chosen)


def check_every_use(names, api, folder):
    recipe = recipe_for(names)
    api.routes["/v1/chat/completions"] = model = Model(recipe)
    task = write_task(recipe, folder / "task")
    log = measure(recipe, task)
    assert log.best and all(FEATURES[x][1](log, log.classifier(log.best)) for x in names)
    run = Measured(recipe, task, log, {*map(key, model.bodies)})
    for use in USES:
        model.bodies.clear()
        causes = [cause for own, cause, holds in REFUSALS if own is use and holds({*names})]
        if causes:
            with pytest.raises(loop.LoopError, match=causes[0]) as refusal:
                use(run)
            assert "\n" not in str(refusal.value)
            continue
        use(run)
        # An import has scored only C, so the next round asks about A and B for the first time.
        # A trim's work is to send shorter requests.
        if use is not trim and not (use is next_round and "imported" in names):
            assert {*map(key, model.bodies)} <= run.sent, use.__name__


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("loop.evals.runner.run_adapter", run_builtin_here)
    # The cache answers a request that is the run's, so only a few need to reach the server.
    monkeypatch.setattr("loop.inference.model_changes.PROBED_ROWS", 2)
    return tmp_path


@pytest.mark.filterwarnings("ignore:.*is not the winner")
@pytest.mark.parametrize(
    "names",
    [(name,) for name in FEATURES] + covering_pairs() + [("abstention", "trimmed")],
    ids=" + ".join,
)
def test_every_use_is_of_the_classifier_that_was_measured(names, api, folder):
    check_every_use(names, api, folder)


def test_only_the_inference_package_puts_a_classifier_together():
    sources = [path for name in ("loop", "site_builder") for path in (ROOT / name).rglob("*.py")]
    builders = {
        path.parent.name
        for path in sources
        if "Predictor(" in (text := path.read_text(encoding="utf-8"))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Predictor"
    }
    assert builders <= {"inference"}
