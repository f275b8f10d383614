"""Scores an output against assertions. What cannot be evaluated is an error, not a score.

A user's regex or JSON Schema can neither hang nor reach the network. Nothing can interrupt `re` on
another thread, so those checks run in a process of their own.
"""

import atexit
import json
import math
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, TypeGuard

from loop.errors import LoopError

CPU_SECONDS: float = 2

Job = Literal[
    "check_regex",
    "check_schema",
    "search",
    "is_json",
    "holds_json",
    "holds_fitting_json",
    "mismatch",
]

MAX_OUTPUT_BYTES = 2**20
JUDGED = ("similar", "llm-rubric", "factuality", "answer-relevance")
MEASURED = ("latency", "cost")
TAKE_TEXT = (
    *("equals", "contains", "icontains", "contains-any", "contains-all", "starts-with", "regex"),
    *JUDGED,
)
DEFAULT_JUDGE_THRESHOLD = 0.8

Matcher = Callable[[str], object]


class CheckFailed(LoopError):
    """The regex or schema is invalid, or ran away."""

    def __init__(self, cause: str, index: int) -> None:
        super().__init__(cause)
        self.index = index
        """The place of the value on which the check failed."""


def run_bounded(job: Job, rule: Any, value: Any = None) -> Any:
    return map_bounded(job, rule, [value])[0]


def map_bounded(job: Job, rule: Any, values: Sequence[Any]) -> list[Any]:
    """Checks each value under its own time limit, and stops at the first failure."""
    return _worker_of(os.getpid()).map(job, rule, values)


class _Worker:
    """The checking process, which starts when first needed and again after a check ends it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def map(self, job: Job, rule: Any, values: Sequence[Any]) -> list[Any]:
        question = json.dumps([job, rule, values, CPU_SECONDS]).encode() + b"\n"
        with self._lock:
            try:
                return self._ask(question, len(values))
            except CheckFailed:
                raise
            except BaseException:  # Answers that nobody read would go to the next question.
                self._stop()
                raise

    def _ask(self, question: bytes, count: int) -> list[Any]:
        process = self._running()
        assert process.stdin and process.stdout
        process.stdin.write(question)
        process.stdin.flush()
        results = []
        for index in range(count):
            if not (line := process.stdout.readline()):
                self._stop()
                raise CheckFailed(f"stopped after {CPU_SECONDS} s of processor time", index)
            answer = json.loads(line)
            if "error" in answer:
                raise CheckFailed(answer["error"], index)
            results.append(answer["result"])
        return results

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("check_worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            if not (self._process.stdout and self._process.stdout.readline()):
                raise LoopError(f"cannot start {sys.executable} to check regexes and schemas")
        return self._process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


@cache
def _worker_of(pid: int) -> _Worker:
    """Returns this process's worker, since a fork must not share its parent's pipes."""
    return _Worker()


@dataclass(frozen=True)
class JudgeQuestion:
    """A question for a judge. `reference` is the rubric, the reference text or what was asked."""

    kind: str
    reference: str
    output: str


Judge = Callable[[JudgeQuestion], object]


@dataclass(frozen=True)
class Sample:
    """An output, and what else is known of the call that produced it."""

    output: str
    latency: object = None
    """The time that the call took, in milliseconds."""
    cost: object = None
    """The price of the call, in US dollars."""
    judge: Judge | None = None


Check = Callable[[Sample], bool]


class Unscorable(LoopError):
    """An assertion cannot be evaluated. `reason` is the protocol's code for the cause."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason


@dataclass(frozen=True)
class AssertionResult:
    type: str | None
    passed: bool | None = None
    error: Unscorable | None = None

    @property
    def row(self) -> dict[str, Any]:
        if self.error is None:
            return {f"assert_{self.type}": float(bool(self.passed))}
        named = {"assertion": self.type} if self.type else {}
        return {"status": "error", **named, "reason": self.error.reason}


def apply_assertion(assertion: Any, sample: Sample) -> AssertionResult:
    name = _type_of(assertion)
    try:
        passed = compile_assertion(assertion)(sample)
    except Unscorable as error:
        return AssertionResult(name, error=error)
    assert name is not None
    return AssertionResult(name, passed != name.startswith("not-"))


def compile_assertion(assertion: Any) -> Check:
    """Returns the check without its `not-`. Raises `Unscorable` if it could score no output."""
    if not (name := _type_of(assertion)):
        raise Unscorable("invalid_assertion", "an assertion is a mapping with a type")
    kind, value = name.removeprefix("not-"), assertion.get("value")
    if kind == "is-json":
        return lambda sample: _bounded("is_json", None, sample.output)
    if kind == "contains-json":
        return lambda sample: _bounded("holds_json", None, sample.output)
    if kind not in (*_TEXT_CHECKS, *MEASURED, *JUDGED):
        raise Unscorable("unsupported_assertion", f"no assertion type is named {name}")
    if "value" not in assertion:
        raise Unscorable("missing_assertion_value", f"{name} needs a value")
    if kind in MEASURED:
        return _within(kind, value)
    if kind in JUDGED:
        return _judged(kind, value, assertion.get("threshold", DEFAULT_JUDGE_THRESHOLD))
    matches = _TEXT_CHECKS[kind](value)
    return lambda sample: bool(matches(sample.output))


def ask_judge(sample: Sample, kind: str, reference: str) -> float:
    """Returns the judge's score, from 0 to 1."""
    if sample.judge is None:
        raise Unscorable("judge_required", "name a judge model with --judge")
    try:
        score = sample.judge(JudgeQuestion(kind, reference, sample.output))
    except LoopError as error:
        raise Unscorable("evaluator_error", f"the judge failed: {error}") from None
    if not is_score(score):
        raise Unscorable("invalid_judge_result", "the judge gave no score from 0 to 1")
    return score


def is_score(given: object) -> TypeGuard[float]:
    return isinstance(given, int | float) and 0 <= given <= 1


def measurement(sample: Sample, kind: str) -> float:
    measured: Any = getattr(sample, kind)
    if not _is_amount(measured):
        raise Unscorable("missing_or_invalid_measurement", f"no {kind} was measured")
    amount: float = measured
    return amount


def _type_of(assertion: Any) -> str | None:
    name = assertion.get("type") if isinstance(assertion, dict) else None
    return name if isinstance(name, str) and name else None


def _bounded(job: Job, rule: Any, output: str | None = None) -> bool:
    try:
        return bool(run_bounded(job, rule, output))
    except CheckFailed as error:
        raise Unscorable("evaluator_error", str(error)) from None


# An assertion is compiled for every trial, and thousands of cases often share one.
@lru_cache(maxsize=256)
def _check_once(job: Job, rule_json: str) -> None:
    _bounded(job, json.loads(rule_json))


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


def _sought(value: Any) -> str:
    if value == "":
        raise Unscorable(
            "empty_assertion_values", "empty text matches every output; quote the text to look for"
        )
    return str(value)


def _contains(combine: Callable[[Iterator[bool]], bool], values: Any) -> Matcher:
    texts = [*map(_sought, values if isinstance(values, list) else [values])]
    if not texts:
        raise Unscorable("empty_assertion_values", "the list of values is empty")
    return lambda output: combine(text in output for text in texts)


def _contains_in_any_case(value: Any) -> Matcher:
    text = _sought(value).lower()
    return lambda output: text in output.lower()


def _quoted(kind: str, value: Any) -> str:
    if not isinstance(value, str):
        raise Unscorable("evaluator_error", f"{kind} needs text; put the value in quotes")
    return _sought(value)


def _starts_with(value: Any) -> Matcher:
    prefix = _quoted("starts-with", value)
    return lambda output: output.startswith(prefix)


def _matches_regex(pattern: Any) -> Matcher:
    _check_once("check_regex", json.dumps(_quoted("regex", pattern)))
    return lambda output: _bounded("search", pattern, output)


def _fits_schema(schema: Any) -> Matcher:
    _check_once("check_schema", json.dumps(schema))
    return lambda output: _bounded("holds_fitting_json", schema, output)


_TEXT_CHECKS: dict[str, Callable[[Any], Matcher]] = {
    "equals": lambda value: lambda output: output == value,
    "contains": lambda value: _contains(all, [value]),
    "icontains": _contains_in_any_case,
    "contains-any": lambda values: _contains(any, values),
    "contains-all": lambda values: _contains(all, values),
    "regex": _matches_regex,
    "starts-with": _starts_with,
    "is-valid-json-schema": _fits_schema,
}
