"""This module holds a trim's decisions, and says what they show about each part of a prompt.

The decisions are pure functions of the log's answers on B, so `trim`, `verify`, the report and the
page all ask here. Each iteration after the first is a trial without one more group of parts. The
last one cuts nothing more, and scores the trimmed classifier on every split.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, Literal

from loop.metrics.objectives import round_score
from loop.reports.answers import Interval, answer_sheets
from loop.reports.calibration import confidences, floor_promises
from loop.runlog.derived import role_scores
from loop.runlog.prompts import prompt_length
from loop.runlog.reader import RunLog
from loop.runlog.records import Budgets, Cut, Fixed, Iteration, RunMetadata, RunSummary
from loop.text import count, dollars, listing, one_line, signed, span, text_table

DONE_SIGNAL = "trimmed"
CAVEAT = (
    "An effect is the change on B when a part went. A part that was tried only in a group has the "
    "group's effect. A cut shows that B could do without a part, and not that every row can."
)
_WHY_FIXED: dict[Fixed, str] = {
    "frozen": "a frozen block",
    "placeholder": "a placeholder",
    "labels": "the list of labels",
    "format": "the reply's format",
    "markup": "markup that others depend on",
    "unmeasured": "about a label that B lacks",
}
_OBJECTIVE = "the objective"
_DRAWS = 999

Group = tuple[int, ...]


def loss_of(metadata: RunMetadata, untrimmed: Iteration, step: Iteration) -> str | None:
    """Names what a trial lost on B beyond the margin, or returns `None` if its cut can stay."""
    before, after = (_measures(metadata, untrimmed, each) for each in (untrimmed, step))
    margin = metadata.margin or 0
    for name, (value, is_exact) in before.items():
        if round_score(value - after.get(name, (0, True))[0]) > (0 if is_exact else margin):
            return name
    return None


def _measures(
    metadata: RunMetadata, untrimmed: Iteration, step: Iteration
) -> dict[str, tuple[float, bool]]:
    """Returns all that a cut must keep on B, by name, and whether it has no margin."""
    on_b, objective = step.scores["B"], metadata.open_objective()
    answers, original = ((each.predictions or {})["B"] for each in (step, untrimmed))
    measures = {_OBJECTIVE: (on_b.objective, False)}
    if objective.label:  # One label's recall is perfect for a prompt that gives no other label.
        measures["macro-F1"] = on_b.macro_f1, False
    measures["a floor"] = -on_b.floor_shortfall, True
    measures["a promised floor"] = sum(x.promised for x in floor_promises(metadata, step)), True
    others = on_b.tracked | role_scores("guardrail", metadata, metadata.scored_rows["B"], answers)
    for axis in sorted(answers.keys() & original.keys() - {metadata.primary_axis}):
        # An axis that has no labels on B can only be held to the answers that it gave before.
        same = sum(x == y for x, y in zip(answers[axis], original[axis], strict=True))
        value = others[axis].macro_f1 if axis in others else same / len(answers[axis])
        measures[f"the axis {axis}"] = value, False
    least = step.calibration.min_confidence if step.calibration else None
    if least is not None and "B" in step.probabilities:
        sure = [confidence >= least for confidence, _ in confidences(metadata, step, "B")]
        measures["the share of rows answered"] = sum(sure) / len(sure), False
    return measures


@dataclass(frozen=True)
class Decision:
    """B compared two iterations that differ in just this group, and the group was cut or not."""

    group: Group
    with_it: int
    without_it: int
    is_cut: bool


class Bisection:
    """Follows a trim through its iterations, to the group that it must try next.

    It starts with all the parts that may go. A group that B cannot spare is halved, and the longest
    group is tried first, so a trim that stops early has made its largest savings.
    """

    def __init__(self, metadata: RunMetadata, steps: Sequence[Iteration]) -> None:
        assert metadata.trims
        self._parts = parts = metadata.trims.parts
        self.cut: frozenset[int] = frozenset()
        self.best = 0
        self.decisions: list[Decision] = []
        self.trials = 0
        self._failed: dict[frozenset[int], int] = {}
        self._instructions = {at for at, part in enumerate(parts) if part.example is None}
        self._breaks = [
            3 if bool(one.example) != bool(other.example) else other.breaks
            for one, other in pairwise(parts)
        ]
        free = tuple(at for at, part in enumerate(parts) if not part.fixed)
        self._waiting = [free] if free else []
        self._advance()
        for step in steps[1:]:
            self.record(step)

    @property
    def next_group(self) -> Group:
        """Returns the group to try, which is empty once every part has been decided."""
        return self._waiting[-1] if self._waiting else ()

    def record(self, step: Iteration) -> None:
        if step.cut and step.cut.parts and self._waiting:
            group, self.trials = self._waiting.pop(), self.trials + 1
            self.decisions.append(Decision(group, self.best, step.iteration, step.cut.accepted))
            if step.cut.accepted:
                self.cut = self.cut.union(group)
            else:
                self._failed[self.cut.union(group)] = step.iteration
                self._halve(group)
        if step.cut and step.cut.accepted:
            self.best = step.iteration
        self._advance()

    def _advance(self) -> None:
        """Settles each group whose trial would tell nothing new, until one needs a trial."""
        while self._waiting:
            self._waiting.sort(key=self._priority)
            group = self._waiting[-1]
            without = self.cut.union(group)
            if without in self._failed:  # Its other half went, so this very prompt has been tried.
                self.decisions.append(Decision(group, self.best, self._failed[without], False))
            elif not (self._instructions and self._instructions <= without) and (
                len(group) == 1 or not any(failed <= without for failed in self._failed)
            ):
                return
            self._halve(self._waiting.pop())

    def _priority(self, group: Group) -> tuple[int, int]:
        return sum(self._parts[at].end - self._parts[at].start for at in group), -group[0]

    def _halve(self, group: Group) -> None:
        """Splits a group near its middle, at the end of a paragraph or a line if there is one."""
        if (size := len(group)) > 1:

            def merit(at: int) -> tuple[int, int]:
                return max(self._breaks[group[at - 1] : group[at]]), -abs(size - 2 * at)

            at = max(range(max(1, size // 3), size - max(1, size // 3) + 1), key=merit)
            self._waiting += group[:at], group[at:]


def trim_checks(
    metadata: RunMetadata, history: Sequence[Iteration], budgets: Budgets
) -> Iterator[tuple[str, bool, str]]:
    """Yields for `verify` a field of the last iteration, whether it holds, and what is wrong."""
    step, search = history[-1], Bisection(metadata, history[:-1])
    cut = cut_of(step)
    yield "cut.chars", cut.chars == prompt_length(metadata, step), "is not the length of the prompt"
    if cut.parts:
        is_next = step.iteration > 0 and tuple(cut.parts) == search.next_group
        yield "cut.parts", is_next, "are not the group that was to be tried next"
        has_room = budgets.iteration_cap is None or search.trials < budgets.iteration_cap
        yield "cut.parts", has_room, "are a trial past the limit"
        yield "scores.C", "C" not in step.scores, "was to be scored only at the end"
    if step.iteration:
        yield "parent", step.parent == search.best, "is not the last trial whose cut stayed"
    is_accepted = not (cut.parts and loss_of(metadata, history[0], step))
    yield "cut.accepted", cut.accepted == is_accepted, "does not follow from the answers on B"
    gone = search.cut.union(cut.parts)
    yield "prompt", _lacks_only(metadata, step.prompt, gone), "is not the prompt less the cut parts"
    parts = metadata.trims.parts if metadata.trims else []
    examples = [part.example for at, part in enumerate(parts) if part.example and at not in gone]
    yield "examples", step.examples == examples, "are not the examples less the cut ones"


def _lacks_only(metadata: RunMetadata, prompt: str, gone: frozenset[int]) -> bool:
    """Says whether a prompt has every part that stays, none that was cut, and nothing new."""
    start, parts = metadata.start_prompt, metadata.trims.parts if metadata.trims else []
    allowed, taken, found = "", 0, 0
    for at, part in enumerate(parts):
        if part.example is None and at in gone:
            allowed, taken = allowed + start[taken : part.start], part.end
        elif part.example is None:
            text = re.sub(r"^\s*\d+", "", start[part.start : part.end])
            if (found := prompt.find(text, found)) < 0:
                return False
            found += len(text)
    # A list is numbered anew, so only the parts themselves are held to their digits.
    remaining = iter(allowed + start[taken:])
    return all(character.isdigit() or character in remaining for character in prompt)


def stop_follows(
    metadata: RunMetadata, history: Sequence[Iteration], summary: RunSummary, budgets: Budgets
) -> bool:
    """Says whether a trim's reason to stop follows from its trials and its budgets."""
    search = Bisection(metadata, history)
    if not search.next_group:
        return summary.done_signal == DONE_SIGNAL
    spent, budget = {
        "budget_iterations": (search.trials + 1, budgets.iteration_cap),
        "budget_tokens": (summary.total_tokens_spent, budgets.token_budget),
        "budget_cost": (summary.total_cost, budgets.cost_budget),
    }.get(summary.done_signal, (None, None))
    return budget is not None and (spent or 0) + (summary.shortfall or 0) > budget


def cut_of(step: Iteration) -> Cut:
    assert step.cut, "the reader lets no iteration of a trim be without one"
    return step.cut


@dataclass(frozen=True)
class PartResult:
    """This is one clause or example of the untrimmed classifier, and what became of it."""

    text: str
    kind: Literal["clause", "example"]
    kept: bool
    effect: float | None = None
    """This is the change in the objective on B when it went, or `None` if it never did."""
    interval: Interval | None = None
    group_size: int | None = None
    """It went with this many parts in all. With more than 1, the effect is the whole group's."""
    iteration: int | None = None
    """This trial measured the effect."""
    lost_on: str | None = None
    """It was kept since that trial, against the untrimmed classifier, lost too much of this."""
    fixed: Fixed | None = None
    """It was never tried, for this reason."""
    id: str | None = None
    """An example is this row of A."""

    @property
    def outcome(self) -> str:
        """Says what became of it, and claims no more than its trial showed."""
        if not (self.group_size and self.interval):
            return f"never cut: {_WHY_FIXED[self.fixed]}" if self.fixed else "kept, and not tried"
        how = "alone" if self.group_size == 1 else f"in a group of {self.group_size:,}"
        if not self.kept:
            return f"cut {how}"
        cause = f", for {self.lost_on}" if self.lost_on != _OBJECTIVE else ""
        noise = ", within noise" if self.interval[1] >= 0 and not cause else ""
        return f"kept{cause}; tried {how}{noise}"


def part_results(log: RunLog) -> list[PartResult]:
    """Gives each part the effect of the smallest group in which B decided on it."""
    metadata, steps = log.metadata, log.iterations
    assert metadata.trims
    on_b, decisions = answer_sheets(log)["B"], Bisection(metadata, steps).decisions
    latest = {at: decision for decision in decisions for at in decision.group}

    @cache
    def measured(decision: Decision) -> dict[str, Any]:
        change = on_b.change(decision.with_it, decision.without_it, _DRAWS)
        return {
            "kept": not decision.is_cut,
            "effect": change.delta,
            "interval": (change.low, change.high),
            "group_size": len(decision.group),
            "iteration": decision.without_it,
            "lost_on": loss_of(metadata, steps[0], steps[decision.without_it]),
        }

    results = []
    for at, part in enumerate(metadata.trims.parts):
        result = PartResult(metadata.start_prompt[part.start : part.end], "clause", True)
        if part.example:
            text = metadata.rows_of_a([part.example])[0].text
            result = PartResult(text, "example", True, id=part.example)
        found = measured(latest[at]) if at in latest else {"fixed": part.fixed}
        results.append(replace(result, **found))
    return results


@dataclass(frozen=True)
class Savings:
    """This is how much less the trimmed classifier reads, and costs."""

    chars_before: int
    chars_after: int
    tokens_saved_per_1000: int
    """A thousand rows take this many fewer tokens."""
    dollars_saved_per_1000: float | None
    """This is `None` if the model's price is unknown."""
    tokens_are_estimated: bool
    """The model bills no tokens, so they are taken to be four characters each."""
    sentence: str

    @property
    def share(self) -> float:
        return 1 - self.chars_after / max(1, self.chars_before)


def savings_of(log: RunLog) -> Savings:
    """Compares the two classifiers' bills on C, or their lengths where there is no bill."""
    before, after = (cut_of(log.iterations[at]) for at in (0, log.best))
    calls = 2 if log.metadata.swap else 1
    tokens, cost, of_all = 1000 * calls * (before.chars - after.chars) // 4, None, ""
    is_billed = False
    if before.tokens_per_row and after.tokens_per_row is not None:
        is_billed, tokens = True, round(1000 * (before.tokens_per_row - after.tokens_per_row))
        of_all = f" ({1 - after.tokens_per_row / before.tokens_per_row:.0%} of all that they take)"
    if before.cost_per_thousand is not None and after.cost_per_thousand is not None:
        cost = round_score(before.cost_per_thousand - after.cost_per_thousand)
    saved = f"{tokens:,} tokens{of_all}" if is_billed else f"about {tokens:,} tokens"
    if cost is not None and before.cost_per_thousand:
        saved += f" and {dollars(cost)}" if cost >= 0 else f", but cost {dollars(-cost)} more"
    how = "as billed on C" if is_billed else "at four characters a token"
    price = ". The price is unknown" if cost is None and is_billed else ""
    sentence = (
        f"The prompt went from {before.chars:,} to {after.chars:,} characters. A thousand rows "
        f"save {saved}, {how}{price}."
    )
    return Savings(before.chars, after.chars, tokens, cost, not is_billed, sentence)


def trim_notes(log: RunLog) -> list[str]:
    if not (log.metadata.trims and log.iterations):
        return []
    parts, search = log.metadata.trims.parts, Bisection(log.metadata, log.iterations)
    fixed = sum(bool(part.fixed) for part in parts)
    tally = (
        f"Of {count(len(parts), 'part')}, {len(search.cut):,} went in "
        f"{count(search.trials, 'trial')} on B, and {fixed:,} may never be cut."
    )
    notes = [savings_of(log).sentence if log.best else None, tally, _other_causes(log)]
    return [*filter(None, notes)]


def _other_causes(log: RunLog) -> str | None:
    """Says how often a cut was put back although the objective could spare it."""
    trials = (step for step in log.iterations if cut_of(step).parts)
    causes = Counter(loss_of(log.metadata, log.iterations[0], step) for step in trials)
    others = [f"{n:,} for {x}" for x, n in causes.most_common() if x and x != _OBJECTIVE]
    if not others:
        return None
    return f"Some cuts were put back although the objective held: {listing(others)}."


def why_the_trim_stopped(log: RunLog) -> str | None:
    """Says why a trim stopped, unless that was a budget of tokens or dollars, as for any run."""
    trials = count(Bisection(log.metadata, log.iterations).trials, "trial")
    return {
        DONE_SIGNAL: f"Every part was decided, in {trials}.",
        "budget_iterations": f"It reached its limit of {trials}, with small groups still untried.",
    }.get(log.summary.done_signal if log.summary else "")


def part_lines(log: RunLog) -> Iterator[str]:
    """Yields a table of the parts for the terminal."""
    rows = [["", "part", "effect on B", "95% interval", ""]]
    for part in part_results(log):
        effect = ["", ""] if part.interval is None else [signed(part.effect), span(part.interval)]
        text = f"(example) {part.text}" if part.id else part.text
        rows.append(["kept" if part.kept else "cut", one_line(text, 44), *effect, part.outcome])
    yield from text_table(rows)
    yield CAVEAT
