"""Scores an output against inline assertions. What cannot be evaluated is an error, not a score."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

from jsonschema.protocols import Validator

from loop.errors import LoopError
from loop.evals.checks.bounded import brief, cpu_limit, schema_validator

# `re` looks at the time limit less often the longer its text is.
MAX_OUTPUT_BYTES = 2**20
JUDGED = ("similar", "llm-rubric", "factuality", "answer-relevance")
MEASURED = ("latency", "cost")
DEFAULT_JUDGE_THRESHOLD = 0.8


@dataclass(frozen=True)
class Question:
    """For a judge. `reference` is the rubric, the reference text or the question asked."""

    kind: str
    reference: str
    output: str


Judge = Callable[[Question], object]


@dataclass(frozen=True)
class Sample:
    """An output, and what else is known of the call that produced it."""

    output: str
    latency: object = None
    """Milliseconds."""
    cost: object = None
    """US dollars."""
    judge: Judge | None = None


Check = Callable[[Sample], bool]


class Unscorable(LoopError):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason


@dataclass(frozen=True)
class Outcome:
    type: str | None
    passed: bool | None = None
    error: Unscorable | None = None

    @property
    def row(self) -> dict[str, Any]:
        if self.error is None:
            return {f"assert_{self.type}": float(bool(self.passed))}
        named = {"assertion": self.type} if self.type else {}
        return {"status": "error", **named, "reason": self.error.reason}


def evaluate(assertion: Any, sample: Sample) -> Outcome:
    name = _type_of(assertion)
    try:
        check = compile_assertion(assertion)
        assert name is not None
        if name.removeprefix("not-") in JUDGED:
            passed = check(sample)
        else:
            with _guarded():
                passed = check(sample)
    except Unscorable as error:
        return Outcome(name, error=error)
    return Outcome(name, passed != name.startswith("not-"))


def exit_code(outcomes: Sequence[Outcome]) -> int:
    if not outcomes or any(outcome.error for outcome in outcomes):
        return 1
    return 0 if all(outcome.passed for outcome in outcomes) else 2


def compile_assertion(assertion: Any) -> Check:
    """The check without its `not-`. Raises `Unscorable` if no output could be scored with it."""
    if not (name := _type_of(assertion)):
        raise Unscorable("invalid_assertion", "an assertion is a mapping with a type")
    kind, value = name.removeprefix("not-"), assertion.get("value")
    if kind == "is-json":
        return lambda sample: bool(_parsed(sample.output))
    if kind == "contains-json":
        return lambda sample: any(True for _ in json_candidates(sample.output))
    if kind not in (*_TEXT_CHECKS, *MEASURED, *JUDGED):
        raise Unscorable("unsupported_assertion", f"no assertion type is named {name}")
    if "value" not in assertion:
        raise Unscorable("missing_assertion_value", f"{name} needs a value")
    if kind in MEASURED:
        return _within(kind, value)
    if kind in JUDGED:
        return _judged(kind, value, assertion.get("threshold", DEFAULT_JUDGE_THRESHOLD))
    with _guarded():
        matches = _TEXT_CHECKS[kind](value)
    return lambda sample: bool(matches(sample.output))


def json_candidates(output: str) -> Iterator[Any]:
    """The whole output, each fenced block, and each embedded object or array, if it parses."""
    yield from _parsed(output)
    for block in output.split("```")[1:-1:2]:
        yield from _parsed(block.removeprefix("json"))
    for opening in re.finditer(r"[{\[]", output):
        with suppress(ValueError):
            yield _DECODER.raw_decode(output, opening.start())[0]


def ask_judge(sample: Sample, kind: str, reference: str) -> float:
    """A score from 0 to 1."""
    if sample.judge is None:
        raise Unscorable("judge_required", "name a judge model with --judge")
    try:
        score = sample.judge(Question(kind, reference, sample.output))
    except LoopError as error:
        raise Unscorable("evaluator_error", f"the judge failed: {error}") from None
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise Unscorable("invalid_judge_result", "the judge gave no score from 0 to 1")
    return score


def measurement(sample: Sample, kind: str) -> float:
    measured: Any = getattr(sample, kind)
    if not _is_amount(measured):
        raise Unscorable("missing_or_invalid_measurement", f"no {kind} was measured")
    amount: float = measured
    return amount


def _type_of(assertion: Any) -> str | None:
    name = assertion.get("type") if isinstance(assertion, dict) else None
    return name if isinstance(name, str) and name else None


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        with cpu_limit():
            yield
    except Unscorable:
        raise
    except Exception as error:  # A user's regex or schema can fail in any way at all.
        raise Unscorable("evaluator_error", brief(error)) from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def _parsed(text: str) -> list[Any]:
    try:
        return [_DECODER.decode(text)]
    except ValueError:
        return []


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _within(kind: str, limit: Any) -> Check:
    if not _is_amount(limit):
        raise Unscorable("invalid_measurement_threshold", f"{kind} needs a number, 0 or more")
    return lambda sample: bool(measurement(sample, kind) <= limit)


def _judged(kind: str, reference: Any, threshold: Any) -> Check:
    if kind == "similar" and isinstance(reference, dict):
        reference, threshold = reference.get("value"), reference.get("threshold", threshold)
    if not reference or not _is_amount(threshold) or threshold > 1:
        raise Unscorable(
            "invalid_judge_configuration", f"{kind} needs a value, and a threshold from 0 to 1"
        )

    def check(sample: Sample) -> bool:
        score = ask_judge(sample, kind, str(reference))
        return score if isinstance(score, bool) else bool(score >= threshold)

    return check


Matcher = Callable[[str], object]


def _contains(combine: Callable[[Iterator[bool]], bool], value: Any) -> Matcher:
    items = value if isinstance(value, list) else [value]
    if not items:
        raise Unscorable("empty_assertion_values", "the list of values is empty")
    return lambda output: combine(str(item) in output for item in items)


def _starts_with(prefix: Any) -> Matcher:
    if not isinstance(prefix, str):
        raise Unscorable("evaluator_error", "starts-with needs text; put the value in quotes")
    return lambda output: output.startswith(prefix)


# Checking a schema takes a millisecond, and thousands of cases often share one.
@lru_cache(maxsize=256)
def _validator(schema_json: str) -> Validator:
    return schema_validator(json.loads(schema_json))


def _fits_schema(schema: Any) -> Matcher:
    validator = _validator(json.dumps(schema))
    return lambda output: any(map(validator.is_valid, json_candidates(output)))


_TEXT_CHECKS: dict[str, Callable[[Any], Matcher]] = {
    "equals": lambda value: lambda output: output == value,
    "contains": lambda value: lambda output: str(value) in output,
    "icontains": lambda value: lambda output: str(value).lower() in output.lower(),
    "contains-any": lambda value: _contains(any, value),
    "contains-all": lambda value: _contains(all, value),
    "regex": lambda value: re.compile(value).search,
    "starts-with": _starts_with,
    "is-valid-json-schema": _fits_schema,
}
