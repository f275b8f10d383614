"""Scores one saved output against a file of assertions."""

from pathlib import Path

from loop.evals.checks.assertions import (
    MAX_OUTPUT_BYTES,
    Judge,
    Outcome,
    Question,
    Sample,
    evaluate,
)
from loop.evals.inputs.documents import read_document, read_text
from loop.evals.inputs.specs import Open


def score_files(
    output: Path, assertions: Path, measurements: Path | None, judge: str | None
) -> list[Outcome]:
    text, listed = read_text(output, MAX_OUTPUT_BYTES), read_document(assertions)
    if not isinstance(listed.value, list):
        raise listed.error("must be a list of assertions")
    measured = dict(read_document(measurements).parse(Open)) if measurements else {}
    asked = _model_judge(judge) if judge else None
    sample = Sample(text, measured.get("latency"), measured.get("cost"), asked)
    return [evaluate(assertion, sample) for assertion in listed.value]


def _model_judge(model: str) -> Judge:
    from loop.evals.builtin.judge import judge_request, judge_score
    from loop.models.client import open_client

    def judge(question: Question) -> object:
        with open_client(model) as client:
            return judge_score(*client.complete([judge_request(question)]))

    return judge
