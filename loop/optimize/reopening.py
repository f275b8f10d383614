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
    """Notes, for this user alone, the programs that they themselves named for the run."""
    is_importable = plan.model.name.startswith(function.PREFIX) and plan.model.name.count(":") > 1
    programs = {
        "model": plan.model.name if is_importable else None,
        "proposer": plan.proposer.program,
    }
    if any(programs.values()):
        write_atomically(_note(plan.metadata), json.dumps(programs).encode(), private=True)


def logged_model(metadata: RunMetadata, given: ModelSpec | None = None) -> Model:
    """At the prices that the run began with. `given` is needed for the user's own function."""
    spec = given or _trusted(metadata, "model", metadata.model)
    is_own = metadata.model.startswith(function.PREFIX)
    model = resolve_model(spec, metadata.cache_name if is_own else None)
    if model.name != metadata.model and not (is_own and isinstance(model, function.FunctionModel)):
        raise LoopError(f"this run's classifier is {metadata.model}, and cannot change")
    return replace(model, price=metadata.prices.get(model.name, model.price))


def logged_proposer(
    metadata: RunMetadata, model: Model, given: ProposerSpec | None = None
) -> ProposerSource:
    spec = given or _trusted(metadata, "proposer", metadata.proposer or "")
    proposer = resolve_proposer(spec, model, metadata.prices)
    route = metadata.proposer_route or "model"
    if proposer.route != route or (route == "model" and proposer.name != metadata.proposer):
        raise LoopError(f"this run's proposer is {metadata.proposer}, and cannot change")
    return proposer


def _trusted(metadata: RunMetadata, role: str, name: str) -> str:
    if not name.startswith(_PROGRAMS):
        return name
    note = _note(metadata)
    if remembered := note.is_file() and json.loads(note.read_bytes()).get(role):
        return str(remembered)
    raise LoopError(
        f"this run's {role} is {name}, and a log alone starts no program: "
        f"name it again with --{role}, or as {role}= in Python"
    )


def _note(metadata: RunMetadata) -> Path:
    name = hashlib.sha256(str(metadata.run_id).encode()).hexdigest()[:32]
    return cache_folder() / "programs" / f"{name}.json"
