"""The one place where the page reads scores, labels and whether an answer is right."""

from dataclasses import dataclass
from functools import cached_property

from loop.analysis.answers import AnswerSheet, answer_sheets
from loop.metrics.f1_change import macro_f1_change
from loop.metrics.intervals import PairedChange
from loop.runlog.reader import RunLog
from loop.runlog.records import Split


@dataclass(frozen=True)
class Scores:
    log: RunLog

    @cached_property
    def sheets(self) -> dict[Split, AnswerSheet]:
        """Empty for a log without answers by row."""
        return answer_sheets(self.log)

    @property
    def name(self) -> str:
        return "macro-F1"

    def at(self, iteration: int, split: Split) -> float | None:
        """`None` where the split was not scored."""
        score = self.log.iterations[iteration].scores.get(split)
        return score.macro_f1 if score else None

    def series(self, split: Split) -> list[float | None]:
        return [self.at(step.iteration, split) for step in self.log.iterations]

    def delta(self, before: int, after: int, split: Split) -> float | None:
        old, new = self.at(before, split), self.at(after, split)
        return None if old is None or new is None else round(new - old, 12)

    def change(self, before: int, after: int, split: Split) -> PairedChange | None:
        """With its interval. `None` where the log cannot support one."""
        if not self.sheets or self.log.is_mock or self.delta(before, after, split) is None:
            return None
        sheet = self.sheets[split]
        return macro_f1_change(sheet.truth, sheet.answers[before], sheet.answers[after], 0)

    def guardrails(self) -> dict[str, list[float | None]]:
        """Each guardrail axis's score on C, by iteration."""
        steps = self.log.iterations
        axes = dict.fromkeys(axis for step in steps for axis in step.guardrails)
        return {
            axis: [s.guardrails[axis].macro_f1 if axis in s.guardrails else None for s in steps]
            for axis in axes
        }

    def rights(self, iteration: int, split: Split) -> list[bool] | None:
        """For each row, whether its answer is right. `None` where the split was not scored."""
        sheet = self.sheets[split]
        return [a == b for a, b in zip(sheet.truth, sheet.answers[iteration], strict=True)]

    def labels(self, split: Split) -> list[str]:
        """Each row's label, in words."""
        return list(self.sheets[split].truth)

    def answers(self, iteration: int, split: Split) -> list[str] | None:
        """Each row's answer, in words."""
        return [answer or "nothing" for answer in self.sheets[split].answers[iteration]]
