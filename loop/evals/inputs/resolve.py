"""Turns a suite or a quick eval into a snapshot of inputs that agree with one another.

It also finds what may be read otherwise than it was meant, such as YAML's unquoted `no` and `010`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.evals.assertions import (
    TAKE_TEXT,
    CheckFailed,
    Unscorable,
    compile_assertion,
    map_bounded,
    run_bounded,
)
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import Document, parse_all, read_document, read_rows
from loop.evals.inputs.project import Project
from loop.evals.inputs.request import Snapshot
from loop.evals.inputs.specs import Case, Config, Evaluator, Prompt, QuickEval, Suite
from loop.evals.inputs.syntax import InvalidFile, Problem, refuse
from loop.placeholders import as_text, variables_of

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


def misread_assertion(assertion: Document) -> Iterator[Problem]:
    """Finds values that YAML changed. Each is an error: it would seek text that nobody wrote."""
    fields = assertion.value if isinstance(assertion.value, dict) else {}
    takes_text = str(fields.get("type")).removeprefix("not-") in TAKE_TEXT
    if takes_text and not isinstance(fields.get("value", {}), dict):
        yield from _misread(assertion.part("value"), str)


def misread_keywords(evaluator: Document) -> Iterator[Problem]:
    if "keywords" in evaluator.value.get("config", {}):
        yield from _misread(evaluator.part("config", "keywords"), str)


def misread_data(part: Document) -> Iterator[Problem]:
    """Finds values that YAML changed. Each is a warning, since it may be meant as a number."""
    return _misread(part, as_text)


def misread_enums(schema: Document) -> Iterator[Problem]:
    for key, child in schema.children():
        yield from misread_data(child) if key == "enum" else misread_enums(child)


def guessed_encodings(*documents: Document) -> Iterator[Problem]:
    for document in documents:
        if not document.encoding.startswith("utf"):
            cause = f"read as {document.encoding}; if its letters look wrong, save it as UTF-8"
            yield Problem(document.path, 1, (), cause)


def _misread(part: Document, as_used: Callable[[Any], str]) -> Iterator[Problem]:
    if isinstance(part.value, dict | list):
        for _, child in part.children():
            yield from _misread(child, as_used)
    elif not isinstance(part.value, str):
        written, used = part.as_written(), as_used(part.value)
        if written is not None and written != used:
            what = written or "an empty value"
            yield part.problem(f"YAML reads {what} as {used}; quote it if it is text")


def read_dataset(path: Path) -> list[Document]:
    if not (cases := read_rows(path)):
        raise InvalidFile([Problem(path, 1, (), "has no cases")])
    parse_all(cases, Case)
    refuse([*repeated_ids(cases), *assertion_problems(cases)])
    return cases


def check_prompt(document: Document) -> Prompt:
    prompt = document.parse(Prompt)
    schemas = [document.part("output_contract")] if prompt.output_contract else []
    for schema in schemas + [document.part("variables", name) for name in prompt.variables]:
        try:
            run_bounded("check_schema", schema.value)
        except CheckFailed as error:
            raise schema.error(str(error)) from None
    return prompt


def repeated_ids(cases: Iterable[Document]) -> Iterator[Problem]:
    seen = set()
    for case in cases:
        if (case_id := case.value["case_id"]) in seen:
            yield case.problem(f"{case_id!r} appears more than once", "case_id")
        seen.add(case_id)


def assertion_problems(cases: Iterable[Document]) -> Iterator[Problem]:
    for case in cases:
        for index in range(len(case.value.get("assert", []))):
            assertion = case.part("assert", index)
            yield from [*misread_assertion(assertion)] or _unscorable(assertion)


def name_problems(cases: Iterable[Document], variables: Iterable[str]) -> Iterator[Problem]:
    """Finds the cases whose inputs are not exactly the prompt's variables."""
    for case in cases:
        inputs = case.value["inputs"]
        for name in sorted(inputs.keys() ^ set(variables)):
            cause = "not a variable of the prompt" if name in inputs else "missing"
            yield case.problem(cause, "inputs", name)


def value_problems(cases: Sequence[Document], schemas: dict[str, Any]) -> Iterator[Problem]:
    for name, schema in schemas.items():
        having = [case for case in cases if name in case.value["inputs"]]
        values = [case.value["inputs"][name] for case in having]
        try:
            mismatches = map_bounded("mismatch", schema, values)
        except CheckFailed as error:
            cause = f"the variable's schema cannot be applied: {error}"
            raise having[error.index].error(cause, "inputs", name) from None
        for case, mismatch in zip(having, mismatches, strict=True):
            if mismatch:
                yield case.problem(mismatch, "inputs", name)


def _unscorable(assertion: Document) -> Iterator[Problem]:
    try:
        compile_assertion(assertion.value)
    except Unscorable as error:
        yield assertion.problem(str(error))


@dataclass(frozen=True)
class Overrides:
    """The caller's settings. They override the suite, which overrides the config."""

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
    """Reads a suite. One without a `model_matrix` gets the caller's models, or the config's."""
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
            *(problem for each in evaluators for problem in misread_keywords(each)),
        ]
    )
    guessed = guessed_encodings(document, prompt, *evaluators, *(rows[0] for rows in datasets))
    for doubt in (*guessed, *misread_enums(prompt)):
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
    for doubt in (*guessed_encodings(document), *_misread_in_cases(cases)):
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
        yield from misread_data(case.part("inputs"))
        yield from misread_enums(case.part("assert"))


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
    """Returns the suite as it runs. With no config and no flags, it keeps the file's digest."""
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
