"""`export` writes out a measured classifier, whole or with a warning of what the format lacks."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.seen_rows import remember
from loop.inference.sources import LogOrIteration, LogSource, classifier_of, read_log_source
from loop.inference.template import RequestTemplate
from loop.models.model import LOCAL_MODELS, split_name
from loop.models.resolution import ModelSpec
from loop.options import AnyPath, Option
from loop.outputs import write_file
from loop.reports import wording
from loop.reports.findings import verdict_on
from loop.reports.headlines import earlier_loss, headline, won_by_a_floor
from loop.reports.verification import verify
from loop.runlog.prompts import with_examples_as_text
from loop.ship.python_module import has_module, python_text, request_text
from loop.text import listing

ExportFormat = Annotated[
    Literal["text", "request", "python", "promptops"],
    Option(
        "request: the JSON that the model was sent. python: a module that sends it. "
        "promptops: an eval suite, with a dataset from B and a policy."
    ),
]


def _prompt_text(source: LogSource) -> str:
    """Returns the instructions. A text has no turns, so any examples follow them."""
    spec = source.log.classifier(source.iteration)
    return with_examples_as_text(spec, spec.prompt, spec.examples)


_TEXTS: dict[str, Callable[[LogSource], str]] = {
    "text": _prompt_text,
    "request": request_text,
    "python": python_text,
}


def export(
    log: LogOrIteration,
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
    if format not in (*_TEXTS, "promptops"):
        raise LoopError(f"unknown format {format!r}")
    source, callbacks = read_log_source(log), Callbacks(on_event)
    remember(source.log)
    warn_of(source, callbacks)
    if lost := _lost_in(source, format):
        whole = "; --format python keeps all of it" * has_module(source.log)
        callbacks.warn(f"--format {format} leaves out {listing(lost)}{whole}")
    if format == "text" and source.iteration and source.log.metadata.model in LOCAL_MODELS:
        callbacks.notice(
            "this prompt was tuned for an embedding model, and may not help a language model"
        )
    if format == "promptops":
        from loop.ship.eval_suite import export_promptops

        if out is None:
            raise LoopError("--format promptops writes a folder; name it with --out DIR")
        return export_promptops(source, Path(out))
    text = _TEXTS[format](source)
    if out:
        write_file(Path(out), text)
    return text


def classifier_to_ship(
    source: LogSource, model: ModelSpec | None, callbacks: Callbacks
) -> Predictor:
    """Opens a log's classifier on its own model, or on another, and warns of what differs."""
    logged.require_classifier(source.log)
    warn_of(source, callbacks)
    notices = list[str]()
    classifier = classifier_of(source, model, None, notices)
    if not model:
        logged.require_known_request(source.log, classifier.model)
    for notice in notices:
        callbacks.warn(notice)
    return classifier


def _lost_in(source: LogSource, format: str) -> list[str]:
    """Names what was measured, and this format cannot carry."""
    spec = source.log.classifier(source.iteration)
    parts, is_text = spec.parts, format == "text"
    if format not in ("text", "request"):
        is_forced = format == "promptops" and "abstention rule" in parts
        return ["its abstention rule, since an eval scores every case"] * is_forced
    has_turns = split_name(spec.model) and spec.primary_axis and spec.examples
    lost = {
        "its calibration": "calibration" in parts,
        "its abstention rule": "abstention rule" in parts,
        "asking in both orders": spec.swap,
        "the turns that its examples were sent in": is_text
        and has_turns
        and RequestTemplate(spec).shows_as_turns(spec.prompt, spec.examples),
        "the rest of its request": is_text and (spec.request or spec.template),
        "the larger output limit that it needed": is_text
        and "more_room" in source.log.second_requests,
        "asking again with the schema in words": "schema_in_words" in source.log.second_requests,
    }
    return [name for name, is_lost in lost.items() if is_lost]


def warn_of(source: LogSource, callbacks: Callbacks) -> None:
    """Warns of whatever speaks against putting this classifier to use."""
    for text in _warnings(source):
        callbacks.warn(text)


def _warnings(source: LogSource) -> list[str]:
    log = source.log
    if mismatch := verify(log).mismatch:
        return [wording.altered_sentence(log, mismatch)]
    verdict, on_c = verdict_on(log)
    if log.summary and log.summary.model_changed:
        return [headline(log, verdict, on_c)]
    loss = earlier_loss(log, source.iteration)
    if not source.is_winner:
        other = f"{source.name} is not the winner: the run's verdict is about iteration {log.best}."
        return [" ".join(filter(None, [other, loss]))]
    if verdict == "worse" and log.summary and not won_by_a_floor(log):
        start = f"the untrimmed prompt, {log.path}:0" if log.metadata.trims else "the start prompt"
        return [f"{headline(log, verdict, on_c)} Its verdict is `worse`: keep {start}."]
    return [headline(log, verdict, on_c)] if loss else []
