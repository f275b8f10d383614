"""False alarms and power of `recheck` and `rerun`, on a made-up model that samples.

python -m benchmarks.recheck [TRIALS]
"""

import os
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import loop
from benchmarks.verdicts import tolerated_rate

TRIALS, ROWS, DROP, LEAST_POWER = 200, 200, 0.10, 0.80
LABELS = ["billing", "login", "shipping", "other"]
# The shares of rows on which the model tosses a coin, and on which it is always wrong.
_UNSURE, _HARD = 0.15, 0.10


@dataclass
class SamplingModel:
    """It is right on 82.5% of rows, and tosses a coin on 15% of them each time that it is asked."""

    seed: int
    drop: float = 0
    """The share of all rows that it used to find easy, and now gets wrong."""

    def __post_init__(self) -> None:
        self._coin = random.Random(f"{self.seed} {self.drop}")

    def __call__(self, prompt: str, text: str) -> str:
        truth, place = int(text.split()[0]), random.Random(text).random()
        # Each prompt is unsure of other rows, so their answers differ.
        is_unsure = random.Random(prompt + text).random() < _UNSURE
        lost = (_HARD + self.drop) / (1 - _UNSURE)
        is_right = self._coin.random() < 0.5 if is_unsure else place >= lost
        return LABELS[(truth + (not is_right)) % len(LABELS)]


def _rows(count: int, chance: random.Random) -> list[dict[str, str]]:
    truth = chance.choices(range(len(LABELS)), k=count)
    words = (" ".join("".join(chance.choices("abcdefgh", k=8)) for _ in range(4)) for _ in truth)
    return [{"text": f"{n} {x}", "label": LABELS[n]} for n, x in zip(truth, words, strict=True)]


def _logged(folder: Path, model: SamplingModel, chance: random.Random) -> Path:
    """A run whose winner is its one edit."""
    rows = {"A": _rows(4, chance), "B": _rows(4, chance), "C": _rows(ROWS, chance)}
    path = folder / "run.jsonl"
    with loop.LogWriter(
        path, model="python:SamplingModel", start_prompt="Sort it.", rows=rows, labels=LABELS
    ) as log:
        for prompt in ("Sort it.", "Sort it well."):
            on_c = [model(prompt, row["text"]) for row in rows["C"]]
            on_b = [row["label"] if "well" in prompt else None for row in rows["B"]]
            log.add_iteration(prompt, {"B": on_b, "C": on_c})
        log.finish("done")
    return path


def _new_traffic(log: Path, chance: random.Random) -> Path:
    lines = (f"{row['text']},{row['label']}\n" for row in _rows(ROWS, chance))
    (path := log.with_name("new.csv")).write_text("".join(["text,label\n", *lines]))
    return path


Alarm = Callable[[Path, SamplingModel, random.Random], bool]
CHECKS: dict[str, Alarm] = {
    "recheck": lambda log, model, _: not loop.recheck(log, model=model).held,
    "recheck --test": lambda log, model, chance: (
        not loop.recheck(log, model=model, test=_new_traffic(log, chance)).held
    ),
    "rerun": lambda log, model, _: not loop.rerun(log, model=model).ok,
}
# The change that each is asked to catch, and whether `LEAST_POWER` is its target.
CHANGES = {"recheck": (DROP, True), "recheck --test": (DROP, False), "rerun": (0.5, True)}


def alarms(check: Alarm, drop: float, trials: int) -> float:
    raised = 0
    for trial in range(trials):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["LOOP_CACHE_DIR"] = str(Path(folder, "cache"))
            chance = random.Random(trial)
            log = _logged(Path(folder), SamplingModel(2 * trial), chance)
            raised += check(log, SamplingModel(2 * trial + 1, drop), chance)
    return raised / trials


def main() -> int:
    trials, missed = int(sys.argv[1]) if sys.argv[1:] else TRIALS, False
    most_false = tolerated_rate(trials)
    print(
        f"{trials:,} trials a figure, on {ROWS} rows. Targets: 5% false alarms ({most_false:.1%} "
        f"with chance), and {LEAST_POWER:.0%} caught where marked *"
    )
    for name, check in CHECKS.items():
        drop, has_target = CHANGES[name]
        false, caught = alarms(check, 0, trials), alarms(check, drop, trials)
        missed |= false > most_false or (has_target and caught < LEAST_POWER)
        mark = "*" if has_target else ""
        print(
            f"{name:<15} false {false:5.1%}  drop of {drop:.2f} caught {caught:6.1%}{mark}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
