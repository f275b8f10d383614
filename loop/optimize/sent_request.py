"""Logs the body that a language model is sent, after any fallback, so that it can be shipped."""

from pathlib import Path

from loop.models.call_format import CallFormat
from loop.models.classifier import Classifier
from loop.models.client import Client
from loop.models.language import LanguageModel
from loop.models.language_classifier import LanguageClassifier
from loop.models.model import Connections
from loop.optimize.plan import RunPlan
from loop.runlog.items import Item
from loop.runlog.journal import Journal
from loop.runlog.records import Iteration
from loop.runlog.setup import ClassifierSetup, Record
from loop.task.classifier_setup import row_text


def placeholder_item(setup: ClassifierSetup) -> Item:
    fields = {name: f"{{{{{name}}}}}" for name in setup.text_columns}
    return Item(row_text(fields) if fields else "{{text}}", tuple(fields.items()))


def classifier_and_journal(
    plan: RunPlan, connections: Connections, path: Path
) -> tuple[Classifier, Journal]:
    if not isinstance(plan.model, LanguageModel) or plan.metadata.format_version == 1:
        return plan.model.classifier(plan.call_format, connections), Journal(path)
    client = plan.model.client(connections, batched=connections.batch)
    journal = _RequestJournal(path, client, plan.call_format)
    return LanguageClassifier(client, plan.call_format), journal


class _RequestJournal(Journal):
    def __init__(self, path: Path, client: Client, call_format: CallFormat) -> None:
        super().__init__(path)
        self._client, self._format = client, call_format
        # A setting that this provider cannot take is an error here, before anything is written.
        self._body("")

    def append(self, record: Record) -> None:
        if isinstance(record, Iteration):
            record = record.model_copy(update={"request": self._body(record.prompt)})
        super().append(record)

    def _body(self, prompt: str) -> dict[str, object]:
        return self._client.body(self._format.request(prompt, placeholder_item(self._format.setup)))
