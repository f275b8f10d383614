"""Time of a run as the labels grow, on the same number of rows."""

import random
import sys
import tempfile
from itertools import pairwise, product
from pathlib import Path

import loop
from benchmarks.process import measure

ROWS = 3_000
LABELS = (10, 100, 300)
ITERATIONS = 3


def made_up_rows(labels: int) -> list[dict[str, str]]:
    """Each text has a few words of its label's own among many common ones."""
    draw = random.Random(0)
    words = [
        "".join(letters) for letters in product("bdgkmprt", "aeiou", "lmnrv", "aeiou", "cfkpx")
    ]
    draw.shuffle(words)
    common, own = words[:500], [words[500 + 12 * at :][:12] for at in range(labels)]
    return [
        {
            "text": " ".join(draw.choices(own[at % labels], k=2) + draw.choices(common, k=10)),
            "label": f"label {at % labels}",
        }
        for at in range(ROWS)
    ]


def seconds_for(labels: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        task = loop.init(made_up_rows(labels), Path(folder, "task"), text="text", label="label")
        limits = "--max-iterations", ITERATIONS, "--target", 2
        seconds = measure("run", task, "--model", "local:words", *limits, folder=folder).seconds
    print(f"{ROWS:,} rows, {labels} labels: {seconds:.1f} s")
    return seconds


def main() -> bool:
    timed = [(labels, seconds_for(labels)) for labels in LABELS]
    return all(
        later / earlier <= more / fewer for (fewer, earlier), (more, later) in pairwise(timed)
    )


if __name__ == "__main__":
    sys.exit(not main())
