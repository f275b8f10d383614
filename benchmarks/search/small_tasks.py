"""These small tasks are made from the bundled and the public data."""

import csv
import json
import random
from pathlib import Path

import loop
from benchmarks.process import public_data
from loop.installation import bundled_folder

Rows = list[dict[str, str]]

# These intents are about what a message does, and not what it is about.
_ACTS = (
    "affirm",
    "deny",
    "how",
    "how_much",
    "when",
    "why",
    "request_info",
    "make_open_apply_setup_get_activate",
)
NAMES = ("cards", "transfers", "speech-acts", "news")


def small_task(name: str, folder: Path) -> Path:
    """Makes a task from a train file alone, of which up to 200 rows stand in for C.

    Its start prompt has only the labels' names.
    """
    if name == "news":
        path = bundled_folder("loop", "data") / "defense-news" / "synthetic_articles.csv"
        rows = [{"text": row["text"], "label": row["category"]} for row in _read(path)]
    elif name == "speech-acts":
        rows = _acts()
    else:
        rows = _ten_labels(_read(public_data() / "banking77" / "train.csv"), name[:-1], 500)
    rows = random.Random(0).sample(rows, len(rows))
    train = min(300, round(0.7 * len(rows)))
    test = rows[train : train + 200]
    return loop.init(rows[:train], folder / name, test=test, text="text", label="label")


def ten_banking_labels(folder: Path) -> Path:
    """Makes a task of ten labels about cards, with 200 rows of the test file as C."""
    if folder.exists():
        return folder
    train, test = (_read(public_data() / "banking77" / name) for name in ("train.csv", "test.csv"))
    rows, held_out = _ten_labels(train, "card", 300), _ten_labels(test, "card", 200)
    return loop.init(rows, folder, test=held_out, text="text", label="label")


def _read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _ten_labels(banking: Rows, word: str, size: int) -> Rows:
    """Draws rows of ten labels that have this word in their names, and so are easily confused."""
    draw = random.Random(10)
    chosen = draw.sample(sorted({r["category"] for r in banking if word in r["category"]}), 10)
    rows = [{"text": r["text"], "label": r["category"]} for r in banking if r["category"] in chosen]
    return draw.sample(rows, size)


def _acts() -> Rows:
    path = public_data() / "nlupp-banking" / "train.jsonl"
    messages = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    acts = [(m["text"], [act for act in m["intents"] if act in _ACTS]) for m in messages]
    return [{"text": text, "label": own[0]} for text, own in acts if len(own) == 1][:500]
