"""From a run log to a promptops/ tree that guards the winning prompt. It never reads C."""

import re
from pathlib import Path
from typing import Any

import yaml

from loop.errors import LoopError
from loop.guard.evals.builtin.plan import can_run
from loop.guard.evals.evidence.stored import PUBLIC_DATASET_KEY
from loop.guard.evals.inputs.digest import digest_rows
from loop.guard.evals.inputs.documents import to_jsonl, write_all_new
from loop.guard.evals.inputs.project import tree_in
from loop.guard.evals.scaffold.exported_guards import ExportedGuards
from loop.guard.evals.scaffold.exported_prompt import exported_prompt
from loop.guard.evals.scaffold.starter_project import listing, next_commands
from loop.inference.logged import require_known_request
from loop.models.registry import split_name
from loop.models.resolution import resolve_model
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration, Row, RunMetadata

# Thousands of rows on a rate-limited key take far longer than the protocol's five minutes.
TIMEOUT_SECONDS = 3600


def export_promptops(log: RunLog, out: Path) -> str:
    """Overwrites nothing. Returns what was written, and the next commands."""
    metadata = log.metadata
    rows = metadata.scored_rows.get("B")
    if not rows or not metadata.primary_axis:
        raise LoopError(
            f"{log.path} does not hold the rows of B, so no dataset can be made from it"
        )
    if not log.iterations:
        raise LoopError(f"{log.path} has no scored prompt yet")
    if split_name(metadata.model):
        require_known_request(log, resolve_model(metadata.model))
    best = log.iterations[log.best]
    name = re.sub(r"[^\w-]+", "-", metadata.task or "")[:60].strip("-") or "classifier"
    prompt, guards = exported_prompt(log, rows), ExportedGuards(metadata, best, rows)
    cases, spec = [_case(row, prompt.inputs(row), guards) for row in rows], prompt.spec(name)
    if metadata.public:
        spec["metadata"][PUBLIC_DATASET_KEY] = digest_rows(cases)
    tree = tree_in(out)
    files = {
        tree / f"prompts/{name}.yaml": _to_yaml(spec),
        tree / f"datasets/{name}.jsonl": to_jsonl(cases),
        tree / f"evaluators/{name}.yaml": _to_yaml(guards.evaluator(name)),
        tree / f"suites/{name}.yaml": _to_yaml(_suite(name, metadata, prompt.sampling, guards)),
        tree / f"policies/{name}.yaml": _to_yaml(guards.policy()),
    }
    write_all_new(files)
    notes = _notes(log, best, len(rows)) + guards.cautions
    return "\n".join([*notes, "", listing([*files], next_commands(tree, name))])


def _notes(log: RunLog, best: Iteration, cases: int) -> list[str]:
    notes = [
        f"The prompt of iteration {best.iteration}, with the {cases:,} rows of B as cases. "
        "B chose this prompt, so the suite detects regressions and does not estimate quality."
    ]
    if best.examples:
        notes.append("The prompt's metadata holds its examples, which are rows of A.")
    if log.summary is None:
        notes.append("The run is unfinished: this is its best prompt so far.")
    if not can_run(log.metadata.model):
        notes.append(f"The builtin adapter cannot run {log.metadata.model}: add --models to eval.")
    return notes


def _case(row: Row, inputs: dict[str, str], guards: ExportedGuards) -> dict[str, Any]:
    return {
        "case_id": row.id,
        "inputs": inputs,
        "expected_outputs": {axis: row.labels[axis] for axis in guards.scored_axes},
    }


def _suite(
    name: str, metadata: RunMetadata, sampling: dict[str, Any], guards: ExportedGuards
) -> dict[str, Any]:
    credit = f" Data: {metadata.credit}" if metadata.credit else ""
    return {
        "id": name,
        "name": metadata.task or name,
        "description": f"The rows of split B, on which the prompt was chosen.{credit}",
        "prompt": name,
        "datasets": [name],
        "evaluators": [name],
        "model_matrix": [metadata.model if can_run(metadata.model) else "default"],
        "trials": 1,
        "thresholds": guards.thresholds,
        "sampling_config": sampling,
        "timeouts": {"run": TIMEOUT_SECONDS},
    }


class _Dumper(yaml.SafeDumper):
    """Writes a prompt as a block, so that it reads and diffs line by line."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Outside double quotes, YAML reads these three characters as line breaks.
        style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def _to_yaml(value: dict[str, Any]) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
