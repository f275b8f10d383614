"""A gate's evidence comes from the model as it is now, whatever the cache holds."""

import itertools

import pytest

import loop
from tests.evals.workspace import RATIO
from tests.fake_api import Says

CASES = 30


@pytest.fixture
def suite(project, api, in_process):
    project.cases(map(str, range(CASES)), **{"assert": [{"type": "contains", "value": "Say"}]})
    project.metrics(pass_rate=RATIO)
    project.suite(model_matrix=["openai:m"], thresholds={"pass_rate": 0.9})
    project.policy(metric="pass_rate", allowed_delta=0)
    api.served_model = "m-1"
    return project


def evaluate(api, folder, **options):
    api.calls.clear()
    return loop.evaluate("s", adapter="builtin", output_dir=folder, **options)


@pytest.mark.parametrize("served", ["m-1", "m-2"])
def test_a_model_that_got_worse_fails_although_its_old_replies_are_cached(suite, api, served):
    assert evaluate(api, "before").passed
    loop.baseline("v1", "before")
    api.script, api.served_model = lambda _: Says("no idea"), served
    after = evaluate(api, "after")
    assert (after.metrics, after.replies_reused) == ({"pass_rate": 0}, 0)
    assert after.served_models == {"openai:m": [served]}
    gated = loop.gate("after", policy="strict")
    assert (gated.status, "not the prompt's alone" in str(gated)) == ("fail", served == "m-2")


def test_a_model_that_only_words_its_replies_anew_is_not_asked_everything_again(suite, api):
    numbers = itertools.count()
    api.script = lambda _: Says(f"Say {next(numbers)}")
    evaluate(api, "before")
    again = evaluate(api, "after")
    assert (again.passed, again.replies_reused, len(api.calls) <= 20) == (True, CASES, True)
    assert "30 replies came from the cache" in str(again) and "served by m-1" in str(again)


@pytest.mark.parametrize("changed", ["model", "judge"])
def test_a_judged_suite_notices_a_change_in_either(suite, api, changed):
    suite.cases(map(str, range(14)), **{"assert": [{"type": "llm-rubric", "value": "is kind"}]})
    numbers, now = itertools.count(), {"model": "Gladly", "judge": "Gladly"}

    def reply(call):
        if call.schema:
            return Says(f'{{"score": {int(now["judge"] in call.user)}}}')
        return Says(f"{now['model']} {next(numbers) if changed == 'model' else call.user}")

    api.script = reply
    assert evaluate(api, "before", judge="openai:judge").passed
    now[changed] = "Never"
    assert evaluate(api, "after", judge="openai:judge").metrics == {"pass_rate": 0}
