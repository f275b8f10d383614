"""What a run's proposer read, when the run was to stop, and why it did."""

from loop.present.names import floor_name, is_embedding_model
from loop.present.numbers import count, dollars
from loop.runlog.decisions import stop_rules
from loop.runlog.reader import RunLog

# The keyless proposer mines this many leading rows of A, so its time and memory stay bounded.
MINED_ROWS = 10_000
_EXAMPLES = "examples"


def read_the_request(log: RunLog) -> bool:
    """Whether a logged `proposer_request` is what the proposer worked from."""
    return log.metadata.proposer != _EXAMPLES and not is_embedding_model(log.metadata.proposer)


def feedback_sentence(log: RunLog) -> str:
    metadata = log.metadata
    if metadata.optimizer:
        return f"{metadata.optimizer} chose what its proposer read, from its own training rows."
    if metadata.calibrates:
        return "The decision rule is fitted to the model's probabilities on all of split A."
    if metadata.proposer == _EXAMPLES:
        return "For each edit, the proposer picks examples by all of split A's labels and answers."
    if not read_the_request(log) and metadata.rows:
        rows = len(metadata.rows["A"])
        share = "all" if rows <= MINED_ROWS else f"{MINED_ROWS:,} rows"
        return (
            f"For each edit, the proposer mines terms from {share} of split A "
            f"({count(rows, 'row')}), with the labels."
        )
    scored = metadata.scored_rows
    split = f"split A ({count(len(scored['A']), 'row')})" if scored else "split A"
    most = max((len(step.failures_read) for step in log.iterations), default=0)
    if not most:
        return f"Mistakes on {split}. The log records none as read."
    verb = "is sent" if metadata.blindness_is_declared else "reads"
    sentence = f"Before each edit, the proposer {verb} up to {count(most, 'mistake')} on {split}"
    may_page = metadata.proposer_route == "agent" and metadata.format_version >= 3
    return f"{sentence}, and may ask for the rest." if may_page else f"{sentence}."


def done_condition(log: RunLog) -> str:
    if log.metadata.calibrates:
        return "The rule is fitted once, and kept only if it helps on B."
    rules, conditions = stop_rules(log.metadata, log.iterations, log.budgets), []
    if rules.target is not None:
        conditions.append(f"when B reaches {rules.target:g}{_with_floors(log)}")
    elif log.summary and log.summary.done_signal == "threshold":
        conditions.append("when B reaches a target that the log omits")
    if rules.plateau is not None:
        conditions.append(f"after {count(rules.plateau, 'edit')} with no gain on B")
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
    reason = _reason(log, summary.done_signal)
    winner = log.iterations[log.best].scores.get("B")
    if winner and winner.floor_shortfall:
        return f"{reason} No prompt had met {_floors(log)} on B."
    return reason


def _reason(log: RunLog, done_signal: str) -> str:
    rules, last = stop_rules(log.metadata, log.iterations, log.budgets), log.iterations[-1]
    if done_signal == "threshold" and "B" in last.scores:
        reached = f"B reached {last.scores['B'].objective:.3f} at iteration {last.iteration}"
        target = "" if rules.target is None else f" of {rules.target:g}"
        return f"{reached}, which met the target{target}{_with_floors(log)}."
    if done_signal == "proposer_failed":
        on_a = (step.scores.get("A") for step in log.iterations)
        is_perfect = any(score and score.accuracy == 1 for score in on_a)
        if is_perfect and log.summary and not log.summary.rejected_proposals:
            return "A had no failures left for the proposer to read."
        return "The proposer gave no usable edit."
    tokens = "" if rules.token_budget is None else f" of {rules.token_budget:,}"
    cost = "" if rules.cost_budget is None else f" of {dollars(rules.cost_budget)}"
    since = count(last.iteration - log.best, "edit")
    return {
        "calibrated": "A calibration is fitted once, so there is no search.",
        "plateau": f"{since} in a row did not beat iteration {log.best} on B.",
        "budget_iterations": f"It reached its limit of {count(last.iteration, 'edit')}.",
        "budget_tokens": f"The token budget{tokens} had no room for more.",
        "budget_cost": f"The cost budget{cost} had no room for more.",
    }.get(done_signal, f"The log gives the reason as {done_signal}.")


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
