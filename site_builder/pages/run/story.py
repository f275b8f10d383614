"""The page's own sentences about a run. Each says only what the log shows."""

from dataclasses import dataclass

from loop.present import numbers, wording
from loop.present.numbers import count, score
from loop.present.report import Report
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Split
from site_builder.pages.integrity import quotable
from site_builder.pages.page import Listing
from site_builder.pages.run.scores import Scores
from site_builder.pages.task import labels_in_words, task_sentence


@dataclass(frozen=True)
class Story:
    task: str | None
    """What is being classified."""
    models: dict[str, str]
    """The classifier, or the proposer of a log that names no classifier."""
    cost: str
    stop: str
    elements: dict[str, str]
    """The feedback signal, the done-condition and the guard."""
    ending: list[str]
    """Why this prompt won."""


def story_of(scores: Scores, report: Report) -> Story:
    log = scores.log
    return Story(
        task=_task(log),
        models=_models(log),
        cost=_cost(log, report),
        stop=wording.why_it_stopped(log),
        elements={
            "Feedback signal": _feedback(log),
            "Done-condition": _done_condition(log),
            "Overfitting guard": _guard(log),
        },
        ending=_ending(scores, report.best_iteration or 0) if log.iterations[1:] else [],
    )


def placeholders(scores: Scores, report: Report, listing: Listing) -> dict[str, str]:
    log, best, price = scores.log, report.best_iteration, report.price
    known = {
        "best_iteration": None if best is None else str(best),
        "edits": str(max(0, len(log.iterations) - 1)),
        "why_it_stopped": wording.why_it_stopped(log),
        "tokens": f"{price.tokens:,}" if price and price.tokens is not None else None,
        "cost": numbers.dollars(price.cost if price else None),
    }
    rows = log.metadata.scored_rows
    for split in SPLITS:
        delta, interval, name = report.delta[split], report.interval[split], split.lower()
        known[f"delta_{name}"] = None if delta is None else numbers.signed(delta)
        known[f"interval_{name}"] = numbers.span(interval) if interval else None
        known[f"rows_{name}"] = f"{len(rows[split]):,}" if rows else None
    model = _models(log).get("Classifier", numbers.NOT_MEASURED)
    return quotable(listing, known) | {"objective": scores.name, "model": model}


def _task(log: RunLog) -> str | None:
    if log.metadata.primary_axis:
        return task_sentence(log.metadata)
    labels = sorted(log.iterations[0].scores["A"].per_class_f1) if log.iterations else []
    return f"Sorting texts into {labels_in_words(labels)}" if labels else None


def _models(log: RunLog) -> dict[str, str]:
    if log.dialect.subject != "prompt":
        return {"Proposer": log.metadata.model}
    return {"Classifier": "none called" if log.is_mock else log.metadata.model}


def _cost(log: RunLog, report: Report) -> str:
    price = report.price
    if price is None:
        return numbers.NOT_MEASURED
    parts = [
        None if price.cost is None else numbers.dollars(price.cost),
        None if price.tokens is None else count(price.tokens, "token"),
        None if price.seconds is None else numbers.duration(price.seconds),
    ]
    if not (spent := " · ".join(filter(None, parts))):
        return numbers.NOT_MEASURED
    return f"{spent}, not counting the proposer" if log.metadata.blindness_is_declared else spent


def _split(log: RunLog, split: Split) -> str:
    rows = log.metadata.scored_rows
    return f"{split} ({count(len(rows[split]), 'row')})" if rows else split


def _feedback(log: RunLog) -> str:
    most = max((len(step.failures_read) for step in log.iterations), default=0)
    if not most:
        return f"Mistakes on split {_split(log, 'A')}. The log records none as read."
    mistakes = count(most, "mistake")
    return f"Before each edit, the proposer reads up to {mistakes} on split {_split(log, 'A')}."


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
    ] + ([] if budgets.cost_budget is None else [numbers.dollars(budgets.cost_budget)])
    if limits:
        rules.append(f"at {' or '.join(limits)}")
    if not rules:
        return "The log does not state the optimizer's stop rules."
    return f"Stop {', '.join(rules[:-1])}{', or ' if rules[:-1] else ''}{rules[-1]}."


def _guard(log: RunLog) -> str:
    roles = f"{_split(log, 'B')} picks the winner. {_split(log, 'C')} is held out, and only judges."
    return roles if log.metadata.rows else f"{roles} This log cannot show that."


def _ending(scores: Scores, best: int) -> list[str]:
    sentences = [_why_it_won(scores, best), _why_not_the_last(scores, best)]
    on_c = {at: value for at, value in enumerate(scores.series("C")) if value is not None}
    rival = max(on_c, key=on_c.__getitem__, default=best)
    if best in on_c and round(on_c[rival], 3) > round(on_c[best], 3):
        sentences.append(
            f"{_name(rival)} did better on C, {score(on_c[rival])} against {score(on_c[best])}, "
            "but choosing by C would leave no fair test of the winner."
        )
    return sentences


def _why_it_won(scores: Scores, best: int) -> str:
    won = f"{_name(best)} {'won' if scores.log.summary else 'leads so far'}"
    if scores.misses_a_floor(best):
        return f"{won} by coming nearest to the floors on B, which none met."
    highest = f"the highest {scores.name} on B, {score(scores.at(best, 'B'))}"
    among = ", among those that met every floor" if scores.log.metadata.objective.floors else ""
    return f"{won} with {highest}{among}."


def _why_not_the_last(scores: Scores, best: int) -> str:
    last = len(scores.log.iterations) - 1
    if best == last:
        return "It is also the last edit."
    scored = f"The last, edit {last}, scored {score(scores.at(last, 'B'))}"
    if scores.misses_a_floor(last):
        return f"{scored} and missed a floor."
    if not scores.delta(best, last, "B"):
        return f"{scored} too, and a tie goes to the earlier."
    if score(scores.at(last, "B")) == score(scores.at(best, "B")):
        return f"The last, edit {last}, fell short by less than 0.001."
    change = scores.change(best, last, "B")
    return f"{scored}{', a gap within noise' if change and change.low <= 0 <= change.high else ''}."


def _name(iteration: int) -> str:
    return f"Edit {iteration}" if iteration else "The baseline"
