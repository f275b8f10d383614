"""What an evaluator's `config` tells the builtin adapter: each metric's scorer, and the labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, ValidationError

from loop.errors import LoopError, explain
from loop.guard.evals.inputs.specs import Closed, Evaluator, Names
from loop.runlog.setup import AxisSettings, Role

_ALIASES = {"exact_match_score": "exact_match", "latency_ms": "latency"}
_BY_EVALUATOR_TYPE = {"schema": "schema", "judge": "rubric"}


class ScorerChoice(Closed):
    """An entry of `config.scorers`."""

    scorer: str
    field: str | None = None
    label: str | None = None
    beta: float | None = None


class DeclaredAxis(AxisSettings):
    model_config = ConfigDict(extra="forbid")

    role: Role = "primary"
    labels: Names


class DeclaredClassifier(Closed):
    """`config.classifier`: the axes of a task file, and the format in which a reply holds them."""

    axes: Annotated[dict[str, DeclaredAxis], Field(min_length=1)]
    reply_format: Literal["schema", "json", "text"] = "json"


def scorer_choice(evaluator: Evaluator, metric: str) -> ScorerChoice:
    if evaluator.type == "human":
        raise LoopError("the builtin adapter cannot stand in for a person")
    chosen = evaluator.config.get("scorers")
    if isinstance(chosen, dict) and metric in chosen:
        return ScorerChoice.model_validate(chosen[metric])
    return ScorerChoice(scorer=_BY_EVALUATOR_TYPE.get(evaluator.type, _ALIASES.get(metric, metric)))


def declared_classifier(evaluators: Sequence[Evaluator]) -> DeclaredClassifier | None:
    found = None
    for evaluator in evaluators:
        if "classifier" in evaluator.config:
            with faults_of(evaluator, "config.classifier"):
                declared = DeclaredClassifier.model_validate(evaluator.config["classifier"])
                if found and found != declared:
                    raise LoopError("differs from that of another evaluator")
            found = declared
    return found


@contextmanager
def faults_of(evaluator: Evaluator, part: str) -> Iterator[None]:
    try:
        yield
    except (LoopError, ValueError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise LoopError(f"evaluator {evaluator.id}, {part}: {cause}") from None
