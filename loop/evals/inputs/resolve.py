"""Turns a suite or a quick eval into a snapshot of inputs that agree with one another."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator

from loop.errors import LoopError
from loop.evals.checks.assertions import Unscorable, compile_assertion
from loop.evals.checks.bounded import brief, cpu_limit, schema_validator
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import Document, parse_all, read_document, read_rows
from loop.evals.inputs.problems import InvalidFile, Problem, refuse
from loop.evals.inputs.project import Project
from loop.evals.inputs.request import Snapshot
from loop.evals.inputs.specs import Case, Config, Evaluator, Prompt, QuickEval, Suite
from loop.evals.inputs.template import placeholders

RATIO = {"version": "1.0.0", "direction": "higher_is_better", "unit": "ratio"}
# Its digest is part of every quick run, so it is apastra's to the letter.
_INLINE_EVALUATOR = {
    "id": "inline-assertions-v2",
    "type": "deterministic",
    "metrics": ["pass_rate"],
    "metric_definitions": {"pass_rate": RATIO},
    "config": {
        "source": "case.assert",
        "aggregation": "all assertions pass per trial; mean across trials",
    },
}


@dataclass(frozen=True)
class Overrides:
    """From the command line. They beat the suite, which beats the config."""

    models: Sequence[str] = ()
    trials: int | None = None
    timeout: float | None = None
    judge: str | None = None


def resolve_suite(path: Path, project: Project, overrides: Overrides) -> Snapshot:
    config, document = project.config, read_document(path)
    fallback = overrides.models or ([config.defaults.model] if config.defaults.model else [])
    if fallback and isinstance(document.value, dict) and "model_matrix" not in document.value:
        document = replace(document, value=document.value | {"model_matrix": [*fallback]})
    suite = document.parse(Suite)

    def referenced(kind: str, *keys: str | int) -> Path:
        try:
            return project.resolve(kind, document.part(*keys).value)
        except LoopError as error:
            raise document.error(str(error), *keys) from None

    def listed(kind: str) -> list[Path]:
        return [referenced(kind, kind, index) for index in range(len(document.value[kind]))]

    prompt = read_document(referenced("prompts", "prompt"))
    variables = variable_validators(prompt)
    datasets = [read_dataset(path) for path in listed("datasets")]
    evaluators = [read_document(path) for path in listed("evaluators")]
    metrics, cases = _metrics(evaluators), [case for rows in datasets for case in rows]
    unknown = [metric for metric in suite.thresholds if metric not in metrics]
    refuse(
        [
            *(document.problem("no evaluator defines it", "thresholds", name) for name in unknown),
            *_repeated_ids(cases),
            *(problem for case in cases for problem in _input_problems(case, variables)),
        ]
    )
    return Snapshot(
        suite=_with_settings(document.value, metrics, config, overrides),
        prompt=prompt.value,
        datasets=[[case.value for case in rows] for rows in datasets],
        evaluators=[evaluator.value for evaluator in evaluators],
    )


def resolve_quick_eval(path: Path, project: Project, overrides: Overrides) -> Snapshot:
    document, config = read_document(path), project.config
    quick = document.parse(QuickEval)
    cases = [document.part("cases", index) for index in range(len(quick.cases))]
    variables = dict.fromkeys(sorted(placeholders(quick.prompt)), schema_validator({}))
    unchecked = [case for case in cases if not case.value.get("assert")]
    refuse(
        [
            *_repeated_ids(cases),
            *(case.problem("every case needs an assertion", "assert") for case in unchecked),
            *(problem for case in cases for problem in _input_problems(case, variables)),
            *_assertion_problems(cases),
        ]
    )
    suite = {
        "id": quick.id,
        "name": quick.id,
        "prompt": f"{quick.id}-prompt",
        "datasets": [f"{quick.id}-cases"],
        "evaluators": [_INLINE_EVALUATOR["id"]],
        "model_matrix": [*(overrides.models or filter(None, [config.defaults.model]))],
        "thresholds": quick.thresholds.model_dump(exclude_none=True),
        "extensions": {"quick_eval_digest": digest_value(document.value)},
    }
    return Snapshot(
        suite={"trials": 1} | _with_settings(suite, ["pass_rate"], config, overrides),
        prompt={
            "id": suite["prompt"],
            "template": quick.prompt,
            "variables": {name: {} for name in variables},
        },
        datasets=[document.value["cases"]],
        evaluators=[_INLINE_EVALUATOR],
    )


def read_dataset(path: Path) -> list[Document]:
    if not (cases := read_rows(path)):
        raise InvalidFile([Problem(path, 1, (), "has no cases")])
    parse_all(cases, Case)
    refuse([*_repeated_ids(cases), *_assertion_problems(cases)])
    return cases


def variable_validators(prompt: Document) -> dict[str, Validator]:
    """Also checks the rest of the prompt."""
    spec = prompt.parse(Prompt)
    if spec.output_contract:
        _validator(prompt.part("output_contract"))
    return {name: _validator(prompt.part("variables", name)) for name in spec.variables}


def _validator(schema: Document) -> Validator:
    try:
        with cpu_limit():
            return schema_validator(schema.value)
    except Exception as error:  # A user's schema can fail in any way at all.
        raise schema.error(brief(error)) from None


def _metrics(evaluators: list[Document]) -> list[str]:
    metrics: list[str] = []
    for document, evaluator in zip(evaluators, parse_all(evaluators, Evaluator), strict=True):
        for index, metric in enumerate(evaluator.metrics):
            if metric in metrics:
                raise document.error(f"another evaluator defines {metric} too", "metrics", index)
        metrics += evaluator.metrics
    return metrics


def _repeated_ids(cases: Iterable[Document]) -> Iterator[Problem]:
    seen = set()
    for case in cases:
        if (case_id := case.value["case_id"]) in seen:
            yield case.problem(f"{case_id!r} appears more than once", "case_id")
        seen.add(case_id)


def _assertion_problems(cases: Iterable[Document]) -> Iterator[Problem]:
    for case in cases:
        for index, assertion in enumerate(case.value.get("assert", [])):
            try:
                compile_assertion(assertion)
            except Unscorable as error:
                yield case.problem(str(error), "assert", index)


def _input_problems(case: Document, variables: dict[str, Validator]) -> Iterator[Problem]:
    inputs = case.value["inputs"]
    for name in sorted(inputs.keys() ^ variables.keys()):
        cause = "not a variable of the prompt" if name in inputs else "missing"
        yield case.problem(cause, "inputs", name)
    for name in sorted(inputs.keys() & variables.keys()):
        try:
            with cpu_limit():
                mismatch = best_match(variables[name].iter_errors(inputs[name]))
        except Exception as error:  # Stops at once, since every case might take as long.
            cause = f"the variable's schema cannot be applied: {brief(error)}"
            raise case.error(cause, "inputs", name) from None
        if mismatch:
            yield case.problem(mismatch.message[-200:], "inputs", name)


def _with_settings(
    suite: dict[str, Any], metrics: list[str], config: Config, overrides: Overrides
) -> dict[str, Any]:
    """The suite as it runs. With no config and no flags, that is the file, with the same digest."""
    defaults = config.defaults
    sampling = _given(
        temperature=defaults.temperature, max_tokens=defaults.max_tokens, judge=defaults.judge
    )
    thresholds = {name: limit for name, limit in config.thresholds.items() if name in metrics}
    return suite | _given(
        trials=overrides.trials or suite.get("trials") or defaults.trials,
        thresholds=thresholds | suite.get("thresholds", {}) or None,
        sampling_config=sampling | suite.get("sampling_config", {}) | _given(judge=overrides.judge)
        or None,
        timeouts=_given(run=overrides.timeout) or None,
    )


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
