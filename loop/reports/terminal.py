"""Lays out a run's report, and the result of `loop verify`, as lines of text."""

from collections.abc import Iterator, Mapping

from loop.axes.axis import shown
from loop.reports import wording
from loop.reports.answers import Accuracy, Edit
from loop.reports.findings import Findings
from loop.reports.labels import LabelResult
from loop.reports.leaks import LeakAudit
from loop.reports.names import SIDE_MEASURE, objective_title
from loop.reports.trims import part_lines
from loop.reports.verification import Verification
from loop.reports.wording import why_it_stopped
from loop.runlog.derived import shown_scores
from loop.runlog.reader import AnyLog, RunLog
from loop.runlog.records import SPLITS, Iteration
from loop.text import NOT_MEASURED, count, one_line, p_value, score, signed, span, text_table

_LISTED = 5
_ROLES = wording.SPLIT_ROLES | {"B": "optimistic: chose the winner"}


def report_lines(log: RunLog, report: Findings) -> Iterator[str]:
    """Yield the evidence that follows the headline and the notes."""
    metadata = log.metadata
    called = " (named, never called)" if log.is_mock else ""
    yield " ".join(filter(None, [f"Model: {metadata.model}{called}.", metadata.model_note]))
    if provenance := wording.provenance_sentence(report.served_models, report.replies_reused):
        yield provenance
    if blindness := wording.blindness_sentence(metadata):
        yield " ".join(
            filter(None, [f"Proposer: {metadata.proposer}.", metadata.proposer_note, blindness])
        )
    elif metadata.proposer not in (None, metadata.model, metadata.optimizer):
        yield f"Proposer: {metadata.proposer}."
    if metadata.test_note:
        yield f"Split C: {metadata.test_note}"
    if metadata.credit:
        yield f"Data: {metadata.credit}"
    if report.best_iteration is None or report.price is None:
        return
    if report.done_signal and not (metadata.optimizer or metadata.calibrates):
        signal = "" if report.done_signal == "trimmed" else f"Stopped on {report.done_signal}. "
        yield f"{signal}{why_it_stopped(log)}"
    if report.trials:
        yield f"The proposer also tried {count(report.trials, 'prompt')} on A alone."
    choice = f"{metadata.optimizer}'s choice" if metadata.optimizer else "the best on B"
    choice = "the shortest that B allowed" if metadata.trims else choice
    yield from section(
        f"Baseline against iteration {report.best_iteration}, {choice}",
        _comparison(log, report, report.best_iteration),
    )
    yield from section("Labels on C", _labels(log, report))
    yield from section("Unanswered rows and the server", _service(log, report))
    yield from section("Iterations", _iterations(log, report))
    if metadata.trims:
        yield from section("Parts", part_lines(log))
    elif report.splits:
        yield from section("Edits", (line for edit in report.edits for line in _edit(log, edit)))
    yield from section("Price", _price(log, report))
    yield from section("Suspect labels", _suspects(log, report))
    if report.audit:
        yield from section("Leak audit", _audit(report.audit))


def verification_lines(log: AnyLog, verification: Verification) -> Iterator[str]:
    if not isinstance(log, RunLog):
        yield f"{log.path} verifies."
        yield f"Recomputed: {', '.join(verification.checked)}."
        yield wording.CANNOT_PROVE
        return
    state = "is consistent as far as it can be checked" if verification.unchecked else "verifies"
    yield f"{log.path} {state} ({count(len(log.iterations), 'iteration')})."
    if verification.checked:
        yield f"Recomputed: {', '.join(verification.checked)}."
    if verification.unchecked:
        yield f"Not checked, for lack of data in the log: {', '.join(verification.unchecked)}."
    if log.is_mock:
        yield "This is a mock run: its scores measure nothing."
    yield from wording.state_notes(log)
    yield wording.CANNOT_PROVE


def section(title: str, lines: Iterator[str]) -> Iterator[str]:
    if body := [f"  {line}".rstrip() for line in lines]:
        yield from ("", title, *body)


def _comparison(log: RunLog, report: Findings, best: int) -> Iterator[str]:
    before, after = log.iterations[0].scores, log.iterations[best].scores
    reached = shown_scores(log.metadata, log.iterations[0], log.iterations[best])
    title = objective_title(log)
    scores = [["", "n", title, "change", "95% interval", ""]]
    accuracy = [["", "accuracy before (95%)", "after (95%)", "fixed", "broken", "McNemar"]]
    for split in (split for split in SPLITS if split in before and split in after):
        paired, interval = report.splits.get(split), report.interval[split]
        scores.append(
            [
                split,
                f"{paired.n:,}" if paired else "?",
                f"{score(before[split].objective)} to {score(reached[split])}",
                signed(report.delta[split] or 0),
                span(interval) if interval else NOT_MEASURED,
                _ROLES[split],
            ]
        )
        if paired:
            shares = map(_accuracy, (paired.baseline_accuracy, paired.best_accuracy))
            moved = f"{paired.fixed:,}", f"{paired.broken:,}", p_value(paired.mcnemar_p)
            accuracy.append([split, *shares, *moved])
        elif None not in (old := before[split].accuracy, new := after[split].accuracy):
            accuracy.append([split, f"{old:.3f}", f"{new:.3f}"])
    if len(scores) > 1:
        yield from text_table(scores)
    if about_examples := wording.examples_sentence(log, best):
        yield about_examples
    if len(accuracy) > 1:
        header = accuracy[0] if report.splits else ["", "accuracy before", "after"]
        yield from ("", *text_table([header, *accuracy[1:]]))
    if report.mean_error:
        yield from ("", wording.mean_error_sentence(log, report.mean_error))
    if report.flip_rate:
        yield from ("", wording.flip_sentence(report))
    if report.noise_floor:
        yield from ("", wording.noise_sentence(report.noise_floor, report.splits["C"]))


def label_table(labels: Mapping[str, LabelResult]) -> Iterator[str]:
    rows = [
        [
            label,
            f"{result.support:,}",
            *(f"{old:.2f} to {new:.2f}" for old, new in (result.precision, result.recall)),
        ]
        for label, result in labels.items()
    ]
    yield from text_table([["", "rows", "precision", "recall"], *rows])


def _labels(log: RunLog, report: Findings) -> Iterator[str]:
    if not report.majority:
        return
    yield from label_table(report.labels)
    yield wording.majority_sentence(report.majority, objective_title(log))
    for floor in report.floors:
        reached = f"{NOT_MEASURED if floor.on_c is None else format(floor.on_c, '.2f')} on C"
        if floor.on_b is not None:
            reached = f"{floor.on_b:.2f} on B, {reached}"
        yield f"Floor of {floor.least:g} for {floor.rate} on {floor.label}: {reached}."


def _service(log: RunLog, report: Findings) -> Iterator[str]:
    if sentence := wording.unanswered_sentence(report.unanswered):
        yield sentence
    named = dict.fromkeys(row for step in log.iterations for row in step.unanswered)
    for row in list(named)[:_LISTED]:
        yield f"  {row.split} {row.id}: {wording.cause_in_words(row.cause)}"
    yield from dict.fromkeys(f"Notice: {text}" for step in log.iterations for text in step.notices)


def _accuracy(accuracy: Accuracy) -> str:
    return f"{accuracy.value:.3f} ({accuracy.interval[0]:.3f} to {accuracy.interval[1]:.3f})"


def _iterations(log: RunLog, report: Findings) -> Iterator[str]:
    if log.metadata.optimizer:
        yield from _imported_iterations(log, report)
        return
    rows = [["", "parent", *SPLITS, "A-B (memorizing)", "B-C (domain shift)"]]
    for step, gaps in zip(log.iterations, report.gaps, strict=True):
        scores = shown_scores(log.metadata, log.iterations[0], step)
        rows.append(
            [
                f"{step.iteration}{'*' if step.iteration == report.best_iteration else ''}",
                _parents(step),
                *(score(scores[s]) if s in scores else _unscored(step, s) for s in SPLITS),
                "-" if gaps.a_minus_b is None else signed(gaps.a_minus_b),
                "-" if gaps.b_minus_c is None else signed(gaps.b_minus_c),
            ]
        )
    yield from text_table(rows)
    yield from filter(None, [wording.sample_sentence(log), wording.tie_sentence(log)])


def _unscored(step: Iteration, split: str) -> str:
    return "dropped" if step.dropped and split == "B" else "-"


def _imported_iterations(log: RunLog, report: Findings) -> Iterator[str]:
    rows = [["", "parent", f"{log.metadata.optimizer}'s own score", "C"]]
    for step in log.iterations:
        rows.append(
            [
                f"{step.iteration}{'*' if step.iteration == report.best_iteration else ''}",
                _parents(step),
                score(step.optimizer_score),
                score(step.scores["C"].objective) if "C" in step.scores else "-",
            ]
        )
    yield from text_table(rows)


def _parents(step: Iteration) -> str:
    return "" if step.parent is None else "+".join(map(str, [step.parent, *step.other_parents]))


def _edit(log: RunLog, edit: Edit) -> Iterator[str]:
    yield f"{edit.iteration}. {one_line(edit.summary or '(no summary)', 90)}"
    moved = ", ".join(f"{s} {len(e.fixed)}/{len(e.broken)}" for s, e in edit.splits.items())
    read = f"; fixed {edit.failures_fixed} of the {count(edit.failures_read, 'failure')} read"
    if edit.failures_not_rescored:
        read += f" ({edit.failures_not_rescored:,} not scored again)"
    if dropped := wording.drop_sentence(log, edit.iteration):
        yield f"   {dropped}"
    if moved:
        yield f"   fixed/broken: {moved}{read if edit.failures_read else ''}"
    if "A" in edit.splits and (changes := [*edit.splits["A"].confusion_change.items()][:3]):
        yield "   confusions on A: " + ", ".join(f"{pair} {n:+}" for pair, n in changes)


def _price(log: RunLog, report: Findings) -> Iterator[str]:
    if report.price:
        yield wording.price_sentence(report.price, log.dialect.subject)
    for role, movements in (("Guardrail", report.guardrails), ("Tracked", report.tracked)):
        for axis, moved in movements.items():
            scores = f"{moved.baseline:.3f} to {moved.best:.3f} ({signed(moved.delta)})"
            yield f"{role} {axis}, {SIDE_MEASURE} on C: {scores}"


def _suspects(log: RunLog, report: Findings) -> Iterator[str]:
    if not report.suspects:
        return
    yield wording.suspects_sentence(report.suspects)
    if log.metadata.a_sample or log.metadata.sample:
        yield "Only the rows that were scored are judged. A larger --sample would cover more."
    yield "Either the label or the classifier is wrong. --suspects FILE.csv writes them all."
    yield "Correct its column `label`, and give it to `loop run --from LOG --corrections FILE.csv`."
    yield from text_table(
        [
            [
                s.split,
                s.id,
                f"{shown(s.label)} -> {shown(s.suggested_label)}",
                f"{s.votes}/{s.iterations}" if s.confidence is None else f"{s.confidence:.0%}",
                one_line(s.text, 44),
            ]
            for s in report.suspects[:_LISTED]
        ]
    )


def _audit(audit: LeakAudit) -> Iterator[str]:
    yield wording.leak_sentence(audit)
    for leak in audit.leaks[:_LISTED]:
        yield f"  LEAK: {leak.split} {leak.id}, in line {leak.line}, {leak.field}"
    if audit.coincidences:
        yield wording.coincidence_sentence(audit)
    yield wording.duplicate_sentence(audit)
    for twin in audit.duplicates[:_LISTED]:
        relation = "repeats" if twin.exact else f"shares {twin.similarity:.0%} of its words with"
        yield f"  {twin.split} {twin.id} {relation} {twin.other_split} {twin.other_id}"
    yield wording.copy_sentence(audit)
    for copy in audit.copies[:_LISTED]:
        yield f"  A {copy.id}, first in iteration {copy.iteration}"
