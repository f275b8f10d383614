"""A comparison in words: what `loop versus` gives, and `loop report` for its log."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from loop.analysis.answers import AnswerSheet
from loop.analysis.labels import LabelResult, label_faults, label_results
from loop.analysis.versus import VariantResult, both_sides, variant_result, verify_comparison
from loop.metrics.intervals import mcnemar
from loop.present.decision import Decision, headline, shared_notes, source_lines
from loop.present.next_steps import settle_sentence
from loop.present.numbers import NOT_MEASURED, count, dollars, listing, p_value, score
from loop.present.terminal import label_table, section
from loop.present.text_table import text_table
from loop.runlog.comparison_logs import ComparisonLog


@dataclass(frozen=True, kw_only=True)
class VersusResult(Decision):
    a: VariantResult
    b: VariantResult
    fixed: int | None = None
    """Rows that a gets wrong and b gets right."""
    broken: int | None = None
    labels: dict[str, LabelResult] = field(default_factory=dict)


def versus_result(log: ComparisonLog) -> VersusResult:
    metadata, summary, verification = log.metadata, log.summary, verify_comparison(log)
    costs = [given.cost for given in log.answers.values()]
    result = VersusResult(
        objective=metadata.objective.name,
        margin=metadata.margin,
        headline="This comparison is unfinished. `loop resume` continues it.",
        notes=list(shared_notes(log, metadata.margin, summary, verification)),
        log=log.path,
        verification=verification,
        a=variant_result(log, "a"),
        b=variant_result(log, "b"),
        tokens=sum(given.usage.tokens for given in log.answers.values()),
        cost=None if None in costs else sum(cost or 0 for cost in costs),
    )
    if summary:
        sheet = both_sides(metadata, log.answers)
        labels = label_results(sheet, 1)
        result = replace(
            result,
            verdict=summary.verdict,
            delta=summary.delta,
            interval=(summary.low, summary.high),
            n=summary.n,
            headline=headline(metadata, summary, f"on {count(summary.n, 'row')}"),
            notes=[*result.notes, *_cost_notes(result), *_cautions(sheet, labels)],
            fixed=len(sheet.fixed(0, 1)),
            broken=len(sheet.fixed(1, 0)),
            labels=labels,
        )
    return replace(result, text="\n".join(_lines(log, result)))


def side_table(result: VersusResult, title: str) -> list[list[str]]:
    """A header, then a row for each side."""
    rows = [["side", title, "accuracy", "unanswered", "tokens a row", "cost per 1,000 rows"]]
    for name, side in (("A", result.a), ("B", result.b)):
        unanswered = NOT_MEASURED if side.unanswered is None else f"{side.unanswered:,}"
        tokens = "-" if side.tokens_per_row is None else f"{side.tokens_per_row:,.0f}"
        cost = dollars(side.cost_per_thousand)
        rows.append([name, score(side.score), score(side.accuracy), unanswered, tokens, cost])
    return [[row[0], *row[2:]] for row in rows] if title == "accuracy" else rows


def flips_sentence(fixed: int, broken: int) -> str:
    return (
        f"B gets {count(fixed, 'row')} right that A gets wrong, and {broken:,} wrong that A gets "
        f"right (McNemar {p_value(mcnemar(fixed, broken))})."
    )


def _cost_notes(result: VersusResult) -> Iterator[str]:
    a, b = result.a.cost_per_thousand, result.b.cost_per_thousand
    if a is not None and b is not None and (a or b):
        share = f" ({b / a - 1:+.0%})" if a else ""
        yield f"A thousand rows cost {dollars(a)} with A, and {dollars(b)} with B{share}."


def _cautions(sheet: AnswerSheet, labels: dict[str, LabelResult]) -> Iterator[str]:
    for at, name in enumerate("AB"):
        for floor, reached in sheet.objective.reached(sheet.counts(at)).items():
            if reached < floor.least:
                yield (
                    f"{name} misses the floor of {floor.least:g} for {floor.rate} on "
                    f"{floor.label}, with {reached:.2f}."
                )
    for rate in ("recall", "precision"):
        if fallen := [fault.label for fault in label_faults(labels) if fault.kind == rate]:
            yield f"Under B, {rate} collapsed for {listing(fallen)}."
    a, b = (answers.count(None) for answers in sheet.answers.values())
    if a or b:
        yield f"A left {count(a, 'row')} unanswered and B left {b:,}. They count as wrong."


def _lines(log: ComparisonLog, result: VersusResult) -> Iterator[str]:
    metadata = log.metadata
    yield result.headline
    if result.verdict:
        yield f"Verdict: {result.verdict}"
    yield from result.notes
    if result.verdict == "no_detectable_change":
        yield settle_sentence(log.path)
    yield from ("", *source_lines(metadata))
    if metadata.test_note:
        yield f"Rows: {metadata.test_note}"
    yield from (
        "",
        *map(str.rstrip, text_table(side_table(result, metadata.open_objective().title))),
    )
    if result.fixed is not None and result.broken is not None:
        yield flips_sentence(result.fixed, result.broken)
        yield from section("Labels, from A to B", label_table(result.labels))
    yield from ("", f"Paid for this comparison: {result.tokens:,} tokens, {dollars(result.cost)}.")
