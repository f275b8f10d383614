"""A run's plan is its first record, made from a task or read from a log, and who takes part."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from loop.axes.axis import Axis
from loop.errors import LoopError
from loop.inference.classifier import Predictor
from loop.inference.template import RequestTemplate
from loop.metrics.objectives import Objective
from loop.models.client import require_price
from loop.models.model import LanguageModel, LocalModel, Model
from loop.models.prices import FREE
from loop.optimize import settings as defaults
from loop.optimize.feedback import Brief
from loop.optimize.guards import Constraints, PromptVersion
from loop.optimize.proposers.sources import EXAMPLES, ProposerSource
from loop.optimize.settings import SearchSettings, Settings
from loop.reports.calibration import no_probabilities
from loop.runlog.decisions import POLICIES
from loop.runlog.derived import now, split_hash
from loop.runlog.records import SPLITS, Calibration, Row, RunMetadata, Split
from loop.runlog.setup import ObjectiveSettings
from loop.task.loading import Task
from loop.task.splits import unused_labels, with_sample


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
        metadata = self.metadata
        return Brief(
            axes=self.template.axes,
            objective=self.objective,
            classifier=self.model.description,
            setup=self.template.setup.without_rows(),
            constraints=Constraints.of(metadata),
            a_rows=(metadata.rows or {})["A"],
            failures_shown=metadata.feedback_rows or 0,
            examples=metadata.examples,
            may_name_examples=bool(metadata.examples) or metadata.blindness_is_declared,
            is_calibrated=metadata.calibrate,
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


def plan_run(task: Task, model: Model, proposer: ProposerSource, settings: Settings) -> RunPlan:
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
        "target": defaults.DEFAULT_TARGET,
        "target_is_default": settings.target is None,
        "examples": defaults.default_examples(labels, task.rows)
        if proposer.name == EXAMPLES
        else None,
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
        include=set(SearchSettings.model_fields) - {"logprobs"}, exclude_none=True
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
    return RunPlan(metadata, model, proposer)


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
