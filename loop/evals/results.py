"""Defines the results of the eval commands, and how their paths and failures are handled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from loop.errors import LoopError
from loop.evals.ci_files import CiFiles
from loop.evals.evidence.results import FlakyCase, MetricScore, Regression, Status
from loop.evals.evidence.stored import EvalRun
from loop.evals.runner import NoAdapter
from loop.evals.summary import run_summary, summary_as_text
from loop.options import AnyPath, Argument, Option
from loop.redaction import redact
from loop.results import Result

Suite = Annotated[AnyPath, Argument("The suite or eval: its path, file name or id.")]
Adapter = Annotated[
    AnyPath | None, Option("`builtin`, or an adapter's file or its id in harnesses/.")
]

_WORST_FIRST: tuple[Status, ...] = ("fail", "warning", "not_evaluated", "pass")


def starting_at(project: AnyPath | None) -> Path:
    """Returns the folder at which the caller's paths start."""
    here = Path(project or "")
    if not here.is_dir():
        raise LoopError(f"{here}: no such folder")
    return here


def under(here: Path, path: AnyPath | None) -> Path | None:
    return None if path is None else here / path


def model_names(models: str | Sequence[str]) -> list[str]:
    given = [models] if isinstance(models, str) else models
    names = [name.strip() for listed in given for name in listed.split(",")]
    if not all(names):
        raise LoopError("--models has an empty name")
    return names


def status_of(error: Exception) -> str:
    return "unsupported" if isinstance(error, NoAdapter) else "error"


@contextmanager
def reporting_to(
    here: Path, junit: AnyPath | None = None, markdown: AnyPath | None = None
) -> Iterator[CiFiles]:
    """Gives the files for CI. A failure in the block is written there too, without secrets."""
    files = CiFiles(under(here, junit), under(here, markdown))
    files.check()
    try:
        yield files
    except (LoopError, OSError) as error:
        reason = redact(str(error))
        with suppress(LoopError, OSError):  # The first failure is the one to tell of.
            files.write_error(status_of(error), reason)
        if isinstance(error, OSError):
            raise LoopError(reason) from error
        error.args = (reason,)
        raise


@dataclass(frozen=True)
class EvalResult(Result):
    """The verdict and the scores of an eval or a gate."""

    status: Status
    suite_id: str
    output_dir: Path
    metrics: dict[str, float]
    """Each metric's mean over all models. `scorecard` has each model's."""
    failed_criteria: list[str]
    total_cost: float | None
    """The cost in dollars. Reused replies count at the price that was first paid."""
    served_models: dict[str, list[str]]
    replies_reused: int | None
    scorecard: list[MetricScore]
    flaky: list[FlakyCase]
    regression: Regression | None
    _run: EvalRun = field(repr=False, compare=False)

    @classmethod
    def of(cls, run: EvalRun) -> "EvalResult":
        return cls(
            status=run.verdict,
            suite_id=run.suite_id,
            output_dir=run.folder.resolve(),
            metrics=run.evidence.pooled_means,
            failed_criteria=run.failed_criteria,
            total_cost=run.total_cost,
            served_models=run.served_models,
            replies_reused=run.replies_reused,
            scorecard=run.scorecard,
            flaky=run.flaky,
            regression=run.regression,
            _run=run,
        )

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def __str__(self) -> str:
        return summary_as_text(run_summary(self._run))


@dataclass(frozen=True)
class ModelComparison(Result):
    """The results of one suite on several models, as comparison.json holds them."""

    status: Status
    """The status of the worst model."""
    suite_id: str
    models: list[str]
    metrics: dict[str, dict[str, float]]
    model_results: dict[str, dict[str, Any]]
    runs: dict[str, Path]
    comparison_tradeoffs: dict[str, dict[str, float]]
    """Each model's `cost`, `quality` and `latency`, where they were measured."""
    total_cost: float | None
    output_dir: Path
    execution_status: str = "completed"
    schema_version: str = "3.0"

    @classmethod
    def of(cls, runs: Sequence[EvalRun], folder: Path) -> "ModelComparison":
        by_model = {run.models[0]: run for run in runs}
        costs = [run.total_cost for run in runs if run.total_cost is not None]
        return cls(
            status=min((run.status for run in runs), key=_WORST_FIRST.index),
            suite_id=runs[0].suite_id,
            models=[*by_model],
            metrics={model: run.evidence.pooled_means for model, run in by_model.items()},
            model_results={model: _model_result(run) for model, run in by_model.items()},
            runs={model: run.folder.resolve() for model, run in by_model.items()},
            comparison_tradeoffs=_tradeoffs(by_model),
            total_cost=sum(costs) if len(costs) == len(runs) else None,
            output_dir=folder.resolve(),
        )

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if value is not None}


def _model_result(run: EvalRun) -> dict[str, Any]:
    return {
        "status": run.status,
        "metrics": run.evidence.pooled_means,
        "failed_criteria": run.failed_criteria,
        "served_models": run.served_models,
        "replies_reused": run.replies_reused,
    }


def _tradeoffs(runs: dict[str, EvalRun]) -> dict[str, dict[str, float]]:
    tradeoffs: dict[str, dict[str, float]] = {"cost": {}, "quality": {}, "latency": {}}
    for model, run in runs.items():
        means = run.evidence.pooled_means
        measured = {
            "cost": means.get("cost_usd", run.total_cost),
            "quality": means.get("exact_match_score"),
            "latency": means.get("latency_ms"),
        }
        for aspect, value in measured.items():
            if value is not None:
                tradeoffs[aspect][model] = value
    return tradeoffs
