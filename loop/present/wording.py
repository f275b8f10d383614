"""The sentences about a run that the terminal and the page share."""

from collections.abc import Mapping

from loop.analysis.comparison import NoiseFloor, SplitComparison
from loop.analysis.findings import Findings
from loop.analysis.labels import Majority
from loop.analysis.leaks import LeakAudit
from loop.analysis.spending import Spending
from loop.analysis.unanswered import NOT_LOGGED, UnansweredRows
from loop.analysis.verification import Mismatch
from loop.metrics.comparison import Verdict
from loop.metrics.measures import DEFAULT_MEASURE, MEASURES
from loop.present.numbers import NOT_MEASURED, count, dollars, duration, signed, span
from loop.runlog.lines import LogFile
from loop.runlog.reader import RunLog
from loop.runlog.records import RunMetadata

SPLIT_ROLES = {"A": "read by the proposer", "B": "picks the winner", "C": "held out"}
# Tracked and guardrail axes are always scored by this, whatever the objective.
SIDE_MEASURE = MEASURES[DEFAULT_MEASURE].title
SHARED_FLAW = (
    "A and B rose, and C did not clearly follow. A and B may share wrong labels, or a style that "
    "C lacks, and the edits may have learned those."
)
CANNOT_PROVE = (
    "It cannot prove that the named model really gave these answers, that the labels are right, "
    "or that this run was the only one tried."
)
_CAUSES = {
    "outside_labels": "not a label",
    "truncated": "cut off",
    "filtered": "blocked by a content filter",
    "too_long": "too long for the model",
    "rejected": "rejected by the server",
    "garbled": "not valid text",
    NOT_LOGGED: "cause not logged",
}


def objective_title(log: RunLog) -> str:
    """As it reads inside a sentence."""
    return log.metadata.open_objective().title if log.metadata.primary_axis else SIDE_MEASURE


def headline(log: RunLog, verdict: Verdict, on_c: SplitComparison | None) -> str:
    if log.is_mock:
        return "This is a mock run: its scores are made up and measure nothing."
    if not log.iterations:
        subject = log.dialect.subject
        return f"This run is unfinished: the starting {subject} has not been scored yet."
    result = _result(log, verdict, on_c)
    return (
        result
        if log.summary
        else f"This run is unfinished. So far, {result[0].lower()}{result[1:]}"
    )


def _result(log: RunLog, verdict: Verdict, on_c: SplitComparison | None) -> str:
    subject, title = log.dialect.subject, objective_title(log)
    before, after = (log.iterations[at].scores.get("C") for at in (0, log.best))
    if before is None or after is None:
        return "The best prompt has no held-out score, which it gets when the run ends."
    if log.best == 0:
        cause = "no edit beat it on B" if len(log.iterations) > 1 else "no edit has been scored"
        rows = count(on_c.n, "held-out row") if on_c else "the held-out rows"
        standing = f"stands at {title} {before.objective:.3f} on {rows}"
        return f"No change: the starting {subject} {standing}, as {cause}."
    if on_c is None:
        return (
            f"Not measurable: held-out {title} went from {before.objective:.3f} to "
            f"{after.objective:.3f}, but the log has no predictions, so that cannot be told from "
            "noise."
        )
    opening = {
        "improved": f"The {subject} got better: {title} rose by {on_c.change.delta:.3f}",
        "worse": f"The {subject} got worse: {title} fell by {-on_c.change.delta:.3f}",
    }.get(verdict, f"No detectable change: {title} moved by {signed(on_c.change.delta)}")
    interval = span((on_c.change.low, on_c.change.high))
    return f"{opening} on {count(on_c.n, 'held-out row')} (95% interval {interval})."


def altered_sentence(log: LogFile, mismatch: Mismatch) -> str:
    return f"Do not trust this result: {log.path.name} fails `loop verify` at {mismatch}"


def state_notes(log: RunLog) -> list[str]:
    notes = []
    if log.summary is None:
        notes.append("The run is unfinished, so this is its result so far.")
    if log.torn_line:
        notes.append(f"Line {log.torn_line} of the log is torn and was left out.")
    return notes


def ancestry_sentence(findings: Findings) -> str | None:
    if not findings.ancestors:
        return None
    reads = findings.held_out_reads
    fresh = f" New to it in this run: {count(reads.unread_rows, 'row')}." * bool(reads.unread_rows)
    mended = f" Corrected after a reading: {count(reads.corrected, 'label')} of C."
    return (
        f"This run continues {findings.ancestors[-1]}, whose winner is its baseline. This C has "
        f"now been read {reads.runs:,} times, once a run, for {count(reads.prompts, 'prompt')} in "
        f"all, and each reading is another chance of a false verdict.{fresh}"
        + mended
        * bool(reads.corrected)
    )


def blindness_sentence(metadata: RunMetadata) -> str | None:
    """For a proposer outside the program. The user's own note on it is `proposer_note`."""
    if not metadata.blindness_is_declared:
        return None
    return (
        "The proposer was sent nothing of B or C, but it ran where the log was, so its blindness "
        "was declared, not enforced."
    )


def cause_in_words(cause: str) -> str:
    return _CAUSES.get(cause, cause)


def causes_in_words(by_cause: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {cause_in_words(cause)}" for cause, n in by_cause.items())


def unanswered_sentence(rows: UnansweredRows | None) -> str | None:
    if not (rows and rows.by_cause):
        return None
    total = count(sum(rows.by_cause.values()), "row was", "rows were")
    return (
        f"Over all iterations, {total} unanswered and counted as wrong: "
        f"{causes_in_words(rows.by_cause)}."
    )


def majority_sentence(majority: Majority, title: str) -> str:
    accuracy = "" if title == "accuracy" else f", and accuracy {majority.accuracy:.3f}"
    return (
        f"The majority-class baseline, always answering {majority.label}, has {title} "
        f"{majority.objective:.3f} on C{accuracy}."
    )


def why_it_stopped(log: RunLog) -> str:
    summary, metadata, budgets = log.summary, log.metadata, log.budgets
    if log.waiting_request:
        return "The run is unfinished: it is waiting for an agent's next proposal."
    if summary is None:
        return "The run is unfinished: it is still going, was paused, or was cut short."
    last, best = log.iterations[-1], log.best
    reached = f"B reached {last.scores['B'].objective:.3f} at iteration {last.iteration}"
    target = "" if metadata.target is None else f" of {metadata.target:g}"
    tokens = "" if budgets.token_budget is None else f" of {budgets.token_budget:,}"
    cost = "" if budgets.cost_budget is None else f" of {dollars(budgets.cost_budget)}"
    since = count(last.iteration - best, "edit")
    reason = {
        "threshold": f"{reached}, which met the target{target}.",
        "plateau": f"{since} in a row did not beat iteration {best} on B.",
        "budget_iterations": f"It reached its limit of {count(last.iteration, 'edit')}.",
        "budget_tokens": f"The token budget{tokens} had no room for more.",
        "budget_cost": f"The cost budget{cost} had no room for more.",
        "proposer_failed": "The proposer gave no usable edit.",
    }
    if not summary.rejected_proposals and any(s.scores["A"].accuracy == 1 for s in log.iterations):
        reason["proposer_failed"] = "A had no failures left for the proposer to read."
    return reason.get(summary.done_signal, f"The log gives the reason as {summary.done_signal}.")


def noise_sentence(floor: NoiseFloor, on_c: SplitComparison) -> str:
    worth = (
        f"One row of C is worth {floor.row_worth:.2g} of accuracy. In its rarest label, "
        f"{floor.rarest_label} ({count(floor.rarest_label_rows, 'row')}), one is worth about "
        f"{floor.rarest_row_worth:.2g} of a mean over the labels."
    )
    if floor.rows_to_settle is None:
        return worth
    return (
        f"{worth} A true change of {abs(on_c.change.delta):.3f} takes about "
        f"{floor.rows_to_settle:,} rows to detect four times in five; C has {on_c.n:,}."
    )


def price_sentence(price: Spending, subject: str) -> str:
    tokens = NOT_MEASURED if price.tokens is None else f"{price.tokens:,}"
    before, after = price.baseline_prompt_chars, price.best_prompt_chars
    length = f"stayed at {after:,}" if before == after else f"went from {before:,} to {after:,}"
    growth = f" ({after / before - 1:+.0%})" if before and before != after else ""
    return (
        f"Tokens: {tokens}. Cost: {dollars(price.cost)}. Time: {duration(price.seconds)}. "
        f"The {subject} {length} characters{growth}."
    )


def leak_sentence(audit: LeakAudit) -> str:
    requests = count(audit.requests_checked, "logged proposer request")
    if audit.leaks:
        return f"Text of {count(len(audit.leaks), 'row')} of B or C reached the proposer."
    if not audit.requests_checked:
        return "The log holds no proposer request to check."
    clean = f"No text of B or C leaked into the {requests}."
    if audit.requests_missing:
        return f"{clean} The requests for {count(audit.requests_missing, 'edit')} are not logged."
    return clean


def duplicate_sentence(audit: LeakAudit) -> str:
    exact = sum(duplicate.exact for duplicate in audit.duplicates)
    near = count(len(audit.duplicates) - exact, "near-duplicate")
    return f"Across splits: {count(exact, 'duplicate')} and {near}."


def copy_sentence(audit: LeakAudit) -> str:
    if not audit.copies:
        return "No edit copied a row of A into a prompt."
    kept = sum(copy.in_best for copy in audit.copies)
    rows = count(len(audit.copies), "row")
    return f"Edits copied text from {rows} of A into prompts; the best prompt holds {kept:,}."


def coincidence_sentence(audit: LeakAudit) -> str:
    return (
        f"The words of {count(len(audit.coincidences), 'row')} of B or C do occur in a request, "
        "but as part of a row of A or of a prompt's own wording."
    )
