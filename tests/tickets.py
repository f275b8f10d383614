"""A small made-up task. Each text starts with a word that gives its label away."""

import csv
import re

CUES = {
    "billing": ["invoice", "refund", "overcharge", "receipt"],
    "login": ["password", "lockout", "authenticator", "username"],
    "shipping": ["parcel", "courier", "tracking", "warehouse"],
}
PROMPT = """Sort the ticket.

Topics:
- billing: invoice
- login: password
- shipping: parcel

Tone rules:
- calm: please
- angry: outrageous

Example: "please reset it" -> login, calm
"""
PROMPT_WITH_EVERY_CUE = re.sub(
    f"- ({'|'.join(CUES)}): .*", lambda line: f"- {line[1]}: {'; '.join(CUES[line[1]])}", PROMPT
)
TASK = """name = "tickets"

[data]
train = "train.csv"
test = "test.csv"

[axes.topic]
role = "primary"
labels = ["billing", "login", "shipping"]

[axes.tone]
role = "guardrail"
labels = ["calm", "angry"]
frozen_block = "Tone rules:"
"""


def ticket_rows(count, prefix="t"):
    """Each row has a marker of its own, in letters, so that the local proposer may mine it."""
    rows = []
    for number in range(count):
        topic = list(CUES)[number % 3]
        tone, word = [("calm", "please"), ("angry", "outrageous")][number // 12 % 2]
        marker = "".join(chr(97 + int(digit)) for digit in f"{number:05}"[::-1])
        text = f"{CUES[topic][number // 3 % 4]} trouble, {word}, reference {prefix}{marker}z"
        rows.append({"id": f"{prefix}{number}", "text": text, "topic": topic, "tone": tone})
    return rows


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def make_task(folder, train=None, test=None, prompt=PROMPT, task=TASK):
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(folder / "train.csv", train or ticket_rows(36))
    write_csv(folder / "test.csv", test or ticket_rows(12, "h"))
    (folder / "prompt.md").write_text(prompt, encoding="utf-8")
    (folder / "task.toml").write_text(task, encoding="utf-8")
    return folder


def decisions(log):
    """Everything that the loop chose, and nothing about C or the clock."""
    steps = [
        (s.parent, s.prompt, s.proposer_request, s.scores["A"], s.scores["B"], s.rejected_proposals)
        for s in log.iterations
    ]
    return steps, log.summary.done_signal, log.summary.best_iteration
