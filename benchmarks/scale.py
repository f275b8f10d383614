"""Time and memory of a run as the rows grow tenfold."""

import csv
import random
import sys
import tempfile
from pathlib import Path

import loop
from benchmarks.process import Measured, measure
from loop.installation import bundled_folder

SIZES = (3_000, 10_000, 30_000)
ITERATIONS = 3


def shuffled_words(size: int, seed: int = 0) -> list[tuple[str, str]]:
    """Distinct texts of the bundled task's vocabulary, each from the words of one label."""
    source = bundled_folder("loop", "data") / "defense-news" / "synthetic_articles.csv"
    words: dict[str, list[str]] = {}
    with source.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            words.setdefault(row["category"], []).extend(row["text"].split())
    draw = random.Random(seed)
    labels = draw.choices(sorted(words), k=size)
    return [(" ".join(draw.choices(words[label], k=15)), label) for label in labels]


def run(size: int) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        with (table := Path(folder, "rows.csv")).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *shuffled_words(size)])
        task = loop.init(table, Path(folder, "task"))
        measured = measure(
            "run", task, "--max-iterations", ITERATIONS, "--target", 2, folder=folder
        )
    print(f"{size:,} rows: {measured.seconds:.1f} s, {measured.megabytes:.0f} MB")
    return measured


def main() -> bool:
    first, *_, last = map(run, SIZES)
    rows = SIZES[-1] / SIZES[0]
    time, memory = last.seconds / first.seconds, last.megabytes / first.megabytes
    print(f"{rows:.0f} times the rows: {time:.1f} times the time, {memory:.1f} times the memory")
    return max(time, memory) <= rows


if __name__ == "__main__":
    sys.exit(not main())
