"""Scores one saved output against a file of assertions."""

from pathlib import Path

from loop.evals.checks.assertions import (
    MAX_OUTPUT_BYTES,
    AssertionResult,
    Judge,
    Question,
    Sample,
    apply_assertion,
)
from loop.evals.inputs.documents import read_document, read_text
from loop.evals.inputs.problems import refuse
from loop.evals.inputs.quoting import misread_assertion
from loop.evals.inputs.specs import Open
from loop.events import Watch


def score_files(
    output: Path, assertions: Path, measurements: Path | None, judge: str | None, watch: Watch
) -> list[AssertionResult]:
    text, listed = read_text(output, MAX_OUTPUT_BYTES), read_document(assertions)
    if not isinstance(listed.value, list):
        raise listed.error("must be a list of assertions")
    refuse([problem for _, each in listed.children() for problem in misread_assertion(each)])
    measured = dict(read_document(measurements).parse(Open)) if measurements else {}
    asked = _model_judge(judge, watch) if judge else None
    sample = Sample(text, measured.get("latency"), measured.get("cost"), asked)
    watch.working("assertions", len(listed.value))
    results = []
    for assertion in listed.value:
        watch.check()
        results.append(apply_assertion(assertion, sample))
        watch.advance(1)
    return results


def _model_judge(model: str, watch: Watch) -> Judge:
    from loop.evals.builtin.judge import is_readable, judge_request, judge_score
    from loop.models.client import open_client

    def judge(question: Question) -> object:
        with open_client(model, watch=watch) as client:
            return judge_score(*client.complete([judge_request(question)], usable=is_readable))

    return judge
