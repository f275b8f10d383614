"""Splitting takes near-linear time, and keeps each text's copies in one split."""

import random
import sys
import time
from collections import defaultdict

from loop.task.rows import SourceRow, duplicate_key
from loop.task.spec import parse_spec
from loop.task.splits import divide

SMALL, LARGE = 10_000, 100_000
TARGET_SECONDS = 60
# Ten times the rows may take this many times as long.
TARGET_GROWTH = 15

_SPEC = 'name = "t"\ndata.train = "-"\naxes.label = { role = "primary", labels = ["a", "b", "c"] }'
_FOOTER = (
    "This message and its attachments are confidential and meant only for the person addressed. "
    "If it reached you by mistake, please tell the sender and delete it."
)
_COPIES = (
    "Re: {text}",
    "Fwd: [Ticket #{number}] {text}",
    "{text}\n\nBest regards,\nKim",
    "Any news on this?\n\nOn Monday, Kim wrote:\n> {text}",
    "{text} please",
)


def tickets(count: int) -> list[SourceRow]:
    """Zipf-distributed words. A third of the texts have a long footer, and a fifth have copies."""
    rng = random.Random(count)
    vocabulary = ["".join(rng.choices("ghijklmnopqrstuvwxyz", k=6)) for _ in range(20_000)]
    pool = rng.choices(vocabulary, [1 / rank for rank in range(1, 20_001)], k=40 * count)
    rows: list[SourceRow] = []
    while len(rows) < count:
        first, label = len(rows), rng.choice("abc")
        body = " ".join(pool[40 * first : 40 * first + rng.randint(12, 40)])
        body += f" {_FOOTER}" if rng.random() < 1 / 3 else ""
        forms = rng.sample(_COPIES, 2) if rng.random() < 0.2 else []
        for form in ("{text}", *forms):
            text, number = form.format(text=body, number=rng.randrange(10**6)), len(rows)
            key, name = duplicate_key(text), f"{first}/{number}"
            rows.append(SourceRow(number, name, text, {}, {"label": label}, key, "", "", "", ""))
    return rows


def measure(count: int) -> tuple[float, int, int]:
    """CPU seconds, texts whose copies were parted, and groups that hold several texts."""
    rows, spec = tickets(count), parse_spec(_SPEC, "the benchmark")
    start = time.process_time()
    splits = divide(rows, [], spec, 0, [])
    seconds = time.process_time() - start
    homes, texts = defaultdict(set), defaultdict(set)
    for split, part in splits.items():
        for row in part:
            original = row.id.partition("/")[0]
            homes[original].add(split)
            texts[row.group or row.id].add(original)
    parted, merged = (sum(len(found) > 1 for found in x.values()) for x in (homes, texts))
    print(f"{count:>7,} rows: {seconds:5.1f} CPU s, {parted} parted, {merged} wrongly merged")
    return seconds, parted, merged


def main() -> int:
    small, *_ = measure(SMALL)
    large, parted, merged = measure(LARGE)
    print(f"growth {large / small:.1f} (target {TARGET_GROWTH}), target {TARGET_SECONDS} s")
    return int(large > min(TARGET_SECONDS, small * TARGET_GROWTH) or parted + merged > 0)


if __name__ == "__main__":
    sys.exit(main())
