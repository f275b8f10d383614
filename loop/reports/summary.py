"""Builds what `loop report` gives for a run: its findings, and the words that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from loop.axes.axis import labels_in
from loop.reports import wording
from loop.reports.answers import SplitComparison, answer_sheets, compare_split
from loop.reports.calibration import calibrate_command, calibration_notes
from loop.reports.findings import Findings, findings_of
from loop.reports.follow_ups import FollowUp, follow_up_notes, latest
from loop.reports.headlines import ALTERED, cautions, headline
from loop.reports.names import labels_command, next_command
from loop.reports.terminal import report_lines
from loop.reports.trims import trim_notes
from loop.reports.verification import Verification
from loop.results import RowList
from loop.runlog.probabilities import calibrated, confidence
from loop.runlog.reader import RunLog
from loop.text import count, score, signed, span


@dataclass(frozen=True)
class NewLabels:
    """How the winner does on C with the labels that this run added, and on the others apart."""

    recall: dict[str, float | None]
    """By new label. It is `None` where C has no row of the label."""
    old_labels: SplitComparison | None
    """The change from the baseline on the rows that have none of the new labels."""
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Report(Findings):
    """A run's findings, with its headline, notes and full text."""

    headline: str
    notes: list[str]
    """Everything to read beside the headline: the log's state first, and the cautions last."""
    cautions: list[str]
    follow_ups: list[FollowUp] = field(default_factory=list)
    """The run's later settlements and rechecks."""
    new_labels: NewLabels | None = None
    next_command: str | None = None
    """What to do about a run that has no verdict."""
    text: str = field(default="", repr=False)
    """The whole report, as `loop report` prints it."""
    _log: RunLog = field(repr=False, compare=False)

    @cached_property
    def rows(self) -> RowList:
        """Each scored row, with its true label and the answers of the baseline and the winner.

        `confidence` and `baseline_confidence` are there if the model gave probabilities.
        """
        log = self._log
        if not log.has_predictions or self.best_iteration is None:
            return RowList()
        axis = log.metadata.open_primary_axis()
        steps = {"baseline": log.iterations[0], "winner": log.iterations[self.best_iteration]}
        listed = RowList()
        for split, rows in log.metadata.scored_rows.items():
            columns: dict[str, Sequence[Any]] = {}
            for name, step in steps.items():
                answers = (step.predictions or {}).get(split, {}).get(axis.name)
                columns[name] = answers or [None] * len(rows)
            for name, key in (("winner", "confidence"), ("baseline", "baseline_confidence")):
                if logged := steps[name].probabilities.get(split):
                    _, chances = calibrated(steps[name].calibration, axis, logged, columns[name])
                    columns[key] = [*map(confidence, chances, columns[name])]
            listed += (
                {"id": row.id, "split": split, "text": row.text, "label": row.labels[axis.name]}
                | {name: values[at] for name, values in columns.items()}
                for at, row in enumerate(rows)
            )
        return listed

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "headline": self.headline} | super().to_dict()


def report(
    log: RunLog, verification: Verification | None = None, follow_ups: Sequence[FollowUp] = ()
) -> Report:
    """Build a run's report.

    Where `log` is a copy with its texts taken out, `verification` is that of the original.
    """
    findings = findings_of(log, verification)
    warnings = cautions(log, findings)
    notes = [*wording.state_notes(log), *follow_up_notes(follow_ups)]
    notes += trim_notes(log) if findings.verification else []
    if _c_lags(findings):
        notes.append(wording.SHARED_FLAW)
    notes += filter(
        None, [wording.ancestry_sentence(log, findings), wording.exposure_sentence(log)]
    )
    added = _new_labels(log) if findings.splits.get("C") else None
    notes += added.notes if added else []
    notes += calibration_notes(log) if findings.verification else []
    notes += [*(log.summary.notices if log.summary else ()), *warnings]
    claim = headline(log, findings.verdict, findings.splits.get("C"))
    command = _next_command(log, findings, follow_ups)
    if mismatch := findings.verification.mismatch:
        notes.insert(0, wording.altered_sentence(log, mismatch))
        findings, claim, command = replace(findings, verdict="not_measurable"), ALTERED, None
    opening = [claim, _verdict_line(findings, follow_ups), *notes]
    if command:
        opening.append(f"Next: {command}")
    if findings.verification and (calibrating := calibrate_command(log)):
        opening.append(f"To calibrate its probabilities, with no new call: {calibrating}")
    return Report(
        **vars(findings),
        _log=log,
        headline=claim,
        notes=notes,
        cautions=warnings,
        follow_ups=list(follow_ups),
        new_labels=added,
        next_command=command,
        text="\n".join([*opening, "", *report_lines(log, findings)]),
    )


def _new_labels(log: RunLog) -> NewLabels | None:
    if not (names := log.metadata.new_labels):
        return None
    on_c, recall, notes = answer_sheets(log)["C"], dict[str, float | None](), []
    for name in names:
        pairs = zip(on_c.truth, on_c.answers[log.best], strict=True)
        caught = [name in labels_in(given) for true, given in pairs if name in labels_in(true)]
        recall[name] = fmean(caught) if caught else None
        notes.append(
            f"The new label {name} has a recall of {score(recall[name])} on its "
            f"{count(len(caught), 'row')} of C."
            if caught
            else f"C has no row of the new label {name}, so its recall is not measured."
        )
    old = on_c.only([at for at, x in enumerate(on_c.truth) if {*names}.isdisjoint(labels_in(x))])
    if not old.rows or old.objective.label in names:
        return NewLabels(recall, None, notes)
    apart, reached = compare_split(old, log.best, optimistic=False), old.counts(log.best)
    earlier = log.metadata.ancestors[-1].score if log.metadata.ancestors else None
    notes.append(
        f"On the {count(apart.n, 'row')} of the old labels, {old.objective.title} is "
        f"{score(old.objective.value(reached))}, a change of {signed(apart.change.delta)} from the "
        f"baseline (95% interval {span((apart.change.low, apart.change.high))})."
        + (f" Before the label was added, it was {score(earlier)}." if earlier is not None else "")
    )
    return NewLabels(recall, apart, notes)


def _settlement(findings: Findings, follow_ups: Sequence[FollowUp]) -> FollowUp | None:
    """Return the latest settlement in the run's own objective. No other settles its verdict."""
    return latest([x for x in follow_ups if x.objective == findings.objective], "settlement")


def _verdict_line(findings: Findings, follow_ups: Sequence[FollowUp]) -> str:
    settlement = _settlement(findings, follow_ups)
    if settlement and settlement.verdict:
        return f"Verdict: {findings.verdict} on C, and {settlement.verdict} in its settlement"
    return f"Verdict: {findings.verdict}"


def _next_command(log: RunLog, findings: Findings, follow_ups: Sequence[FollowUp]) -> str | None:
    settlement = _settlement(findings, follow_ups)
    if settlement and settlement.verdict is None:
        return labels_command(log.path)
    if settlement and settlement.verdict != "no_detectable_change":
        return None
    return next_command(log, findings.verdict)


def _c_lags(findings: Findings) -> bool:
    """Return whether A and B gained more than C's interval allows."""
    a, b, on_c = findings.delta["A"], findings.delta["B"], findings.interval["C"]
    if a is None or b is None or on_c is None or findings.model_changed:
        return False
    return findings.verdict not in ("improved", "unconfirmed") and min(a, b) > max(0, on_c[1])
