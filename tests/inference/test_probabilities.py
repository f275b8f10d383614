"""Probabilities from each kind of model that has them, and a plain message from the rest."""

import json
import math

import pytest

import loop
from loop.runlog.reader import read_log
from tests.fake_api import Fails
from tests.models.asking import body
from tests.models.test_token_probabilities import token
from tests.tickets import CUES, TASK, make_task, ticket_rows


@pytest.fixture
def baseline(tmp_path):
    def baseline(model, task=TASK, **options):
        folder = make_task(tmp_path / "task", ticket_rows(18), ticket_rows(6, "h"), task=task)
        out = tmp_path / f"{len(list(tmp_path.glob('*.jsonl')))}.jsonl"
        path = loop.run(folder, model=model, max_iterations=0, out=out, **options)
        assert loop.verify(path).mismatch is None
        return read_log(path).iterations[0]

    return baseline


def with_logprobs(call, answer=None):
    answer = answer or token("billing", 0.7, ("login", 0.3))
    content = [token('{"topic": "'), answer, token('", "tone": "calm"}')]
    message = {"content": "".join(each["token"] for each in content)}
    choice = {"message": message, "finish_reason": "stop", "logprobs": {"content": content}}
    return body({"choices": [choice], "usage": {"prompt_tokens": 9}})


def test_an_openai_server_is_asked_and_the_cache_keeps_its_answer(api, baseline):
    api.script = with_logprobs
    for _ in range(2):
        step = baseline("openai:toy", logprobs=True)
        assert step.probabilities["C"][0] == {"billing": 0.7, "login": 0.3, "shipping": 0}
    assert step.replies_reused and api.calls[0].body["top_logprobs"] == 20


def test_answers_without_alternatives_have_none_and_a_notice(api, baseline):
    alone, events = token("billing", 0.4) | {"top_logprobs": None}, []
    api.script = lambda call: with_logprobs(call, alone)
    step = baseline("openai:toy", logprobs=True, on_event=events.append)
    assert not any(any(rows) for rows in step.probabilities.values())
    assert sum("answers have no probabilities" in str(event) for event in events) == 1


@pytest.mark.parametrize(
    "complaint",
    [
        "Invalid value for 'top_logprobs': must be less than or equal to 5.",
        "Requested sample logprobs of 20, which is greater than max allowed: 5",
        "top_logprobs is too large",
    ],
)
def test_a_server_that_lists_fewer_alternatives_is_asked_for_fewer(api, baseline, complaint):
    too_many = Fails(400, message=complaint)
    api.script = lambda call: too_many if call.body["top_logprobs"] > 5 else with_logprobs(call)
    step = baseline("openai:toy", logprobs=True)
    assert step.probabilities["C"][0]["billing"] == 0.7 and step.request["top_logprobs"] == 5


@pytest.mark.parametrize(
    ("model", "options", "reply", "message", "most_calls"),
    [
        ("anthropic", {"logprobs": True}, None, "Claude gives no probabilities", 0),
        ("anthropic", {"calibrate": True}, None, "Claude gives none", 0),
        ("openai:toy", {"calibrate": True}, None, "Run with --logprobs", 0),
        ("openai:toy", {"logprobs": True}, None, "sent no log-probabilities", 17),
        (
            "openai:toy",
            {"logprobs": True},
            Fails(400, message="no logprobs"),
            "no probabilities",
            1,
        ),
        (lambda p, t: "login", {"calibrate": True}, None, "loop.Prediction", 0),
    ],
)
def test_a_model_without_any_says_so(api, baseline, model, options, reply, message, most_calls):
    api.script = lambda call: reply
    with pytest.raises(loop.LoopError, match=message):
        baseline(model, **options)
    assert len(api.calls) <= most_calls


def test_the_local_model_has_them_but_not_for_several_labels(baseline):
    assert sum(baseline("local:words").probabilities["A"][0].values()) == pytest.approx(1, abs=1e-3)
    several = TASK.replace('role = "primary"', 'role = "primary"\nkind = "multi"')
    assert baseline("local:words", several).probabilities == {}


def test_a_function_gives_them_for_one_axis_or_for_each(baseline):
    flat = baseline(lambda p, t: loop.Prediction(probabilities={"Login": 0.3, "billing": 0.1}))
    assert flat.probabilities["B"][0] == {"login": 0.75, "billing": 0.25, "shipping": 0}
    assert set(flat.predictions["B"]["topic"]) == {"login"} and not flat.answers_are_sampled
    each = {"topic": {"login": 1}, "tone": {"calm": 0.4, "angry": 0.6}}
    step = baseline(lambda p, t: loop.Prediction("billing", each), cache_name="x")
    assert (step.predictions["C"]["tone"][0], step.answers_are_sampled) == ("angry", True)


@pytest.mark.parametrize(
    "given", [{"weather": 1}, {"login": -1}, {"login": math.nan}, {"login": 0}]
)
def test_a_functions_bad_probabilities_are_an_error(baseline, given):
    with pytest.raises(loop.LoopError, match="function's probabilities"):
        baseline(lambda p, t: loop.Prediction(probabilities=given))


def decide(request):
    topic = next(name for name, cues in CUES.items() if request["state"].split()[0] in cues)
    answers = {}
    for name, question in request["questions"].items():
        if question["type"] == "noul":
            answers[name] = {"noul": 0.9 if name.endswith(topic) else 0.2}
        else:
            chances = {x: 3 if x in (topic, "calm") else 1 for x in question["criteria"]}
            chances = {x: n / sum(chances.values()) for x, n in chances.items()}
            answers[name] = {"choice": max(chances, key=chances.get), "probabilities": chances}
    return {"model": "d-1", "answers": answers, "usage": {"input_tokens": 7, "output_tokens": 0}}


@pytest.mark.parametrize("kind", ["single", "multi"])
def test_a_decision_model_answers_every_axis_in_one_call(api, baseline, kind):
    api.routes["/v1/systemone"] = decide
    step = baseline(
        "systemone:d", TASK.replace('role = "primary"', f'role = "primary"\nkind = "{kind}"')
    )
    assert step.scores["C"].accuracy == 1 and step.served_models == ["d-1"]
    assert max(step.probabilities["C"][0].values()) == (0.6 if kind == "single" else 0.9)
    assert (step.usage.calls, step.usage.tokens) == (24, 24 * 7)
    assert "Sort the ticket" in json.dumps(step.request["questions"])


@pytest.mark.parametrize("kind", ["single", "multi"])
def test_a_decision_server_gets_no_more_options_or_questions_than_it_takes(api, baseline, kind):
    def strict(request):
        questions = request["questions"].values()
        if len(questions) > 64 or any(len(each.get("criteria", ())) > 26 for each in questions):
            return Fails(400, message="too many")
        return decide(request)

    api.routes["/v1/systemone"] = strict
    labels = json.dumps([*(f"other {n}" for n in range(70)), *CUES])
    task = TASK.replace('["billing", "login", "shipping"]', f'{labels}\nkind = "{kind}"')
    step = baseline("systemone:d", task)
    assert step.scores["C"].accuracy == 1
    assert step.usage.tokens == 24 * 7 * (2 if kind == "multi" else 1)


def test_a_chat_model_behind_the_decision_api_is_named_as_such(api, baseline):
    api.routes["/v1/systemone"] = lambda _: Fails(501)
    with pytest.raises(loop.LoopError, match="no decision model"):
        baseline("systemone:chat")
