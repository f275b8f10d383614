"""Puts a run's result in one sentence, with the cautions to read before acting on it.

A headline names what was measured, and claims no more than the log supports.
"""

from collections.abc import Iterator

from loop.metrics.comparison import Verdict
from loop.reports.answers import SplitComparison, answer_sheets
from loop.reports.calibration import floor_promises
from loop.reports.findings import Findings
from loop.reports.labels import (
    TELLING_ROWS,
    FloorResult,
    LabelResult,
    absent_label_notes,
    falls,
    floor_results,
    label_faults,
)
from loop.reports.names import capitalized, classifier_name, floor_name, objective_title
from loop.reports.trims import savings_of
from loop.runlog.reader import RunLog
from loop.text import count, listing, signed, span

ALTERED = "This log fails `loop verify`, so it supports no verdict."
UNCONFIRMED = "unconfirmed, as the optimizer may have seen these rows"


def headline(log: RunLog, verdict: Verdict, on_c: SplitComparison | None) -> str:
    if log.is_mock:
        return "This is a mock run: its scores are made up and measure nothing."
    if not log.iterations:
        subject = log.dialect.subject
        return f"This run is unfinished: the starting {subject} has not been scored yet."
    if log.summary and log.summary.model_changed:
        return f"No verdict: {classifier_name(log)} changed while the run was measuring it."
    result = _result(log, verdict, on_c)
    if on_c and log.best and not log.metadata.tuned_on.is_complete:
        result = f"{UNCONFIRMED}: {result}"
    if loss := earlier_loss(log, log.best):
        result = f"{result} {loss}"
    return capitalized(result) if log.summary else f"This run is unfinished. So far, {result}"


def earlier_loss(log: RunLog, iteration: int) -> str | None:
    """Says that a run before this one made things worse, until an iteration has made up for it."""
    metadata = log.metadata
    before, after = (log.iterations[at].scores.get("C") for at in (0, iteration))
    since = after.objective - before.objective if before and after else 0
    if (source := metadata.calibrates) and before and not source.digest:
        # An older calibration holds its run's scores, and not its verdict.
        if (fall := source.start_score - before.objective) > max(0, since):
            return f"But the edits before it had lowered {objective_title(log)} by {fall:.3f}."
        return None
    for run in reversed(metadata.ancestors):
        since += run.delta or 0
        if run.verdict == "worse" and since < 0:
            return (
                f"But an earlier run made things worse, and {objective_title(log)} is still "
                f"{-since:.3f} below where that run began."
            )
    return None


def movement(title: str, verdict: Verdict, delta: float) -> str:
    """Describe a change in a score. Only a change with a verdict "rose" or "fell"."""
    if verdict == "improved":
        return f"{title} rose by {delta:.3f}"
    if verdict == "worse":
        return f"{title} fell by {-delta:.3f}"
    return f"{title} moved by {signed(delta)}"


def won_by_a_floor(log: RunLog) -> bool:
    """Return whether the winner came nearer to the floors on B, perhaps at a cost in score."""
    before, after = (log.iterations[at].scores.get("B") for at in (0, log.best))
    is_nearer = bool(before and after and after.floor_shortfall < before.floor_shortfall)
    return is_nearer or bool(_newly_promised(log))


def _result(log: RunLog, verdict: Verdict, on_c: SplitComparison | None) -> str:
    subject, title = log.dialect.subject, objective_title(log)
    before, after = (log.iterations[at].scores.get("C") for at in (0, log.best))
    if before is None or after is None:
        if log.summary:
            return "not measurable: the baseline and the winner were not both scored on C."
        return "the best prompt has no held-out score, which it gets when the run ends."
    classifier = classifier_name(log)
    measured_on = f" on {classifier}" if classifier else ""
    if log.best == 0:
        rows = count(on_c.n, "held-out row") if on_c else "the held-out rows"
        standing = f"stands at {title} {before.objective:.3f} on {rows}"
        if log.metadata.trims:
            return f"nothing was cut{measured_on}, so the untrimmed prompt {standing}."
        if log.metadata.calibrates:
            cause = "the calibration did not help on B"
            return f"no change{measured_on}: {cause}, so the model's own rule {standing}."
        return f"no change{measured_on}: the starting {subject} {standing}, as {_no_winner(log)}."
    if on_c is None:
        return (
            f"not measurable{measured_on}: held-out {title} went from {before.objective:.3f} to "
            f"{after.objective:.3f}, but the log has no predictions, so that cannot be told from "
            "noise."
        )
    moved = movement(title, verdict, on_c.change.delta)
    if log.metadata.trims:
        share = f"{savings_of(log).share:.0%}"
        claim = f"cutting {share} of the prompt {_cost_of_cuts(log, verdict)}{measured_on}: {moved}"
    elif floors := _about_floors(log):
        moved = moved.replace("moved by", "did not clearly change, moving by")
        claim = f"on {classifier}, {floors}; {moved}"
    elif verdict == "no_detectable_change":
        cause = " from calibration" if log.metadata.calibrates else ""
        claim = f"no detectable change{cause}{measured_on}: {moved}"
    elif log.metadata.calibrates and verdict != "unconfirmed":
        claim = f"calibration {'helped' if verdict == 'improved' else 'hurt'}{measured_on}: {moved}"
    elif verdict == "unconfirmed":
        claim = f"on {classifier}, the {subject} may have got better: {moved}"
    else:
        direction = "better" if verdict == "improved" else "worse"
        claim = f"on {classifier}, the {subject} got {direction}: {moved}"
    interval = span((on_c.change.low, on_c.change.high))
    return f"{claim} on {count(on_c.n, 'held-out row')} (95% interval {interval})."


def _cost_of_cuts(log: RunLog, verdict: Verdict) -> str:
    return {
        "improved": "made it better",
        "unconfirmed": "may have made it better",
        "worse": "made it worse",
        "not_worse": f"lost less than the margin of {log.margin:g}",
    }.get(verdict, "made no detectable change")


def _no_winner(log: RunLog) -> str:
    if len(log.iterations) == 1:
        cause = "no edit has been scored"
    elif log.metadata.optimizer:
        cause = "the optimizer found no better one"
    else:
        cause = "no edit beat it on B"
    if missed := [floor for floor in _floors(log) if floor.is_missed]:
        return f"{cause}. It misses {_named(missed)}"
    return cause


def _about_floors(log: RunLog) -> str | None:
    """Return the clause on floors that leads the headline, if they decided or were missed."""
    floors = _floors(log)
    if missed := [f for f in floors if f.on_b is not None and f.on_b < f.least]:
        return f"the winner misses {_named(missed)}"
    if missed := [floor for floor in floors if floor.is_missed]:
        return f"the winner misses {_named(missed)} when held out"
    if gained := [f for f in floors if f.baseline_on_b is not None and f.baseline_on_b < f.least]:
        return f"the winner meets {_named(gained)}, which the baseline missed"
    if promised := [floor for floor in floors if (floor.label, floor.rate) in _newly_promised(log)]:
        return f"the winner can promise {_named(promised)}, which the baseline could not"
    return None


def _newly_promised(log: RunLog) -> set[tuple[str, str]]:
    """Return the label and rate of each floor that B promises for the winner and not
    the baseline.
    """
    before, after = (
        {(x.label, x.rate) for x in floor_promises(log.metadata, log.iterations[at]) if x.promised}
        for at in (0, log.best)
    )
    return after - before


def _floors(log: RunLog) -> list[FloorResult]:
    if not (log.metadata.objective.floors and log.has_predictions):
        return []
    return floor_results(answer_sheets(log), log.best)


def _named(floors: list[FloorResult]) -> str:
    first, *others = floors
    name = floor_name(first.label, first.rate, first.least)
    return f"{name} and {count(len(others), 'other')}" if others else name


def cautions(log: RunLog, findings: Findings) -> list[str]:
    """Return a sentence for each problem that the overall score hides."""
    return [
        *_of_floors(findings),
        *_of_labels(findings),
        *(absent_label_notes(answer_sheets(log)["C"], "C has") if findings.labels else ()),
        *_of_majority(log, findings),
        *_of_unanswered(findings),
    ]


def _of_floors(findings: Findings) -> Iterator[str]:
    for floor in findings.floors:
        name = floor_name(floor.label, floor.rate, floor.least)
        if floor.on_b is not None and floor.on_b < floor.least:
            on_c = "" if floor.on_c is None else f" and {floor.on_c:.2f} on C"
            yield (
                f"No prompt met every floor on B. The winner misses {name}, with {floor.on_b:.2f} "
                f"there{on_c}."
            )
        elif floor.on_c is not None and floor.on_c < floor.least:
            outcome = f"misses {name}" if floor.on_b is None else f"met {name} on B, but misses it"
            yield f"The winner {outcome} on C, with {floor.on_c:.2f}."


def _of_labels(findings: Findings) -> Iterator[str]:
    faults, labels = list(label_faults(findings.labels)), findings.labels
    yield from (f"On C, {fall}." for fall in falls(labels))
    if missed := [f.label for f in faults if f.kind == "rarely_caught"]:
        yield f"The winner rarely catches {listing([_caught(x, labels[x]) for x in missed])} on C."
    if few := [f"{x} ({r.support})" for x, r in labels.items() if r.support < TELLING_ROWS]:
        yield f"C has too few rows for a reliable score of each of these labels: {listing(few)}."


def _of_majority(log: RunLog, findings: Findings) -> Iterator[str]:
    always = findings.majority
    if always and log.iterations[log.best].scores["C"].objective <= always.objective:
        yield (
            f"Always answering {always.label} does as well on C, with {objective_title(log)} "
            f"{always.objective:.3f}."
        )


def _of_unanswered(findings: Findings) -> Iterator[str]:
    if (rows := findings.unanswered) and rows.could_explain_verdict:
        yield (
            f"Unanswered rows could explain this verdict: C had {rows.on_c[0]:,} under the "
            f"baseline and {rows.on_c[1]:,} under the winner, and they count as wrong."
        )


def _caught(label: str, result: LabelResult) -> str:
    return f"{label} ({round(result.recall[1] * result.support)} of {result.support})"
