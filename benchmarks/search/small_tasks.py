"""These small tasks are made from the bundled and the public data."""

import csv
import json
import random
from itertools import chain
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

CONTESTS = {1: ("top-ups", "random-1", "random-2"), 2: ("exchange", "random-3")}
CONTEST_SEED = 2026
_TOP_UPS = [
    "automatic_top_up",
    "balance_not_updated_after_cheque_or_cash_deposit",
    "pending_top_up",
    "supported_cards_and_currencies",
    "top_up_by_cash_or_cheque",
    "top_up_failed",
    "top_up_limits",
    "top_up_reverted",
    "topping_up_by_card",
    "verify_top_up",
]
_EXCHANGE = [
    "card_payment_wrong_exchange_rate",
    "cash_withdrawal_charge",
    "cash_withdrawal_not_recognised",
    "exchange_charge",
    "exchange_rate",
    "exchange_via_app",
    "extra_charge_on_statement",
    "pending_cash_withdrawal",
    "wrong_amount_of_cash_received",
    "wrong_exchange_rate_for_cash_withdrawal",
]
_ROWS_PER_LABEL = 30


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


def contest_labels(banking: Rows) -> dict[str, list[str]]:
    """Gives each task of the contests ten labels that no other task, and no tuning, has used."""
    left = {row["category"] for row in banking}
    left -= {*_TOP_UPS, *_labels_with(banking, "card"), *_labels_with(banking, "transfer")}
    first = random.Random(CONTEST_SEED).sample(sorted(left), 20)
    second = random.Random(CONTEST_SEED).sample(sorted(left - {*first, *_EXCHANGE}), 10)
    labels = _TOP_UPS, first[:10], first[10:], _EXCHANGE, second
    return dict(zip(chain(*CONTESTS.values()), labels, strict=True))


def contest_task(name: str, folder: Path) -> Path:
    """Makes a task with 30 rows of each label from the train file, and 30 from the test file."""
    if folder.exists():
        return folder
    files = [_read(public_data() / "banking77" / file) for file in ("train.csv", "test.csv")]
    labels, draw = contest_labels(files[0])[name], random.Random(CONTEST_SEED)
    train, test = (
        [
            {"text": row["text"], "label": label}
            for label in labels
            for row in draw.sample([r for r in rows if r["category"] == label], _ROWS_PER_LABEL)
        ]
        for rows in files
    )
    return loop.init(train, folder, test=test, text="text", label="label")


def _read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _labels_with(banking: Rows, word: str, draw: random.Random | None = None) -> list[str]:
    """Draws ten labels that have this word in their names, and so are easily confused."""
    labels = sorted({row["category"] for row in banking if word in row["category"]})
    return (draw or random.Random(10)).sample(labels, 10)


def _ten_labels(banking: Rows, word: str, size: int) -> Rows:
    chosen = _labels_with(banking, word, draw := random.Random(10))
    rows = [{"text": r["text"], "label": r["category"]} for r in banking if r["category"] in chosen]
    return draw.sample(rows, size)


def _acts() -> Rows:
    path = public_data() / "nlupp-banking" / "train.jsonl"
    messages = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    acts = [(m["text"], [act for act in m["intents"] if act in _ACTS]) for m in messages]
    return [{"text": text, "label": own[0]} for text, own in acts if len(own) == 1][:500]
