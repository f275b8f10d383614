"""The loop against GEPA where one language model classifies and another writes the edits.

Logs and the proposer's replies are kept in a folder, and the classifier's in the reply cache. So a
comparison that is interrupted goes on when it is started again.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import loop
from benchmarks.search.gepa_peer import reflect_with_gepa
from benchmarks.search.trial import SearchTrial, score
from loop.events import Callbacks
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.command import Command
from loop.optimize.runner import Start, open_run
from loop.runlog.decisions import best_of
from loop.runlog.reader import read_log
from loop.runlog.records import Iteration

_PROPOSER_SECONDS = 3600


class Outcome(NamedTuple):
    """Gains over the start prompt without calibration. Settings are chosen by `on_b` alone."""

    on_b: float
    on_c_at_quarter: float
    on_c: float


@dataclass(frozen=True)
class Contest:
    """One task and one seed. Neither method is charged for scoring C."""

    trial: SearchTrial
    proposer: Command
    passes: int
    """The budget is as many row evaluations as this many passes over all of A and B."""
    folder: Path

    @cached_property
    def _plan(self) -> RunPlan:
        return self.trial.plan()

    @property
    def budget(self) -> int:
        rows = self._plan.metadata.rows or {}
        return self.passes * (len(rows["A"]) + len(rows["B"]))

    def outcomes(self) -> Iterator[tuple[str, Outcome]]:
        yield "loop-replay", self._ours("defaults")
        yield "loop-replay, calibrated", self._ours("calibrated", calibrate=True)
        found = reflect_with_gepa(self.trial, self.budget, self._proposer_for("gepa"))
        winners = [_best_within(found, limit) for limit in (self.budget / 4, self.budget)]
        early, late = (read_log(self._calibrated(prompt)) for prompt in winners)
        yield "GEPA", self._outcome(early.iterations[0], late.iterations[0])
        yield "GEPA, calibrated", self._outcome(*(x.iterations[x.best] for x in (early, late)))

    def _ours(self, name: str, **settings: Any) -> Outcome:
        trial, path, propose = self.trial, self.folder / f"{name}.jsonl", self._proposer_for(name)
        if not path.exists():
            # No stop rule ends a run early, as none does for GEPA. No edit costs over a pass.
            limits = {"max_iterations": self.passes - 1, "plateau": self.passes, "target": 2}
            settings |= limits | {"seed": trial.seed, "held_out": "end", "candidates": 1}
            settings |= {"token_budget": trial.token_budget}
            loop.run(trial.task, model=trial.model, proposer=propose, out=path, **settings)
        elif not read_log(path).summary:
            loop.resume(path, proposer=propose)
        steps = read_log(path).iterations
        # Only the baseline's own count holds rows of C.
        counts = (step.row_evaluations or 0 for step in steps)
        spent = [*accumulate(counts, initial=-len(self._plan.rows["C"]))][2:]
        early, late = (
            steps[best_of(steps[: 1 + sum(total <= limit for total in spent)])]
            for limit in (self.budget / 4, self.budget)
        )
        return self._outcome(early, late)

    def _calibrated(self, prompt: str) -> Path:
        """The log of `loop calibrate` for this prompt, which has it without and with the fit."""
        scored = self.folder / f"gepa-{_digest(prompt)}.jsonl"
        path = scored.with_suffix(".calibrated.jsonl")
        if not path.exists():
            trial = self.trial
            settings = trial.settings(max_iterations=0, sample=self.budget)
            plan = trial.plan(settings)
            plan = replace(plan, metadata=plan.metadata.model_copy(update={"start_prompt": prompt}))
            scored.unlink(missing_ok=True)
            open_run(scored, plan, settings, Callbacks(), Start())
            loop.calibrate(scored, out=path)
        return path

    def _outcome(self, early: Iteration, late: Iteration) -> Outcome:
        plan = self._plan
        start = plan.predictor(plan.metadata.start_prompt)
        with self.trial.session() as session:
            before_b, before_c = score(plan, session, start, "B"), score(plan, session, start, "C")
            at_quarter, at_end = (
                score(plan, session, plan.predictor(x.prompt, x.examples, x.calibration), "C")
                for x in (early, late)
            )
        on_b = late.scores["B"].objective - before_b
        return Outcome(on_b, at_quarter - before_c, at_end - before_c)

    def _proposer_for(self, run: str) -> Callable[[str], str]:
        """Each request starts the program anew, so no run learns from another."""
        folder, asked = self.folder / "replies" / run, Counter[str]()
        folder.mkdir(parents=True, exist_ok=True)

        def propose(request: str) -> str:
            asked[request] += 1
            path = folder / f"{_digest(request)}-{asked[request]}.txt"
            if not path.exists():
                reply = self.proposer.output(request, _PROPOSER_SECONDS, Callbacks())
                path.write_text(reply, encoding="utf-8")
            return path.read_text(encoding="utf-8")

        return propose


def _best_within(found: list[tuple[int, float, str]], budget: float) -> str:
    """By GEPA's own score on B. The start prompt costs nothing to keep."""
    within = [found[0], *(each for each in found if each[0] <= budget)]
    return max(within, key=lambda each: each[1])[2]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
