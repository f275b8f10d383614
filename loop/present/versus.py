"""A comparison in words: what `loop versus` gives, and `loop report` for its log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from loop.analysis.answers import AnswerSheet
from loop.analysis.labels import LabelResult, label_faults, label_results
from loop.analysis.versus import VariantResult, both_variants, variant_result, verify_comparison
from loop.metrics.intervals import mcnemar
from loop.metrics.objective import Floor
from loop.present.decision import Decision, distrusted, headline, shared_notes, source_lines
from loop.present.names import capitalized, floor_name, variant_names
from loop.present.next_steps import settle_sentence
from loop.present.numbers import NOT_MEASURED, count, dollars, listing, p_value, score
from loop.present.recheck import model_change, recheck_headline, recheck_notes
from loop.present.terminal import label_table, section
from loop.present.text_table import text_table
from loop.present.wording import provenance_sentence
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.comparisons import AnswersVoided, Conclusion


@dataclass(frozen=True, kw_only=True)
class VersusResult(Decision):
    a: VariantResult
    b: VariantResult
    fixed: int | None = None
    """Rows that a gets wrong and b gets right."""
    broken: int | None = None
    labels: dict[str, LabelResult] = field(default_factory=dict)
    missed_floors: list[str] = field(default_factory=list)
    """By b, in words."""
    held: bool | None = None
    """Of a recheck: it found no drop, and no floor was missed."""
    model_change: str | None = None
    """Of a recheck: how the model's own name for itself has changed."""


def versus_result(log: ComparisonLog, later: Sequence[str] = ()) -> VersusResult:
    """`later` are the notes on its settlement."""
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
    result = distrusted(result)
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
        notes=[*result.notes, *_cost_notes(result), *_cautions(result, sheet)],
        missed_floors=[floor_name(*floor) for floor in missed],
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
    """Floors come before the objective, so a headline leads with one that parts the two."""
    (old, new), before, after = result.variants, _missed_floors(sheet, 0), _missed_floors(sheet, 1)
    if after:
        return f"{new} misses {floor_name(*next(iter(after)))}"
    if before:
        return f"{new} meets {floor_name(*next(iter(before)))}, which {old} misses"
    return None


def variant_table(result: VersusResult, title: str) -> list[list[str]]:
    """A header, then a row for each variant."""
    rows = [["", title, "accuracy", "unanswered", "tokens a row", "cost per 1,000 rows"]]
    for name, variant in zip(map(capitalized, result.variants), (result.a, result.b), strict=True):
        unanswered = NOT_MEASURED if variant.unanswered is None else f"{variant.unanswered:,}"
        tokens = "-" if variant.tokens_per_row is None else f"{variant.tokens_per_row:,.0f}"
        cost = dollars(variant.cost_per_thousand)
        rows.append([name, score(variant.score), score(variant.accuracy), unanswered, tokens, cost])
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


def _cautions(result: VersusResult, sheet: AnswerSheet) -> Iterator[str]:
    old, new = result.variants
    for at, name in enumerate(result.variants):
        for floor, reached in _missed_floors(sheet, at).items():
            yield f"{capitalized(name)} misses {floor_name(*floor)}, with {reached:.2f}."
    for rate in ("recall", "precision"):
        if fallen := [fault.label for fault in label_faults(result.labels) if fault.kind == rate]:
            yield f"Under {new}, {rate} collapsed for {listing(fallen)}."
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
