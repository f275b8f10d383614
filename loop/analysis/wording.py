"""The sentences and number formats that the terminal and the page share."""

from loop.analysis.comparison import Comparison, Interval, NoiseFloor, Verdict
from loop.analysis.leaks import Audit
from loop.analysis.price import Price
from loop.runlog.reader import RunLog

NOT_MEASURED = "not measured"
SHARED_FLAW = (
    "A and B rose, and C did not clearly follow. A and B may share wrong labels, or a style that "
    "C lacks, and the edits may have learned those."
)


def signed(value: float) -> str:
    return f"{value:+.3f}" if value else "0.000"


def span(interval: Interval) -> str:
    return f"{signed(interval[0])} to {signed(interval[1])}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.3g}"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return NOT_MEASURED
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def headline(log: RunLog, verdict: Verdict, best: int, on_c: Comparison | None) -> str:
    subject = log.dialect.subject
    if log.is_mock:
        return "This is a mock run: its scores are made up and measure nothing."
    if not log.iterations:
        return f"Nothing is measured yet: the starting {subject} has not been scored."
    if best == 0:
        cause = "no edit beat it on B" if len(log.iterations) > 1 else "no edit has been scored"
        rows = f" on {count(on_c.n, 'held-out row')}" if on_c else " on the held-out rows"
        score = log.iterations[0].scores["C"].macro_f1
        return (
            f"No change: the starting {subject} stands at macro-F1 {score:.3f}{rows}, as {cause}."
        )
    if on_c is None:
        before, after = (log.iterations[at].scores["C"].macro_f1 for at in (0, best))
        return (
            f"Not measurable: held-out macro-F1 went from {before:.3f} to {after:.3f}, but the "
            "log has no predictions, so that cannot be told from noise."
        )
    opening = {
        "improved": f"The {subject} got better: macro-F1 rose by {on_c.change.delta:.3f}",
        "worse": f"The {subject} got worse: macro-F1 fell by {-on_c.change.delta:.3f}",
    }.get(verdict, f"No detectable change: macro-F1 moved by {signed(on_c.change.delta)}")
    interval = span((on_c.change.low, on_c.change.high))
    return f"{opening} on {count(on_c.n, 'held-out row')} (95% interval {interval})."


def why_it_stopped(log: RunLog, best: int) -> str:
    summary, metadata, budgets = log.summary, log.metadata, log.budgets
    if summary is None:
        return "The run is unfinished: it is still going, was paused, or was cut short."
    last = log.iterations[-1]
    reached = f"B reached {last.scores['B'].macro_f1:.3f} at iteration {last.iteration}"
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
    if not summary.rejected_proposals and any(s.scores["A"].macro_f1 == 1 for s in log.iterations):
        reason["proposer_failed"] = "A had no failures left for the proposer to read."
    return reason.get(summary.done_signal, f"The log gives the reason as {summary.done_signal}.")


def noise_sentence(floor: NoiseFloor, on_c: Comparison) -> str:
    worth = (
        f"One row of C is worth {floor.row_worth:.2g} of accuracy. In its rarest label, "
        f"{floor.rarest_label} ({count(floor.rarest_label_rows, 'row')}), one is worth about "
        f"{floor.rarest_row_worth:.2g} of macro-F1."
    )
    if floor.rows_to_settle is None:
        return worth
    return (
        f"{worth} A true change of {abs(on_c.change.delta):.3f} takes about "
        f"{floor.rows_to_settle:,} rows to detect four times in five; C has {on_c.n:,}."
    )


def price_sentence(price: Price, subject: str) -> str:
    tokens = NOT_MEASURED if price.tokens is None else f"{price.tokens:,}"
    before, after = price.baseline_prompt_chars, price.best_prompt_chars
    length = f"stayed at {after:,}" if before == after else f"went from {before:,} to {after:,}"
    growth = f" ({after / before - 1:+.0%})" if before and before != after else ""
    return (
        f"Tokens: {tokens}. Cost: {dollars(price.cost)}. Time: {duration(price.seconds)}. "
        f"The {subject} {length} characters{growth}."
    )


def leak_sentence(audit: Audit) -> str:
    requests = count(audit.requests_checked, "logged proposer request")
    if audit.leaks:
        return f"Text of {count(len(audit.leaks), 'row')} of B or C reached the proposer."
    if not audit.requests_checked:
        return "The log holds no proposer request to check."
    clean = f"No text of B or C leaked into the {requests}."
    if audit.requests_missing:
        return f"{clean} The requests for {count(audit.requests_missing, 'edit')} are not logged."
    return clean


def duplicate_sentence(audit: Audit) -> str:
    exact = sum(duplicate.exact for duplicate in audit.duplicates)
    near = count(len(audit.duplicates) - exact, "near-duplicate")
    return f"Across splits: {count(exact, 'duplicate')} and {near}."


def copy_sentence(audit: Audit) -> str:
    if not audit.copies:
        return "No edit copied a row of A into a prompt."
    kept = sum(copy.in_best for copy in audit.copies)
    rows = count(len(audit.copies), "row")
    return f"Edits copied text from {rows} of A into prompts; the best prompt holds {kept:,}."


def coincidence_sentence(audit: Audit) -> str:
    return (
        f"The words of {count(len(audit.coincidences), 'row')} of B or C do occur in a request, "
        "but as part of a row of A or of a prompt's own wording."
    )
