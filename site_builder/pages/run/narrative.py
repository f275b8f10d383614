"""The page's sentences about a run's design. Each says only what the log shows."""

from loop.analysis import Report, wording
from loop.analysis.wording import count
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Split


def design(log: RunLog, report: Report) -> dict[str, str]:
    return {
        "Feedback signal": _feedback(log),
        "Done-condition": _done_condition(log),
        "Overfitting guard": _guard(log, report),
    }


def facts(log: RunLog, report: Report) -> dict[str, str]:
    """What a write-up may quote as `{{ name }}`."""
    best, price = report.best_iteration, report.price
    known = {
        "headline": report.headline,
        "verdict": report.verdict.replace("_", " "),
        "model": log.metadata.model,
        "best_iteration": None if best is None else str(best),
        "edits": str(max(0, len(log.iterations) - 1)),
        "why_it_stopped": wording.why_it_stopped(log, best or 0),
        "tokens": f"{price.tokens:,}" if price and price.tokens is not None else None,
        "cost": wording.dollars(price.cost if price else None),
    }
    rows = log.metadata.rows
    for split in SPLITS:
        delta, interval, name = report.delta[split], report.interval[split], split.lower()
        known[f"delta_{name}"] = None if delta is None else wording.signed(delta)
        known[f"interval_{name}"] = wording.span(interval) if interval else None
        known[f"rows_{name}"] = f"{len(rows[split]):,}" if rows else None
    return {name: value or wording.NOT_MEASURED for name, value in known.items()}


def _split(log: RunLog, split: Split) -> str:
    rows = log.metadata.rows
    return f"{split} ({count(len(rows[split]), 'row')})" if rows else split


def _feedback(log: RunLog) -> str:
    most = max((len(step.failures_read) for step in log.iterations), default=0)
    if not most:
        return f"Failures on {_split(log, 'A')}. The log records none as read."
    failures = count(most, "failure")
    return f"Before each edit, the proposer read up to {failures} from {_split(log, 'A')}."


def _done_condition(log: RunLog) -> str:
    metadata, budgets, rules = log.metadata, log.budgets, []
    if metadata.target is not None:
        rules.append(f"when B reaches {metadata.target:g}")
    elif log.summary and log.summary.done_signal == "threshold":
        rules.append("when B reaches a target that the log omits")
    if metadata.plateau is not None:
        rules.append(f"after {count(metadata.plateau, 'edit')} with no gain on B")
    limits = [
        count(limit, unit)
        for limit, unit in ((budgets.iteration_cap, "edit"), (budgets.token_budget, "token"))
        if limit is not None
    ] + ([] if budgets.cost_budget is None else [wording.dollars(budgets.cost_budget)])
    if limits:
        rules.append(f"at {' or '.join(limits)}")
    if not rules:
        return "The log does not state the optimizer's stop rules."
    return f"Stop {', '.join(rules[:-1])}{', or ' if rules[:-1] else ''}{rules[-1]}."


def _guard(log: RunLog, report: Report) -> str:
    roles = f"{_split(log, 'B')} picks the winner and {_split(log, 'C')} only judges it."
    if report.audit:
        return f"{roles} {wording.leak_sentence(report.audit)}"
    return f"{roles} This log cannot show that the proposer saw neither."
