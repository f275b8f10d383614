"""Summarizes an eval run, a gate or a comparison, for a terminal or as Markdown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeVar

from loop.evals.assertions import Sample, apply_assertion
from loop.evals.evidence.results import (
    WITHOUT_REPLY,
    CaseResult,
    Change,
    FlippedCase,
    MetricScore,
    Regression,
    RuleResult,
    misses,
)
from loop.evals.evidence.stored import EvalRun
from loop.evals.gate import ComparedModel
from loop.evals.inputs.syntax import shown_path
from loop.placeholders import as_text
from loop.text import (
    NOT_MEASURED,
    count,
    dollars,
    listing,
    markdown_table,
    markdown_text,
    one_line,
    text_table,
)

ROWS_SHOWN = 20
_EXCERPT_CHARS = 80

Item = TypeVar("Item")


@dataclass(frozen=True)
class SummaryTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    omitted: int = 0


@dataclass(frozen=True)
class EvalSummary:
    status: str
    subject: str
    facts: Sequence[str]
    tables: Sequence[SummaryTable] = ()


def summary_as_text(summary: EvalSummary) -> str:
    heading = "\n".join([f"{summary.status.upper()}: {one_line(summary.subject)}", *summary.facts])
    return "\n\n".join([heading, *(table_as_text(table) for table in summary.tables if table.rows)])


def table_as_text(table: SummaryTable) -> str:
    return "\n  ".join([table.title, *text_table([table.header, *table.rows]), *_omission(table)])


def summary_as_markdown(summary: EvalSummary) -> str:
    blocks = [f"## {summary.status.upper()}: {markdown_text(summary.subject)}"]
    blocks.append("\n".join(f"- {markdown_text(fact)}" for fact in summary.facts))
    for table in summary.tables:
        if table.rows:
            lines = markdown_table([table.header, *table.rows])
            blocks += [f"### {table.title}", "\n".join(lines), *_omission(table)]
    return "\n\n".join(blocks) + "\n"


def _omission(table: SummaryTable) -> list[str]:
    return [f"{table.omitted:,} more are not shown; --json lists all."] if table.omitted else []


def run_summary(run: EvalRun) -> EvalSummary:
    scorecard = SummaryTable(
        "Scorecard",
        ("model", "metric", "mean", "95% interval", "threshold", "result"),
        [_score_row(score) for score in run.scorecard],
    )
    details = _regression_tables(run.regression) if run.regression else [_missed_cases(run)]
    flaky = _capped(
        "Flaky cases",
        ("model", "case", "scores by trial"),
        run.flaky,
        lambda case: (
            case.model,
            case.case_id,
            "; ".join(f"{name} {' '.join(map(number, by))}" for name, by in case.scores.items()),
        ),
    )
    return EvalSummary(
        run.verdict, run.suite_id, _facts(run), [scorecard, *details, flaky, _cut_short(run)]
    )


def comparison_table(entries: Sequence[ComparedModel]) -> SummaryTable:
    metrics = dict.fromkeys(metric for entry in entries for metric in entry.means)
    rows = [["model", *(e.model for e in entries)], ["thresholds", *(e.status for e in entries)]]
    for metric in metrics:
        means = (number(e.means[metric]) if metric in e.means else NOT_MEASURED for e in entries)
        changes = (_change_from_first(entry, metric) for entry in entries[1:])
        rows += [[metric, *means], *([["change", "", *changes]] if entries[1:] else [])]
    title = "Changes are from the first column, with 95% intervals paired by case."
    return SummaryTable(title, ["run", *(entry.run for entry in entries)], rows)


def _change_from_first(entry: ComparedModel, metric: str) -> str:
    if entry.changes is None:
        return "other cases or evaluators"
    change = entry.changes.get(metric)
    return f"{_signed_number(change.delta)} ({interval(change)})" if change else "no such case"


def number(value: float) -> str:
    """Writes a value to four figures, since it may be a share, a time or a fraction of a cent."""
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"


def _signed_number(value: float) -> str:
    return ("+" if value > 0 else "") + number(round(value, 12) + 0.0)


def interval(change: Change) -> str:
    if change.interval is None:
        return "no interval"
    ends = " to ".join(map(_signed_number, change.interval))
    if change.verdict == "no_detectable_change":
        return ends
    return f"{ends}, {change.verdict.replace('_', ' ')}"


def threshold(score: MetricScore) -> str:
    return "" if score.threshold is None else _bound(score.direction, score.threshold)


def limits(rule: RuleResult) -> str:
    move = "drop" if rule.direction == "higher_is_better" else "rise"
    floor = [] if rule.floor is None else [_bound(rule.direction, rule.floor)]
    delta = [] if rule.allowed_delta is None else [f"{move} at most {rule.allowed_delta:g}"]
    return ", ".join(floor + delta)


def flip_scores(flip: FlippedCase) -> str:
    metrics_by_move: dict[str, list[str]] = {}
    for metric, (old, new) in flip.scores.items():
        metrics_by_move.setdefault(f"{number(old)} to {number(new)}", []).append(metric)
    return "; ".join(f"{', '.join(metrics)} {move}" for move, metrics in metrics_by_move.items())


def _bound(direction: str, limit: float) -> str:
    return f"{'at least' if direction == 'higher_is_better' else 'at most'} {limit:g}"


def _facts(run: EvalRun) -> list[str]:
    cases = count(len(run.cases) // len(run.models), "case")
    cost = dollars(run.total_cost)
    budget = "" if run.cost_budget is None else f", budget {dollars(run.cost_budget)}"
    over = ", over budget" if "cost_budget" in run.failed_criteria else ""
    facts = [
        f"Run: {shown_path(run.folder)}, made on {run.started_at[:10]}",
        f"Adapter: {run.adapter_id} {run.adapter_version}",
        f"{cases}, {count(run.trials, 'trial')} each; cost {cost}{budget}{over}",
        *provenance_sentences(run),
    ]
    if run.status == "not_evaluated":
        facts.append("The suite has no thresholds, so the run cannot pass.")
    if regression := run.regression:
        worse = sum(flip.worse for flip in regression.flips)
        better = len(regression.flips) - worse
        facts.append(
            f"Baseline {regression.baseline}: {count(worse, 'case')} worse, {better:,} better"
        )
        if regression.only_in_run or regression.only_in_baseline:
            facts.append(
                "Compared on the cases that both share, which leaves out "
                f"{len(regression.only_in_run):,} of this run's and "
                f"{len(regression.only_in_baseline):,} of the baseline's"
            )
    return facts


def provenance_sentences(run: EvalRun) -> Iterator[str]:
    """Says which model answered, and whether that is the one that answered the baseline."""
    in_baseline = run.regression.baseline_served_models if run.regression else {}
    for model, served in run.served_models.items():
        before = in_baseline.get(model, [])
        if served and before and not set(served) & set(before):
            yield one_line(
                f"{model} was served by {listing(served)}, but by {listing(before)} in the "
                "baseline, so the change is not the prompt's alone"
            )
        elif served:
            yield one_line(f"{model} was served by {listing(served)}")
    if run.replies_reused:
        yield (
            f"{count(run.replies_reused, 'reply', 'replies')} came from the cache, after a check "
            "found no change in the model. The cost includes what they first cost."
        )
    elif run.served_models:
        yield "No reply came from the cache."


def _score_row(score: MetricScore) -> list[str]:
    ends = score.interval or ()
    places = 4 if len({f"{end:.2f}" for end in ends}) == 1 else 2
    span = " to ".join(f"{end:.{places}f}" for end in ends)
    result = {True: "pass", False: "FAIL", None: ""}[score.passed]
    return [score.model, score.metric, number(score.mean), span, threshold(score), result]


def _regression_tables(regression: Regression) -> list[SummaryTable]:
    rules = SummaryTable(
        "Rules",
        ("model", "metric", "baseline", "now", "change", "95% paired interval", "rule", "result"),
        [
            (
                rule.model,
                rule.metric,
                number(rule.change.before),
                number(rule.change.after),
                _signed_number(rule.change.delta),
                interval(rule.change),
                limits(rule),
                "pass" if rule.passed else "FAIL" if rule.severity == "blocker" else "WARNING",
            )
            for rule in regression.rules
        ],
    )
    header = ("model", "case", "scores", "expected", "output before", "output now")

    def row(flip: FlippedCase) -> Sequence[str]:
        return (
            flip.model,
            flip.case_id,
            flip_scores(flip),
            _expected(flip.expected),
            *map(_excerpt, (flip.before, flip.after)),
        )

    worse, better = ([f for f in regression.flips if f.worse is side] for side in (True, False))
    return [
        rules,
        _capped("Cases that got worse", header, worse, row),
        _capped("Cases that got better", header, better, row),
    ]


def _missed_cases(run: EvalRun) -> SummaryTable:
    failed = [score for score in run.scorecard if score.passed is False]
    missed = [(case, score) for score in failed for case in run.cases if misses(case, score)]
    assertions = {case.case_id: case.assertions for case in run.evidence.request.cases}

    def row(item: tuple[CaseResult, MetricScore]) -> Sequence[str]:
        case, score = item
        worst = min if score.direction == "higher_is_better" else max
        output = worst(case.trials, key=lambda trial: trial.scores[score.metric]).output
        checks = [
            check.type
            for check in assertions[case.case_id]
            if apply_assertion(check.model_dump(exclude_unset=True), Sample(output)).passed is False
        ]
        mean = f"{score.metric} {number(case.means[score.metric])}"
        what = ", ".join([mean, *checks])
        return case.model, case.case_id, what, _expected(case.expected), _excerpt(output)

    return _capped(
        "Cases that missed a threshold",
        ("model", "case", "failed", "expected", "output"),
        missed,
        row,
    )


def _cut_short(run: EvalRun) -> SummaryTable:
    unfinished = [
        (case.model, case.case_id, str(trial.number), trial.finish)
        for case in run.cases
        for trial in case.trials
        if trial.finish in (*WITHOUT_REPLY, "refused", "truncated")
    ]
    return _capped(
        "Trials without a whole reply", ("model", "case", "trial", "cause"), unfinished, list
    )


def _capped(
    title: str, header: Sequence[str], items: Sequence[Item], row: Callable[[Item], Sequence[str]]
) -> SummaryTable:
    """Builds a table of the first items, without any column that is empty in every row."""
    rows = [*map(row, items[:ROWS_SHOWN])]
    used = [any(cells) for cells in zip(*rows, strict=True)]
    header, *kept = ([*compress(cells, used)] for cells in (header, *rows))
    return SummaryTable(title, header, kept, max(0, len(items) - ROWS_SHOWN))


def _expected(outputs: dict[str, Any]) -> str:
    if len(outputs) == 1:
        return _excerpt(as_text(*outputs.values()))
    return _excerpt(", ".join(f"{name}: {as_text(value)}" for name, value in outputs.items()))


def _excerpt(text: str) -> str:
    return one_line(text, _EXCERPT_CHARS)
