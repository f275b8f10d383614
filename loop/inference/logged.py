"""The models and predictors of a log. A log never gets to name code that this machine will run."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from loop.errors import LoopError
from loop.inference.classifier import Predictor
from loop.inference.template import RequestTemplate
from loop.installation import cache_folder
from loop.models import function
from loop.models.model import LanguageModel, Model
from loop.models.resolution import ModelSpec, resolve_model
from loop.outputs import ANYTHING, write_file
from loop.runlog.comparisons import Comparison, VariantId
from loop.runlog.reader import RunLog
from loop.runlog.records import RunMetadata
from loop.runlog.setup import ClassifierSetup

_PROGRAMS = (function.PREFIX, "command:")


def program_of(model: Model) -> str | None:
    """The name by which the user's own function can be imported again."""
    is_importable = model.name.startswith(function.PREFIX) and model.name.count(":") > 1
    return model.name if is_importable else None


def remember(run_id: str | None, programs: dict[str, str | None]) -> None:
    """Notes, for this user alone, the programs that they themselves named, by role."""
    if any(programs.values()):
        write_file(_note(run_id), json.dumps(programs), replaces=ANYTHING, private=True)


def remember_like(run_id: str | None, earlier_run_id: str | None) -> None:
    if (note := _note(earlier_run_id)).is_file():
        remember(run_id, json.loads(note.read_bytes()))


def remember_variants(run_id: str, variants: dict[VariantId, Predictor]) -> None:
    remember(run_id, {f"model_{side}": program_of(each.model) for side, each in variants.items()})


def trusted(run_id: str | None, role: str, name: str, option: str | None = None) -> str:
    """What to open for a name in a log. `option` is where the user would name a program again."""
    if not name.startswith(_PROGRAMS):
        return name
    note = _note(run_id)
    if remembered := note.is_file() and json.loads(note.read_bytes()).get(role):
        return str(remembered)
    option = option or role
    raise LoopError(
        f"this run's {role.replace('_', ' ')} is {name}, and for safety a log never runs code: "
        f"name it again with --{option.replace('_', '-')}, or as {option}= in Python"
    )


def logged_model(metadata: RunMetadata, given: ModelSpec | None = None) -> Model:
    """At the prices that the run began with. `given` is needed for the user's own function."""
    spec = given or trusted(metadata.run_id, "model", metadata.model)
    model = _same_model(spec, metadata.model, metadata.cache_name)
    return replace(model, price=metadata.prices.get(model.name, model.price))


def run_model(log: RunLog, given: ModelSpec | None = None) -> Model:
    """Answers that were cached under a function's name do not stand in for another function's."""
    model = logged_model(log.metadata, given)
    return model if model.fingerprint == log.fingerprint else replace(model, cache_name=None)


def require_classifier(log: RunLog) -> None:
    if not log.iterations:
        raise LoopError(f"{log.path} has no scored prompt yet")
    if log.is_mock:
        raise LoopError(f"{log.path} is a mock run, so no model stands behind its answers")
    if log.metadata.primary_axis is None:
        raise LoopError(f"{log.path} does not hold its labels, so its classifier cannot be asked")


def require_known_request(log: RunLog, model: Model) -> None:
    """For work that must send a language model the very request that the run sent."""
    if not isinstance(model, LanguageModel) or log.iterations[0].request:
        return
    if log.metadata.policy is None:
        cause = f"was written by another program, and does not say what {model.name} was sent"
    elif model.repeats_schema:
        cause = f"began with version 0.1, whose requests to {model.name} had another form"
    else:
        return
    raise LoopError(
        f"{log.path} {cause}. Measure its best prompt with today's request first: "
        f"loop run --from {log.path}"
    )


def of_iteration(log: RunLog, iteration: int, model: Model) -> Predictor:
    """Asked just as the run asked it, so that the run's replies in the cache answer."""
    step, logged_name = log.iterations[iteration], log.metadata.model
    is_own = all(name.startswith(function.PREFIX) for name in (model.name, logged_name))
    return Predictor(
        model,
        RequestTemplate(log.metadata),
        step.prompt,
        f"{log.path.name}:{iteration}",
        examples=log.metadata.rows_of_a(step.examples),
        # A rule corrects one model's bias, and would only add to another's.
        calibration=step.calibration if is_own or model.name == logged_name else None,
    )


def to_ship(log: RunLog, model: Model) -> Predictor:
    """The winner, which abstains where it was calibrated to."""
    return replace(of_iteration(log, log.best, model), abstains=True)


def baseline_and_winner(log: RunLog, given: ModelSpec | None) -> dict[VariantId, Predictor]:
    require_classifier(log)
    model = run_model(log, given)
    return {"a": of_iteration(log, 0, model), "b": of_iteration(log, log.best, model)}


def of_comparison(comparison: Comparison, given: ModelSpec | None) -> dict[VariantId, Predictor]:
    """`given` stands for whichever variant was the user's own function."""
    predictors = {}
    for side, logged in comparison.variants.items():
        own = given if logged.model.startswith(function.PREFIX) else None
        spec = own or trusted(comparison.run_id, f"model_{side}", logged.model, "model")
        model = replace(_same_model(spec, logged.model, logged.cache_name), price=logged.price)
        setup = comparison.without_rows().model_copy(
            update={"prompt_is_message": logged.prompt_is_message, "request": logged.request}
        )
        predictors[side] = Predictor(
            model,
            RequestTemplate(setup),
            logged.prompt,
            logged.source,
            examples=logged.examples,
            calibration=logged.calibration,
        )
    return predictors


def _same_model(spec: ModelSpec, logged_name: str, cache_name: str | None) -> Model:
    is_own = logged_name.startswith(function.PREFIX)
    model = resolve_model(spec, cache_name if is_own else None)
    if model.name != logged_name and not (is_own and isinstance(model, function.FunctionModel)):
        raise LoopError(f"this run's classifier is {logged_name}, and cannot change")
    return model


def _note(run_id: str | None) -> Path:
    name = hashlib.sha256(str(run_id).encode()).hexdigest()[:32]
    return cache_folder() / "programs" / f"{name}.json"


def _as_requested(model: ModelSpec, setup: ClassifierSetup) -> ModelSpec:
    """A provider's bare name stands for the model that the task's own request names."""
    named = setup.request and setup.request.body.get("model")
    return f"{model}:{named}" if named and model in ("anthropic", "openai") else model
