"""A prompt on a model, ready to be asked, and the record that a log keeps of it."""

from dataclasses import dataclass, replace
from functools import cached_property

from loop.errors import LoopError
from loop.models.call_format import CallFormat
from loop.models.model import Model
from loop.models.resolution import ModelSpec
from loop.optimize.reopening import logged_model, same_model, trusted
from loop.runlog.comparisons import Comparison, Variant, VariantId
from loop.runlog.reader import RunLog
from loop.runlog.records import FORMAT_VERSION
from loop.runlog.setup import ClassifierSetup


@dataclass(frozen=True)
class Entrant:
    source: str
    prompt: str
    model: Model
    setup: ClassifierSetup
    edition: int = FORMAT_VERSION
    cache_name: str | None = None

    @cached_property
    def call_format(self) -> CallFormat:
        return CallFormat(self.setup, self.edition)

    @property
    def record(self) -> Variant:
        return Variant(
            source=self.source,
            prompt=self.prompt,
            prompt_is_message=self.setup.prompt_is_message,
            edition=self.edition,
            model=self.model.name,
            fingerprint=self.model.fingerprint,
            cache_name=self.cache_name,
            model_note=self.model.note,
            price=self.model.price,
        )


def require_classifier(log: RunLog) -> None:
    if not log.iterations:
        raise LoopError(f"{log.path} has no scored prompt yet")
    if log.is_mock:
        raise LoopError(f"{log.path} is a mock run, so no model stands behind its answers")
    if log.metadata.primary_axis is None:
        raise LoopError(f"{log.path} does not hold its labels, so its classifier cannot be asked")


def of_iteration(log: RunLog, iteration: int, model: Model) -> Entrant:
    """Asked just as the run asked it, so that the run's replies in the cache answer."""
    metadata = log.metadata
    return Entrant(
        f"{log.path.name}:{iteration}",
        log.iterations[iteration].prompt,
        model,
        metadata,
        metadata.format_version,
        metadata.cache_name if model.fingerprint == log.fingerprint else None,
    )


def run_model(log: RunLog, given: ModelSpec | None = None) -> Model:
    """Answers that were cached under a function's name do not stand in for another function's."""
    model = logged_model(log.metadata, given)
    if log.metadata.cache_name and model.fingerprint != log.fingerprint:
        return logged_model(log.metadata.model_copy(update={"cache_name": None}), given)
    return model


def baseline_and_winner(log: RunLog, given: ModelSpec | None) -> dict[VariantId, Entrant]:
    require_classifier(log)
    model = run_model(log, given)
    return {"a": of_iteration(log, 0, model), "b": of_iteration(log, log.best, model)}


def of_question(question: Comparison, given: ModelSpec | None) -> dict[VariantId, Entrant]:
    """`given` stands for whichever side was the user's own function."""
    entrants = {}
    for side, logged in question.sides.items():
        own = given if logged.model.startswith("python:") else None
        spec = own or trusted(question.run_id, f"model_{side}", logged.model, "model")
        model = replace(same_model(spec, logged.model, logged.cache_name), price=logged.price)
        setup = question.without_rows().model_copy(
            update={"prompt_is_message": logged.prompt_is_message}
        )
        entrants[side] = Entrant(
            logged.source, logged.prompt, model, setup, logged.edition, logged.cache_name
        )
    return entrants
