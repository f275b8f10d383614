"""Follows the arguments of each call to a model's SDK back to where their text was written."""

import ast
import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from loop.code_audit.modules import (
    Binding,
    CodeBase,
    Function,
    Imported,
    Module,
    Parameter,
    Scope,
    dotted_name,
    interpolated,
    literal_text,
    module_name,
)
from loop.code_audit.wording import PromptSighting, has_opening

INSTRUCTING_ROLES = ("system", "developer")
INSTRUCTING_KEYS = ("system", "system_prompt", "system_instruction", "instructions", "preamble")
TEXT_KEYS = (
    *INSTRUCTING_KEYS, "messages", "prompt", "input", "contents", "template", "content", "text",
    "parts", "requests", "params",
)  # fmt: skip

# These are the calls of Anthropic, OpenAI, Mistral, Google, Bedrock, Ollama, LiteLLM and the agent
# frameworks.
_BY_KEYWORD = (
    r"(?:messages|batches|completions|responses|assistants|Completion)\.(?:with_\w+\.)?"
    r"(?:a?create|stream|parse)|chat\.complete|converse(?:_stream)?|ollama\.(?:chat|generate)"
    r"|litellm\.a?completion|\ba?completion|\bAgent|GenerativeModel|GenerateContentConfig"
)
_TEXT_FIRST = r"generate_content\w*|from_template|from_messages|PromptTemplate|HumanMessage"
_CALL = re.compile(rf"(?:{_BY_KEYWORD}|(?P<first>{_TEXT_FIRST})|(?P<system>SystemMessage))$")
# Each such call has one of these on some line.
HINTS = (
    ".messages", "messages.create", "ompletion.", "completions.", "completion(", ".responses",
    ".assistants", "chat.complete", "converse", "ollama.", "Agent(", "GenerativeModel",
    "GenerateContent", "generate_content", "from_messages",
    "PromptTemplate", "from_template", "HumanMessage", "SystemMessage",
)  # fmt: skip

_RESHAPING = ("dedent", "cleandoc", "str", "Template", "join", "list", "dumps")
_STRING_METHODS = (
    "format", "format_map", "strip", "lstrip", "rstrip", "replace", "substitute", "safe_substitute",
    "render", "copy", "get", "decode",
)  # fmt: skip
_PLACEHOLDER = re.compile(r"\{[\w.]*\}|%s")
_WORD = re.compile(r"[^\W\d_]+")


class SdkCall(NamedTuple):
    takes_text_first: bool
    instructs: bool


def sdk_call(dotted_name: str) -> SdkCall | None:
    found = _CALL.search(dotted_name)
    return (
        SdkCall(bool(found["first"] or found["system"]), bool(found["system"])) if found else None
    )


def may_call_sdk(source: str) -> bool:
    """Looks for a hint of an SDK call, which spares most files the cost of parsing."""
    return any(hint in source for hint in HINTS)


class Use(Enum):
    """How a text is sent. The value is how many words make it a prompt rather than an input."""

    SYSTEM = 1
    MESSAGE = 3
    CALLERS_MESSAGE = 12


class _Step(NamedTuple):
    binding: Binding
    scope: Scope
    use: Use


class Tracer:
    """Collects the texts that reach an SDK call, across the modules of a code base."""

    def __init__(self, code: CodeBase) -> None:
        self.sightings: list[PromptSighting] = []
        self.files_read: list[tuple[Path, str]] = []
        """Each pair is a module, and the name of a file whose content it sends."""
        self._code = code
        self._searched: set[tuple[str, str, str, Use]] = set()

    def trace(self, module: Module) -> None:
        calls = module.calls_near(HINTS)
        pending = [step for call, scope in calls for step in _sent_by(call, scope)]
        seen = set()
        while pending:
            step = pending.pop()
            # Steps are told apart by position, since a module may be parsed more than once.
            key = (step.scope.module.path, _position(step.binding), step.use)
            if key not in seen:
                seen.add(key)
                pending += self._sources(*step)

    def _sources(self, binding: Binding, scope: Scope, use: Use) -> Iterator[_Step]:
        if isinstance(binding, Parameter):
            yield from self._arguments_for(binding, scope.module, use)
        elif isinstance(binding, Imported | ast.Name | ast.Attribute):
            yield from (_Step(*found, use) for found in self._definitions(binding, scope))
        elif isinstance(binding, Function):
            inner = scope.module.scopes[binding]
            yield from (_Step(value, inner, use) for value in inner.returned)
        elif isinstance(binding, ast.Dict):
            yield from _entries(binding.keys, binding.values, scope, use)
        elif isinstance(binding, ast.Call):
            yield from self._call_sources(binding, scope, use)
        elif isinstance(binding, ast.expr) and (text := literal_text(binding)) is not None:
            if _is_prompt(text, use):
                self.sightings.append(
                    PromptSighting(scope.module.path, binding.lineno, text, "sdk_call")
                )
            yield from (_Step(part, scope, use) for part in interpolated(binding))
        else:
            yield from (_Step(part, scope, use) for part in _parts(binding))

    def _definitions(
        self, reference: Imported | ast.Name | ast.Attribute, scope: Scope
    ) -> Iterator[tuple[Binding, Scope]]:
        if isinstance(reference, ast.Name):
            yield from scope.lookup(reference.id)
        elif isinstance(reference, ast.Attribute):
            head, _, rest = dotted_name(reference).partition(".")
            imports = [found for found, _ in scope.lookup(head) if isinstance(found, Imported)]
            for imported in imports:
                yield Imported(f"{imported.dotted}.{rest}", imported.level), scope
            if not imports:
                yield from scope.module.attributes.get(reference.attr, [])
        else:
            yield from self._imported(reference, scope.module.path)

    def _imported(self, imported: Imported, importer: Path) -> Iterator[tuple[Binding, Scope]]:
        """Yields the definitions of an import, as `module.NAME` or else as `module.Class.NAME`."""
        *path, name = imported.dotted.split(".")
        for parts in filter(None, (path, path[:-1])):
            source = Imported(".".join(parts), imported.level)
            if module := self._code.imported_module(source, importer):
                is_member = parts != path
                yield from module.attributes.get(name, []) if is_member else module.top.lookup(name)
                return

    def _call_sources(self, call: ast.Call, scope: Scope, use: Use) -> Iterator[_Step]:
        name = dotted_name(call.func).rpartition(".")[2]
        if name in ("read_text", "open"):
            self.files_read += [(scope.module.path, file) for file in _file_names(call, scope)]
        elif name == "dict":
            yield from _keywords(call, scope, use)
        elif name in _RESHAPING:
            yield from (_Step(argument, scope, use) for argument in call.args)
        elif name in (*_STRING_METHODS, "read") and isinstance(call.func, ast.Attribute):
            yield _Step(call.func.value, scope, use)
        else:
            yield _Step(call.func, scope, use)

    def _arguments_for(self, parameter: Parameter, home: Module, use: Use) -> Iterator[_Step]:
        """Yields what the callers of a function that wraps an SDK pass for one parameter."""
        function = parameter.function
        name = parameter.owner if parameter.owner and function.name == "__init__" else function.name
        positional = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        positional = [each for each in positional if each not in ("self", "cls")]
        use = use if use is Use.SYSTEM else Use.CALLERS_MESSAGE
        for module in self._callers(home, name, parameter.name, use):
            for call, scope in module.calls_near([name]):
                if dotted_name(call.func).rpartition(".")[2] == name:
                    given: dict[str | None, ast.expr] = dict(
                        zip(positional, call.args, strict=False)
                    )
                    given |= {keyword.arg: keyword.value for keyword in call.keywords}
                    if parameter.name in given:
                        yield _Step(given[parameter.name], scope, use)

    def _callers(self, home: Module, function: str, parameter: str, use: Use) -> Iterator[Module]:
        yield home
        search = (module_name(home.path), function, parameter, use)
        if search not in self._searched:
            self._searched.add(search)
            for path in self._code.importers(home.path):
                if function in self._code.sources[path] and (module := self._code.module(path)):
                    yield module


def _sent_by(call: ast.Call, scope: Scope) -> Iterator[_Step]:
    if sdk := sdk_call(dotted_name(call.func)):
        use = Use.SYSTEM if sdk.instructs else Use.MESSAGE
        yield from _keywords(call, scope, use)
        if sdk.takes_text_first:
            yield from (_Step(argument, scope, use) for argument in call.args[:1])


def _keywords(call: ast.Call, scope: Scope, use: Use) -> Iterator[_Step]:
    keywords = [each for each in call.keywords if each.arg in (None, "role", *TEXT_KEYS)]
    keys = [ast.Constant(each.arg) if each.arg else None for each in keywords]
    return _entries([*keys], [each.value for each in keywords], scope, use)


def _entries(
    keys: list[ast.expr | None], values: list[ast.expr], scope: Scope, use: Use
) -> Iterator[_Step]:
    """Yields the values that hold text in a message or a request, or all in a table of prompts."""
    named = [(key and literal_text(key), value) for key, value in zip(keys, values, strict=True)]
    role = next((literal_text(value) for key, value in named if key == "role"), None)
    is_table = use is Use.SYSTEM and not any(key in (*TEXT_KEYS, "type") for key, _ in named)
    if role == "assistant":
        return
    for key, value in named:
        if key in INSTRUCTING_KEYS or (key in TEXT_KEYS and role in INSTRUCTING_ROLES):
            yield _Step(value, scope, Use.SYSTEM)
        elif key is None or key in TEXT_KEYS or is_table:
            yield _Step(value, scope, use)


def _parts(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Tuple(elts=[ast.Constant("system" | "user" | "human"), content]):
            return [content]
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.BoolOp(values=parts):
            return parts
        case ast.BinOp(left=first, right=second) | ast.IfExp(body=first, orelse=second):
            return [first, second]
        case ast.Starred(value=part) | ast.Await(value=part) | ast.Subscript(value=part):
            return [part]
        case ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
            return [part]
    return []


def _file_names(call: ast.Call, scope: Scope) -> Iterator[str]:
    variables = [node.id for node in ast.walk(call) if isinstance(node, ast.Name)]
    values = [value for name in variables for value, _ in scope.lookup(name)]
    for expression in (call, *values):
        for node in ast.walk(expression) if isinstance(expression, ast.expr) else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def _is_prompt(text: str, use: Use) -> bool:
    words = _WORD.findall(_PLACEHOLDER.sub(" ", text))
    # Chinese and Japanese put no spaces between words.
    length = max(len(words), sum(len(word) for word in words if not word.isascii()) // 4)
    is_template = bool(_PLACEHOLDER.search(text))
    return length >= use.value or (length > 0 and is_template) or has_opening(text)


def _position(binding: Binding) -> object:
    if isinstance(binding, Parameter):
        return binding.name, binding.function.lineno
    if isinstance(binding, ast.expr | ast.stmt) and hasattr(binding, "lineno"):
        return (
            type(binding),
            binding.lineno,
            binding.col_offset,
            binding.end_lineno,
            binding.end_col_offset,
        )
    return binding
