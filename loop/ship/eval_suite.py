"""This module exports a classifier as a promptops/ tree that guards it. It never reads C.

The tree has a prompt spec that makes the very requests that the run sent, the rows of B as cases,
and a policy that says how far each measure may fall.
"""

import itertools
import math
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from loop.axes.axis import labels_in
from loop.errors import LoopError
from loop.evals.builtin.plan import COLUMNS_KEY, PREDICTOR_KEY, can_run
from loop.evals.evidence.stored import PUBLIC_DATASET_KEY
from loop.evals.inputs.digest import digest_rows
from loop.evals.inputs.documents import to_jsonl, write_all_new
from loop.evals.inputs.project import tree_in
from loop.evals.inputs.resolve import RATIO
from loop.evals.scaffolding import listing, next_commands
from loop.inference.logged import require_known_request
from loop.inference.sources import LogSource
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Counts
from loop.metrics.intervals import wilson
from loop.metrics.objectives import MEASURES, Floor
from loop.models.model import split_name
from loop.models.resolution import exact_name, reopen_model
from loop.runlog.fingerprints import group_hashes
from loop.runlog.reader import RunLog
from loop.runlog.records import Item, Iteration, Row, RunMetadata
from loop.ship.python_module import exported_settings
from loop.task.classifier_setup import row_text
from loop.text import score

OBJECTIVE_DROP = 0.03
USUAL_DROPS = {"accuracy": 0.03, "balanced_accuracy": 0.05}
RECALL_DROP = 0.1
# This stands for the text of a row that has no named columns.
_TEXT = "text"
# Thousands of rows on a rate-limited key take far longer than the protocol's five minutes.
TIMEOUT_SECONDS = 3600
_BEYOND_A_TEMPLATE = {"examples", "calibration", "asking in both orders"}


@dataclass
class _Guard:
    scorer: dict[str, Any]
    allowed_delta: float | None = None
    floor: float | None = None


class ExportedGuards:
    """These are the measures of an exported suite, with the limits on each."""

    def __init__(self, metadata: RunMetadata, best: Iteration, rows: Sequence[Row]) -> None:
        self._metadata, self._objective = metadata, metadata.open_objective()
        self._axis = metadata.open_primary_axis()
        self._truth = [row.labels[self._axis.name] for row in rows]
        answers = (best.predictions or {}).get("B", {}).get(self._axis.name)
        self._counts = Counts.of(self._axis, self._truth, answers) if answers else None
        self._guards: dict[str, _Guard] = {}
        # An eval weighs its cases alike, while the logged score of a sample of B is weighted.
        right = round((best.scores["B"].accuracy or 0) * len(rows))
        if answers:
            right = sum(map(self._axis.is_right, self._truth, answers))
        lowest, _ = wilson(right, len(rows))
        self.thresholds = {"accuracy": math.floor(lowest * 100) / 100}
        self.cautions: list[str] = []
        self.scored_axes = [self._axis.name, *_fully_tracked(metadata, best, rows)]
        self._guard_overall_scores()
        self._guard_recalls()
        self._guard_floors()
        for axis in self.scored_axes[1:]:
            self._guards[f"accuracy_{axis}"] = _Guard({"scorer": "accuracy", "field": axis})

    def evaluator(self, name: str) -> dict[str, Any]:
        axes = {
            axis: settings.model_dump(exclude={"frozen_block"}, exclude_none=True)
            for axis, settings in self._metadata.axes.items()
        }
        return {
            "id": name,
            "type": "deterministic",
            "metrics": [*self._guards],
            "metric_definitions": dict.fromkeys(self._guards, RATIO),
            "config": {
                "scorers": {metric: guard.scorer for metric, guard in self._guards.items()},
                "classifier": {"reply_format": self._metadata.reply.format, "axes": axes},
            },
        }

    def policy(self) -> dict[str, Any]:
        common = {"direction": "higher_is_better", "severity": "blocker"}
        rules = [
            {"metric": metric, **common, **limits}
            for metric, guard in self._guards.items()
            if (limits := _given(allowed_delta=guard.allowed_delta, floor=guard.floor))
        ]
        return {"baseline": "first", "rules": rules}

    def _guard_overall_scores(self) -> None:
        for measure, drop in USUAL_DROPS.items():
            if self._axis.kind in MEASURES[measure].kinds:
                self._limit_drop(drop, measure)
        objective = self._objective
        self._limit_drop(OBJECTIVE_DROP, objective.name, objective.label, objective.beta)

    def _guard_recalls(self) -> None:
        """Lets a label lose a tenth of its cases, or one of them, but never all that were found."""
        support = Counter(label for value in self._truth for label in labels_in(value))
        for place, label in enumerate(self._axis.labels):
            if not support[label]:
                continue
            drop = max(RECALL_DROP, math.ceil(1000 / support[label]) / 1000)
            recall = 1 if self._counts is None else float(self._counts.recall[0, place])
            if recall:
                drop = min(drop, (math.ceil(round(1000 * recall, 6)) - 1) / 1000)
            self._limit_drop(drop, "recall", label)

    def _guard_floors(self) -> None:
        reached = self._objective.reached(self._counts) if self._counts else {}
        for floor in self._objective.floors:
            self._guard(floor.rate, floor.label).floor = floor.least
            if reached.get(floor, floor.least) >= floor.least:
                self.thresholds[_metric_name(floor.rate, floor.label)] = floor.least
            else:
                # As a threshold it would fail the first eval, and leave no baseline to set.
                self.cautions.append(_missed_floor(floor, reached[floor]))

    def _limit_drop(
        self, drop: float, measure: str, label: str | None = None, beta: float | None = None
    ) -> None:
        guard = self._guard(measure, label, beta)
        guard.allowed_delta = (
            drop if guard.allowed_delta is None else min(drop, guard.allowed_delta)
        )

    def _guard(self, measure: str, label: str | None, beta: float | None = None) -> _Guard:
        scorer = _given(scorer=measure, field=self._axis.name, label=label, beta=beta)
        return self._guards.setdefault(_metric_name(measure, label), _Guard(scorer))


def _fully_tracked(metadata: RunMetadata, best: Iteration, rows: Sequence[Row]) -> list[str]:
    """Returns the tracked axes that every row and reply has, since every trial needs a score."""
    return [
        axis
        for axis, settings in metadata.axes.items()
        if settings.role == "tracked" and axis in best.scores["B"].tracked
        if all(axis in row.labels for row in rows)
    ]


def _metric_name(measure: str, label: str | None) -> str:
    return measure if label is None else f"{measure}_{label}"


def _missed_floor(floor: Floor, reached: float) -> str:
    return (
        f"This prompt misses a floor: its {floor.rate} on {floor.label} is {score(reached)}, under "
        f"{floor.least:g}. The floor is a rule of the policy, so the gate fails until a prompt "
        "meets it."
    )


def _given(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


class ExportedPrompt:
    """The template shows the classifier to any adapter, and the metadata holds the rest of it."""

    def __init__(self, source: LogSource) -> None:
        self._source = source
        self._template = template = RequestTemplate(source.log.metadata)
        columns = template.setup.text_columns or [_TEXT]
        blank = Item("", tuple(dict.fromkeys(columns, "").items()))
        fixed_text = "".join(template.messages(source.prompt, blank))
        self._variables = _variable_names(columns, fixed_text)

    def inputs(self, row: Row) -> dict[str, str]:
        fields = row.fields or {_TEXT: row.text}
        return {name: fields[column] for column, name in self._variables.items()}

    def spec(self, name: str) -> dict[str, Any]:
        settings, variables = exported_settings(self._source), self._variables
        fields = {column: f"{{{{{to}}}}}" for column, to in variables.items()}
        item, prompt = Item(row_text(fields), tuple(fields.items())), settings.pop("prompt")
        turns = zip(("system", "user"), self._template.messages(prompt, item), strict=True)
        contract = self._template.request(prompt, item).schema
        columns = {to: column for column, to in variables.items() if to != column}
        return {
            "id": name,
            "variables": {variable: {"type": "string"} for variable in variables.values()},
            "template": [{"role": role, "content": text} for role, text in turns if text],
            **({"output_contract": contract} if contract else {}),
            "metadata": {
                "run_id": self._source.log.metadata.run_id,
                "iteration": self._source.iteration,
                **({COLUMNS_KEY: columns} if columns else {}),
                PREDICTOR_KEY: settings,
            },
        }


def _variable_names(columns: list[str], fixed_text: str) -> dict[str, str]:
    """Names a variable for each column. A `{{name}}` that was sent as it is must be so again."""
    names: dict[str, str] = {}
    for column in columns:
        stem = re.sub(r"\W+|^(?=\d)", "_", column)
        candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        names[column] = next(
            name
            for name in candidates
            if name not in names.values()
            and not re.search(rf"\{{\{{\s*{name}\s*\}}\}}", fixed_text)
        )
    return names


def export_promptops(source: LogSource, out: Path) -> str:
    """Writes the tree, over no file, and returns what it wrote and the next commands."""
    log, best, metadata = source.log, source.step, source.log.metadata
    rows = metadata.scored_rows.get("B")
    if not rows or not metadata.primary_axis:
        raise LoopError(
            f"{log.path} does not hold the rows of B, so no dataset can be made from it"
        )
    if "B" not in best.scores:
        raise LoopError(
            f"{source.name} was not scored on B, which the suite's thresholds come from. Measure "
            f"it there first: loop run --from {shlex.quote(str(log.path))} --max-iterations 0"
        )
    model = metadata.model if can_run(metadata.model) else "default"
    if split_name(metadata.model):
        measured = reopen_model(metadata.model, log.fingerprint, log.served_models)
        require_known_request(log, measured)
        model = exact_name(measured)
    name = re.sub(r"[^\w-]+", "-", metadata.task or "")[:60].strip("-") or "classifier"
    prompt, guards = ExportedPrompt(source), ExportedGuards(metadata, best, rows)
    cases, spec = [_case(row, prompt.inputs(row), guards) for row in rows], prompt.spec(name)
    if metadata.public:
        spec["metadata"][PUBLIC_DATASET_KEY] = digest_rows(cases)
    tree = tree_in(out)
    files = {
        tree / f"prompts/{name}.yaml": _to_yaml(spec),
        tree / f"datasets/{name}.jsonl": to_jsonl(cases),
        tree / f"evaluators/{name}.yaml": _to_yaml(guards.evaluator(name)),
        tree / f"suites/{name}.yaml": _to_yaml(_suite(name, model, metadata, guards)),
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
    if beyond := log.classifier(best.iteration).parts.keys() & _BEYOND_A_TEMPLATE:
        notes.append(f"Only the builtin adapter applies its {' and '.join(sorted(beyond))}.")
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
        # The gate's interval resamples the cases of a group together.
        **({"metadata": {"group": groups[0]}} if (groups := group_hashes(row)) else {}),
    }


def _suite(name: str, model: str, metadata: RunMetadata, guards: ExportedGuards) -> dict[str, Any]:
    credit = f" Data: {metadata.credit}" if metadata.credit else ""
    return {
        "id": name,
        "name": metadata.task or name,
        "description": f"The rows of split B, on which the prompt was chosen.{credit}",
        "prompt": name,
        "datasets": [name],
        "evaluators": [name],
        "model_matrix": [model],
        "trials": 1,
        "thresholds": guards.thresholds,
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
