"""Compares eval runs case by case: side by side, or against a baseline under a policy.

The gate's last comparison is kept beside the run in loop_gate.json, so that the run's folder can
be shown alone.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field

from loop.errors import LoopError
from loop.evals.baselines import Baseline, open_baseline
from loop.evals.evidence.admission import CaseRecord, check_records, read_retained
from loop.evals.evidence.labels import LabelMetric
from loop.evals.evidence.results import (
    CaseResult,
    Change,
    FlippedCase,
    Regression,
    RuleResult,
    TrialResult,
    case_results,
    graded_metrics,
    meets,
    misses,
)
from loop.evals.evidence.stored import GATE_FILE, EvalRun, admit_run
from loop.evals.inputs.documents import read_document, to_jsonl
from loop.evals.inputs.project import Project
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Direction, Open, Policy, Rule
from loop.evals.inputs.syntax import shown_path
from loop.metrics.comparison import UNSEEN_ROWS, compare, verdict_of
from loop.metrics.counts import Value
from loop.metrics.intervals import Z_95, PairedChange, paired_mean_interval
from loop.metrics.objectives import round_score
from loop.outputs import ANYTHING, write_file
from loop.placeholders import as_text
from loop.tables.duplicates import PlainRow, cluster
from loop.text import count

Pairs = Sequence[tuple[CaseResult, CaseResult]]

GATE_FORMAT_VERSION = 1

_OPENINGS = {
    "pass": "The eval passed",
    "fail": "The eval failed",
    "warning": "The eval ended in a warning",
    "not_evaluated": "The eval has no verdict",
}


def pair_up(before: Sequence[CaseResult], after: Sequence[CaseResult]) -> Pairs:
    """Pair the baseline's result with the candidate's, for each case and model that both have."""
    earlier = {(case.model, case.case_id): case for case in before}
    return [(old, new) for new in after if (old := earlier.get((new.model, new.case_id)))]


def metric_change(run: EvalRun, metric: str, pairs: Pairs) -> Change | None:
    """Return a metric's change over these pairs, or `None` if none of them bears on it."""
    if not (pairs := [pair for pair in pairs if metric in pair[1].means]):
        return None
    definition = run.evidence.request.required_metrics[metric]
    of_labels = run.evidence.label_metrics.get(metric)
    units = _units(run.evidence.request)
    groups = [units[case.case_id] for case, _ in pairs]
    if of_labels and not of_labels.is_mean_of_marks:
        return _objective_change(of_labels, metric, pairs, groups, definition.direction)
    before, after = ([case.means[metric] for case in side] for side in zip(*pairs, strict=True))
    differences = [new - old for old, new in zip(before, after, strict=True)]
    may_be_share = definition.unit == "ratio" or definition.direction == "higher_is_better"
    is_share = may_be_share and all(0 <= mean <= 1 for mean in (*before, *after))
    interval = mean_interval(differences, groups, is_share=is_share)
    return _change(fmean(before), fmean(after), fmean(differences), interval, definition.direction)


def mean_interval(
    differences: Sequence[float], groups: Sequence[Hashable], *, is_share: bool
) -> tuple[float, float] | None:
    """Return a mean's interval. For a share, it allows for kinds of case that the sample missed."""
    if not is_share:
        return paired_mean_interval(differences, groups) if any(differences) else None
    low, high = paired_mean_interval(differences, groups)
    delta, unseen = fmean(differences), UNSEEN_ROWS / len(set(groups))
    low, high = min(low, round_score(delta - unseen)), max(high, round_score(delta + unseen))
    return max(-1.0, low), min(1.0, high)


def _units(request: RunRequest) -> dict[str, Hashable]:
    """Return what each case is resampled with: the `group` in its metadata, or else its copies."""
    inputs = tuple(tuple(map(as_text, case.inputs.values())) for case in request.cases)
    return {
        case.case_id: as_text(case.metadata.get("group") or "") or first
        for case, first in zip(request.cases, _clusters(inputs), strict=True)
    }


@lru_cache(maxsize=1)
def _clusters(inputs: tuple[tuple[str, ...], ...]) -> list[int]:
    """Cluster the cases once, for all the metrics and models of a run."""
    rows = [PlainRow("\n".join(x), [(str(at), text) for at, text in enumerate(x)]) for x in inputs]
    return cluster(rows)


def _change(
    before: float,
    after: float,
    delta: float,
    interval: tuple[float, float] | None,
    direction: Direction,
    margin: float | None = None,
) -> Change:
    if interval is None:
        return Change(before, after, delta, None, "not_measurable")
    sign = 1 if direction == "higher_is_better" else -1
    low, high = sorted(sign * end for end in interval)
    gain = PairedChange(sign * delta, low, high, standard_error=(high - low) / (2 * Z_95))
    return Change(before, after, delta, interval, verdict_of(gain, margin))


def _objective_change(
    metric: LabelMetric, name: str, pairs: Pairs, groups: Sequence[Hashable], direction: Direction
) -> Change:
    """Return the change in a metric of labels. A case's trials are resampled together."""

    def answer(trial: TrialResult, truth: Value) -> Value | None:
        if metric.is_recorded_by_trial:  # Another adapter says only whether it was right.
            return truth if trial.scores[name] else None
        return trial.labels[metric.axis.name]

    trials = [
        (group, label, answer(old, label), answer(new, label))
        for (before, after), group in zip(pairs, groups, strict=True)
        for label in [metric.truth[after.case_id]]
        for old, new in _matched(before.trials, after.trials)
    ]
    units, truth, old_answers, new_answers = zip(*trials, strict=True)
    objective = metric.objective
    change = compare(truth, old_answers, new_answers, objective, units)
    old, new = objective.score(truth, old_answers), objective.score(truth, new_answers)
    return _change(old, new, change.delta, (change.low, change.high), direction)


def _matched(
    before: list[TrialResult], after: list[TrialResult]
) -> Iterable[tuple[TrialResult, TrialResult]]:
    """Pair two runs' trials in order, or each with each if their numbers differ."""
    return zip(before, after, strict=True) if len(before) == len(after) else product(before, after)


def strictest_policy(request: RunRequest, baseline: str) -> Policy:
    rules = [
        Rule(metric=metric, direction=definition.direction, severity="blocker", allowed_delta=0)
        for metric, definition in request.required_metrics.items()
    ]
    return Policy(baseline=baseline, rules=rules)


def check_rules(policy: Policy, request: RunRequest) -> None:
    for rule in policy.rules:
        definition = request.required_metrics.get(rule.metric)
        if definition is None:
            raise LoopError(
                f"the policy has a rule on {rule.metric}, which the run did not measure"
            )
        if definition.direction != rule.direction:
            raise LoopError(
                f"the policy says {rule.direction} for {rule.metric}, "
                f"but its evaluator says {definition.direction}"
            )


def apply_rules(policy: Policy, run: EvalRun, pairs: Pairs) -> list[RuleResult]:
    """Apply each rule to each model.

    A rule on a label that none of the compared cases has is left out, unless it has a floor.
    """
    by_model = {model: [pair for pair in pairs if pair[1].model == model] for model in run.models}
    return [
        _apply_rule(rule, model, change)
        for model, own in by_model.items()
        for rule in policy.rules
        if (change := metric_change(run, rule.metric, own) or _for_floor_alone(rule, run, model))
    ]


def _for_floor_alone(rule: Rule, run: EvalRun, model: str) -> Change | None:
    if rule.floor is None:
        return None
    mean = next(s.mean for s in run.scorecard if (s.model, s.metric) == (model, rule.metric))
    return _change(mean, mean, 0.0, None, rule.direction)


def find_flips(policy: Policy, run: EvalRun, pairs: Pairs) -> list[FlippedCase]:
    """Return the cases whose scores changed, with those that got worse first."""
    graded = graded_metrics(run.evidence.request, [case for pair in pairs for case in pair])
    directions = {rule.metric: rule.direction for rule in policy.rules if rule.metric in graded}
    flips = [flip for before, after in pairs if (flip := _flip(before, after, directions))]
    return sorted(flips, key=lambda flip: not flip.worse)


def _apply_rule(rule: Rule, model: str, change: Change) -> RuleResult:
    limits = [] if rule.floor is None else [rule.floor]
    if rule.allowed_delta is not None:
        sign = 1 if rule.direction == "higher_is_better" else -1
        limits.append(change.before - sign * rule.allowed_delta)
    passed = all(meets(change.after, limit, rule.direction) for limit in limits)
    judged = _change(
        change.before,
        change.after,
        change.delta,
        change.interval,
        rule.direction,
        rule.allowed_delta,
    )
    return RuleResult(model=model, change=judged, passed=passed, **dict(rule))


def _flip(
    before: CaseResult, after: CaseResult, directions: dict[str, Direction]
) -> FlippedCase | None:
    scores = {
        metric: (before.means[metric], after.means[metric])
        for metric in directions
        if before.means.get(metric) != after.means.get(metric)
    }
    if not scores:
        return None
    worse = any(not meets(new, old, directions[metric]) for metric, (old, new) in scores.items())
    outputs = next(
        (old.output, new.output)
        for old, new in zip(before.trials, after.trials, strict=True)
        if any(old.scores[metric] != new.scores[metric] for metric in scores)
    )
    return FlippedCase(after.model, after.case_id, worse, scores, *outputs, after.expected)


@dataclass(frozen=True)
class ComparedModel:
    """The results of one model in one run."""

    run: str
    model: str
    status: str
    """Whether this model alone met the thresholds."""
    means: dict[str, float]
    changes: dict[str, Change] | None
    """The changes from the first entry. It is `None` there, and where cases or evaluators differ.
    """


@dataclass(frozen=True)
class ChangedTrial:
    case_id: str
    model_id: str
    trial_id: int
    candidate_scores: dict[str, float]
    baseline_scores: dict[str, float]


def changed_trials(baseline: EvalRun, candidate: EvalRun) -> list[ChangedTrial]:
    return [
        ChangedTrial(after.case_id, after.model, new.number, new.scores, old.scores)
        for before, after in pair_up(baseline.cases, candidate.cases)
        for old, new in zip(before.trials, after.trials, strict=True)
        if old.scores != new.scores
    ]


def side_by_side(runs: Sequence[EvalRun]) -> list[ComparedModel]:
    first = runs[0]
    reference = [case for case in first.cases if case.model == first.models[0]]
    entries: list[ComparedModel] = []
    for run in runs:
        alike = _scoring(run) == _scoring(first)
        for model in run.models:
            scores = [score for score in run.scorecard if score.model == model]
            changes = None
            if entries and alike:
                cases = (case for case in run.cases if case.model == model)
                pairs = list(zip(reference, cases, strict=True))
                changes = _changes(run, pairs)
            judged = [score.passed for score in scores if score.passed is not None]
            status = ("pass" if all(judged) else "fail") if judged else "not_evaluated"
            means = {score.metric: score.mean for score in scores}
            entries.append(ComparedModel(shown_path(run.folder), model, status, means, changes))
    return entries


def _scoring(run: EvalRun) -> tuple[object, ...]:
    """Return what two runs must share for their scores to be comparable."""
    metrics = run.evidence.label_metrics
    from_labels = [name for name, metric in metrics.items() if not metric.is_recorded_by_trial]
    return run.digests["dataset_digest"], run.digests["evaluator_digest"], from_labels


def _changes(run: EvalRun, pairs: Pairs) -> dict[str, Change]:
    metrics = run.evidence.request.required_metrics
    return {metric: change for metric in metrics if (change := metric_change(run, metric, pairs))}


class GateRecord(Open):
    """The baseline and the policy that the last gate compared a run with."""

    format_version: int = GATE_FORMAT_VERSION
    candidate_ref: str
    baseline: str
    baseline_ref: str
    policy: Policy
    baseline_cases: list[dict[str, Any]]
    baseline_template: Any = None
    baseline_served_models: dict[str, list[str]] = Field(default={})
    only_in_run: list[str] = Field(default=[])
    only_in_baseline: list[str] = Field(default=[])


def keep_record(record: GateRecord, folder: Path) -> None:
    """Write the record over that of any earlier gate. It is no part of the run's evidence."""
    path = folder / GATE_FILE
    if path.is_symlink():  # A run from elsewhere must not choose where we write.
        path.unlink()
    # On one line: with a metric for each of many labels, indenting takes seconds.
    write_file(path, to_jsonl([record.model_dump()]), replaces=ANYTHING)


def apply_record(record: GateRecord, run: EvalRun, before: Sequence[CaseRecord]) -> Regression:
    check_rules(record.policy, run.evidence.request)
    pairs = pair_up(case_results(run.evidence, before), run.cases)
    return Regression(
        baseline=record.baseline,
        rules=apply_rules(record.policy, run, pairs),
        flips=find_flips(record.policy, run, pairs),
        only_in_run=record.only_in_run,
        only_in_baseline=record.only_in_baseline,
        baseline_served_models=record.baseline_served_models,
        baseline_template=record.baseline_template,
    )


def load_run(folder: Path) -> EvalRun:
    """Load a stored run, with its rules and flips if it has been gated against a baseline."""
    run = admit_run(folder)
    if not (folder / GATE_FILE).exists():
        return run
    document = read_retained(folder, GATE_FILE)
    version = document.value.get("format_version") if isinstance(document.value, dict) else None
    if isinstance(version, int) and version > GATE_FORMAT_VERSION:
        raise document.error("is newer than this release; upgrade loop-replay", "format_version")
    record, request = document.parse(GateRecord), run.evidence.request
    if record.candidate_ref != run.run_digest:
        raise document.error("names another run; run `loop gate` again", "candidate_ref")
    unshared = set(record.only_in_run)
    if not (shared := [case for case in request.cases if case.case_id not in unshared]):
        raise document.error("leaves no case to compare", "only_in_run")
    rows = [row for _, row in document.part("baseline_cases").children()]
    before = check_records(rows, request.model_copy(update={"cases": shared}), document.path)
    return replace(run, regression=apply_record(record, run, before))


@dataclass(frozen=True)
class Gate:
    """A policy, and the baseline that runs are held against."""

    policy: Policy
    baseline: Baseline
    shared_cases: bool = False
    """Whether the datasets may differ. The cases that both have, unchanged, are then compared."""

    @classmethod
    def open(
        cls, project: Project, suite_id: str, policy: str, baseline: str | None, shared_cases: bool
    ) -> "Gate":
        """Load a policy and a baseline. The default baseline is the one that the policy names."""
        rules = read_document(project.locate("policies", policy)).parse(Policy)
        return cls(
            rules, open_baseline(baseline or rules.baseline, suite_id, project), shared_cases
        )

    def check_comparable(self, request: RunRequest, adapter_digest: str) -> None:
        """Refuse a run that cannot be compared. This needs no answers, so nothing has been paid."""
        ours, theirs = request.conditions, self.baseline.run.evidence.request.conditions
        differing = [name for name in ours if ours[name] != theirs[name]]
        if differing == ["dataset"] and self.shared_cases:
            differing = []
        if differing:
            hint = ", or pass --shared-cases" if differing == ["dataset"] else ""
            raise LoopError(
                f"the run and the baseline differ in {', '.join(differing)}, so they cannot be "
                f"compared; set a new baseline from a run with these inputs{hint}"
            )
        if adapter_digest != self.baseline.run.adapter_digest:
            raise LoopError("the run and the baseline were produced by different adapters")
        if not self._shared_ids(request):
            raise LoopError("the run and the baseline share no case; set a new baseline")
        check_rules(self.policy, request)

    def hold(self, run: EvalRun) -> tuple[EvalRun, GateRecord]:
        """Return the run with its rules and flips, and the record from which they follow."""
        self.check_comparable(run.evidence.request, run.adapter_digest)
        before, shared = self.baseline.run, self._shared_ids(run.evidence.request)
        kept = [case for case in before.evidence.records if case.case_id in shared]
        record = GateRecord(
            candidate_ref=run.run_digest,
            baseline=self.baseline.name,
            baseline_ref=before.run_digest,
            policy=self.policy,
            baseline_cases=[case.model_dump() for case in kept],
            baseline_served_models=before.served_models,
            baseline_template=before.template,
            only_in_run=_others(run, shared),
            only_in_baseline=_others(before, shared),
        )
        return replace(run, regression=apply_record(record, run, kept)), record

    def _shared_ids(self, request: RunRequest) -> set[str]:
        before = {case.case_id: case.content for case in self.baseline.run.evidence.request.cases}
        return {case.case_id for case in request.cases if before.get(case.case_id) == case.content}


def _others(run: EvalRun, shared: set[str]) -> list[str]:
    return [case.case_id for case in run.evidence.request.cases if case.case_id not in shared]


def eval_headline(run: EvalRun) -> str:
    checks = [score.passed for score in run.scorecard if score.passed is not None]
    findings = [_tally(checks, "threshold") if checks else "has no threshold"]
    if "cost_budget" in run.failed_criteria:
        findings.append("went over its cost budget")
    if run.regression and run.regression.rules:
        rules = _tally([rule.passed for rule in run.regression.rules], "rule")
        findings.append(f"{rules} against the baseline")
    return f"{_OPENINGS[run.verdict]}: it {', and '.join(findings)}."


def is_weak(run: EvalRun, case: CaseResult) -> bool:
    """Return whether this case, taken alone, misses one of the suite's thresholds."""
    return any(misses(case, score) for score in run.scorecard)


def _tally(passed: list[bool], noun: str) -> str:
    if len(passed) == 1:
        return f"{'met' if passed[0] else 'missed'} its {noun}"
    total = count(len(passed), noun)
    return f"met all {total}" if all(passed) else f"missed {passed.count(False)} of {total}"
