"""This module reads the log of a comparison or a recheck: it verifies it, and gives its result.

A recheck's result is that of a comparison, with whether the classifier held.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from statistics import fmean

from loop.comparisons.decision import (
    Decision,
    headline,
    sentence,
    shared_notes,
    source_lines,
    void_if_unverified,
)
from loop.comparisons.routing import Routed, is_given, routed, threshold_of
from loop.metrics.comparison import AnsweredRows, compare_unpaired, verdict_of
from loop.metrics.intervals import PairedChange, mcnemar
from loop.metrics.objectives import Floor, Objective
from loop.reports.answers import AnswerSheet
from loop.reports.labels import (
    LabelResult,
    absent_label_notes,
    falls,
    label_results,
    unmeasured_floors,
)
from loop.reports.names import capitalized, floor_name, model_name, settle_sentence, variant_names
from loop.reports.terminal import label_table, section
from loop.reports.verification import Expectation, Verification, first_mismatch, holds
from loop.reports.wording import provenance_sentence
from loop.runlog import derived
from loop.runlog.comparisons import (
    VARIANT_IDS,
    AnswersVoided,
    ComparisonMetadata,
    ComparisonSummary,
    Conclusion,
    VariantAnswers,
    VariantId,
)
from loop.runlog.reader import ComparisonLog
from loop.text import (
    NOT_MEASURED,
    count,
    dollars,
    listing,
    one_line,
    p_value,
    score,
    signed,
    span,
    text_table,
)


@dataclass(frozen=True)
class VariantResult:
    source: str
    model: str
    score: float | None = None
    """This is in the objective, and counts every row, also where the variant would abstain."""
    accuracy: float | None = None
    unanswered: int | None = None
    cost_per_thousand: float | None = None
    """These are US dollars, or `None` if the price is unknown."""
    tokens_per_row: float | None = None
    served_models: list[str] = field(default_factory=list)
    replies_reused: int | None = None
    coverage: float | None = None
    """A variant that abstains answers this share of the rows."""
    accuracy_when_answered: float | None = None
    digest: str | None = None


def conclude(change: PairedChange, margin: float | None, n: int, is_unseen: bool) -> Conclusion:
    verdict = verdict_of(change, margin, is_unseen=is_unseen)
    return Conclusion(verdict=verdict, delta=change.delta, low=change.low, high=change.high, n=n)


def both_variants(
    metadata: ComparisonMetadata, answers: Mapping[VariantId, VariantAnswers]
) -> AnswerSheet:
    """Returns the answers with a as iteration 0 and b as 1. A recheck on new rows has only b."""
    axis = metadata.open_primary_axis()
    return AnswerSheet(
        metadata.rows,
        axis,
        metadata.open_objective(),
        derived.truth_of(metadata.rows, axis),
        {
            at: answers[name].predictions[axis.name]
            for at, name in enumerate(VARIANT_IDS)
            if name in answers
        },
    )


def summarize(
    metadata: ComparisonMetadata, answers: Mapping[VariantId, VariantAnswers]
) -> ComparisonSummary:
    sheet = both_variants(metadata, answers)
    if promised := _promised(metadata):
        now = AnsweredRows(sheet.truth, sheet.answers[1], sheet.groups)
        change = compare_unpaired(promised, now, sheet.objective)
    else:
        change = sheet.change(0, 1)
    is_unseen = metadata.tuned_on.is_complete or metadata.format_version < 4
    found = conclude(change, metadata.margin, len(metadata.rows), is_unseen)
    return ComparisonSummary(**dict(found))


def variant_result(log: ComparisonLog, name: VariantId) -> VariantResult:
    metadata, variant = log.metadata, log.metadata.variants[name]
    result = VariantResult(variant.source, variant.model, digest=metadata.classifier(name).digest)
    objective, axis = metadata.open_objective(), metadata.open_primary_axis()
    if name == "a" and metadata.recheck and (rows := _promised(metadata)):
        sure = [row.confidence for row in metadata.recheck.promised]
        result = replace(
            result,
            score=objective.score(rows.truth, rows.answers),
            accuracy=Objective(axis, "accuracy").score(rows.truth, rows.answers),
            unanswered=rows.answers.count(None),
            served_models=metadata.recheck.logged_models,
        )
        truth, answers = rows.truth, rows.answers
    elif given := log.answers.get(name):
        shared = ("cost_per_thousand", "tokens_per_row", "served_models", "replies_reused")
        result = replace(
            result,
            score=given.score.objective,
            accuracy=given.score.accuracy,
            unanswered=given.score.unanswered,
            **{each: getattr(given, each) for each in shared},
        )
        sure, answers = given.confidences, given.predictions[axis.name]
        truth = derived.truth_of(metadata.rows, axis)
    else:
        return result
    if not (any(sure) and (threshold := threshold_of(variant))):
        return result
    are_right = map(axis.is_right, truth, answers)
    answered = list(compress(are_right, is_given(sure, threshold)))
    accuracy = fmean(answered) if answered else None
    return replace(result, coverage=len(answered) / len(sure), accuracy_when_answered=accuracy)


def verify_comparison(log: ComparisonLog) -> Verification:
    checked = ["the rows' hash", "scores"]
    if log.summary:
        checked += ["the interval", "the verdict"]
    by_line = ((line, each) for line in log.records for each in _expectations(log, line))
    return Verification(first_mismatch(by_line), checked, [])


def _promised(metadata: ComparisonMetadata) -> AnsweredRows | None:
    if not (metadata.recheck and (rows := metadata.recheck.promised)):
        return None
    groups = [at if row.group is None else (row.group,) for at, row in enumerate(rows)]
    return AnsweredRows([row.truth for row in rows], [row.answer for row in rows], groups)


def _expectations(log: ComparisonLog, line: int) -> Iterator[Expectation]:
    metadata, record = log.metadata, log.records[line]
    axes = metadata.open_axes()
    if isinstance(record, ComparisonMetadata):
        expected = derived.split_hash(record.rows)
        yield Expectation("rows_hash", record.rows_hash, expected, "is not the hash of the rows")
        for side, variant in record.variants.items():
            own = variant.digest and record.classifier(side).digest
            yield Expectation(f"{side}.digest", variant.digest, own, "is not that of the variant")
        if promised := _promised(record):
            values = [*promised.truth, *(x for x in promised.answers if x is not None)]
            is_known = all(map(record.open_primary_axis().holds, values))
            yield holds("recheck.promised", is_known, "holds a value outside the labels")
    elif isinstance(record, VariantAnswers):
        for name, answers in record.predictions.items():
            given = [answer for answer in answers if answer is not None]
            is_known = name in axes and all(map(axes[name].holds, given))
            yield holds(f"predictions.{name}", is_known, "holds an answer outside the labels")
        rebuilt = derived.split_score(metadata, metadata.rows, record.predictions)
        yield Expectation("score", record.score, rebuilt)
    elif isinstance(record, ComparisonSummary):
        summary = summarize(metadata, log.answers)
        for name in Conclusion.model_fields:
            yield Expectation(name, getattr(record, name), getattr(summary, name))


def recheck_headline(log: ComparisonLog, found: Conclusion, missed: Mapping[Floor, float]) -> str:
    metadata = log.metadata
    changed = set(metadata.classifier("a").differences(metadata.classifier("b"))) - {"model"}
    subject = "the changed classifier" if changed else "the prompt"
    if "instructions" in changed:
        subject = "the edited prompt"
    logged = "the logged result"
    if metadata.a.model != metadata.b.model:
        logged += f" on {model_name(metadata.a.model, beside=metadata.b.model)}"
    outcome = {
        "improved": f"scores above {logged}",
        "unconfirmed": f"shows no drop from {logged}",
        "worse": f"has dropped below {logged}",
        "not_worse": f"holds {logged}, within a margin of {metadata.margin or 0:g}",
        "no_detectable_change": f"shows no detectable drop from {logged}",
    }[found.verdict]
    if missed:
        floor = f"misses {floor_name(*next(iter(missed)))}"
        outcome = f"{outcome}, and {floor}" if found.verdict == "worse" else floor
    basis = f"on {count(found.n, 'held-out row' if metadata.is_paired else 'new row')}"
    claim = f"on {model_name(metadata.b.model, beside=metadata.a.model)}, {subject} {outcome}"
    return sentence(metadata, claim, found, basis)


def model_change(log: ComparisonLog) -> str | None:
    """Says what the names show of a change of model. Only the answers show any other change."""
    metadata, recheck = log.metadata, log.metadata.recheck
    if recheck is None or "b" not in log.answers or metadata.a.model != metadata.b.model:
        return None
    before, now = recheck.logged_models, log.answers["b"].served_models
    if before and now and set(before) != set(now):
        then, today = (listing([*map(one_line, names)]) for names in (before, now))
        return f"The served model has changed: it was {then}, and is now {today}."
    if metadata.a.fingerprint not in (None, metadata.b.fingerprint):
        return f"The code or the revision behind {metadata.b.model} has changed since the log."
    return None


def recheck_notes(log: ComparisonLog, found: Conclusion) -> Iterator[str]:
    if change := model_change(log):
        yield change
    if found.verdict == "no_detectable_change" and not log.metadata.margin:
        yield f"With this many rows, a drop of up to {-found.low:.3f} is not ruled out."
    if not log.metadata.is_paired:
        yield (
            "The logged result is of other rows, so a change may come from the traffic or its "
            "labels, as well as from the model."
        )


@dataclass(frozen=True, kw_only=True)
class VersusResult(Decision):
    a: VariantResult
    b: VariantResult
    fixed: int | None = None
    """This counts the rows that a gets wrong and b gets right."""
    broken: int | None = None
    labels: dict[str, LabelResult] = field(default_factory=dict)
    missed_floors: list[str] = field(default_factory=list)
    """b misses these floors, which are given in words."""
    unmeasured_floors: list[str] = field(default_factory=list)
    """No row has the label of these floors, so they are neither met nor missed."""
    held: bool | None = None
    """A recheck holds if it finds no drop, and no floor is missed."""
    model_change: str | None = None
    """A recheck says here how the model's own name for itself has changed."""
    routed: Routed | None = None
    """Where one variant abstains, this is the system that sends those rows to the other."""


def versus_result(log: ComparisonLog, later: Sequence[str] = ()) -> VersusResult:
    """Returns the result of a comparison's log. `later` are the notes on its settlement."""
    metadata, summary, verification = log.metadata, log.summary, verify_comparison(log)
    costs = [paid.cost for paid in log.payments]
    served = (name for given in log.answers.values() for name in given.served_models)
    reused = [x.replies_reused for x in log.answers.values() if x.replies_reused is not None]
    result = VersusResult(
        objective=metadata.objective.name,
        margin=metadata.margin,
        headline="This comparison is unfinished. `loop resume` continues it.",
        notes=[*shared_notes(log, summary, verification), *later],
        variants=variant_names(metadata),
        log=log.path,
        verification=verification,
        a=variant_result(log, "a"),
        b=variant_result(log, "b"),
        tokens=sum(paid.usage.tokens for paid in log.payments),
        served_models=list(dict.fromkeys(served)),
        replies_reused=sum(reused) if reused else None,
        cost=None if None in costs else sum(cost or 0 for cost in costs),
    )
    if voided := log.every(AnswersVoided):
        times = count(len(voided), "time")
        result.notes.append(f"The model changed {times}, and the answers before that were dropped.")
    if summary:
        result = _concluded(result, log, summary)
    result = void_if_unverified(result, metadata)
    return replace(result, text="\n".join(_lines(log, result, is_open=not later)))


def _concluded(result: VersusResult, log: ComparisonLog, summary: Conclusion) -> VersusResult:
    metadata, sheet = log.metadata, both_variants(log.metadata, log.answers)
    missed = _missed_floors(sheet, 1)
    if metadata.is_paired:
        result = replace(
            result,
            fixed=len(sheet.fixed(0, 1)),
            broken=len(sheet.fixed(1, 0)),
            labels=label_results(sheet, 1),
            routed=None if metadata.recheck else routed(log, sheet),
        )
    result = replace(
        result,
        verdict=summary.verdict,
        delta=summary.delta,
        interval=(summary.low, summary.high),
        n=summary.n,
        headline=headline(
            metadata, summary, f"on {count(summary.n, 'row')}", floors=_floors(result, sheet)
        ),
        notes=[
            *result.notes,
            *_cost_notes(result),
            *_abstention_notes(result, sheet),
            *_cautions(result, sheet),
        ],
        missed_floors=[floor_name(*floor) for floor in missed],
        unmeasured_floors=[floor_name(*floor) for floor in unmeasured_floors(sheet)],
    )
    if metadata.recheck is None:
        return result
    return replace(
        result,
        headline=recheck_headline(log, summary, missed),
        notes=[*result.notes, *recheck_notes(log, summary)],
        held=result.verification.ok and summary.verdict != "worse" and not missed,
        model_change=model_change(log),
    )


def _missed_floors(sheet: AnswerSheet, variant: int) -> dict[Floor, float]:
    if variant not in sheet.answers:
        return {}
    reached = sheet.objective.reached(sheet.counts(variant))
    return {floor: rate for floor, rate in reached.items() if rate < floor.least}


def _floors(result: VersusResult, sheet: AnswerSheet) -> str | None:
    """Names a floor that parts the two variants, since floors come before the objective."""
    (old, new), before, after = result.variants, _missed_floors(sheet, 0), _missed_floors(sheet, 1)
    if after:
        return f"{new} misses {floor_name(*next(iter(after)))}"
    if before:
        return f"{new} meets {floor_name(*next(iter(before)))}, which {old} misses"
    return None


def variant_table(result: VersusResult, title: str) -> list[list[str]]:
    """Returns a header, and then a row for each variant."""
    rows = [["", title, "accuracy", "unanswered", "tokens a row", "cost per 1,000 rows"]]
    for name, variant in zip(map(capitalized, result.variants), (result.a, result.b), strict=True):
        unanswered = NOT_MEASURED if variant.unanswered is None else f"{variant.unanswered:,}"
        tokens = "-" if variant.tokens_per_row is None else f"{variant.tokens_per_row:,.0f}"
        cost = dollars(variant.cost_per_thousand)
        rows.append([name, score(variant.score), score(variant.accuracy), unanswered, tokens, cost])
    if (result.a.coverage, result.b.coverage) != (None, None):
        shares = ("-" if x.coverage is None else f"{x.coverage:.0%}" for x in (result.a, result.b))
        for row, cell in zip(rows, ["coverage", *shares], strict=True):
            row.insert(4, cell)
    return [[row[0], *row[2:]] for row in rows] if title == "accuracy" else rows


def flips_sentence(fixed: int, broken: int) -> str:
    return (
        f"From the first to the second, {count(fixed, 'row')} turned right and {broken:,} turned "
        f"wrong (McNemar {p_value(mcnemar(fixed, broken))})."
    )


def _cost_notes(result: VersusResult) -> Iterator[str]:
    a, b = result.a.cost_per_thousand, result.b.cost_per_thousand
    if a is not None and b is not None and (a or b):
        share, (old, new) = f" ({b / a - 1:+.0%})" if a else "", result.variants
        yield f"A thousand rows cost {dollars(a)} with {old}, and {dollars(b)} with {new}{share}."


def _abstention_notes(result: VersusResult, sheet: AnswerSheet) -> Iterator[str]:
    for name, variant in zip(result.variants, (result.a, result.b), strict=True):
        if variant.coverage is not None:
            yield (
                f"{capitalized(name)} abstains on {1 - variant.coverage:.0%} of the rows, and has "
                f"an accuracy of {score(variant.accuracy_when_answered)} on the rest. Its score "
                "counts every row."
            )
    if not (system := result.routed):
        return
    step = 1 if system.cheap == "a" else -1
    (cheap, dear), (small, large) = result.variants[::step], (result.a, result.b)[::step]
    yield (
        f"If {dear} takes the {system.share:.0%} of rows that {cheap} leaves, "
        f"{sheet.objective.title} is {score(system.score)}: {signed(system.delta)} against {dear} "
        f"alone (95% interval {span(system.interval)})."
    )
    if system.cost_per_1000:
        yield (
            f"A thousand rows then cost {dollars(system.cost_per_1000)}, against "
            f"{dollars(large.cost_per_thousand)} for {dear} alone and "
            f"{dollars(small.cost_per_thousand)} for {cheap} alone."
        )


def _cautions(result: VersusResult, sheet: AnswerSheet) -> Iterator[str]:
    old, new = result.variants
    for at, name in enumerate(result.variants):
        for floor, reached in _missed_floors(sheet, at).items():
            yield f"{capitalized(name)} misses {floor_name(*floor)}, with {reached:.2f}."
    yield from (f"Under {new}, {fall}." for fall in falls(result.labels))
    yield from absent_label_notes(sheet, "These rows have")
    a, b = result.a.unanswered or 0, result.b.unanswered or 0
    if a or b:
        yield (
            f"{capitalized(old)} left {count(a, 'row')} unanswered and {new} left {b:,}. "
            "They count as wrong."
        )


def _lines(log: ComparisonLog, result: VersusResult, *, is_open: bool) -> Iterator[str]:
    metadata = log.metadata
    yield result.headline
    if result.verdict:
        outcome = {True: " (held)", False: " (did not hold)", None: ""}[result.held]
        yield f"Verdict: {result.verdict}{outcome}"
    yield from result.notes
    if result.verdict == "no_detectable_change" and is_open and not metadata.recheck:
        yield settle_sentence(log.path)
    yield from ("", *source_lines(metadata))
    if provenance := provenance_sentence(result.served_models, result.replies_reused):
        yield provenance
    if metadata.test_note:
        yield f"Rows: {metadata.test_note}"
    yield from (
        "",
        *text_table(variant_table(result, metadata.open_objective().title)),
    )
    if result.fixed is not None and result.broken is not None:
        yield flips_sentence(result.fixed, result.broken)
        yield from section(
            f"Labels, from {' to '.join(result.variants)}", label_table(result.labels)
        )
    work = "recheck" if metadata.recheck else "comparison"
    yield from ("", f"Paid for this {work}: {result.tokens:,} tokens, {dollars(result.cost)}.")
