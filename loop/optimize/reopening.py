"""The models of a logged run. A log never gets to name code that this machine will run."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from loop.atomic import write_atomically
from loop.errors import LoopError
from loop.folders import cache_folder
from loop.models import function
from loop.models.model import Model
from loop.models.resolution import ModelSpec, resolve_model
from loop.optimize.plan import RunPlan
from loop.optimize.proposers import command
from loop.optimize.proposers.sources import ProposerSource, ProposerSpec, resolve_proposer
from loop.runlog.records import RunMetadata

_PROGRAMS = (function.PREFIX, command.PREFIX)


def remember_programs(plan: RunPlan) -> None:
    programs = {"model": program_of(plan.model), "proposer": plan.proposer.program}
    remember(plan.metadata.run_id, programs)


def program_of(model: Model) -> str | None:
    """The name by which the user's own function can be imported again."""
    is_importable = model.name.startswith(function.PREFIX) and model.name.count(":") > 1
    return model.name if is_importable else None


def remember(run_id: str | None, programs: dict[str, str | None]) -> None:
    """Notes, for this user alone, the programs that they themselves named, by role."""
    if any(programs.values()):
        write_atomically(_note(run_id), json.dumps(programs).encode(), private=True)


def logged_model(metadata: RunMetadata, given: ModelSpec | None = None) -> Model:
    """At the prices that the run began with. `given` is needed for the user's own function."""
    spec = given or trusted(metadata.run_id, "model", metadata.model)
    model = same_model(spec, metadata.model, metadata.cache_name)
    return replace(model, price=metadata.prices.get(model.name, model.price))


def same_model(spec: ModelSpec, logged_name: str, cache_name: str | None) -> Model:
    is_own = logged_name.startswith(function.PREFIX)
    model = resolve_model(spec, cache_name if is_own else None)
    if model.name != logged_name and not (is_own and isinstance(model, function.FunctionModel)):
        raise LoopError(f"this run's classifier is {logged_name}, and cannot change")
    return model


def logged_proposer(
    metadata: RunMetadata, model: Model, given: ProposerSpec | None = None
) -> ProposerSource:
    spec = given or trusted(metadata.run_id, "proposer", metadata.proposer or "")
    proposer = resolve_proposer(spec, model, metadata.prices)
    route = metadata.proposer_route or "model"
    if proposer.route != route or (route == "model" and proposer.name != metadata.proposer):
        raise LoopError(f"this run's proposer is {metadata.proposer}, and cannot change")
    return proposer


def trusted(run_id: str | None, role: str, name: str, option: str | None = None) -> str:
    """What to open for a name in a log. `option` is where the user would name a program again."""
    if not name.startswith(_PROGRAMS):
        return name
    note = _note(run_id)
    if remembered := note.is_file() and json.loads(note.read_bytes()).get(role):
        return str(remembered)
    option = option or role
    raise LoopError(
        f"this run's {role.replace('_', ' ')} is {name}, and a log alone starts no program: "
        f"name it again with --{option.replace('_', '-')}, or as {option}= in Python"
    )


def _note(run_id: str | None) -> Path:
    name = hashlib.sha256(str(run_id).encode()).hexdigest()[:32]
    return cache_folder() / "programs" / f"{name}.json"
