"""A settlement in words: what `loop settle` gives, and `loop report` for its log."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from loop.analysis.settlement import Settlement, Stratum
from loop.metrics.groups import fewest_groups
from loop.metrics.stratified import alpha_of_look
from loop.present.decision import (
    Decision,
    distrusted,
    headline,
    percent,
    shared_notes,
    source_lines,
)
from loop.present.names import variant_names
from loop.present.numbers import count
from loop.present.text_table import text_table
from loop.present.wording import provenance_sentence
from loop.runlog.comparison_logs import SettlementLog


@dataclass(frozen=True)
class JudgeResult:
    """Its labels are model-labelled, and give no verdict alone."""

    model: str
    agreed: int
    """With the person, of the `n` labelled rows."""
    agreement: float | None
    weight: float | None
    """From 0 to 1: how far the estimate relies on it."""


@dataclass(frozen=True, kw_only=True)
class SettleResult(Decision):
    confidence: float | None = None
    """Of the interval. It is above 0.95, so that all looks together keep to 5%."""
    looks: int = 0
    pile_rows: int
    differ: Stratum
    agree: Stratum
    judge: JudgeResult | None
    sheet: Path | None = None
    """The one that was just written."""


def settle_result(log: SettlementLog, sheet: Path | None = None) -> SettleResult:
    metadata, settlement = log.metadata, Settlement(log)
    look, verification = (
        log.interim_analyses[-1] if log.interim_analyses else None,
        settlement.verify(),
    )
    differ, agree = settlement.stratum(differ=True), settlement.stratum(differ=False)
    judge = None
    if metadata.judge:
        agreed = (differ.judge_agreed or 0) + (agree.judge_agreed or 0)
        share, weight = (agreed / look.n, look.judge_weight) if look else (None, None)
        judge = JudgeResult(metadata.judge.model, agreed, share, weight)
    asked = {name for each in log.sheets for name in each.ids}
    pile_rows = differ.rows + agree.rows
    result = SettleResult(
        objective=metadata.objective.name,
        margin=metadata.margin,
        headline=f"No verdict yet: {count(len(asked), 'row is', 'rows are')} waiting for a "
        "person's labels.",
        notes=list(shared_notes(log, look, verification)),
        variants=variant_names(metadata),
        log=log.path,
        verification=verification,
        pile_rows=pile_rows,
        differ=differ,
        agree=agree,
        judge=judge,
        sheet=sheet,
        tokens=metadata.usage.tokens,
        cost=metadata.cost,
        served_models=metadata.served_models,
        replies_reused=metadata.replies_reused,
    )
    if look:
        basis = f"on a pile of {count(pile_rows, 'row')}, from {count(look.n, 'label')}"
        result = replace(
            result,
            verdict=look.verdict,
            delta=look.delta,
            interval=(look.low, look.high),
            n=look.n,
            confidence=1 - look.alpha,
            looks=look.earlier_looks + 1,
            headline=headline(metadata, look, basis, 1 - look.alpha),
        )
    result = distrusted(replace(result, notes=[*result.notes, *_notes(result), *_limits(log)]))
    return replace(result, text="\n".join(_lines(log, result)))


def strata_table(result: SettleResult) -> list[list[str]]:
    """A header, then the rows where the two variants differ, and those where they agree."""
    right = [f"{name.removeprefix('the ')} right" for name in result.variants]
    rows = [["The two", "in the pile", "in sheets", "labelled", *right]]
    if result.judge:
        rows[0].append("judge agrees")
    for name, stratum in (("differ", result.differ), ("agree", result.agree)):
        sizes = [stratum.rows, stratum.drawn, stratum.labelled, stratum.a_right, stratum.b_right]
        rows.append([name, *(f"{n:,}" for n in [*sizes, stratum.judge_agreed] if n is not None)])
    return rows


def _notes(result: SettleResult) -> Iterator[str]:
    if judge := result.judge:
        yield f"The judge, {judge.model}, labelled the pile. " + (
            f"It agrees with the person on {judge.agreed:,} of {count(result.n, 'row')} "
            f"({judge.agreement:.0%}), on {result.differ.labelled:,} of which the two differ. Its "
            "labels are model-labelled, and the person's correct them: they were given a weight "
            f"of {judge.weight or 0:.2f}."
            if result.verdict
            else "Those labels are model-labelled, and give no verdict without a person's."
        )
    if not result.differ.rows:
        yield "The two differ on no row of the pile, so no label can tell them apart."
    if not result.verdict:
        return
    if blank := result.differ.drawn + result.agree.drawn - result.n:
        yield (
            f"Not labelled yet: {count(blank, 'drawn row')}. The estimate holds if they were left "
            "by chance, and not for being hard or for how they sort."
        )
    yield (
        f"This is look {result.looks}. All looks share one 5% chance of a false verdict, so the "
        f"next would have a {percent(1 - alpha_of_look(result.looks + 1))} interval."
    )


def _limits(log: SettlementLog) -> Iterator[str]:
    """What this pool cannot show, however many of its rows are labelled."""
    metadata, rows = log.metadata, log.drawn.values()
    if not metadata.counts_repeats and any("is repeated" in each for each in metadata.notices):
        yield (
            "This settlement counted a repeated text once, so it is not about the traffic. Draw "
            "from the pile again: the labels given so far will be reused."
        )
    groups = {row.group for row in rows}
    needed = fewest_groups(
        log.interim_analyses[-1].alpha if log.interim_analyses else alpha_of_look(1)
    )
    if None not in groups and 0 < len(groups) < needed:
        yield (
            f"The rows are from {count(len(groups), 'group')}, and it takes {needed} to tell a "
            "change from chance. Give a pile with more."
        )


def _lines(log: SettlementLog, result: SettleResult) -> Iterator[str]:
    metadata = log.metadata
    source = shlex.quote(str(log.path.with_name(Path(metadata.settles).name or log.path.name)))
    if result.sheet:
        axis = metadata.open_primary_axis()
        yield f"Wrote {count(len(log.sheets[-1].ids), 'row')} to {result.sheet}."
        how = (
            "labels, with ; between them, or none if none applies"
            if axis.takes_several
            else "label"
        )
        yield f"Fill in the column {axis.name} with each row's {how}."
        yield f"The labels: {', '.join(axis.labels)}"
        yield f"Then: loop settle {source} --labels {shlex.quote(str(result.sheet))}"
        yield ""
    yield result.headline
    if result.verdict:
        yield f"Verdict: {result.verdict}"
    yield from result.notes
    if result.verdict == "no_detectable_change" and not result.sheet:
        if result.differ.rows_drawn < result.differ.rows:
            pile = shlex.quote(metadata.pile)
            yield f"For more rows: loop settle {source} --pile {pile} --rows N --out SHEET"
        elif result.differ.labelled == result.differ.drawn:
            yield "Every row where they differ has its label. Only a larger pile could tell more."
    yield from ("", *source_lines(metadata))
    if provenance := provenance_sentence(result.served_models, result.replies_reused):
        yield provenance
    yield from ("", *text_table(strata_table(result)))
