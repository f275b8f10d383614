"""`export`: the winning prompt, alone or with what guards it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.seen_rows import remember
from loop.models.model import LOCAL_MODELS, split_name
from loop.models.resolution import ModelSpec, resolve_model
from loop.options import AnyPath, LogPath, Option
from loop.outputs import write_file
from loop.reports import wording
from loop.reports.findings import verdict_on
from loop.reports.headlines import headline, won_by_a_floor
from loop.reports.verification import verify
from loop.runlog.prompts import with_examples_as_text
from loop.runlog.reader import RunLog, read_log
from loop.ship.python_module import python_text, request_text
from loop.text import listing

ExportFormat = Annotated[
    Literal["text", "request", "python", "promptops"],
    Option(
        "request: the JSON that the model was sent. python: a module that sends it. "
        "promptops: an eval suite, with a dataset from B and a policy."
    ),
]


def _prompt_text(log: RunLog) -> str:
    """A text has no turns, so any examples follow the instructions."""
    winner = log.iterations[log.best]
    if not winner.examples:
        return winner.prompt
    examples = log.metadata.rows_of_a(winner.examples)
    return with_examples_as_text(log.metadata, winner.prompt, examples)


_TEXTS: dict[str, Callable[[RunLog], str]] = {
    "text": _prompt_text,
    "request": request_text,
    "python": python_text,
}


def export(
    log: LogPath,
    *,
    format: ExportFormat = "text",
    out: Annotated[
        AnyPath | None, Option("A new file, or the folder for promptops.", "PATH")
    ] = None,
    on_event: OnEvent | None = None,
) -> str:
    """Give the winning prompt: the one that scored best on B, which may be the start prompt.

    For `promptops`, it returns what it wrote. A winner that did worse on C draws a notice, which
    is a Python warning unless `on_event` takes it.
    """
    run_log = read_log(Path(log))
    if not run_log.iterations:
        raise LoopError(f"{log} has no scored prompt yet")
    remember(run_log)
    warn_of(run_log, Callbacks(on_event))
    if lost := _lost_in(run_log, format):
        Callbacks(on_event).warn(lost)
    if format == "text" and run_log.best and run_log.metadata.model in LOCAL_MODELS:
        Callbacks(on_event).notice(
            "this prompt was tuned for an embedding model, and may not help a language model"
        )
    if format == "promptops":
        from loop.ship.eval_suite import export_promptops

        if out is None:
            raise LoopError("--format promptops writes a folder; name it with --out DIR")
        return export_promptops(run_log, Path(out))
    if format not in _TEXTS:
        raise LoopError(f"unknown format {format!r}")
    text = _TEXTS[format](run_log)
    if out:
        write_file(Path(out), text)
    return text


def winner_to_ship(log: RunLog, model: ModelSpec | None, callbacks: Callbacks) -> Predictor:
    """On the run's own model, unless another is given."""
    logged.require_classifier(log)
    warn_of(log, callbacks)
    chosen = resolve_model(model) if model else logged.run_model(log)
    if not model:
        logged.require_known_request(log, chosen)
    if log.fingerprint not in (None, chosen.fingerprint):
        callbacks.warn(f"{chosen.name} is not the classifier that {log.path.name} measured")
    return logged.to_ship(log, chosen)


def _lost_in(log: RunLog, format: str) -> str | None:
    """What was measured, and this format cannot carry."""
    winner, metadata = log.iterations[log.best], log.metadata
    has_rule = winner.calibration and (winner.calibration.bias or winner.calibration.min_confidence)
    has_turns = format == "text" and winner.examples and split_name(metadata.model)
    lost = {
        "its calibration": has_rule,
        "asking in both orders": metadata.swap,
        "the turns that its examples were sent in": has_turns,
    }
    parts = [name for name, is_lost in lost.items() if is_lost]
    if format not in ("text", "request") or not parts:
        return None
    return f"--format {format} leaves out {listing(parts)}; --format python keeps all of it"


def warn_of(log: RunLog, callbacks: Callbacks) -> None:
    """Before a winner is put to use."""
    for text in _warnings(log):
        callbacks.warn(text)


def _warnings(log: RunLog) -> list[str]:
    if mismatch := verify(log).mismatch:
        return [wording.altered_sentence(log, mismatch)]
    verdict, on_c = verdict_on(log)
    if log.summary and log.summary.model_changed:
        return [headline(log, verdict, on_c)]
    if verdict != "worse" or not log.summary or won_by_a_floor(log):
        return []
    return [f"{headline(log, verdict, on_c)} Its verdict is `worse`: keep the start prompt."]
