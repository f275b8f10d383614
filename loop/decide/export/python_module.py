"""A module that sends the measured request, and reads the reply with the run's own parser."""

import ast
import re
from importlib.resources import files
from importlib.resources.abc import Traversable
from pprint import pformat

from loop.decide.export.request import measured_request
from loop.errors import LoopError
from loop.inference import logged
from loop.inference.exported import exported_settings
from loop.inference.template import RequestTemplate
from loop.models import function
from loop.models.replies import FINISHES
from loop.runlog.reader import RunLog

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


def python_text(log: RunLog) -> str:
    """Users' text enters only as Python literals."""
    metadata = log.metadata
    provider, columns = metadata.model.partition(":")[0], metadata.text_columns or ["text"]
    sender = files("loop.decide.export.standalone") / f"{provider}.py"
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
    """The run matched with `regex`, which knows more syntax and more letters than `re` does."""
    for axis in template.parser.axes:
        if axis.pattern and ("[:" in axis.pattern or not "".join(axis.labels).isascii()):
            return "regex"
        try:
            re.compile(axis.pattern or "")
        except re.error:
            return "regex"
    return "re"


def _without_imports(source: Traversable, imports: set[str]) -> str:
    """A module's code after its imports, which are added to `imports`."""
    text = source.read_text(encoding="utf-8")
    own = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
    imports.update(map(ast.unparse, own))
    return "\n".join(text.split("\n")[own[-1].end_lineno :]).strip()


def _constants(**values: object) -> str:
    literals = (f"{name} = {pformat(x, width=90, sort_dicts=False)}" for name, x in values.items())
    return "\n".join(literals)


def _joined(*parts: str) -> str:
    return "\n\n\n".join(parts) + "\n"
