"""Writes the page's own sentences about a run, and its account of overfitting, from the log."""

from dataclasses import dataclass
from itertools import pairwise

from loop.reports.answers import Interval
from loop.reports.names import classifier_name
from loop.reports.summary import Report
from loop.reports.trims import trim_notes
from loop.reports.wording import (
    SPLIT_ROLES,
    done_condition,
    feedback_sentence,
    read_the_request,
    tie_sentence,
    why_it_stopped,
)
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Split
from loop.text import NOT_MEASURED, count, dollars, duration, listing, score, signed, span
from site_builder.charts.chart import Scale, scale_around_zero
from site_builder.pages.page import Listing, labels_in_words, quotable, task_sentence
from site_builder.pages.run.scores import Scores

_VERDICTS = {
    "improved": "The whole interval for C lies above zero, so the gain carried over.",
    "worse": "The whole interval for C lies below zero: the winner was picked at the cost of C.",
    "no_detectable_change": "The interval for C includes zero, so this run does not show that "
    "the gain carried over, nor that it did not.",
    "not_measurable": "The log cannot say whether the change on C is more than noise.",
}
_MEANINGS = {
    ("A", "B"): "Such a gap comes from memorizing: an edit can raise A by describing A’s own rows.",
    ("B", "C"): "Such a gap comes from luck in picking the best on B, or from C’s rows being "
    "different.",
}
_OTHER_MEANING = (
    "Such a gap is what the search learned of its own rows, and any way in which C’s rows or its "
    "metric differ."
)


@dataclass(frozen=True)
class Story:
    task: str | None
    """This says what is classified."""
    models: dict[str, str]
    """This names the classifier or, if the log names none, the proposer."""
    cost: str
    stop: str
    elements: dict[str, str]
    """These describe the feedback signal, the done-condition and the overfitting guard."""
    read_the_request: bool
    """The keyless proposers work from all of A, and not from the request that is logged."""
    not_measured: str | None
    ending: list[str]
    """These sentences say why this prompt won."""


def story_of(scores: Scores, report: Report) -> Story:
    log = scores.log
    return Story(
        task=_task(log),
        models=_models(log),
        cost=_cost(log, report),
        stop=why_it_stopped(log),
        elements={
            "Feedback signal": feedback_sentence(log),
            "Done-condition": done_condition(log),
            "Overfitting guard": _guard(scores),
        },
        read_the_request=read_the_request(log),
        not_measured=_not_measured(scores),
        ending=_ending(scores, report.best_iteration or 0) if log.iterations[1:] else [],
    )


def placeholders(scores: Scores, report: Report, page: Listing) -> dict[str, str]:
    log, best, price = scores.log, report.best_iteration, report.price
    known = {
        "best_iteration": None if best is None else str(best),
        "edits": str(max(0, len(log.iterations) - 1)),
        "why_it_stopped": why_it_stopped(log),
        "tokens": f"{price.tokens:,}" if price and price.tokens is not None else None,
        "cost": dollars(price.cost if price else None),
    }
    rows = log.metadata.scored_rows
    for split in SPLITS:
        delta, interval, name = report.delta[split], report.interval[split], split.lower()
        known[f"delta_{name}"] = None if delta is None else signed(delta)
        known[f"interval_{name}"] = span(interval) if interval else None
        known[f"rows_{name}"] = f"{len(rows[split]):,}" if rows else None
    model = log.metadata.model if classifier_name(log) else NOT_MEASURED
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
        return NOT_MEASURED
    parts = [
        None if price.cost is None else dollars(price.cost),
        None if price.tokens is None else count(price.tokens, "token"),
        None if price.seconds is None else duration(price.seconds),
    ]
    if not (spent := " · ".join(filter(None, parts))):
        return NOT_MEASURED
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
    """Say which scores another optimizer's run lacks. Our own runs score every prompt."""
    log = scores.log
    if log.metadata.policy or log.metadata.trims or not log.iterations:
        return None
    gaps = [f"anything on {listing(never)}"] if (never := scores.unscored_splits) else []
    for split in scores.splits:
        if missing := scores.series(split).count(None):
            gaps.append(f"{count(missing, 'prompt')} on {split}")
    if log.metadata.optimizer:
        gaps.append("what the search cost")
    return "; ".join(gaps) or None


def _ending(scores: Scores, best: int) -> list[str]:
    if scores.log.metadata.trims:
        return trim_notes(scores.log)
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
    if tie := tie_sentence(scores.log):
        return f"{won} with {scores.name} {score(reached)} on B. {tie}"
    if scores.misses_a_floor(best):
        return f"{won} by coming nearest to the floors on B, which none met."
    among = ", among those that met every floor" if scores.log.metadata.objective.floors else ""
    return f"{won} with the highest {scores.name} on B, {score(reached)}{among}."


def _why_not_the_last(scores: Scores, best: int) -> str | None:
    last = len(scores.log.iterations) - 1
    if best == last:
        return "It is also the last edit."
    if scores.log.iterations[last].dropped:
        return f"The last, edit {last}, was dropped part way through B."
    if (behind := scores.picking_delta(last, best)) is None:
        return None
    scored = f"The last, edit {last}, scored {score(scores.picking(last))}"
    if scores.misses_a_floor(last):
        return f"{scored} and missed a floor."
    if (tie := scores.log.iterations[last].tie_break) and behind < tie.within:
        return f"{scored}, which is a tie, and did not win the tie-break."
    if not behind:
        return f"{scored} too, and a tie goes to the earlier."
    if score(scores.picking(last)) == score(scores.picking(best)):
        return f"The last, edit {last}, fell short by less than 0.001."
    change = scores.change(best, last, "B")
    return f"{scored}{', a gap within noise' if change and change.low <= 0 <= change.high else ''}."


def _name(iteration: int) -> str:
    return f"Edit {iteration}" if iteration else "The baseline"


@dataclass(frozen=True)
class Gain:
    name: str
    """The name is a split's, or that of the optimizer whose own score this is."""
    style: str
    role: str
    delta: float
    interval: Interval | None


@dataclass(frozen=True)
class Gap:
    """The difference between the gain on one split and the gain on the next."""

    upper: Gain
    lower: Gain

    @property
    def size(self) -> float:
        """Subtract the gains as they are rounded on the page, so that a reader's sum agrees."""
        return round(round(self.upper.delta, 3) - round(self.lower.delta, 3), 3)

    @property
    def is_clear(self) -> bool:
        """Tell whether the next split's interval ends below this one's gain."""
        return self.lower.interval is not None and self.lower.interval[1] < self.upper.delta

    @property
    def meaning(self) -> str:
        return _MEANINGS.get((self.upper.name, self.lower.name), _OTHER_MEANING)

    @property
    def finding(self) -> str:
        upper, lower = self.upper.name, self.lower.name
        if self.size <= 0:
            return f"Here {lower} did at least as well as {upper}."
        behind = f"Here {lower} fell {score(self.size)} short of {upper}"
        if self.lower.interval is None:
            return f"{behind}."
        return f"{behind}, which is {'beyond' if self.is_clear else 'within'} {lower}’s noise."


@dataclass(frozen=True)
class Goodhart:
    iteration: int
    """This is the winner or, if the baseline won, the edit that did best on A."""
    gains: list[Gain]
    gaps: list[Gap]
    scale: Scale
    result: str
    ceiling: str


def goodhart_of(scores: Scores, report: Report) -> Goodhart | None:
    """Compare an edit's gains on the splits, or return `None` if no edit was measured."""
    edits = range(1, len(scores.log.iterations))
    if not edits or report.mock or report.model_changed or not report.verification.ok:
        return None
    if scores.log.metadata.trims:  # Nothing was fitted to A, and no gain was sought.
        return None
    best = report.best_iteration or 0
    told = best or max(edits, key=lambda at: scores.at(at, "A") or scores.picking(at) or 0)
    if not (gains := _gains(scores, report, told)):
        return None
    return Goodhart(
        iteration=told,
        gains=gains,
        gaps=[Gap(*pair) for pair in pairwise(gains)],
        scale=scale_around_zero([end for x in gains for end in (x.delta, *(x.interval or ()))]),
        result=_result(scores, report, told),
        ceiling=_ceiling(report),
    )


def _gains(scores: Scores, report: Report, told: int) -> list[Gain]:
    """List an edit's gain on each split, with the report's interval if it is the winner."""
    is_best = told == report.best_iteration
    gains = []
    for split in SPLITS:
        delta = scores.delta(0, told, split)
        if delta is not None:
            interval = report.interval[split] if is_best else None
            gains.append(Gain(split, split.lower(), SPLIT_ROLES[split], delta, interval))
    if not scores.is_picked_on_b and (own := scores.picking_delta(0, told)) is not None:
        name = scores.log.metadata.optimizer or "The optimizer"
        gains.insert(0, Gain(name, "b", "by its own score", own, None))
    return gains


def _result(scores: Scores, report: Report, told: int) -> str:
    if not report.best_iteration and scores.log.metadata.calibrates:
        return "It did not help on B, so the classifier keeps the model’s own answers."
    if not report.best_iteration:
        nearest = "did best on A" if "A" in scores.splits else "came nearest"
        return f"No edit beat the baseline {scores.picked_by}. Edit {told} {nearest}."
    if report.delta["C"] is None:
        return "C has no score for this prompt."
    if not report.held_out_is_unseen:
        return "The optimizer may have seen rows of C, so C too may flatter it."
    return _VERDICTS[report.verdict]


def _ceiling(report: Report) -> str:
    read = [report.splits[split] for split in SPLITS[:2] if split in report.splits]
    if not read:
        return "This log has no answers on A and B, so it cannot say where the ceiling is."
    rows, right = sum(x.n for x in read), sum(x.best_accuracy.right for x in read)
    if not report.suspects:
        return f"Here no label of the {count(rows, 'row')} that tuned it is suspect."
    ceiling, accuracy = 1 - len(report.suspects) / rows, right / rows
    standing = "has reached that" if accuracy >= ceiling else f"is at {accuracy:.0%}"
    return (
        f"Here {len(report.suspects):,} of {count(rows, 'label')} in A and B "
        f"{'are' if report.suspects[1:] else 'is'} suspect, which would cap accuracy there at "
        f"{ceiling:.0%}. The best {standing}."
    )
