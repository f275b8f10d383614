"""Speed of `loop label` on `local:words`, and its memory as the pile grows tenfold."""

import csv
import sys
import tempfile
from pathlib import Path

from benchmarks.process import Measured, measure
from benchmarks.scale import shuffled_words

SIZES = (30_000, 300_000)
LEAST_ROWS_A_MINUTE, MOST_MEMORY_GROWTH = 100_000, 1.5
_PART = 10_000


def label(size: int, folder: str) -> Measured:
    # In parts, since a child process counts this one's memory as its own peak.
    with Path(folder, "pile.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text"])
        for start in range(0, size, _PART):
            texts = (text for text, _ in shuffled_words(_PART, seed=start))
            writer.writerows(enumerate(texts, start))
    out = f"{size}.csv"
    measured = measure("label", "pile.csv", "--with", "run.jsonl", "--out", out, folder=folder)
    print(
        f"{size:,} rows: {measured.seconds:.1f} s, {60 * size / measured.seconds:,.0f} a minute "
        f"(target {LEAST_ROWS_A_MINUTE:,}), {measured.megabytes:.0f} MB"
    )
    return measured


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        measure("run", "--model", "local:words", "--out", "run.jsonl", folder=folder)
        small, large = (label(size, folder) for size in SIZES)
    growth = large.megabytes / small.megabytes
    print(f"Ten times the rows: {growth:.2f} times the memory (target {MOST_MEMORY_GROWTH})")
    return 60 * SIZES[-1] / large.seconds >= LEAST_ROWS_A_MINUTE and growth <= MOST_MEMORY_GROWTH


if __name__ == "__main__":
    sys.exit(not main())
