"""Measures how `loop trim`'s calls grow with a prompt's parts, and how often it cuts a useful one.

The classifier is scripted, so it is known which clauses matter: without one, a set share of the
rows goes wrong. With noise, each prompt also gets a different 2% of the rows wrong.
"""

import argparse
import os
import random
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from loop.optimize.trimming import trim
from loop.runlog.writer import LogWriter
from loop.text import text_table

LABELS = ("north", "south", "east")
ROWS = {"A": 30, "B": 90, "C": 90}
USEFUL = 3


def _chance(*keys: object) -> float:
    return random.Random(zlib.crc32(repr(keys).encode())).random()


@dataclass
class Scripted:
    useful: list[str]
    share: float
    """Each useful clause puts this share of the rows right."""
    noise: float
    calls: int = 0

    def answer(self, prompt: str, text: str) -> str:
        self.calls += 1
        truth, place = text.split()[0], int(_chance(text) / self.share)
        is_lost = place < len(self.useful) and self.useful[place] not in prompt
        is_unlucky = self.noise and _chance(prompt, text) < self.noise
        return LABELS[LABELS.index(truth) - 1] if is_lost or is_unlucky else truth


def one_trim(parts: int, share: float, noise: float, seed: int, folder: Path) -> list[float]:
    """Returns the trials, the calls, the shares of useful and idle clauses cut, and C's change."""
    clauses = [f"Clause {number} stands here." for number in range(parts)]
    script = Scripted(random.Random(seed).sample(clauses, USEFUL), share, noise)
    prompt = "\n".join(["Choose north, south or east.", *clauses])
    rows = {
        split: [
            {"text": f"{LABELS[at % 3]} {seed}{split}{at}", "label": LABELS[at % 3]}
            for at in range(size)
        ]
        for split, size in ROWS.items()
    }
    log = folder / f"{parts}-{share}-{noise}-{seed}.jsonl"
    with LogWriter(log, model="python:answer", start_prompt=prompt, rows=rows) as writer:
        answers = {x: [script.answer(prompt, row["text"]) for row in rows[x]] for x in rows}
        writer.add_iteration(prompt, answers)
        writer.finish("scored")
    script.calls = 0
    result = trim(log, model=script.answer)
    cut = {part.text for part in result.parts if not part.kept}
    useful = len(cut.intersection(script.useful))
    idle = (len(cut) - useful) / (parts - USEFUL)
    return [result.trials, script.calls, useful / USEFUL, idle, result.delta]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    growth = [(parts, 0.1, 0.0) for parts in (8, 16, 32, 64, 128, 256)]
    mistakes = [(32, share, noise) for noise in (0.0, 0.02) for share in (0.05, 0.02)]
    table = [["parts", "rows each", "noise", "trials", "calls", "useful cut", "idle cut", "on C"]]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LOOP_CACHE_DIR"] = str(Path(folder, "cache"))
        for parts, share, noise in [*growth, (32, 0.1, 0.02), *mistakes]:
            runs = [one_trim(parts, share, noise, seed, Path(folder)) for seed in seeds]
            trials, calls, useful, idle, delta = map(fmean, zip(*runs, strict=True))
            setting = [str(parts), f"{share:.0%}", f"{noise:.0%}"]
            found = [f"{trials:.1f}", f"{calls:,.0f}", f"{useful:.0%}", f"{idle:.0%}"]
            table.append([*setting, *found, f"{delta:+.3f}"])
    print(f"{USEFUL} useful clauses, {ROWS['B']} rows of B, and the mean of {len(seeds)} seeds")
    print("\n".join(text_table(table, right=range(8))))


if __name__ == "__main__":
    main()
