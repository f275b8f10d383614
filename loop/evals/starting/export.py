"""From a run log to a promptops/ tree that guards the winning prompt. It never reads C."""

import itertools
import math
import re
from pathlib import Path
from typing import Any

import yaml

from loop.classifiers import answer_schema, classification_requests
from loop.errors import LoopError
from loop.evals.inputs.documents import to_jsonl, write_all_new
from loop.evals.inputs.project import tree_in
from loop.evals.inputs.resolve import RATIO
from loop.evals.starting.scaffold import listing, next_commands
from loop.metrics.intervals import wilson
from loop.models.registry import full_name
from loop.optimize.standing import best_iteration, standings
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration, Row

ALLOWED_DROPS = {"accuracy": 0.03, "balanced_accuracy": 0.05}
# Thousands of rows on a rate-limited key take far longer than the protocol's five minutes.
TIMEOUT_SECONDS = 3600


def export_promptops(log: RunLog, out: Path) -> str:
    """Overwrites nothing. Returns what was written, and the next commands."""
    rows, primary = (log.metadata.rows or {}).get("B"), log.metadata.primary_axis
    if not rows or not primary:
        raise LoopError(
            f"{log.path} does not hold the rows of B, so no dataset can be made from it"
        )
    if not log.iterations:
        raise LoopError(f"{log.path} has no scored prompt yet")
    chosen = best_iteration(standings(log.iterations))
    best = next(step for step in log.iterations if step.iteration == chosen)
    name = re.sub(r"[^\w-]+", "-", log.metadata.task or "")[:60].strip("-") or "classifier"
    # Every trial needs a score, so a tracked axis with unlabelled rows cannot be a metric.
    tracked = [
        axis
        for axis, spec in log.metadata.axes.items()
        if spec.role == "tracked" and all(axis in row.labels for row in rows)
    ]
    variable = _unused_variable(best.prompt)
    suite, tree = _suite(name, log, best, rows), tree_in(out)
    files = {
        tree / f"prompts/{name}.yaml": _to_yaml(_prompt(name, log, best, variable)),
        tree / f"datasets/{name}.jsonl": to_jsonl(
            {
                "case_id": row.id,
                "inputs": {variable: row.text},
                "expected_outputs": {axis: row.labels[axis] for axis in (primary, *tracked)},
            }
            for row in rows
        ),
        tree / f"evaluators/{name}.yaml": _to_yaml(_evaluator(name, primary, tracked)),
        tree / f"suites/{name}.yaml": _to_yaml(suite),
        tree / f"policies/{name}.yaml": _to_yaml(_policy()),
    }
    write_all_new(files)
    notes = [
        f"The prompt of iteration {chosen}, with the {len(rows):,} rows of B as cases. "
        "B chose this prompt, so the suite detects regressions and does not estimate quality."
    ]
    if log.summary is None:
        notes.append("The run is unfinished: this is its best prompt so far.")
    if suite["model_matrix"] == ["default"]:
        notes.append(f"The builtin adapter cannot run {log.metadata.model}: add --models to eval.")
    return "\n".join([*notes, "", listing([*files], next_commands(tree, name))])


def _unused_variable(prompt: str) -> str:
    """A `{{text}}` in the prompt itself reached the model as it was, and must do so again."""
    names = itertools.chain(["text"], (f"text_{number}" for number in itertools.count(2)))
    return next(name for name in names if not re.search(rf"\{{\{{\s*{name}\s*\}}\}}", prompt))


def _labels(log: RunLog) -> dict[str, list[str]]:
    return {name: axis.labels for name, axis in log.metadata.axes.items()}


def _prompt(name: str, log: RunLog, best: Iteration, variable: str) -> dict[str, Any]:
    return {
        "id": name,
        "variables": {variable: {"type": "string"}},
        "template": [
            {"role": "system", "content": best.prompt},
            {"role": "user", "content": f"{{{{{variable}}}}}"},
        ],
        "output_contract": answer_schema(_labels(log)),
        "metadata": {
            "structured_output": True,
            "run_id": log.metadata.run_id,
            "iteration": best.iteration,
        },
    }


def _evaluator(name: str, primary: str, tracked: list[str]) -> dict[str, Any]:
    scorers = {metric: {"scorer": metric, "field": primary} for metric in ALLOWED_DROPS}
    scorers |= {f"accuracy_{axis}": {"scorer": "accuracy", "field": axis} for axis in tracked}
    return {
        "id": name,
        "type": "deterministic",
        "metrics": [*scorers],
        "metric_definitions": {metric: {**RATIO} for metric in scorers},
        "config": {"scorers": scorers},
    }


def _suite(name: str, log: RunLog, best: Iteration, rows: list[Row]) -> dict[str, Any]:
    (call,) = classification_requests(best.prompt, [""], _labels(log))
    lowest, _ = wilson(round((best.scores["B"].accuracy or 0) * len(rows)), len(rows))
    try:
        model = full_name(log.metadata.model)
    except LoopError:
        model = "default"
    credit = f" Data: {log.metadata.credit}" if log.metadata.credit else ""
    return {
        "id": name,
        "name": log.metadata.task or name,
        "description": f"The rows of split B, on which the prompt was chosen.{credit}",
        "prompt": name,
        "datasets": [name],
        "evaluators": [name],
        "model_matrix": [model],
        "trials": 1,
        "thresholds": {"accuracy": math.floor(lowest * 100) / 100},
        "sampling_config": {"temperature": call.temperature, "max_tokens": call.max_tokens},
        "timeouts": {"run": TIMEOUT_SECONDS},
    }


def _policy() -> dict[str, Any]:
    common = {"direction": "higher_is_better", "severity": "blocker"}
    return {
        "baseline": "first",
        "rules": [
            {"metric": metric, **common, "allowed_delta": drop}
            for metric, drop in ALLOWED_DROPS.items()
        ],
    }


class _Dumper(yaml.SafeDumper):
    """Writes a prompt as a block, so that it reads and diffs line by line."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Outside double quotes, YAML reads these three characters as line breaks.
        style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _to_yaml(value: dict[str, Any]) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
