"""How the builtin adapter scores each metric of an evaluator."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from loop.classifiers import json_object, parse_answer
from loop.errors import LoopError, explain
from loop.evals.builtin.prompts import contract_labels
from loop.evals.checks.assertions import (
    Sample,
    apply_assertion,
    ask_judge,
    compile_assertion,
    measurement,
)
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Case, Closed, Evaluator
from loop.evals.inputs.template import as_text

TrialScorer = Callable[[Case, Sample], float]

_ALIASES = {"exact_match_score": "exact_match", "latency_ms": "latency"}
_BY_EVALUATOR_TYPE = {"schema": "schema", "judge": "rubric"}


class Choice(Closed):
    """An entry of an evaluator's `config.scorers`."""

    scorer: str
    field: str | None = None


@dataclass(frozen=True)
class _Metric:
    request: RunRequest
    evaluator: Evaluator
    name: str
    field: str | None


def make_scorer(request: RunRequest, evaluator: Evaluator, metric: str) -> TrialScorer:
    try:
        choice = _choice(evaluator, metric)
        return _SCORERS[choice.scorer](_Metric(request, evaluator, metric, choice.field))
    except (LoopError, ValidationError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise LoopError(f"evaluator {evaluator.id}, metric {metric}: {cause}") from None


def scores_assertions(request: RunRequest) -> bool:
    return any(
        _choice(evaluator, metric).scorer == "pass_rate"
        for evaluator in request.evaluators
        for metric in evaluator.metrics
    )


def _choice(evaluator: Evaluator, metric: str) -> Choice:
    if evaluator.type == "human":
        raise LoopError("the builtin adapter cannot stand in for a person")
    chosen = evaluator.config.get("scorers")
    if isinstance(chosen, dict) and metric in chosen:
        choice = Choice.model_validate(chosen[metric])
    else:
        choice = Choice(scorer=_BY_EVALUATOR_TYPE.get(evaluator.type, _ALIASES.get(metric, metric)))
    if choice.scorer not in _SCORERS:
        raise LoopError(
            f"the builtin adapter has no scorer named {choice.scorer}. Set "
            f"config.scorers.{metric}.scorer to one of {', '.join(_SCORERS)}"
        )
    return choice


def _require(cases: Sequence[Case], has: Callable[[Case], object], what: str) -> None:
    for case in cases:
        if not has(case):
            raise LoopError(f"case {case.case_id} has no {what}")


def _all_pass(assertions: Sequence[Any], sample: Sample) -> float:
    results = [apply_assertion(assertion, sample) for assertion in assertions]
    for result in results:
        if result.error:
            raise LoopError(f"{result.type}: {result.error}")
    return float(all(result.passed for result in results))


def _pass_rate(metric: _Metric) -> TrialScorer:
    _require(metric.request.cases, lambda case: case.assertions, "assertions")
    return lambda case, sample: _all_pass(
        [assertion.model_dump(exclude_unset=True) for assertion in case.assertions], sample
    )


def _schema(metric: _Metric) -> TrialScorer:
    schema = metric.evaluator.config.get("schema", metric.request.prompt.output_contract)
    if schema is None:
        raise LoopError("needs config.schema, or an output_contract in the prompt")
    assertion = {"type": "is-valid-json-schema", "value": schema}
    compile_assertion(assertion)
    return lambda _, sample: _all_pass([assertion], sample)


def _rubric(metric: _Metric) -> TrialScorer:
    if not (rubric := metric.evaluator.config.get("rubric")):
        raise LoopError("needs config.rubric")

    def score(case: Case, sample: Sample) -> float:
        known = {"inputs": case.inputs, "expected_outputs": case.expected_outputs}
        reference = f"{as_text(rubric)}\n\nThe metric: {metric.name}\nThe case: {as_text(known)}"
        return float(ask_judge(sample, "llm-rubric", reference))

    return score


def _keyword_recall(metric: _Metric) -> TrialScorer:
    field = metric.field or "should_contain"

    def keywords(case: Case) -> list[Any]:
        given = case.expected_outputs.get(field, metric.evaluator.config.get("keywords", []))
        return given if isinstance(given, list) else [given]

    def score(case: Case, sample: Sample) -> float:
        found = [str(word).lower() in sample.output.lower() for word in keywords(case)]
        return sum(found) / len(found)

    _require(metric.request.cases, keywords, f"expected_outputs.{field}")
    return score


def _exact_match(metric: _Metric) -> TrialScorer:
    """A JSON reply is matched field by field. Any other is matched whole, once trimmed."""

    def expected(case: Case) -> dict[str, Any]:
        return {k: v for k, v in case.expected_outputs.items() if metric.field in (None, k)}

    def score(case: Case, sample: Sample) -> float:
        wanted, reply = expected(case), json_object(sample.output) or {}
        whole = [*map(as_text, wanted.values())] == [sample.output.strip()]
        return float(whole or all(k in reply and reply[k] == v for k, v in wanted.items()))

    _require(metric.request.cases, expected, f"expected_outputs.{metric.field or ''}".rstrip("."))
    return score


def _label_field(metric: _Metric) -> str:
    cases = metric.request.cases
    fields = {field for case in cases for field in case.expected_outputs}
    if metric.field is None and len(fields) != 1:
        raise LoopError("name the expected output to score, as `field` in config.scorers")
    field = metric.field or fields.pop()
    what = f"label in expected_outputs.{field}"
    _require(cases, lambda case: isinstance(case.expected_outputs.get(field), str), what)
    return field


def _accuracy(metric: _Metric) -> TrialScorer:
    """Reads a JSON reply as the loop does. A bare label counts too, unless JSON was enforced."""
    field, prompt = _label_field(metric), metric.request.prompt
    allowed = contract_labels(prompt.output_contract).get(field)
    _require(
        metric.request.cases,
        lambda case: not allowed or case.expected_outputs[field] in allowed,
        f"{field} that the output_contract allows",
    )

    def score(case: Case, sample: Sample) -> float:
        reply, label = sample.output, case.expected_outputs[field]
        if json_object(reply) is None and not prompt.metadata.get("structured_output"):
            reply = as_text({field: reply})
        return float(parse_answer(reply, {field: allowed or [label]})[field] == label)

    return score


def _balanced_accuracy(metric: _Metric) -> TrialScorer:
    """Weighs each case so that the mean over cases is the mean of the labels' recalls."""
    field, right = _label_field(metric), _accuracy(metric)
    counts = Counter(case.expected_outputs[field] for case in metric.request.cases)
    weights = {label: counts.total() / len(counts) / count for label, count in counts.items()}
    return lambda case, sample: right(case, sample) * weights[case.expected_outputs[field]]


def _latency(metric: _Metric) -> TrialScorer:
    unit = metric.evaluator.metric_definitions[metric.name].unit
    milliseconds = 1000 if unit in ("s", "second", "seconds") else 1
    return lambda _, sample: measurement(sample, "latency") / milliseconds


_SCORERS: dict[str, Callable[[_Metric], TrialScorer]] = {
    "pass_rate": _pass_rate,
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "exact_match": _exact_match,
    "keyword_recall": _keyword_recall,
    "schema": _schema,
    "rubric": _rubric,
    "latency": _latency,
    "cost": lambda _: lambda _, sample: measurement(sample, "cost"),
}
