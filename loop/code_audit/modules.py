"""Parses Python files, and finds what each name in them may stand for. Nothing is run."""

import ast
import re
import warnings
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
_IMPORT_LINE = re.compile(r"^[ \t]*(?:from|import)[ \t].*", re.MULTILINE)
_BLOCKS = ("items", "body", "orelse", "finalbody", "handlers", "cases")
_GROWING_METHODS = ("append", "extend", "insert", "update")
# Keeping every tree of a large code base would take gigabytes.
_TREES_KEPT = 64


def dotted_name(node: ast.AST) -> str:
    """Spells a name such as `client.messages.create`. A part that is no name is left empty."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def literal_text(node: ast.AST) -> str | None:
    """Returns the text of a string, an f-string, or a sum that holds one."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(_text_or_placeholder(part) for part in parts)
        case ast.BinOp(op=ast.Add()):
            terms = _terms(node)
            if any(isinstance(term, ast.Constant | ast.JoinedStr) for term in terms):
                return "".join(_text_or_placeholder(term) for term in terms)
    return None


def _terms(node: ast.expr) -> list[ast.expr]:
    terms = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        terms.append(node.right)
        node = node.left
    return [node, *reversed(terms)]


def interpolated(node: ast.AST) -> list[ast.expr]:
    """Returns the parts of a literal text that are computed."""
    match node:
        case ast.JoinedStr(values=parts):
            return [part.value for part in parts if isinstance(part, ast.FormattedValue)]
        case ast.BinOp(op=ast.Add()):
            return [part for term in _terms(node) for part in interpolated(term)]
        case ast.Constant():
            return []
    return [node] if isinstance(node, ast.expr) else []


def _text_or_placeholder(part: ast.expr) -> str:
    text = literal_text(part)
    value = part.value if isinstance(part, ast.FormattedValue) else part
    return f"{{{dotted_name(value)}}}" if text is None else text


class Imported(NamedTuple):
    dotted: str
    level: int = 0


class Parameter(NamedTuple):
    name: str
    function: Function
    owner: str | None
    """The name of the class, if the function is a method."""


Binding = ast.AST | Imported | Parameter


@dataclass(eq=False)
class Scope:
    module: "Module"
    outer: "Scope | None"
    names: dict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    returned: list[ast.expr] = field(default_factory=list)

    def lookup(self, name: str) -> Iterator[tuple[Binding, "Scope"]]:
        if name in self.names:
            yield from ((binding, self) for binding in self.names[name])
        elif self.outer:
            yield from self.outer.lookup(name)


class Lines:
    """The lines that hold any of some words. Walking only those spares most of a tree."""

    def __init__(self, source: str, words: Iterable[str]) -> None:
        pattern = re.compile("|".join(map(re.escape, words)))
        self._numbers = [n for n, line in enumerate(source.split("\n"), 1) if pattern.search(line)]

    def touch(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.expr | ast.stmt):
            return True
        following = bisect_left(self._numbers, node.lineno)
        last_line = node.end_lineno or node.lineno
        return following < len(self._numbers) and self._numbers[following] <= last_line


class Module:
    def __init__(self, path: Path, source: str) -> None:
        self.path, self.source, self.tree = path, source, ast.parse(source)
        self.top = Scope(self, None)
        self.scopes: dict[ast.AST, Scope] = {}
        self.attributes: dict[str, list[tuple[Binding, Scope]]] = defaultdict(list)
        """The values that classes and `self.name = ...` define, by name alone."""
        self._index(self.tree, self.top, None)

    def calls_near(self, words: Iterable[str]) -> Iterator[tuple[ast.Call, Scope]]:
        lines = Lines(self.source, words)
        pending: list[tuple[ast.AST, Scope]] = [(self.tree, self.top)]
        while pending:
            node, scope = pending.pop()
            if isinstance(node, ast.Call):
                yield node, scope
            inner = self.scopes.get(node, scope)
            pending += [(part, inner) for part in ast.iter_child_nodes(node) if lines.touch(part)]

    def _index(self, node: ast.AST, scope: Scope, owner: str | None) -> None:
        self._note(node, scope, owner)
        if isinstance(node, Function):
            scope, owner = self._enter(node, scope, owner), None
        elif isinstance(node, ast.ClassDef):
            owner = node.name
        for block in _BLOCKS:
            for statement in getattr(node, block, ()):
                self._index(statement, scope, owner)

    def _note(self, node: ast.AST, scope: Scope, owner: str | None) -> None:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method, args=arguments)):
                for argument in arguments if method.attr in _GROWING_METHODS else ():
                    self._bind(method.value, argument, scope, owner)
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._bind(target, value, scope, owner)
            case ast.AnnAssign() | ast.AugAssign() if node.value:
                self._bind(node.target, node.value, scope, owner)
            case ast.withitem(context_expr=value, optional_vars=ast.expr() as target):
                self._bind(target, value, scope, owner)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                self._bind(ast.Name(name), node, scope, owner)
            case ast.Return(value=ast.expr() as value):
                scope.returned.append(value)
            case ast.Import(names=aliases):
                for alias in aliases:
                    head = alias.name.partition(".")[0]
                    imported = Imported(alias.name if alias.asname else head)
                    scope.names[alias.asname or head].append(imported)
            case ast.ImportFrom(module=source, names=aliases, level=level):
                for alias in aliases:
                    dotted = f"{source}.{alias.name}" if source else alias.name
                    scope.names[alias.asname or alias.name].append(Imported(dotted, level))

    def _bind(self, target: ast.expr, value: ast.AST, scope: Scope, owner: str | None) -> None:
        match target:
            case ast.Name(id=name) if owner is None:
                scope.names[name].append(value)
            case ast.Name(id=name) | ast.Attribute(attr=name):
                self.attributes[name].append((value, scope))
            case ast.Subscript(value=container, slice=key) if isinstance(value, ast.expr):
                self._bind(container, ast.Dict([key], [value]), scope, owner)
            case ast.Tuple(elts=targets) if isinstance(value, ast.Tuple):
                for part, part_value in zip(targets, value.elts, strict=False):
                    self._bind(part, part_value, scope, owner)

    def _enter(self, function: Function, outer: Scope, owner: str | None) -> Scope:
        scope = self.scopes[function] = Scope(self, outer)
        signature = function.args
        positional = [*signature.posonlyargs, *signature.args]
        for parameter in (*positional, *signature.kwonlyargs):
            scope.names[parameter.arg].append(Parameter(parameter.arg, function, owner))
        defaults = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        for parameter, default in defaults:
            if default:
                scope.names[parameter.arg].append(default)
        return scope


class CodeBase:
    def __init__(self, sources: dict[Path, str]) -> None:
        self.sources = sources
        self.module = lru_cache(_TREES_KEPT)(self._parse)

    def _parse(self, path: Path) -> Module | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return Module(path, self.sources[path])
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def imported_module(self, imported: Imported, importer: Path) -> Module | None:
        """Finds a module beside or above its importer, or else the only one of that name."""
        parts = imported.dotted.split(".")
        folders = [*importer.parents]
        for folder in folders[imported.level - 1 : imported.level] if imported.level else folders:
            stem = folder.joinpath(*parts)
            for path in (Path(f"{stem}.py"), stem / "__init__.py"):
                if path in self.sources:
                    return self.module(path)
        named = self._by_name.get(parts[-1], [])
        if len(named) == 1 and [*_import_path(named[0])[-len(parts) :]] == parts:
            return self.module(named[0])
        return None

    def importers(self, path: Path) -> list[Path]:
        return self._by_imported_word.get(module_name(path), [])

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path in self.sources:
            paths[module_name(path)].append(path)
        return paths

    @cached_property
    def _by_imported_word(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path, source in self.sources.items():
            for word in set(re.findall(r"\w+", " ".join(_IMPORT_LINE.findall(source)))):
                paths[word].append(path)
        return paths


def module_name(path: Path) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem


def _import_path(path: Path) -> tuple[str, ...]:
    return path.parent.parts if path.stem == "__init__" else path.with_suffix("").parts
