"""The loop against GEPA, where one language model classifies and another writes the edits.

Logs and the proposer's replies are kept in a folder, and the classifier's in the reply cache. So a
contest that is interrupted goes on when it is started again.
"""

import hashlib
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

import loop
from benchmarks.search.gepa_peer import reflect_with_gepa
from benchmarks.search.trial import SearchTrial, answers_on, score
from loop.events import Callbacks
from loop.models.budget import CHARS_PER_TOKEN
from loop.optimize.guards import PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.command import Command
from loop.runlog.decisions import best_of
from loop.runlog.derived import truth_of
from loop.runlog.prompts import with_examples_as_text
from loop.runlog.reader import read_log
from loop.runlog.records import Iteration, units_of

EARLY, BUDGET = 300, 1200
_PROPOSER_SECONDS = 3600


class Entry(BaseModel):
    """This is a prompt that was scored on C."""

    on_b: float
    chars: int
    """This is its length with its examples."""
    examples: int
    answers: list[str | None]


class Search(BaseModel):
    """This is what one method spent and found. Neither is charged for scoring C."""

    evaluations: int
    requests: int
    proposer_tokens: int
    """These are estimated from the characters of the requests and the replies."""
    curve: list[tuple[int, float]]
    """After so many evaluations, the prompt that the method would choose had this score on B."""
    early: Entry
    final: Entry


class Outcome(BaseModel):
    labels: list[str]
    rows: dict[str, int]
    truth: list[str]
    units: list[str | int]
    """Rows of C that are copies of each other share a unit, and count as one in an interval."""
    start: Entry
    ours: Search
    gepa: Search
    gepa_with_examples: Entry


class _Leader(NamedTuple):
    evaluations: int
    version: PromptVersion


class _Proposer:
    """Each request starts the program anew, so no request learns from another."""

    def __init__(self, command: Command, folder: Path) -> None:
        self._command, self._folder = command, folder
        self._asked = Counter[str]()
        folder.mkdir(parents=True, exist_ok=True)

    def propose(self, request: str) -> str:
        self._asked[request] += 1
        name = f"{hashlib.sha256(request.encode()).hexdigest()[:16]}-{self._asked[request]}"
        if not (path := self._folder / f"{name}.reply").exists():
            reply = self._command.output(request, _PROPOSER_SECONDS, Callbacks())
            path.with_suffix(".request").write_text(request, encoding="utf-8")
            path.write_text(reply, encoding="utf-8")
        return path.read_text(encoding="utf-8")

    def spent(self) -> dict[str, int]:
        texts = [path.read_text(encoding="utf-8") for path in self._folder.iterdir()]
        tokens = round(sum(map(len, texts)) / CHARS_PER_TOKEN)
        return {"requests": len(texts) // 2, "proposer_tokens": tokens}


@dataclass(frozen=True)
class Contest:
    """This is the contest on one task."""

    trial: SearchTrial
    proposer: Command
    folder: Path
    early: int = EARLY
    budget: int = BUDGET

    def outcome(self) -> Outcome:
        plan = self._plan
        ours, theirs = (_Proposer(self.proposer, self.folder / name) for name in ("ours", "gepa"))
        own_leaders, own_spent = self._run_ours(ours)
        their_leaders, their_spent = self._run_gepa(theirs)
        examples = own_leaders[-1].version.examples
        return Outcome.model_validate(
            {
                "labels": plan.axis.labels,
                "rows": {split: len(rows) for split, rows in plan.rows.items()},
                "truth": truth_of(plan.rows["C"], plan.axis),
                "units": units_of(plan.rows["C"]),
                "start": self._entry(plan.baseline),
                "ours": self._search(own_leaders, own_spent, ours),
                "gepa": self._search(their_leaders, their_spent, theirs),
                "gepa_with_examples": self._entry(
                    their_leaders[-1].version._replace(examples=examples)
                ),
            }
        )

    @cached_property
    def _plan(self) -> RunPlan:
        return self.trial.plan()

    def _run_ours(self, proposer: _Proposer) -> tuple[list[_Leader], int]:
        """Runs with the defaults, but with no target and no plateau, since GEPA has neither."""
        trial, path, is_spent = self.trial, self.folder / "run.jsonl", threading.Event()
        scored = trial.plan(trial.settings()).rows
        each_edit = len(scored["A"]) + len(scored["B"])

        def watch(event: loop.Event | None = None) -> None:
            if event is None or event.kind == "scored":
                totals = self._totals(read_log(path).iterations)
                if totals and totals[-1] + each_edit > self.budget:
                    is_spent.set()

        hooks: dict[str, Any] = {
            "proposer": proposer.propose,
            "on_event": watch,
            "cancel": is_spent,
        }
        with suppress(loop.Cancelled):
            if not path.exists():
                edits = self.budget // each_edit - 1
                limits = {"max_iterations": edits, "plateau": edits, "target": 2, "held_out": "end"}
                hooks |= limits | {"seed": trial.seed, "token_budget": trial.token_budget}
                loop.run(trial.task, model=trial.model, out=path, **hooks)
            watch()
            if not (is_spent.is_set() or read_log(path).summary):
                loop.resume(path, **hooks)
        steps = read_log(path).iterations
        leaders = [
            _Leader(total, PromptVersion.of(steps[best_of(steps[: at + 1])]))
            for at, total in enumerate(self._totals(steps))
            if total <= self.budget
        ]
        return leaders, leaders[-1].evaluations

    def _totals(self, steps: Sequence[Iteration]) -> list[int]:
        """Returns the evaluations so far at each step. Only the baseline's count has rows of C."""
        counts = (step.row_evaluations or 0 for step in steps)
        return [*accumulate(counts, initial=-len(self._plan.rows["C"]))][1:]

    def _run_gepa(self, proposer: _Proposer) -> tuple[list[_Leader], int]:
        """GEPA chooses by its own score, and may finish the round in which its budget ends."""
        found, spent = reflect_with_gepa(self.trial, self.budget, proposer.propose)
        best = (max(found[: at + 1], key=lambda each: each.score) for at in range(len(found)))
        return [
            _Leader(last.evaluations, PromptVersion(leader.prompt))
            for last, leader in zip(found, best, strict=True)
        ], spent

    def _search(self, leaders: Sequence[_Leader], spent: int, proposer: _Proposer) -> Search:
        in_time = [leaders[0], *(each for each in leaders if each.evaluations <= self.early)]
        return Search(
            evaluations=spent,
            curve=[(each.evaluations, self._on_b(each.version)) for each in leaders],
            early=self._entry(in_time[-1].version),
            final=self._entry(leaders[-1].version),
            **proposer.spent(),
        )

    def _on_b(self, version: PromptVersion) -> float:
        with self.trial.session() as session:
            return score(self._plan, session, self._plan.predictor(*version), "B")

    def _entry(self, version: PromptVersion) -> Entry:
        plan, predictor = self._plan, self._plan.predictor(*version)
        with self.trial.session() as session:
            answers = answers_on(plan, session, predictor, "C")
        text = with_examples_as_text(plan.metadata, version.prompt, predictor.examples)
        fields = {"on_b": self._on_b(version), "chars": len(text), "answers": answers}
        return Entry.model_validate(fields | {"examples": len(version.examples)})
