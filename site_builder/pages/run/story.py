"""The page's own sentences about a run. Each says only what the log shows."""

from dataclasses import dataclass

from loop.present import loop_rules, numbers
from loop.present.names import classifier_name
from loop.present.numbers import count, listing, score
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
    """The classifier or, of a log that names none, the proposer."""
    cost: str
    stop: str
    elements: dict[str, str]
    """The feedback signal, the done-condition and the guard."""
    read_the_request: bool
    """The keyless proposers work from all of A, and not from the request that is logged."""
    not_measured: str | None
    ending: list[str]
    """Why this prompt won."""


def story_of(scores: Scores, report: Report) -> Story:
    log = scores.log
    return Story(
        task=_task(log),
        models=_models(log),
        cost=_cost(log, report),
        stop=loop_rules.why_it_stopped(log),
        elements={
            "Feedback signal": loop_rules.feedback_sentence(log),
            "Done-condition": loop_rules.done_condition(log),
            "Overfitting guard": _guard(scores),
        },
        read_the_request=loop_rules.read_the_request(log),
        not_measured=_not_measured(scores),
        ending=_ending(scores, report.best_iteration or 0) if log.iterations[1:] else [],
    )


def placeholders(scores: Scores, report: Report, page: Listing) -> dict[str, str]:
    log, best, price = scores.log, report.best_iteration, report.price
    known = {
        "best_iteration": None if best is None else str(best),
        "edits": str(max(0, len(log.iterations) - 1)),
        "why_it_stopped": loop_rules.why_it_stopped(log),
        "tokens": f"{price.tokens:,}" if price and price.tokens is not None else None,
        "cost": numbers.dollars(price.cost if price else None),
    }
    rows = log.metadata.scored_rows
    for split in SPLITS:
        delta, interval, name = report.delta[split], report.interval[split], split.lower()
        known[f"delta_{name}"] = None if delta is None else numbers.signed(delta)
        known[f"interval_{name}"] = numbers.span(interval) if interval else None
        known[f"rows_{name}"] = f"{len(rows[split]):,}" if rows else None
    model = log.metadata.model if classifier_name(log) else numbers.NOT_MEASURED
    return quotable(page, known) | {"objective": scores.name, "model": model}


def _task(log: RunLog) -> str | None:
    if log.metadata.primary_axis:
        return task_sentence(log.metadata)
    labels = sorted(log.iterations[0].scores["A"].per_class_f1) if log.iterations else []
    return f"Sorting texts into {labels_in_words(labels)}" if labels else None


def _models(log: RunLog) -> dict[str, str]:
    if log.is_mock:
        return {"Classifier": "none called"}
    if classifier_name(log):
        return {"Classifier": log.metadata.model}
    return {"Proposer": log.metadata.proposer} if log.metadata.proposer else {}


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
    if log.metadata.optimizer:
        return f"{spent}, not counting the search"
    return f"{spent}, not counting the proposer" if log.metadata.blindness_is_declared else spent


def _split(log: RunLog, split: Split) -> str:
    rows = log.metadata.scored_rows
    return f"{split} ({count(len(rows[split]), 'row')})" if rows else split


def _guard(scores: Scores) -> str:
    log = scores.log
    picker = (
        _split(log, "B") if scores.is_picked_on_b else log.metadata.optimizer or "The optimizer"
    )
    roles = f"{picker} picks the winner. {_split(log, 'C')} is held out, and only judges."
    if not log.metadata.tuned_on.is_complete:
        return f"{picker} picks the winner. {_split(log, 'C')} judges, but it may have seen those."
    return roles if log.metadata.rows else f"{roles} This log cannot show that."


def _not_measured(scores: Scores) -> str | None:
    """For another optimizer's run. Our own score every prompt, or say that C waits."""
    log = scores.log
    if log.metadata.policy or not log.iterations:
        return None
    gaps = [f"anything on {listing(never)}"] if (never := scores.unscored_splits) else []
    for split in scores.splits:
        if missing := scores.series(split).count(None):
            gaps.append(f"{count(missing, 'prompt')} on {split}")
    if log.metadata.optimizer:
        gaps.append("what the search cost")
    return "; ".join(gaps) or None


def _ending(scores: Scores, best: int) -> list[str]:
    if scores.log.metadata.calibrates:
        return []
    sentences = [_why_it_won(scores, best), *filter(None, [_why_not_the_last(scores, best)])]
    on_c = {at: value for at, value in enumerate(scores.series("C")) if value is not None}
    rival = max(on_c, key=on_c.__getitem__, default=best)
    if best in on_c and round(on_c[rival], 3) > round(on_c[best], 3):
        sentences.append(
            f"{_name(rival)} did better on C, {score(on_c[rival])} against {score(on_c[best])}, "
            "but choosing by C would leave no fair test of the winner."
        )
    return sentences


def _why_it_won(scores: Scores, best: int) -> str:
    summary, reached = scores.log.summary, scores.picking(best)
    if summary and summary.winner_is_declared:
        return f"{_name(best)} is the optimizer’s own choice: no score in the log picks it."
    won = f"{_name(best)} {'won' if summary else 'leads so far'}"
    if reached is None:
        return f"{won}, as no prompt has a score to pick by."
    if not scores.is_picked_on_b:
        return f"{won} {scores.picked_by}, with {score(reached)}."
    if scores.misses_a_floor(best):
        return f"{won} by coming nearest to the floors on B, which none met."
    among = ", among those that met every floor" if scores.log.metadata.objective.floors else ""
    return f"{won} with the highest {scores.name} on B, {score(reached)}{among}."


def _why_not_the_last(scores: Scores, best: int) -> str | None:
    last = len(scores.log.iterations) - 1
    if best == last:
        return "It is also the last edit."
    if (behind := scores.picking_delta(last, best)) is None:
        return None
    scored = f"The last, edit {last}, scored {score(scores.picking(last))}"
    if scores.misses_a_floor(last):
        return f"{scored} and missed a floor."
    if not behind:
        return f"{scored} too, and a tie goes to the earlier."
    if score(scores.picking(last)) == score(scores.picking(best)):
        return f"The last, edit {last}, fell short by less than 0.001."
    change = scores.change(best, last, "B")
    return f"{scored}{', a gap within noise' if change and change.low <= 0 <= change.high else ''}."


def _name(iteration: int) -> str:
    return f"Edit {iteration}" if iteration else "The baseline"
