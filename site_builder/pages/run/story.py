"""The page's own sentences about a run. Each says only what the log shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from loop.analysis import Report, wording
from loop.analysis.wording import count
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Split
from site_builder.pages.run.scores import Scores

# Labels are named in full up to this many characters.
_LABELS_NAMED = 90


@dataclass(frozen=True)
class Story:
    task: str | None
    """What is being classified."""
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
        cost=_cost(report),
        stop=wording.why_it_stopped(log, report.best_iteration or 0),
        elements={
            "Feedback signal": _feedback(log),
            "Done-condition": _done_condition(log),
            "Overfitting guard": _guard(log),
        },
        ending=_ending(scores, report.best_iteration or 0) if log.iterations[1:] else [],
    )


def placeholders(scores: Scores, report: Report, headline: str) -> dict[str, str]:
    """What a write-up may quote as `{{ name }}`."""
    log, best, price = scores.log, report.best_iteration, report.price
    known = {
        "headline": headline,
        "verdict": report.verdict.replace("_", " "),
        "objective": scores.name,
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


def _task(log: RunLog) -> str | None:
    name = log.metadata.primary_axis
    if name is None:
        steps = log.iterations
        labels = sorted(steps[0].scores["A"].per_class_f1) if steps else []
        return f"Sorting texts into {_labels(labels)}" if labels else None
    return f"Sorting texts by {name.replace('_', ' ')}: {_labels(log.metadata.axes[name].labels)}"


def _labels(labels: Sequence[str]) -> str:
    if len(", ".join(labels)) <= _LABELS_NAMED:
        return _either(labels)
    examples = [label for label in labels[:2] if len(label) <= _LABELS_NAMED / 2]
    return count(len(labels), "label") + (f", such as {_either(examples)}" if examples else "")


def _either(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def _cost(report: Report) -> str:
    price = report.price
    if price is None:
        return wording.NOT_MEASURED
    parts = [
        None if price.cost is None else wording.dollars(price.cost),
        None if price.tokens is None else count(price.tokens, "token"),
        None if price.seconds is None else wording.duration(price.seconds),
    ]
    return " · ".join(filter(None, parts)) or wording.NOT_MEASURED


def _split(log: RunLog, split: Split) -> str:
    rows = log.metadata.rows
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
    ] + ([] if budgets.cost_budget is None else [wording.dollars(budgets.cost_budget)])
    if limits:
        rules.append(f"at {' or '.join(limits)}")
    if not rules:
        return "The log does not state the optimizer's stop rules."
    return f"Stop {', '.join(rules[:-1])}{', or ' if rules[:-1] else ''}{rules[-1]}."


def _guard(log: RunLog) -> str:
    roles = f"{_split(log, 'B')} picks the winner. {_split(log, 'C')} is held out, and only judges."
    return roles if log.metadata.rows else f"{roles} This log cannot show that."


def _ending(scores: Scores, best: int) -> list[str]:
    log, last = scores.log, len(scores.log.iterations) - 1
    winner = f"Edit {best}" if best else "The baseline"
    verb = "won" if log.summary else "leads so far"
    sentences = [
        f"{winner} {verb} with the highest {scores.name} on B, {scores.at(best, 'B'):.3f}."
    ]
    if best == last:
        return [*sentences, "It is also the last edit."]
    if scores.delta(best, last, "B"):
        change = scores.change(best, last, "B")
        noise = ", a gap within noise" if change and change.low <= 0 <= change.high else ""
        sentences.append(f"The last, edit {last}, scored {scores.at(last, 'B'):.3f}{noise}.")
    else:
        sentences.append(f"The last, edit {last}, only tied it, and a tie goes to the earlier.")
    on_c = {at: score for at, score in enumerate(scores.series("C")) if score is not None}
    rival = max(on_c, key=on_c.__getitem__, default=best)
    if best in on_c and on_c[rival] > on_c[best]:
        name = f"Edit {rival}" if rival else "The baseline"
        sentences.append(
            f"{name} did better on C, {on_c[rival]:.3f} against {on_c[best]:.3f}, but choosing by "
            "C would leave no fair test of the winner."
        )
    return sentences
