"""Logs of any size for benchmarks and tests. Rows and answers are random; the rules are real."""

import random
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from loop.runlog.decisions import done_signal, next_parent
from loop.runlog.derived import build_iteration, build_summary, split_hash
from loop.runlog.records import (
    AnyRecord,
    AxisAnswers,
    Failure,
    Iteration,
    Rejection,
    Row,
    RunMetadata,
    Split,
)
from loop.runlog.setup import AxisSettings, Usage

_SHARES: dict[Split, float] = {"A": 0.5, "B": 0.2, "C": 0.3}
_TONES = ["calm", "urgent"]
_FROZEN = "Tone rules:\n- calm: no deadline\n- urgent: a deadline is named"


class MadeUpRun:
    """Each edit fixes `gain` of the parent's wrong answers and spoils `loss` of its right ones."""

    def __init__(self, rows: int = 120, labels: int = 4, edits: int = 3, seed: int = 0) -> None:
        self.gain, self.loss = 0.3, 0.03
        self._random = draw = random.Random(seed)
        syllables = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
        self._words = ["".join(draw.choices(syllables, k=draw.randint(1, 4))) for _ in range(9000)]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))
        self._labels = [f"topic_{number:02}" for number in range(labels)]
        self._rows = {s: self._split(s, round(rows * share)) for s, share in _SHARES.items()}
        definitions = "\n".join(f"- {label}: {self.prose(50)}" for label in self._labels)
        self.metadata = RunMetadata(
            model="made-up",
            task="made-up",
            timestamp=f"2026-01-01T00:00:{seed % 60:02}+00:00",
            seed=seed,
            policy="best",
            iteration_cap=edits,
            start_prompt=f"Name the topic.\n\n{definitions}\n\n{_FROZEN}\n\nAnswer in JSON.\n",
            axes={
                "topic": AxisSettings(role="primary", labels=self._labels),
                "tone": AxisSettings(role="guardrail", labels=_TONES, frozen_block="Tone rules:"),
            },
            rows=self._rows,
            split_hashes={split: split_hash(rows) for split, rows in self._rows.items()},
        )

    def prose(self, words: int) -> str:
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=words))

    def write(self, path: Path) -> Path:
        steps: list[Iteration] = []
        while not steps or not steps[-1].done_signal:
            steps.append(self._iteration(steps))
        summary = build_summary(steps, steps[-1].done_signal)
        records: list[AnyRecord] = [self.metadata, *steps, summary]
        path.write_bytes(b"".join(r.model_dump_json().encode() + b"\n" for r in records))
        return path

    def _split(self, split: Split, size: int) -> list[Row]:
        return [
            Row(
                id=f"{split.lower()}{index}",
                text=self.prose(self._random.randint(40, 90)),
                labels={
                    "topic": self._labels[index % len(self._labels)],
                    "tone": _TONES[index % 2],
                },
            )
            for index in range(size)
        ]

    def _iteration(self, steps: Sequence[Iteration]) -> Iteration:
        metadata = self.metadata
        parent = steps[next_parent(metadata, steps)] if steps else None
        step = build_iteration(
            metadata,
            len(steps),
            parent,
            self._edited(parent.prompt) if parent else metadata.start_prompt,
            {split: self._answers(split, parent) for split in self._rows},
            usage=Usage(calls=1, input_tokens=1000),
            tokens_spent=1000 * (len(steps) + 1),
            cost=0.25,
            seconds=2.0,
            **(self._proposal(parent) if parent else {}),
        )
        signal = done_signal(metadata, [*steps, step], metadata)
        return step.model_copy(update={"done_signal": signal})

    def _edited(self, prompt: str) -> str:
        for label in self._random.sample(self._labels, 2):
            prompt = prompt.replace(f"- {label}: ", f"- {label}: {self.prose(4)}; ")
        return prompt

    def _answers(self, split: Split, parent: Iteration | None) -> AxisAnswers:
        answers: AxisAnswers = {}
        for name, axis in self.metadata.axes.items():
            answers[name] = []
            for index, row in enumerate(self._rows[split]):
                label = row.labels[name]
                old = (
                    parent.predictions[split][name][index]
                    if parent and parent.predictions
                    else label
                )
                chance = self.gain if old != label else self.loss if parent else 0.5
                new = label if old != label else self._random.choice(axis.labels)
                answers[name].append(new if self._random.random() < chance else old)
        return answers

    def _proposal(self, parent: Iteration) -> dict[str, object]:
        assert parent.predictions
        failures = [
            Failure(id=row.id, text_snippet=row.text, true_label=label, predicted_label=answer)
            for row, answer in zip(self._rows["A"], parent.predictions["A"]["topic"], strict=True)
            if answer != (label := row.labels["topic"])
        ]
        read = self._random.sample(failures, min(15, len(failures)))
        request = "\n".join([parent.prompt, *(failure.text_snippet or "" for failure in read)])
        loser = Rejection(
            reason="lost on A",
            stage="race",
            prompt=self._edited(parent.prompt),
            proposer_request=f"{request}\nTry another way.",
        )
        return {
            "failures_read": read,
            "proposer_request": request,
            "agent_rationale": self.prose(40),
            "edit_summary": self.prose(8),
            "rejected_proposals": [loser],
        }
