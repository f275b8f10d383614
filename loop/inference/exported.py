"""A measured classifier as plain data, for a module that runs it through this package."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.inference import logged
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models import function
from loop.models.model import Model
from loop.models.resolution import resolve_model
from loop.runlog.reader import RunLog
from loop.runlog.records import Calibration, Row
from loop.runlog.setup import ClassifierSetup
from loop.task.in_memory import item_of


class _Settings(ClassifierSetup):
    model: str
    prompt: str
    examples: list[Row] = []
    calibration: Calibration | None = None


def exported_settings(log: RunLog) -> dict[str, Any]:
    """The winner with all that shapes its requests and its answers. It opens no model."""
    logged.require_classifier(log)
    metadata, winner = log.metadata, log.iterations[log.best]
    settings = _Settings(
        **dict(metadata.without_rows()),
        model=metadata.model,
        prompt=winner.prompt,
        examples=[
            Row(id=row.id, text=row.text, labels=row.labels, fields=row.fields)
            for row in metadata.rows_of_a(winner.examples)
        ],
        calibration=winner.calibration,
    )
    return settings.model_dump(mode="json", exclude_defaults=True)


def predictor_of(
    settings: Mapping[str, Any], model: Model | None = None, prompt: str | None = None
) -> Predictor:
    """From `exported_settings`, perhaps with another model or prompt. It does not abstain."""
    try:
        given = _Settings.model_validate(settings)
    except ValidationError as error:
        raise LoopError(f"the exported classifier's settings: {explain(error)}") from None
    if model is None and given.model.startswith(function.PREFIX):
        raise LoopError(f"exported settings do not get to name code, such as {given.model}")
    model = model or resolve_model(given.model)
    is_own = all(name.startswith(function.PREFIX) for name in (model.name, given.model))
    return Predictor(
        model,
        RequestTemplate(given),
        prompt or given.prompt,
        examples=given.examples,
        calibration=given.calibration if is_own or model.name == given.model else None,
    )


class ExportedClassifier:
    """Runs the settings in a module that `loop export --format python` wrote."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._predictor = replace(predictor_of(settings), abstains=True)
        self._session = Session()
        self._lock = threading.Lock()

    def classify(self, row: str | Mapping[str, str]) -> dict[str, Value | None]:
        template = self._predictor.template
        item = item_of(row, template.setup.text_columns)
        with self._lock:
            # Nothing is compared here, so a provider's new version is no reason to stop.
            self._session.expect(self._predictor.model, ())
            (prediction,) = self._session.predict(self._predictor, [item])
        return dict.fromkeys(template.axes) | prediction.labels
