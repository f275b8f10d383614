import itertools
import json

import pytest

from loop.evals.gate import is_weak, load_run
from tests.evals.workspace import MILLISECONDS, RATIO
from tests.fake_api import Fails, Raw, Says

CONTRACT = {"type": "object", "properties": {"kind": {"enum": ["common", "rare"]}}}
RUBRIC = {"type": "llm-rubric", "value": "is polite"}
USER, ASSISTANT = {"role": "user", "content": "{{text}}"}, {"role": "assistant", "content": "So?"}
ARGUMENTS = {"type": "object", "properties": {"order": {"type": "integer"}}}
LOOKUP = {"name": "lookup", "description": "Finds an order", "parameters": ARGUMENTS}


@pytest.fixture
def suite(project, api):
    """One case on Claude. The fake model repeats the user's message."""
    project.cases(["a"], **{"assert": [{"type": "contains", "value": "text of a"}]})
    project.metrics(pass_rate=RATIO)
    project.suite(model_matrix=["anthropic"], thresholds={"pass_rate": 0.6})
    return project


@pytest.fixture
def fast(suite, in_process):
    return suite


def builtin(project, *more, folder="run"):
    return project.eval(folder, *more, adapter="builtin")


def test_the_executable_imports_none_of_the_users_modules(suite):
    suite.write("json.py", "raise SystemExit('a module of the user was imported')")
    suite.prompt("{{text}}", output_contract=CONTRACT)
    suite.cases(["a"], **{"assert": [{"type": "contains", "value": "kind"}]})
    assert builtin(suite, "--models", "local:words", "--concurrency=2").code == 0


def test_both_providers_are_paced_and_their_bodies_kept_without_the_key(fast, api):
    fast.suite(sampling_config={"max_tokens": 50})
    api.latency = 0.05
    flags = (
        "--trials=4",
        "--concurrency=2",
        "--keep-requests",
    )
    assert builtin(fast, "--models", "anthropic,openai:m", *flags).code == 0
    assert max(api.at_once) == 2
    kept = fast.read("run/requests.jsonl")
    assert [row["body"] for row in kept] == [call.body for call in api.calls]
    assert kept[0]["body"]["max_tokens"] == 50
    assert fast.read("run/artifact_refs.json")["references"]["requests"]["uri"] == "requests.jsonl"
    assert not any("made-up-key" in path.read_text() for path in (fast.root / "run").iterdir())
    assert "total_cost" not in fast.read("run/run_manifest.json")
    assert fast.loop("gate", "run", "--adapter", "builtin").code == 0


def test_each_trial_is_cached_apart_with_its_first_latency_and_cost(fast, api):
    answers = (Says(f"text of a, {number}") for number in itertools.count())
    api.script, api.latency = lambda _: next(answers), 0.02
    first = builtin(fast, "--trials=14", "--json").json
    second = builtin(fast, "--trials=14", "--json", folder="again").json
    assert fast.read("run/cases.jsonl") == fast.read("again/cases.jsonl")
    trials = fast.read("again/cases.jsonl")[0]["per_trial_outputs"]
    assert len({trial["output"] for trial in trials}) == second["replies_reused"] == 14
    assert min(trial["latency_ms"] for trial in trials) >= 20
    assert first["total_cost"] == second["total_cost"] == sum(t["cost"] for t in trials) > 0


@pytest.mark.parametrize(
    ("template", "system"),
    [
        ('{"a": {"b": 1}} {{ text }}', ""),
        ({"user": '{"a": {"b": 1}} {{text}}', "system": "Be {{label}}"}, "Be {{label}}"),
        ({"messages": [{"role": "user", "content": '{"a": {"b": 1}} {{text}}'}]}, ""),
    ],
)
def test_a_cases_text_reaches_the_model_unchanged(fast, api, template, system):
    text = "{{label}} {# ^{{x} {{text}} \\1 中文😀"
    fast.prompt(template, output_contract=CONTRACT)
    case = {"case_id": "a", "inputs": {"text": text}, "expected_outputs": {"label": "gold"}}
    fast.write("promptops/datasets/d.jsonl", [case | {"assert": [{"type": "contains-json"}]}])
    assert builtin(fast).code == 0
    (call,) = api.calls
    assert (call.system, call.user, call.schema) == (system, '{"a": {"b": 1}} ' + text, None)


@pytest.mark.parametrize(
    ("metric", "expected", "reply", "score"),
    [
        ("keyword_recall", {"should_contain": ["Cat", "dog"]}, "a cat", 0.5),
        ("exact_match_score", {"text": "yes"}, "yes\n", 1),
        ("exact_match", {"text": "yes"}, "Yes", 0),
        ("exact_match", {"a": 1, "b": "x"}, '{"b": "x", "a": 1, "c": 2}', 1),
        ("exact_match", {"a": 1, "b": "x"}, '{"a": 1}', 0),
        ("accuracy", {"kind": "rare"}, '```json\n{"kind": "Rare"}\n```', 1),
        ("accuracy", {"kind": "rare"}, " RARE\n", 1),
        ("accuracy", {"kind": "rare"}, "not rare", 0),
        ("schema", {}, '{"kind": "rare"}', 1),
        ("schema", {}, '{"kind": "other"}', 0),
    ],
)
def test_the_scorers(fast, api, metric, expected, reply, score):
    api.script = lambda _: Says(reply)
    fast.prompt("{{text}}", output_contract=CONTRACT)
    fast.cases(["a"], expected_outputs=expected)
    fast.metrics(**{metric: RATIO})
    fast.suite(thresholds=None)
    assert builtin(fast, "--json").json["metrics"] == {metric: score}


def test_balanced_accuracy_sees_a_model_that_always_says_the_majority(fast, api):
    api.script = lambda _: Says("common")
    kinds = ["common"] * 9 + ["rare"]
    rows = [
        {"case_id": str(n), "inputs": {"text": str(n)}, "expected_outputs": {"kind": kind}}
        for n, kind in enumerate(kinds)
    ]
    fast.write("promptops/datasets/d.jsonl", rows)
    fast.metrics(accuracy=RATIO, balanced_accuracy=RATIO)
    fast.suite(thresholds=None)
    metrics = builtin(fast, "--json").json["metrics"]
    assert metrics == pytest.approx({"accuracy": 0.9, "balanced_accuracy": 0.5})


@pytest.mark.parametrize("model", ["anthropic", "local:words"])
def test_latency_and_cost_are_measured(fast, model):
    fast.prompt("{{text}}", output_contract=CONTRACT)
    scorers = {"seconds": {"scorer": "latency"}}
    seconds, dollars = (MILLISECONDS | {"unit": unit} for unit in ("s", "USD"))
    fast.metrics(config={"scorers": scorers}, latency=MILLISECONDS, seconds=seconds, cost=dollars)
    fast.suite(thresholds=None)
    metrics = builtin(fast, "--json", "--models", model).json["metrics"]
    assert metrics["latency"] == pytest.approx(1000 * metrics["seconds"]) != 0
    assert (metrics["cost"] > 0) == (model == "anthropic")


@pytest.mark.parametrize(
    ("verdict", "code", "message"),
    [
        (Says('{"score": 0.9}'), 0, ""),
        (Says('{"score": 0.2}'), 2, ""),
        (Says('{"score": 7}'), 2, "invalid_judge_result"),
        (Says('{"score": 1}', stop="max_tokens"), 2, "invalid_judge_result"),
        (Fails(401), 2, "the API key was rejected"),
    ],
)
def test_a_judge_grades_and_its_failure_is_never_a_score(fast, api, verdict, code, message):
    api.script = lambda call: verdict if call.schema else None
    fast.cases(["a"], **{"assert": [RUBRIC]})
    ended = builtin(fast, "--judge", "anthropic:claude-haiku-5-5")
    assert ended.code == code
    assert message in ended.err
    assert (fast.root / "run/evaluation.json").exists() == (not message)
    assert json.loads(api.calls[1].user) == {"reference": "is polite", "output": "Say text of a"}


def test_a_judge_evaluator_scores_by_its_rubric_and_the_judge_is_paid_for(fast, api):
    api.script = lambda call: Says('{"score": 0.7}') if call.schema else None
    fast.metrics("judge", {"rubric": "is kind"}, kindness=RATIO)
    fast.suite(thresholds={"kindness": 0.7}, sampling_config={"judge": "anthropic"})
    result = builtin(fast, "--json").json
    assert (result["status"], result["metrics"]) == ("pass", {"kindness": 0.7})
    assert result["total_cost"] > fast.read("run/cases.jsonl")[0]["per_trial_outputs"][0]["cost"]


def test_the_scorer_takes_a_judge(empty, api):
    api.script = lambda _: Says('{"score": 0.1}')
    files = empty.write("out.txt", "Go away"), empty.write("a.yaml", [RUBRIC])
    ended = empty.loop("score", *files, "--judge", "anthropic")
    assert (ended.code, ended.json) == (2, [{"assert_llm-rubric": 0}])


def test_the_cost_budget_is_a_hard_cap(fast, api):
    api.script = lambda _: Says("text of a" + " word" * 800)
    fast.suite(budgets={"cost_budget": 0.05}, trials=20)
    ended = builtin(fast)
    assert (ended.code, "cost budget" in ended.err) == (2, True)
    assert 0 < api.billed_tokens * 15 / 1e6 <= 0.05


COSTLY = {"assert": [{"type": "cost", "value": 1}]}


@pytest.mark.parametrize(
    ("change", "model", "message"),
    [
        (lambda p: p.cases(["a"], **{"assert": [RUBRIC]}), "anthropic", "judge_required"),
        (lambda p: p.cases(["a"]), "anthropic", "case a has no assertions"),
        (lambda p: p.cases(["a"], **COSTLY), "openai:m", "price of openai:m is unknown"),
        (lambda p: p.suite(budgets={"cost_budget": 1}), "openai:m", "price of openai:m is unknown"),
        (lambda p: p.suite(sampling_config={"top_p": 1}), "anthropic", "cannot send top_p"),
        (lambda p: p.metrics(pass_rate=RATIO, wit=RATIO), "anthropic", "no scorer named wit"),
        (lambda p: p.metrics("human", pass_rate=RATIO), "anthropic", "stand in for a person"),
        (lambda p: p.prompt(["{{text}}"]), "anthropic", "message 1 in the template"),
        (lambda p: p.prompt([USER, ASSISTANT]), "anthropic", "must end with a user message"),
        (lambda p: p.prompt("{{text}}", tool_contract={"tools": [1]}), "anthropic", "give `tools`"),
        (lambda p: p.prompt("{{text}}", tool_contract=LOOKUP), "local:words", "can call tools"),
        (lambda p: None, "anthropic,local:words", "can only choose among labels"),
        (lambda p: None, "anthropic,gpt", "unknown model 'gpt'"),
        (lambda p: None, "default", "defaults.model"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_call(suite, api, change, model, message):
    change(suite)
    ended = builtin(suite, "--models", model)
    assert (ended.code, api.calls) == (1, [])
    assert message in ended.err
    assert not (suite.root / "run").exists()


def test_assertions_that_no_metric_reads_get_a_warning(fast):
    fast.metrics(latency=MILLISECONDS)
    fast.suite(thresholds=None)
    assert "warning: the cases' assertions are not checked" in builtin(fast).err


def test_the_model_default_is_recorded_as_the_configs_model(fast):
    fast.write("promptops.config.yaml", {"defaults": {"model": "openai:m"}})
    assert builtin(fast, "--models", "default").code == 0
    assert fast.read("run/run_manifest.json")["model_ids"] == ["openai:m"]


@pytest.mark.parametrize("model", ["anthropic", "openai:m"])
def test_every_turn_is_filled_and_sent_in_order(fast, api, model):
    api.script = lambda _: Says("text of a")
    fast.prompt([{"role": "system", "content": "Help"}, USER, ASSISTANT, USER | {"content": "Go"}])
    assert builtin(fast, "--models", model).code == 0
    sent = [(turn["role"], turn["content"]) for turn in api.calls[0].body["messages"]]
    assert sent[-3:] == [("user", "text of a"), ("assistant", "So?"), ("user", "Go")]


@pytest.mark.parametrize(
    "contract",
    [
        LOOKUP,
        [{"type": "function", "function": LOOKUP}],
        {"tools": [{"name": "lookup", "description": "Finds an order", "input_schema": ARGUMENTS}]},
        {"lookup": {"description": "Finds an order", "parameters": ARGUMENTS}},
    ],
)
def test_tools_are_offered_and_their_calls_are_the_output(fast, api, contract):
    called = {"function": {"name": "lookup", "arguments": '{"order": 7}'}}
    choice = {"message": {"content": None, "tool_calls": [called]}, "finish_reason": "tool_calls"}
    reply = {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
    api.script = lambda _: Raw(json.dumps(reply).encode(), "application/json")
    fast.prompt("{{text}}", tool_contract=contract)
    wanted = {"const": {"name": "lookup", "arguments": {"order": 7}}}
    fast.cases(["a"], **{"assert": [{"type": "is-valid-json-schema", "value": wanted}]})
    assert builtin(fast, "--models", "openai:m").code == 0
    assert api.calls[0].body["tools"] == [{"type": "function", "function": LOOKUP}]


@pytest.mark.parametrize("unreadable", ["It is fine.", '{"score": 7}'])
def test_a_judge_is_asked_again_after_a_reply_that_could_not_be_read(fast, api, unreadable):
    fast.cases(["a"], **{"assert": [RUBRIC]})
    files = fast.write("out.txt", "Go away"), fast.write("a.yaml", [RUBRIC])
    codes = []
    for folder, verdict in (("first", unreadable), ("second", '{"score": 1}')):
        api.script = lambda call, verdict=verdict: Says(verdict) if call.schema else None
        codes.append(builtin(fast, "--judge", "anthropic", folder=folder).code)
        codes.append(fast.loop("score", *files, "--judge", "anthropic").code)
    assert codes == [2, 1, 0, 0]


def test_a_request_that_the_server_rejects_passes_nothing_and_is_named(fast, api):
    filtered = Fails(400, "invalid_request_error", "filtered", code="content_filter")
    api.script = lambda call: filtered if call.user.endswith("b") else None
    fast.cases(["a", "b"], **{"assert": [{"type": "not-contains", "value": "sorry"}]})
    ended = builtin(fast, "--models", "openai:m")
    assert ended.code == 2
    assert ["openai:m", "b", "1", "filtered"] in map(str.split, ended.out.splitlines())


def test_only_wrong_cases_miss_a_balanced_threshold_and_each_shows_its_label(fast, api):
    api.script = lambda _: Says("common")
    rows = [
        {"case_id": f"{kind}{n}", "inputs": {"text": str(n)}, "expected_outputs": {"kind": kind}}
        for n, kind in enumerate(["common"] * 9 + ["rare"])
    ]
    fast.write("promptops/datasets/d.jsonl", rows)
    fast.metrics(balanced_accuracy=RATIO)
    fast.suite(thresholds={"balanced_accuracy": 0.8})
    listed = builtin(fast).out.split("Cases that missed a threshold")[1].splitlines()[2:]
    assert [line.split()[1:] for line in listed] == [
        ["rare9", "balanced_accuracy", "0", "rare", "common"]
    ]
    stored = load_run(fast.root / "run")
    assert [case.case_id for case in stored.cases if is_weak(stored, case)] == ["rare9"]


@pytest.mark.parametrize(("limit", "calls", "code"), [(100_000, 20, 0), (10_000, 4, 2)])
def test_a_large_run_gets_a_verdict_or_stops_early(fast, api, monkeypatch, limit, calls, code):
    for name, value in {"_LARGE_RUN": 10, "_SIZE_SAMPLE": 4, "MAX_EVIDENCE_BYTES": limit}.items():
        monkeypatch.setattr(f"loop.evals.builtin.execute.{name}", value)
    api.script = lambda call: Says(call.user + "." * 1000)
    cases = [
        {
            "case_id": n,
            "inputs": {"text": n},
            "assert": [{"type": "starts-with", "value": f"Say {n}."}],
        }
        for n in map(str, range(20))
    ]
    fast.write("promptops/datasets/d.jsonl", cases)
    fast.suite(thresholds={"pass_rate": 1})
    ended = builtin(fast)
    assert (ended.code, len(api.calls), "stopped after" in ended.err) == (code, calls, code == 2)
