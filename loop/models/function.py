"""The user's own `function(prompt, text)` as a model."""

import hashlib
import json
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any

from loop.axes.reply_text import json_object
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.models.cache import PaidCall, ReplyCache
from loop.models.call_format import CallFormat
from loop.models.classifier import Answer, Classifier, Progress, no_progress
from loop.models.client import DEFAULT_CONCURRENCY
from loop.models.fingerprints import function_fingerprint
from loop.models.messages import Reply
from loop.models.model import Connections, Model
from loop.models.user_code import UserCode, is_async
from loop.redaction import redact
from loop.runlog.items import Item
from loop.runlog.records import Usage

PREFIX = "python:"

# It returns a label, a list of them, `{axis: label}`, a model's reply as text, or `None`.
UserFunction = Callable[[str, str], Any]


@dataclass(frozen=True, kw_only=True)
class FunctionModel(Model):
    function: UserFunction
    cache_name: str | None
    usual_concurrency: int

    def classifier(self, call_format: CallFormat, connections: Connections) -> Classifier:
        concurrency = connections.concurrency or self.usual_concurrency
        code = UserCode(
            self.function, "the classifier function", concurrency, connections.callbacks
        )
        connections.on_close(code.close)
        store = _NamedCache(self.cache_name) if self.cache_name else None
        if store:
            connections.on_close(store.close)
        return _FunctionClassifier(code, call_format, store)


def function_name(function: Callable[..., Any]) -> str:
    return PREFIX + getattr(function, "__name__", type(function).__name__)


def resolve(function: UserFunction, cache_name: str | None) -> FunctionModel:
    return FunctionModel(
        function_name(function),
        None,
        function_fingerprint(function),
        note="The classifier is the user's own function; what it spends is not counted.",
        description="The classifier is the user's own program, which is given the prompt and one "
        "text. Unless the failures show otherwise, take it to be a language model.",
        function=function,
        cache_name=cache_name,
        # A plain function may not be safe on other threads, so it gets them only when asked to.
        usual_concurrency=DEFAULT_CONCURRENCY if is_async(function) else 1,
    )


def load(spec: str, cache_name: str | None) -> FunctionModel:
    """The module is looked for in the current folder first, as `python -m` would."""
    target = spec.removeprefix(PREFIX)
    if ":" not in target:
        raise LoopError(f"{spec} names no module; write {PREFIX}MODULE:FUNCTION")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        function = pkgutil.resolve_name(target)
    except Exception as error:  # A module can fail in any way at all as it loads.
        raise LoopError(redact(f"cannot load {spec}: {error!r}")) from error
    if not callable(function):
        raise LoopError(f"{spec} is a {type(function).__name__}, not a function")
    return replace(resolve(function, cache_name), name=spec, usual_concurrency=DEFAULT_CONCURRENCY)


class _NamedCache:
    """Keeps answers in the reply cache. The user's name for the function stands for its code."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._cache = ReplyCache()

    def key(self, *call: object) -> str:
        return hashlib.sha256(json.dumps([PREFIX, self._name, *call]).encode()).hexdigest()

    def get(self, key: str) -> Answer | None:
        reply = self._cache.get(key, "")
        return Answer(**json.loads(reply.text)) if reply else None

    def put(self, key: str, answer: Answer) -> None:
        self._cache.put([PaidCall(key, "", Reply(json.dumps(asdict(answer)), "complete", Usage()))])

    def close(self) -> None:
        self._cache.close()


class _FunctionClassifier:
    def __init__(self, code: UserCode, call_format: CallFormat, cache: _NamedCache | None) -> None:
        self._code = code
        self._format = call_format
        self._cache = cache
        reading = call_format.setup.model_dump_json(include={"axes": True, "reply": {"format"}})
        self._reading = hashlib.sha256(reading.encode()).hexdigest()

    def classify(
        self, prompt: str, items: Sequence[Item], progress: Progress = no_progress
    ) -> list[Answer]:
        answers = []
        for answer in self._code.map(lambda item: self._answer(prompt, item), items):
            answers.append(answer)
            progress(1)
        return answers

    def _answer(self, prompt: str, item: Item) -> Answer:
        system, user = self._format.messages(prompt, item)
        call = (user, item.text) if self._format.setup.prompt_is_message else (system, user)
        if self._cache is None:
            return self._read(self._code.call(*call))
        key = self._cache.key(self._reading, *call)
        if (answer := self._cache.get(key)) is None:
            answer = self._read(self._code.call(*call))
            self._cache.put(key, answer)
        return answer

    def _read(self, given: Any) -> Answer:
        call_format, primary = self._format, self._format.primary
        if hasattr(given, "tolist"):  # A NumPy scalar or array.
            given = given.tolist()
        if given is None:
            return call_format.answer({primary: None}, "refused")
        if isinstance(given, Mapping):
            return call_format.answer({primary: None} | self._from_object(given))
        if isinstance(given, str):
            return call_format.answer({primary: None} | self._from_text(given))
        axis = call_format.axes[primary]
        if isinstance(given, Number) or (
            axis.takes_several and isinstance(given, list | tuple | set)
        ):
            return call_format.answer({primary: axis.read(given)})
        raise LoopError(
            f"the classifier function returned a {type(given).__name__}; "
            "return a label, {axis: label} or None"
        )

    def _from_object(self, given: Mapping[str, Any]) -> dict[str, Value | None]:
        plain = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in given.items()}
        found = self._format.from_object(plain)
        if given and not found:
            raise LoopError(
                f"the classifier function returned a {type(given).__name__} with the keys "
                f"{[*given][:5]}, and none is an axis ({', '.join(self._format.axes)})"
            )
        return found

    def _from_text(self, given: str) -> dict[str, Value | None]:
        call_format, primary = self._format, self._format.primary
        if (label := call_format.axes[primary].read(given)) is not None:
            return {primary: label}
        if call_format.setup.reply.format == "text":
            return call_format.read(given).labels
        if reply := json_object(given):
            return call_format.from_object(reply)
        return {primary: call_format.read(given).labels[primary]}
