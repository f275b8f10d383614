"""A run's plan is its first record, made from a task or read from a log, and who takes part."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any

from loop.axes.axis import Axis
from loop.errors import LoopError
from loop.inference.classifier import Predictor
from loop.inference.template import RequestTemplate
from loop.metrics.comparison import rows_that_count
from loop.metrics.objectives import Objective
from loop.models.client import require_price
from loop.models.model import LanguageModel, LocalModel, Model
from loop.models.prices import FREE
from loop.optimize import settings as defaults
from loop.optimize.feedback import Brief
from loop.optimize.guards import Constraints, PromptVersion
from loop.optimize.proposers.instructions import LEAST_LISTING_BYTES, example_tokens
from loop.optimize.proposers.sources import EXAMPLES, ProposerSource
from loop.optimize.settings import SearchSettings, Settings
from loop.reports.calibration import no_probabilities
from loop.runlog.decisions import POLICIES
from loop.runlog.derived import now, split_hash, truth_of
from loop.runlog.records import SPLITS, Budgets, Calibration, Row, RunMetadata, SearchRules, Split
from loop.runlog.schedule import with_sample
from loop.runlog.setup import ObjectiveSettings, Price
from loop.task.loading import Task
from loop.task.splits import unused_labels

# A request's listing of A may reserve this share of a budget, and an edit's examples may take that.
_LISTING_SHARE, _EXAMPLES_SHARE = 0.2, 0.4
# Examples may always take this much, so a small task's requests are the same under any budget.
_LEAST_EXAMPLES_TOKENS = 20_000
_FEWEST_FRESH_FAILURES = 8


@dataclass(frozen=True)
class RunPlan:
    """A new run is driven by its logged settings too, so a resumed one cannot differ from it."""

    metadata: RunMetadata
    model: Model
    proposer: ProposerSource

    @cached_property
    def rows(self) -> dict[Split, list[Row]]:
        """Returns the rows that are scored, by split."""
        return self.metadata.scored_rows

    @cached_property
    def _start(self) -> Predictor:
        return Predictor.of(self.metadata, self.model, self.metadata.start_prompt)

    @property
    def template(self) -> RequestTemplate:
        return self._start.template

    @cached_property
    def objective(self) -> Objective:
        return self.metadata.open_objective()

    @cached_property
    def axis(self) -> Axis:
        return self.metadata.open_primary_axis()

    @cached_property
    def brief(self) -> Brief:
        metadata, constraints = self.metadata, Constraints.of(self.metadata)
        is_asked = metadata.examples or metadata.rules.most_examples
        return Brief(
            axes=self.template.axes,
            objective=self.objective,
            classifier=self.model.description,
            setup=self.template.setup.without_rows(),
            constraints=constraints,
            a_rows=(metadata.rows or {})["A"],
            failures_shown=metadata.feedback_rows or 0,
            examples=metadata.examples,
            may_name_examples=bool(constraints.most_examples)
            and bool(is_asked or metadata.blindness_is_declared),
            is_calibrated=metadata.calibrate,
            rules=metadata.rules,
        )

    @property
    def candidates(self) -> int:
        return self.metadata.candidates or 1

    @property
    def is_blind(self) -> bool:
        """Says whether this run's output goes to its proposer, who may learn nothing of B or C."""
        return self.metadata.proposer_route == "agent"

    @property
    def baseline(self) -> PromptVersion:
        return PromptVersion(self.metadata.start_prompt, tuple(self.metadata.start_examples))

    def predictor(
        self, prompt: str, examples: Sequence[str] = (), calibration: Calibration | None = None
    ) -> Predictor:
        """Returns the run's classifier with the parts that the loop edits."""
        return replace(
            self._start,
            prompt=prompt,
            is_candidate=(prompt, tuple(examples)) != self.baseline,
            examples=self.metadata.rows_of_a(examples),
            calibration=calibration,
        )

    def splits_of(self, iteration: int) -> list[Split]:
        """Returns the splits that this iteration is scored on at once."""
        skips_c = self.metadata.held_out == "end" and iteration > 0
        return [split for split in self.rows if not (skips_c and split == "C")]


def plan_run(
    task: Task,
    model: Model,
    proposer: ProposerSource,
    settings: Settings,
    a_sample: int | None = None,
) -> RunPlan:
    """Plans a new run. `a_sample` is the size of an earlier run's sample of A, to keep it."""
    prices = {model.name: model.price, proposer.name: proposer.price}
    if settings.cost_budget is not None:
        for name, price in prices.items():
            require_price(name, price)
    if settings.batch and not model.has_batches:
        raise LoopError("--batch uses Message Batches, so it needs an anthropic model")
    spec, labels = task.spec, len(task.setup.open_primary_axis().labels)
    is_free = isinstance(model, LocalModel) and proposer.is_keyless
    search = defaults.LOCAL_SEARCH if is_free else defaults.PAID_SEARCH
    unless_given = search._asdict() | {
        "max_prompt_chars": defaults.default_prompt_cap(task.prompt, labels),
        "target_is_default": settings.target is None,
        "plateau": defaults.DEFAULT_PLATEAU,
        **defaults.sampling_of_large_task(
            task.rows, task.setup.open_primary_axis(), spec.objective
        ),
    }
    if (settings.examples or 0) > len(task.rows["A"][: settings.sample]) / 2:
        raise LoopError(
            "--examples takes at most half of A, since examples are left out of its score"
        )
    setup = task.setup.with_logprobs(True) if settings.logprobs else task.setup
    budgets = settings.budgets
    if (
        model.is_metered
        and model.price == proposer.price == FREE
        and "token_budget" not in settings.model_fields_set
    ):
        budgets = budgets.model_copy(update={"token_budget": None})  # The default protects a bill.
    given = settings.model_dump(
        include=set(SearchSettings.model_fields) - {"logprobs", "training_bytes"}, exclude_none=True
    )
    metadata = RunMetadata(
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        proposer=proposer.name,
        proposer_route=proposer.route,
        model_note=" ".join(filter(None, [model.note, proposer.note])) or None,
        public=spec.data.public,
        notices=task.notices,
        proposal_attempts=defaults.PROPOSAL_ATTEMPTS,
        feedback_rows=defaults.default_feedback_rows(labels),
        concurrency=settings.concurrency,
        batch=settings.batch,
        prices=prices,
        start_prompt=task.prompt,
        **measured_fields(task, model),
        **dict(setup) | dict(budgets) | unless_given | given,
    )
    sampled = {s: with_sample(task.rows[s], metadata.sample, spec.primary_axis) for s in SPLITS[:2]}
    metadata = metadata.model_copy(update={"rows": task.rows | sampled})
    gives_none = isinstance(model, LanguageModel) and not (
        model.scores_labels or setup.reply.logprobs
    )
    if metadata.calibrate and gives_none:
        raise LoopError(no_probabilities(metadata))
    return _with_schedule(RunPlan(metadata, model, proposer), settings, a_sample)


def _with_schedule(plan: RunPlan, settings: Settings, a_sample: int | None) -> RunPlan:
    """Decides how few rows a run pays for, what its proposer reads, and how it judges a small B."""
    metadata, proposer, rows = plan.metadata, plan.proposer, plan.rows
    is_paid = not isinstance(plan.model, LocalModel)
    is_free_search = proposer.is_keyless and not is_paid
    examples = metadata.examples
    if examples is None and proposer.name == EXAMPLES:
        examples = defaults.default_examples(len(plan.axis.labels), rows)
    # A is scored whole where it decides something, by a race or by a fit.
    if is_paid and not (a_sample or settings.sample or settings.calibrate or plan.candidates > 1):
        a_sample = defaults.sample_of_a(rows["A"], plan.axis, metadata.objective, examples or 0)
    if a_sample and (whole := metadata.rows):
        sampled = whole | {"A": with_sample(whole["A"], a_sample, plan.axis.name)}
        metadata = metadata.model_copy(update={"rows": sampled})
    scored_of_a = a_sample or len(rows["A"])
    most_examples = min(defaults.MOST_EXAMPLES, scored_of_a // 2)
    if examples and metadata.examples is None:
        examples = max(1, _affordable_examples(plan, scored_of_a, examples))
    # Other policies may build on a loser, and each stage of a batch could take hours.
    may_drop = metadata.policy == "best" and not settings.batch and settings.held_out != "each"
    has_stages = may_drop and is_paid and not is_free_search
    rules = SearchRules(
        example_choice="coverage" if examples else "random",
        b_stages=defaults.stages_of_b(len(rows["B"])) if has_stages else [],
        breaks_ties=not is_free_search,
        stops_within_noise=not is_free_search and settings.plateau is None,
    )
    if a_sample and (proposer.name == EXAMPLES or not proposer.is_keyless):
        wanted = max(_FEWEST_FRESH_FAILURES, len(plan.axis.labels))
        rules = rules.model_copy(update={"fresh_failures": wanted})
    if not proposer.is_keyless:
        if examples is None:
            most_examples = _affordable_examples(plan, scored_of_a, most_examples)
        reading = {
            "most_examples": most_examples if examples is None else examples,
            "training_bytes": _affordable_bytes(plan)
            if settings.training_bytes is None
            else settings.training_bytes,
        }
        rules = rules.model_copy(update=reading)
    target = settings.target
    if target is None:
        b_rows = rows_that_count(truth_of(rows["B"], plan.axis), plan.objective)
        is_plain = is_free_search and b_rows >= defaults.SMALL_B
        target = defaults.DEFAULT_TARGET if is_plain else defaults.target_beyond_noise(b_rows)
    decided = {"a_sample": a_sample, "examples": examples, "rules": rules, "target": target}
    return replace(plan, metadata=metadata.model_copy(update=decided))


def _affordable_examples(plan: RunPlan, scored_of_a: int, wanted: int) -> int:
    """Returns how many of the wanted examples leave the budgets room to score the edit."""
    # A model that runs here reads the examples only once for all the rows.
    if not isinstance(plan.model, LanguageModel) or plan.model.runs_here:
        return wanted
    # C counts either way, since the winner is scored on it in the end.
    calls = (scored_of_a + len(plan.rows["B"]) + len(plan.rows["C"])) * (
        2 if plan.metadata.swap else 1
    )
    room = _EXAMPLES_SHARE * _tokens_within(plan.metadata, plan.model.price)
    room = max(room, _LEAST_EXAMPLES_TOKENS)
    return int(min(wanted, room / (calls * example_tokens(plan.rows["A"]))))


def _affordable_bytes(plan: RunPlan) -> int:
    """Returns how much of A to list. A budget reserves a token for each byte of a request."""
    room = _LISTING_SHARE * _tokens_within(plan.metadata, plan.proposer.price) / plan.candidates
    room = max(room, LEAST_LISTING_BYTES) if plan.proposer.is_metered else inf
    return int(min(plan.proposer.training_bytes, room))


def _tokens_within(budgets: Budgets, price: Price | None) -> float:
    """Returns the input tokens that the budgets would pay for at this price."""
    by_cost = budgets.cost_budget and price and price.input and budgets.cost_budget / price.input
    return min(budgets.token_budget or inf, 1e6 * (by_cost or inf))


def measured_fields(task: Task, model: Model) -> dict[str, Any]:
    """Returns the fields of a first record that say what is measured, for any optimizer's run."""
    spec = task.spec
    return {
        "task": spec.name,
        "model": model.name,
        "fingerprint": model.fingerprint,
        "test_note": spec.data.test_note,
        "credit": spec.data.credit,
        "columns": spec.source_columns,
        "objective": ObjectiveSettings(**dict(spec.objective)),
        "split_hashes": {split: split_hash(rows) for split, rows in task.rows.items()},
        "unused_labels": unused_labels(task.rows, task.setup.open_primary_axis()),
        "rows": task.rows,
    }


def require_own_log(metadata: RunMetadata) -> None:
    needed = ("run_id", "proposer", "rows", "candidates", "proposal_attempts", "feedback_rows")
    is_whole = all(getattr(metadata, name) for name in (*needed, "max_prompt_chars"))
    if not is_whole or metadata.seed is None or metadata.policy not in POLICIES:
        raise LoopError("only a log that `loop run` wrote can be resumed")
