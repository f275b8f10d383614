"""Writes the sentences about a run that the terminal and the page share."""

from collections.abc import Mapping, Sequence

from loop.reports.answers import NoiseFloor, SplitComparison
from loop.reports.findings import NOT_LOGGED, Findings, Spending, UnansweredRows
from loop.reports.labels import LEAST_CONFIDENCE, Majority, Suspect
from loop.reports.leaks import LeakAudit
from loop.reports.names import floor_name, is_embedding_model
from loop.reports.trims import why_the_trim_stopped
from loop.reports.verification import Mismatch
from loop.runlog.decisions import QUIET_EDITS, highest, stop_rules, validation_scores
from loop.runlog.journal import LogFile
from loop.runlog.reader import AnyLog, RunLog
from loop.runlog.records import RunMetadata
from loop.runlog.schedule import failures_on_a
from loop.text import NOT_MEASURED, count, dollars, duration, listing, one_line, score

SPLIT_ROLES = {"A": "read by the proposer", "B": "picks the winner", "C": "held out"}
SHARED_FLAW = (
    "A and B rose by more than C's interval allows. A and B may share wrong labels, or a style "
    "that C lacks, and the edits may have learned those."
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
    "off_schema": "never matched the schema",
    "flipped": "answered differently in the other order",
    "abstained": "too unsure to answer",
    NOT_LOGGED: "cause not logged",
}


# The keyless proposer mines this many leading rows of A, so its time and memory stay bounded.
MINED_ROWS = 10_000
_EXAMPLES = "examples"


def altered_sentence(log: LogFile, mismatch: Mismatch) -> str:
    return f"Do not trust this result: {log.path.name} fails `loop verify` at {mismatch}"


def state_notes(log: RunLog) -> list[str]:
    notes = []
    if log.summary is None:
        notes.append("The run is unfinished, so this is its result so far.")
    elif log.summary.model_changed:
        notes.append(f"The evidence of the change: {log.summary.model_changed}.")
    if log.torn_line:
        notes.append(f"Line {log.torn_line} of the log is incomplete and was left out.")
    return notes


def provenance_sentence(served_models: Sequence[str], replies_reused: int | None) -> str | None:
    sentences = []
    if served_models:
        sentences.append(f"The replies came from {listing([*map(one_line, served_models)])}.")
    if replies_reused:
        replies = count(replies_reused, "reply was", "replies were")
        sentences.append(f"{replies} reused from the cache.")
    return " ".join(sentences) or None


def mean_error_sentence(log: RunLog, errors: tuple[float, float]) -> str:
    has_values = log.metadata.axes[log.metadata.primary_axis or ""].values
    unit = "in the labels' own numbers" if has_values else "in steps of the scale"
    return f"The mean error on C went from {errors[0]:.2f} to {errors[1]:.2f}, {unit}."


def flip_sentence(findings: Findings) -> str:
    """Say how often a pairwise judge follows the order, and which position it then prefers."""
    before, after = findings.flip_rate or (0, 0)
    first, second = findings.flips_by_position or (0, 0)
    sentence = (
        f"Swapping a pair changed the answer on {before:.0%} of C under the baseline, and on "
        f"{after:.0%} under the winner."
    )
    if not first + second:
        return sentence
    counts = f"in all splits, {first:,} of its flips favoured the first, and {second:,} the second"
    if position := findings.preferred_position:
        return f"{sentence} The winner prefers the {position} position: {counts}."
    return f"{sentence} The winner shows no clear preference for a position: {counts}."


def ancestry_sentence(log: RunLog, findings: Findings) -> str | None:
    if not findings.ancestors:
        return None
    reads, start = findings.held_out_reads, log.metadata.ancestors[-1].best_iteration
    sentences = [
        f"This run continues {findings.ancestors[-1]}, whose iteration {start} is its baseline. "
        f"This C has now been read {reads.runs:,} times, once a run, for "
        f"{count(reads.prompts, 'prompt')} in all, and each reading is another chance of a false "
        "verdict."
    ]
    if reads.unread_rows:
        sentences.append(f"New to it in this run: {count(reads.unread_rows, 'row')}.")
    if reads.corrected:
        sentences.append(f"Corrected after a reading: {count(reads.corrected, 'label')} of C.")
    return " ".join(sentences)


def exposure_sentence(log: AnyLog) -> str | None:
    if log.metadata.tuned_on.is_complete:
        return None
    return (
        "Another optimizer tuned this prompt, and not all the rows that it saw are known. Any of "
        "them among these would flatter it: name them with `loop import --seen FILE`."
    )


def blindness_sentence(metadata: RunMetadata) -> str | None:
    """Say that a proposer outside the program was only declared to be blind to B and C."""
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


def suspects_sentence(suspects: Sequence[Suspect]) -> str:
    rows = count(len(suspects), "row")
    if any(each.confidence is not None for each in suspects):
        return (
            f"On {rows} of A and B, the winner gives another label with a calibrated confidence of "
            f"{LEAST_CONFIDENCE:.0%} or more."
        )
    return f"{rows} of A and B got the same other label from nearly every prompt."


def noise_sentence(floor: NoiseFloor, on_c: SplitComparison) -> str:
    worth = (
        f"One row of C is worth {floor.row_worth:.2g} of accuracy. In its rarest label, "
        f"{floor.rarest_label} ({count(floor.rarest_label_rows, 'row')}), one row moves a "
        f"per-label average by about {floor.rarest_row_worth:.2g}."
    )
    worth = f"{worth} {power_sentence(floor.detectable_change)}"
    if floor.rows_to_settle is None or floor.rows_to_settle <= on_c.n:
        return worth
    return (
        f"{worth} One of {abs(on_c.change.delta):.3f} takes about {floor.rows_to_settle:,} rows to "
        f"detect that often; C has {on_c.n:,}."
    )


def power_sentence(detectable: float) -> str:
    if detectable >= 1:
        return "C is too small to detect any change with 80% power: add rows, of rare labels first."
    return f"C could detect a change of about {detectable:.2f} or more, with 80% power."


def price_sentence(price: Spending, subject: str) -> str:
    tokens = NOT_MEASURED if price.tokens is None else f"{price.tokens:,}"
    before, after = price.baseline_prompt_chars, price.best_prompt_chars
    length = f"stayed at {after:,}" if before == after else f"went from {before:,} to {after:,}"
    growth = f" ({after / before - 1:+.0%})" if before and before != after else ""
    examples = f", with its {count(price.best_examples, 'example')}" * bool(price.best_examples)
    return (
        f"Tokens: {tokens}. Cost: {dollars(price.cost)}. Time: {duration(price.seconds)}. "
        f"The {subject} {length} characters{growth}{examples}."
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


def examples_sentence(log: RunLog, iteration: int) -> str | None:
    """Say how the change on A is measured, where the two prompts have different examples."""
    before, after = (set(log.iterations[at].examples) for at in (0, iteration))
    if before == after:
        return None
    sentence = (
        "The change on A is measured on the rows that neither prompt has as examples. A's score is "
        "shown as the baseline's plus that change."
    )
    hidden = uncredited_sentence(log, iteration)
    return f"{sentence} {hidden}." if hidden else sentence


def uncredited_sentence(log: RunLog, iteration: int) -> str | None:
    """Say why A's score stays low for a prompt that has the baseline's mistakes as its examples."""
    examples = log.iterations[iteration].examples
    failures = failures_on_a(log.metadata, log.iterations[0], ()) if examples else []
    if not (taken := sum(row.id in examples for row, _ in failures)):
        return None
    which = count(taken, "mistake that became an example", "mistakes that became examples")
    return f"A gets no credit for {which}"


def sample_sentence(log: RunLog) -> str | None:
    """Say how many rows the scores on A and B rest on, where that is not all of them."""
    whole, scored = log.metadata.rows or {}, log.metadata.scored_rows
    parts = [
        f"{split} is scored on {len(scored[split]):,} of its {len(rows):,} rows"
        for split, rows in whole.items()
        if len(scored[split]) < len(rows)
    ]
    return f"{listing(parts)}, the same for every prompt." if parts else None


def drop_sentence(log: RunLog, iteration: int) -> str | None:
    if (drop := log.iterations[iteration].dropped) is None:
        return None
    rival = f"edit {drop.against}" if drop.against else "the baseline"
    return (
        f"Dropped after {len(drop.predictions):,} of B's {len(log.metadata.scored_rows['B']):,} "
        f"rows, on which it scored {drop.score:.3f} and {rival} {drop.score_to_beat:.3f}."
    )


def tie_sentence(log: RunLog) -> str | None:
    """Say how the winner won a tie with the first prompt that reached the highest score on B."""
    on_b = validation_scores(log.iterations)
    if not on_b or (top := highest(on_b)).iteration == log.best:
        return None
    own, other = log.iterations[log.best].tie_break, top.tie_break
    if not (own and other):
        return None
    reason = f"its shorter prompt, of {own.chars:,} characters against {other.chars:,}"
    if own.probability != other.probability:
        reason = (
            f"its mean probability of the true label, {score(own.probability)} against "
            f"{score(other.probability)}"
        )
    elif own.chars == other.chars:
        reason = "coming first"
    return f"Iteration {log.best} tied with iteration {top.iteration} on B, and won by {reason}."


def coincidence_sentence(audit: LeakAudit) -> str:
    return (
        f"{count(len(audit.coincidences), 'row')} of B or C had wording that the proposer saw. "
        "That is no leak, since it came from a similar row of A or from the prompt."
    )


def read_the_request(log: RunLog) -> bool:
    """Return whether a logged `proposer_request` is what the proposer worked from."""
    return log.metadata.proposer != _EXAMPLES and not is_embedding_model(log.metadata.proposer)


def feedback_sentence(log: RunLog) -> str:
    metadata = log.metadata
    if metadata.optimizer:
        return f"{metadata.optimizer} chose what its proposer read, from its own training rows."
    if metadata.trims:
        return "Each trial removes one more group of parts, and is scored on split B."
    if metadata.calibrates:
        rows = len(metadata.scored_rows["A"])
        return f"The decision rule is fitted to the model's probabilities on {rows:,} rows of A."
    if metadata.proposer == _EXAMPLES:
        return "For each edit, the proposer picks examples by A's texts, labels and answers."
    if not read_the_request(log) and metadata.rows:
        rows = len(metadata.rows["A"])
        share = "all" if rows <= MINED_ROWS else f"{MINED_ROWS:,} rows"
        return (
            f"For each edit, the proposer mines terms from {share} of split A "
            f"({count(rows, 'row')}), with the labels."
        )
    rows_of = metadata.rows if metadata.a_sample else metadata.scored_rows
    split = f"split A ({count(len(rows_of['A']), 'row')})" if rows_of else "split A"
    most = max((len(step.failures_read) for step in log.iterations), default=0)
    if not most:
        return f"Mistakes on {split}. The log records none as read."
    verb = "is sent" if metadata.blindness_is_declared else "reads"
    what = f"{count(most, 'mistake')} on {split}"
    if listed := max(step.rows_listed for step in log.iterations):
        what = f"{count(listed, 'labelled row')} of A and {count(most, 'mistake')}"
    sentence = f"Before each edit, the proposer {verb} up to {what}"
    saw_all = metadata.rows and listed == len(metadata.rows["A"])
    may_page = metadata.proposer_route == "agent" and metadata.format_version >= 3
    return f"{sentence}, and may ask for the rest." if may_page and not saw_all else f"{sentence}."


def done_condition(log: RunLog) -> str:
    if log.metadata.trims:
        return (
            f"A cut stays if B is within {log.margin:g} of the untrimmed prompt"
            f"{' on every axis' * (len(log.metadata.axes) > 1)}. Otherwise its "
            "group is halved, and each half is tried."
        )
    if log.metadata.calibrates:
        return "The rule is fitted once, and kept only if it helps on B."
    rules, conditions = stop_rules(log.metadata, log.iterations, log.budgets), []
    if rules.target is not None:
        conditions.append(f"when B reaches {rules.target:g}{_with_floors(log)}")
    elif log.summary and log.summary.done_signal == "threshold":
        conditions.append("when B reaches a target that the log omits")
    if rules.plateau is not None:
        conditions.append(f"after {count(rules.plateau, 'edit')} with no gain on B")
    if rules.noise is not None:
        conditions.append("when B is too small to show more")
    counted = (rules.iteration_cap, "edit"), (rules.token_budget, "token")
    limits = [count(limit, unit) for limit, unit in counted if limit is not None]
    if rules.cost_budget is not None:
        limits.append(dollars(rules.cost_budget))
    if limits:
        conditions.append(f"at {' or '.join(limits)}")
    if not conditions:
        return "The log does not state the optimizer's stop rules."
    *others, last = conditions
    sentence = f"Stop {', '.join(others)}, or {last}." if others else f"Stop {last}."
    if rules.target is None and (floors := _floors(log)):
        return f"{sentence} Meeting {floors} comes before the score."
    return sentence


def why_it_stopped(log: RunLog) -> str:
    if log.waiting_request:
        return "The run is unfinished: it is waiting for an agent's next proposal."
    if (summary := log.summary) is None:
        return "The run is unfinished: it is still going, was paused, or was cut short."
    if log.metadata.optimizer:
        return f"{log.metadata.optimizer} stopped by its own rules."
    if log.metadata.trims and (own_reason := why_the_trim_stopped(log)):
        return own_reason
    reason = _reason(log, summary.done_signal)
    winner = log.iterations[log.best].scores.get("B")
    if winner and winner.floor_shortfall:
        return f"{reason} No prompt had met {_floors(log)} on B."
    return reason


def ran_out_of_failures(log: RunLog) -> bool:
    """Tell a run whose proposer had nothing to read from one whose proposer failed."""
    summary, on_a = log.summary, (step.scores.get("A") for step in log.iterations)
    if not summary or summary.done_signal != "proposer_failed" or summary.rejected_proposals:
        return False
    return any(score and score.accuracy == 1 for score in on_a)


def _reason(log: RunLog, done_signal: str) -> str:
    rules, last = stop_rules(log.metadata, log.iterations, log.budgets), log.iterations[-1]
    if done_signal == "threshold" and "B" in last.scores:
        reached = f"B reached {last.scores['B'].objective:.3f} at iteration {last.iteration}"
        target = "" if rules.target is None else f" of {rules.target:g}"
        return f"{reached}, which met the target{target}{_with_floors(log)}."
    if done_signal == "proposer_failed":
        if ran_out_of_failures(log):
            return "A had no mistakes left to learn from."
        return "The proposer gave no usable edit."
    on_b = validation_scores(log.iterations)
    top = highest(on_b).iteration if on_b else log.best
    if done_signal == "within_noise" and rules.noise:
        return _within_noise(log, top, rules.noise)
    tokens = "" if rules.token_budget is None else f" of {rules.token_budget:,}"
    cost = "" if rules.cost_budget is None else f" of {dollars(rules.cost_budget)}"
    since = count(last.iteration - top, "edit")
    return {
        "calibrated": "A calibration is fitted once, so there is no search.",
        "plateau": f"{since} in a row did not beat iteration {top} on B.",
        "budget_iterations": f"It reached its limit of {count(last.iteration, 'edit')}.",
        "budget_tokens": f"The token budget{tokens} had no room for more.",
        "budget_cost": f"The cost budget{cost} had no room for more.",
    }.get(done_signal, f"The log gives the reason as {done_signal}.")


def _within_noise(log: RunLog, top: int, noise: float) -> str:
    reached, rows = log.iterations[top].scores["B"].objective, len(log.metadata.scored_rows["B"])
    state = "which no edit can beat"
    if reached < 1:
        state = (
            f"the last {QUIET_EDITS} edits added little or nothing, and on its "
            f"{count(rows, 'row')} a change of less than about {noise:.2f} may be luck"
        )
    return (
        f"B stands at {reached:.3f}, {state}. Further edits are unlikely to be detectable without "
        "more labelled rows."
    )


def _with_floors(log: RunLog) -> str:
    floors = _floors(log)
    return f" with {floors} met" if floors else ""


def _floors(log: RunLog) -> str | None:
    names = [
        floor_name(label, rate, least)
        for label, rates in log.metadata.objective.floors.items()
        for rate, least in rates.items()
    ]
    return " and ".join(names) if len(names) < 3 else f"all {len(names):,} floors"
