"""Small tasks, made from the bundled and the public data."""

import csv
import json
import random
from collections.abc import Iterator
from pathlib import Path

import loop
from benchmarks.process import public_data
from loop.installation import bundled_folder

Rows = list[dict[str, str]]

# Labels, and rows for each.
_BANKING_SUBSETS = [(4, 100), (6, 60), (10, 40), (20, 30)]
# Intents that are about what a message does, not what it is about.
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
_THEMES = ("top_up", "transfer", "card_payment", "cash_withdrawal", "exchange", "identity")


def small_tasks(folder: Path) -> Iterator[Path | str]:
    """Each has only a train file, so a run carves its stand-in for C out of that."""
    yield from ("defense-news", "defense-news-public")
    articles = _read(bundled_folder("loop", "data") / "defense-news" / "synthetic_articles.csv")
    banking = _read(public_data() / "banking77" / "train.csv")
    tables = {
        "news-names-only": [{"text": r["text"], "label": r["category"]} for r in articles],
        "news-domains": [{"text": r["text"], "label": r["operational_domain"]} for r in articles],
        "banking-themes": _themes(banking),
        "speech-acts": _acts(),
        **{f"banking-{n}": _subset(banking, n, each) for n, each in _BANKING_SUBSETS},
    }
    for name, rows in tables.items():
        yield loop.init(rows, folder / name, text="text", label="label")


def ten_banking_labels(folder: Path) -> Path:
    """Ten labels about cards: 300 rows of the train file, and 200 of the test file as C."""
    if folder.exists():
        return folder
    train, test = (_read(public_data() / "banking77" / name) for name in ("train.csv", "test.csv"))
    rows, held_out = _subset(train, 10, 30), _subset(test, 10, 20)
    return loop.init(rows, folder, test=held_out, text="text", label="label")


def _read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _subset(banking: Rows, labels: int, each: int) -> Rows:
    """Of the labels about cards, which are easily confused."""
    draw = random.Random(labels)
    chosen = draw.sample(
        sorted({row["category"] for row in banking if "card" in row["category"]}), labels
    )
    rows = [{"text": r["text"], "label": r["category"]} for r in banking if r["category"] in chosen]
    return draw.sample(rows, min(len(rows), labels * each))


def _themes(banking: Rows) -> Rows:
    """Broad labels, each made of several narrow ones."""
    rows = [
        {"text": row["text"], "label": next((t for t in _THEMES if t in row["category"]), "other")}
        for row in banking
    ]
    return random.Random(0).sample(rows, 600)


def _acts() -> Rows:
    lines = (
        (public_data() / "nlupp-banking" / "train.jsonl").read_text(encoding="utf-8").splitlines()
    )
    messages = [json.loads(line) for line in lines]
    acts = [(m["text"], [act for act in m["intents"] if act in _ACTS]) for m in messages]
    return [{"text": text, "label": own[0]} for text, own in acts if len(own) == 1][:500]
