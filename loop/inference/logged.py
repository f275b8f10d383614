"""This module opens the models and classifiers that a log names.

A log may come from a stranger, so it never gets to name code that this machine will run.
"""

import hashlib
import json
import shlex
from dataclasses import replace
from pathlib import Path

from loop.errors import LoopError
from loop.inference.classifier import Predictor
from loop.installation import cache_folder
from loop.models import function
from loop.models.model import LanguageModel, Model, split_name
from loop.models.resolution import (
    ModelSpec,
    Precision,
    exact_name,
    is_name_of,
    model_as_named,
    name_for_new_work,
    reopen_model,
    with_precision,
)
from loop.outputs import ANYTHING, write_file
from loop.runlog.comparisons import Variant, VariantId
from loop.runlog.reader import ComparisonLog, RunLog, SettlementLog
from loop.runlog.records import RunMetadata

_PROGRAMS = (function.PREFIX, "command:")


def program_of(model: Model) -> str | None:
    """Returns the name by which the user's own function can be imported again."""
    is_importable = model.name.startswith(function.PREFIX) and model.name.count(":") > 1
    return model.name if is_importable else None


def remember_programs(run_id: str | None, programs: dict[str, str | None]) -> None:
    """Notes, for this user alone, the programs that they themselves named, by role."""
    if any(programs.values()):
        write_file(_note(run_id), json.dumps(programs), replaces=ANYTHING, private=True)


def inherit_programs(run_id: str | None, earlier_run_id: str | None) -> None:
    if (note := _note(earlier_run_id)).is_file():
        remember_programs(run_id, json.loads(note.read_bytes()))


def remember_variants(run_id: str, variants: dict[VariantId, Predictor]) -> None:
    programs = {f"model_{side}": program_of(each.model) for side, each in variants.items()}
    remember_programs(run_id, programs)


def resolve_logged_name(run_id: str | None, role: str, name: str, option: str | None = None) -> str:
    """Returns what to open for a name in a log. The user names a program again with `option`."""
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


def logged_model(log: RunLog, given: ModelSpec | None = None) -> Model:
    """Opens a run's model at the prices that it began with. Only a function needs to be `given`."""
    metadata = log.metadata
    spec = given or resolve_logged_name(metadata.run_id, "model", metadata.model)
    model = _same_model(spec, metadata, log.served_models)
    return replace(model, price=metadata.prices.get(model.name, model.price))


def run_model(log: RunLog, given: ModelSpec | None = None) -> Model:
    """Opens a run's model. Answers cached under a function's name do not stand in for another's."""
    model = logged_model(log, given)
    return model if model.fingerprint == log.fingerprint else replace(model, cache_name=None)


def model_anew(log: RunLog, precision: Precision | None) -> str | None:
    """Names a run's `hf:` model for new work, in the run's own precision unless one is given."""
    name = log.metadata.model
    if not ((parts := split_name(name)) and parts[1].runs_here):
        return with_precision(None, precision)
    model = reopen_model(name, log.fingerprint, log.served_models)
    return with_precision(name_for_new_work(model), precision)


def model_to_use(
    log: RunLog, given: ModelSpec | None, precision: Precision | None
) -> ModelSpec | None:
    """Joins `--model` and `--precision`. It returns `None` for the run's model just as it was."""
    if given is None and precision:
        return model_anew(log, precision)
    return with_precision(given, precision)


def require_classifier(log: RunLog) -> None:
    if not log.iterations:
        raise LoopError(f"{log.path} has no scored prompt yet")
    if log.is_mock:
        raise LoopError(f"{log.path} is a mock run, so no model stands behind its answers")
    if log.metadata.primary_axis is None:
        raise LoopError(f"{log.path} does not hold its labels, so its classifier cannot be asked")


def require_known_request(log: RunLog, model: Model) -> None:
    """Refuses a log that does not say what its language model was sent."""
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
        f"loop run --from {shlex.quote(str(log.path))}"
    )


def of_iteration(log: RunLog, iteration: int, model: Model) -> Predictor:
    """Returns an iteration's classifier on a model, which need not be the run's own."""
    classifier = Predictor.from_spec(
        log.classifier(iteration), model, f"{log.path.name}:{iteration}"
    )
    # Only the baseline's round paid for nothing but the classifier.
    paid = log.iterations[0].usage
    if paid and paid.calls and model.name == log.metadata.model:
        return replace(classifier, reply_tokens=paid.output_tokens / paid.calls)
    return classifier


def baseline_and(
    log: RunLog, iteration: int, given: ModelSpec | None
) -> dict[VariantId, Predictor]:
    """Returns the baseline and an iteration as they were measured. `given` is the run's
    function.
    """
    require_classifier(log)
    model = run_model(log, given)
    a, b = (
        replace(of_iteration(log, at, model), calibration=log.iterations[at].calibration)
        for at in (0, iteration)
    )
    return {"a": a, "b": b}


def of_comparison(
    log: ComparisonLog | SettlementLog, given: ModelSpec | None
) -> dict[VariantId, Predictor]:
    """Returns the variants as they were measured. `given` is whichever was the user's function."""
    comparison, predictors = log.metadata, {}
    answers = log.answers if isinstance(log, ComparisonLog) else {}
    for side, logged in comparison.variants.items():
        own = given if logged.model.startswith(function.PREFIX) else None
        name = own or resolve_logged_name(comparison.run_id, f"model_{side}", logged.model, "model")
        served = answers[side].served_models if side in answers else []
        model = replace(_same_model(name, logged, served), price=logged.price)
        spec = comparison.classifier(side).model_copy(update={"model": model.name})
        predictors[side] = Predictor.from_spec(spec, model, logged.source)
    return predictors


def _same_model(spec: ModelSpec, logged: RunMetadata | Variant, served_models: list[str]) -> Model:
    """Opens the model that a log names, and refuses a `spec` that stands for another."""
    if logged.model.startswith(function.PREFIX):
        if isinstance(own := model_as_named(spec, logged.cache_name), function.FunctionModel):
            return own
        name = logged.model
    else:
        model = reopen_model(logged.model, logged.fingerprint, served_models)
        name = exact_name(model)
        if is_name_of(spec, model) or exact_name(model_as_named(spec)) == name:
            return model
    raise LoopError(f"this run's classifier is {name}, and cannot change")


def _note(run_id: str | None) -> Path:
    name = hashlib.sha256(str(run_id).encode()).hexdigest()[:32]
    return cache_folder() / "programs" / f"{name}.json"
