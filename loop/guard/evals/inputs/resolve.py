"""Turns a suite or a quick eval into a snapshot of inputs that agree with one another."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.guard.evals.inputs import quoting
from loop.guard.evals.inputs.cases import (
    assertion_problems,
    check_prompt,
    name_problems,
    read_dataset,
    repeated_ids,
    value_problems,
)
from loop.guard.evals.inputs.digest import digest_value
from loop.guard.evals.inputs.documents import Document, parse_all, read_document
from loop.guard.evals.inputs.problems import Problem, refuse
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.request import Snapshot
from loop.guard.evals.inputs.specs import Config, Evaluator, QuickEval, Suite
from loop.placeholders import variables_of

Warn = Callable[[Problem], None]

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
    """From the caller. They beat the suite, which beats the config."""

    models: Sequence[str] = ()
    trials: int | None = None
    timeout: float | None = None
    judge: str | None = None
    adapter: str | PathLike[str] | None = None
    concurrency: int | None = None
    keep_requests: bool = False

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise LoopError("--timeout must be a number of seconds above 0")
        for flag, number in (("--trials", self.trials), ("--concurrency", self.concurrency)):
            if number is not None and number < 1:
                raise LoopError(f"{flag} must be 1 or more")

    @property
    def builtin_flags(self) -> list[str]:
        flags = [f"--concurrency={self.concurrency}"] if self.concurrency else []
        return flags + (["--keep-requests"] if self.keep_requests else [])


def _say_nothing(_: Problem) -> None:
    pass


def read_suite(path: Path, project: Project, models: Sequence[str] = ()) -> Document:
    """A suite without a `model_matrix` gets the caller's models, or else the config's."""
    document, default = read_document(path), project.config.defaults.model
    fallback = models or ([default] if default else [])
    if fallback and isinstance(document.value, dict) and "model_matrix" not in document.value:
        return replace(document, value=document.value | {"model_matrix": [*fallback]})
    return document


def resolve_suite(
    path: Path, project: Project, overrides: Overrides, warn: Warn = _say_nothing
) -> Snapshot:
    config, document = project.config, read_suite(path, project, overrides.models)
    suite = document.parse(Suite)

    def referenced(kind: str, *keys: str | int) -> Path:
        try:
            return project.resolve(kind, document.part(*keys).value)
        except LoopError as error:
            raise document.error(str(error), *keys) from None

    def listed(kind: str) -> list[Path]:
        return [referenced(kind, kind, index) for index in range(len(document.value[kind]))]

    prompt = read_document(referenced("prompts", "prompt"))
    variables = check_prompt(prompt).variables
    datasets = [read_dataset(path) for path in listed("datasets")]
    evaluators = [read_document(path) for path in listed("evaluators")]
    metrics, cases = _metrics(evaluators), [case for rows in datasets for case in rows]
    unknown = [metric for metric in suite.thresholds if metric not in metrics]
    refuse(
        [
            *(document.problem("no evaluator defines it", "thresholds", name) for name in unknown),
            *repeated_ids(cases),
            *name_problems(cases, variables),
            *value_problems(cases, variables),
            *(problem for each in evaluators for problem in quoting.misread_keywords(each)),
        ]
    )
    guessed = quoting.guessed_encodings(prompt, *evaluators, *(rows[0] for rows in datasets))
    for doubt in (*guessed, *quoting.misread_enums(prompt)):
        warn(doubt)
    return Snapshot(
        suite=_with_settings(document.value, metrics, config, overrides),
        prompt=prompt.value,
        datasets=[[case.value for case in rows] for rows in datasets],
        evaluators=[evaluator.value for evaluator in evaluators],
    )


def resolve_quick_eval(
    path: Path, project: Project, overrides: Overrides, warn: Warn = _say_nothing
) -> Snapshot:
    document, config = read_document(path), project.config
    quick = document.parse(QuickEval)
    cases = [document.part("cases", index) for index in range(len(quick.cases))]
    variables = variables_of(quick.prompt, quick.cases[0].inputs)
    unchecked = [case for case in cases if not case.value.get("assert")]
    refuse(
        [
            *repeated_ids(cases),
            *(case.problem("every case needs an assertion", "assert") for case in unchecked),
            *name_problems(cases, variables),
            *assertion_problems(cases),
        ]
    )
    for doubt in (*quoting.guessed_encodings(document), *_misread_in_cases(cases)):
        warn(doubt)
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


def _misread_in_cases(cases: list[Document]) -> Iterator[Problem]:
    for case in cases:
        yield from quoting.misread_data(case.part("inputs"))
        yield from quoting.misread_enums(case.part("assert"))


def _metrics(evaluators: list[Document]) -> list[str]:
    metrics: list[str] = []
    for document, evaluator in zip(evaluators, parse_all(evaluators, Evaluator), strict=True):
        for index, metric in enumerate(evaluator.metrics):
            if metric in metrics:
                raise document.error(f"another evaluator defines {metric} too", "metrics", index)
        metrics += evaluator.metrics
    return metrics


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
