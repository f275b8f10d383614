"""Small logs for tests: format 1 through the public writer, and the two unversioned shapes."""

import json
from pathlib import Path

from loop import LogWriter

FROZEN_LOG = Path(__file__).parent.parent / "fixtures" / "log-1.jsonl"
EVAL_RUN = FROZEN_LOG.parent / "evals-1" / "promptops" / "runs" / "candidate"
LABELS = ("cat", "dog")


def records_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def rows(size=40, labels=LABELS):
    """Rows that share no phrase, with the labels in turn."""
    return {
        split: [
            {
                "id": f"{split}{at}",
                "text": " ".join(f"{split}{at}w{word}" for word in range(14)),
                "label": labels[at % 2],
            }
            for at in range(size)
        ]
        for split in "ABC"
    }


def answers(table, **wrong):
    """Right answers, but for the listed row indexes of each split."""
    one, other = sorted({row["label"] for row in table["A"]})
    flipped = {one: other, other: one}
    return {
        split: [
            flipped[row["label"]] if at in wrong.get(split, ()) else row["label"]
            for at, row in enumerate(table[split])
        ]
        for split in "ABC"
    }


def write_run(path, *steps, table=None, finish=True, **metadata):
    """Each step gives the wrong rows by split, and any other argument of `add_iteration`."""
    table = table or rows()
    metadata = {"model": "my-model", "start_prompt": "Name the animal."} | metadata
    with LogWriter(path, rows=table, **metadata) as writer:
        for number, step in enumerate(steps):
            wrong = {split: step.get(split, ()) for split in "ABC"}
            rest = {name: value for name, value in step.items() if name not in wrong}
            prompt = rest.pop("prompt", metadata["start_prompt"] + "\nMore." * number)
            writer.add_iteration(prompt, answers(table, **wrong), **rest)
        if finish:
            writer.finish("out of ideas")
    return path


def prompt_loop(tokens=500, rationale="Cats purr."):
    def iteration(number, a, b, c):
        extras = {"accuracy": 0.8, "domain_macro_f1": 0.9, "per_class_f1": {"cat": 0.7}}
        failure = {"id": 7, "text_snippet": "It purrs all night long", "true_label": "cat"}
        return {
            "type": "iteration",
            "iteration": number,
            "prompt": "Name it." + " Listen." * number,
            "scores": {
                s: {"macro_f1": f1} | extras for s, f1 in zip("ABC", (a, b, c), strict=True)
            },
            "failures_read": [failure] * number,
            "agent_rationale": rationale if number else None,
            "tokens_spent": tokens * (number + 1),
            "done_signal": "threshold" if number else None,
        }

    summary = {"type": "run_summary", "best_iteration": 1, "final_iteration": 1}
    return [
        {"type": "run_metadata", "model": "some-model", "start_prompt": "Name it."},
        iteration(0, 0.6, 0.6, 0.8),
        iteration(1, 0.9, 0.92, 0.78),
        summary | {"done_signal": "threshold", "delta_macro_f1": {"A": 0.3, "B": 0.32, "C": -0.02}},
    ]


def settings_loop():
    scores = [{s: {"kind": {"macro_f1": f1}, "macro_f1": f1} for s in "ABC"} for f1 in (0.5, 0.6)]
    settings = [{"model": {"C": c}, "keywords": ["purr"]} for c in (1, 2)]
    steps = [
        {"record": "iteration", "iteration": n, "experiment": settings[n], "scores": scores[n]}
        | {"failures_read": ["s1"] * n, "tokens_spent": 90 * n}
        for n in (0, 1)
    ]
    summary = {"record": "run_summary", "done_signal": "plateau", "best_iteration": 1}
    return [
        {"record": "run_metadata", "model": "m", "start_experiment": settings[0], "target_f1": 0.8},
        *steps,
        summary | {"iterations": 2, "baseline_scores": scores[0], "best_scores": scores[1]},
    ]
