"""Reads cases, and checks them against one another and against the prompt's variables."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from loop.guard.evals.checks.assertions import Unscorable, compile_assertion
from loop.guard.evals.checks.bounded import CheckFailed, map_bounded, run_bounded
from loop.guard.evals.inputs.documents import Document, parse_all, read_rows
from loop.guard.evals.inputs.problems import InvalidFile, Problem, refuse
from loop.guard.evals.inputs.quoting import misread_assertion
from loop.guard.evals.inputs.specs import Case, Prompt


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
    """A case's inputs are exactly the prompt's variables."""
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
