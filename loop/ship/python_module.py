"""Exports a measured classifier as a Python module, or as the request that it was sent.

Where it can, the module needs only the provider's SDK, and embeds the run's own reply parser.
Otherwise it holds the classifier as plain data, and runs it through this package.
"""

import ast
import inspect
import json
import re
import threading
from collections.abc import Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from pprint import pformat
from typing import Any

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.inference import logged
from loop.inference.classifier import MORE_ROOM, Predictor
from loop.inference.session import Session
from loop.inference.sources import LogSource
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models import function
from loop.models.model import Model, split_name
from loop.models.replies import FINISHES
from loop.models.resolution import exact_name, reopen_model
from loop.request_forms import OUTPUT_LIMITS, Body
from loop.runlog.classifier import ClassifierSpec
from loop.runlog.reader import RunLog
from loop.ship.standalone import SENDERS
from loop.task.rows import item_of

_OPENING = '''"""The classifier that loop-replay measured. It needs {needs}.

classify(row) takes a text, or a dict with the keys in COLUMNS, and returns a label for each axis.
None is no answer, which the run counted as wrong.
"""'''
_STANDALONE = r"""def classify(row):
    answers = _ask(texts := _texts(row))
    if SWAP:  # An answer stands only if it holds with the two texts in each other's place.
        first, second = SWAP["columns"]
        axis, opposite = AXES[0]["name"], SWAP["mirror"]
        other = _ask(texts | {first: texts[second], second: texts[first]})[axis]
        if answers[axis] != opposite.get(other, other):
            answers[axis] = None
    return answers


def _ask(texts):
    answers, finish = _answer(request(texts), texts)
    if MORE_ROOM and finish == "truncated" and answers[AXES[0]["name"]] is None:
        try:  # The run also asked again, with a larger limit, for a reply that was cut off.
            answers, _ = _answer(request(texts) | MORE_ROOM, texts)
        except Exception as error:
            if getattr(error, "status_code", None) != 400:  # The model has no more room to give.
                raise
    return answers


def _answer(body, texts):
    text, tool_calls, reason = send(body)
    finish = FINISHES.get(reason.partition(":")[0].lower())
    if finish is None:
        raise RuntimeError(f"the server ended its reply with {reason!r}")
    if IS_TOOL_CALL and tool_calls:
        return parse("\n".join(map(as_text, tool_calls)), finish), finish
    return parse(text, finish, "\n\n".join(texts.values())), finish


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
    axes = [AxisParser(**axis) for axis in AXES]
    return ReplyParser(axes, IS_FREE_TEXT, PATTERNS.finditer, PREFILL, STOPS)


def send(body):
    return _sender().send(body)


@functools.cache
def _sender():
    return Sender()"""
_THROUGH_LOOP = """def classify(row):
    return _classifier().classify(row)


@functools.cache
def _classifier():
    return loop.ExportedClassifier(CLASSIFIER)"""


def exported_settings(source: LogSource) -> dict[str, Any]:
    """Returns a classifier as plain data, without its examples' notes. It opens no model."""
    logged.require_classifier(source.log)
    private = {"examples": {"__all__": {"notes", "group"}}}
    spec = source.log.classifier(source.iteration)
    if spec.fingerprint == spec.model and split_name(spec.model):
        # An older log has the revision of an `hf:` model only beside its answers.
        model = reopen_model(spec.model, spec.fingerprint, source.log.served_models)
        spec = spec.model_copy(update={"fingerprint": exact_name(model)})
    return spec.model_dump(mode="json", exclude=private, exclude_defaults=True)


def predictor_of(settings: Mapping[str, Any], model: Model | None = None) -> Predictor:
    """Rebuilds exported settings, perhaps on another model."""
    try:
        spec = ClassifierSpec.model_validate(settings)
    except ValidationError as error:
        raise LoopError(f"the exported classifier's settings: {explain(error)}") from None
    if model is None and spec.model.startswith(function.PREFIX):
        raise LoopError(f"exported settings do not get to name code, such as {spec.model}")
    return Predictor.from_spec(spec, model or reopen_model(spec.model, spec.fingerprint))


class ExportedClassifier:
    """Runs the settings in a module that `loop export --format python` wrote."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._predictor = predictor_of(settings)
        self._session = Session()
        self._lock = threading.Lock()

    def classify(self, row: str | Mapping[str, str]) -> dict[str, Value | None]:
        template = self._predictor.template
        item = item_of(row, template.setup.text_columns)
        with self._lock:
            # Nothing is compared here, so a provider's new version is no reason to stop.
            self._session.expect(self._predictor.model, ())
            (prediction,) = self._session.predict(self._predictor, [item])
        return dict.fromkeys(template.axes) | self._predictor.shipped(prediction).labels


def request_text(source: LogSource) -> str:
    """Writes the request. If the run had to ask again with more room, it has that room."""
    body = measured_request(source)
    if "more_room" in source.log.second_requests:
        body = body | _more_room(source, body)
    return json.dumps(body, ensure_ascii=False, indent=2) + "\n"


def _more_room(source: LogSource, body: Body) -> dict[str, int]:
    """Returns the output limit with which a reply is asked for again, where it was cut off."""
    metadata = source.log.metadata
    if metadata.request or metadata.reply.max_tokens:  # The user's own limit is never raised.
        return {}
    return {key: MORE_ROOM * body[key] for key in OUTPUT_LIMITS if key in body}


def has_module(log: RunLog) -> bool:
    return not log.metadata.model.startswith(function.PREFIX)


def measured_request(source: LogSource) -> Body:
    log = source.log
    if split_name(log.metadata.model) is None or log.metadata.primary_axis is None:
        raise LoopError(
            f"this run sent no request that could be shipped: its classifier is "
            f"{log.metadata.model}. `loop export` gives the prompt, and `loop label` applies it. "
            "To tune a request, run the loop with the --model that you send it to"
        )
    if request := source.step.request:
        return request
    model = logged.run_model(log)
    logged.require_known_request(log, model)
    with Session() as session:
        return session.request_body(logged.of_iteration(log, source.iteration, model)) or {}


def python_text(source: LogSource) -> str:
    """Writes the module. The user's text enters it only as Python literals."""
    log, metadata = source.log, source.log.metadata
    provider, columns = metadata.model.partition(":")[0], metadata.text_columns or ["text"]
    sender = SENDERS.get(provider)
    if not has_module(log):
        raise LoopError(
            f"this run's classifier is your own function, {metadata.model}. `loop export` gives "
            "the prompt to pass to it"
        )
    # The application's own request may ask for probabilities, whatever the task says.
    has_probabilities = metadata.reply.logprobs or source.step.probabilities
    needs_probabilities = has_probabilities and (metadata.swap or source.step.calibration)
    needs_loop = needs_probabilities or "schema_in_words" in log.second_requests
    if needs_loop or sender is None:
        logged.require_classifier(log)
        logged.require_known_request(log, logged.run_model(log))
        constants = _constants(COLUMNS=columns, CLASSIFIER=exported_settings(source))
        needed = "import functools\n\nimport loop"
        return _joined(_OPENING.format(needs="loop-replay"), needed, constants, _THROUGH_LOOP)
    request, template = measured_request(source), RequestTemplate(metadata)
    constants = _constants(
        REQUEST=request,
        MORE_ROOM=_more_room(source, request),
        SLOTS=template.slots(request),
        COLUMNS=columns,
        AXES=template.parser_arguments(),
        IS_FREE_TEXT=metadata.reply.format == "text",
        IS_TOOL_CALL=metadata.reply.format == "tool",
        PREFILL=template.prefill,
        STOPS=template.stops,
        SWAP=(swap := template.setup.swap) and {"columns": swap.columns, "mirror": swap.mirror},
        FINISHES=FINISHES,
    )
    patterns = _pattern_library(template)
    needs = f"only the {provider} package" + (", and regex" if patterns == "regex" else "")
    imports = {
        "import copy",
        "import functools",
        "import os",
        "import re",
        f"import {patterns} as PATTERNS",
    }
    own = files("loop")
    sources = [own / "placeholders.py", own / "axes" / "reply_parser.py"]
    bodies = [_without_imports(source, imports) for source in sources]
    bodies.append(inspect.getsource(sender).strip().replace(sender.__name__, "Sender"))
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
