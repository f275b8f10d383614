"""Exports a measured classifier as a Python module, or as the request that it was sent.

Where it can, the module needs only the provider's SDK, and embeds the run's own reply parser.
Otherwise it holds the classifier as plain data, and runs it through this package.
"""

import ast
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from importlib.resources.abc import Traversable
from pprint import pformat
from typing import Any

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models import function
from loop.models.model import Model, split_name
from loop.models.replies import FINISHES
from loop.models.resolution import resolve_model
from loop.runlog.reader import RunLog
from loop.runlog.records import Calibration, Row
from loop.runlog.setup import ClassifierSetup
from loop.task.rows import item_of

_OPENING = '''"""The classifier that loop-replay measured. It needs {needs}.

classify(row) takes a text, or a dict with the keys in COLUMNS, and returns a label for each axis.
None is no answer, which the run counted as wrong.
"""'''
_STANDALONE = r"""def classify(row):
    answers = _ask(texts := _texts(row))
    if SWAP:  # An answer stands only if it holds with the two texts in each other's place.
        first, second = SWAP["columns"]
        axis, opposite = AXES[0]["name"], dict(zip(SWAP["labels"], SWAP["labels"][::-1]))
        other = _ask(texts | {first: texts[second], second: texts[first]})[axis]
        if answers[axis] != opposite.get(other, other):
            answers[axis] = None
    return answers


def _ask(texts):
    text, tool_calls, reason = send(request(texts))
    finish = FINISHES.get(reason.partition(":")[0].lower())
    if finish is None:
        raise RuntimeError(f"the server ended its reply with {reason!r}")
    if IS_TOOL_CALL and tool_calls:
        return parse("\n".join(map(as_text, tool_calls)), finish)
    return parse(text, finish, "\n\n".join(texts.values()))


def request(row):
    body = copy.deepcopy(REQUEST)
    for *outer, last in SLOTS:
        holder = functools.reduce(lambda value, key: value[key], outer, body)
        holder[last] = fill(holder[last], _texts(row))
    return body


def parse(reply, finish="complete", row=""):
    return dict.fromkeys(axis["name"] for axis in AXES) | _parser().parse(reply, finish, row)


def _texts(row):
    texts = {COLUMNS[0]: row} if isinstance(row, str) else row
    return {name: re.sub(r"\r\n?", "\n", texts[name]).strip() for name in COLUMNS}


@functools.cache
def _parser():
    return ReplyParser([AxisParser(**axis) for axis in AXES], IS_FREE_TEXT, PATTERNS.finditer)"""
_THROUGH_LOOP = """def classify(row):
    return _classifier().classify(row)


@functools.cache
def _classifier():
    return loop.ExportedClassifier(CLASSIFIER)"""


class _Settings(ClassifierSetup):
    model: str
    prompt: str
    examples: list[Row] = []
    calibration: Calibration | None = None


def exported_settings(log: RunLog) -> dict[str, Any]:
    """Returns the winner with all that shapes its requests and answers. It opens no model."""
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
    """Rebuilds exported settings, perhaps with another model or prompt. It does not abstain."""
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


def request_text(log: RunLog) -> str:
    return json.dumps(measured_request(log), ensure_ascii=False, indent=2) + "\n"


def measured_request(log: RunLog) -> dict[str, Any]:
    if split_name(log.metadata.model) is None or log.metadata.primary_axis is None:
        raise LoopError(
            f"this run sent no request that could be shipped: its classifier is "
            f"{log.metadata.model}. `loop export` gives the prompt, and `loop label` applies it. "
            "To tune a request, run the loop with the --model that you send it to"
        )
    if request := log.iterations[log.best].request:
        return request
    model = logged.run_model(log)
    logged.require_known_request(log, model)
    with Session() as session:
        return session.request_body(logged.of_iteration(log, log.best, model)) or {}


def python_text(log: RunLog) -> str:
    """Writes the module. The user's text enters it only as Python literals."""
    metadata = log.metadata
    provider, columns = metadata.model.partition(":")[0], metadata.text_columns or ["text"]
    sender = files("loop.ship.standalone") / f"{provider}.py"
    if metadata.model.startswith(function.PREFIX):
        raise LoopError(
            f"this run's classifier is your own function, {metadata.model}. `loop export` gives "
            "the prompt to pass to it"
        )
    needs_probabilities = metadata.reply.logprobs and (
        metadata.swap or log.iterations[log.best].calibration
    )
    if needs_probabilities or not (provider.isidentifier() and sender.is_file()):
        logged.require_classifier(log)
        logged.require_known_request(log, logged.run_model(log))
        constants = _constants(COLUMNS=columns, CLASSIFIER=exported_settings(log))
        needed = "import functools\n\nimport loop"
        return _joined(_OPENING.format(needs="loop-replay"), needed, constants, _THROUGH_LOOP)
    request, template = measured_request(log), RequestTemplate(metadata)
    constants = _constants(
        REQUEST=request,
        SLOTS=template.slots(request),
        COLUMNS=columns,
        AXES=template.parser_arguments(),
        IS_FREE_TEXT=metadata.reply.format == "text",
        IS_TOOL_CALL=metadata.reply.format == "tool",
        SWAP=metadata.swap and metadata.swap.model_dump(),
        FINISHES=FINISHES,
    )
    patterns = _pattern_library(template)
    needs = f"only the {provider} package" + (", and regex" if patterns == "regex" else "")
    imports = {"import copy", "import functools", "import re", f"import {patterns} as PATTERNS"}
    own = files("loop")
    sources = [sender, own / "placeholders.py", own / "axes" / "reply_parser.py"]
    bodies = [_without_imports(source, imports) for source in sources]
    opening = _OPENING.format(needs=needs)
    return _joined(opening, "\n".join(sorted(imports)), constants, _STANDALONE, *bodies)


def _pattern_library(template: RequestTemplate) -> str:
    """Names the library that the patterns need. `regex` knows more syntax and letters than `re`."""
    for axis in template.parser.axes:
        if axis.pattern and ("[:" in axis.pattern or not "".join(axis.labels).isascii()):
            return "regex"
        try:
            re.compile(axis.pattern or "")
        except re.error:
            return "regex"
    return "re"


def _without_imports(source: Traversable, imports: set[str]) -> str:
    """Returns a module's code after its imports, which are added to `imports`."""
    text = source.read_text(encoding="utf-8")
    own = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
    imports.update(map(ast.unparse, own))
    return "\n".join(text.split("\n")[own[-1].end_lineno :]).strip()


def _constants(**values: object) -> str:
    literals = (f"{name} = {pformat(x, width=90, sort_dicts=False)}" for name, x in values.items())
    return "\n".join(literals)


def _joined(*parts: str) -> str:
    return "\n\n\n".join(parts) + "\n"
