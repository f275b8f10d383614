"""What a server must know before it starts work for someone else: files, models and spending."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from loop.events import Callbacks
from loop.guard.evals.inputs.adapters import BUILTIN, load_adapter
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.resolve import Overrides
from loop.guard.evals.running.preparation import prepare_eval
from loop.models import function
from loop.models.cache import ReplyCache
from loop.models.local.model import LOCAL_MODELS
from loop.models.registry import split_name
from loop.models.resolution import resolve_model
from loop.outputs import ANYTHING, write_file
from loop.placeholders import as_text
from loop.runlog.lines import log_kind
from loop.task.spec import TASK_FILE, read_spec
from loop.waiting import waiting_runs

__all__ = [
    "BUILTIN",
    "FREE_MODELS",
    "adapter_id",
    "as_text",
    "full_name",
    "is_free",
    "is_run_log",
    "metered",
    "plan_eval",
    "save_record",
    "task_files",
    "waiting_runs",
]

FREE_MODELS = tuple(LOCAL_MODELS)


@dataclass(frozen=True)
class EvalEstimate:
    suite_id: str
    trials: int
    models: list[str]
    """The judge too."""
    cost_budget: float | None


def plan_eval(suite: Path, adapter: str, project: Path) -> EvalEstimate:
    request = prepare_eval(
        "suites", str(suite), project, Overrides(adapter=adapter), Callbacks()
    ).request
    judges = filter(None, [request.suite.sampling_config.get("judge")])
    models = [*request.model_matrix, *map(str, judges)]
    return EvalEstimate(
        request.suite.id, request.trial_count, models, request.suite.budgets.cost_budget
    )


def adapter_id(adapter: str, project: Path) -> str:
    return load_adapter(adapter, Project.find(project)).spec.id


def full_name(model: str) -> str:
    """`anthropic` with its default model's id. A user's function is not imported."""
    return model if model.startswith(function.PREFIX) else resolve_model(model).name


def is_free(model: str) -> bool:
    """An `hf:` model is, but it downloads gigabytes, so the owner must still allow it."""
    provider = split_name(model)
    return provider is not None and provider[1].runs_here


def is_run_log(path: Path) -> bool:
    """Of an optimization, not of a comparison."""
    return log_kind(path) == "run"


def task_files(folder: Path) -> list[Path]:
    """Every local file that loading the task would read."""
    spec = read_spec(folder)
    data = (source.path for source in (spec.data.train, spec.data.test) if source)
    names = (
        TASK_FILE,
        spec.prompt_file,
        spec.template,
        spec.request,
        spec.reply.schema_file,
        *data,
    )
    return [folder / name for name in names if name]


def save_record(path: Path, text: str) -> None:
    """Of the server's own work, in a file that the server named."""
    write_file(path, text, replaces=ANYTHING)


@contextmanager
def metered(charge: Callable[[int, float], None]) -> Iterator[None]:
    """Charges the tokens and dollars of the calls made meanwhile, however the work ends.

    It counts at the reply cache, so it also sees an adapter's process, and any other of this user.
    """
    with closing(ReplyCache()) as cache:
        last_call = cache.last_call()
        try:
            yield
        finally:
            usage, dollars = cache.paid_since(last_call)
            charge(usage.tokens, dollars)
