"""The functions that write or check a project's files, and run nothing."""

from dataclasses import dataclass
from pathlib import Path

from loop.api.evals.calling import StrPath, reporting_to, starting_at, under
from loop.errors import LoopError
from loop.guard.evals.evidence import admission
from loop.guard.evals.gating.baselines import BaselineRecord
from loop.guard.evals.inputs import specs
from loop.guard.evals.inputs.documents import digest_file
from loop.guard.evals.inputs.problems import InvalidFile, Problem
from loop.guard.evals.inputs.project import Project, asset_files
from loop.guard.evals.inputs.request import RunRequest
from loop.guard.evals.inputs.resolve import read_suite
from loop.guard.evals.inputs.validate import validate_file, validate_tree
from loop.guard.evals.scaffold.starter_project import listing, write_starter
from loop.guard.pins.specs import ConsumptionManifest, PromptPackage, ProviderArtifact
from loop.results import Result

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


@dataclass(frozen=True)
class Validation(Result):
    status: str
    """`valid` or `invalid`."""
    files: int
    problems: list[Problem]
    warnings: list[Problem]

    @property
    def reason(self) -> str:
        """The first problems, a line each."""
        return str(InvalidFile(self.problems))


@dataclass(frozen=True)
class Scaffolded(Result):
    files: list[Path]
    next_commands: list[str]

    def __str__(self) -> str:
        return listing(self.files, self.next_commands)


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
    """The reason, by file name."""


def validate(
    path: StrPath | None = None, *, kind: str | None = None, project: StrPath | None = None
) -> Validation:
    """Checks a tree or a file. With a `kind`, checks one file against that schema alone."""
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


def scaffold(
    folder: StrPath = ".",
    *,
    workflow: bool = False,
    suite: str | None = None,
    project: StrPath | None = None,
) -> Scaffolded:
    """Writes a starter promptops/ tree, and overwrites nothing.

    With `workflow`, also writes a GitHub workflow that gates `suite`. A project that has suites
    gets the workflow alone.
    """
    here = starting_at(project)
    if suite and not workflow:
        raise LoopError("--suite names the suite that the workflow gates, so it needs --workflow")
    with reporting_to(here):
        return Scaffolded(*write_starter(here / folder, workflow, suite))


def digest(file: StrPath, *, project: StrPath | None = None) -> Digest:
    """Of a JSON, JSONL or YAML file's content, whatever its formatting."""
    here = starting_at(project)
    with reporting_to(here):
        return Digest(digest_file(here / file))


def list_suites(*, project: StrPath | None = None) -> SuiteList:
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
