"""Analyses, verifies and describes the log of a settlement, for `loop settle` and `loop report`."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from loop.comparisons.decision import (
    Decision,
    headline,
    percent,
    shared_notes,
    source_lines,
    void_if_unverified,
)
from loop.comparisons.versus_result import conclude
from loop.metrics.counts import Value
from loop.metrics.influence import Answered
from loop.metrics.stratified import (
    STRATA,
    AnsweredPool,
    Drawn,
    Method,
    alpha_of_look,
    fewest_groups,
)
from loop.reports.names import variant_names
from loop.reports.verification import Expectation, Verification, first_mismatch, holds
from loop.reports.wording import provenance_sentence
from loop.runlog.comparisons import InterimAnalysis, SettlementMetadata, Sheet
from loop.runlog.reader import SettlementLog
from loop.text import count, text_table

# Slopes are taken numerically, so their last digits depend on the processor.
_TOLERANCE = 1e-6
# With fewer groups, their number limits an interval more than the number of labels does.
_FEW_GROUPS = 30


@dataclass(frozen=True)
class Stratum:
    """The rows of the pool where the two variants differ, or where they agree."""

    rows: int
    drawn: int
    labelled: int
    a_right: int
    b_right: int
    judge_agreed: int | None
    """The labelled rows on which the judge agrees with the person, or `None` without a judge."""
    rows_drawn: int
    """The drawn texts, counting every repeat of them."""


def answered_pool(metadata: SettlementMetadata, method: Method = "bootstrap") -> AnsweredPool:
    patterns = [Answered(p.a, p.b, p.judge, p.rows) for p in metadata.patterns]
    return AnsweredPool(metadata.open_objective(), patterns, metadata.usual_labels, method)


class Settlement:
    """The statistics of a settlement's log."""

    def __init__(self, log: SettlementLog) -> None:
        self._log = log
        self._metadata = log.metadata

    @cached_property
    def pool(self) -> AnsweredPool:
        return answered_pool(self._metadata)

    def interim_analysis(
        self,
        labels: Mapping[str, Value],
        earlier_looks: int,
        timestamp: str,
        *,
        drawn: Collection[str] | None = None,
        method: Method = "bootstrap",
    ) -> InterimAnalysis:
        """Analyse these labels. `drawn` are the ids that had been drawn by then."""
        rows = [
            Drawn(row.pattern, labels.get(name), row.group, row.repeats, row.copies)
            for name, row in sorted(self._log.drawn.items())
            if drawn is None or name in drawn
        ]
        alpha = alpha_of_look(earlier_looks + 1)
        pool = self.pool if method == "bootstrap" else answered_pool(self._metadata, method)
        estimate = pool.estimate(rows, alpha)
        is_unseen = self._metadata.tuned_on.is_complete or method != "bootstrap"
        return InterimAnalysis(
            **dict(conclude(estimate.change, self._metadata.margin, len(labels), is_unseen)),
            timestamp=timestamp,
            labels=dict(labels),
            earlier_looks=earlier_looks,
            alpha=alpha,
            bootstraps=method == "bootstrap",
            flips_groups=method != "linear",
            judge_weight=estimate.judge_weight if self._metadata.judge else None,
        )

    def taken(self) -> list[int]:
        """Count the rows of each stratum that are in a sheet."""
        strata = Counter(self.pool.strata[row.pattern] for row in self._log.drawn.values())
        return [strata[stratum] for stratum in STRATA]

    def stratum(self, *, differ: bool) -> Stratum:
        labels = self._log.labels
        is_inside = self.pool.differs == differ
        patterns = self._metadata.patterns
        drawn = [row for row in self._log.drawn.values() if is_inside[row.pattern]]
        seen = [(labels[row.id], patterns[row.pattern]) for row in drawn if row.id in labels]
        judge_agreed = sum(truth == given.judge for truth, given in seen)
        return Stratum(
            rows=sum(p.rows for p, inside in zip(patterns, is_inside, strict=True) if inside),
            drawn=len(drawn),
            labelled=len(seen),
            a_right=sum(truth == given.a for truth, given in seen),
            b_right=sum(truth == given.b for truth, given in seen),
            judge_agreed=judge_agreed if self._metadata.judge else None,
            rows_drawn=sum(row.repeats for row in drawn),
        )

    def verify(self) -> Verification:
        checked = ["the sheets against the pile's counts"]
        if self._log.interim_analyses:
            checked += ["each look's share of the 5%", "its interval", "its verdict"]
        return Verification(first_mismatch(self._expectations(), _TOLERANCE), checked, [])

    def _expectations(self) -> Iterator[tuple[int, Expectation]]:
        axis, patterns = self._metadata.open_primary_axis(), self._metadata.patterns
        given = (answer for p in patterns for answer in (p.a, p.b, p.judge) if answer is not None)
        yield 1, holds("patterns", all(map(axis.holds, given)), "hold an answer outside the labels")
        drawn, ids, looks = Counter[int](), set[str](), 0
        for line, record in self._log.records.items():
            if isinstance(record, Sheet):
                for row in record.rows:
                    drawn[row.pattern] += row.repeats
                    ids.add(row.id)
                fits = all(size <= patterns[at].rows for at, size in drawn.items())
                yield line, holds("rows", fits, "are more than the pile has with these answers")
            elif isinstance(record, InterimAnalysis):
                are_known = all(map(axis.holds, record.labels.values()))
                yield line, holds("labels", are_known, "hold one that the axis lacks")
                is_counted = record.earlier_looks >= looks
                yield line, holds("earlier_looks", is_counted, "leaves out a look of this log")
                looks = record.earlier_looks + 1
                older: Method = "flipped" if record.flips_groups else "linear"
                expected = self.interim_analysis(
                    record.labels,
                    looks - 1,
                    record.timestamp,
                    drawn=ids,
                    method="bootstrap" if record.bootstraps else older,
                )
                for field, value in expected:
                    yield line, Expectation(field, getattr(record, field), value)


@dataclass(frozen=True)
class JudgeResult:
    """How a judge did. Its labels are model-labelled, and give no verdict alone."""

    model: str
    agreed: int
    """The labelled rows on which it agrees with the person."""
    agreement: float | None
    weight: float | None
    """From 0 to 1: how far the estimate relies on it."""


@dataclass(frozen=True, kw_only=True)
class SettleResult(Decision):
    confidence: float | None = None
    """The interval's level. It is above 0.95, so that all looks together keep to 5%."""
    looks: int = 0
    pile_rows: int
    differ: Stratum
    agree: Stratum
    judge: JudgeResult | None
    sheet: Path | None = None
    """The sheet that was just written."""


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
    result = void_if_unverified(
        replace(result, notes=[*result.notes, *_notes(result), *_limits(log)]), metadata
    )
    return replace(result, text="\n".join(_lines(log, result)))


def strata_table(result: SettleResult) -> list[list[str]]:
    """Return a header, and a row each for where the two variants differ and where they agree."""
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
    """Say what this pool cannot show, however many of its rows are labelled."""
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
    elif None not in groups and 0 < len(groups) < _FEW_GROUPS:
        yield (
            f"The rows are from {count(len(groups), 'group')}, so the interval is wide enough for "
            "a kind of group that the pile lacks. A pile with more groups would narrow it."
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
            # The log has only the pile's name, which may be of a file in another folder.
            pile = shlex.quote(metadata.pile) if Path(metadata.pile).is_file() else "PILE"
            yield f"For more rows: loop settle {source} --pile {pile} --rows N --out SHEET"
        elif result.differ.labelled == result.differ.drawn:
            yield "Every row where they differ has its label. Only a larger pile could tell more."
    yield from ("", *source_lines(metadata))
    if provenance := provenance_sentence(result.served_models, result.replies_reused):
        yield provenance
    yield from ("", *text_table(strata_table(result)))
