"""Scores one saved output against a file of assertions."""

from pathlib import Path

from loop.errors import LoopError
from loop.events import Callbacks
from loop.guard.evals.checks.assertions import (
    MAX_OUTPUT_BYTES,
    AssertionResult,
    Judge,
    JudgeQuestion,
    Sample,
    apply_assertion,
)
from loop.guard.evals.inputs.documents import read_document, read_text
from loop.guard.evals.inputs.problems import refuse
from loop.guard.evals.inputs.quoting import misread_assertion
from loop.guard.evals.inputs.specs import Open


def score_files(
    output: Path,
    assertions: Path,
    measurements: Path | None,
    judge: str | None,
    callbacks: Callbacks,
) -> list[AssertionResult]:
    text, listed = read_text(output, MAX_OUTPUT_BYTES), read_document(assertions)
    if not isinstance(listed.value, list):
        raise listed.error("must be a list of assertions")
    refuse([problem for _, each in listed.children() for problem in misread_assertion(each)])
    measured = dict(read_document(measurements).parse(Open)) if measurements else {}
    asked = _model_judge(judge, callbacks) if judge else None
    sample = Sample(text, measured.get("latency"), measured.get("cost"), asked)
    callbacks.working("assertions", len(listed.value))
    results = []
    for assertion in listed.value:
        callbacks.check()
        results.append(apply_assertion(assertion, sample))
        callbacks.advance(1)
    return results


def _model_judge(name: str, callbacks: Callbacks) -> Judge:
    from loop.guard.evals.builtin.judge import is_readable, judge_request, judge_score
    from loop.inference.session import Session
    from loop.models.language import LanguageModel
    from loop.models.messages import Reply
    from loop.models.resolution import resolve_model

    if not isinstance(model := resolve_model(name), LanguageModel):
        raise LoopError(f"--judge needs a language model, which {name} is not")

    def score_of(_: int, reply: Reply) -> object:
        return judge_score(reply)

    def judge(question: JudgeQuestion) -> object:
        with Session(callbacks=callbacks) as session:
            client, request = session.client(model), judge_request(question)
            return judge_score(*client.complete([request], usable=is_readable, reading=score_of))

    return judge
