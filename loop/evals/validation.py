"""Holds the commands that check a promptops/ tree, or one file of it, and run nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from loop.errors import LoopError
from loop.evals.baselines import BaselineRecord
from loop.evals.evidence import admission
from loop.evals.inputs import specs
from loop.evals.inputs.documents import Document, digest_file, parse_all, read_document, read_rows
from loop.evals.inputs.project import CONFIG_NAMES, Project, asset_files
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.resolve import (
    Overrides,
    check_prompt,
    misread_enums,
    misread_keywords,
    read_dataset,
    read_suite,
    resolve_quick_eval,
    resolve_suite,
)
from loop.evals.inputs.specs import (
    AdapterSpec,
    Config,
    ConsumptionManifest,
    Evaluator,
    Open,
    Policy,
    PromptPackage,
    ProviderArtifact,
)
from loop.evals.inputs.syntax import InvalidFile, Problem, refuse, shown_path
from loop.evals.results import reporting_to, starting_at, under
from loop.options import AnyPath, Argument
from loop.placeholders import variables_of
from loop.results import Result

# Each folder has a key that tells its kind of file when that file lies elsewhere.
_TELLING_KEYS = {
    "prompts": "template",
    "datasets": "",
    "evaluators": "metrics",
    "suites": "datasets",
    "evals": "cases",
    "policies": "rules",
    "harnesses": "entrypoint",
}

FILE_KINDS: dict[str, type[specs.Open]] = {
    "prompt-spec": specs.Prompt,
    "dataset-case": specs.Case,
    "evaluator": specs.Evaluator,
    "suite": specs.Suite,
    "quick-eval": specs.QuickEval,
    "regression-policy": specs.Policy,
    "harness-adapter": specs.AdapterSpec,
    "baseline": BaselineRecord,
    "consumption-manifest": ConsumptionManifest,
    "prompt-package": PromptPackage,
    "provider-artifact": ProviderArtifact,
    "run-request": RunRequest,
    "run-manifest": admission.Manifest,
    "run-case": admission.CaseRecord,
    "scorecard": admission.Scorecard,
    "artifact-refs": admission.Artifacts,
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
    """Checks a file against its schema alone, row by row if it is JSONL, following no reference."""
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


@dataclass(frozen=True)
class Validation(Result):
    status: str
    """It is `valid` or `invalid`."""
    files: int
    problems: list[Problem]
    warnings: list[Problem]

    @property
    def reason(self) -> str:
        """Lists the first problems, a line each."""
        return str(InvalidFile(self.problems))


@dataclass(frozen=True)
class Digest(Result):
    digest: str

    def __str__(self) -> str:
        return self.digest


@dataclass(frozen=True)
class ListedSuite:
    id: str
    name: str
    description: str | None
    path: Path


@dataclass(frozen=True)
class SuiteList(Result):
    suites: list[ListedSuite]
    invalid: dict[str, str]
    """Why each invalid suite is so, by file name."""


def validate(
    path: Annotated[
        AnyPath | None,
        Argument("A project, a folder or a file; by default, this project. Or FILE's kind."),
    ] = None,
    *,
    kind: str | None = None,
    project: AnyPath | None = None,
) -> Validation:
    """Check a promptops/ tree without running anything.

    With a `kind`, it checks one file against that schema alone.
    """
    here = starting_at(project)
    with reporting_to(here):
        if kind is None:
            findings = validate_tree(under(here, path), here)
        elif kind not in FILE_KINDS:
            raise LoopError(f"no kind of file is named {kind}; use one of {', '.join(FILE_KINDS)}")
        elif path is None:
            raise LoopError(f"name the file to check as a {kind}")
        else:
            findings = validate_file(here / path, FILE_KINDS[kind])
    status = "invalid" if findings.problems else "valid"
    return Validation(status, findings.files, findings.problems, findings.warnings)


def digest(
    file: Annotated[AnyPath, Argument("A JSON, JSONL or YAML file.")],
    *,
    project: AnyPath | None = None,
) -> Digest:
    """Give the digest of a file's content, whatever its formatting."""
    here = starting_at(project)
    with reporting_to(here):
        return Digest(digest_file(here / file))


def list_suites(*, project: AnyPath | None = None) -> SuiteList:
    owner = Project.find(starting_at(project))
    folder, listed = owner.tree / "suites", SuiteList([], {})
    for path in asset_files(folder):
        name = path.relative_to(folder).as_posix()
        try:
            suite = read_suite(owner.resolve("suites", name), owner).parse(specs.Suite)
        except LoopError as error:
            listed.invalid[name] = str(error)
        else:
            listed.suites.append(ListedSuite(suite.id, suite.name, suite.description, path))
    return listed
