"""Keeps the server within what its owner allowed: one folder, some models and a budget.

No call can add to these. A refusal is an ordinary result with a fixed reason, which an agent can
act on.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from filelock import FileLock, Timeout
from pydantic import BaseModel

from loop.errors import LoopError
from loop.evals.inputs.resolve import Overrides
from loop.evals.runner import prepare_eval
from loop.events import Callbacks
from loop.models import function
from loop.models.cache import ReplyCache
from loop.models.model import LOCAL_MODELS, split_name
from loop.models.resolution import exact_name, model_as_named
from loop.redaction import redact
from loop.tables.table import UnreadableTable
from loop.task.spec import TASK_FILE, read_spec

Arguments = ParamSpec("Arguments")
_OUTCOMES = {
    "adapter_required": "unsupported",
    "unsupported_revision": "unsupported",
    "server_owned_paths": "unsupported",
    "incomparable_or_incomplete_evidence": "inconclusive",
    "cancelled": "inconclusive",
}
_owner = logging.getLogger("loop.mcp")

FREE_MODELS = tuple(LOCAL_MODELS)


class Refusal(LoopError):
    """A failure that a tool returns as its result, with a fixed `reason`."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(detail or reason)
        self.reason, self.detail = reason, detail

    def to_dict(self) -> dict[str, Any]:
        outcome = _OUTCOMES.get(self.reason, "evaluation_failed")
        detail = {"detail": self.detail} if self.detail else {}
        return {"status": "failed", "outcome": outcome, "reason": self.reason, **detail}


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, UnreadableTable):  # Its first lines may be rows that will judge the agent.
        return Refusal("invalid_input", redact(error.cause))
    if isinstance(error, LoopError | OSError):
        return Refusal("invalid_input", redact(str(error)))
    return withheld(error, "internal_error")


def withheld(error: Exception, reason: str) -> Refusal:
    """Logs an error for the owner and hides it from the agent, since it may quote a row."""
    _owner.warning("%s: %s: %s", reason, type(error).__name__, redact(str(error)))
    return Refusal(reason)


@contextmanager
def failing_as(reason: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except (LoopError, OSError) as error:
        raise withheld(error, reason) from None


def answering(tool: Callable[Arguments, dict[str, Any]]) -> Callable[Arguments, dict[str, Any]]:
    @wraps(tool)
    def answer(*arguments: Arguments.args, **named: Arguments.kwargs) -> dict[str, Any]:
        try:
            return tool(*arguments, **named)
        except Exception as error:
            return as_refusal(error).to_dict()

    return answer


def require_between(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise Refusal("invalid_argument", f"{name} must be from {least:,} to {most:,}")


@dataclass(frozen=True)
class Workspace:
    """The one folder that the server may read and write."""

    root: Path
    id: str

    @classmethod
    def open(cls, folder: Path, name: str | None) -> "Workspace":
        if not folder.is_dir():
            raise LoopError(f"{folder}: no such folder")
        return cls(folder.resolve(), name or folder.resolve().name)

    @property
    def records(self) -> Path:
        return self.path("promptops/runs/mcp")

    def path(self, given: str | Path) -> Path:
        """Returns a path inside the workspace, which need not exist."""
        path = self.root / given
        inside = "\0" not in str(path) and ".." not in path.parts and path.is_relative_to(self.root)
        if not inside or any(part.is_symlink() for part in (path, *path.parents)):
            raise Refusal("unsafe_ref", "a path must be in the workspace, with no .. and no link")
        return path

    def existing(self, given: str | Path) -> Path:
        path = self.path(given)
        if not path.exists():
            raise Refusal("asset_not_found", f"the workspace has no {self.name(path)}")
        return path

    def output(self, given: str | Path) -> Path:
        """Returns a path to write. It is never hidden, as what Git and the agents run is."""
        path = self.path(given)
        if path == self.root or any(part[0] == "." for part in path.relative_to(self.root).parts):
            raise Refusal("unsafe_ref", "write to a visible folder inside the workspace")
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.records.mkdir(parents=True, exist_ok=True)
        try:
            claim = FileLock(self.path(self.records / "server.lock")).acquire(timeout=0)
        except Timeout:
            raise LoopError(f"workspace_busy: another server is using {self.root}") from None
        with claim:
            yield


@dataclass(frozen=True)
class EvalEstimate:
    suite_id: str
    trials: int
    models: list[str]
    """The suite's models and its judge."""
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


def full_name(model: str) -> str:
    """Spells out a model, such as `anthropic` with its default id, and imports no function."""
    return model if model.startswith(function.PREFIX) else exact_name(model_as_named(model))


def is_free(model: str) -> bool:
    """Tells whether a model runs here. An `hf:` one does, but the owner must allow its download."""
    provider = split_name(model)
    return provider is not None and provider[1].runs_here


def task_files(folder: Path) -> list[Path]:
    """Lists every local file that loading the task would read."""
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


class Spent(BaseModel):
    tokens: int = 0
    dollars: float = 0

    def add(self, tokens: int, dollars: float) -> None:
        self.tokens += tokens
        self.dollars += dollars


class Allowance:
    """The models and the caps. A cap is a total for the server's life, whatever work it starts."""

    def __init__(
        self,
        models: Sequence[str] = (),
        proposer: str | None = None,
        token_budget: int | None = None,
        cost_budget: float | None = None,
    ) -> None:
        if cost_budget is not None and not 0 < cost_budget < float("inf"):
            raise LoopError("--cost-budget must be a number of dollars above 0")
        self.named_models = [full_name(model) for model in models]
        self.models = [*dict.fromkeys([*self.named_models, *FREE_MODELS])]
        self.proposer = proposer
        self.spent = Spent()
        self._token_budget, self._cost_budget = token_budget, cost_budget

    @property
    def left(self) -> dict[str, Any]:
        """Returns what is left of each cap that was set, under the name of the API's limit."""
        left: dict[str, Any] = {}
        if self._token_budget is not None:
            left["token_budget"] = self._token_budget - self.spent.tokens
        if self._cost_budget is not None:
            left["cost_budget"] = round(self._cost_budget - self.spent.dollars, 9)
        return left

    def model(self, asked: str | None) -> str:
        if asked is None:
            return self.models[0]
        with suppress(LoopError):
            if (name := full_name(asked)) in self.models:
                return name
        raise Refusal("model_not_allowed", f"the owner allows {', '.join(self.models)}")

    def limits(self, already: Spent | None = None) -> dict[str, Any]:
        """Returns the caps of one piece of work, which count what it has `already` spent."""
        if any(amount <= 0 for amount in self.left.values()):
            raise Refusal(
                "budget_exhausted", "only the server's owner can allow more, by restarting it"
            )
        already = already or Spent()
        own = {"token_budget": already.tokens, "cost_budget": already.dollars}
        return {name: round(left + own[name], 9) for name, left in self.left.items()}

    def admit_suite(self, plan: EvalEstimate) -> None:
        """Checks the models and the cap that the builtin adapter will take from a suite."""
        others = [model for model in plan.models if model not in FREE_MODELS]
        for model in others if self.named_models else ():
            self.model(model)
        paid = [model for model in others if not is_free(model)]
        if paid and (limits := self.limits()):
            fits = plan.cost_budget is not None and plan.cost_budget <= limits.get(
                "cost_budget", -1
            )
            if not fits:
                raise Refusal(
                    "budget_required",
                    "a suite on a paid model needs a budgets.cost_budget that fits in what is "
                    "left of the server's --cost-budget",
                )
