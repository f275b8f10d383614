"""Names classifiers, objectives, floors and variants, and spells out the commands to run next."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from loop.metrics.comparison import Verdict
from loop.metrics.objectives import DEFAULT_MEASURE, MEASURES
from loop.options import AnyPath
from loop.runlog.comparisons import Comparison, ComparisonMetadata, SettlementMetadata
from loop.runlog.reader import RunLog
from loop.runlog.records import FUNCTION_PREFIX
from loop.text import one_line

# Tracked and guardrail axes are always scored by this, whatever the objective.
SIDE_MEASURE = MEASURES[DEFAULT_MEASURE].title
BASELINE_AND_WINNER = "the baseline", "the winner"
_LONGEST_MODEL = 60

FIRST_SHEET_ROWS = 200


def is_embedding_model(model: str | None) -> bool:
    return model is not None and model.partition(":")[0] == "local"


def model_name(model: str, beside: str | None = None) -> str:
    """Return a model's name for a sentence, saying so if it is only an embedding model.

    A name such as `hf:OWNER/NAME@COMMIT` is shortened to `NAME`, unless the model `beside` it in
    the sentence would then read the same.
    """
    if model == "local":
        return "the local embedding model"
    is_ambiguous = beside and beside != model and _own_name(beside) == _own_name(model)
    name = one_line(model if is_ambiguous else _own_name(model), _LONGEST_MODEL)
    return f"the embedding model {name}" if is_embedding_model(model) else name


def _own_name(model: str) -> str:
    _, slash, name = model.rstrip("/").rpartition("/")
    return name.partition("@")[0] if slash and not model.startswith(FUNCTION_PREFIX) else model


def classifier_name(log: RunLog) -> str | None:
    """Return the name of the run's model, or `None` if no classifier was measured."""
    if log.is_mock or log.dialect.subject != "prompt":
        return None
    return model_name(log.metadata.model)


def objective_title(log: RunLog) -> str:
    """Return the objective's name as it reads inside a sentence."""
    return log.metadata.open_objective().title if log.metadata.primary_axis else SIDE_MEASURE


def floor_name(label: str, rate: str, least: float) -> str:
    return f"the floor of {least:g} for {rate} on {label}"


def variant_names(comparison: Comparison) -> tuple[str, str]:
    """Return what sentences call a and b. They are never called A and B, which are splits."""
    a, b = comparison.a, comparison.b
    if isinstance(comparison, ComparisonMetadata) and comparison.recheck:
        return "the logged run", "the recheck"
    if isinstance(comparison, SettlementMetadata) and a.source == f"{comparison.settles}:0":
        if comparison.iteration:
            return BASELINE_AND_WINNER[0], f"iteration {comparison.iteration}"
        return BASELINE_AND_WINNER
    if a.prompt == b.prompt and (a.model, a.fingerprint) != (b.model, b.fingerprint):
        return "the current model", "the new model"
    return "the current prompt", "the new prompt"


def capitalized(text: str) -> str:
    """Capitalize the first letter. Unlike `str.capitalize`, this leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def settle_command(log: Path | str) -> str:
    quoted = shlex.quote(str(log))
    return f"loop settle {quoted} --pile UNLABELLED.csv --rows {FIRST_SHEET_ROWS} --out sheet.csv"


def labels_command(log: Path | str, sheet: Path | str = "SHEET") -> str:
    return f"loop settle {shlex.quote(str(log))} --labels {shlex.quote(str(sheet))}"


def new_label_command(log: str, files: Mapping[str, AnyPath | None], labels: Sequence[str]) -> str:
    """Return the command that adds labels to a run, with each file after its flag."""
    given = [word for flag, path in files.items() if path for word in (flag, str(path))]
    added = [word for label in labels for word in ("--new-label", label)]
    return shlex.join(["loop", "run", "--from", log, *given, *added])


def settle_sentence(log: Path | str) -> str:
    return f"To settle this with few new labels: {settle_command(log)}"


def next_command(log: RunLog, verdict: Verdict) -> str | None:
    """Return the command that would take a finished run without a verdict further."""
    if log.summary and log.summary.model_changed:
        return f"loop versus TASK --b {shlex.quote(str(log.path))}"
    if verdict != "no_detectable_change" or log.summary is None:
        return None
    if log.best:
        return settle_command(log.path)
    return f"loop run --from {shlex.quote(str(log.path))} --add MORE_ROWS.csv"
