"""A measured classifier as plain data, for a module that runs it through this package."""

import threading
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.inference import logged
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models import function
from loop.models.resolution import resolve_model
from loop.runlog.reader import RunLog
from loop.runlog.setup import ClassifierSetup
from loop.task.in_memory import item_of


class _Settings(ClassifierSetup):
    model: str
    prompt: str


def exported_settings(log: RunLog) -> dict[str, Any]:
    logged.require_classifier(log)
    if log.metadata.model.startswith(function.PREFIX):
        raise LoopError(
            f"this run's classifier is your own function, {log.metadata.model}. "
            "`loop export` gives the prompt to pass to it"
        )
    model = logged.run_model(log)
    logged.require_known_request(log, model)
    predictor = logged.of_iteration(log, log.best, model)
    setup = dict(predictor.template.setup.without_rows())
    settings = _Settings(**setup, model=model.name, prompt=predictor.prompt)
    return settings.model_dump(mode="json", exclude_defaults=True)


class ExportedClassifier:
    """Runs the settings in a module that `loop export --format python` wrote."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        try:
            given = _Settings.model_validate(settings)
        except ValidationError as error:
            raise LoopError(f"the exported classifier's settings: {explain(error)}") from None
        self._predictor = Predictor(
            resolve_model(given.model), RequestTemplate(given), given.prompt
        )
        self._session = Session()
        self._lock = threading.Lock()

    def classify(self, row: str | Mapping[str, str]) -> dict[str, Value | None]:
        template = self._predictor.template
        item = item_of(row, template.setup.text_columns)
        with self._lock:
            (prediction,) = self._session.predict(self._predictor, [item])
        return dict.fromkeys(template.axes) | prediction.labels
