"""These pure functions say which rows a run pays for, where it does not score them all.

They draw samples, find rows of A that may hold fresh failures, and drop edits that lose on B.
The engine and `verify` both ask here. Logs rely on these choices, so they may never change.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import ceil, sqrt
from statistics import fmean

import numpy as np

from loop.axes.axis import labels_in
from loop.metrics.counts import Answers, Counts, Floats, Tally, Value
from loop.metrics.objectives import Objective
from loop.runlog.decisions import best_of, next_parent
from loop.runlog.derived import truth_of, weights_of
from loop.runlog.probabilities import calibrated, confidence
from loop.runlog.records import Drop, Iteration, Probe, Row, RunMetadata, TieBreak, units_of

# A sample has this many rows of every label that has them, where it is large enough.
_LEAST_SAMPLED = 10
# A probe takes at least so many rows, and at most this share of the sample of A.
_SMALLEST_PROBE, _LARGEST_PROBE = 16, 3 / 4
# An edit is dropped when it would need more than this many standard errors of luck to catch up.
_LUCK = 1.25
# Scores on B tie when they differ by less than this many rows are worth.
_TIED_ROWS = 0.5


def with_sample(rows: Sequence[Row], size: int | None, axis: str) -> list[Row]:
    """Gives a weight to the rows of a stratified sample, and takes it from all the others.

    Each label has its share of the sample, or enough rows to be measured if that is more.
    """
    weights: dict[int, float] = {}
    if size is not None and size < len(rows):
        strata = _strata(rows, axis)
        least = min(_LEAST_SAMPLED, max(1, size // (2 * len(strata))))
        # Sainte-Laguë: after the least of each, every next row goes to the stratum most short.
        claims = sorted(
            (nth if nth < least else least, (nth + 0.5) / len(members), at, label)
            for label, members in strata.items()
            for nth, at in enumerate(members[:size])
        )[:size]
        taken = Counter(label for *_, label in claims)
        shares = {label: len(strata[label]) * size / len(rows) for label in taken}
        is_even = all(
            abs(taken[label] - share) < min(1, share / 2) for label, share in shares.items()
        )
        weights = {at: 1 if is_even else round(shares[x] / taken[x], 6) for *_, at, x in claims}
    return [
        row if row.weight == weights.get(at) else row.model_copy(update={"weight": weights.get(at)})
        for at, row in enumerate(rows)
    ]


def stratified(rows: Sequence[Row], axis: str) -> list[int]:
    """Orders the rows' places so that a leading part has every label, each in its proportion."""
    turns = sorted(
        ((nth + 0.5) / len(members) if nth else 0, at)
        for members in _strata(rows, axis).values()
        for nth, at in enumerate(members)
    )
    return [at for _, at in turns]


def _strata(rows: Sequence[Row], axis: str) -> dict[str, list[int]]:
    """Returns the rows' places by label. A row with several labels goes with its rarest."""
    sizes = Counter(label for row in rows for label in labels_in(row.labels[axis]))
    strata = defaultdict(list)
    for at, row in enumerate(rows):
        strata[min(labels_in(row.labels[axis]), key=sizes.__getitem__, default="")].append(at)
    return strata


def failures_on_a(
    metadata: RunMetadata, step: Iteration, probes: Sequence[Probe]
) -> list[tuple[Row, Value | None]]:
    """Returns every row of A that an iteration is known to get wrong, with its answer."""
    if not metadata.primary_axis:  # Another program's log may have scores alone.
        return []
    axis = metadata.open_primary_axis()
    return [
        (row, answer)
        for row, answer in _answered(metadata, step, probes)
        if not axis.is_right(row.labels[axis.name], answer)
    ]


def _answered(
    metadata: RunMetadata, step: Iteration, probes: Sequence[Probe]
) -> list[tuple[Row, Value | None]]:
    if not (step.predictions and "A" in step.predictions):
        return []
    answers = step.predictions["A"][metadata.primary_axis or ""]
    answered = list(zip(metadata.scored_rows["A"], answers, strict=True))
    for probe in probes:
        if probe.parent == step.iteration:
            answered += zip(metadata.rows_of_a(probe.ids), probe.predictions, strict=True)
    return [(row, answer) for row, answer in answered if row.id not in step.examples]


def largest_probe(metadata: RunMetadata) -> int:
    return ceil(_LARGEST_PROBE * (metadata.a_sample or 0))


def rows_to_probe(
    metadata: RunMetadata, steps: Sequence[Iteration], probes: Sequence[Probe]
) -> list[Row]:
    """Returns the rows outside the sample of A that the next parent should answer now.

    There are none while it has enough failures that no proposer has read, and one is enough for a
    first request that lists A. A round probes once, and goes on only while it knows of no failure
    at all, up to the size of a large task's sample.
    """
    if not (metadata.a_sample and metadata.rows):
        return []
    parent = steps[next_parent(metadata, steps)]
    answered, failures = (
        _answered(metadata, parent, probes),
        failures_on_a(metadata, parent, probes),
    )
    read = {failure.id for step in steps for failure in step.failures_read}
    missing = metadata.rules.fresh_failures - sum(row.id not in read for row, _ in failures)
    size = largest_probe(metadata)
    if failures:
        lists_a = len(steps) == 1 and metadata.rules.training_bytes
        if missing <= 0 or lists_a or any(probe.iteration == len(steps) for probe in probes):
            return []
        size = min(size, max(_SMALLEST_PROBE, ceil(missing * len(answered) / len(failures))))
    elif metadata.sample and len(answered) >= metadata.sample:
        return []
    known = {*parent.examples, *(row.id for row, _ in answered)}
    rest = [row for row in metadata.rows["A"] if row.id not in known]
    times_probed = Counter(name for probe in probes for name in probe.ids)
    in_order = [rest[at] for at in stratified(rest, metadata.primary_axis or "")]
    return sorted(in_order, key=lambda row: times_probed[row.id])[:size]


def drop_of(
    metadata: RunMetadata, steps: Sequence[Iteration], answer: Callable[[list[int]], Answers]
) -> Drop | None:
    """Takes an edit through the stages of B, and returns the one at which it is dropped, if any.

    `steps` came before the edit, and `answer` gives its answers to the rows at some places in B.
    """
    best = steps[best_of(steps)]
    # Until the floors are met, an edit with a lower score may still win.
    if not metadata.rules.b_stages or best.scores["B"].floor_shortfall or not best.predictions:
        return None
    rows, axis = metadata.scored_rows["B"], metadata.open_primary_axis()
    objective, order = metadata.open_objective(), stratified(rows, axis.name)
    rows = [rows[at] for at in order]
    truth, weights = truth_of(rows, axis), weights_of(rows)
    rival = [best.predictions["B"][axis.name][at] for at in order]
    groups = units_of(rows)
    for size in metadata.rules.b_stages:
        own = answer(order[:size])
        if len(own) < size:  # Only a log that claims an earlier drop has too few.
            break
        if can_hardly_win(objective, truth, rival, own, groups, weights):
            score, to_beat = (
                objective.value(Counts.of(axis, truth[:size], given[:size], weights[:size]))
                for given in (own, rival)
            )
            return Drop(
                against=best.iteration, predictions=list(own), score=score, score_to_beat=to_beat
            )
    return None


def can_hardly_win(
    objective: Objective,
    truth: Sequence[Value],
    rival: Answers,
    own: Answers,
    groups: Sequence[str | int],
    weights: Sequence[float] = (),
) -> bool:
    """Says whether answers to the leading rows are too far behind a rival's answers to all of them.

    This is stochastic curtailment of a paired test. Each row counts for what its changed answer
    does to the objective on all the rows, so a rare label weighs as much as it will in the end.
    """
    seen, rows = len(own), len(truth)
    effects = _effects(objective, truth, rival, [*own, *truth[seen:]], weights or [1] * rows)
    by_group: dict[str | int, float] = {}
    for group, effect in zip(groups, effects[:seen].tolist(), strict=False):
        by_group[group] = by_group.get(group, 0) + effect
    # The most that one unscored row could gain keeps a few quiet rows from looking certain.
    largest_gain = max(effects[seen:].max(), 1 / rows)
    spread = sum(effect**2 for effect in by_group.values()) + largest_gain**2
    luck = _LUCK * sqrt(spread * (rows - seen) / rows)
    lead = sum(by_group.values()) + _TIED_ROWS * seen / rows**2
    return bool(round(lead + luck, 9) < 0)


def _effects(
    objective: Objective,
    truth: Sequence[Value],
    old: Answers,
    new: Answers,
    weights: Sequence[float],
) -> Floats:
    """Returns, for each row, the change in the objective if that row alone got its new answer."""
    rows = list(zip(truth, old, new, weights, strict=True))
    kinds = {str(row): row for row in rows if row[1] != row[2]}
    # A swap takes a row's old answer out of the counts, and puts its new one in.
    swaps = [[(y, was, -weight), (y, now, weight)] for y, was, now, weight in kinds.values()]
    tally = Tally(objective.axis, [[(y, was, weight) for y, was, _, weight in rows], *swaps])
    samples = np.eye(len(swaps) + 1)
    samples[:, 0] = 1
    unchanged, *changed = objective(tally.counts(tally.sums(samples).round(9))).tolist()
    scores = dict(zip(kinds, changed, strict=True))
    return np.array([scores.get(str(row), unchanged) - unchanged for row in rows])


def tie_break_of(metadata: RunMetadata, step: Iteration) -> TieBreak | None:
    """Returns what decides for or against an iteration when its score on B ties with another's."""
    if not (metadata.rules.breaks_ties and step.predictions and "B" in step.predictions):
        return None
    axis, rows, probability = metadata.open_primary_axis(), metadata.scored_rows["B"], None
    if logged := step.probabilities.get("B"):
        _, chances = calibrated(step.calibration, axis, logged, step.predictions["B"][axis.name])
        of_truth = map(confidence, chances, truth_of(rows, axis))
        # A difference in later digits is too slight to pay for a longer prompt.
        probability = round(fmean([chance or 0 for chance in of_truth], weights_of(rows)), 3)
    examples = metadata.rows_of_a(step.examples)
    return TieBreak(
        within=_TIED_ROWS / len(rows),
        probability=probability,
        chars=len(step.prompt) + sum(len(row.text) for row in examples),
    )
