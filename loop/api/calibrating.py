"""`calibrate`: a better decision rule from a run's own probabilities."""

from dataclasses import dataclass, field
from pathlib import Path

from loop.analysis.calibration import abstention
from loop.analysis.findings import verdict_on
from loop.api.runs import intact_log
from loop.api.tasks import AnyPath
from loop.decide.calibrate.fitting import write_calibration
from loop.errors import LoopError
from loop.metrics.comparison import Verdict
from loop.outputs import check_output, unused_path
from loop.present.calibration import calibration_notes
from loop.present.headlines import headline
from loop.results import Result
from loop.runlog.reader import read_log


@dataclass(frozen=True, kw_only=True)
class CalibrationResult(Result):
    verdict: Verdict
    """On C, against the same prompt uncalibrated."""
    delta: float
    interval: tuple[float, float]
    objective: str
    kept: bool
    """Whether B agreed with the fit. If not, the model's own answers stand."""
    temperature: float | None
    bias: dict[str, float]
    min_accuracy: float | None = None
    min_confidence: float | None = None
    """`None` if B is too small to promise that accuracy."""
    coverage: float | None = None
    accuracy_when_answered: float | None = None
    headline: str
    notes: list[str]
    log: Path
    text: str = field(repr=False)


def calibrate(
    log: AnyPath, *, min_accuracy: float | None = None, out: AnyPath | None = None
) -> CalibrationResult:
    """Fits a temperature and a bias per label on A, keeps them if B agrees, and judges them on C.

    With `min_accuracy`, it also picks on B the confidence below which to abstain. The result is a
    new log, beside `log` unless `out` names it. No model is called.
    """
    if min_accuracy is not None and not 0 < min_accuracy < 1:
        raise LoopError(f"--min-accuracy lies between 0 and 1, such as 0.9, and not {min_accuracy}")
    run = intact_log(Path(log))
    path = Path(out or unused_path(run.path.with_name(f"{run.path.stem}.calibrated.jsonl")))
    check_output(path)
    write_calibration(run, min_accuracy, path)
    return _result(path)


def _result(path: Path) -> CalibrationResult:
    log = read_log(path)
    (verdict, on_c), found = verdict_on(log), abstention(log)
    assert on_c
    rule = log.iterations[1].calibration if log.best else None
    summary, notes = headline(log, verdict, on_c), calibration_notes(log)
    return CalibrationResult(
        verdict=verdict,
        delta=on_c.change.delta,
        interval=(on_c.change.low, on_c.change.high),
        objective=log.metadata.objective.name,
        kept=rule is not None,
        temperature=rule.temperature if rule else None,
        bias=rule.bias if rule else {},
        **{name: value for name, value in vars(found).items() if name != "answered"}
        if found
        else {},
        headline=summary,
        notes=notes,
        log=path,
        text="\n".join([summary, *notes]),
    )
