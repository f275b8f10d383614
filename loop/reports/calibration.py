"""This module reads a log's probabilities: confidence, abstention, and calibration's share of a
gain.

It checks them for `verify`, and puts them into words for the report.
"""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, isclose

from loop.metrics.calibration import Validation, abstention_threshold, rows_to_promise
from loop.metrics.counts import Answers, Value
from loop.metrics.objectives import Floor
from loop.reports.names import floor_name
from loop.runlog.decisions import best_of
from loop.runlog.derived import truth_of
from loop.runlog.probabilities import (
    TOLERANCE,
    as_flags,
    calibrated,
    confidence,
    fit_calibration,
    is_likeliest,
    likeliest,
    validation_of,
    with_floors_promised,
)
from loop.runlog.reader import RunLog
from loop.runlog.records import (
    FUNCTION_PREFIX,
    Calibration,
    Iteration,
    Probabilities,
    RunMetadata,
    Split,
    units_of,
)
from loop.text import count, score, signed

# A fit's last digits depend on the processor.
_FIT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Abstention:
    """This is how the winner does on C when it answers only from `min_confidence` up."""

    min_accuracy: float
    min_confidence: float | None
    """This is `None` if B could not promise that accuracy."""
    coverage: float | None = None
    accuracy_when_answered: float | None = None
    answered: int = 0


@dataclass(frozen=True)
class GainShares:
    """This splits the change on C from the start prompt's own answers to the calibrated
    winner's.
    """

    from_edits: float
    from_calibration: float


@dataclass(frozen=True)
class FloorPromise:
    """This says whether B promises one floor to new rows, and how the classifier does on C."""

    label: str
    rate: str
    least: float
    promised: bool
    rows_on_b: int
    """B has this many rows of the label."""
    rows_needed: int | None
    """With no mistake on them, this many would promise it. No number promises a floor of 1."""
    precision: float | None
    recall: float | None


def has_probabilities(log: RunLog) -> bool:
    return bool(log.iterations and log.iterations[log.best].probabilities)


def confidences(metadata: RunMetadata, step: Iteration, split: Split) -> list[tuple[float, bool]]:
    """Returns each row's confidence under any calibration, and whether its answer is right."""
    axis = metadata.open_primary_axis()
    given = (step.predictions or {})[split][axis.name]
    answers, chances = calibrated(step.calibration, axis, step.probabilities[split], given)
    truth = truth_of(metadata.scored_rows[split], axis)
    return [
        (confidence(own, answer) or 0.0, axis.is_right(true, answer))
        for true, answer, own in zip(truth, answers, chances, strict=True)
    ]


def threshold_on_b(metadata: RunMetadata, step: Iteration, min_accuracy: float) -> float | None:
    """Chooses the threshold on B, with a group's rows as one. Of C it knows only the size."""
    rows = metadata.scored_rows
    sure, is_right = zip(*confidences(metadata, step, "B"), strict=True)
    units = len(set(units_of(rows["B"])))
    return abstention_threshold(sure, is_right, min_accuracy, len(rows["C"]), len(sure) / units)


def fitted_rule(
    metadata: RunMetadata, logged: Mapping[Split, Probabilities], examples: Collection[str]
) -> Calibration | None:
    """Fits a rule on A. In a run that promises its floors, B then moves it as far as that takes."""
    objective, axis = metadata.open_objective(), metadata.open_primary_axis()
    rows = metadata.scored_rows["A"][: len(logged["A"])]
    rule = fit_calibration(objective, axis, rows, logged["A"], examples)
    if rule is None or not (metadata.promises_floors and "B" in logged):
        return rule
    return with_floors_promised(rule, objective, axis, _validation(metadata), logged["B"])


def floor_promises(metadata: RunMetadata, step: Iteration) -> list[FloorPromise]:
    if not (metadata.promises_floors and step.predictions):
        return []
    axis, on_b = metadata.open_primary_axis(), _validation(metadata)
    given = as_flags(axis, step.predictions["B"][axis.name])
    answers = step.predictions.get("C", {}).get(axis.name, [])
    true_on_c = as_flags(axis, truth_of(metadata.scored_rows["C"][: len(answers)], axis))
    given_on_c = as_flags(axis, answers)

    def promise(floor: Floor) -> FloorPromise:
        at = axis.labels.index(floor.label)
        right = int((true_on_c & given_on_c)[:, at].sum())
        totals = (int(flags[:, at].sum()) for flags in (given_on_c, true_on_c))
        precision, recall = (right / total if total else None for total in totals)
        sizes = int(on_b.truth[:, at].sum()), on_b.rows_needed(floor)
        return FloorPromise(*floor, on_b.promises(floor, given), *sizes, precision, recall)

    return [*map(promise, metadata.open_objective().floors)]


def winner_by_promise(metadata: RunMetadata, steps: Sequence[Iteration]) -> int | None:
    """Returns a calibration's winner where that is not the best on B, but promises more floors."""
    promised = [sum(each.promised for each in floor_promises(metadata, step)) for step in steps]
    is_overruled = metadata.calibrates and max(promised) > promised[best_of(steps)]
    return promised.index(max(promised)) if is_overruled else None


def _validation(metadata: RunMetadata) -> Validation:
    rows = metadata.scored_rows
    return validation_of(metadata.open_primary_axis(), rows["B"], len(rows["C"]))


def with_abstention(metadata: RunMetadata, step: Iteration) -> Iteration:
    """Adds to an iteration's rule the threshold that B gives, if there is an accuracy to keep."""
    rule, wanted = step.calibration or Calibration(), metadata.accuracy_to_keep
    least = threshold_on_b(metadata, step, wanted) if wanted and "B" in step.probabilities else None
    rule = rule.model_copy(update={"min_confidence": least})
    return step.model_copy(update={"calibration": rule if rule.bias or least is not None else None})


def abstention(log: RunLog) -> Abstention | None:
    """Returns what abstaining does on C, or `None` unless an accuracy was asked for."""
    wanted = log.metadata.accuracy_to_keep
    if wanted is None or log.summary is None:
        return None
    winner = log.iterations[log.best]
    least = winner.calibration.min_confidence if winner.calibration else None
    if least is None:
        return Abstention(wanted, None)
    on_c = confidences(log.metadata, winner, "C")
    answered = [is_right for sure, is_right in on_c if sure >= least and sure > 0]
    accuracy = sum(answered) / len(answered) if answered else None
    return Abstention(wanted, least, len(answered) / len(on_c), accuracy, len(answered))


def gain_shares(log: RunLog) -> GainShares | None:
    """Splits the gain, or returns `None` without a calibration or without the winner's
    score on C.
    """
    metadata = log.metadata
    is_fitted = metadata.calibrate or metadata.calibrates
    if metadata.trims or not (is_fitted and has_probabilities(log)):
        return None
    baseline, winner = log.iterations[0], log.iterations[log.best]
    if "C" not in winner.probabilities or "C" not in baseline.probabilities:
        return None
    if metadata.calibrates:
        start, edited = metadata.calibrates.start_score, baseline.scores["C"].objective
    else:
        truth = truth_of(metadata.scored_rows["C"], metadata.open_primary_axis())
        objective = metadata.open_objective()
        start, edited = (
            objective.score(truth, own_answers(metadata, s, "C")) for s in (baseline, winner)
        )
    return GainShares(edited - start, winner.scores["C"].objective - edited)


def own_answers(metadata: RunMetadata, step: Iteration, split: Split) -> Answers:
    """Returns the model's answers before any calibration."""
    axis = metadata.open_primary_axis()
    given = (step.predictions or {})[split][axis.name]
    if not (step.calibration and step.calibration.bias):
        return given

    def likeliest_of(chances: dict[str, float]) -> Value:
        in_order = {label: chances[label] for label in axis.labels if label in chances}
        return likeliest(in_order, several=axis.takes_several)

    rows = zip(step.probabilities[split], given, strict=True)
    return [likeliest_of(chances) if chances else answer for chances, answer in rows]


def probability_checks(metadata: RunMetadata, step: Iteration) -> Iterator[tuple[str, bool, str]]:
    """Yields for `verify` a field, whether it holds, and what is wrong if it does not."""
    axis, rule = metadata.open_primary_axis(), step.calibration
    for split, logged in step.probabilities.items():
        field, rows = f"probabilities.{split}", [row for row in logged if row]
        is_known = set().union(*rows) <= set(axis.labels)
        yield field, is_known, "name something outside the labels"
        yield (
            field,
            all(_is_distribution(row, axis.labels, axis.takes_several) for row in rows),
            "are not probabilities",
        )
        answers = (step.predictions or {}).get(split, {}).get(axis.name)
        yield field, answers is not None, "have no answers to go with them"
        if rule and rule.bias:
            follows = calibrated(rule, axis, logged, answers or [])[0] == answers
            yield (
                f"predictions.{split}",
                follows,
                "are not what the calibration makes of the probabilities",
            )
        elif not step.answers_are_sampled:
            follows = all(map(is_likeliest, logged, answers or []))
            yield (
                f"predictions.{split}",
                follows,
                "are not the likeliest labels of the probabilities",
            )
    if rule:
        yield from _rule_checks(metadata, step, rule)


def _rule_checks(
    metadata: RunMetadata, step: Iteration, rule: Calibration
) -> Iterator[tuple[str, bool, str]]:
    needed = {"A"} if step.dropped else {"A", "B"}
    is_whole = step.probabilities.keys() == (step.predictions or {}).keys() >= needed
    yield "calibration", is_whole, "has no probabilities to apply to"
    if rule.bias:
        fitted = fitted_rule(metadata, step.probabilities, step.examples)
        yield "calibration", fitted is not None and _are_alike(rule, fitted), "is not the fit on A"
    wanted = metadata.accuracy_to_keep
    least = threshold_on_b(metadata, step, wanted) if wanted and not step.dropped else None
    is_chosen = (least is None) == (rule.min_confidence is None) and isclose(
        least or 0, rule.min_confidence or 0, abs_tol=1e-6
    )
    yield "calibration.min_confidence", is_chosen, "is not the threshold that B gives"


def _is_distribution(row: dict[str, float], labels: list[str], several: bool) -> bool:
    if not 0 <= min(row.values()) <= max(row.values()) <= 1:
        return False
    total, unlisted = sum(row.values()), (len(labels) - len(row)) * min(row.values())
    return several or total - TOLERANCE <= 1 <= total + unlisted * (1 + TOLERANCE) + TOLERANCE


def _are_alike(rule: Calibration, fitted: Calibration) -> bool:
    return (
        isclose(rule.temperature, fitted.temperature, rel_tol=_FIT_TOLERANCE)
        and rule.bias.keys() == fitted.bias.keys()
        and all(abs(rule.bias[x] - bias) <= _FIT_TOLERANCE for x, bias in fitted.bias.items())
    )


def calibration_notes(log: RunLog) -> list[str]:
    notes, metadata = [], log.metadata
    if shares := gain_shares(log):
        notes.append(
            f"From the start prompt's own answers, {metadata.open_objective().title} on C moved by "
            f"{signed(shares.from_edits)} with the edits, and by {signed(shares.from_calibration)} "
            "more with calibration."
        )
    if metadata.calibrates and metadata.a_sample:
        notes.append(
            f"The rule is fitted on the {count(metadata.a_sample, 'row')} of A that were scored. "
            "`loop run --calibrate` scores all of A, and fits on that."
        )
    notes += promise_sentences(log)
    if found := abstention(log):
        notes.append(abstention_sentence(log, found))
    return notes


def promise_sentences(log: RunLog) -> list[str]:
    """Says of each floor whether B promises it under a finished calibration's winner."""
    promises = floor_promises(log.metadata, log.iterations[log.best]) if log.summary else []
    return [_promise_sentence(log.metadata, each) for each in promises]


def _promise_sentence(metadata: RunMetadata, found: FloorPromise) -> str:
    name, needed = floor_name(found.label, found.rate, found.least), found.rows_needed
    size = len(metadata.scored_rows["B"])
    if found.promised:
        claim = f"B promises {name} to new rows, with a margin for its size."
    elif needed is None:
        claim = f"No number of rows could promise {name}."
    elif found.rows_on_b < needed:
        whole = ceil(needed * size / max(1, found.rows_on_b))
        claim = (
            f"B is too small to promise {name}. That takes at least {needed:,} rows of "
            f"{found.label}, and it has {found.rows_on_b:,}. A B of {whole:,} rows would do."
        )
    else:
        claim = f"B cannot promise {name}: no threshold clears it by enough."
    return (
        f"{claim} On C, {found.label} has a precision of {score(found.precision)} and a recall of "
        f"{score(found.recall)}."
    )


def calibrate_command(log: RunLog) -> str | None:
    """Returns the command for a finished run that has probabilities, and has not used them."""
    metadata = log.metadata
    if metadata.calibrate or metadata.calibrates or not (log.summary and has_probabilities(log)):
        return None
    return None if log.summary.model_changed else f"loop calibrate {shlex.quote(str(log.path))}"


def abstention_sentence(log: RunLog, found: Abstention) -> str:
    sizes = {split: len(rows) for split, rows in log.metadata.scored_rows.items()}
    wanted = f"an accuracy of {found.min_accuracy:g}"
    if found.min_confidence is None:
        needed = rows_to_promise(found.min_accuracy, sizes["B"], sizes["C"])
        return (
            f"B is too small to promise {wanted}: at no confidence do enough of its "
            f"{count(sizes['B'], 'row')} clear it. That takes {needed:,} answered rows without a "
            "mistake, and more with any. So nothing abstains."
        )
    # Three decimals would turn a threshold near 1 into 1.000.
    least = f"{found.min_confidence:.3f}" if found.min_confidence < 0.999 else found.min_confidence
    rule = f"answers only from a confidence of {least}, chosen on B"
    if not found.min_confidence:
        rule = "does not need to abstain, judging by B"
    accuracy = found.accuracy_when_answered
    result = f"It answers {found.coverage or 0:.0%} of C's {count(sizes['C'], 'row')}"
    if accuracy is not None:
        missed = ", which misses it" if accuracy < found.min_accuracy else ""
        result += f", with an accuracy of {accuracy:.3f}{missed}"
    return f"For {wanted}, the classifier {rule}. {result}."


def no_probabilities(metadata: RunMetadata) -> str:
    """Says why there is nothing to calibrate, and what would give something."""
    model = metadata.model
    if not (metadata.policy or metadata.calibrates or metadata.trims):
        remedy = "Another program made this run; `loop run --from LOG` measures its winner here"
    elif model.startswith("openai:") and not metadata.reply.logprobs:
        remedy = "Run with --logprobs, to ask the server for them"
    elif model.startswith(FUNCTION_PREFIX):
        remedy = "Have it return loop.Prediction(probabilities={label: p, ...})"
    elif model.startswith("anthropic"):
        remedy = "Claude gives none. hf:, systemone: and openai: with --logprobs do"
    elif metadata.format_version < 3:
        remedy = "Logs of earlier versions hold none; `loop run --from LOG` makes one that does"
    elif metadata.reply.format == "text" and model.startswith("hf:"):
        remedy = "A reply in free text is generated, and only a reply in JSON is scored"
    else:
        remedy = "On a multi-label axis, hf:, systemone: and your own function give them"
    return f"there are no probabilities from {model} to calibrate. {remedy}"
