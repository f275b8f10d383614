"""Checks a promptops/ tree, or one file of it, without running anything."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loop.errors import LoopError
from loop.guard.evals.inputs.cases import check_prompt, read_dataset
from loop.guard.evals.inputs.documents import Document, parse_all, read_document, read_rows
from loop.guard.evals.inputs.problems import InvalidFile, Problem, refuse, shown_path
from loop.guard.evals.inputs.project import CONFIG_NAMES, Project, asset_files
from loop.guard.evals.inputs.quoting import misread_enums, misread_keywords
from loop.guard.evals.inputs.resolve import Overrides, resolve_quick_eval, resolve_suite
from loop.guard.evals.inputs.specs import AdapterSpec, Config, Evaluator, Open, Policy
from loop.placeholders import variables_of

# Each folder, and a key that tells its kind of file when that file lies elsewhere.
_TELLING_KEYS = {
    "prompts": "template",
    "datasets": "",
    "evaluators": "metrics",
    "suites": "datasets",
    "evals": "cases",
    "policies": "rules",
    "harnesses": "entrypoint",
}


@dataclass
class ValidationFindings:
    files: int = 0
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def validate_tree(path: Path | None, here: Path) -> ValidationFindings:
    if path and not path.exists():
        raise LoopError(f"{path}: no such file or folder")
    project = Project.owning(path) if path else Project.find(here)
    checker = _Checker(project)
    within = path.resolve() if path else project.root
    files = [(kind, file) for kind in _TELLING_KEYS for file in asset_files(project.tree / kind)]
    chosen = [(kind, file) for kind, file in files if file.is_relative_to(within)]
    if not chosen and within.is_file():
        chosen = [(_kind_of(within), within)]
    if not chosen:
        raise LoopError(f"no promptops files in {shown_path(within)}; `loop scaffold` writes some")
    if project.config_file:
        checker.check("config", project.config_file)
    for kind, file in chosen:
        if file != project.config_file:
            checker.check(kind, file)
    return checker.findings


def validate_file(path: Path, schema: type[Open]) -> ValidationFindings:
    """Against its schema alone, and row by row if it is JSONL. No reference is followed."""
    try:
        documents = read_rows(path) if path.suffix.lower() == ".jsonl" else [read_document(path)]
        if not documents:
            raise InvalidFile([Problem(path, 1, (), "has no rows")])
        parse_all(documents, schema)
    except InvalidFile as error:
        return ValidationFindings(1, [*error.problems])
    return ValidationFindings(1)


def _kind_of(path: Path) -> str:
    if path.name in CONFIG_NAMES:
        return "config"
    if path.suffix == ".jsonl":
        return "datasets"
    document = read_document(path)
    for kind, key in _TELLING_KEYS.items():
        if isinstance(document.value, dict) and key in document.value:
            return kind
    raise document.error("not a prompt, evaluator, suite, quick eval, policy or adapter")


class _Checker:
    def __init__(self, project: Project) -> None:
        self.findings = ValidationFindings()
        self._project = project
        self._directions: dict[str, set[str]] = {}
        self._seen: set[Problem] = set()

    def check(self, kind: str, path: Path) -> None:
        checks: dict[str, Callable[[Path], object]] = {
            "config": self._config,
            "prompts": self._prompt,
            # Other files there are dataset manifests, of which only the id is used.
            "datasets": read_dataset if path.suffix == ".jsonl" else read_document,
            "evaluators": self._evaluator,
            "suites": lambda path: resolve_suite(path, self._project, Overrides()),
            "evals": self._quick_eval,
            "policies": self._policy,
            "harnesses": self._adapter,
        }
        self.findings.files += 1
        try:
            checks[kind](path)
        except InvalidFile as error:
            # A suite meets the faults of its prompt and datasets a second time.
            self.findings.problems += [p for p in error.problems if p not in self._seen]
            self._seen.update(error.problems)

    def _config(self, _: Path) -> None:
        if document := self._project.read_config():
            config = document.parse(Config)
            unused = [(key,) for key in config.model_extra or {}]
            nested = [("defaults", key) for key in config.defaults.model_extra or {}]
            for keys in (*unused, *nested):
                self.findings.warnings.append(document.problem("has no effect", *keys))

    def _prompt(self, path: Path) -> None:
        prompt = read_document(path)
        variables = check_prompt(prompt).variables
        self.findings.warnings += misread_enums(prompt)
        for name in sorted({*variables_of(prompt.value["template"])} - variables.keys()):
            cause = f"{{{{{name}}}}} is not a variable, so it is sent as it is"
            self.findings.warnings.append(prompt.problem(cause, "template"))

    def _evaluator(self, path: Path) -> None:
        document = read_document(path)
        for metric, definition in document.parse(Evaluator).metric_definitions.items():
            self._directions.setdefault(metric, set()).add(definition.direction)
        refuse([*misread_keywords(document)])

    def _quick_eval(self, path: Path) -> None:
        self._directions.setdefault("pass_rate", set()).add("higher_is_better")
        resolve_quick_eval(path, self._project, Overrides(), self.findings.warnings.append)

    def _policy(self, path: Path) -> None:
        document = read_document(path)
        refuse([*self._rule_problems(document, document.parse(Policy))])

    def _rule_problems(self, document: Document, policy: Policy) -> Iterator[Problem]:
        # With no evaluator in view, or a broken one, a rule cannot be told right from wrong.
        if not self._directions or any("evaluators" in p.path.parts for p in self._seen):
            return
        for index, rule in enumerate(policy.rules):
            if rule.metric not in self._directions:
                yield document.problem("no evaluator defines it", "rules", index, "metric")
            elif rule.direction not in self._directions[rule.metric]:
                yield document.problem("differs from the evaluator's", "rules", index, "direction")

    def _adapter(self, path: Path) -> None:
        # An adapter's own data and package files may lie beside it.
        document = read_document(path) if path.suffix != ".jsonl" else None
        if document and isinstance(document.value, dict):
            marks = {"entrypoint", "capabilities", "execution_mode"} & document.value.keys()
            if marks or document.value.get("type") == "harness_adapter":
                document.parse(AdapterSpec)
