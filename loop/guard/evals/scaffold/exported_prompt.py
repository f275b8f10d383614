"""The winning prompt as a prompt spec that makes the very request that the run sent."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loop.guard.evals.builtin.exported import PREDICTOR_KEY
from loop.guard.evals.builtin.prompts import TUNED_KEY, TunedRequest
from loop.inference.exported import exported_settings
from loop.inference.template import RequestTemplate
from loop.models.messages import Request
from loop.models.registry import split_name
from loop.runlog.items import Item
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration, Row, RunMetadata
from loop.task.classifier_setup import row_text

# Stands for the text of a row that has no named columns.
_TEXT = "text"


class ExportedPrompt:
    def __init__(self, metadata: RunMetadata, best: Iteration, rows: Sequence[Row]) -> None:
        self._metadata, self._best = metadata, best
        self._format = RequestTemplate(metadata)
        columns = [*rows[0].fields] or [_TEXT]
        self._variables = _variable_names(columns, self._request(dict.fromkeys(columns, "")).prose)
        # The run's own request, for a row whose texts are the placeholders.
        self._call = self._request({c: f"{{{{{name}}}}}" for c, name in self._variables.items()})

    @property
    def sampling(self) -> dict[str, Any]:
        call = self._call
        effort = {"effort": call.effort} if call.effort else {}
        return {"temperature": call.temperature, "max_tokens": call.max_tokens, **effort}

    def inputs(self, row: Row) -> dict[str, str]:
        fields = row.fields or {_TEXT: row.text}
        return {name: fields[column] for column, name in self._variables.items()}

    def spec(self, name: str) -> dict[str, Any]:
        call = self._call
        system = [{"role": "system", "content": call.system}] if call.system else []
        tuned = TunedRequest(
            exact_max_tokens=call.exact_max_tokens,
            exact_temperature=call.exact_temperature,
            columns={to: column for column, to in self._variables.items() if to != column},
        )
        contract = call.schema or self._metadata.reply.own_schema
        return {
            "id": name,
            "variables": {variable: {"type": "string"} for variable in self._variables.values()},
            "template": [*system, {"role": "user", "content": call.user}],
            **({"output_contract": contract} if contract else {}),
            "metadata": {
                "structured_output": call.schema is not None,
                "run_id": self._metadata.run_id,
                "iteration": self._best.iteration,
                TUNED_KEY: tuned.model_dump(exclude_defaults=True),
            },
        }

    def _request(self, fields: dict[str, str]) -> Request:
        prompt, item = self._best.prompt, Item(row_text(fields), tuple(fields.items()))
        request = self._format.request(prompt, item)
        if split_name(self._metadata.model):
            return request
        # Only a language model is told of the reply's format in words.
        system, user = self._format.messages(prompt, item)
        return replace(request, system=system, user=user)


def _variable_names(columns: list[str], fixed_text: str) -> dict[str, str]:
    """By column. A `{{name}}` that reached the model as it was must do so again."""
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


class ExportedPredictor:
    """The same, for a classifier whose request is more than a system text and a message."""

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._columns = log.metadata.text_columns or [_TEXT]

    @property
    def sampling(self) -> dict[str, Any]:
        return {}

    def inputs(self, row: Row) -> dict[str, str]:
        return {**row.fields} or {_TEXT: row.text}

    def spec(self, name: str) -> dict[str, Any]:
        settings, template = exported_settings(self._log), RequestTemplate(self._log.metadata)
        system, user = template.messages(settings.pop("prompt"), template.placeholder_item)
        turns = {"system": system, "user": user}
        return {
            "id": name,
            "variables": {column: {"type": "string"} for column in self._columns},
            "template": [{"role": role, "content": text} for role, text in turns.items() if text],
            "metadata": {
                "run_id": self._log.metadata.run_id,
                "iteration": self._log.best,
                PREDICTOR_KEY: settings,
            },
        }


def exported_prompt(log: RunLog, rows: Sequence[Row]) -> ExportedPrompt | ExportedPredictor:
    """Plain messages where they say it all, since any adapter can run those."""
    metadata, best = log.metadata, log.iterations[log.best]
    provider = split_name(metadata.model)
    needs_more = (
        metadata.request,
        metadata.swap,
        metadata.reply.logprobs,
        best.examples,
        best.calibration,
        provider and provider[1].scores_labels,
    )
    return ExportedPredictor(log) if any(needs_more) else ExportedPrompt(metadata, best, rows)
